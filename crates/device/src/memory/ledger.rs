//! The memory budget of a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::config::DeviceChoice;
use crate::error::{DeviceError, Result};

const CARD_BUDGET_BYTES_MIN: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryUse {
    /// Rows, scratch space, mirrored columns and the row cache.
    pub used_bytes: u64,
    /// The part of `used_bytes` that holds rows.
    pub row_bytes: u64,
    pub budget_bytes: u64,
}

/// What memory is wanted for, which decides how much of the budget it may reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// New rows, which must leave room for the other two.
    Growth,
    /// Rows being compacted or moved, which replace others.
    Compaction,
    /// Scratch space, mirrors and the row cache.
    Search,
}

/// Counts what has been allocated against a device's budget.
#[derive(Debug, Default)]
pub struct Ledger {
    device: DeviceChoice,
    budget_bytes: AtomicU64,
    scratch_bytes: u64,
    largest_segment_bytes: AtomicU64,
    /// What searches have lacked since it was last looked at, and the room that has been added for them.
    shortfall_bytes: AtomicU64,
    kept_bytes: AtomicU64,
    used_bytes: AtomicU64,
    row_bytes: AtomicU64,
}

/// A share of the budget, given back when dropped.
#[derive(Debug)]
pub struct Lease {
    ledger: Arc<Ledger>,
    bytes: u64,
    purpose: Purpose,
}

/// Memory that work outside the device's worker may use on a device, until it is dropped.
#[derive(Debug)]
pub struct Reservation {
    _lease: Lease,
}

impl Ledger {
    pub fn new(device: DeviceChoice, budget_bytes: u64, scratch_bytes: u64) -> Arc<Self> {
        Arc::new(Self { device, budget_bytes: budget_bytes.into(), scratch_bytes, ..Self::default() })
    }

    fn budget_bytes(&self) -> u64 {
        self.budget_bytes.load(Ordering::Relaxed)
    }

    /// Lowers the budget to at most `bytes`. It is for start-up, before any rows are held.
    pub fn limit_to(&self, bytes: u64) {
        self.budget_bytes.fetch_min(bytes, Ordering::Relaxed);
    }

    /// Checks a card's budget against its free memory, if that is known. Returns its ledger, and the size of the
    /// workspace that its batches share. The ledger keeps room for that and an eighth more, for staging buffers.
    pub fn for_card(
        device: DeviceChoice,
        budget_bytes: u64,
        free_bytes: Option<u64>,
        workspace_bytes_max: u64,
    ) -> Result<(Arc<Self>, u64)> {
        let refuse = |why| DeviceError::Unusable {
            device,
            reason: format!("a memory budget of {budget_bytes} bytes is {why}"),
        };
        if budget_bytes < CARD_BUDGET_BYTES_MIN {
            return Err(refuse(format!("under the least, {CARD_BUDGET_BYTES_MIN}")));
        }
        if let Some(free_bytes) = free_bytes.filter(|&free_bytes| budget_bytes > free_bytes) {
            return Err(refuse(format!("over the {free_bytes} free")));
        }
        let workspace_bytes = (budget_bytes / 8).clamp(12 << 20, 256 << 20).min(workspace_bytes_max);
        Ok((Self::new(device, budget_bytes, workspace_bytes + workspace_bytes / 8), workspace_bytes))
    }

    /// What rows may fill, with a new segment of this size. The rest is for scratch space, for mirrors, and
    /// for compacting any one segment.
    fn growth_bytes_max(&self, segment_bytes: u64) -> u64 {
        let largest = self.largest_segment_bytes.load(Ordering::Relaxed).max(segment_bytes);
        let headroom = (self.budget_bytes() / 16).max(largest + self.budget_bytes() / 32);
        self.budget_bytes()
            .saturating_sub(self.scratch_bytes + headroom + self.kept_bytes.load(Ordering::Relaxed))
    }

    /// Records an allocation for lack of which a search failed.
    pub fn note_shortfall(&self, bytes: u64) {
        if bytes <= self.budget_bytes() / 4 {
            self.shortfall_bytes.fetch_max(bytes, Ordering::Relaxed);
        }
    }

