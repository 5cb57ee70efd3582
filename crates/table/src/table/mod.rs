//! One dense field's rows on one device, as their writer sees them.

mod axes;
mod centre;
mod compact;
mod directory;
mod run;
mod tenants;
mod tiered;
mod view;

use std::iter::repeat_n;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use truenear_core::{DenseField, Label, Matrix, Words};
use truenear_device::{DeviceError, Points, Result, RowTag, TILE_ROWS, require, row_overhead_bytes};

use self::directory::Directory;
pub use self::run::Run;
pub(crate) use self::tiered::TieredTable;
pub use self::view::TableView;
use crate::device::Device;
use crate::placement::{Need, allocate};
use crate::queue::{
    Allocation, Lengths, Partition, Positions, RowKey, RowSet, Segment, TableState, Tenants, find_row,
};

const CAPACITY_MIN: u32 = 16;
const SEGMENT_ROWS_MAX: u64 = 1 << 18;
/// Row numbers are 32 bits wide, and kernels step past the last.
const ROWS_MAX: u64 = 1 << 31;

/// Rows are appended, and compaction keeps their order. Only sealing reorders them.
///
/// In a field of multivectors a point is adjacent rows of one segment, with one key. Only its first row counts as live.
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
    /// Only for a field of multivectors.
    points: Option<Points>,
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
        let least = field.vectors_max().next_power_of_two().max(TILE_ROWS as usize);
        let shift = rows.clamp(least as u64, SEGMENT_ROWS_MAX).ilog2();
        let (centre, axes, usage) = Default::default();
        Self::of(
            device,
            TableState { queue: device.queue.clone(), field, shift, centre, axes, usage, is_overflow: false },
        )
    }

    fn of(device: &Device, shared: impl Into<Arc<TableState>>) -> Self {
        let shared = shared.into();
        Self {
            device: device.clone(),
            points: shared.field.multi.then(Points::default),
            shared,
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
            points: self.points.clone(),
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
        self.reserve_as(&Lengths::Ones(rows), false)
    }

    /// As [`Self::reserve`], with no room to grow into. So rows that once fitted a budget fit it again.
    pub fn reserve_tightly(&mut self, rows: usize) -> Result<()> {
        self.reserve_as(&Lengths::Ones(rows), true)
    }

    /// As either of those, for points with so many vectors each, which will be appended in this order.
    pub fn reserve_points(&mut self, lengths: &[u32], is_tight: bool) -> Result<()> {
        self.reserve_as(&Lengths::new(&self.shared.field, lengths)?, is_tight)
    }

    pub(crate) fn reserve_as(&mut self, lengths: &Lengths, is_tight: bool) -> Result<()> {
        let held = self.segments.len();
        match self.make_room(lengths, is_tight).inspect_err(|_| self.segments.truncate(held)) {
            Err(DeviceError::MemoryFull { .. }) if !is_tight => self.reserve_as(lengths, true),
            outcome => outcome,
        }
    }

    /// Appends rows in the field's storage, with finite values and a label each. In a field of multivectors, adjacent
    /// rows with one label are one point. Returns the first point's key.
    pub fn append(&mut self, vectors: &Matrix, labels: &[Label]) -> Result<RowKey> {
        let lengths = Lengths::of_runs(&self.shared.field, labels)?;
        let ordinals =
            lengths.iter().zip(self.next_key..).flat_map(|(rows, key)| repeat_n(key, rows as usize));
        let tags: Vec<_> =
            labels.iter().zip(ordinals).map(|(&label, ordinal)| RowTag { label, ordinal }).collect();
        self.append_points(vectors, &tags, &lengths)
    }

    /// As [`Self::append`], for single vectors that do not come in write order. Ties go by their ordinals, not by their keys.
    pub fn append_tagged(&mut self, vectors: &Matrix, tags: &[RowTag]) -> Result<RowKey> {
        require(!self.shared.field.multi, "multivectors must come in write order")?;
        self.append_points(vectors, tags, &Lengths::Ones(tags.len()))
    }

    fn append_points(&mut self, vectors: &Matrix, tags: &[RowTag], lengths: &Lengths) -> Result<RowKey> {
        let field = self.shared.field;
        require((vectors.dimension(), vectors.storage()) == (field.dimension, field.storage), "wrong rows")?;
        require(vectors.rows() == tags.len(), "each row needs a label")?;
        self.reserve_as(lengths, false)?;
        let first_key = RowKey(self.next_key);
        let (mut points, mut rows) = (0, 0);
        for at in self.first_open()..self.segments.len() {
            let own = lengths.fitting(points, self.segments[at].room() as usize);
            let part = rows..rows + own.rows();
            if !part.is_empty() {
                self.fill(at, vectors.slice(part.clone()), &tags[part.clone()], &own)?;
            }
            (points, rows) = (points + own.points(), part.end);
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
            let place = row % self.segment_rows();
            let segment = &mut self.segments[(row >> self.shared.shift) as usize];
            segment.live -= segment.rows_around(place).len() as u32;
            self.live_count -= 1;
            self.version += 1;
        }
    }

    /// Gives back the segments that were reserved and hold no row.
    pub(crate) fn release(&mut self) {
        self.segments.truncate(self.used().len());
    }

    /// The rows of its live points.
    fn live_rows(&self) -> u32 {
        if self.points.is_none() { self.live_count } else { self.segments.iter().map(|it| it.live).sum() }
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

    /// Only the last segment that has rows grows by copying, unless it is sealed, and only up to a full one.
    fn make_room(&mut self, lengths: &Lengths, is_tight: bool) -> Result<()> {
        let (full, mut at, mut done) = (self.segment_rows(), self.first_open(), 0);
        while done < lengths.points() {
            let (held, room) = match self.segments.get(at) {
                Some(it) if it.sealed.is_some() || (it.rows > 0 && at + 1 < self.segments.len()) => {
                    (it.rows, it.room())
                }
                Some(it) => (it.rows, full - it.rows),
                None => (0, full),
            };
            let own = lengths.fitting(done, room as usize);
            let needed = held + own.rows() as u32;
            let tight = needed.next_multiple_of(CAPACITY_MIN);
            let capacity = if is_tight { tight } else { tight.next_power_of_two() };
            match self.segments.get(at) {
                Some(segment) if segment.capacity() < needed => self.grow(at, capacity)?,
                Some(_) => {}
                None => {
                    self.check_span()?;
                    let follows = self.segments.last().is_some_and(|last| last.sealed.is_none());
                    let capacity = if follows && !is_tight { full } else { capacity };
                    self.segments.push(Segment::new(self.allocate(capacity, Need::Growth)?));
                }
            }
            (at, done) = (at + 1, done + own.points());
        }
        Ok(())
    }

    fn grow(&mut self, at: usize, capacity: u32) -> Result<()> {
        let larger = self.allocate(capacity, Need::Growth)?;
        larger.copy(0, &self.segments[at].memory, (0..self.segments[at].rows).collect())?;
        self.segments[at].memory = larger;
        self.version += 1;
        Ok(())
    }

    fn fill(&mut self, at: usize, vectors: Matrix, tags: &[RowTag], lengths: &Lengths) -> Result<()> {
        let Segment { rows: first, points: first_point, .. } = self.segments[at];
        self.segments[at].memory.upload(first, vectors, tags.to_vec())?;
        self.segments[at].extend(self.next_key, lengths);
        self.set_live(at, first_point);
        self.list_points(at, first_point);
        self.directory.append(((at as u32) << self.shared.shift) + first, tags.len() as u32, first == 0);
        self.next_key += lengths.points() as u64;
        self.version += 1;
        Ok(())
    }

    /// Makes the points of segment `at` live, from number `first` on.
    fn set_live(&mut self, at: usize, first: u32) {
        let (segment, start) = (&self.segments[at], at << self.shared.shift);
        if self.points.is_none() {
            set_bits(&mut self.live, start + first as usize, (segment.rows - first) as usize);
        } else {
            for point in first..segment.points {
                self.live.set_bit(start + segment.rows_of(point).start as usize, true);
            }
        }
        self.live_count += segment.points - first;
    }

    /// Adds the multivectors of segment `at` to the table's list, from number `first` on.
    fn list_points(&mut self, at: usize, first: u32) {
        let Some(points) = &mut self.points else { return };
        let (segment, start) = (&self.segments[at], (at as u32) << self.shared.shift);
        for rows in (first..segment.points).map(|point| segment.rows_of(point)) {
            points.push(start + rows.start..start + rows.end);
        }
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
