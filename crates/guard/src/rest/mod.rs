//! What every REST route shares.

pub mod json;
pub mod lists;
mod request;

pub use request::{body_chunks, check_escapes, parameters, read_body};
