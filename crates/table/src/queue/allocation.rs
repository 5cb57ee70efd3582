//! The memory of one segment, and copies from one such to another.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use truenear_core::Matrix;
use truenear_device::{HostRows, Purpose, Result, RowTag};

use super::{Coding, Command, Create, Fill, TableState, Write};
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
    coding: OnceLock<Coding>,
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
        let (busy, coding, filled) = Default::default();
        Ok(Self { id, capacity, table: table.clone(), busy, coding, filled, is_split: is_split.into() })
    }

    /// Call it before any row is written. By default rows are coded plainly.
    pub fn set_coding(&self, coding: Coding) {
        self.coding.get_or_init(|| coding);
    }

    fn coding(&self) -> Coding {
        self.coding.get().cloned().unwrap_or_default()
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

    /// Copies these rows of `from` to its own from `first` on. `from` may be on any device.
    pub fn copy(&self, first: u32, from: &Self, rows: Vec<u32>) -> Result<()> {
        let _busy = (self.busy.lock(), from.busy.lock());
        self.copy_held(first, from, rows)
    }

    /// Fills it from several segments of its table. The rows of `sources`, one after another, go to `places`, which
    /// name each of its first rows once. `staging` gives a segment with room for as many.
    pub fn gather(
        &self,
        sources: Vec<(&Self, Vec<u32>)>,
        places: &[u32],
        mut staging: impl FnMut() -> Result<Arc<Self>>,
    ) -> Result<()> {
        let in_place = |rows: &mut dyn Iterator<Item = u32>| {
            let mut ordered = vec![0; places.len()];
            places.iter().zip(rows).for_each(|(&place, row)| ordered[place as usize] = row);
            ordered
        };
        if self.is_split() || sources.iter().any(|(from, _)| from.is_split()) {
            return self.gather_on_host(sources, places, staging);
        }
        if let [(from, rows)] = &sources[..] {
            return self.copy(0, from, in_place(&mut rows.iter().copied()));
        }
        // A device copies rows from one segment at a time, to adjacent places.
        let (staging, mut staged) = (staging()?, 0);
        for (from, rows) in sources {
            let first = staged;
            staged += rows.len() as u32;
            staging.copy(first, from, rows)?;
        }
        self.copy(0, &staging, in_place(&mut (0..staged)))
    }

    fn gather_on_host(
        &self,
        sources: Vec<(&Self, Vec<u32>)>,
        places: &[u32],
        mut staging: impl FnMut() -> Result<Arc<Self>>,
    ) -> Result<()> {
        let size = self.table.field.row_bytes();
        let (mut all, mut all_tags) = (vec![0; places.len() * size], vec![RowTag::default(); places.len()]);
        let mut places = places.iter().map(|&place| place as usize);
        let mut place = |vectors: Vec<u8>, tags: Vec<RowTag>| {
            for ((vector, tag), place) in vectors.chunks(size).zip(tags).zip(&mut places) {
                all[place * size..][..size].copy_from_slice(vector);
                all_tags[place] = tag;
            }
            Ok(())
        };
        for (from, rows) in sources {
            if from.is_split() {
                from.read(&rows, &mut place)?;
            } else {
                // A card gives only adjacent rows back.
                let (staging, adjacent) = (staging()?, (0..rows.len() as u32).collect::<Vec<_>>());
                staging.copy(0, from, rows)?;
                staging.read(&adjacent, &mut place)?;
            }
        }
        self.upload(0, self.matrix(all), all_tags)
    }

    /// Takes over the memory of `other`, which is new, and leaves its own to be freed. The caller holds `busy`.
    pub fn move_into(&self, other: Self) -> Result<()> {
        other.set_coding(self.coding());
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
        from.read(&rows, |vectors, tags| {
            let (start, count) = (first, tags.len());
            first += count as u32;
            self.write(start, count, Write::Upload { vectors: self.matrix(vectors), tags })
        })
    }

    fn matrix(&self, vectors: Vec<u8>) -> Matrix {
        let field = self.table.field;
        Matrix::new(field.dimension, field.storage, vectors.into()).expect("rows are whole")
    }

    /// Hands over the vectors and tags of these rows, in pieces.
    fn read(&self, rows: &[u32], mut receive: impl FnMut(Vec<u8>, Vec<RowTag>) -> Result<()>) -> Result<()> {
        let (piece_rows, is_split) = (READ_BYTES_MAX / self.table.field.row_bytes(), self.is_split());
        let near = rows.chunk_by(|&a, &b| is_split || a as usize / piece_rows == b as usize / piece_rows);
        near.flat_map(|near| near.chunks(piece_rows)).try_for_each(|piece| {
            let read =
                self.table.queue.ask(|reply| Command::Read { id: self.id, rows: piece.to_vec(), reply });
            read.wait().and_then(|(vectors, tags)| receive(vectors, tags))
        })
    }

    fn write(&self, first: u32, count: usize, write: Write) -> Result<()> {
        let (centre, coding) = (self.table.centre.lock().clone(), self.coding());
        self.table
            .queue
            .ask(|reply| Command::Fill(Fill { to: self.id, first, write, centre, coding, reply }))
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
