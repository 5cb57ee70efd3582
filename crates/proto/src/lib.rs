//! Truenear's gRPC messages and a thin client.
