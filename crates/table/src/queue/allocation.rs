//! The memory of one segment, and copies from one such to another.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;
use truenear_core::Matrix;
use truenear_device::{HostRows, Purpose, Result, RowTag};

use super::{Command, Create, Fill, TableState, Write};
use crate::stats::Tier;

/// The worker does nothing else while it reads this much back.
const READ_BYTES_MAX: usize = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId(u64);

/// Memory for `capacity` rows, freed when its last view and its last job are gone.
///
/// Its vectors may move between the card and the host at any time. Views do not notice, since a job finds a
/// segment's memory only when it is launched.
#[derive(Debug)]
pub(crate) struct Allocation {
    pub id: SegmentId,
    pub capacity: u32,
    pub table: Arc<TableState>,
    /// Held while rows are written to it or copied from it, and while it moves.
    pub busy: Mutex<()>,
    filled: AtomicU32,
    is_split: AtomicBool,
}

impl Allocation {
    /// Its vectors go in `host`, if that is given.
    pub fn create(
        table: &Arc<TableState>,
        capacity: u32,
        purpose: Purpose,
        host: Option<HostRows>,
    ) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, is_split) = (SegmentId(NEXT.fetch_add(1, Ordering::Relaxed)), host.is_some());
        let create = Create { id, field: table.field, capacity, purpose, host: host.map(Box::new) };
        table.queue.ask(|reply| Command::Create(create, reply)).wait()?;
        let (busy, filled) = Default::default();
        Ok(Self { id, capacity, table: table.clone(), busy, filled, is_split: is_split.into() })
    }

    pub fn is_split(&self) -> bool {
        self.is_split.load(Ordering::Relaxed)
    }

    pub fn filled(&self) -> u32 {
        self.filled.load(Ordering::Relaxed)
    }

    /// Its tier, with its bytes on a card or chosen device, and its bytes of the host memory that cards spill into.
    pub fn placement(&self) -> (Tier, [u64; 2]) {
        let (TableState { queue, field, is_overflow, .. }, is_split) = (&*self.table, self.is_split());
        let bytes = queue.segment_bytes(field, self.capacity, is_split);
        match (is_overflow, is_split) {
            (true, _) => (Tier::Host, [0, bytes]),
            (false, true) => (Tier::Split, [bytes, HostRows::bytes(field, self.capacity)]),
            (false, false) => (Tier::Device, [bytes, 0]),
        }
    }

    pub fn upload(&self, first: u32, vectors: Matrix, tags: Vec<RowTag>) -> Result<()> {
        let _busy = self.busy.lock();
        self.write(first, tags.len(), Write::Upload { vectors, tags })
    }

    /// Copies these rows of `from`, which ascend, to its own from `first` on. `from` may be on any device.
    pub fn copy(&self, first: u32, from: &Self, rows: Vec<u32>) -> Result<()> {
        let _busy = (self.busy.lock(), from.busy.lock());
        self.copy_held(first, from, rows)
    }

    /// Takes over the memory of `other`, which is new, and leaves its own to be freed. The caller holds `busy`.
    pub fn move_into(&self, other: Self) -> Result<()> {
        other.copy_held(0, self, (0..self.filled()).collect())?;
        self.table.queue.send(Command::Swap([self.id, other.id]));
        self.is_split.store(other.is_split(), Ordering::Relaxed);
        Ok(())
    }

    fn copy_held(&self, mut first: u32, from: &Self, rows: Vec<u32>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        if Arc::ptr_eq(&self.table, &from.table) && !self.is_split() && !from.is_split() {
            return self.write(first, rows.len(), Write::Repack { from: from.id, rows });
        }
        let field = self.table.field;
        let (size, piece_rows) = (field.row_bytes(), (READ_BYTES_MAX / field.row_bytes()) as u32);
        for piece in rows.chunk_by(|a, b| a / piece_rows == b / piece_rows) {
            let (mut vectors, mut tags) = from.read(piece[0]..piece[piece.len() - 1] + 1)?;
            for (to, &row) in piece.iter().enumerate().filter(|&(to, &row)| to != (row - piece[0]) as usize) {
                let at = (row - piece[0]) as usize;
                vectors.copy_within(at * size..(at + 1) * size, to * size);
                tags[to] = tags[at];
            }
            vectors.truncate(piece.len() * size);
            tags.truncate(piece.len());
            let vectors =
                Matrix::new(field.dimension, field.storage, vectors.into()).expect("rows are whole");
            self.write(first, piece.len(), Write::Upload { vectors, tags })?;
            first += piece.len() as u32;
        }
        Ok(())
    }

    fn read(&self, rows: Range<u32>) -> Result<(Vec<u8>, Vec<RowTag>)> {
        self.table.queue.ask(|reply| Command::Read { id: self.id, rows, reply }).wait()
    }

    fn write(&self, first: u32, count: usize, write: Write) -> Result<()> {
        let centre = self.table.centre.lock().clone();
        self.table
            .queue
            .ask(|reply| Command::Fill(Fill { to: self.id, first, write, centre, reply }))
            .wait()?;
        self.filled.store(first + count as u32, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.table.queue.send(Command::Free(self.id));
    }
}
