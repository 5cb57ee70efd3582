//! The rows that one version of a table has, as the worker needs them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use truenear_core::{DenseField, Words};
use truenear_device::{Axes, Centre, Row, TILE_ROWS};

use super::{Queue, RowKey, Segment, find_row};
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

    /// Where the row with this key is, if it is live.
    #[inline]
    pub fn row(&self, key: RowKey) -> Option<Row> {
        let row = find_row(&self.segments, self.table.shift, key)?;
        self.live.bit(row as usize).then_some(Row(row))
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

    pub(crate) fn key_at(&self, row: Row) -> Option<RowKey> {
        self.locate(row).map(|(segment, place)| RowKey(segment.key(place)))
    }

    /// How many rows it holds from this one on, live or dead.
    pub(crate) fn rows_from(&self, row: u32) -> u32 {
        let later = self.segments.iter().skip((row >> self.table.shift) as usize);
        later.map(|segment| segment.rows).sum::<u32>().saturating_sub(row & ((1 << self.table.shift) - 1))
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

/// When a field was last searched or pooled.
#[derive(Debug, Default)]
pub(crate) struct Usage(AtomicU64);

impl Usage {
    /// Microseconds, from 1.
    fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_micros() as u64 + 1
    }

    pub fn touch(&self) {
        self.0.store(Self::now(), Ordering::Relaxed);
    }

    /// Greater for a later use, and zero for none.
    pub fn last(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn is_within(&self, time: Duration) -> bool {
        let last = self.last();
        last > 0 && Duration::from_micros(Self::now().saturating_sub(last)) < time
    }
}
