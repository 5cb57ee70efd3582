//! Which rows of a block each query may find. Masks are evaluated only on the blocks that are read.
//!
//! Testing a row's label can take longer than multiplying its code. So a scan tests a broad filter late, on the rows that
//! reach the threshold, and finds the rows of a short list of labels beforehand.

use std::ops::Range;

use truenear_core::{Label, Predicate, Words};
use truenear_device::{Batch, Mask, Rows};

use super::SORTING_WORK;
use super::listed::{RowsByLabel, required_list};
use crate::Cpu;
use crate::codes::kernel::BLOCK_ROWS;
use crate::threads::Threads;

/// A list of labels this short is as quick to search as a bitmap.
const LISTED_MAX: usize = 8;
/// The bitmaps that one batch makes of longer lists.
const BITMAP_BYTES_MAX: usize = 64 << 20;
/// A list is short if it has no more than one label for this many rows.
const ROWS_A_LISTED: usize = 32;
/// The labels in all of one batch's short lists.
const LISTED_IN_BATCH_MAX: usize = 1 << 22;
/// The blocks on which a filter is tried, to see how broad it is.
const SAMPLED_BLOCKS: usize = 32;

/// A mask, in the form that is quickest to evaluate.
pub(super) struct PreparedMask<'a> {
    live: &'a Words,
    excluded: RowList,
    /// No other row passes the filter.
    listed: Option<RowList>,
    filter: Option<Predicate>,
    /// Whether the filter is left to [`Allowed::confirm`].
    is_late: bool,
}

impl<'a> PreparedMask<'a> {
    pub fn all(threads: &Threads, batch: &'a Batch) -> Vec<Self> {
        threads.map(&batch.masks, work(batch), |mask| Self::new(mask, batch, None))
    }

    /// The same, for a scan of these rows that confirms each row before it takes it.
    pub fn for_scan(cpu: &Cpu, rows: &Rows<Cpu>, batch: &'a Batch) -> Vec<Self> {
        // The pass that finds the listed rows reads every label, which a search of a few cells would not.
        let mut room =
            if batch.size.read_share * batch.masks.len() as f32 > 0.25 { LISTED_IN_BATCH_MAX } else { 0 };
        let short_list = |mask: &Mask<'a>| {
            let list = required_list(mask.filter?)
                .filter(|it| it.len() * ROWS_A_LISTED <= batch.live_count as usize)?;
            room = room.checked_sub(list.len())?;
            Some(list)
        };
        let lists: Vec<_> = batch.masks.iter().map(short_list).collect();
        let by_label = RowsByLabel::new(cpu, rows, &Vec::from_iter(lists.iter().copied().flatten()));
        let sample =
            if batch.masks.iter().any(|mask| mask.filter.is_some()) { sample(rows) } else { Vec::new() };
        // The longer the codes, the more a filter saves by ruling blocks out unread.
        let least_share = (rows.field.dimension as f32 / 4096.0).clamp(1.0 / 128.0, 1.0 / 8.0);
        cpu.threads.map(batch.masks.iter().zip(lists), work(batch), |(mask, list)| {
            let mask = Self::new(mask, batch, list.map(|list| RowList::new(by_label.rows(list))));
            let is_broad = |filter: &Predicate| {
                let passing: u32 = sample.iter().map(|labels| filter.passing(labels, !0).count_ones()).sum();
                passing as f32 > least_share * (sample.len() * BLOCK_ROWS) as f32
            };
            Self { is_late: list.is_none() && mask.filter.as_ref().is_some_and(is_broad), ..mask }
        })
    }

    fn new(mask: &Mask<'a>, batch: &Batch, listed: Option<RowList>) -> Self {
        let (searches, mut room) =
            (if listed.is_some() { 0 } else { rows_read(batch) }, BITMAP_BYTES_MAX / batch.masks.len());
        let is_whole = listed.is_some() && matches!(mask.filter, Some(Predicate::Labels(_)));
        let filter =
            mask.filter.filter(|_| !is_whole).map(|filter| with_bitmaps(filter, searches, &mut room));
        let excluded = RowList::new(bytemuck::cast_slice(mask.exclude).to_vec());
        Self { live: mask.live, excluded, listed, filter, is_late: false }
    }
}

fn rows_read(batch: &Batch) -> usize {
    (batch.live_count as f32 * batch.size.read_share) as usize
}

fn work(batch: &Batch) -> usize {
    let work =
        |mask: &Mask| mask.exclude.len() * SORTING_WORK + mask.filter.map_or(0, |_| rows_read(batch) / 8);
    batch.masks.iter().map(work).sum()
}

/// The labels of some full blocks, evenly spread.
fn sample<'a>(rows: &Rows<'a, Cpu>) -> Vec<&'a [Label; BLOCK_ROWS]> {
    let blocks = |count: u32| count as usize / BLOCK_ROWS;
    let stride = rows.segments.iter().map(|&(_, count)| blocks(count)).sum::<usize>() / SAMPLED_BLOCKS + 1;
    let of_segment = rows.segments.iter().flat_map(|&(segment, count)| {
        (0..blocks(count)).step_by(stride).filter_map(move |block| Some(segment.block(block)?.labels))
    });
    of_segment.collect()
}

