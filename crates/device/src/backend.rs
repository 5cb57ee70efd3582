//! The seam between the worker and a kind of device.
//!
//! Everything here runs on the worker's thread. Work that returns an event has only been queued: the
//! device runs searches, pools, encodings and repacks in the order given, and uploads beside them.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use truenear_core::{DenseField, Label, Predicate, Words};

use crate::error::{DeviceError, Result};
use crate::ivf::{Chore, Lists, Reach};
use crate::memory::{Ledger, Purpose};
use crate::session::{Sessions, Share};
use crate::table::Centre;
use crate::tiers::{HostRows, Slot, Splitting};
use crate::{Bags, DeviceInfo, Hit, QueryFault, Row, Tuning};

/// Rows that a scan handles together. Segments start on a tile.
pub(crate) const TILE_ROWS: u32 = 128;
/// Larger batches are no more efficient, and keep others waiting longer.
pub(crate) const BATCH_QUERIES_MAX: usize = 1024;
/// The most that one upload carries, so that searches never wait long behind a large write.
pub(crate) const UPLOAD_BYTES_MAX: usize = 1 << 20;
/// The most that one pool returns.
pub(crate) const POOLED_BYTES_MAX: usize = 8 << 20;
const SEGMENT_BYTES_MAX: u64 = 128 << 20;

/// Bytes in one row's int8 code, which is padded with zeros.
pub(crate) fn code_bytes(field: &DenseField) -> usize {
    (field.dimension as usize).next_multiple_of(64)
}

/// Bytes that a row needs besides its vector: its code, four terms of the bound and its label.
pub(crate) fn sieve_bytes(field: &DenseField) -> usize {
    code_bytes(field) + 16 + 4
}

/// Bytes that a row takes in the row cache.
pub(crate) fn slot_bytes(row_bytes: usize) -> usize {
    row_bytes.next_multiple_of(16)
}

const CANNOT_SPLIT: DeviceError = DeviceError::Misuse("this back end does not split segments");

