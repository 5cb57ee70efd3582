//! Which rows of a block each query may find. Masks are evaluated only on the blocks that are read.

use truenear_core::{Label, Predicate, Words};
use truenear_device::{Batch, Mask};

use super::SORTING_WORK;
use crate::codes::kernel::BLOCK_ROWS;
use crate::threads::Threads;

/// A list of labels this short is as quick to search as a bitmap.
const LISTED_MAX: usize = 8;
/// The bitmaps that one batch makes of longer lists.
const BITMAP_BYTES_MAX: usize = 64 << 20;

/// A mask, in the form that is quickest to evaluate.
pub(super) struct PreparedMask<'a> {
    live: &'a Words,
    excluded: Exclusion,
    filter: Option<Predicate>,
}

impl<'a> PreparedMask<'a> {
    pub fn all(threads: &Threads, batch: &'a Batch) -> Vec<Self> {
        let rows_read = (batch.live_count as f32 * batch.size.read_share) as usize;
        let work = |mask: &Mask| mask.exclude.len() * SORTING_WORK + mask.filter.map_or(0, |_| rows_read / 8);
        threads.map(&batch.masks, batch.masks.iter().map(work).sum(), |mask| {
            let mut room = BITMAP_BYTES_MAX / batch.masks.len();
            let filter = mask.filter.map(|filter| with_bitmaps(filter, rows_read, &mut room));
            Self { live: mask.live, excluded: Exclusion::new(bytemuck::cast_slice(mask.exclude)), filter }
        })
    }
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

/// Rows to leave out: each block that has any, ascending, with their bits.
struct Exclusion(Vec<(u32, u32)>);

impl Exclusion {
    fn new(rows: &[u32]) -> Self {
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        let word = |rows: &[u32]| (rows[0] / 32, rows.iter().fold(0, |bits, row| bits | 1 << (row % 32)));
        Self(rows.chunk_by(|a, b| a / 32 == b / 32).map(word).collect())
    }

    fn word(&self, block: u32) -> u32 {
        self.0.binary_search_by_key(&block, |&(block, _)| block).map_or(0, |at| self.0[at].1)
    }
}

/// One thread's view of a batch's masks.
pub(super) struct Allowed<'a> {
    masks: &'a [PreparedMask<'a>],
    /// For each mask, the block on which it was last evaluated, and its rows there.
    latest: Vec<(u32, u32)>,
}

impl<'a> Allowed<'a> {
    pub fn new(masks: &'a [PreparedMask<'a>]) -> Self {
        Self { masks, latest: vec![(u32::MAX, 0); masks.len()] }
    }

    #[inline(always)]
    pub fn rows(&mut self, at: usize, block: u32, labels: &[Label; BLOCK_ROWS]) -> u32 {
        if self.latest[at].0 != block {
            let mask = &self.masks[at];
            let bits = mask.live.word(block as usize) & !mask.excluded.word(block);
            self.latest[at] =
                (block, mask.filter.as_ref().map_or(bits, |filter| filter.passing(labels, bits)));
        }
        self.latest[at].1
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