/// The same test, with a bitmap in place of each list of labels that would be searched more often than it is long.
fn with_bitmaps(test: &Predicate, searches: usize, room_bytes: &mut usize) -> Predicate {
    let mut each =
        |parts: &[Predicate]| parts.iter().map(|part| with_bitmaps(part, searches, room_bytes)).collect();
    match test {
        Predicate::All(parts) => Predicate::All(each(parts)),
        Predicate::Any(parts) => Predicate::Any(each(parts)),
        Predicate::AtLeast { count, of } => Predicate::AtLeast { count: *count, of: each(of) },
        Predicate::Not(inner) => Predicate::Not(Box::new(with_bitmaps(inner, searches, room_bytes))),
        Predicate::Shared(inner) => with_bitmaps(inner, searches, room_bytes),
        Predicate::Labels(labels) if (LISTED_MAX + 1..searches).contains(&labels.len()) => {
            let Some(left) = room_bytes.checked_sub(labels[labels.len() - 1] as usize / 8) else {
                return test.clone();
            };
            let mut bits = Words::default();
            labels.iter().for_each(|&label| bits.set_bit(label as usize, true));
            *room_bytes = left;
            Predicate::Bit(bits)
        }
        _ => test.clone(),
    }
}

/// Each block that has any of some rows, ascending, with their bits.
struct RowList(Vec<(u32, u32)>);

impl RowList {
    fn new(mut rows: Vec<u32>) -> Self {
        rows.sort_unstable();
        let word = |rows: &[u32]| (rows[0] / 32, rows.iter().fold(0, |bits, row| bits | 1 << (row % 32)));
        Self(rows.chunk_by(|a, b| a / 32 == b / 32).map(word).collect())
    }

    /// The first block from this one on that has rows, and those.
    fn next(&self, block: u32) -> (u32, u32) {
        self.0.get(self.0.partition_point(|&(other, _)| other < block)).copied().unwrap_or((u32::MAX, 0))
    }

    fn word(&self, block: u32) -> u32 {
        Some(self.next(block)).filter(|next| next.0 == block).map_or(0, |next| next.1)
    }
}

/// One thread's view of a batch's masks.
pub(super) struct Allowed<'a> {
    masks: &'a [PreparedMask<'a>],
    /// For each mask, the blocks on which it was last evaluated, and its rows in each of them.
    latest: Vec<(Range<u32>, u32)>,
}

impl<'a> Allowed<'a> {
    pub fn new(masks: &'a [PreparedMask<'a>]) -> Self {
        Self { masks, latest: vec![(0..0, 0); masks.len()] }
    }

    #[inline(always)]
    pub fn rows(&mut self, at: usize, block: u32, labels: &[Label; BLOCK_ROWS]) -> u32 {
        if !self.latest[at].0.contains(&block) {
            let mask = &self.masks[at];
            self.latest[at] = match mask.listed.as_ref().map_or((block, !0), |listed| listed.next(block)) {
                (next, _) if next > block => (block..next, 0),
                (_, listed) => {
                    let bits = listed & mask.live.word(block as usize) & !mask.excluded.word(block);
                    let filter = mask.filter.as_ref().filter(|_| !mask.is_late);
                    (block..block + 1, filter.map_or(bits, |filter| filter.passing(labels, bits)))
                }
            };
        }
        self.latest[at].1
    }

    /// Those of a block's `rows` that also pass a late filter.
    #[inline(always)]
    pub fn confirm(&self, mask: Option<usize>, labels: &[Label; BLOCK_ROWS], rows: u32) -> u32 {
        let late = mask.map(|at| &self.masks[at]).filter(|mask| mask.is_late);
        late.and_then(|mask| mask.filter.as_ref()).map_or(rows, |filter| filter.passing(labels, rows))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn lists_become_bitmaps_while_there_is_room_and_pass_the_same_labels() {
        let every = |stride| Predicate::Labels((0..8000).step_by(stride).collect());
        let some = Predicate::AtLeast { count: 2, of: vec![every(2), every(5), every(2000)] };
        let test =
            Predicate::All(vec![Predicate::Not(Box::new(every(3))), Predicate::Shared(Arc::new(some))]);
        let prepared = |searches, mut room| with_bitmaps(&test, searches, &mut room);
        let costs = [(100, 9000), (9000, 0), (9000, 1000), (9000, 9000)].map(|(searches, room)| {
            let prepared = prepared(searches, room);
            assert!((0..9000).all(|label| prepared.passes(label) == test.passes(label)));
            prepared.cost()
        });
        assert!(costs[..2] == [test.cost(); 2] && costs[1] > costs[2] && costs[2] > costs[3], "{costs:?}");
    }
}
