//! What can go wrong with the log.

use crate::Key;

pub type Result<T, E = LogError> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the bucket failed: {0}")]
    Bucket(String),
    #[error("the bucket's object {key} is damaged: {problem}")]
    Damaged { key: Key, problem: &'static str },
    #[error(
        "the bucket has lost or changed {0}, so this node may hold writes that the bucket lacks, and stops following"
    )]
    Forked(Key),
    #[error("the bucket has format {0}, which this version of Truenear does not know")]
    NewerFormat(u32),
    #[error("the store ignores {0}, so it cannot hold a cluster")]
    IgnoresConditions(&'static str),
    #[error("the part of the log that was needed is older than the kept history")]
    Expired,
    #[error("the cluster has no leader that this node can reach")]
    NoLeader,
    #[error("the write may or may not have been stored: {0}")]
    OutcomeUnknown(String),
    #[error("this node has yet to catch up with the cluster's log")]
    Behind,
    /// The [`Replica`](crate::Replica)'s own failure.
    #[error("this node cannot store what the cluster's log holds: {0}")]
    Replica(String),
}

impl LogError {
    pub fn damaged(key: Key, problem: &'static str) -> Self {
        Self::Damaged { key, problem }
    }
}
