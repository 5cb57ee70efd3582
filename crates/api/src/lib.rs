//! The native REST and gRPC front ends: each translates its requests to engine calls.
//!
//! Each gives [`Routes`]. The binary merges them with any others, puts them behind one [`Guard`], and owns
//! the sockets.

mod activity;
mod console;
mod definition;
mod error;
mod filters;
pub mod grpc;
mod guard;
mod jobs;
pub mod metrics;
mod numbering;
mod offload;
mod openapi;
pub mod rest;
mod routes;
mod state;
mod transfer;

pub use activity::Activity;
pub use error::{ApiError, ErrorReply, ErrorReport, Result, detailed_status, set_status, statuses};
pub use guard::{Guard, GuardConfig, Hosts, Keys, Lapse, Peer, Protocol, Refusal};
pub use offload::{offload, spelt_bytes};
pub use routes::{Access, Refuse, Routes, Rule};
pub use state::{Api, DeviceReport, RejectedDevice, UsableDevice};
pub use transfer::STALL_LIMIT;
pub use truenear_core::npy;
