//! A segment's narrow codes. Each level has an array of its own, so that a scan of the first reads one run of memory.

use std::ops::Range;

use truenear_device::{
    Axes, BatchSize, FIRST_WIDTH, KeptRows, Lease, NarrowCodes, PassCosts, PassCounts, Purpose, Result,
};

use super::pages::Pages;
use super::segment::{Segment, steps};
use crate::codes::kernel::{BLOCK_ROWS, BlockTerms, Quad, Step};
use crate::codes::narrow::{Projector, level_steps};
use crate::{Cpu, JobSlot};

pub(crate) struct Narrow {
    width: u32,
    codes: Pages<Step>,
    pub terms: Pages<BlockTerms>,
    _lease: Lease,
}

impl Narrow {
    fn new(cpu: &Cpu, blocks: usize, axes: &Axes) -> Result<Self> {
        let bytes = (blocks * BLOCK_ROWS * axes.row_bytes()) as u64;
        let (_lease, refusal) = (cpu.ledger.lease(bytes, Purpose::Search)?, cpu.ledger.exhausted(bytes));
        let codes = Pages::zeroed(blocks * axes.width as usize / size_of::<Quad>());
        let (codes, terms) = codes.zip(Pages::zeroed(blocks)).ok_or(refusal)?;
        Ok(Self { width: axes.width, codes, terms, _lease })
    }

    fn place(&self, block: usize, level: &Range<usize>) -> Range<usize> {
        let start = level.start * self.terms.len() + block * level.len();
        start..start + level.len()
    }

    /// A block's part of the level that has these steps.
    #[inline]
    pub fn level(&self, block: usize, level: &Range<usize>) -> &[Step] {
        &self.codes[self.place(block, level)]
    }
}

impl NarrowCodes<Cpu> for Cpu {
    fn project(&mut self, segment: &mut Segment, rows: Range<u32>, axes: &Axes) -> Result<()> {
        let kept = segment.narrow.take().filter(|narrow| narrow.width == axes.width);
        let mut narrow = kept.map_or_else(|| Narrow::new(self, segment.blocks(), axes), Ok)?;
        let blocks = rows.start as usize / BLOCK_ROWS..(rows.end as usize).div_ceil(BLOCK_ROWS);
        let (projector, kernel) = (Projector::new(axes, self.kernel), self.kernel);
        let work = blocks.len() * BLOCK_ROWS * steps(&segment.field) * axes.width as usize;
        let projected = self.threads.map(blocks.clone(), work, |block| {
            let block = segment.block(block).expect("the segment has these rows");
            kernel.vectorised(
                #[inline(always)]
                || projector.project(block.codes, block.terms),
            )
        });
        for (block, (code, terms)) in blocks.zip(projected) {
            narrow.terms[block] = terms;
            for level in level_steps(axes.width) {
                let place = narrow.place(block, &level);
                narrow.codes[place].copy_from_slice(&code[level]);
            }
        }
        segment.narrow = Some(narrow);
        Ok(())
    }

    fn free_narrow(&mut self, segment: &mut Segment) {
        segment.narrow = None;
    }

    fn pass_counts(&self, slot: &JobSlot) -> Option<PassCounts> {
        Some(slot.pass_counts)
    }

    fn kept_rows(&self, slot: &JobSlot) -> Option<KeptRows> {
        Some(KeptRows { rows: slot.kept_rows, is_estimated: false })
    }

    fn pass_costs(&self, size: &BatchSize) -> PassCosts {
        PassCosts {
            is_by_levels: true,
            balanced_queries: 27.0,
            epilogue_bytes: 40.0,
            launch_bytes: 0.0,
            // A candidate has a level of its block read, which others in a large batch mostly need too.
            candidate_bytes: (2500.0 / (size.queries as f32).sqrt()).max(160.0),
            scattering: 1.0,
            plain_share: 1.0,
            read_share: size.read_share,
            least_width: FIRST_WIDTH,
        }
    }
}
