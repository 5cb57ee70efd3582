//! A limit on bytes that many holders share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct ByteBudget {
    used_bytes: AtomicUsize,
    pub bytes_max: usize,
}

impl ByteBudget {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { used_bytes: 0.into(), bytes_max })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Takes `bytes`, even if they pass the limit.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used_bytes.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }
}

/// One holder's share of a budget, which is given back when this is dropped.
pub struct Charge {
    budget: Arc<ByteBudget>,
    bytes: usize,
}

impl Charge {
    /// Takes `bytes` more if they fit, or else gives the limit. If `alone_fits`, an unused budget takes any size.
    pub fn grow(&mut self, bytes: usize, alone_fits: bool) -> Result<(), usize> {
        let ByteBudget { used_bytes, bytes_max } = &*self.budget;
        let take = |used| (used + bytes <= *bytes_max || (alone_fits && used == 0)).then_some(used + bytes);
        used_bytes.try_update(Relaxed, Relaxed, take).map_err(|_| *bytes_max)?;
        self.bytes += bytes;
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.budget.used_bytes.fetch_sub(self.bytes - bytes, Relaxed);
        self.bytes = bytes;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