/// Any error but `MemoryFull`, `Misuse` and `Session` loses the device.
pub(crate) trait Backend: Sized + 'static {
    /// Rows with their labels and codes. Dropping it frees them once queued work is done.
    type Segment;
    /// The input and output buffers of one job in flight.
    type Lane;
    /// A matrix of queries in device memory.
    type Vectors;
    type Event;

    /// Whether work goes on after a call returns, so that the worker should poll rather than sleep.
    const ASYNCHRONOUS: bool;
    /// Whether each segment remembers its own centre, so that searches can run while a new one spreads.
    const MIXES_CENTRES: bool = false;

    fn info(&self) -> DeviceInfo;
    fn ledger(&self) -> &Arc<Ledger>;
    /// The size of a full segment.
    fn segment_bytes(&self, tuning: &Tuning) -> u64 {
        tuning.segment_bytes.unwrap_or((self.ledger().usage().budget_bytes / 64).min(SEGMENT_BYTES_MAX))
    }
    /// Bytes of bitmaps and columns copied to the device so far.
    fn mirrored_bytes(&self) -> u64;
    /// Gives back caches of things that no longer exist.
    fn trim(&mut self);

    fn search_lane(&mut self) -> Result<Self::Lane>;
    fn write_lane(&mut self) -> Result<Self::Lane>;

    /// `Some`, with the time that the work took on the device, once it is done.
    fn poll(&mut self, event: &Self::Event) -> Result<Option<Duration>>;

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose)
    -> Result<Self::Segment>;

    /// The vectors and labels of rows that have arrived in a segment that is not split. It waits for them.
    fn read(&mut self, segment: &Self::Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)>;

    /// Writes stored vectors and their labels from row `first` on. No queued work reads those rows. A split
    /// segment has the vectors already.
    fn upload(
        &mut self,
        lane: &mut Self::Lane,
        to: &mut Self::Segment,
        first: u32,
        vectors: &[u8],
        labels: &[Label],
    ) -> Result<Self::Event>;

    /// Copies the vectors and labels of `rows` of `from` into `to`, from row `first` on. Neither is split.
    fn repack(
        &mut self,
        lane: &mut Self::Lane,
        to: &mut Self::Segment,
        first: u32,
        from: &Self::Segment,
        rows: &[u32],
    ) -> Result<Self::Event>;

    /// Derives the codes and terms of `rows` from their vectors.
    fn encode(&mut self, segment: &mut Self::Segment, rows: Range<u32>, centre: &Centre) -> Result<()>;

    /// Whether a batch this large should run as one. A single query runs whatever the answer.
    fn fits(&self, load: &Load) -> bool;

    /// Moves f32 queries, given in pieces, to the device.
    fn stage(&mut self, lane: &mut Self::Lane, dimension: u32, pieces: &[&[u8]]) -> Result<Self::Vectors>;

    /// What it shares with other processes, if it can.
    fn sessions(&mut self) -> Option<&mut dyn Sessions> {
        None
    }

    /// Takes some of a session's queries, as `stage` takes the host's.
    fn stage_shared(&mut self, _: &mut Self::Lane, _: &Share, _: Range<usize>) -> Result<Self::Vectors> {
        Err(DeviceError::Misuse("this back end has no sessions"))
    }

    /// Searches from device memory into the lane's output buffer.
    fn search(
        &mut self,
        lane: &mut Self::Lane,
        rows: &Rows<Self>,
        batch: &Batch<Self>,
    ) -> Result<Self::Event>;

    /// A finished search's outcomes, and its hits: each query has room for its `k`, in order.
    fn results<'a>(&self, lane: &'a Self::Lane) -> (&'a [Outcome], &'a [Hit]);

    fn pool(
        &mut self,
        lane: &mut Self::Lane,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Self::Event>;

    /// A finished pool's vectors.
    fn pooled<'a>(&self, lane: &'a Self::Lane) -> &'a [f32];

    /// Works on an index's lists, and returns once that is done. A back end that keeps none searches exactly.
    fn keep_lists(&mut self, _: &Rows<Self>, _: &Centre, _: &Chore) -> Result<Vec<u32>> {
        Err(DeviceError::Misuse("this back end keeps no lists"))
    }

    /// `Some` if segments can be split, with their vectors in host memory. The methods below serve only those.
    fn splitting(&self) -> Option<Splitting> {
        None
    }

    fn create_split(
        &mut self,
        _: DenseField,
        _capacity: u32,
        _: Purpose,
        _: Rc<HostRows>,
    ) -> Result<Self::Segment> {
        Err(CANNOT_SPLIT)
    }

    fn host(_: &Self::Segment) -> Option<&Rc<HostRows>> {
        None
    }

    /// Takes some of the rows that a finished search rescored. Other numbers may be among them.
    fn take_trace(&self, _: &Self::Lane) -> Vec<u32> {
        Vec::new()
    }

    /// Allocates slots of the row cache.
    fn open_shelf(&mut self, _shelf: u16, _row_bytes: usize, _slots: u32) -> Result<()> {
        Err(CANNOT_SPLIT)
    }

    /// Frees a shelf that no row points to, once queued work is done.
    fn close_shelf(&mut self, _shelf: u16) {}

    /// Copies rows to their slots, after all the work queued so far, and without holding up later work.
    fn stock(&mut self, _: &mut Self::Lane, _: &[Cached<Self>]) -> Result<Self::Event> {
        Err(CANNOT_SPLIT)
    }

    /// Has jobs queued from now on read each row from its slot, or from the host if it has none. A back end that asks
    /// [`HostRows::cached`] for each job has nothing to do.
    fn point(&mut self, _: &[Cached<Self>]) -> Result<()> {
        Ok(())
    }
}

/// A row of a split segment, and its place in the row cache.
pub(crate) struct Cached<'a, B: Backend> {
    pub segment: &'a B::Segment,
    pub place: u32,
    pub slot: Option<Slot>,
}

/// A view's rows as the back end holds them. Row `r` is row `r % 2^shift` of segment `r >> shift`.
pub(crate) struct Rows<'a, B: Backend> {
    pub field: DenseField,
    pub shift: u32,
    /// Each with the number of its rows that the view has.
    pub segments: Vec<(&'a B::Segment, u32)>,
    /// Tiles up to the last row, counting those in the gaps after short segments.
    pub tiles: u32,
}

