//! The traits that a kind of device implements.
//!
//! Everything here runs on the worker's thread. Work that returns an event has only been queued: the
//! device runs searches, pools, encodings and repacks in the order given, and uploads beside them.

mod abilities;
mod ranged;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use truenear_core::DenseField;

pub use self::abilities::{
    CachedRow, CellAssignment, CentredCodes, HostVectors, NarrowCodes, RangedSearch, Sessions, SplitSupport,
};
pub use self::ranged::{RangedLimits, RangedPart, RangedSize};
use crate::batch::{Bags, Batch, BatchSize, Hit, Outcome};
use crate::codes::{Centre, RowTag};
use crate::config::Tuning;
use crate::error::Result;
use crate::info::DeviceInfo;
use crate::memory::{Ledger, Purpose};
use crate::multi::Points;

/// The most that one upload carries, so that searches never wait long behind a large write.
pub const UPLOAD_BYTES_MAX: usize = 1 << 20;
const SEGMENT_BYTES_MAX: u64 = 128 << 20;

/// Stores rows and searches them. Any error but `MemoryFull`, `Misuse` and `Session` loses the device.
pub trait Backend: Sized + 'static {
    /// Rows with their tags and codes. Dropping it frees them once queued work is done.
    type Segment;
    /// The input and output buffers of one job in flight.
    type JobSlot;
    type Event;

    /// Whether work goes on after a call returns, so that the worker should poll rather than sleep.
    const ASYNCHRONOUS: bool;
    /// Whether each segment remembers its own centre, so that searches can run while segments take a new one.
    const MIXES_CENTRES: bool = false;
    /// Whether its searches go by cells. Any other back end is given none, and scans every row.
    const READS_CELLS: bool = false;

    fn info(&self) -> &DeviceInfo;
    fn ledger(&self) -> &Arc<Ledger>;
    /// The size of a full segment.
    fn segment_bytes(&self, tuning: &Tuning) -> u64 {
        tuning.segment_bytes.unwrap_or((self.ledger().usage().budget_bytes / 64).min(SEGMENT_BYTES_MAX))
    }
    /// Bytes of bitmaps and columns copied to the device so far.
    fn mirrored_bytes(&self) -> u64;
    /// Frees what it has cached for tables and columns that no longer exist.
    fn trim(&mut self);

    fn search_slot(&mut self) -> Result<Self::JobSlot>;
    fn write_slot(&mut self) -> Result<Self::JobSlot>;
    /// `Some`, with the time that the work took on the device, once it is done.
    fn poll(&mut self, event: &Self::Event) -> Result<Option<Duration>>;

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose)
    -> Result<Self::Segment>;
    /// The vectors and tags of rows that have arrived in a segment that is not split. It waits for them.
    fn read(&mut self, segment: &Self::Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<RowTag>)>;
    /// Writes stored vectors and their tags from row `first` on. No queued work reads those rows. A split
    /// segment has the vectors already.
    fn upload(
        &mut self,
        slot: &mut Self::JobSlot,
        to: &mut Self::Segment,
        first: u32,
        vectors: &[u8],
        tags: &[RowTag],
    ) -> Result<Self::Event>;
    /// Copies the vectors and tags of `rows` of `from` into `to`, from row `first` on. Neither is split.
    fn repack(
        &mut self,
        slot: &mut Self::JobSlot,
        to: &mut Self::Segment,
        first: u32,
        from: &Self::Segment,
        rows: &[u32],
    ) -> Result<Self::Event>;
    /// Derives the codes of `rows`, and the terms of their error bound, from their vectors.
    fn encode(&mut self, segment: &mut Self::Segment, rows: Range<u32>, centre: &Centre) -> Result<()>;

    /// Whether a batch this large should run as one. A single query runs whatever the answer.
    fn fits(&self, size: &BatchSize) -> bool;
    fn search(&mut self, slot: &mut Self::JobSlot, rows: &Rows<Self>, batch: &Batch) -> Result<Self::Event>;
    /// As [`Self::search`], in a field of multivectors. The batch has no bags, session, cells or first pass.
    fn search_points(
        &mut self,
        slot: &mut Self::JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<Self::Event>;
    /// A finished search's outcomes, and its hits: each query has room for its `k`, in order. Hits with equal scores
    /// are in the order of their write ordinals, which also decide who gets the last places.
    fn results<'a>(&self, slot: &'a Self::JobSlot) -> (&'a [Outcome], &'a [Hit]);
    /// Sums the rows of each bag in `part`.
    fn pool(
        &mut self,
        slot: &mut Self::JobSlot,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Self::Event>;
    /// A finished pool's vectors.
    fn pooled<'a>(&self, slot: &'a Self::JobSlot) -> &'a [f32];

    // A back end that has one of these abilities returns itself.
    fn sessions(&mut self) -> Option<&mut dyn Sessions> {
        None
    }
    fn host_vectors(&mut self) -> Option<&mut dyn HostVectors<Self>> {
        None
    }
    fn narrow_codes(&mut self) -> Option<&mut dyn NarrowCodes<Self>> {
        None
    }
    fn centred_codes(&mut self) -> Option<&mut dyn CentredCodes<Self>> {
        None
    }
    fn ranged_search(&mut self) -> Option<&mut dyn RangedSearch<Self>> {
        None
    }
    fn cell_assignment(&mut self) -> Option<&mut dyn CellAssignment<Self>> {
        None
    }
}

/// A view's rows as the back end holds them. Row `r` is row `r % 2^shift` of segment `r >> shift`.
pub struct Rows<'a, B: Backend> {
    pub field: DenseField,
    pub shift: u32,
    /// Each with the number of its rows that the view has.
    pub segments: Vec<(&'a B::Segment, u32)>,
    /// Tiles up to the last row, counting those in the gaps after short segments.
    pub tiles: u32,
    /// The size of the vectors that are in host memory.
    pub host_bytes: u64,
}

impl<'a, B: Backend> Rows<'a, B> {
    /// The segment that holds `row`, and its place there.
    #[inline]
    pub fn locate(&self, row: u32) -> (&'a B::Segment, usize) {
        (self.segments[(row >> self.shift) as usize].0, (row & ((1 << self.shift) - 1)) as usize)
    }
}
