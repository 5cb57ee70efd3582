//! Makes an engine a replica of a log in a bucket. `docs/cluster.md` says what that promises, and
//! `docs/internals/cluster.md` how it works.
//!
//! `truenear-cluster-log` orders entries and picks the leader. This crate gives it a real bucket and real peers,
//! turns the engine's changes into entries and back, and decides what a checkpoint holds.

mod bucket;
mod checkpoint;
mod cluster;
mod directory;
mod error;
mod journal;
mod peers;
mod replica;
mod runtime;
mod shards;
mod streams;

pub use bucket::{Operation, RequestCounts};
pub use cluster::{Cluster, ClusterConfig, ClusterStatus, Destination};
pub use directory::{detach, restore};
pub use error::ClusterError;
pub use peers::{ForwardError, LOG_METHOD, PEER_KEY, SHARDS_METHOD};
pub use shards::{Answered, Questions};
pub use truenear_bucket::Address;
pub use truenear_cluster_log::{Member, Reply, Request, Status};
