//! Decides which of a card's segments keep their vectors on it, and moves them.
//!
//! Codes come first, then the row cache, and then vectors: those of the fields that were used last. All of this runs
//! on the threads of writers and of maintenance, and the worker sees only creations, reads, uploads and swaps.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use truenear_core::{DenseField, Metric};
use truenear_device::{DeviceConfig, DeviceError, HostRows, Ledger, Purpose, Result, SplitSupport};

use super::allocation::Allocation;
use super::{SegmentId, Shared};
use crate::device::Device;
use crate::tiers::{HostMemory, Tier, TierStats};

/// Splitting narrower rows would free less than the cache's pointers to them take.
const SPLIT_ROW_BYTES_MIN: usize = 32;

/// What a new segment is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Growth,
    /// It replaces segments, some of which may be split.
    Compaction {
        is_split: bool,
    },
    /// It takes rows back from the CPU.
    Return,
}

#[derive(Debug)]
pub(crate) struct Balance {
    pub host: Arc<HostMemory>,
    pub idle_after: Duration,
    ledger: Arc<Ledger>,
    split_support: SplitSupport,
    cache_bytes: Option<u64>,
    always_splits: bool,
    /// Those on the card, and those that the CPU scans for it.
    segments: Mutex<HashMap<SegmentId, Weak<Allocation>>>,
    /// Held from a look at the free memory until the creation or move that rests on it is done.
    deciding: Mutex<()>,
    /// Set from a search's lack of memory until rows have made room.
    is_clearing: AtomicBool,
    moves: [AtomicU64; 3],
}

/// Manhattan distance has no sieve on a card, so every search would read every vector across the bus.
fn can_split(field: &DenseField) -> bool {
    field.row_bytes() >= SPLIT_ROW_BYTES_MIN && field.metric != Metric::Manhattan
}

/// `None` for a lack of memory.
pub(crate) fn if_room<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(DeviceError::MemoryFull { .. }) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn allocate(table: &Arc<Shared>, capacity: u32, need: Need) -> Result<Arc<Allocation>> {
    let purpose = if matches!(need, Need::Compaction { .. }) { Purpose::Compaction } else { Purpose::Growth };
    let allocation = Arc::new(match table.device.balance() {
        Some(balance) => balance.place(table, capacity, need, purpose)?,
        None => Allocation::create(table, capacity, purpose, None)?,
    });
    if let Some(balance) = table.card().balance() {
        balance.segments.lock().insert(allocation.id, Arc::downgrade(&allocation));
    }
    Ok(allocation)
}

impl Balance {
    pub fn new(
        config: &DeviceConfig,
        ledger: Arc<Ledger>,
        split_support: SplitSupport,
        host: Arc<HostMemory>,
    ) -> Self {
        let (segments, deciding, is_clearing, moves) = Default::default();
        let (cache_bytes, idle_after) = (config.row_cache_bytes, config.idle_after);
        let always_splits = config.tuning.always_split;
        Self {
            host,
            idle_after,
            ledger,
            split_support,
            cache_bytes,
            always_splits,
            segments,
            deciding,
            is_clearing,
            moves,
        }
    }

