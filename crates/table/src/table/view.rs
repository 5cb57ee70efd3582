//! An immutable version of a table, which any thread may search.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::limits::RANK_MAX;
use truenear_core::{DenseField, Storage, Words};
use truenear_device::{Bags, Result, Row, TILE_ROWS, require};

use super::segment::{self, Segment};
use super::{SegmentId, Shared};
use crate::device::Device;
use crate::pending::Pending;
use crate::search::{Found, Pooled, Query, Search, Source};
use crate::tiers::Placed;
use crate::worker::{Answer, Command, Job, Request, Ticket};

/// Names a row for life. Keys start at 1 and ascend in the order of writing, so the default names no row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey(pub u64);

#[derive(Debug)]
pub(super) struct Snapshot {
    pub table: Arc<Shared>,
    pub segments: Vec<Segment>,
    pub live: Words,
    pub live_count: u32,
    pub version: u64,
    pub layout: u64,
}

/// It keeps its rows in device memory for as long as it lives.
#[derive(Debug, Clone)]
pub struct TableView(Arc<Snapshot>);

impl TableView {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self(Arc::new(snapshot))
    }

    pub fn field(&self) -> DenseField {
        self.0.table.field
    }

    pub fn device(&self) -> &Device {
        &self.0.table.device
    }

    pub fn live_rows(&self) -> u32 {
        self.0.live_count
    }

    /// Rows that the view's memory could hold: live, dead and not yet written.
    pub fn capacity_rows(&self) -> u64 {
        self.0.segments.iter().map(|segment| u64::from(segment.capacity())).sum()
    }

    /// Each tier that has live rows.
    pub fn placement(&self) -> Vec<Placed> {
        let device = self.device().info().id;
        let empty = |&tier| Placed { device, tier, rows: 0, device_bytes: 0, host_bytes: 0 };
        let mut placed: Vec<_> = self.0.table.tiers().iter().map(empty).collect();
        for segment in &self.0.segments {
            let (tier, [device_bytes, host_bytes]) = segment.memory.placement();
            for placed in placed.iter_mut().filter(|placed| placed.tier == tier) {
                placed.rows += u64::from(segment.live);
                placed.device_bytes += device_bytes;
                placed.host_bytes += host_bytes;
            }
        }
        placed.retain(|placed| placed.rows > 0);
        placed
    }

    /// Where the row with this key is, if it is live.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        let row = segment::find(&self.0.segments, self.0.table.shift, key)?;
        self.0.live.bit(row as usize).then_some(Row(row))
    }

    /// Queues a search, or refuses it at once if the queue is full.
    pub fn search(&self, search: Search) -> Result<Pending<Found>> {
        let Search { vectors, queries, deadline, .. } = &search;
        let shaped = (self.field().dimension, Storage::F32);
        require(vectors.as_ref().is_none_or(|v| (v.dimension(), v.storage()) == shaped), "wrong queries")?;
        let vector_count = vectors.as_ref().map_or(0, |vectors| vectors.rows());
        require(queries.iter().all(|query| self.can_run(query, vector_count)), "a query is malformed")?;
        let mut bytes =
            vectors.as_ref().map_or(0, |vectors| vectors.bytes().len()) + size_of_val(&queries[..]);
        let mut counted = None;
        for query in queries {
            let list = query.exclude.as_ref().map(|rows| rows.as_ptr());
            bytes += query.bag_bytes() + if list == counted { 0 } else { query.exclude_bytes() };
            counted = list;
        }
        let ticket = self.device().admission().admit(queries.len(), bytes)?;
        self.0.table.usage.touch();
        Ok(self.submit(ticket, *deadline, |answer| Job::Search(search, answer)).watched())
    }

    /// Queues a pooled lookup, or refuses it at once if the queue is full.
    pub fn pool(&self, bags: Bags, deadline: Option<Instant>) -> Result<Pending<Pooled>> {
        require(bags.is_well_formed() && self.holds(&bags.rows), "bags are malformed")?;
        let bytes = 8 * bags.rows.len() + 4 * bags.ends.len() * self.field().dimension as usize;
        let ticket = self.device().admission().admit(bags.ends.len(), bytes)?;
        self.0.table.usage.touch();
        Ok(self.submit(ticket, deadline, |answer| Job::Pool(bags, answer)).watched())
    }

    /// Reads rows back bit for bit, with f16 widened.
    pub fn gather(&self, rows: Vec<Row>, deadline: Option<Instant>) -> Result<Pending<Pooled>> {
        self.pool(Bags::singles(rows), deadline)
    }

    /// A gather for the table's own use, which a full queue must not refuse.
    pub(super) fn gather_now(&self, rows: Vec<Row>) -> Result<Pooled> {
        self.submit(Ticket::default(), None, |answer| Job::Pool(Bags::singles(rows), answer)).wait()
    }

    pub(crate) fn submit<T: Default>(
        &self,
        ticket: Ticket,
        deadline: Option<Instant>,
        job: impl FnOnce(Answer<T>) -> Job,
    ) -> Pending<T> {
        self.device()
            .ask(|reply| Command::Run(Request::new(self.clone(), job(Answer::new(reply)), ticket, deadline)))
    }

    fn can_run(&self, query: &Query, vector_count: usize) -> bool {
        let source_is_sound = match &query.source {
            Source::Vector(index) => *index < vector_count,
            Source::Bag(bag) => {
                self.holds(&bag.rows)
                    && bag.weights.as_ref().is_none_or(|weights| weights.len() == bag.rows.len())
            }
        };
        source_is_sound && query.k <= RANK_MAX + 1 && !query.threshold.is_some_and(f32::is_nan)
    }

    /// Whether a kernel may read these rows.
    fn holds(&self, rows: &[Row]) -> bool {
        let shift = self.0.table.shift;
        let held = |row: u32| self.0.segments.get((row >> shift) as usize).map_or(0, |segment| segment.rows);
        rows.iter().all(|&Row(row)| row & ((1 << shift) - 1) < held(row))
    }

    pub(crate) fn table(&self) -> &Arc<Shared> {
        &self.0.table
    }

    pub(crate) fn live(&self) -> &Words {
        &self.0.live
    }

    pub(crate) fn version(&self) -> u64 {
        self.0.version
    }

    /// It changes whenever rows are renumbered.
    pub(crate) fn layout(&self) -> u64 {
        self.0.layout
    }

    /// The key of a row that the view holds, live or dead.
    pub(crate) fn key_at(&self, Row(row): Row) -> Option<RowKey> {
        let shift = self.0.table.shift;
        let (segment, place) = (self.0.segments.get((row >> shift) as usize)?, row & ((1 << shift) - 1));
        (place < segment.rows).then(|| RowKey(segment.key(place)))
    }

    /// How many rows it holds from this one on, live or dead.
    pub(crate) fn rows_from(&self, row: u32) -> u32 {
        let shift = self.0.table.shift;
        let later = self.0.segments.iter().skip((row >> shift) as usize);
        later.map(|segment| segment.rows).sum::<u32>().saturating_sub(row & ((1 << shift) - 1))
    }

    /// Whether rows have the same numbers in both, so that one scan of the newer can serve both.
    pub(crate) fn shares_layout(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.table, &other.0.table) && self.0.layout == other.0.layout
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = (SegmentId, u32)> {
        self.0.segments.iter().map(|segment| (segment.memory.id, segment.rows))
    }

    pub(crate) fn has_split_rows(&self) -> bool {
        self.0.segments.iter().any(|segment| segment.memory.is_split())
    }

    pub(crate) fn tiles(&self) -> u32 {
        let end = |last: &Segment| ((self.0.segments.len() as u32 - 1) << self.0.table.shift) + last.rows;
        self.0.segments.last().map_or(0, end).div_ceil(TILE_ROWS)
    }
}
