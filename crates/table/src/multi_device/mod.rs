//! One dense field's rows over several devices, with the shape of a [`Table`].
//!
//! Each device has a table of its own. Rows never move between devices, but a full card overflows to the CPU.

mod pool;
mod search;
#[cfg(test)]
mod tests;
mod view;

use std::collections::VecDeque;
use std::sync::Arc;

use truenear_core::{DenseField, Label, Matrix, Paged, Words};
use truenear_device::{DeviceError, Result, require};

pub use self::view::{Merging, MultiDeviceView};
use crate::device::Devices;
use crate::placement::{Destination, Move, RowPlacement, if_room, place_rows};
use crate::queue::{Lengths, Partition, RowKey};
use crate::table::{Run, Table, TieredTable};

/// A view numbers the rows of all its tables in 32 bits.
const SPAN_ROWS_MAX: u64 = u32::MAX as u64;

/// Methods block until the devices have done the work. Changes reach searches through [`MultiDeviceTable::view`].
#[derive(Debug)]
pub struct MultiDeviceTable {
    field: DenseField,
    devices: Vec<TieredTable>,
    next_key: RowKey,
    /// The device that took the last row.
    current: Option<usize>,
    /// Where the next rows will go. The tables have room for them.
    planned: VecDeque<RowPlacement>,
}

impl MultiDeviceTable {
    /// Takes no device memory until rows come.
    pub fn new(devices: &Devices, field: DenseField) -> Self {
        let devices = devices.iter().map(|device| TieredTable::new(Table::new(device, field))).collect();
        Self { field, devices, next_key: RowKey(1), current: None, planned: VecDeque::new() }
    }

    /// `by_label` has the key of each live row at its label. It orders equal scores from different devices.
    pub fn view(&self, by_label: &Paged<RowKey>) -> MultiDeviceView {
        MultiDeviceView::new(&self.devices, by_label)
    }

    /// Makes room for `rows` beyond those held, so that appending them can fail only by a lost device.
    /// It lacks memory only if the devices and the host together do.
    ///
    /// Calls do not add up, and a compaction step may give the room back.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.reserve_as(&Lengths::Ones(rows), false)
    }

    /// As [`Table::reserve_tightly`].
    pub fn reserve_tightly(&mut self, rows: usize) -> Result<()> {
        self.reserve_as(&Lengths::Ones(rows), true)
    }

    /// As [`Table::reserve_points`].
    pub fn reserve_points(&mut self, lengths: &[u32], is_tight: bool) -> Result<()> {
        // The last plan may have been for as many shorter points.
        if self.field.multi {
            self.planned.clear();
        }
        self.reserve_as(&Lengths::new(&self.field, lengths)?, is_tight)
    }

    /// Gives back the room that was reserved and not used.
    pub fn release(&mut self) {
        self.planned.clear();
        self.tables_mut().for_each(Table::release);
    }

    fn reserve_as(&mut self, lengths: &Lengths, is_tight: bool) -> Result<()> {
        if let Some(only) = self.lone_table() {
            return only.reserve_as(lengths, is_tight);
        }
        if self.planned.iter().map(|planned| planned.points).sum::<usize>() < lengths.points() {
            self.planned = self.plan(lengths, is_tight).inspect_err(|_| self.release())?;
        }
        Ok(())
    }

    fn plan(&mut self, lengths: &Lengths, is_tight: bool) -> Result<VecDeque<RowPlacement>> {
        let planned = place_rows(&mut self.devices, self.current, lengths, is_tight)?;
        let fits = self.tables().map(Table::span_rows).sum::<u64>() <= SPAN_ROWS_MAX;
        if fits { Ok(planned) } else { Err(DeviceError::TableFull { rows_max: SPAN_ROWS_MAX }) }
    }

    /// The one table that there can ever be, which leaves nothing to plan.
    fn lone_table(&mut self) -> Option<&mut Table> {
        match &mut self.devices[..] {
            [only] if only.device().1.is_none() => Some(&mut only.table),
            _ => None,
        }
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        self.devices.iter().flat_map(TieredTable::tables)
    }

    fn tables_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        self.devices.iter_mut().flat_map(TieredTable::tables_mut)
    }

    /// As [`Table::append`].
    pub fn append(&mut self, vectors: &Matrix, labels: &[Label]) -> Result<RowKey> {
        if let Some(only) = self.lone_table() {
            return only.append(vectors, labels);
        }
        require(vectors.rows() == labels.len(), "each row needs a label")?;
        let lengths = Lengths::of_runs(&self.field, labels)?;
        self.reserve_as(&lengths, false)?;
        let (first_key, count, mut done, mut first_row) = (self.next_key, lengths.points(), 0, 0);
        // Keys are spent even if the append fails, so that no two tables ever hold the same.
        self.next_key.0 += count as u64;
        while let Some(planned) = self.planned.front_mut().filter(|_| done < count) {
            let (part, key) = (done..count.min(done + planned.points), RowKey(first_key.0 + done as u64));
            let rows = first_row..first_row + lengths.slice(part.clone()).rows();
            let (vectors, labels) = (vectors.slice(rows.clone()), &labels[rows.clone()]);
            self.devices[planned.device].append(planned.overflows, key, &vectors, labels)?;
            (self.current, done, first_row) = (Some(planned.device), part.end, rows.end);
            planned.points -= part.len();
            self.planned.pop_front_if(|planned| planned.points == 0);
        }
        Ok(first_key)
    }

    /// Deletes a row, if it is live. Its memory comes back through compaction.
    pub fn remove(&mut self, key: RowKey) {
        self.tables_mut().for_each(|table| table.remove(key));
    }

    /// As [`Table::wants_compaction`], for any device.
    pub fn wants_compaction(&self, urgent: bool) -> bool {
        self.tables().any(|table| table.wants_compaction(urgent))
    }

    /// Takes a [`Table::compact_step`] on one device. A device with no room for it holds up no other.
    pub fn compact_step(&mut self, urgent: bool) -> Result<bool> {
        self.release();
        let mut outcome = Ok(false);
        for table in self.tables_mut() {
            match table.compact_step(urgent) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// As [`Table::follow_tenants`].
    pub fn follow_tenants(&mut self, layers: Option<&Arc<[Words]>>, keys: &Paged<RowKey>) {
        self.tables_mut().for_each(|table| table.follow_tenants(layers, keys));
    }

    pub(crate) fn set_partition(&mut self, partition: Option<Arc<Partition>>) {
        self.tables_mut().for_each(|table| table.set_partition(partition.clone()));
    }

    /// As [`Table::splice_run`].
    pub(crate) fn splice_run(&mut self, run: &Run) -> Result<bool> {
        self.release();
        self.devices.iter_mut().try_fold(false, |done, device| Ok(done | device.splice_run(run)?))
    }

    /// Returns whether there was a segment to move, and room for it. As after a compaction step, take a new view.
    pub fn apply(&mut self, step: Move) -> Result<bool> {
        self.release();
        let moved = match step {
            Move::ToCard(device) => self.devices[device].promote(),
            Move::ToCpu(device) => self.devices[device].demote(),
        };
        Ok(if_room(moved)? == Some(true))
    }
}
