//! The memory held while one row group is read.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parquet::errors::{ParquetError, Result};

use crate::FileFault;

/// The metadata; each open column's decoders, dictionary, page and longest row; and the page being unpacked.
pub const HELD_BYTES_MAX: usize = 320 << 20;

/// Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn holding(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    /// Fails unless this much more would fit.
    pub fn check(&self, more: usize) -> Result<()> {
        if self.0.load(Relaxed).saturating_add(more) <= HELD_BYTES_MAX {
            return Ok(());
        }
        let what = "the footer with a page, dictionary and row of each column";
        let advice = "write smaller pages or several files, or leave columns out with --skip-column";
        Err(ParquetError::External(Box::new(FileFault::TooLarge { what, limit: HELD_BYTES_MAX, advice })))
    }

    pub fn take(&self, bytes: usize) -> Result<()> {
        self.check(bytes)?;
        self.0.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn give_back(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}
