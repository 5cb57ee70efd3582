//! Errors: their stable codes, and the reasons for which a request is refused.

pub mod code;
pub mod request;
