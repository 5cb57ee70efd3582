//! What every gRPC service shares.

mod call;
mod check;

pub(crate) use call::{deadline_and_details, is_grpc};
pub use call::{deadline_of, refusal};
pub use check::check_message;
