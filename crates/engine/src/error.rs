//! Every way in which the engine refuses or fails a request.

use std::time::Instant;

use truenear_core::limits::{HITS_MAX, JOBS_RUNNING_MAX, POINTS_MAX, RANKED_MAX};
use truenear_core::work::{self, Stop};
use truenear_core::{Code, Quoted, RequestError};
use truenear_payload::IndexError;
use truenear_store::StoreError;
use truenear_table::DeviceError;

use crate::access::AccessError;

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error(transparent)]
    Stopped(#[from] Stop),
    #[error(transparent)]
    ShardKey(#[from] ShardKeyError),
    /// Refused by the collection's strict mode, in the words that Qdrant's clients know.
    #[error("{problem}. Help: {help}")]
    Strict { problem: String, help: String },
    #[error("{kind} rate limit exceeded: the collection's strict mode allows {limit} a minute")]
    StrictRate { kind: &'static str, limit: u64 },
    #[error("the server is still loading its collections")]
    Starting,
    #[error("the server is shutting down")]
    ShuttingDown,
    #[error("there is no collection or alias named {}", Quoted(.0))]
    CollectionNotFound(String),
    #[error("there is no alias named {}", Quoted(.0))]
    AliasNotFound(String),
    #[error("collection {} already exists, with another definition", Quoted(.0))]
    OtherDefinition(String),
    #[error("a collection or alias named {} already exists", Quoted(.0))]
    NameTaken(String),
    #[error("{} is an alias of {}; drop a collection by its own name", Quoted(alias), Quoted(collection))]
    DropByAlias { alias: String, collection: String },
    #[error("{} is full; a collection holds at most {POINTS_MAX} points", Quoted(.0))]
    CollectionFull(String),
    #[error("the write would take {} past its limit of {limit} {unit}", Quoted(collection))]
    QuotaExceeded { collection: String, limit: u64, unit: &'static str },
    #[error(
        "{} is not loaded, so it can only be saved, deleted from or dropped until there is room: {cause}",
        Quoted(collection)
    )]
    Unloaded { collection: String, cause: Box<EngineError> },
    #[error("the write queue has no room for {wanted_bytes} more bytes; the limit is {bytes_max}")]
    WriteQueueFull { wanted_bytes: usize, bytes_max: usize },
    #[error("the index, which holds a second code for each vector, does not fit: {0}")]
    IndexFull(DeviceError),
    #[error("the reply would hold more than the limit of {HITS_MAX} hits")]
    TooManyHits,
    #[error("the queries rank more than the limit of {RANKED_MAX} rows, counting those under `offset`")]
    TooManyRanked,
    #[error("the deadline passed before the request was done")]
    DeadlineExceeded,
    #[error("{} takes no writes until the server restarts, because one stopped half way", Quoted(.0))]
    WriterStopped(String),
    #[error("Snapshot {} not found", Quoted(.0))]
    SnapshotNotFound(String),
    #[error("the snapshot was erased while it was being saved")]
    SnapshotErased,
    #[error("there is no job {}; old jobs are forgotten, and none outlives the server", Quoted(.0))]
    JobNotFound(String),
    #[error("{JOBS_RUNNING_MAX} {0} jobs are running already, which is the limit")]
    JobsBusy(&'static str),
    #[error(
        "the job holds {0} pairs, which is the limit, and nobody is reading them; read them while it runs, or ask for groups"
    )]
    PairsUnread(usize),
    /// Only a job's own work sees this.
    #[error("the job was cancelled")]
    JobCancelled,
    #[error(
        "the data directory belongs to a cluster; give its --bucket, or take it out with `truenear detach`"
    )]
    InCluster,
    /// From a cluster's [`Journal`](crate::Journal), or its wait for a leader.
    #[error("{message}")]
    Cluster { code: Code, message: String },
    #[error("the change is in the cluster's log, and this node has yet to apply it: {0}")]
    NotApplied(Box<EngineError>),
    #[error("no node can answer for shards {shards:?} of {}: {cause}", Quoted(collection))]
    ShardsUnavailable { collection: String, shards: Vec<usize>, cause: String },
    #[error("the request reads at sequence {0}, which later writes replaced too long ago")]
    ViewGone(u64),
    #[error("{} is sharded, and a sharded collection cannot have {what}", Quoted(collection))]
    Sharded { collection: String, what: &'static str },
    #[error("a vector field that the request uses was removed or replaced while it ran")]
    FieldGone,
    #[error("internal error: {0}")]
    Internal(&'static str),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum ShardKeyError {
    #[error(
        "Shard key cannot be specified with Auto sharding method; create the collection with `sharding_method` custom"
    )]
    NotCustom,
    #[error("Shard key not specified; this write needs exactly one")]
    Needed,
    #[error("Shard key {0} not found")]
    Unknown(String),
    #[error("Shard key {0} already exists")]
    Exists(String),
}

impl EngineError {
    pub fn code(&self) -> Code {
        match self {
            Self::Request(error) => error.code(),
            Self::Access(error) => error.code(),
            Self::Store(error) => error.code(),
            Self::Device(error) => error.code(),
            Self::Index(error) => error.code(),
            Self::Stopped(stop) => stop.code(),
            Self::ShardKey(_) => Code::InvalidRequest,
            Self::Strict { .. } => Code::LimitExceeded,
            Self::StrictRate { .. } => Code::RateLimited,
            Self::Starting => Code::Starting,
            Self::ShuttingDown => Code::ShuttingDown,
            Self::CollectionNotFound(_) => Code::CollectionNotFound,
            Self::AliasNotFound(_) => Code::AliasNotFound,
            Self::OtherDefinition(_) | Self::NameTaken(_) => Code::CollectionExists,
            Self::DropByAlias { .. } | Self::Sharded { .. } => Code::InvalidRequest,
            Self::CollectionFull(_) | Self::TooManyHits | Self::TooManyRanked => Code::LimitExceeded,
            Self::FieldGone => Code::UnknownVectorField,
            Self::PairsUnread(_) => Code::LimitExceeded,
            Self::WriteQueueFull { .. } => Code::QueueFull,
            Self::QuotaExceeded { .. } => Code::QuotaExceeded,
            Self::IndexFull(_) => Code::MemoryFull,
            Self::Unloaded { .. } => Code::MemoryFull,
            Self::DeadlineExceeded => Code::DeadlineExceeded,
            Self::SnapshotNotFound(_) | Self::SnapshotErased => Code::SnapshotNotFound,
            Self::JobNotFound(_) => Code::JobNotFound,
            Self::JobsBusy(_) => Code::QueueFull,
            Self::InCluster => Code::StorageFailed,
            Self::Cluster { code, .. } => *code,
            Self::ShardsUnavailable { .. } | Self::ViewGone(_) => Code::ReplicaBehind,
            Self::NotApplied(_) => Code::OutcomeUnknown,
            Self::JobCancelled => Code::Internal,
            Self::WriterStopped(_) | Self::Internal(_) => Code::Internal,
        }
    }
}

/// When a request stops being worth an answer. It is checked before each stage, so a caller that must
/// not wait past it also drops the future then.
pub type Deadline = Option<Instant>;

/// Also ends a slice of work, as [`work::check`] does.
pub(crate) fn check_deadline(deadline: Deadline) -> Result<()> {
    match deadline {
        Some(deadline) if Instant::now() >= deadline => Err(EngineError::DeadlineExceeded),
        _ => Ok(work::check()?),
    }
}
