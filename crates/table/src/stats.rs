//! Counts of the work that a device has done, and of what each tier of memory holds.

use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use truenear_core::Histogram;
use truenear_device::{DeviceChoice, KeptRows};

/// What some queries cost, and the paths they took.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// Time on the device of every batch that they were part of.
    pub device_time: Duration,
    /// From the arrival of their request until its first batch started. A device's own totals leave it out.
    pub queue_time: Duration,
    pub batches: u64,
    pub queries: u64,
    /// Rows scored in full precision, outside the fallback.
    pub rows_rescored: u64,
    /// Queries with so few allowed rows that all were scored, with no scan.
    pub direct: u64,
    /// Queries that took the full-precision scan.
    pub fallbacks: u64,
    /// Queries that left some cells unread.
    pub probed: u64,
    /// Queries whose scan started with a first pass over narrow codes.
    pub narrowed: u64,
    /// Queries that read only ranges of their own, in a batch that any table could share.
    pub ranged: u64,
    /// What their first passes kept. A device's own totals leave it out.
    pub first_pass: FirstPassWork,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FirstPassWork {
    #[default]
    Absent,
    Counted(KeptRows),
    /// A back end counts over a whole batch, so this is so for one that held other requests too.
    Uncounted,
}

impl AddAssign for FirstPassWork {
    fn add_assign(&mut self, other: Self) {
        *self = match (*self, other) {
            (Self::Absent, only) | (only, Self::Absent) => only,
            (Self::Counted(a), Self::Counted(b)) => Self::Counted(KeptRows {
                rows: a.rows + b.rows,
                is_estimated: a.is_estimated || b.is_estimated,
            }),
            _ => Self::Uncounted,
        }
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.device_time += other.device_time;
        self.queue_time += other.queue_time;
        self.batches += other.batches;
        self.queries += other.queries;
        self.rows_rescored += other.rows_rescored;
        self.direct += other.direct;
        self.fallbacks += other.fallbacks;
        self.probed += other.probed;
        self.narrowed += other.narrowed;
        self.ranged += other.ranged;
        self.first_pass += other.first_pass;
    }
}

/// The sizes and times of searches and pools since the device was opened.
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

/// From the fastest to the slowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Codes and vectors are on a device that was chosen to search.
    Device,
    /// Codes are on a card, and vectors in host memory.
    Split,
    /// Both are in host memory for lack of room on a card, and the CPU scans them.
    Host,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Device, Self::Split, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Split => "split",
            Self::Host => "host",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The live rows of one field that one device scans in one tier, and the memory of their segments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placed {
    pub device: DeviceChoice,
    pub tier: Tier,
    pub rows: u64,
    pub device_bytes: u64,
    pub host_bytes: u64,
}

/// The row cache of one card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheStats {
    pub bytes: u64,
    pub rows: u64,
    /// Reads of split rows that the cache had and had not, among those that it sampled.
    pub hits: u64,
    pub misses: u64,
    /// Rows copied into it so far.
    pub admissions: u64,
}

/// What a card and the host hold for it now, and what has moved. Arrays follow [`Tier::ALL`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TierStats {
    pub device_bytes: [u64; 3],
    pub host_bytes: [u64; 3],
    /// Segments that have moved into each tier.
    pub moves: [u64; 3],
    pub cache: CacheStats,
}
