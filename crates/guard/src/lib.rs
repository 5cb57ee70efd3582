//! What every front end stands on: routes that declare who may use them, the one layer that enforces keys and
//! limits, errors with their statuses, the reading of bodies, and `/metrics`.
//!
//! A front end gives [`Routes`]. The binary merges them, puts them behind one [`Guard`], and owns the sockets.

mod auth;
mod decoding;
mod error;
pub mod grpc;
mod layer;
pub mod metrics;
mod request_id;
pub mod rest;
mod routes;
pub mod transfer;

pub use auth::{Key, Keys, sign_token};
pub use decoding::reserve_for_json;
pub use error::{
    ApiError, ErrorReply, ErrorReport, Refusal, Result, STALL_LIMIT, detailed_status, set_status, statuses,
};
pub use layer::{
    Guard, GuardConfig, Hosts, MessageBudget, Peer, StreamCredentials, Timeout, peer_routes, serve_peers,
};
pub use routes::{Access, Operation, Placement, Protocol, Refuse, Routes, Rule, SchemaFn};
