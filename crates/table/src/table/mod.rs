//! One dense field's rows on one device, as their writer sees them.

mod allocation;
mod balance;
mod centre;
mod compact;
mod overflow;
mod segment;
mod view;

use std::sync::Arc;

use parking_lot::Mutex;
use truenear_core::{DenseField, Label, Matrix, Words};
use truenear_device::{Centre, DeviceError, Result, TILE_ROWS, require, scan_bytes};

pub(crate) use self::allocation::SegmentId;
pub(crate) use self::balance::{Balance, if_room};
use self::balance::{Need, allocate};
use self::segment::Segment;
pub use self::view::{RowKey, TableView};
use crate::device::Device;
use crate::tiers::Usage;

const CAPACITY_MIN: u32 = 16;
const SEGMENT_ROWS_MAX: u64 = 1 << 18;
/// Row numbers are 32 bits wide, and kernels step past the last.
const ROWS_MAX: u64 = 1 << 31;

/// What a table and all its views have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub device: Device,
    pub field: DenseField,
    /// A full segment has `2^shift` rows.
    pub shift: u32,
    /// Not part of a view: codes are only a cache, and any centre gives the same results.
    pub centre: Mutex<Arc<Centre>>,
    pub usage: Arc<Usage>,
    /// The card that has no room for these rows, if that is why the CPU has them.
    pub overflow_of: Option<Device>,
}

impl Shared {
    /// The device that was chosen for these rows.
    pub fn card(&self) -> &Device {
        self.overflow_of.as_ref().unwrap_or(&self.device)
    }
}

/// Rows are only ever appended, and compaction keeps their order, so a lower row was written earlier.
///
/// Methods block until the device has done the work. Changes reach searches through [`Table::view`].
#[derive(Debug)]
pub struct Table {
    shared: Arc<Shared>,
    /// Empty ones, at the end, are reserved room.
    segments: Vec<Segment>,
    live: Words,
    live_count: u32,
    next_key: u64,
    /// Counts changes.
    version: u64,
    /// Counts the changes that renumber rows.
    layout: u64,
    appended_since_centring: u64,
}

impl Table {
    /// Takes no device memory until rows come.
    pub fn new(device: &Device, field: DenseField) -> Self {
        let rows = device.segment_bytes() / (field.row_bytes() + scan_bytes(&field)) as u64;
        let shift = rows.clamp(TILE_ROWS.into(), SEGMENT_ROWS_MAX).ilog2();
        let (centre, usage) = Default::default();
        Self::of(Shared { device: device.clone(), field, shift, centre, usage, overflow_of: None })
    }

    fn of(shared: Shared) -> Self {
        Self {
            shared: Arc::new(shared),
            segments: Vec::new(),
            live: Words::default(),
            live_count: 0,
            next_key: 1,
            version: 0,
            layout: 0,
            appended_since_centring: 0,
        }
    }

    pub fn view(&self) -> TableView {
        TableView::new(view::Snapshot {
            table: self.shared.clone(),
            segments: self.used().to_vec(),
            live: self.live.clone(),
            live_count: self.live_count,
            version: self.version,
            layout: self.layout,
        })
    }

