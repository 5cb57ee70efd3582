//! The real binary, as its users meet it: over REST, over gRPC and on the command line.

#[path = "../support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod abuse;
mod access;
mod collections;
mod console;
mod erasure;
mod exactness;
mod first_run;
mod fixture;
mod formats;
mod grpc_calls;
mod grpc_protocol;
mod index;
mod input;
mod lifecycle;
mod limits;
#[cfg(target_os = "linux")]
mod loss;
mod maps;
mod overload;
mod points;
mod ranking;
mod readiness;
mod replace;
mod search;
mod settings;
mod snapshots;
mod telemetry;
mod write_stream;
