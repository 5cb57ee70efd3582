//! Qdrant's protocol, translated to engine calls.
//!
//! [`rest`] and [`grpc`] each turn their messages into one set of requests, which the operations check,
//! run and answer. So what a request means is written once, and a transport only encodes it.

mod config;
mod error;
pub mod grpc;
mod ops;
mod reply;
mod request;
pub mod rest;

pub use ops::log_warnings;

use self::error::Result;

/// The release of Qdrant whose behaviour is followed. Clients warn if it is far from their own.
const VERSION: &str = "1.20.0";
const TITLE: &str = "truenear - Qdrant-compatible vector search";
