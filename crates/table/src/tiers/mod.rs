//! Where rows lie when a card cannot hold them all. docs/tiers.md gives the rules.

mod host;

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use truenear_device::DeviceChoice;

pub(crate) use self::host::HostMemory;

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

/// When a field was last searched or pooled.
#[derive(Debug, Default)]
pub(crate) struct Usage(AtomicU64);

impl Usage {
    /// Microseconds, from 1.
    fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_micros() as u64 + 1
    }

    pub fn touch(&self) {
        self.0.store(Self::now(), Ordering::Relaxed);
    }

    /// Greater for a later use, and zero for none.
    pub fn last(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn is_within(&self, time: Duration) -> bool {
        let last = self.last();
        last > 0 && Duration::from_micros(Self::now().saturating_sub(last)) < time
    }
}
