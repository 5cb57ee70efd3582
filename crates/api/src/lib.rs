//! The native REST and gRPC front ends: each translates its requests to engine calls.

mod cluster;
mod console;
mod definition;
mod devices;
mod explain;
mod filters;
pub mod grpc;
mod openapi;
mod payload_index;
mod ranking;
pub mod rest;
mod scroll;
mod snapshots;
mod sparse;
mod state;
mod upsert;

pub use devices::{Activity, DeviceReport, RejectedDevice, UsableDevice};
pub use state::Api;
use truenear_core::{npy, offload};
use truenear_guard::{Access, ApiError, ErrorReport, Guard, Placement, Protocol, Result, Routes};
