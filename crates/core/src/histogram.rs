//! Counts of observed values by size, which any thread may add to without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const MICRO: u64 = 1000;
const MILLI: u64 = 1000 * MICRO;
const SECOND: u64 = 1000 * MILLI;

#[rustfmt::skip]
const NANOSECOND_BOUNDS: &[u64] = &[
    50 * MICRO, 100 * MICRO, 250 * MICRO, 500 * MICRO,
    MILLI, 2500 * MICRO, 5 * MILLI, 10 * MILLI, 25 * MILLI, 50 * MILLI, 100 * MILLI, 250 * MILLI, 500 * MILLI,
    SECOND, 2500 * MILLI, 5 * SECOND, 10 * SECOND, 60 * SECOND,
];
const COUNT_BOUNDS: &[u64] = &[1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096];

#[derive(Debug)]
pub struct Histogram {
    /// Inclusive upper bounds, ascending.
    bounds: &'static [u64],
    /// Stored values that make one reported unit.
    scale: f64,
    /// One for each bound, and one for what passes them all.
    counts: Box<[AtomicU64]>,
    sum: AtomicU64,
}

impl Histogram {
    /// For [`Self::record_time`]. It reports seconds.
    pub fn of_times() -> Self {
        Self::new(NANOSECOND_BOUNDS, SECOND as f64)
    }

    pub fn of_counts() -> Self {
        Self::new(COUNT_BOUNDS, 1.0)
    }

    fn new(bounds: &'static [u64], scale: f64) -> Self {
        Self { bounds, scale, counts: (0..=bounds.len()).map(|_| 0.into()).collect(), sum: 0.into() }
    }

    pub fn record(&self, value: u64) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)].fetch_add(1, Relaxed);
        self.sum.fetch_add(value, Relaxed);
    }

    pub fn record_time(&self, time: Duration) {
        self.record(time.as_nanos() as u64);
    }

    /// Values recorded meanwhile may be kept in part.
    pub fn clear(&self) {
        self.counts.iter().chain([&self.sum]).for_each(|count| count.store(0, Relaxed));
    }

    /// Each upper bound, with the number of values up to it. The last bound is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = self.bounds.iter().map(|&bound| bound as f64 / self.scale).chain([f64::INFINITY]);
        bounds.zip(&self.counts).scan(0, |total, (bound, count)| {
            *total += count.load(Relaxed);
            Some((bound, *total))
        })
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub fn sum(&self) -> f64 {
        self.sum.load(Relaxed) as f64 / self.scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_include_their_bounds() {
        let times = Histogram::of_times();
        [50, 51, 100, 61_000_000].into_iter().for_each(|time| times.record_time(Duration::from_micros(time)));
        let buckets: Vec<_> = times.buckets().collect();
        assert_eq!(buckets[..2], [(0.00005, 1), (0.0001, 3)]);
        assert_eq!(buckets[buckets.len() - 2..], [(60.0, 3), (f64::INFINITY, 4)]);
        assert_eq!((times.count(), times.sum()), (4, 61.000201));
    }
}
