//! Talks to a Truenear server: gRPC through tonic, and REST through reqwest.
//!
//! [`Servers`] retries calls, and moves between the nodes of a cluster.
//!
//! Both protocols connect straight to the address that they are given. They ignore proxy variables and redirects, so that
//! a key reaches no other host.

pub mod credentials;
mod error;
pub mod grpc;
mod rest;
mod servers;
mod url;
mod writes;

use std::time::Duration;

pub use credentials::Credentials;
pub use error::{Error, Refusal, Result, has_code, one_line};
pub use reqwest::{Body, Method};
pub use rest::{Rest, read_json};
pub use servers::{Server, Servers};
pub use url::ServerUrl;
pub use writes::OrderedWrites;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that takes longer over one call is taken to have hung.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(600);
