//! Moves segments between a card's table and the table in which the CPU holds its overflow.
//!
//! The two share one run of keys, and the overflow has the newest. So each keeps its rows in the order of writing, and
//! a segment only ever moves from the end of one to the start of the other, or back.

use std::sync::Arc;

use parking_lot::Mutex;
use truenear_device::{DeviceError, Result};

use super::balance::Need;
use super::{ROWS_MAX, Shared, Table};
use crate::tiers::Tier;

impl Table {
    /// An empty table for the rows that this one has no room for, if its device may use host memory.
    pub(crate) fn new_overflow(&self) -> Result<Option<Self>> {
        let Shared { device, field, shift, centre, usage, .. } = &*self.shared;
        let Some(balance) = device.balance() else { return Ok(None) };
        Ok(Some(Self::of(Shared {
            device: balance.host.cpu()?,
            field: *field,
            shift: *shift,
            centre: Mutex::new(centre.lock().clone()),
            usage: Arc::clone(usage),
            overflow_of: Some(device.clone()),
        })))
    }

    /// Whether it has no segment with rows, live or dead.
    pub(crate) fn is_empty(&self) -> bool {
        self.used().is_empty()
    }

    /// Makes the next key of both the greater of the two.
    pub(crate) fn share_keys(&mut self, other: &mut Self) {
        self.next_key = self.next_key.max(other.next_key);
        other.next_key = self.next_key;
    }

    /// Moves its last segment, which it must have, to the start of its overflow.
    pub(crate) fn shed(&mut self, overflow: &mut Self) -> Result<()> {
        self.hand_over(self.used().len() - 1, overflow, 0, Need::Growth)
    }

    /// Moves the first segment of its overflow, which must have one, to its own end.
    pub(crate) fn take_back(&mut self, overflow: &mut Self) -> Result<()> {
        let end = self.used().len();
        overflow.hand_over(0, self, end, Need::Return)
    }

    fn hand_over(&mut self, at: usize, other: &mut Self, other_at: usize, need: Need) -> Result<()> {
        self.release();
        other.release();
        if (other.segments.len() as u64 + 1) << other.shared.shift > ROWS_MAX {
            return Err(DeviceError::TableFull { rows_max: ROWS_MAX });
        }
        let moved = self.merge(at..at + 1, &other.shared, need)?;
        self.splice(at..at + 1, None);
        let Some(moved) = moved else { return Ok(()) };
        if let Some(balance) = self.shared.card().balance() {
            balance.count_move(moved.memory.placement().0);
        }
        other.appended_since_centring += u64::from(moved.rows);
        other.splice(other_at..other_at, Some(moved));
        other.consider_centre()
    }
}

impl Shared {
    /// The tiers that its segments can be in.
    pub fn tiers(&self) -> &'static [Tier] {
        if self.overflow_of.is_some() { &[Tier::Host] } else { &[Tier::Device, Tier::Split] }
    }
}