    pub fn forget(&self, id: SegmentId) {
        self.segments.lock().remove(&id);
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

    pub fn is_crowded(&self) -> bool {
        let is_clearing = self.ledger.cover_shortfall() || self.is_clearing.load(Ordering::Relaxed);
        let is_crowded = is_clearing && self.ledger.spare_bytes(0) == 0;
        self.is_clearing.store(is_crowded, Ordering::Relaxed);
        is_crowded
    }

    /// Makes one move, if any would help, and returns whether it did.
    ///
    /// A field in use displaces only idle ones, so two that are both in use never trade places.
    pub fn step(&self, device: &Device) -> Result<bool> {
        if self.is_crowded() {
            let _deciding = self.deciding.lock();
            return self.spill(false);
        }
        if self.always_splits || self.host.ledger.usage().row_bytes == 0 {
            return Ok(false);
        }
        let _deciding = self.deciding.lock();
        device.wait_until_freed()?;
        let split = self.split(|_| true);
        let Some(best) = split.iter().max_by_key(|it| (it.table.usage.last(), it.id)).cloned() else {
            return Ok(false);
        };
        let (is_active, gain) = (self.is_active(&best.table), self.gain(&best));
        let rivals = split.into_iter().filter(|it| !is_active || self.is_active(&it.table));
        let away_bytes: u64 = rivals.map(|it| self.gain(&it)).sum();
        let spare = self.ledger.spare_bytes(self.bytes(&best.table, best.capacity, false));
        if spare >= away_bytes || spare >= gain + self.cache_room(away_bytes - gain) {
            return Ok(if_room(self.rehouse(&best))?.is_some());
        }
        let spares_active = self.ledger.spare_bytes(0) >= self.cache_room(away_bytes);
        Ok(is_active && self.spill(spares_active)?)
    }

    /// Spills vectors until `bytes` more of rows fit on the card. Returns whether they do.
    pub fn make_room(&self, bytes: u64) -> Result<bool> {
        let _deciding = self.deciding.lock();
        self.spill_for(bytes, false)
    }

    fn place(&self, table: &Arc<Shared>, capacity: u32, need: Need, purpose: Purpose) -> Result<Allocation> {
        let whole = || Allocation::create(table, capacity, purpose, None);
        let split = |host_purpose| {
            let host = self.host_rows(table, capacity, host_purpose)?;
            Allocation::create(table, capacity, purpose, Some(host))
        };
        if let Need::Compaction { is_split } = need {
            let created = if is_split { if_room(split(purpose))? } else { None };
            return created.map_or_else(whole, Ok);
        }
        let _deciding = self.deciding.lock();
        let (whole_bytes, can_split) = (self.bytes(table, capacity, false), can_split(&table.field));
        // The rows of an idle field return only to memory that no field in use wants.
        let is_meek = need == Need::Return && !self.is_active(table);
        let away_bytes = self.split(|it| self.is_active(it)).iter().map(|it| self.gain(it)).sum();
        let cache_room = self.cache_room(away_bytes);
        if !self.always_splits
            && self.ledger.spare_bytes(whole_bytes) >= whole_bytes + cache_room
            && let Some(created) = if_room(whole())?
        {
            return Ok(created);
        }
        let least_bytes = self.bytes(table, capacity, can_split) + if is_meek { away_bytes } else { 0 };
        if !self.spill_for(least_bytes, is_meek)? {
            return Err(self.ledger.lacks(least_bytes));
        }
        // Rows that return free more host memory than their vectors take.
        let host_purpose = if need == Need::Return { Purpose::Compaction } else { purpose };
        let created = if can_split { if_room(split(host_purpose))? } else { None };
        created.map_or_else(whole, Ok)
    }

    /// Moves nothing unless enough can be moved. Vectors that went in vain would return, only to be sent again.
    fn spill_for(&self, bytes: u64, spares_active: bool) -> Result<bool> {
        let lacking = || bytes.saturating_sub(self.ledger.spare_bytes(bytes));
        if lacking() == 0 {
            return Ok(true);
        }
        let (mut left, mut host_bytes, mut largest) = (lacking(), 0, 0);
        for victim in self.victims(spares_active) {
            if left > 0 {
                let bytes = HostRows::bytes(&victim.table.field, victim.capacity);
                left = left.saturating_sub(self.gain(&victim));
                (host_bytes, largest) = (host_bytes + bytes, largest.max(bytes));
            }
        }
        if left > 0 || host_bytes > self.host.ledger.spare_bytes(largest) {
            return Ok(false);
        }
        while lacking() > 0 && self.spill(spares_active)? {}
        Ok(lacking() == 0)
    }

    /// The segments whose vectors may go to the host: first those of the field that has gone longest unused, and of
    /// those the empty ones.
    fn victims(&self, spares_active: bool) -> Vec<Arc<Allocation>> {
        let mut whole = self.all();
        whole.retain(|it| it.placement().0 == Tier::Device && can_split(&it.table.field));
        whole.retain(|it| !spares_active || !self.is_active(&it.table));
        whole.sort_by_cached_key(|it| (it.table.usage.last(), it.filled() > 0, it.id));
        whole
    }

    /// Sends the vectors of one segment to the host. Returns whether there was one, and room for it.
    fn spill(&self, spares_active: bool) -> Result<bool> {
        let victim = self.victims(spares_active).into_iter().next();
        victim.map_or(Ok(false), |victim| Ok(if_room(self.rehouse(&victim))?.is_some()))
    }

    /// Splits a whole segment, or makes a split one whole. The new memory is filled while searches use the old.
    fn rehouse(&self, segment: &Allocation) -> Result<()> {
        let (table, capacity) = (&segment.table, segment.capacity);
        let host =
            (!segment.is_split()).then(|| self.host_rows(table, capacity, Purpose::Growth)).transpose()?;
        let other = Allocation::create(table, capacity, Purpose::Compaction, host)?;
        self.ledger.note_segment(other.bytes()[0]);
        let busy = segment.busy.lock();
        segment.move_into(other)?;
        drop(busy);
        if segment.filled() > 0 {
            self.count_move(segment.placement().0);
        }
        table.device.wait_until_freed()
    }

    fn host_rows(&self, table: &Shared, capacity: u32, purpose: Purpose) -> Result<HostRows> {
        let pinner = self.split_support.pinner.as_deref();
        let create = || HostRows::new(&self.host.ledger, (&table.field, capacity), purpose, pinner);
        // Workers may have yet to free what was dropped.
        create().or_else(|_| table.device.wait_until_freed().and_then(|()| create()))
    }

    /// The memory to keep for the cache, when vectors that would take this much are on the host.
    fn cache_room(&self, away_bytes: u64) -> u64 {
        let by_default = (self.ledger.usage().budget_bytes / 8).min(away_bytes / 4);
        self.cache_bytes.map_or(by_default, |bytes| bytes.min(away_bytes))
    }

    fn is_active(&self, table: &Shared) -> bool {
        table.usage.is_within(self.idle_after)
    }

    fn bytes(&self, table: &Shared, capacity: u32, is_split: bool) -> u64 {
        (self.split_support.segment_bytes)(&table.field, capacity, is_split)
    }

    /// What a segment takes of the card when whole, beyond what it takes when split.
    fn gain(&self, segment: &Allocation) -> u64 {
        let bytes = |is_split| self.bytes(&segment.table, segment.capacity, is_split);
        bytes(false) - bytes(true)
    }

    fn split(&self, accepts: impl Fn(&Shared) -> bool) -> Vec<Arc<Allocation>> {
        if self.host.ledger.usage().row_bytes == 0 {
            return Vec::new();
        }
        self.all().into_iter().filter(|it| it.is_split() && accepts(&it.table)).collect()
    }

    /// The lock is free again before any of them can be dropped, which takes it.
    fn all(&self) -> Vec<Arc<Allocation>> {
        self.segments.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl Allocation {
    /// Its tier, with its bytes on the device and on the host.
    pub fn placement(&self) -> (Tier, [u64; 2]) {
        match self.bytes() {
            [bytes, _] if self.table.overflow_of.is_some() => (Tier::Host, [0, bytes]),
            [bytes, 0] => (Tier::Device, [bytes, 0]),
            bytes => (Tier::Split, bytes),
        }
    }
}
