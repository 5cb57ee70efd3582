//! Decides which of a card's segments keep their vectors on it, and moves them. Views do not notice.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use truenear_core::{DenseField, Metric};
use truenear_device::{HostRows, Purpose, Result};

use super::{Need, Placement, if_room};
use crate::queue::{Allocation, TableState};
use crate::stats::Tier;

/// Splitting narrower rows would free less than the cache's pointers to them take.
const SPLIT_ROW_BYTES_MIN: usize = 32;

/// Manhattan distance has no quantised scan on a card, so every search would read every vector across the bus.
fn can_split(field: &DenseField) -> bool {
    field.row_bytes() >= SPLIT_ROW_BYTES_MIN && field.metric != Metric::Manhattan
}

impl Placement {
    /// Whether rows must leave the card, because a search has found no room for its filter columns.
    pub fn is_crowded(&self) -> bool {
        let owes_room = self.ledger.cover_shortfall() || self.owes_room.load(Ordering::Relaxed);
        let is_crowded = owes_room && self.ledger.spare_bytes(0) == 0;
        self.owes_room.store(is_crowded, Ordering::Relaxed);
        is_crowded
    }

    /// Makes one move, if any would help, and returns whether it did.
    ///
    /// A field in use displaces only idle ones, so two that are both in use never trade places.
    pub fn move_vectors(&self) -> Result<bool> {
        if self.is_crowded() {
            let _deciding = self.deciding.lock();
            return self.spill(false);
        }
        if self.always_splits || self.host.ledger.usage().row_bytes == 0 {
            return Ok(false);
        }
        let _deciding = self.deciding.lock();
        self.wait_until_freed()?;
        let split = self.split_segments(|_| true);
        let Some(best) = split.iter().max_by_key(|it| (it.table.usage.last(), it.id)).cloned() else {
            return Ok(false);
        };
        let (is_active, vector_bytes) = (self.is_active(&best.table), self.vector_bytes(&best));
        let competing = split.into_iter().filter(|it| !is_active || self.is_active(&it.table));
        let spilled_bytes: u64 = competing.map(|it| self.vector_bytes(&it)).sum();
        let spare =
            self.ledger.spare_bytes(self.queue.segment_bytes(&best.table.field, best.capacity, false));
        if spare >= spilled_bytes || spare >= vector_bytes + self.cache_room(spilled_bytes - vector_bytes) {
            return Ok(if_room(self.toggle_split(&best))?.is_some());
        }
        let keeps_active = self.ledger.spare_bytes(0) >= self.cache_room(spilled_bytes);
        Ok(is_active && self.spill(keeps_active)?)
    }

    /// Spills vectors until `bytes` more of rows fit on the card. Returns whether they do.
    pub fn make_room(&self, bytes: u64) -> Result<bool> {
        let _deciding = self.deciding.lock();
        self.spill_for(bytes, false)
    }

    pub(super) fn create(
        &self,
        table: &Arc<TableState>,
        capacity: u32,
        need: Need,
        purpose: Purpose,
    ) -> Result<Allocation> {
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
        let (whole_bytes, can_split) =
            (self.queue.segment_bytes(&table.field, capacity, false), can_split(&table.field));
        // The rows of an idle field return only to memory that no field in use wants.
        let yields_to_active = need == Need::Return && !self.is_active(table);
        let spilled_bytes =
            self.split_segments(|it| self.is_active(it)).iter().map(|it| self.vector_bytes(it)).sum();
        let cache_room = self.cache_room(spilled_bytes);
        if !self.always_splits
            && self.ledger.spare_bytes(whole_bytes) >= whole_bytes + cache_room
            && let Some(created) = if_room(whole())?
        {
            return Ok(created);
        }
        let least_bytes = self.queue.segment_bytes(&table.field, capacity, can_split)
            + if yields_to_active { spilled_bytes } else { 0 };
        if !self.spill_for(least_bytes, yields_to_active)? {
            return Err(self.ledger.lacks(least_bytes));
        }
        // Rows that return free more host memory than their vectors take.
        let host_purpose = if need == Need::Return { Purpose::Compaction } else { purpose };
        let created = if can_split { if_room(split(host_purpose))? } else { None };
        created.map_or_else(whole, Ok)
    }

