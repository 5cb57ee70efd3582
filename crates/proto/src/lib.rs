//! Truenear's gRPC messages and client stubs, generated from `proto/`, and what both ends of a call agree on.

mod packing;

use tonic::Status;
use tonic_types::StatusExt;

/// The package `truenear.v1`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/truenear.v1.rs"));
}

/// An encoded `FileDescriptorSet` of the package, with its comments, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The `domain` of the `google.rpc.ErrorInfo` in a failed call's details.
pub const ERROR_DOMAIN: &str = "truenear";

/// An HTTP/2 window that lets a large message flow without waiting on its peer.
pub const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// The largest HTTP/2 frame that either end takes.
pub const FRAME_BYTES_MAX: u32 = 1 << 20;

/// The stable code of a failed call, such as `dimension_mismatch`. `None` if the server did not give it.
pub fn error_code(status: &Status) -> Option<String> {
    status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN).map(|info| info.reason)
}