    /// Takes room from rows for what searches have lacked, and for as much again. Returns whether they lacked any.
    pub fn cover_shortfall(&self) -> bool {
        let bytes = self.shortfall_bytes.swap(0, Ordering::Relaxed);
        let add = |kept: u64| Some((kept + 2 * bytes).min(self.budget_bytes() / 4));
        bytes > 0 && self.kept_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    pub fn lease(self: &Arc<Self>, bytes: u64, purpose: Purpose) -> Result<Lease> {
        let take = |counter: &AtomicU64, limit_bytes: u64| {
            let within = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= limit_bytes);
            counter
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, within)
                .map_err(|used| self.full(bytes, used, limit_bytes))
        };
        take(&self.used_bytes, self.budget_bytes())?;
        let mut lease = Lease { ledger: self.clone(), bytes, purpose: Purpose::Search };
        match purpose {
            Purpose::Growth => take(&self.row_bytes, self.growth_bytes_max(bytes))?,
            Purpose::Compaction => take(&self.row_bytes, self.budget_bytes())?,
            Purpose::Search => return Ok(lease),
        };
        if purpose == Purpose::Growth {
            self.note_segment(bytes);
        }
        lease.purpose = purpose;
        Ok(lease)
    }

    /// From now on, keeps room to compact a segment of this size.
    pub fn note_segment(&self, bytes: u64) {
        self.largest_segment_bytes.fetch_max(bytes, Ordering::Relaxed);
    }

    /// Reserves memory that the caller allocates itself. It counts as rows, so that new rows leave room for it. It may
    /// borrow the room kept for compaction, but not that for searches.
    pub fn lend(self: &Arc<Self>, wanted_bytes: u64) -> Result<Reservation> {
        let limit_bytes = self.budget_bytes().saturating_sub(self.scratch_bytes + self.budget_bytes() / 32);
        let used_bytes = self.usage().row_bytes;
        if used_bytes.saturating_add(wanted_bytes) > limit_bytes {
            return Err(self.full(wanted_bytes, used_bytes, limit_bytes));
        }
        Ok(Reservation { _lease: self.lease(wanted_bytes, Purpose::Compaction)? })
    }

    /// What rows may still take, if a segment of this size is to be among them.
    pub fn spare_bytes(&self, segment_bytes: u64) -> u64 {
        self.growth_bytes_max(segment_bytes).saturating_sub(self.usage().row_bytes)
    }

    /// Fails if new rows of this size would not fit even with nothing else in memory.
    pub fn check_growth(&self, wanted_bytes: u64, purpose: Purpose) -> Result<()> {
        if purpose == Purpose::Growth && wanted_bytes > self.spare_bytes(wanted_bytes) {
            return Err(self.lacks(wanted_bytes));
        }
        Ok(())
    }

    /// The error for new rows that the budget has no room for.
    pub fn lacks(&self, wanted_bytes: u64) -> DeviceError {
        self.full(wanted_bytes, self.usage().row_bytes, self.growth_bytes_max(wanted_bytes))
    }

    /// The error for an allocation that the budget allows and the device refuses.
    pub fn exhausted(&self, wanted_bytes: u64) -> DeviceError {
        let used_bytes = self.usage().used_bytes.saturating_sub(wanted_bytes);
        self.full(wanted_bytes, used_bytes, used_bytes)
    }

    fn full(&self, wanted_bytes: u64, used_bytes: u64, limit_bytes: u64) -> DeviceError {
        DeviceError::MemoryFull { device: self.device, wanted_bytes, used_bytes, limit_bytes }
    }

    pub fn usage(&self) -> MemoryUse {
        MemoryUse {
            used_bytes: self.used_bytes.load(Ordering::Relaxed),
            row_bytes: self.row_bytes.load(Ordering::Relaxed),
            budget_bytes: self.budget_bytes(),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ledger.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        if self.purpose != Purpose::Search {
            self.ledger.row_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
