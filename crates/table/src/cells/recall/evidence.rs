//! What checked queries of one class say about the probes that a recall takes.

use std::collections::VecDeque;

/// No answer is approximate until this many queries have been checked, and the latest so many are kept.
const CHECKS_MIN: usize = 64;
const CHECKS_MAX: usize = 2048;
/// With fewer than this the margin is wide, so more are gathered quickly.
const CHECKS_ENOUGH: usize = 1024;
/// The share of hits that is missed is taken to be this many standard errors above that in the checks, and at least this
/// many times as great.
const STANDARD_ERRORS: f64 = 3.0;
const MISS_FACTOR: f64 = 1.25;
/// A query is far if its k-th score is among the worst one in this many of the checked ones.
const FAR_PARTS: usize = 20;
/// The queries have changed once this many more of them are far than this share would explain,
const FAR_ALARM: (f32, f32) = (6.0, 0.2);
/// or once this many whole answers more have been missed than this share beyond the allowed one would explain.
const MISS_ALARM: (f32, f32) = (4.0, 0.02);

/// One query, held against its exact answer.
#[derive(Debug)]
pub(super) struct Check {
    /// For each true hit that is in a cell, the probes that it takes to find it. There is at least one.
    pub needed: Vec<u32>,
    /// Its k-th signed score, if it has k hits.
    pub closeness: Option<f32>,
    /// The rows that the field had gained and lost by then.
    pub changes: u64,
}

#[derive(Debug, Default)]
pub(super) struct Evidence {
    checks: VecDeque<Check>,
    /// Ascending probes, each with a bound on the share of hits that they miss. The bounds descend.
    curve: Vec<(u32, f64)>,
    far_below: Option<f32>,
    /// No check speaks for an answer whose closeness is under this.
    pub unknown_below: Option<f32>,
    /// Cumulative sums, which stay near zero for as long as the queries are like those that were checked.
    far_excess: f32,
    miss_excess: f32,
}

impl Evidence {
    /// The checks say nothing of a field in which an eighth of the rows have changed since.
    fn is_current(&self, changes: u64, rows: u32) -> bool {
        self.checks.back().is_some_and(|last| changes.saturating_sub(last.changes) <= u64::from(rows / 8))
    }

    pub fn is_enough(&self, changes: u64, rows: u32) -> bool {
        self.checks.len() >= CHECKS_ENOUGH && self.is_current(changes, rows)
    }

    /// The fewest probes that reach this recall, if any are known to.
    pub fn probes_for(&self, recall: f32, changes: u64, rows: u32) -> Option<u32> {
        let at = self.curve.partition_point(|&(_, missed)| missed > 1.0 - f64::from(recall));
        self.curve.get(at).filter(|_| self.is_current(changes, rows)).map(|&(probes, _)| probes)
    }

    /// Notes an approximate answer's closeness. If that shows that the queries have changed, it forgets all that it knew
    /// and returns true.
    pub fn note_closeness(&mut self, closeness: f32) -> bool {
        let is_far = self.far_below.is_some_and(|edge| closeness < edge);
        self.far_excess = (self.far_excess + f32::from(is_far) - FAR_ALARM.1).max(0.0);
        self.forget_if(self.far_excess > FAR_ALARM.0)
    }

    /// As [`Self::note_closeness`], for the recall that an approximate answer had.
    pub fn note_recall(&mut self, had: f32, wanted: f32) -> bool {
        self.miss_excess = (self.miss_excess + wanted - had - MISS_ALARM.1).max(0.0);
        self.forget_if(self.miss_excess > MISS_ALARM.0)
    }

    fn forget_if(&mut self, has_changed: bool) -> bool {
        if has_changed {
            *self = Self::default();
        }
        has_changed
    }

