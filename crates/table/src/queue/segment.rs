//! Rows in one allocation, and the [positions](super::positions) that name them.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use truenear_core::Words;

use super::{Allocation, Lengths, Sealed};

/// A row's write ordinal, which names it for life and breaks ties. A field's keys start at 1 and ascend in the order of
/// writing, whichever device or tier has the row. So the default names no row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey(pub u64);

/// Its keys are its rows' positions, and ascend. Rows that a compaction kept list theirs; rows appended since are numbered on from one.
///
/// In a field of multivectors a key names a point, which is several rows. Elsewhere a point is one row.
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub memory: Arc<Allocation>,
    pub rows: u32,
    pub points: u32,
    /// The rows of its live points.
    pub live: u32,
    /// Where each multivector's rows end.
    ends: Option<Words>,
    /// A sealed segment takes no more rows.
    pub sealed: Option<Arc<Sealed>>,
    first_key: u64,
    kept: Arc<KeptKeys>,
    run_key: u64,
}

/// Ascending keys, and where each bucket of `2^shift` key values starts among them.
#[derive(Debug)]
pub(super) struct KeptKeys {
    keys: Vec<u64>,
    starts: Vec<u32>,
    shift: u32,
}

impl KeptKeys {
    /// Buckets hold about eight keys, so that a search touches one or two cache lines.
    pub fn new(keys: Vec<u64>) -> Self {
        let (first, last) = (keys.first().copied().unwrap_or(0), keys.last().copied().unwrap_or(0));
        let shift = ((last - first) / (keys.len() as u64 / 8 + 1) + 1).next_power_of_two().ilog2();
        let mut starts = Vec::new();
        for (at, key) in keys.iter().enumerate() {
            starts.resize(((key - first) >> shift) as usize + 1, at as u32);
        }
        starts.push(keys.len() as u32);
        Self { keys, starts, shift }
    }

    pub fn iter(&self) -> impl Iterator<Item = &u64> {
        self.keys.iter()
    }

    #[inline]
    pub fn place(&self, key: u64) -> Option<usize> {
        let bucket = (key.checked_sub(*self.keys.first()?)? >> self.shift) as usize;
        let (start, end) = (*self.starts.get(bucket)? as usize, *self.starts.get(bucket + 1)? as usize);
        Some(start + self.keys[start..end].binary_search(&key).ok()?)
    }
}

impl Segment {
    pub fn new(memory: Arc<Allocation>) -> Self {
        Self::with_keys(memory, Vec::new(), &Lengths::Ones(0))
    }

    pub fn with_keys(memory: Arc<Allocation>, keys: Vec<u64>, lengths: &Lengths) -> Self {
        let mut segment = Self {
            ends: memory.table.field.multi.then(Words::default),
            memory,
            rows: 0,
            points: 0,
            live: 0,
            sealed: None,
            first_key: keys.first().copied().unwrap_or_default(),
            kept: Arc::new(KeptKeys::new(keys)),
            run_key: u64::MAX,
        };
        segment.count_in(lengths);
        segment
    }

    pub fn capacity(&self) -> u32 {
        self.memory.capacity
    }

    pub fn room(&self) -> u32 {
        if self.sealed.is_some() { 0 } else { self.capacity() - self.rows }
    }

    /// Records more points, with keys from `key` on.
    pub fn extend(&mut self, key: u64, lengths: &Lengths) {
        if self.points == 0 {
            self.first_key = key;
        }
        // The keys in between went to other tables.
        if self.points as usize > self.kept.keys.len() && self.key(self.points) != key {
            self.kept = Arc::new(KeptKeys::new((0..self.points).map(|point| self.key(point)).collect()));
        }
        if self.points as usize == self.kept.keys.len() {
            self.run_key = key;
        }
        self.count_in(lengths);
    }

    fn count_in(&mut self, lengths: &Lengths) {
        if let Some(ends) = &mut self.ends {
            let mut end = self.rows;
            for (point, length) in (self.points as usize..).zip(lengths.iter()) {
                end += length;
                ends.set(point, end);
            }
        }
        let rows = lengths.rows() as u32;
        self.points += lengths.points() as u32;
        self.rows += rows;
        self.live += rows;
    }

    #[inline]
    pub fn rows_of(&self, point: u32) -> Range<u32> {
        let Some(ends) = &self.ends else { return point..point + 1 };
        point.checked_sub(1).map_or(0, |before| ends.word(before as usize))..ends.word(point as usize)
    }

    /// The rows of the point that has this one.
    pub fn rows_around(&self, row: u32) -> Range<u32> {
        let Some(ends) = &self.ends else { return row..row + 1 };
        let (mut low, mut high) = (0, self.points - 1);
        while low < high {
            let middle = low.midpoint(high);
            if ends.word(middle as usize) <= row { low = middle + 1 } else { high = middle }
        }
        self.rows_of(low)
    }

    /// From the first point's to the last one's. It must have some.
    pub fn positions(&self) -> RangeInclusive<u64> {
        self.first_key..=self.key(self.points - 1)
    }

    /// Equal for segments that compaction may merge.
    pub fn run(&self) -> Option<u64> {
        self.sealed.as_ref().map(|sealed| sealed.run)
    }

    pub fn is_by_tenant(&self) -> bool {
        self.sealed.as_ref().is_some_and(|sealed| sealed.partition.is_none())
    }

    pub fn key(&self, point: u32) -> u64 {
        let in_run = || self.run_key + (point as usize - self.kept.keys.len()) as u64;
        self.kept.keys.get(point as usize).copied().unwrap_or_else(in_run)
    }

    /// The first row of the point with this key.
    #[inline]
    fn offset(&self, key: u64) -> Option<u32> {
        let offset = match key.checked_sub(self.run_key) {
            Some(along) => along.checked_add(self.kept.keys.len() as u64)?,
            None => self.kept.place(key)? as u64,
        };
        (offset < u64::from(self.points)).then(|| self.rows_of(offset as u32).start)
    }
}

/// The row at this position in `segments`, none of which is empty. It may be dead.
#[inline]
pub(crate) fn find_row(segments: &[Segment], shift: u32, position: u64) -> Option<u32> {
    let at = segments.partition_point(|segment| segment.first_key <= position).checked_sub(1)?;
    Some((at as u32) << shift | segments[at].offset(position)?)
}
