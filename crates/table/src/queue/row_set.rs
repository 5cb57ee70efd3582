//! The rows that one version of a table has, as the worker needs them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use truenear_core::{DenseField, Words};
use truenear_device::{Axes, Cells, Centre, Points, Row, TILE_ROWS};

use super::{Coding, Partition, Positions, Queue, RowKey, Sealed, Segment, Tenants, find_row};
use crate::stats::{Placed, Tier};

/// What a table and all its views have in common.
#[derive(Debug)]
pub(crate) struct TableState {
    /// The worker that holds and scans the rows.
    pub queue: Arc<Queue>,
    pub field: DenseField,
    /// A full segment has `2^shift` rows.
    pub shift: u32,
    /// Not part of a view: codes are only a cache, and any centre gives the same results.
    pub centre: Mutex<Arc<Centre>>,
    pub axes: Arc<AxesState>,
    pub usage: Arc<Usage>,
    /// Whether the CPU has these rows because a card has no room for them.
    pub is_overflow: bool,
}

impl TableState {
    /// Whether the rows that it seals on this partition are coded on their centroids.
    pub fn centres(&self, partition: &Partition) -> bool {
        partition.is_centred && self.queue.backend.centres_cells
    }

    pub fn is_centred(&self, sealed: &Sealed) -> bool {
        sealed.partition.as_ref().is_some_and(|partition| self.centres(partition))
    }

    pub fn coding(&self, sealed: Option<&Arc<Sealed>>) -> Coding {
        sealed.filter(|it| self.is_centred(it)).cloned().map_or(Coding::Plain, Coding::Centred)
    }
}

/// The axes of a table's first pass. Like the centre, they are no part of a view.
#[derive(Debug, Default)]
pub(crate) struct AxesState {
    pub current: Mutex<Option<TrainedAxes>>,
    /// Rows written since the axes were last checked.
    pub appended: AtomicU64,
    pub is_training: AtomicBool,
}

impl AxesState {
    pub fn get(&self) -> Option<Arc<Axes>> {
        self.current.lock().as_ref().map(|trained| trained.axes.clone())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TrainedAxes {
    pub axes: Arc<Axes>,
    /// The axes as they were found, and the share of a sample that they then left out, by which drift is measured.
    pub rows: Arc<[f32]>,
    pub tail_share: f32,
}

/// One immutable version of a table's rows.
#[derive(Debug)]
pub struct RowSet {
    pub(crate) table: Arc<TableState>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) positions: Positions,
    /// Counts the changes to `positions`.
    pub(crate) arrangement: u64,
    /// What its rows should be sealed on, and where those are that have been.
    pub(crate) partition: Option<Arc<Partition>>,
    pub(crate) cells: Option<Cells>,
    pub(crate) tenants: Option<Tenants>,
    /// Only for a field of multivectors.
    pub(crate) points: Option<Points>,
    /// Its segments by run, once a tenant's search has needed them.
    pub(crate) runs: OnceLock<Vec<Range<usize>>>,
    /// Exceeds the key of every row.
    pub(crate) next_key: u64,
    pub(crate) live: Words,
    pub(crate) live_count: u32,
    /// Counts the table's changes.
    pub(crate) version: u64,
    /// Equal only for versions of one table in which rows have the same numbers, so that one scan can serve both.
    pub(crate) layout: u64,
}

impl RowSet {
    #[inline]
    pub fn field(&self) -> DenseField {
        self.table.field
    }

    /// A multivector counts once.
    #[inline]
    pub fn live_rows(&self) -> u32 {
        self.live_count
    }

    /// Each tier that has live rows.
    pub fn placement(&self) -> Vec<Placed> {
        let device = self.table.queue.backend.info.id;
        let mut tiers =
            Tier::ALL.map(|tier| Placed { device, tier, rows: 0, device_bytes: 0, host_bytes: 0 });
        for segment in &self.segments {
            let (tier, [device_bytes, host_bytes]) = segment.memory.placement();
            let placed = &mut tiers[tier as usize];
            placed.rows += u64::from(segment.live);
            placed.device_bytes += device_bytes;
            placed.host_bytes += host_bytes;
        }
        tiers.into_iter().filter(|placed| placed.rows > 0).collect()
    }

