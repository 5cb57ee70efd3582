//! Chooses the searches whose queries read only ranges of their own, and so can share a batch with any table's.

use std::ops::Range;
use std::sync::Arc;

use truenear_device::{Row, code_bytes};

use super::RowSet;
use crate::search::{Query, Search};

/// A tenant with more than one part in this many of a table's rows is searched by a scan of the table.
const TENANT_PARTS_MIN: usize = 4;
/// A scan of a whole table on a card costs about as much again for each this many queries.
const QUERIES_A_SCAN: usize = 16;
/// A request on a small table reads no more bytes of codes than this, over all its queries.
const SMALL_BYTES_MAX: usize = 16 << 20;
/// Nor does it have more queries, or exclude more rows in one.
const SMALL_QUERIES_MAX: usize = 16;
const SMALL_EXCLUDED_MAX: usize = 256;
/// Bounds the memory of one request's ranges.
const RANGES_MAX: usize = 1 << 20;

/// The rows that one query reads.
#[derive(Debug)]
pub(crate) struct RowRanges {
    /// They ascend, and each lies in one segment and has a row.
    pub ranges: Vec<Range<u32>>,
    pub rows: usize,
}

/// What each query of a search reads, if it runs in a ranged batch.
#[derive(Debug)]
pub(crate) struct SearchRanges {
    pub by_query: Vec<Arc<RowRanges>>,
    /// Whether they are all of a small table. Such a search may just as well share a scan of that table.
    pub is_whole: bool,
}

impl RowSet {
    pub(crate) fn ranges_for(&self, search: &Search) -> Option<SearchRanges> {
        let (backend, queries) = (&self.table.queue.backend, &search.queries[..]);
        let limits = backend.ranged_limits.filter(|_| !self.is_centred() && !self.field().multi)?;
        let held = || self.segments.iter().map(|segment| segment.rows as usize).sum::<usize>();
        let is_small = backend.joins_small_tables
            && queries.len() <= SMALL_QUERIES_MAX
            && queries.len() * self.live_rows() as usize * code_bytes(&self.field()) <= SMALL_BYTES_MAX
            && queries.iter().all(|query| query.exclude_bytes() <= SMALL_EXCLUDED_MAX * size_of::<Row>())
            && search.probing.is_none()
            && !self.has_split_rows();
        let of_tenants = || {
            let rows_max = (self.live_rows() as usize / TENANT_PARTS_MIN).min(limits.rows_max as usize);
            let by_query =
                self.each(queries, rows_max, |query| self.tenant_ranges(query.filter.as_deref()?))?;
            // The CPU reads the rows once for all the queries that have the same ranges, and a card once for each.
            let read: usize = by_query.iter().map(|own| own.rows).sum();
            let pays = !backend.is_asynchronous || read <= held() * (1 + queries.len() / QUERIES_A_SCAN);
            pays.then_some(SearchRanges { by_query, is_whole: false })
        };
        let of_whole = || {
            let all = |_: &Query| Some((0..self.segments.len()).map(|at| self.rows_of(at)).collect());
            Some(SearchRanges {
                by_query: self.each(queries, limits.rows_max as usize, all)?,
                is_whole: true,
            })
        };
        if (!is_small && self.tenants.is_none())
            || queries.is_empty()
            || queries.iter().any(|query| query.k.min(self.live_rows()) > limits.k_max)
        {
            return None;
        }
        of_tenants().or_else(|| is_small.then(of_whole)?)
    }

    /// `None` unless `find` has ranges for every query, with at most `rows_max` rows.
    fn each(
        &self,
        queries: &[Query],
        rows_max: usize,
        find: impl Fn(&Query) -> Option<Vec<Range<u32>>>,
    ) -> Option<Vec<Arc<RowRanges>>> {
        let key = |query: &Query| (query.filter_address(), query.exclude.as_ref().map(|rows| rows.as_ptr()));
        let (mut by_query, mut room) = (Vec::new(), RANGES_MAX);
        for alike in queries.chunk_by(|a, b| key(a) == key(b)) {
            let found = find(&alike[0])?;
            room = room.checked_sub(found.len())?;
            let own =
                RowRanges::new(found, self.table.shift, alike[0].exclude.as_deref().unwrap_or_default());
            if own.rows > rows_max {
                return None;
            }
            by_query.resize(by_query.len() + alike.len(), Arc::new(own));
        }
        Some(by_query)
    }
}

impl RowRanges {
    /// The rows of `found`, less the excluded ones. A segment has `2^shift` row numbers.
    fn new(mut found: Vec<Range<u32>>, shift: u32, excluded: &[Row]) -> Self {
        found.sort_unstable_by_key(|range| range.start);
        found.dedup_by(|next, last| {
            let joins = next.start <= last.end && next.start >> shift == last.start >> shift;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        if !excluded.is_empty() {
            found = without(&found, excluded);
        }
        Self { rows: found.iter().map(Range::len).sum(), ranges: found }
    }
}

fn without(ranges: &[Range<u32>], excluded: &[Row]) -> Vec<Range<u32>> {
    let is_inside = |row: &u32| {
        ranges.get(ranges.partition_point(|it| it.end <= *row)).is_some_and(|it| it.contains(row))
    };
    let mut cuts: Vec<u32> = excluded.iter().map(|row| row.0).filter(is_inside).collect();
    cuts.sort_unstable();
    let (mut cuts, mut left) = (cuts.into_iter().peekable(), Vec::new());
    for Range { mut start, end } in ranges.iter().cloned() {
        while let Some(cut) = cuts.next_if(|&cut| cut < end) {
            left.push(start..cut);
            start = cut + 1;
        }
        left.push(start..end);
    }
    left.retain(|range| !range.is_empty());
    left
}
