//! The kernels of a search, in order. docs/search.md describes them.

use truenear_device::{Result, TILE_ROWS};

use super::driver::{Function, Launch};
use super::slabs::Slab;
use super::{Gpu, params};

/// The most keys that one block sorts.
pub(super) const RUN_KEYS: u32 = 2048;
/// From `needs_scan` to `needs_rescan`, in `Signals` of `kernels/types.cuh`.
const RESCAN_SIGNAL_BYTES: u64 = 8;

/// What decides a batch's kernels, besides their argument.
#[derive(Default)]
pub(super) struct Steps<'a> {
    pub k_max: u32,
    /// Whether queries that overflow get a second scan.
    pub rescans: bool,
    pub slab: Option<Slab<'a>>,
    pub sketched: Option<params::SketchScan>,
    /// Whether some vectors lie in host memory.
    pub is_split: bool,
}

impl Gpu {
    /// More threads get through a list sooner, and fewer let more queries run at once.
    fn threads_for(&self, queries: u32, keys: u32) -> u32 {
        if keys > 4096 || queries <= self.multiprocessors { 1024 } else { 256 }
    }

    /// On a CUDA card this may only launch kernels, which are replayed.
    pub(super) fn run_steps(&self, search: &params::Search, steps: &Steps) -> Result<()> {
        let may_sieve = search.table.tiles * TILE_ROWS > search.direct_max;
        self.run_prepare(search)?;
        if may_sieve {
            self.run_scan(search, steps, true)?;
            let threads = self.threads_for(search.queries, search.sample_groups);
            self.run_step(search, self.kernels.guess_cut, [search.queries, 1], threads)?;
            match &steps.sketched {
                Some(job) => self.scan_sketches(job)?,
                None => self.run_scan(search, steps, false)?,
            }
            if steps.rescans {
                let threads = self.threads_for(search.queries, 8 * steps.k_max);
                self.run_step(search, self.kernels.tighten_cut, [search.queries, 1], threads)?;
                let signals = search.signals + RESCAN_SIGNAL_BYTES;
                self.run_scan(&params::Search { signals, ..*search }, steps, false)?;
            }
        }
        self.run_proof(search, steps, may_sieve)
    }

    pub(super) fn run_prepare(&self, search: &params::Search) -> Result<()> {
        self.run_step(search, self.kernels.prepare, [search.queries, 1], 256)
    }

    /// From the survivors to the hits.
    pub(super) fn run_proof(
        &self,
        search: &params::Search,
        steps: &Steps,
        may_fall_back: bool,
    ) -> Result<()> {
        let (kernels, queries, k_max) = (&self.kernels, search.queries, steps.k_max);
        let run = |kernel, blocks, threads| self.run_step(search, kernel, blocks, threads);
        if search.rescores_widely == 1 {
            let blocks = (6 * self.multiprocessors).div_ceil(queries).min(search.capacity.div_ceil(16));
            run(kernels.rescore_widely, [blocks, queries], 256)?;
        } else if steps.is_split {
            self.bound_listed(search)?;
        }
        run(kernels.prove, [queries, 1], self.threads_for(queries, 8 * k_max))?;
        if may_fall_back {
            run(kernels.fall_back, [self.multiprocessors, 1], 512)?;
        }
        if search.sorts_long == 1 {
            run(kernels.sort_runs, [k_max.div_ceil(RUN_KEYS), queries], 1024)?;
            run(kernels.merge_runs, [k_max.div_ceil(128), queries], 128)?;
            run(kernels.write_hits, [k_max.div_ceil(256), queries], 256)?;
        }
        Ok(())
    }

    fn run_scan(&self, search: &params::Search, steps: &Steps, is_sample: bool) -> Result<()> {
        if let Some(slab) = &steps.slab {
            return self.scan_slabs(slab, search, is_sample);
        }
        let (scanner, function) =
            self.kernels.scanner_for(search.queries as usize, search.table.shape.code_bytes);
        let (launch, job) = scanner.pass(search, is_sample, self.multiprocessors);
        // SAFETY: as in `run_step`.
        unsafe { self.compute.launch(*function, launch, &job) }
    }

    fn run_step(
        &self,
        search: &params::Search,
        kernel: Function,
        blocks: [u32; 2],
        threads: u32,
    ) -> Result<()> {
        // SAFETY: `queue_search` sized the workspace, the parcel and the output for this plan, and all the
        // buffers wait for queued work when dropped. Each grid in this file is the one that its kernel describes.
        unsafe { self.compute.launch(kernel, Launch::new(blocks, threads), search) }
    }
}
