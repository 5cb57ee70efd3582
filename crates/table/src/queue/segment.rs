//! Rows in one allocation, and the [positions](super::positions) that name them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Allocation, Sealed};

/// A row's write ordinal, which names it for life and breaks ties. A field's keys start at 1 and ascend in the order of
/// writing, whichever device or tier has the row. So the default names no row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey(pub u64);

/// Its keys are its rows' positions, and ascend. Rows that a compaction kept list theirs; rows appended since are numbered on from one.
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub memory: Arc<Allocation>,
    pub rows: u32,
    pub live: u32,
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
        Self::with_keys(memory, Vec::new())
    }

    pub fn with_keys(memory: Arc<Allocation>, keys: Vec<u64>) -> Self {
        let (rows, first_key) = (keys.len() as u32, keys.first().copied().unwrap_or_default());
        Self {
            memory,
            rows,
            live: rows,
            sealed: None,
            first_key,
            kept: Arc::new(KeptKeys::new(keys)),
            run_key: u64::MAX,
        }
    }

    pub fn capacity(&self) -> u32 {
        self.memory.capacity
    }

    pub fn room(&self) -> u32 {
        if self.sealed.is_some() { 0 } else { self.capacity() - self.rows }
    }

    /// Records `count` more rows, with keys from `key` on.
    pub fn extend(&mut self, key: u64, count: u32) {
        if self.rows == 0 {
            self.first_key = key;
        }
        // The keys in between went to other tables.
        if self.rows as usize > self.kept.keys.len() && self.key(self.rows) != key {
            self.kept = Arc::new(KeptKeys::new((0..self.rows).map(|row| self.key(row)).collect()));
        }
        if self.rows as usize == self.kept.keys.len() {
            self.run_key = key;
        }
        self.rows += count;
        self.live += count;
    }

    /// From the first row's to the last one's. It must have some.
    pub fn positions(&self) -> RangeInclusive<u64> {
        self.first_key..=self.key(self.rows - 1)
    }

    /// Equal for segments that compaction may merge.
    pub fn run(&self) -> Option<u64> {
        self.sealed.as_ref().map(|sealed| sealed.run)
    }

    pub fn is_by_tenant(&self) -> bool {
        self.sealed.as_ref().is_some_and(|sealed| sealed.partition.is_none())
    }

    pub fn key(&self, offset: u32) -> u64 {
        let in_run = || self.run_key + (offset as usize - self.kept.keys.len()) as u64;
        self.kept.keys.get(offset as usize).copied().unwrap_or_else(in_run)
    }

    #[inline]
    fn offset(&self, key: u64) -> Option<u32> {
        let offset = match key.checked_sub(self.run_key) {
            Some(along) => along.checked_add(self.kept.keys.len() as u64)?,
            None => self.kept.place(key)? as u64,
        };
        (offset < u64::from(self.rows)).then_some(offset as u32)
    }
}

/// The row at this position in `segments`, none of which is empty. It may be dead.
#[inline]
pub(crate) fn find_row(segments: &[Segment], shift: u32, position: u64) -> Option<u32> {
    let at = segments.partition_point(|segment| segment.first_key <= position).checked_sub(1)?;
    Some((at as u32) << shift | segments[at].offset(position)?)
}
