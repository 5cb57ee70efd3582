//! Truenear's gRPC messages, generated from `proto/`, and a thin client.

mod client;
mod packing;

/// The package `truenear.v1`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/truenear.v1.rs"));
}

pub use client::{Client, ERROR_DOMAIN, STREAM_WINDOW_BYTES, connect, endpoint, error_code};

/// An encoded `FileDescriptorSet` of the package, with its comments, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
