//! Truenear's native REST and gRPC front ends.
