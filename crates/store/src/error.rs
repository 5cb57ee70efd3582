//! What can go wrong, with the file that it concerns.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use truenear_core::Code;

use crate::FORMAT;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// What is wrong with stored bytes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it is missing")]
    Missing,
    #[error("it ends too soon")]
    Truncated,
    #[error("a checksum does not match")]
    Checksum,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("it holds {0}, which this version of Truenear does not know")]
    Unknown(String),
    /// Well formed, but against a rule that every write must meet.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error("could not {action} {file:?}: {source}")]
    Io { action: &'static str, file: PathBuf, source: Arc<io::Error> },
    #[error("no room to write {file:?}: {source}; delete points, drop a collection or add disk space")]
    DiskFull { file: PathBuf, source: Arc<io::Error> },
    #[error("{file:?} is damaged at byte {offset}: {flaw}")]
    Damaged { file: PathBuf, offset: u64, flaw: Flaw },
    #[error("{file:?} names format {found}; this version of Truenear reads formats up to {FORMAT}")]
    NewerFormat { file: PathBuf, found: u32 },
    #[error("another server is using the data directory {dir:?}")]
    Locked { dir: PathBuf },
    #[error("a collection or an alias is already named {name:?}")]
    NameTaken { name: String },
    #[error("there is no collection named {name:?}")]
    CollectionNotFound { name: String },
    #[error("there is no alias named {alias:?}")]
    AliasNotFound { alias: String },
    #[error("the collection has been dropped")]
    Dropped,
    #[error("the commit was withdrawn")]
    Withdrawn,
    #[error("the collection is already being compacted")]
    CompactionRunning,
    #[error("the snapshot is refused at byte {offset}: {flaw}")]
    InvalidSnapshot { offset: u64, flaw: Flaw },
    #[error("the snapshot has format {found}; this version of Truenear reads formats up to {FORMAT}")]
    NewerSnapshot { found: u32 },
    #[error("the snapshot's stream failed: {source}")]
    SnapshotStream { source: Arc<io::Error> },
    /// Dense vectors that other nodes hold were needed, and could not be had.
    #[error("{message}")]
    Absent { code: Code, message: String },
    /// The caller broke a contract of this crate.
    #[error("the store was misused: {0}")]
    Misuse(&'static str),
}

impl StoreError {
    pub fn code(&self) -> Code {
        match self {
            Self::Io { .. } | Self::Locked { .. } | Self::NewerFormat { .. } => Code::StorageFailed,
            Self::DiskFull { .. } => Code::DiskFull,
            Self::Damaged { .. } => Code::Damaged,
            Self::NameTaken { .. } => Code::CollectionExists,
            Self::CollectionNotFound { .. } | Self::Dropped => Code::CollectionNotFound,
            Self::AliasNotFound { .. } => Code::AliasNotFound,
            Self::InvalidSnapshot { .. } | Self::NewerSnapshot { .. } | Self::SnapshotStream { .. } => {
                Code::InvalidSnapshot
            }
            Self::Absent { code, .. } => *code,
            Self::Withdrawn | Self::CompactionRunning | Self::Misuse(_) => Code::Internal,
        }
    }

    pub(crate) fn damaged(file: &Path, offset: u64, flaw: Flaw) -> Self {
        Self::Damaged { file: file.to_owned(), offset, flaw }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::DiskFull { .. })
    }
}

/// Adds the action and the file to an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, file: &Path) -> Result<T>;

    /// For a file that must exist, so that its absence is damage.
    fn required(self, file: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &Path) -> Result<T> {
        self.map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                StoreError::DiskFull { file: file.to_owned(), source: Arc::new(error) }
            }
            _ => StoreError::Io { action, file: file.to_owned(), source: Arc::new(error) },
        })
    }

    fn required(self, file: &Path) -> Result<T> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(StoreError::damaged(file, 0, Flaw::Missing))
            }
            other => other.during("open", file),
        }
    }
}
