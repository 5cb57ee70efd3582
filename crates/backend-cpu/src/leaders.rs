//! One query's best rows so far, which all the threads of a scan share.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::exact::Key;

pub(super) struct Leaders {
    k: usize,
    /// No row at or below this [`Key`] is wanted.
    bar: AtomicU64,
    keys: Mutex<Vec<Key>>,
    pub rescored: AtomicU32,
}

impl Leaders {
    /// Keeps the best `k` of the rows whose merit is at least `floor`.
    pub fn new(k: usize, floor: f32) -> Self {
        Self { k, bar: Key::below(floor).0.into(), keys: Mutex::default(), rescored: 0.into() }
    }

    #[inline]
    pub fn bar(&self) -> Key {
        Key(self.bar.load(Relaxed))
    }

    /// Keys that a thread should collect before it brings them, so that a large `k` takes few locks.
    pub fn batch_len(&self) -> usize {
        1 + self.k / 64
    }

    /// Takes the keys out of `found`, and returns the bar if that raised it.
    pub fn admit(&self, found: &mut Vec<Key>) -> Option<Key> {
        let mut keys = self.keys.lock();
        keys.append(found);
        // Selecting only once there is a surplus keeps the cost for each key constant.
        if keys.len() < self.k + self.k / 4 {
            return None;
        }
        let (_, &mut kth, _) = keys.select_nth_unstable_by(self.k - 1, |a, b| b.cmp(a));
        keys.truncate(self.k);
        self.bar.store(kth.0, Relaxed);
        Some(kth)
    }

    /// Best first.
    pub fn into_ranking(self) -> Vec<Key> {
        let mut keys = self.keys.into_inner();
        keys.sort_unstable_by(|a, b| b.cmp(a));
        keys.truncate(self.k);
        keys
    }
}