    /// Moves nothing unless that can free all of `bytes`, since vectors that left for nothing would be brought back.
    fn spill_for(&self, bytes: u64, keeps_active: bool) -> Result<bool> {
        let lacking = || bytes.saturating_sub(self.ledger.spare_bytes(bytes));
        if lacking() == 0 {
            return Ok(true);
        }
        let (mut left, mut host_bytes, mut largest) = (lacking(), 0, 0);
        for victim in self.victims(keeps_active) {
            if left > 0 {
                let bytes = HostRows::bytes(&victim.table.field, victim.capacity);
                left = left.saturating_sub(self.vector_bytes(&victim));
                (host_bytes, largest) = (host_bytes + bytes, largest.max(bytes));
            }
        }
        if left > 0 || host_bytes > self.host.ledger.spare_bytes(largest) {
            return Ok(false);
        }
        while lacking() > 0 && self.spill(keeps_active)? {}
        Ok(lacking() == 0)
    }

    /// The segments whose vectors may go to the host: first those of the field that has gone longest unused, and of
    /// those the empty ones.
    fn victims(&self, keeps_active: bool) -> Vec<Arc<Allocation>> {
        let mut whole = self.all();
        whole.retain(|it| it.placement().0 == Tier::Device && can_split(&it.table.field));
        whole.retain(|it| !keeps_active || !self.is_active(&it.table));
        whole.sort_by_cached_key(|it| (it.table.usage.last(), it.filled() > 0, it.id));
        whole
    }

    /// Sends the vectors of one segment to the host. Returns whether there was one, and room for it.
    fn spill(&self, keeps_active: bool) -> Result<bool> {
        let victim = self.victims(keeps_active).into_iter().next();
        victim.map_or(Ok(false), |victim| Ok(if_room(self.toggle_split(&victim))?.is_some()))
    }

    /// Splits a whole segment, or makes a split one whole. The new memory is filled while searches use the old.
    fn toggle_split(&self, segment: &Allocation) -> Result<()> {
        let (table, capacity) = (&segment.table, segment.capacity);
        let host =
            (!segment.is_split()).then(|| self.host_rows(table, capacity, Purpose::Growth)).transpose()?;
        let other = Allocation::create(table, capacity, Purpose::Compaction, host)?;
        self.ledger.note_segment(other.placement().1[0]);
        let busy = segment.busy.lock();
        segment.move_into(other)?;
        drop(busy);
        if segment.filled() > 0 {
            self.count_move(segment.placement().0);
        }
        self.wait_until_freed()
    }

    fn host_rows(&self, table: &TableState, capacity: u32, purpose: Purpose) -> Result<HostRows> {
        let pinner = self.queue.backend.split_support.as_ref().and_then(|it| it.pinner.as_deref());
        let create = || HostRows::new(&self.host.ledger, (&table.field, capacity), purpose, pinner);
        // Workers may have yet to free what was dropped.
        create().or_else(|_| self.wait_until_freed().and_then(|()| create()))
    }

    /// The memory to keep for the cache, when vectors that would take this much are on the host.
    fn cache_room(&self, spilled_bytes: u64) -> u64 {
        let by_default = (self.ledger.usage().budget_bytes / 8).min(spilled_bytes / 4);
        self.cache_bytes.map_or(by_default, |bytes| bytes.min(spilled_bytes))
    }

    pub(super) fn is_active(&self, table: &TableState) -> bool {
        table.usage.is_within(self.idle_after)
    }

    /// What a segment takes of the card when whole, beyond what it takes when split.
    fn vector_bytes(&self, segment: &Allocation) -> u64 {
        let bytes = |is_split| self.queue.segment_bytes(&segment.table.field, segment.capacity, is_split);
        bytes(false) - bytes(true)
    }

    fn split_segments(&self, accepts: impl Fn(&TableState) -> bool) -> Vec<Arc<Allocation>> {
        if self.host.ledger.usage().row_bytes == 0 {
            return Vec::new();
        }
        self.all().into_iter().filter(|it| it.is_split() && accepts(&it.table)).collect()
    }
}
