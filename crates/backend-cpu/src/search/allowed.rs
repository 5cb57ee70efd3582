//! Which rows of a block each query may find. Masks are evaluated only on the blocks that are read.

use truenear_core::Label;
use truenear_device::Batch;

use super::SORTING_WORK;
use crate::codes::kernel::BLOCK_ROWS;
use crate::threads::Threads;

/// Rows to leave out: each block that has any, ascending, with their bits.
pub(super) struct Exclusion(Vec<(u32, u32)>);

impl Exclusion {
    /// One for each mask.
    pub fn of_masks(threads: &Threads, batch: &Batch) -> Vec<Self> {
        let lists = batch.masks.iter().map(|mask| bytemuck::cast_slice(mask.exclude));
        let work = lists.clone().map(<[u32]>::len).sum::<usize>() * SORTING_WORK;
        threads.map(lists, work, Self::new)
    }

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
    batch: &'a Batch<'a>,
    excluded: &'a [Exclusion],
    /// For each mask, the block on which it was last evaluated, and its rows there.
    latest: Vec<(u32, u32)>,
}

impl<'a> Allowed<'a> {
    pub fn new(batch: &'a Batch<'a>, excluded: &'a [Exclusion]) -> Self {
        Self { batch, excluded, latest: vec![(u32::MAX, 0); excluded.len()] }
    }

    #[inline(always)]
    pub fn rows(&mut self, at: usize, block: u32, labels: &[Label; BLOCK_ROWS]) -> u32 {
        if self.latest[at].0 != block {
            let mask = &self.batch.masks[at];
            let bits = mask.live.word(block as usize) & !self.excluded[at].word(block);
            self.latest[at] = (block, mask.filter.map_or(bits, |filter| filter.passing(labels, bits)));
        }
        self.latest[at].1
    }
}
