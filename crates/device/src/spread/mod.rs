//! One dense field's rows over several devices, with the shape of a [`Table`].
//!
//! Each device has a table of its own. Rows go to one device until a segment is full, and then to the one
//! with the largest share of its memory free. They never move between devices.

mod keys;
mod merging;
mod place;
mod pool;
mod search;
mod view;

use std::collections::VecDeque;

use truenear_core::{DenseField, Label, Matrix, Paged};

use self::keys::KeyRuns;
pub use self::merging::Merging;
use self::place::Stint;
pub use self::view::SpreadView;
use crate::error::{Result, require};
use crate::{Devices, RowKey, Table};

/// Its keys ascend in the order of writing, whichever device has the row.
///
/// Methods block until the devices have done the work. Changes reach searches through [`Spread::view`].
#[derive(Debug)]
pub struct Spread {
    /// One for each device.
    tables: Vec<Table>,
    keys: KeyRuns,
    /// The table that took the last row.
    current: Option<usize>,
    /// Where the next rows will go. The tables have room for them.
    planned: VecDeque<Stint>,
}

impl Spread {
    /// Takes no device memory until rows come.
    pub fn new(devices: &Devices, field: DenseField) -> Self {
        let tables = devices.iter().map(|device| Table::new(device, field)).collect();
        Self { tables, keys: KeyRuns::default(), current: None, planned: VecDeque::new() }
    }

    /// `by_label` has the key of each live row at its label. It orders equal scores from different devices.
    pub fn view(&self, by_label: &Paged<RowKey>) -> SpreadView {
        match &self.tables[..] {
            [only] => SpreadView::whole(only.view()),
            tables => SpreadView::split(tables.iter().map(Table::view), self.keys.map(), by_label),
        }
    }

    /// Makes room for `rows` beyond those held, so that appending them can fail only by a lost device.
    /// It lacks memory only if the devices together do.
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
        self.tables.iter_mut().for_each(Table::release);
    }

    fn reserve_by(&mut self, reserve: place::Reserve, rows: usize) -> Result<()> {
        if let [only] = &mut self.tables[..] {
            return reserve(only, rows);
        }
        if self.planned.iter().map(|stint| stint.rows).sum::<usize>() < rows {
            self.planned.clear();
            let planned = place::plan(&mut self.tables, self.current, rows, reserve);
            self.planned = planned.inspect_err(|_| self.tables.iter_mut().for_each(Table::release))?;
        }
        Ok(())
    }

    /// Appends rows in the field's storage, with finite values. Returns the first one's key.
    pub fn append(&mut self, vectors: &Matrix, labels: &[Label]) -> Result<RowKey> {
        if let [only] = &mut self.tables[..] {
            return only.append(vectors, labels);
        }
        require(vectors.rows() == labels.len(), "each row needs a label")?;
        self.reserve(labels.len())?;
        let (first_key, mut done) = (self.keys.next(), 0);
        while let Some(stint) = self.planned.front_mut().filter(|_| done < labels.len()) {
            let part = done..labels.len().min(done + stint.rows);
            let own_key =
                self.tables[stint.table].append(&vectors.slice(part.clone()), &labels[part.clone()])?;
            self.keys.extend(stint.table, own_key, part.len() as u64);
            (self.current, done) = (Some(stint.table), part.end);
            stint.rows -= part.len();
            self.planned.pop_front_if(|stint| stint.rows == 0);
        }
        Ok(first_key)
    }

    /// Deletes a row, if it is live. Its memory comes back through compaction.
    pub fn remove(&mut self, key: RowKey) {
        match &mut self.tables[..] {
            [only] => only.remove(key),
            tables => self.keys.remove(key, |table, own_key| {
                let before = tables[table].live_rows();
                tables[table].remove(own_key);
                tables[table].live_rows() < before
            }),
        }
    }

    /// As [`Table::wants_compaction`], for any device.
    pub fn wants_compaction(&self, urgent: bool) -> bool {
        self.tables.iter().any(|table| table.wants_compaction(urgent))
    }

    /// Takes a [`Table::compact_step`] on one device. A device with no room for it holds up no other.
    pub fn compact_step(&mut self, urgent: bool) -> Result<bool> {
        self.release();
        self.keys.prune();
        let mut outcome = Ok(false);
        for table in &mut self.tables {
            match table.compact_step(urgent) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}
