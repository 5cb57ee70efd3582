//! The native REST and gRPC front ends: each translates its requests to engine calls.

mod activity;
mod console;
mod definition;
mod filters;
pub mod grpc;
mod jobs;
mod openapi;
pub mod rest;
mod state;
mod transfer;

pub use activity::Activity;
pub use state::{Api, DeviceReport, RejectedDevice, UsableDevice};
use truenear_core::npy;
use truenear_guard::{Access, ApiError, ErrorReport, Guard, Protocol, Result, Routes, offload};
