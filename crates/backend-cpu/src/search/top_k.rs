//! One query's best rows so far, which all the threads of a scan share.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use truenear_device::{Hit, Rows, ordered, unordered};

use crate::Cpu;
use crate::codes::exact::signed_score;
use crate::codes::kernel::Kernel;

/// Orders rows by a bound or an estimate of their scores, which it holds in its upper half.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

impl Key {
    pub fn new(value: f32, row: u32) -> Self {
        Self(u64::from(ordered(value)) << 32 | u64::from(!row))
    }

    pub fn value(self) -> f32 {
        unordered((self.0 >> 32) as u32)
    }

    pub fn row(self) -> u32 {
        !(self.0 as u32)
    }
}

/// A row with its final score. The best come first: the highest signed score, and then the earliest written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scored {
    score: Reverse<u32>,
    ordinal: u64,
    row: u32,
}

pub(crate) struct TopK {
    pub k: usize,
    /// The ordered signed score, and the write ordinal, of the worst row that is still wanted.
    cutoff: (AtomicU32, AtomicU64),
    best: Mutex<Vec<Scored>>,
    pub rescored: AtomicU32,
}

impl TopK {
    /// Keeps the best `k` of the rows whose signed score is at least `floor`.
    pub fn new(k: usize, floor: f32) -> Self {
        // Adding zero turns negative zero into zero.
        Self {
            k,
            cutoff: (ordered(floor + 0.0).into(), u64::MAX.into()),
            best: Mutex::default(),
            rescored: 0.into(),
        }
    }

    /// No row with a lower signed score is wanted.
    #[inline]
    pub fn floor(&self) -> f32 {
        unordered(self.cutoff.0.load(Relaxed))
    }

    /// Scores a row against a query's values, and adds it to `found` if it may be in the top k. Returns whether `found`
    /// is now due to be merged. Collecting several first keeps the lock quiet.
    #[inline]
    pub fn score(
        &self,
        (rows, kernel): (&Rows<Cpu>, Kernel),
        values: &[f64],
        row: u32,
        found: &mut Vec<Scored>,
        spare: &mut Vec<f32>,
    ) -> bool {
        let (segment, place) = rows.locate(row);
        let vector = segment.vector(place, spare);
        let score = ordered(kernel.vectorised(
            #[inline(always)]
            || signed_score(rows.field.metric, values, vector),
        ));
        // The ordinal may be that of a later cutoff than the score. That cutoff is stricter, so no wanted row is lost.
        let least = self.cutoff.0.load(Acquire);
        if score > least || (score == least && segment.ordinal(place) < self.cutoff.1.load(Relaxed)) {
            found.push(Scored { score: Reverse(score), ordinal: segment.ordinal(place), row });
        }
        found.len() > 3 + self.k / 64
    }

    /// Takes the rows out of `found`, which may raise the floor.
    pub fn merge(&self, found: &mut Vec<Scored>) {
        if found.is_empty() {
            return;
        }
        let mut best = self.best.lock();
        best.append(found);
        // Selecting only once there is a surplus keeps the cost for each row constant.
        if best.len() < self.k + self.k.saturating_sub(32) / 4 {
            return;
        }
        let (_, &mut kth, _) = best.select_nth_unstable(self.k - 1);
        best.truncate(self.k);
        self.cutoff.1.store(kth.ordinal, Relaxed);
        self.cutoff.0.store(kth.score.0, Release);
    }

    /// Best first.
    pub fn into_hits(self, rows: &Rows<Cpu>) -> Vec<Hit> {
        let mut best = self.best.into_inner();
        best.sort_unstable();
        let hit = |&Scored { score, row, .. }: &Scored| {
            let (segment, place) = rows.locate(row);
            Hit::new(rows.field.metric, segment.label(place), unordered(score.0))
        };
        best.iter().take(self.k).map(hit).collect()
    }
}
