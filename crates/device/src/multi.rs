//! What back ends share for fields of multivectors. docs/internals/multivectors.md has the method.

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::Zeroable;
use truenear_core::{Metric, Words};

use crate::batch::{BatchQuery, Hit, Outcome};
use crate::codes::ordered;

/// The points of a multivector table, live or dead, in the order of writing. Each is adjacent rows of one segment, and
/// in every bitmap of rows its first row stands for it.
#[derive(Debug, Clone, Default)]
pub struct Points {
    /// Each point's first row, and the row after its last.
    pub ranges: Words,
    pub count: u32,
    /// The rows of them all.
    pub rows: u32,
}

impl Points {
    #[inline]
    pub fn rows_of(&self, point: u32) -> Range<u32> {
        let range = self.ranges.wide(point as usize);
        range as u32..(range >> 32) as u32
    }

    /// The number of points that start before this row.
    pub fn before(&self, row: u32) -> u32 {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.rows_of(middle).start < row { low = middle + 1 } else { high = middle }
        }
        low
    }

    pub fn push(&mut self, rows: Range<u32>) {
        self.ranges.set_wide(self.count as usize, u64::from(rows.end) << 32 | u64::from(rows.start));
        self.count += 1;
        self.rows += rows.len() as u32;
    }
}

/// A point's signed score, from the sum of its best similarities. Under l2 those are negated squared distances.
#[inline]
pub fn signed_score_of_sum(metric: Metric, sum: f64) -> f32 {
    // Adding zero turns negative zero into zero, so that equal scores have equal bits.
    (if metric == Metric::L2 { -(-sum).sqrt() } else { sum }) as f32 + 0.0
}

/// Chooses the points to score for one query, on a back end whose host sees their bounds: the best bounds first, and then
/// those that still reach the k-th score.
pub struct Shortlist {
    k: usize,
    floor: f32,
    /// Each point that is not scored yet, after a signed score that it does not exceed.
    waiting: Vec<(f32, u32)>,
    /// Each point that reaches the floor, after its signed score.
    scored: Vec<(f32, u32)>,
    /// The points that it has given out.
    rescored: u32,
}

impl Shortlist {
    pub const ROUNDS: usize = 2;

    /// `bounds` has each allowed point, after a signed score that it does not exceed.
    pub fn new(&BatchQuery { k, floor, .. }: &BatchQuery, mut bounds: Vec<(f32, u32)>) -> Self {
        bounds.retain(|&(bound, _)| k > 0 && bound >= floor);
        Self { k: k as usize, floor, waiting: bounds, scored: Vec::new(), rescored: 0 }
    }

    /// The points to score now, in ascending order. [`Self::record`] each before the next round.
    pub fn next_round(&mut self) -> Vec<u32> {
        let mut count = self.waiting.len();
        if self.rescored > 0 {
            let (k, floor) = (self.k, self.floor);
            let least = self.best().get(k - 1).map_or(floor, |&(score, _)| score);
            self.waiting.retain(|&(bound, _)| bound >= least);
            count = self.waiting.len();
        } else if count > first_round(self.k) {
            count = first_round(self.k);
            self.waiting.select_nth_unstable_by_key(count, rank);
        }
        let mut points: Vec<_> = self.waiting.drain(..count).map(|(_, point)| point).collect();
        points.sort_unstable();
        self.rescored += points.len() as u32;
        points
    }

    pub fn record(&mut self, point: u32, signed_score: f32) {
        self.scored.extend((signed_score >= self.floor).then_some((signed_score, point)));
    }

    /// Adds k hits, of which those that it lacks are zeros. `hit` takes a signed score and a point.
    pub fn finish(&mut self, route: u32, hits: &mut Vec<Hit>, hit: impl Fn(f32, u32) -> Hit) -> Outcome {
        let end = hits.len() + self.k;
        hits.extend(self.best().iter().map(|&(signed_score, point)| hit(signed_score, point)));
        hits.resize(end, Hit::zeroed());
        Outcome { count: self.scored.len() as u32, route, rescored: self.rescored }
    }

    /// The best k points so far, after their signed scores. Equal scores are in the order of writing.
    fn best(&mut self) -> &[(f32, u32)] {
        self.scored.sort_unstable_by_key(rank);
        self.scored.truncate(self.k);
        &self.scored
    }
}

fn rank(&(value, point): &(f32, u32)) -> (Reverse<u32>, u32) {
    (Reverse(ordered(value)), point)
}

/// How many of the best bounds are scored first, as in `kernels/search/rescore.cuh`.
pub fn first_round(k: usize) -> usize {
    k + (k / 4).max(22)
}
