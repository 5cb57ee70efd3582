//! Why an index could not serve a request.

use std::time::Instant;

use truenear_core::Code;
use truenear_core::work::{self, Stop};

/// The most that the bitmaps made for one request may take.
pub(crate) const BITMAP_BYTES_MAX: usize = 1 << 30;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    #[error(transparent)]
    Stopped(#[from] Stop),
    #[error("the deadline passed before the request was done")]
    Deadline,
    #[error("the request's filters need too many bitmaps; the limit is {BITMAP_BYTES_MAX} bytes of them")]
    TooLarge,
    #[error("a filter's column was lost while it was lowered")]
    ColumnLost,
    #[error("ranking by text needs an index, which does not fit in {bytes_max} bytes (--filter-memory)")]
    TextFull { bytes_max: usize },
    #[error("sparse vectors have no room for {wanted_bytes} more bytes; the limit is {bytes_max}")]
    SparseFull { wanted_bytes: usize, bytes_max: usize },
}

impl IndexError {
    pub fn code(&self) -> Code {
        match self {
            Self::Stopped(stop) => stop.code(),
            Self::Deadline => Code::DeadlineExceeded,
            Self::TooLarge => Code::LimitExceeded,
            Self::ColumnLost => Code::Internal,
            Self::TextFull { .. } | Self::SparseFull { .. } => Code::MemoryFull,
        }
    }
}

pub(crate) fn check_deadline(deadline: Option<Instant>) -> Result<(), IndexError> {
    match deadline {
        Some(deadline) if Instant::now() >= deadline => Err(IndexError::Deadline),
        _ => Ok(work::check()?),
    }
}
