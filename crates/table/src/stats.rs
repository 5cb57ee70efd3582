//! Counts of the work that a device has done.

use std::ops::AddAssign;
use std::time::Duration;

use truenear_core::Histogram;

/// What some queries cost, and the paths they took.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// Time on the device of every batch that they were part of.
    pub device_time: Duration,
    pub batches: u64,
    pub queries: u64,
    /// Rows scored in full precision, outside the fallback.
    pub rows_rescored: u64,
    /// Queries with so few eligible rows that all were scored, with no scan.
    pub direct: u64,
    /// Queries that took the full-precision scan.
    pub fallbacks: u64,
    /// Queries that read some lists of an index, and not every row.
    pub probed: u64,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.device_time += other.device_time;
        self.batches += other.batches;
        self.queries += other.queries;
        self.rows_rescored += other.rows_rescored;
        self.direct += other.direct;
        self.fallbacks += other.fallbacks;
        self.probed += other.probed;
    }
}

/// The spread of searches and pools since the device was opened.
#[derive(Debug)]
pub struct BatchHistograms {
    /// From a request's arrival until its first batch starts.
    pub queue_wait: Histogram,
    /// Queries or bags in a batch.
    pub size: Histogram,
    pub device_time: Histogram,
    /// From a search's arrival until its last result.
    pub latency: Histogram,
}

impl Default for BatchHistograms {
    fn default() -> Self {
        let (queue_wait, device_time) = (Histogram::of_times(), Histogram::of_times());
        Self { queue_wait, size: Histogram::of_counts(), device_time, latency: Histogram::of_times() }
    }
}

/// Totals since the device was opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeviceStats {
    pub searches: Work,
    /// Time in the pooling kernel.
    pub pool_time: Duration,
    /// Bytes of bitmaps and columns copied to the device for searches.
    pub mirrored_bytes: u64,
}