impl<'a, B: Backend> Rows<'a, B> {
    /// The size of the vectors that are in host memory.
    pub fn host_bytes(&self) -> u64 {
        let split = self.segments.iter().filter(|(segment, _)| B::host(segment).is_some());
        split.map(|&(_, rows)| u64::from(rows) * self.field.row_bytes() as u64).sum()
    }

    /// The segment that holds `row`, and its place there.
    pub fn locate(&self, row: u32) -> (&'a B::Segment, usize) {
        (self.segments[(row >> self.shift) as usize].0, (row & ((1 << self.shift) - 1)) as usize)
    }
}

pub(crate) struct Batch<'a, B: Backend> {
    /// What every row's code is relative to, unless the back end mixes centres.
    pub centre: &'a Centre,
    /// The live rows of the newest view in the batch, and their number.
    pub live: &'a Words,
    pub live_count: u32,
    pub vectors: B::Vectors,
    pub bags: Bags,
    pub masks: Vec<Mask<'a>>,
    pub queries: Vec<Ask>,
    /// The session that all the queries come from, and their places in it. Their hits go there too.
    pub share: Option<(&'a Share, Range<usize>)>,
    pub probes: Option<Probes<'a>>,
}

/// The lists that a batch may read in place of every row.
pub(crate) struct Probes<'a> {
    pub lists: &'a Lists,
    /// For each query, from one to all of the lists.
    pub counts: Vec<u32>,
    /// Rows that are in no list.
    pub tail_rows: u32,
    pub reach: Reach,
}

impl<B: Backend> Batch<'_, B> {
    pub fn load(&self, rows: &Rows<B>) -> Load {
        Load {
            field: rows.field,
            tiles: rows.tiles,
            queries: self.queries.len(),
            masks: self.masks.len(),
            k_max: self.queries.iter().map(|ask| ask.k).max().unwrap_or(0),
            hits: self.queries.iter().map(|ask| ask.k as usize).sum(),
            list_bytes: 0,
            lists: self.probes.as_ref().map_or(0, |probes| probes.lists.count()),
        }
    }
}

/// The rows open to a query that may not simply use the batch's live rows.
pub(crate) struct Mask<'a> {
    /// The live rows of the query's own view.
    pub live: &'a Words,
    pub filter: Option<&'a Predicate>,
    pub exclude: &'a [Row],
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ask {
    pub input: Input,
    pub k: u32,
    /// The worst merit wanted. A merit is the score, negated under l2, so that higher is always better.
    pub floor: f32,
    pub mask: Option<usize>,
}

/// An index into the batch's vectors or bags.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Input {
    Vector(usize),
    Bag(usize),
}

/// The size of a batch being formed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Load {
    pub field: DenseField,
    pub tiles: u32,
    pub queries: usize,
    pub masks: usize,
    pub k_max: u32,
    pub hits: usize,
    pub list_bytes: usize,
    /// The lists of the index that it probes, or zero.
    pub lists: u32,
}

/// How one query ended. `Outcome` in `kernels/types.cuh` is the same.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Outcome {
    pub count: u32,
    pub route: u32,
    pub rescored: u32,
}

impl Outcome {
    pub const SIEVE: u32 = 0;
    pub const DIRECT: u32 = 1;
    pub const FALLBACK: u32 = 2;
    pub const NOT_FINITE: u32 = 3;
    pub const TOO_LARGE: u32 = 4;
    pub const ZERO: u32 = 5;
    /// It read some lists of an index.
    pub const PROBED: u32 = 16;
    /// It read some lists, and has no hits because none could be proven.
    pub const UNSURE: u32 = 17;

    pub fn fault(&self) -> Option<QueryFault> {
        match self.route {
            Self::NOT_FINITE => Some(QueryFault::NotFinite),
            Self::TOO_LARGE => Some(QueryFault::TooLarge),
            Self::ZERO => Some(QueryFault::Zero),
            _ => None,
        }
    }
}
