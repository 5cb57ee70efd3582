//! A limit that many holders share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Caller;

/// Callers are hashed to this many totals, so that a charge takes no lock.
const BUCKETS: usize = 1024;

/// A limit on bytes, or on anything else that is counted.
///
/// Its last eighth is kept for callers that hold under a sixteenth, so that no caller can shut the others out.
pub struct ByteBudget {
    used_bytes: AtomicUsize,
    pub bytes_max: usize,
    by_caller: [AtomicUsize; BUCKETS],
}

impl ByteBudget {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self {
            used_bytes: 0.into(),
            bytes_max,
            by_caller: [const { AtomicUsize::new(0) }; BUCKETS],
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// The most that one caller may hold.
    pub fn share_max(&self) -> usize {
        self.bytes_max - self.bytes_max / 8
    }

    /// Takes `bytes` for no caller, even if they pass the limit.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0, bucket: None, free_bytes: 0 };
        charge.resize(bytes);
        charge
    }

    /// An empty charge to `caller`. It is not counted until it passes `free_bytes`.
    pub fn charge_to(self: &Arc<Self>, caller: Caller, free_bytes: usize) -> Charge {
        Charge { budget: self.clone(), bytes: 0, bucket: Some(caller.0 as usize % BUCKETS), free_bytes }
    }
}

/// One holder's share of a budget, which is given back when this is dropped.
pub struct Charge {
    budget: Arc<ByteBudget>,
    bytes: usize,
    bucket: Option<usize>,
    free_bytes: usize,
}

impl Charge {
    /// Takes `bytes` more if they fit, or else gives the limit. If `alone_fits`, the only holder may have any size.
    pub fn grow(&mut self, bytes: usize, alone_fits: bool) -> Result<(), usize> {
        let (budget, total) = (&*self.budget, self.bytes.saturating_add(bytes));
        let own = self.counted(self.bytes);
        if let more @ 1.. = self.counted(total) - own {
            let holds_much =
                |held: &AtomicUsize| held.load(Relaxed).saturating_add(more) > budget.bytes_max / 16;
            let limit =
                if self.of_caller().is_some_and(holds_much) { budget.share_max() } else { budget.bytes_max };
            let take = |used: usize| {
                used.checked_add(more).filter(|&sum| sum <= limit || (alone_fits && used == own))
            };
            budget.used_bytes.try_update(Relaxed, Relaxed, take).map_err(|_| budget.bytes_max)?;
            if let Some(held) = self.of_caller() {
                held.fetch_add(more, Relaxed);
            }
        }
        self.bytes = total;
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.resize(bytes.min(self.bytes));
    }

    /// Holds `bytes` from now on, even if they pass the limit. It is for memory that is in use already.
    pub fn resize(&mut self, bytes: usize) {
        if let change @ 1.. = self.counted(bytes).wrapping_sub(self.counted(self.bytes)) {
            for total in [&self.budget.used_bytes].into_iter().chain(self.of_caller()) {
                total.fetch_add(change, Relaxed);
            }
        }
        self.bytes = bytes;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn counted(&self, bytes: usize) -> usize {
        if bytes > self.free_bytes { bytes } else { 0 }
    }

    fn of_caller(&self) -> Option<&AtomicUsize> {
        self.bucket.map(|bucket| &self.budget.by_caller[bucket])
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_holds_much_leaves_an_eighth_to_the_others() {
        let budget = ByteBudget::new(1600);
        let [mut heavy, mut again, mut light] = [1, 1, 2].map(|caller| budget.charge_to(Caller(caller), 0));
        assert_eq!((heavy.grow(1401, false), heavy.grow(1400, false)), (Err(1600), Ok(())));
        assert_eq!(again.grow(1, false), Err(1600));
        assert_eq!((light.grow(100, false), light.grow(1, false)), (Ok(()), Err(1600)));
        drop(heavy);
        assert_eq!((again.grow(1300, false), budget.used_bytes()), (Ok(()), 1400));
    }

    #[test]
    fn a_small_charge_is_not_counted_and_a_lone_one_may_pass_the_limit() {
        let budget = ByteBudget::new(100);
        let [mut large, mut small] = [1, 2].map(|caller| budget.charge_to(Caller(caller), 10));
        assert_eq!(
            (large.grow(60, true), large.grow(60, true), small.grow(10, true)),
            (Ok(()), Ok(()), Ok(()))
        );
        assert_eq!((small.grow(1, true), budget.used_bytes()), (Err(100), 120));
        large.shrink_to(10);
        assert_eq!((small.grow(1, true), budget.used_bytes()), (Ok(()), 11));
    }
}
