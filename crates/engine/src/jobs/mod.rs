//! Background jobs: long work on one collection, which a client starts, watches and may cancel.
//!
//! Each runs on a thread of its own. Nothing about a job is stored, so all end with the process.

mod pacer;
mod pairs;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use truenear_core::{IndexInfo, Map};

pub(crate) use self::pacer::{ClientActivity, Pacer};
pub use self::pairs::{PAGE_PAIRS_MAX, PairPage, Pairs};
pub use self::registry::Job;
pub(crate) use self::registry::Jobs;
use crate::EngineError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Map,
    Duplicates,
    Index,
    Compact,
}

impl JobKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Duplicates => "duplicates",
            Self::Index => "index",
            Self::Compact => "compact",
        }
    }

    /// Whether it changes its collection, so that cancelling it is a write too.
    pub fn writes(self) -> bool {
        match self {
            Self::Map | Self::Duplicates => false,
            Self::Index | Self::Compact => true,
        }
    }
}

/// What a job made.
#[derive(Debug, Clone, PartialEq)]
pub enum JobOutput {
    Map(Map),
    /// `groups` is their number, if they were asked for.
    Duplicates {
        pairs: Arc<Pairs>,
        groups: Option<u64>,
    },
    Index(IndexInfo),
    /// `deleted` is false if the field had no index.
    IndexDeleted {
        field: String,
        deleted: bool,
    },
    /// `freed_bytes` is by how much the job shrank the collection's files.
    Compacted {
        freed_bytes: u64,
    },
}

impl JobOutput {
    /// The memory that keeping it takes.
    fn kept_bytes(&self) -> usize {
        if let Self::Duplicates { pairs, .. } = self { pairs.bytes() } else { self.bytes() }
    }

    /// The size of the part that comes with its job. Pairs are read by the page instead.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Map(map) => map.bytes(),
            Self::Duplicates { .. } | Self::Index(_) | Self::IndexDeleted { .. } | Self::Compacted { .. } => {
                size_of::<Self>()
            }
        }
    }
}

/// A job leaves `Running` once, and never changes again.
#[derive(Debug, Clone)]
pub enum JobState {
    Running,
    Done(Arc<JobOutput>),
    Failed(EngineError),
    /// With the reason, unless a client asked for it.
    Cancelled(Option<EngineError>),
}

impl JobState {
    pub fn output(&self) -> Option<&JobOutput> {
        if let Self::Done(output) = self { Some(output) } else { None }
    }

    pub fn error(&self) -> Option<&EngineError> {
        if let Self::Failed(error) | Self::Cancelled(Some(error)) = self { Some(error) } else { None }
    }
}

/// A job as it stood at one moment.
#[derive(Debug, Clone)]
pub struct JobInfo {
    /// Random, so that an id from before a restart names no job after it.
    pub id: String,
    pub kind: JobKind,
    pub collection: String,
    /// Whether that has been dropped since, so that its name may now be another collection's.
    pub collection_dropped: bool,
    pub state: JobState,
    /// It never falls, and is 1 only when the job is done.
    pub progress: f32,
    /// From its start until now, or until it ended.
    pub elapsed: Duration,
}
