//! One dense field's rows on one device, as their writer sees them.

mod axes;
mod centre;
mod compact;
mod directory;
mod run;
mod tenants;
mod tiered;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use truenear_core::{DenseField, Label, Matrix, Words};
use truenear_device::{DeviceError, Result, RowTag, TILE_ROWS, require, row_overhead_bytes};

use self::directory::Directory;
pub use self::run::Run;
pub(crate) use self::tiered::TieredTable;
pub use self::view::TableView;
use crate::device::Device;
use crate::placement::{Need, allocate};
use crate::queue::{
    Allocation, Partition, Positions, RowKey, RowSet, Segment, TableState, Tenants, find_row,
};

const CAPACITY_MIN: u32 = 16;
const SEGMENT_ROWS_MAX: u64 = 1 << 18;
/// Row numbers are 32 bits wide, and kernels step past the last.
const ROWS_MAX: u64 = 1 << 31;

/// Rows are appended, and compaction keeps their order. Only sealing reorders them.
///
/// Methods block until the device has done the work. Changes reach searches through [`Table::view`].
#[derive(Debug)]
pub struct Table {
    /// The device that was chosen for these rows, even if the CPU holds them for it.
    device: Device,
    shared: Arc<TableState>,
    /// Empty ones, at the end, are reserved room.
    segments: Vec<Segment>,
    positions: Positions,
    /// Counts the changes to `positions`, and the moves of rows to or from another table.
    arrangement: u64,
    partition: Option<Arc<Partition>>,
    directory: Directory,
    tenants: Option<Tenants>,
    live: Words,
    live_count: u32,
    next_key: u64,
    /// Counts changes.
    version: u64,
    /// Replaced by each change that renumbers rows.
    layout: u64,
    appended_since_centring: u64,
}

impl Table {
    /// Takes no device memory until rows come.
    pub fn new(device: &Device, field: DenseField) -> Self {
        let rows =
            device.queue.backend.segment_bytes / (field.row_bytes() + row_overhead_bytes(&field)) as u64;
        let shift = rows.clamp(TILE_ROWS.into(), SEGMENT_ROWS_MAX).ilog2();
        let (centre, axes, usage) = Default::default();
        Self::of(
            device,
            TableState { queue: device.queue.clone(), field, shift, centre, axes, usage, is_overflow: false },
        )
    }

    fn of(device: &Device, shared: impl Into<Arc<TableState>>) -> Self {
        Self {
            device: device.clone(),
            shared: shared.into(),
            segments: Vec::new(),
            positions: Positions::default(),
            arrangement: 0,
            partition: None,
            directory: Directory::default(),
            tenants: None,
            live: Words::default(),
            live_count: 0,
            next_key: 1,
            version: 0,
            layout: new_layout(),
            appended_since_centring: 0,
        }
    }

    pub fn view(&self) -> TableView {
        let rows = Arc::new(RowSet {
            table: self.shared.clone(),
            segments: self.used().to_vec(),
            positions: self.positions.clone(),
            arrangement: self.arrangement,
            partition: self.partition.clone(),
            cells: self.directory.cells.clone(),
            tenants: self.tenants.clone(),
            runs: Default::default(),
            next_key: self.next_key,
            live: self.live.clone(),
            live_count: self.live_count,
            version: self.version,
            layout: self.layout,
        });
        TableView { rows, device: self.device.clone() }
    }

