//! The one owner of placement: which device gets a row, and which tier holds its codes and its vector.
//!
//! A card's memory goes first to codes, then to the row cache, and then to the vectors of the fields that were used
//! last. All of this runs on the threads of writers and of maintenance, and the worker sees only creations, reads,
//! uploads and swaps. docs/tiers.md gives the rules.

mod codes;
mod host;
mod new_rows;
mod vectors;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use truenear_device::{DeviceConfig, DeviceError, Ledger, Purpose, Result};

pub use self::codes::{MovableField, Move, Residency};
pub(crate) use self::host::HostMemory;
pub(crate) use self::new_rows::{Destination, RowPlacement, place_rows};
use crate::queue::{Allocation, Queue, TableState};
use crate::stats::{Tier, TierStats};

/// What a new segment is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Growth,
    /// It replaces segments, some of which may be split.
    Compaction {
        is_split: bool,
    },
    /// It takes rows back from the CPU.
    Return,
}

/// The placement of the segments of one card that may use host memory.
#[derive(Debug)]
pub(crate) struct Placement {
    pub host: Arc<HostMemory>,
    queue: Arc<Queue>,
    ledger: Arc<Ledger>,
    idle_after: Duration,
    cache_bytes: Option<u64>,
    always_splits: bool,
    /// Those on the card, and those that the CPU scans for it.
    segments: Mutex<Vec<Weak<Allocation>>>,
    /// Held from a look at the free memory until the creation or move that rests on it is done.
    deciding: Mutex<()>,
    /// Set from a search's lack of memory until rows have made room.
    owes_room: AtomicBool,
    moves: [AtomicU64; 3],
}

/// `None` for a lack of memory.
pub(crate) fn if_room<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(DeviceError::MemoryFull { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Creates a segment of `table`, in the tier that the placement of its card chooses.
pub(crate) fn allocate(
    placement: Option<&Placement>,
    table: &Arc<TableState>,
    capacity: u32,
    need: Need,
) -> Result<Arc<Allocation>> {
    let purpose = if matches!(need, Need::Compaction { .. }) { Purpose::Compaction } else { Purpose::Growth };
    let allocation = Arc::new(match placement.filter(|_| !table.is_overflow) {
        Some(placement) => placement.create(table, capacity, need, purpose)?,
        None => Allocation::create(table, capacity, purpose, None)?,
    });
    if let Some(mut segments) = placement.map(|placement| placement.segments.lock()) {
        segments.retain(|segment| segment.strong_count() > 0);
        segments.push(Arc::downgrade(&allocation));
    }
    Ok(allocation)
}

impl Placement {
    /// `None` if the back end cannot keep vectors in host memory.
    pub fn new(queue: &Arc<Queue>, host: &Arc<HostMemory>, config: &DeviceConfig) -> Option<Self> {
        queue.backend.split_support.as_ref().map(|_| Self {
            host: host.clone(),
            queue: queue.clone(),
            ledger: queue.backend.ledger.clone(),
            idle_after: config.idle_after,
            cache_bytes: config.row_cache_bytes,
            always_splits: config.tuning.always_split,
            segments: Mutex::default(),
            deciding: Mutex::default(),
            owes_room: AtomicBool::default(),
            moves: Default::default(),
        })
    }

    pub fn count_move(&self, to: Tier) {
        self.moves[to as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn stats(&self) -> TierStats {
        let moves = self.moves.each_ref().map(|moves| moves.load(Ordering::Relaxed));
        let mut stats = TierStats { moves, ..TierStats::default() };
        for segment in self.all() {
            let (tier, [device_bytes, host_bytes]) = segment.placement();
            stats.device_bytes[tier as usize] += device_bytes;
            stats.host_bytes[tier as usize] += host_bytes;
        }
        stats
    }

    /// Blocks until the card, and the CPU that scans its overflow, have freed every segment dropped so far.
    pub fn wait_until_freed(&self) -> Result<()> {
        self.host.started_cpu().iter().chain([&self.queue]).try_for_each(Queue::wait_until_freed)
    }

    fn all(&self) -> Vec<Arc<Allocation>> {
        self.segments.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
