//! Queues the kernels of a batch that reads lists. docs/internals/ivf.md describes the steps.

use truenear_core::{DenseField, Words};
use truenear_device::{Result, TILE_ROWS};

use super::list_plan::{GROUP_QUERIES, ProbePlan};
use super::scratch::Scratch;
use super::steps::Steps;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::kernels::params;
use crate::rows::lists::Indexes;

/// Blocks of `scan_lists` that one multiprocessor holds.
const SCAN_BLOCKS: u32 = 3;

impl<'a> ProbePlan<'a> {
    /// What the kernels read from mirrors.
    pub fn words(&self) -> [&'a Words; 2] {
        [&self.probes.lists.directory, &self.probes.lists.places]
    }

    /// The kernels' argument, all but its `search`.
    pub fn pack(
        &self,
        executor: &Executor,
        indexes: &Indexes,
        arguments: &mut ArgumentBuffer,
        field: &DenseField,
        scratch: &Scratch,
    ) -> Result<params::Probing> {
        let (lists, base) = (self.probes.lists, executor.workspace.address() + scratch.lists);
        let (centroids, storage) =
            indexes.memories.get(&lists.storage)?.pack(arguments, &lists.storage, field);
        Ok(params::Probing {
            search: params::Search::default(),
            centroids,
            storage,
            directory: executor.address(&lists.directory),
            places: executor.address(&lists.places),
            probes: arguments.put(&self.probes.counts),
            readers: base + self.scratch.readers,
            counts: base + self.scratch.counts,
            starts: base + self.scratch.starts,
            margins: base + self.scratch.margins,
            tail_row: lists.tail_row,
            tail_tiles: self.tail_tiles,
            sample_tiles: self.sample_tiles,
            is_sample: 0,
        })
    }
}

impl Steps<'_> {
    pub fn search_lists(&self, packed: params::Probing) -> Result<()> {
        let (Executor { kernels, stream, .. }, queries) = (self.executor, self.search.queries);
        let (job, multiprocessors) =
            (&params::Probing { search: self.search, ..packed }, self.executor.multiprocessors);
        // SAFETY: the workspace and the argument buffer were sized for this plan, the lists' mirrors are in sync and name
        // only tiles of their index and rows of this layout, and all the buffers wait for queued work when dropped.
        // Each grid below is the one that its kernel describes.
        let run = |kernel: Function, blocks, threads, job: &params::Probing| unsafe {
            stream.launch(kernel, Launch::new(blocks, threads), job)
        };
        // Pieces differ in cost, so a large batch has more blocks than run at once.
        let scan_blocks = [multiprocessors * SCAN_BLOCKS * queries.div_ceil(32).min(16), 1];
        let ranked = [(job.centroids.count + 1).div_ceil(TILE_ROWS), queries.div_ceil(GROUP_QUERIES)];

        self.prepare()?;
        run(kernels.rank_lists, ranked, TILE_ROWS, job)?;
        run(kernels.pick_lists, [queries, 1], if queries > multiprocessors { 256 } else { 1024 }, job)?;
        run(kernels.plan_lists, [2, 1], 1024, job)?;
        run(kernels.scan_lists, scan_blocks, TILE_ROWS, &params::Probing { is_sample: 1, ..*job })?;
        run(kernels.estimate_list_threshold, [queries, 1], 256, job)?;
        run(kernels.scan_lists, scan_blocks, TILE_ROWS, job)?;
        self.rescore(false)?;
        run(kernels.report_probing, [queries.div_ceil(128), 1], 128, job)
    }
}
