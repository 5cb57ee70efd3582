//! The native REST and gRPC front ends: each translates its requests to engine calls.
//!
//! Both are plain routers. The binary merges them with any others, wraps them, and owns the sockets.

mod definition;
mod error;
mod filters;
pub mod grpc;
pub mod npy;
mod numbering;
mod offload;
pub mod rest;
mod state;
mod transfer;

pub use error::{ApiError, ErrorReply, ErrorReport, Result, statuses};
pub use offload::offload;
pub use state::{Api, DeviceReport, RejectedDevice, UsableDevice};
pub use transfer::STALL_LIMIT;