    /// Where the row with this key is, if it is live. A multivector's first row stands for it.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        let row = find_row(&self.segments, self.table.shift, self.positions.of(key)?)?;
        self.live.bit(row as usize).then_some(Row(row))
    }

    /// All the rows of the point that has this one, which it must hold.
    pub fn rows_of_point(&self, row: Row) -> impl ExactSizeIterator<Item = Row> + use<> {
        let (segment, place) = self.locate(row).expect("the view holds the row");
        segment.rows_around(place).map(move |own| Row(row.0 - place + own))
    }

    /// Its multivectors, live or dead.
    pub(crate) fn point_count(&self) -> u32 {
        self.points.as_ref().map_or(0, |points| points.count)
    }

    /// The rows that a scan of it reads.
    pub(crate) fn scanned_rows(&self) -> u32 {
        self.points.as_ref().map_or(self.live_count, |points| points.rows)
    }

    /// The segment and the place there of a row that it holds, live or dead.
    fn locate(&self, Row(row): Row) -> Option<(&Segment, u32)> {
        let (segment, place) =
            (self.segments.get((row >> self.table.shift) as usize)?, row & ((1 << self.table.shift) - 1));
        (place < segment.rows).then_some((segment, place))
    }

    /// Whether a kernel may read these rows.
    pub(crate) fn holds(&self, rows: &[Row]) -> bool {
        rows.iter().all(|&row| self.locate(row).is_some())
    }

    pub(crate) fn position_at(&self, row: Row) -> u64 {
        self.locate(row).map(|(segment, place)| segment.key(place)).expect("the view holds the row")
    }

    /// The segment's cells, if it is sealed on the current partition or tenants.
    pub(crate) fn current<'a>(&self, segment: &'a Segment) -> Option<&'a Sealed> {
        segment.sealed.as_deref().filter(|it| it.suits(self.partition.as_ref(), self.tenants.is_some()))
    }

    /// The cell of a row that is sealed on the current partition.
    pub(crate) fn cell_of(&self, row: Row) -> Option<u32> {
        self.locate(row).and_then(|(segment, place)| Some(self.current(segment)?.cell_of(place)))
    }

    /// The cells that searches go by.
    pub(crate) fn searched_cells(&self) -> Option<&Cells> {
        self.cells.as_ref().filter(|_| self.table.queue.backend.reads_cells)
    }

    pub(crate) fn is_centred(&self) -> bool {
        self.cells.as_ref().is_some_and(|cells| cells.is_centred)
    }

    /// The live rows that have these ranks among the live ones. The ranks must ascend.
    pub(crate) fn nth_live(&self, ranks: impl IntoIterator<Item = usize>) -> Vec<Row> {
        let (mut ranks, mut rows, mut seen) = (ranks.into_iter().peekable(), Vec::new(), 0);
        for (first, &word) in (0..).step_by(32).zip(self.live.iter()) {
            let before = seen;
            seen += word.count_ones() as usize;
            while let Some(rank) = ranks.next_if(|&rank| rank < seen) {
                let left = (before..rank).fold(word, |left, _| left & (left - 1));
                rows.push(Row(first + left.trailing_zeros()));
            }
        }
        rows
    }

    pub(crate) fn has_split_rows(&self) -> bool {
        self.segments.iter().any(|segment| segment.memory.is_split())
    }

    pub(crate) fn tiles(&self) -> u32 {
        let end = |last: &Segment| ((self.segments.len() as u32 - 1) << self.table.shift) + last.rows;
        self.segments.last().map_or(0, end).div_ceil(TILE_ROWS)
    }
}

/// How a field has been read.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    /// When it was last searched or pooled.
    last: AtomicU64,
    /// Whether any search has asked for a recall.
    pub wants_recall: AtomicBool,
}

impl Usage {
    /// Microseconds, from 1.
    fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_micros() as u64 + 1
    }

    pub fn touch(&self) {
        self.last.store(Self::now(), Ordering::Relaxed);
    }

    /// Greater for a later use, and zero for none.
    pub fn last(&self) -> u64 {
        self.last.load(Ordering::Relaxed)
    }

    pub fn is_within(&self, time: Duration) -> bool {
        let last = self.last();
        last > 0 && Duration::from_micros(Self::now().saturating_sub(last)) < time
    }
}