    /// Makes room for `rows` beyond those held, so that appending them can fail only by a lost device.
    ///
    /// Calls do not add up, and a compaction step may give the room back.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.reserve_as(rows, false)
    }

    /// As [`Self::reserve`], with no room to grow into. So rows that once fitted a budget fit it again.
    pub fn reserve_tightly(&mut self, rows: usize) -> Result<()> {
        self.reserve_as(rows, true)
    }

    pub(crate) fn reserve_as(&mut self, rows: usize, is_tight: bool) -> Result<()> {
        let held = self.segments.len();
        match self.make_room(rows as u64, is_tight).inspect_err(|_| self.segments.truncate(held)) {
            Err(DeviceError::MemoryFull { .. }) if !is_tight => self.reserve_as(rows, true),
            outcome => outcome,
        }
    }

    /// Appends rows in the field's storage, with finite values. Returns the first one's key.
    pub fn append(&mut self, vectors: &Matrix, labels: &[Label]) -> Result<RowKey> {
        let tags: Vec<_> =
            labels.iter().zip(self.next_key..).map(|(&label, ordinal)| RowTag { label, ordinal }).collect();
        self.append_tagged(vectors, &tags)
    }

    /// As [`Self::append`], for rows that do not come in write order. Ties go by their ordinals, not by their keys.
    pub fn append_tagged(&mut self, vectors: &Matrix, tags: &[RowTag]) -> Result<RowKey> {
        let field = self.shared.field;
        require((vectors.dimension(), vectors.storage()) == (field.dimension, field.storage), "wrong rows")?;
        require(vectors.rows() == tags.len(), "each row needs a label")?;
        self.reserve(tags.len())?;
        let first_key = RowKey(self.next_key);
        let mut done = 0;
        for at in self.first_open()..self.segments.len() {
            let part = done..tags.len().min(done + self.segments[at].room() as usize);
            if !part.is_empty() {
                self.fill(at, vectors.slice(part.clone()), &tags[part.clone()])?;
            }
            done = part.end;
        }
        self.appended_since_centring += tags.len() as u64;
        self.consider_centre()?;
        self.follow_axes(tags.len());
        Ok(first_key)
    }

    /// Deletes a row, if it is live. Its memory comes back through compaction.
    pub fn remove(&mut self, key: RowKey) {
        if let Some(position) = self.positions.of(key) {
            self.remove_at(position);
        }
    }

    fn live_row(&self, position: u64) -> Option<u32> {
        find_row(self.used(), self.shared.shift, position).filter(|&row| self.live.bit(row as usize))
    }

    fn remove_at(&mut self, position: u64) {
        if let Some(row) = self.live_row(position) {
            self.live.set_bit(row as usize, false);
            self.segments[(row >> self.shared.shift) as usize].live -= 1;
            self.live_count -= 1;
            self.version += 1;
        }
    }

    /// Gives back the segments that were reserved and hold no row.
    pub(crate) fn release(&mut self) {
        self.segments.truncate(self.used().len());
    }

    /// Rows in a full segment.
    pub(crate) fn segment_rows(&self) -> u32 {
        1 << self.shared.shift
    }

    /// No row's number reaches this, even in the room reserved.
    pub(crate) fn span_rows(&self) -> u64 {
        (self.segments.len() as u64) << self.shared.shift
    }

    fn allocate(&self, capacity: u32, need: Need) -> Result<Arc<Allocation>> {
        allocate(self.device.placement.as_deref(), &self.shared, capacity, need)
    }

    /// Fails if its rows' numbers leave no room for another segment.
    fn check_span(&self) -> Result<()> {
        let is_full = self.span_rows() + u64::from(self.segment_rows()) > ROWS_MAX;
        if is_full { Err(DeviceError::TableFull { rows_max: ROWS_MAX }) } else { Ok(()) }
    }

    /// The segments that hold rows.
    fn used(&self) -> &[Segment] {
        &self.segments[..self.segments.partition_point(|segment| segment.rows > 0)]
    }

    /// The first segment that may take rows without disturbing their order.
    fn first_open(&self) -> usize {
        self.used().len().saturating_sub(1)
    }

    /// Only the last segment grows by copying, unless it is sealed, and only up to a full one.
    fn make_room(&mut self, rows: u64, is_tight: bool) -> Result<()> {
        let full = self.segment_rows();
        loop {
            let room: u64 = self.segments[self.first_open()..].iter().map(|s| u64::from(s.room())).sum();
            let Some(lacking) = rows.checked_sub(room).filter(|&lacking| lacking > 0) else { return Ok(()) };
            let sized = |held: u32| {
                let needed = (u64::from(held) + lacking).next_multiple_of(CAPACITY_MIN.into());
                if is_tight { needed } else { needed.next_power_of_two() }.min(full.into()) as u32
            };
            match self.segments.last().filter(|last| last.sealed.is_none()).map(Segment::capacity) {
                Some(capacity) if capacity < full => self.grow_last(sized(capacity))?,
                last => {
                    self.check_span()?;
                    let capacity = if last.is_some() && !is_tight { full } else { sized(0) };
                    self.segments.push(Segment::new(self.allocate(capacity, Need::Growth)?));
                }
            }
        }
    }

    fn grow_last(&mut self, capacity: u32) -> Result<()> {
        let larger = self.allocate(capacity, Need::Growth)?;
        let last = self.segments.len() - 1;
        larger.copy(0, &self.segments[last].memory, (0..self.segments[last].rows).collect())?;
        self.segments[last].memory = larger;
        self.version += 1;
        Ok(())
    }

    fn fill(&mut self, at: usize, vectors: Matrix, tags: &[RowTag]) -> Result<()> {
        let (first, count) = (self.segments[at].rows, tags.len() as u32);
        self.segments[at].memory.upload(first, vectors, tags.to_vec())?;
        self.segments[at].extend(self.next_key, count);
        let start = (at << self.shared.shift) + first as usize;
        set_bits(&mut self.live, start, count as usize);
        self.directory.append(start as u32, count, first == 0);
        self.next_key += u64::from(count);
        self.live_count += count;
        self.version += 1;
        Ok(())
    }
}

fn new_layout() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn set_bits(bits: &mut Words, mut start: usize, count: usize) {
    let end = start + count;
    while start < end {
        let run = (32 - start % 32).min(end - start);
        *bits.get_mut(start / 32) |= u32::MAX >> (32 - run) << (start % 32);
        start += run;
    }
}
