//! What every REST route shares.

mod by_kind;
pub mod json;
pub mod lists;
mod request;
mod with_payload;

pub use request::{body_chunks, check_escapes, parameters, read_body};
pub use with_payload::WithPayload;
