//! One dense field's rows over several devices, with the shape of a [`Table`].
//!
//! Each device has a table of its own. Rows go to one device until a segment is full, and then to the one
//! with the largest share of its memory free. They never move between devices, but a full card
//! overflows to the CPU.

mod keys;
mod merging;
mod place;
mod pool;
mod search;
mod stack;
mod view;

use std::collections::VecDeque;

use truenear_core::{DenseField, Label, Matrix, Paged};
use truenear_device::{DeviceError, Result, require};

use self::keys::KeyRuns;
pub use self::merging::Merging;
use self::place::Stint;
use self::stack::Stack;
pub use self::view::{MultiDeviceView, Residency};
use crate::devices::Devices;
use crate::table::{RowKey, Table};

/// Its keys ascend in the order of writing, whichever device has the row.
///
/// Methods block until the devices have done the work. Changes reach searches through [`MultiDeviceTable::view`].
#[derive(Debug)]
pub struct MultiDeviceTable {
    /// One for each device.
    stacks: Vec<Stack>,
    keys: KeyRuns,
    /// The table that took the last row.
    current: Option<usize>,
    /// Where the next rows will go. The tables have room for them.
    planned: VecDeque<Stint>,
}

impl MultiDeviceTable {
    /// Takes no device memory until rows come.
    pub fn new(devices: &Devices, field: DenseField) -> Self {
        let stacks = devices.iter().map(|device| Stack::new(Table::new(device, field))).collect();
        Self { stacks, keys: KeyRuns::default(), current: None, planned: VecDeque::new() }
    }

    /// `by_label` has the key of each live row at its label. It orders equal scores from different devices.
    pub fn view(&self, by_label: &Paged<RowKey>) -> MultiDeviceView {
        match &self.stacks[..] {
            [only] if only.overflow().is_none() => MultiDeviceView::whole(only.table.view()),
            stacks => MultiDeviceView::split(stacks, self.keys.map(), by_label),
        }
    }

    /// Makes room for `rows` beyond those held, so that appending them can fail only by a lost device.
    /// It lacks memory only if the devices and the host together do.
    ///
    /// Calls do not add up, and a compaction step may give the room back.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.reserve_by(Table::reserve, rows)
    }

    /// As [`Table::reserve_tightly`].
    pub fn reserve_tightly(&mut self, rows: usize) -> Result<()> {
        self.reserve_by(Table::reserve_tightly, rows)
    }

    /// Gives back the room that was reserved and not used.
    pub fn release(&mut self) {
        self.planned.clear();
        self.stacks.iter_mut().flat_map(Stack::tables_mut).for_each(Table::release);
    }

    fn reserve_by(&mut self, reserve: place::Reserve, rows: usize) -> Result<()> {
        if let Some(only) = self.lone_table() {
            return reserve(only, rows);
        }
        if self.planned.iter().map(|stint| stint.rows).sum::<usize>() < rows {
            self.planned.clear();
            let planned = place::plan(&mut self.stacks, self.current, rows, reserve);
            self.planned = planned.inspect_err(|_| self.release())?;
        }
        Ok(())
    }

    /// The one table that there can ever be, whose keys are then the spread's.
    fn lone_table(&mut self) -> Option<&mut Table> {
        match &mut self.stacks[..] {
            [only] if only.table.device().balance().is_none() => Some(&mut only.table),
            _ => None,
        }
    }

    /// Appends rows in the field's storage, with finite values. Returns the first one's key.
    pub fn append(&mut self, vectors: &Matrix, labels: &[Label]) -> Result<RowKey> {
        if let Some(only) = self.lone_table() {
            return only.append(vectors, labels);
        }
        require(vectors.rows() == labels.len(), "each row needs a label")?;
        self.reserve(labels.len())?;
        let (first_key, mut done) = (self.keys.next(), 0);
        while let Some(stint) = self.planned.front_mut().filter(|_| done < labels.len()) {
            let part = done..labels.len().min(done + stint.rows);
            let table = self.stacks[stint.table].open(stint.overflows)?;
            let table = table.ok_or(DeviceError::Misuse("rows were planned for a table that is not open"))?;
            let own_key = table.append(&vectors.slice(part.clone()), &labels[part.clone()])?;
            self.keys.extend(stint.table, own_key, part.len() as u64);
            (self.current, done) = (Some(stint.table), part.end);
            stint.rows -= part.len();
            self.planned.pop_front_if(|stint| stint.rows == 0);
        }
        Ok(first_key)
    }

    /// Deletes a row, if it is live. Its memory comes back through compaction.
    pub fn remove(&mut self, key: RowKey) {
        match self.lone_table() {
            Some(only) => only.remove(key),
            None => self.keys.remove(key, |table, own_key| self.stacks[table].remove(own_key)),
        }
    }

    /// As [`Table::wants_compaction`], for any device.
    pub fn wants_compaction(&self, urgent: bool) -> bool {
        self.stacks.iter().flat_map(Stack::tables).any(|table| table.wants_compaction(urgent))
    }

    /// Takes a [`Table::compact_step`] on one device. A device with no room for it holds up no other.
    pub fn compact_step(&mut self, urgent: bool) -> Result<bool> {
        self.release();
        self.keys.prune();
        let mut outcome = Ok(false);
        for table in self.stacks.iter_mut().flat_map(Stack::tables_mut) {
            match table.compact_step(urgent) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Moves a segment that the CPU holds for device number `device` back to it. Returns whether there was one, and
    /// room for it. As after a compaction step, take a new view.
    pub fn promote(&mut self, device: usize) -> Result<bool> {
        self.release();
        self.stacks.get_mut(device).map_or(Ok(false), Stack::promote)
    }

    /// The reverse of [`Self::promote`].
    pub fn demote(&mut self, device: usize) -> Result<bool> {
        self.release();
        self.stacks.get_mut(device).map_or(Ok(false), Stack::demote)
    }
}
