//! The host memory that sparse fields may take, over all collections.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::IndexError;

/// A term takes 8 bytes in its vector and up to 16 in the index, where a third may be dead.
const TERM_BYTES: usize = 32;
/// A vector's slot, its allocation, and its place in a segment.
const VECTOR_BYTES: usize = 96;

pub(super) fn charge(vectors: usize, terms: usize) -> usize {
    vectors * VECTOR_BYTES + terms * TERM_BYTES
}

pub struct SparseBudget {
    used_bytes: AtomicUsize,
    bytes_max: usize,
}

impl SparseBudget {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { used_bytes: 0.into(), bytes_max })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

/// One collection's share, which it gives back when it is dropped.
pub struct SparseCharge {
    budget: Arc<SparseBudget>,
    bytes: usize,
}

impl SparseCharge {
    pub fn new(budget: &Arc<SparseBudget>) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    /// Takes room for vectors that are about to be written.
    pub fn reserve(&mut self, vectors: usize, terms: usize) -> Result<(), IndexError> {
        let (wanted_bytes, bytes_max) = (charge(vectors, terms), self.budget.bytes_max);
        let grown = |used: usize| Some(used + wanted_bytes).filter(|&grown| grown <= bytes_max);
        let reserved = self.budget.used_bytes.try_update(Relaxed, Relaxed, grown);
        reserved.map_err(|_| IndexError::SparseFull { wanted_bytes, bytes_max })?;
        self.bytes += wanted_bytes;
        Ok(())
    }

    /// Gives back all but the `bytes` that are live.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.budget.used_bytes.fetch_sub(self.bytes - bytes, Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for SparseCharge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