    /// Makes room for `rows` beyond those held, so that appending them can fail only by a lost device.
    ///
    /// Calls do not add up, and a compaction step may give the room back.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        let held = self.segments.len();
        match self.make_room(rows as u64, false).inspect_err(|_| self.segments.truncate(held)) {
            Err(DeviceError::MemoryFull { .. }) => self.reserve_tightly(rows),
            outcome => outcome,
        }
    }

    /// As [`Self::reserve`], with no room to grow into. So rows that once fitted a budget fit it again.
    pub fn reserve_tightly(&mut self, rows: usize) -> Result<()> {
        let held = self.segments.len();
        self.make_room(rows as u64, true).inspect_err(|_| self.segments.truncate(held))
    }

    /// Appends rows in the field's storage, with finite values. Returns the first one's key.
    pub fn append(&mut self, vectors: &Matrix, labels: &[Label]) -> Result<RowKey> {
        let field = self.shared.field;
        require((vectors.dimension(), vectors.storage()) == (field.dimension, field.storage), "wrong rows")?;
        require(vectors.rows() == labels.len(), "each row needs a label")?;
        self.reserve(labels.len())?;
        let first_key = RowKey(self.next_key);
        let mut done = 0;
        for at in self.first_open()..self.segments.len() {
            let part = done..labels.len().min(done + self.segments[at].room() as usize);
            if !part.is_empty() {
                self.fill(at, vectors.slice(part.clone()), &labels[part.clone()])?;
            }
            done = part.end;
        }
        self.appended_since_centring += labels.len() as u64;
        self.consider_centre()?;
        Ok(first_key)
    }

    /// Deletes a row, if it is live. Its memory comes back through compaction.
    pub fn remove(&mut self, key: RowKey) {
        let found = segment::find(self.used(), self.shared.shift, key);
        if let Some(row) = found.filter(|&row| self.live.bit(row as usize)) {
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

    pub(crate) fn device(&self) -> &Device {
        &self.shared.device
    }

    pub(crate) fn card(&self) -> &Device {
        self.shared.card()
    }

    pub(crate) fn live_rows(&self) -> u32 {
        self.live_count
    }

    /// Rows in a full segment.
    pub(crate) fn segment_rows(&self) -> u32 {
        1 << self.shared.shift
    }

    /// Rows, live or dead, in the segment that is filling.
    pub(crate) fn last_rows(&self) -> usize {
        self.used().last().map_or(0, |segment| segment.rows as usize)
    }

    /// No row's number reaches this, even in the room reserved.
    pub(crate) fn span_rows(&self) -> u64 {
        (self.segments.len() as u64) << self.shared.shift
    }

    /// The segments that hold rows.
    fn used(&self) -> &[Segment] {
        &self.segments[..self.segments.partition_point(|segment| segment.rows > 0)]
    }

    /// The first segment that may take rows without disturbing their order.
    fn first_open(&self) -> usize {
        self.used().len().saturating_sub(1)
    }

    /// Only the last segment grows by copying, and only up to a full one.
    fn make_room(&mut self, rows: u64, is_tight: bool) -> Result<()> {
        let full = self.segment_rows();
        loop {
            let room: u64 = self.segments[self.first_open()..].iter().map(|s| u64::from(s.room())).sum();
            let Some(lacking) = rows.checked_sub(room).filter(|&lacking| lacking > 0) else { return Ok(()) };
            let sized = |held: u32| {
                let needed = (u64::from(held) + lacking).next_multiple_of(CAPACITY_MIN.into());
                if is_tight { needed } else { needed.next_power_of_two() }.min(full.into()) as u32
            };
            match self.segments.last().map(Segment::capacity) {
                Some(capacity) if capacity < full => self.grow_last(sized(capacity))?,
                _ if (self.segments.len() as u64 + 1) << self.shared.shift > ROWS_MAX => {
                    return Err(DeviceError::TableFull { rows_max: ROWS_MAX });
                }
                last => {
                    let capacity = if last.is_some() && !is_tight { full } else { sized(0) };
                    self.segments.push(Segment::new(allocate(&self.shared, capacity, Need::Growth)?));
                }
            }
        }
    }

    fn grow_last(&mut self, capacity: u32) -> Result<()> {
        let larger = allocate(&self.shared, capacity, Need::Growth)?;
        let last = self.segments.len() - 1;
        larger.copy(0, &self.segments[last].memory, (0..self.segments[last].rows).collect())?;
        self.segments[last].memory = larger;
        self.version += 1;
        Ok(())
    }

    fn fill(&mut self, at: usize, vectors: Matrix, labels: &[Label]) -> Result<()> {
        let (first, count) = (self.segments[at].rows, labels.len() as u32);
        self.segments[at].memory.upload(first, vectors, labels.to_vec())?;
        self.segments[at].extend(self.next_key, count);
        let start = (at << self.shared.shift) + first as usize;
        set_bits(&mut self.live, start, count as usize);
        self.next_key += u64::from(count);
        self.live_count += count;
        self.version += 1;
        Ok(())
    }
}

fn set_bits(bits: &mut Words, mut start: usize, count: usize) {
    let end = start + count;
    while start < end {
        let run = (32 - start % 32).min(end - start);
        *bits.get_mut(start / 32) |= u32::MAX >> (32 - run) << (start % 32);
        start += run;
    }
}
