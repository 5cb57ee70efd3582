//! Why a directory cannot join, leave or be restored from a cluster, and how the log's errors reach clients.

use std::error::Error;
use std::path::PathBuf;

use truenear_bucket::Address;
use truenear_cluster_log::LogError;
use truenear_core::Code;
use truenear_engine::EngineError;
use truenear_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot use {bucket}: {error}")]
    Log { bucket: Address, error: LogError },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(
        "{0} holds a cluster, and the data directory has collections of its own; give an empty bucket or an empty directory"
    )]
    BothHoldData(Address),
    #[error(
        "the data directory belongs to another cluster than the one in {0}; give an empty directory, or that cluster's bucket"
    )]
    OtherCluster(Address),
    #[error(
        "{0} holds no cluster, yet the data directory belongs to one; give that cluster's bucket, or run `truenear detach` to start a new one from this directory"
    )]
    ClusterGone(Address),
    #[error("{0} holds no cluster")]
    NoCluster(Address),
    #[error("{0:?} is not the data directory of a cluster's node")]
    NotMember(PathBuf),
    #[error("{0:?} has yet to load its cluster's data; give --bucket to fetch it")]
    NotLoaded(PathBuf),
    #[error("{dir:?} has only some shards of {collection:?}; give --bucket to fetch the others")]
    LacksShards { dir: PathBuf, collection: String },
    #[error("{0:?} is in use for other data; restore into an empty directory")]
    NotEmpty(PathBuf),
    #[error("that time is before the kept history")]
    BeforeHistory { kept_since: std::time::SystemTime },
}

impl ClusterError {
    pub(crate) fn in_bucket(bucket: &Address) -> impl Fn(LogError) -> Self {
        |error| Self::Log { bucket: bucket.clone(), error }
    }
}

/// The error as a client gets it.
pub(crate) fn refusal(error: LogError) -> EngineError {
    let code = match error {
        LogError::Bucket(_) | LogError::IgnoresConditions(_) => Code::BucketUnavailable,
        LogError::Damaged { .. } | LogError::Forked(_) | LogError::NewerFormat(_) => Code::Damaged,
        LogError::NoLeader => Code::NoLeader,
        LogError::OutcomeUnknown(_) => Code::OutcomeUnknown,
        LogError::Behind | LogError::Expired | LogError::Replica(_) => Code::ReplicaBehind,
    };
    EngineError::Cluster { code, message: error.to_string() }
}

/// This node's own failure to store or to read something, as the log hears of it.
pub(crate) fn local(error: impl ToString) -> LogError {
    LogError::Replica(error.to_string())
}

pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn last_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
