//! Queues the kernels of a batch that reads lists. docs/ivf.md describes the steps.

use truenear_core::{DenseField, Words};

use super::plan::{GROUP_QUERIES, ProbePlan};
use crate::driver::{Function, Launch};
use crate::parcel::Parcel;
use crate::scratch::Scratch;
use crate::steps::Steps;
use crate::{Gpu, params};
use truenear_device::{Result, TILE_ROWS};

/// Blocks of `scan_lists` that one multiprocessor holds.
const SCAN_BLOCKS: u32 = 3;

/// What was packed for the lists of a batch.
pub(crate) struct PackedProbes(params::Probing);

impl<'a> ProbePlan<'a> {
    /// What the kernels read from mirrors.
    pub fn words(&self) -> [&'a Words; 2] {
        [&self.probes.lists.directory, &self.probes.lists.places]
    }
}

impl Gpu {
    pub(crate) fn pack_probes(
        &self,
        parcel: &mut Parcel,
        field: &DenseField,
        (plan, scratch): (&ProbePlan, &Scratch),
    ) -> Result<PackedProbes> {
        let (lists, base) = (plan.probes.lists, self.workspace.address() + scratch.lists);
        let (centroids, cabinet) = self.ivf.cabinets.get(&lists.storage)?.pack(parcel, &lists.storage, field);
        Ok(PackedProbes(params::Probing {
            search: params::Search::default(),
            centroids,
            cabinet,
            directory: self.mirrors.address(&lists.directory),
            places: self.mirrors.address(&lists.places),
            probes: parcel.put(&plan.probes.counts),
            readers: base + plan.room.readers,
            counts: base + plan.room.counts,
            starts: base + plan.room.starts,
            margins: base + plan.room.margins,
            tail_row: lists.tail_row,
            tail_tiles: plan.tail_tiles,
            sample_tiles: plan.sample_tiles,
            is_sample: 0,
        }))
    }

    pub(crate) fn run_probing(&self, job: &params::Probing, steps: &Steps) -> Result<()> {
        let (kernels, search, queries) = (&self.ivf.kernels, &job.search, job.search.queries);
        // SAFETY: the workspace and the parcel were sized for this plan, the lists' mirrors are in sync and name
        // only tiles of their cabinet and rows of this layout, and all the buffers wait for queued work when dropped.
        // Each grid below is the one that its kernel describes.
        let run = |kernel: Function, blocks, threads, job: &params::Probing| unsafe {
            self.compute.launch(kernel, Launch::new(blocks, threads), job)
        };
        // Pieces differ in cost, so a large batch has more blocks than run at once.
        let scan_blocks = [self.multiprocessors * SCAN_BLOCKS * queries.div_ceil(32).min(16), 1];
        let ranked = [(job.centroids.count + 1).div_ceil(TILE_ROWS), queries.div_ceil(GROUP_QUERIES)];

        self.run_prepare(search)?;
        run(kernels.rank_lists, ranked, TILE_ROWS, job)?;
        run(kernels.pick_lists, [queries, 1], if queries > self.multiprocessors { 256 } else { 1024 }, job)?;
        run(kernels.plan_lists, [2, 1], 1024, job)?;
        run(kernels.scan_lists, scan_blocks, TILE_ROWS, &params::Probing { is_sample: 1, ..*job })?;
        run(kernels.cut_lists, [queries, 1], 256, job)?;
        run(kernels.scan_lists, scan_blocks, TILE_ROWS, job)?;
        self.run_proof(search, steps, false)?;
        run(kernels.report_probing, [queries.div_ceil(128), 1], 128, job)
    }
}

impl PackedProbes {
    /// The list kernels read each query's code as one run.
    pub fn with(self, search: params::Search) -> params::Probing {
        params::Probing { search: params::Search { query_tile: 1, ..search }, ..self.0 }
    }
}