    pub fn add(&mut self, checks: Vec<Check>, rows: u32) {
        self.checks.extend(checks);
        let newest = self.checks.back().map_or(0, |last| last.changes);
        self.checks.retain(|check| newest.saturating_sub(check.changes) <= u64::from(rows / 4));
        self.checks.drain(..self.checks.len().saturating_sub(CHECKS_MAX));
        let mut closeness: Vec<f32> = self.checks.iter().filter_map(|check| check.closeness).collect();
        closeness.sort_unstable_by(f32::total_cmp);
        self.far_below = closeness.get(closeness.len() / FAR_PARTS).copied();
        // The margin spares the ordinary queries that are only a little farther than any so far.
        self.unknown_below =
            closeness.first().zip(self.far_below).map(|(least, far)| least - (far - least) / 2.0);
        self.curve = if self.checks.len() < CHECKS_MIN { Vec::new() } else { self.new_curve() };
    }

    /// It goes from the most probes to the fewest, and keeps the sums of each query's missed share and of its square.
    fn new_curve(&self) -> Vec<(u32, f64)> {
        let hits = self
            .checks
            .iter()
            .enumerate()
            .flat_map(|(at, it)| it.needed.iter().map(move |&probes| (probes, at)));
        let mut hits: Vec<(u32, usize)> = hits.collect();
        hits.sort_unstable();
        let count = self.checks.len() as f64;
        let (mut shares, mut sum, mut squares) = (vec![0.0; self.checks.len()], 0.0, 0.0);
        let (mut curve, mut bound) = (Vec::new(), 0.0f64);
        for alike in hits.chunk_by(|a, b| a.0 == b.0).rev() {
            let mean: f64 = sum / count;
            let error = ((squares / count - mean * mean).max(0.0) / count).sqrt();
            // The next query may be of a kind that no check has met, and miss every hit.
            bound = bound.max(mean + STANDARD_ERRORS * error + 1.0 / count).max(MISS_FACTOR * mean);
            curve.push((alike[0].0, bound));
            for &(_, at) in alike {
                let step = (self.checks[at].needed.len() as f64).recip();
                (sum, squares) = (sum + step, squares + step * (2.0 * shares[at] + step));
                shares[at] += step;
            }
        }
        curve.reverse();
        curve
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: u32 = 8000;

    /// With `p` probes, these miss `1 - p / 100` of their hits.
    fn evidence_of(count: usize) -> Evidence {
        let check = |at: usize| Check {
            needed: (0..10).map(|hit| 1 + ((10 * hit + at) % 100) as u32).collect(),
            closeness: Some((at % 100) as f32),
            changes: 0,
        };
        let mut evidence = Evidence::default();
        evidence.add((0..count).map(check).collect(), ROWS);
        evidence
    }

    #[test]
    fn the_margin_narrows_as_checks_come() {
        let probes = |count, recall| evidence_of(count).probes_for(recall, 0, ROWS);
        assert_eq!([probes(63, 0.5), probes(70, 0.99), probes(2000, 0.9999)], [None; 3]);
        assert_eq!(
            [probes(100, 0.95), probes(2000, 0.955), probes(2000, 0.51)],
            [Some(98), Some(97), Some(61)]
        );
    }

    #[test]
    fn checks_expire_as_rows_change() {
        let evidence = evidence_of(2000);
        assert!(
            evidence.probes_for(0.9, 1000, ROWS).is_some() && evidence.probes_for(0.9, 1001, ROWS).is_none()
        );
    }

    #[test]
    fn only_a_run_of_far_or_poor_answers_raises_the_alarm() {
        let mut evidence = evidence_of(2000);
        assert!(!(0..10_000).any(|at| evidence.note_closeness((at * 37 % 100) as f32)));
        assert!(!(0..10_000).any(|at| evidence.note_recall(if at % 5 == 0 { 0.75 } else { 1.0 }, 0.95)));
        assert!((0..8).any(|_| evidence.note_closeness(-1.0)) && evidence.probes_for(0.5, 0, ROWS).is_none());
        let mut evidence = evidence_of(2000);
        assert!((0..20).any(|_| evidence.note_recall(0.7, 0.95)));
    }
}
