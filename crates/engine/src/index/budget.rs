//! What all collections' indexes share: a bound on memory, and threads to build on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Bounds the memory of the columns that a server keeps, by evicting the least recently used.
#[derive(Clone)]
pub struct IndexBudget(Arc<Shared>);

struct Shared {
    bytes_max: usize,
    used_bytes: AtomicUsize,
    builds: AtomicU64,
    tenants: Mutex<Vec<Weak<dyn Tenant>>>,
    pool: OnceLock<Option<ThreadPool>>,
}

/// A holder of columns.
pub(super) trait Tenant: Send + Sync {
    fn oldest_use(&self) -> Option<Instant>;
    fn evict_oldest(&self);
}

/// Bytes that count against the budget until this is dropped.
pub(super) struct Charge {
    budget: IndexBudget,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl IndexBudget {
    pub fn new(bytes_max: usize) -> Self {
        Self(Arc::new(Shared {
            bytes_max,
            used_bytes: AtomicUsize::new(0),
            builds: AtomicU64::new(0),
            tenants: Mutex::default(),
            pool: OnceLock::new(),
        }))
    }

    pub fn bytes_max(&self) -> usize {
        self.0.bytes_max
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Relaxed)
    }

    /// Columns and bitmaps made from nothing so far.
    pub fn builds(&self) -> u64 {
        self.0.builds.load(Relaxed)
    }

    pub(super) fn count_build(&self) {
        self.0.builds.fetch_add(1, Relaxed);
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.0.used_bytes.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    pub(super) fn admit(&self, tenant: Weak<dyn Tenant>) {
        let mut tenants = self.0.tenants.lock();
        tenants.retain(|tenant| tenant.strong_count() > 0);
        tenants.push(tenant);
    }

    /// Evicts until the columns fit. The caller must hold no tenant's lock.
    pub(super) fn enforce(&self) {
        if self.used_bytes() <= self.bytes_max() {
            return;
        }
        let tenants = self.0.tenants.lock();
        while self.used_bytes() > self.bytes_max() {
            let alive = tenants.iter().filter_map(Weak::upgrade);
            let aged = alive.filter_map(|tenant| Some((tenant.oldest_use()?, tenant)));
            let Some((_, oldest)) = aged.min_by_key(|(used, _)| *used) else { return };
            oldest.evict_oldest();
        }
    }

    /// Runs parallel work on the index's own threads, where searches on the CPU never queue behind it.
    pub(super) fn in_parallel<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let start = || ThreadPoolBuilder::new().thread_name(|at| format!("index-{at}")).build().ok();
        match self.0.pool.get_or_init(start) {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}
