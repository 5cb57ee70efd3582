//! One device's share of a field: its own table and, once a card is full, the table in which the CPU holds the rest.

use truenear_device::Result;

use crate::table::{RowKey, Table, if_room};

/// The overflow has the newest rows. While it has any, it takes every new row, and its oldest return first.
#[derive(Debug)]
pub(super) struct Stack {
    pub table: Table,
    overflow: Option<Table>,
}

impl Stack {
    pub fn new(table: Table) -> Self {
        Self { table, overflow: None }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.table].into_iter().chain(&self.overflow)
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        [&mut self.table].into_iter().chain(&mut self.overflow)
    }

    /// The overflow, while it has rows.
    pub fn overflow(&self) -> Option<&Table> {
        self.overflow.as_ref().filter(|overflow| !overflow.is_empty())
    }

    /// The table that may take new rows in this way, if there is one.
    pub fn open(&mut self, overflows: bool) -> Result<Option<&mut Table>> {
        if overflows && self.overflow.is_none() {
            self.overflow = self.table.new_overflow()?;
        }
        if let Some(overflow) = &mut self.overflow {
            self.table.share_keys(overflow);
        }
        let is_clear = self.overflow().is_none();
        Ok(if overflows { self.overflow.as_mut() } else { Some(&mut self.table).filter(|_| is_clear) })
    }

    pub fn live_rows(&self) -> u32 {
        self.tables().map(Table::live_rows).sum()
    }

    /// Deletes a row, and tells whether it was live.
    pub fn remove(&mut self, key: RowKey) -> bool {
        let before = self.live_rows();
        self.tables_mut().for_each(|table| table.remove(key));
        self.live_rows() < before
    }

    /// Moves a segment from the card to the CPU, if there is one and room for it.
    pub fn demote(&mut self) -> Result<bool> {
        if self.table.is_empty() || self.open(true)?.is_none() {
            return Ok(false);
        }
        let moved = self.overflow.as_mut().map(|overflow| self.table.shed(overflow));
        Ok(if_room(moved.transpose())?.is_some())
    }

    /// Moves a segment from the CPU back to the card, if there is one and room for it.
    pub fn promote(&mut self) -> Result<bool> {
        let overflow = self.overflow.as_mut().filter(|overflow| !overflow.is_empty());
        overflow.map_or(Ok(false), |overflow| Ok(if_room(self.table.take_back(overflow))?.is_some()))
    }
}
