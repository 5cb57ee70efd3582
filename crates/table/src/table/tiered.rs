//! One device's share of a field: its own table and, once a card is full, the table in which the CPU holds the rest.

use std::sync::Arc;

use parking_lot::Mutex;
use truenear_core::{Label, Matrix};
use truenear_device::{DeviceError, MemoryUse, Result};

use super::{Run, Table};
use crate::placement::{Destination, Need, Placement};
use crate::queue::{Lengths, RowKey, TableState};

/// A table finds a position by bisection, so its positions must ascend. The overflow therefore has the newest rows: while it has
/// any it takes every new row, and a segment moves only from the end of one table to the start of the other, or back.
#[derive(Debug)]
pub(crate) struct TieredTable {
    pub table: Table,
    overflow: Option<Table>,
}

impl TieredTable {
    pub fn new(table: Table) -> Self {
        Self { table, overflow: None }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.table].into_iter().chain(&self.overflow)
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        [&mut self.table].into_iter().chain(&mut self.overflow)
    }

    /// The overflow, while it has rows, live or dead.
    pub fn overflow(&self) -> Option<&Table> {
        self.overflow.as_ref().filter(|overflow| !overflow.used().is_empty())
    }

    /// Appends rows to a table that is open, with keys from `first_key` on. Those must exceed all that it has.
    pub fn append(
        &mut self,
        overflows: bool,
        first_key: RowKey,
        vectors: &Matrix,
        labels: &[Label],
    ) -> Result<()> {
        let table = self.opened(overflows)?;
        table.next_key = first_key.0;
        table.append(vectors, labels).map(drop)
    }

    /// Moves a segment from the card to the CPU. Returns whether there was one.
    pub fn demote(&mut self) -> Result<bool> {
        let Some(last) = self.table.used().len().checked_sub(1) else { return Ok(false) };
        self.open(true)?;
        let Some(overflow) = &mut self.overflow else { return Ok(false) };
        self.table.hand_over(last, overflow, 0, Need::Growth).map(|()| true)
    }

    /// Moves a segment from the CPU back to the card. Returns whether there was one.
    pub fn promote(&mut self) -> Result<bool> {
        let Some(overflow) = self.overflow.as_mut().filter(|it| !it.used().is_empty()) else {
            return Ok(false);
        };
        let end = self.table.used().len();
        overflow.hand_over(0, &mut self.table, end, Need::Return).map(|()| true)
    }

    /// As [`Table::splice_run`]. Segments move between its tables, so both must know where the run's keys are.
    pub fn splice_run(&mut self, run: &Run) -> Result<bool> {
        let is_spliced =
            self.tables_mut().try_fold(false, |done, table| table.splice_run(run).map(|it| done | it))?;
        self.tables_mut().filter(|_| is_spliced).for_each(|table| table.adopt(&run.permutation));
        Ok(is_spliced)
    }

    fn opened(&mut self, overflows: bool) -> Result<&mut Table> {
        let is_clear = self.overflow().is_none();
        let table =
            if overflows { self.overflow.as_mut() } else { Some(&mut self.table).filter(|_| is_clear) };
        table.ok_or(DeviceError::Misuse("rows were planned for a table that is not open"))
    }
}

impl Destination for TieredTable {
    fn device(&self) -> (MemoryUse, Option<&Placement>) {
        (self.table.device.memory(), self.table.device.placement.as_deref())
    }

    fn live_rows(&self) -> usize {
        self.tables().map(|table| table.live_rows() as usize).sum()
    }

    fn open(&mut self, overflows: bool) -> Result<Option<(usize, usize)>> {
        if overflows && self.overflow.is_none() {
            self.overflow = self.table.new_overflow()?;
        }
        let last_rows = |table: &Table| table.used().last().map_or(0, |segment| segment.rows as usize);
        Ok(self.opened(overflows).ok().map(|table| (last_rows(table), table.segment_rows() as usize)))
    }

    fn reserve(&mut self, overflows: bool, lengths: &Lengths, is_tight: bool) -> Result<()> {
        self.opened(overflows)?.reserve_as(lengths, is_tight)
    }
}

impl Table {
    /// An empty table for the rows that this one has no room for, if its device may use host memory.
    fn new_overflow(&self) -> Result<Option<Self>> {
        let Some(placement) = &self.device.placement else { return Ok(None) };
        let TableState { field, shift, ref centre, ref usage, .. } = *self.shared;
        let (queue, centre, usage) =
            (placement.host.cpu()?, Mutex::new(centre.lock().clone()), Arc::clone(usage));
        let shared =
            TableState { queue, field, shift, centre, axes: Arc::default(), usage, is_overflow: true };
        Ok(Some(Self {
            partition: self.partition.clone(),
            tenants: self.tenants.clone(),
            ..Self::of(&self.device, shared)
        }))
    }

    /// Moves the live rows of segment `at` to a new segment `other_at` of `other`.
    fn hand_over(&mut self, at: usize, other: &mut Self, other_at: usize, need: Need) -> Result<()> {
        self.release();
        other.release();
        other.check_span()?;
        let moved = self.merge(at..at + 1, 0..=u64::MAX, other, need)?;
        self.splice(at..at + 1, Vec::new());
        (self.arrangement, other.arrangement) = (self.arrangement + 1, other.arrangement + 1);
        let Some(moved) = moved else { return Ok(()) };
        if let Some(placement) = &self.device.placement {
            placement.count_move(moved.memory.placement().0);
        }
        other.appended_since_centring += u64::from(moved.rows);
        let positions = moved.positions();
        other.share_strays(self);
        other.splice(other_at..other_at, vec![moved]);
        self.positions.overlapping(positions).for_each(|permutation| other.adopt(permutation));
        self.forget_positions();
        other.consider_centre()
    }
}
