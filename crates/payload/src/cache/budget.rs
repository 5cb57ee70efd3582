//! What all collections' filter indexes share: a bound on memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use truenear_core::{ByteBudget, Charge};

/// Bounds the memory of the columns that a server keeps, by evicting the least recently used.
#[derive(Clone)]
pub struct ColumnBudget(Arc<Shared>);

struct Shared {
    bytes: Arc<ByteBudget>,
    builds: AtomicU64,
    caches: Mutex<Vec<Weak<dyn Evictable>>>,
}

/// A cache from which the budget can evict columns.
pub(crate) trait Evictable: Send + Sync {
    fn oldest_use(&self) -> Option<Instant>;
    fn evict_oldest(&self);
}

impl ColumnBudget {
    pub fn new(bytes_max: usize) -> Self {
        let (builds, caches) = Default::default();
        Self(Arc::new(Shared { bytes: ByteBudget::new(bytes_max), builds, caches }))
    }

    pub fn bytes_max(&self) -> usize {
        self.0.bytes.bytes_max
    }

    pub fn used_bytes(&self) -> usize {
        self.0.bytes.used_bytes()
    }

    /// Columns and bitmaps made from nothing so far.
    pub fn builds(&self) -> u64 {
        self.0.builds.load(Relaxed)
    }

    pub(crate) fn count_build(&self) {
        self.0.builds.fetch_add(1, Relaxed);
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.0.bytes.charge(bytes)
    }

    pub(crate) fn register(&self, cache: Weak<dyn Evictable>) {
        let mut caches = self.0.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(cache);
    }

    /// Evicts until the columns fit. The caller must hold no cache's lock.
    pub(crate) fn enforce(&self) {
        if self.used_bytes() <= self.bytes_max() {
            return;
        }
        let caches = self.0.caches.lock();
        while self.used_bytes() > self.bytes_max() {
            let alive = caches.iter().filter_map(Weak::upgrade);
            let aged = alive.filter_map(|cache| Some((cache.oldest_use()?, cache)));
            let Some((_, oldest)) = aged.min_by_key(|(used, _)| *used) else { return };
            oldest.evict_oldest();
        }
    }
}
