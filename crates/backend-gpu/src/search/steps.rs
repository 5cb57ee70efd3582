//! The kernels of a search, in order. docs/internals/search.md describes them.

use truenear_device::{Result, TILE_ROWS};

use super::strips::Strip;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::kernels::params;
use crate::rows::sketches::scan_sketches;

/// The most keys that one block sorts.
pub(crate) const RUN_KEYS: u32 = 2048;
/// From `needs_scan` to `needs_rescan`, in `Signals` of `kernels/common/types.cuh`.
const RESCAN_SIGNAL_BYTES: u64 = 8;

/// Launches one batch's kernels. It must ask nothing else of a CUDA stream, since the launches may be replayed.
pub(crate) struct Steps<'a> {
    pub executor: &'a Executor,
    pub search: params::Search,
    pub k_max: u32,
    /// Whether queries that overflow get a second scan.
    pub rescans: bool,
    pub strip: Option<Strip<'a>>,
    pub sketched: Option<params::SketchScan>,
    pub first_pass: Option<params::FirstPass>,
    /// Whether some vectors lie in host memory.
    pub is_split: bool,
}

impl Steps<'_> {
    pub fn search_exactly(&self) -> Result<()> {
        let (kernels, search) = (&self.executor.kernels, &self.search);
        let may_scan = search.table.tiles * TILE_ROWS > search.direct_max;
        self.prepare()?;
        if may_scan {
            self.scan(search, true)?;
            self.for_each_query(kernels.estimate_threshold, search.sample_groups)?;
            match (self.first_pass, &self.sketched) {
                (Some(job), _) => self.first_pass(job)?,
                (None, Some(job)) => scan_sketches(self.executor, job)?,
                (None, None) => self.scan(search, false)?,
            }
            if self.rescans {
                self.scan_again(search)?;
            }
            // For a query that a first pass gave up on, that was its first scan of the full codes. This one uses the
            // next of `needs_rescan`.
            if self.rescans && self.first_pass.is_some() {
                self.scan_again(&params::Search { signals: search.signals + 4, pass_counts: 0, ..*search })?;
            }
        }
        self.rescore(may_scan)
    }

    fn scan_again(&self, search: &params::Search) -> Result<()> {
        let launch = Launch::new([search.queries, 1], self.threads_for(8 * self.k_max));
        // SAFETY: as in `run`.
        unsafe { self.executor.stream.launch(self.executor.kernels.tighten_threshold, launch, search) }?;
        self.scan(&params::Search { signals: search.signals + RESCAN_SIGNAL_BYTES, ..*search }, false)
    }

    pub fn prepare(&self) -> Result<()> {
        self.run(self.executor.kernels.prepare, [self.search.queries, 1], 256)
    }

    /// From the survivors to the hits.
    pub fn rescore(&self, may_fall_back: bool) -> Result<()> {
        let (&Executor { ref kernels, multiprocessors, .. }, search) = (self.executor, &self.search);
        let (queries, k_max) = (search.queries, self.k_max);
        if search.rescores_all == 1 {
            let blocks = (6 * multiprocessors).div_ceil(queries).min(search.capacity.div_ceil(16));
            self.run(kernels.rescore_all, [blocks, queries], 256)?;
        } else if self.is_split {
            let blocks = (8 * multiprocessors).div_ceil(queries).min(search.direct_max.div_ceil(256));
            self.run(kernels.bound_listed, [blocks, queries], 256)?;
        }
        self.for_each_query(kernels.rescore, 8 * k_max)?;
        if may_fall_back {
            self.run(kernels.fall_back, [multiprocessors, 1], 512)?;
        }
        if search.sorts_long == 1 {
            self.run(kernels.sort_runs, [k_max.div_ceil(RUN_KEYS), queries], 1024)?;
            self.run(kernels.merge_runs, [k_max.div_ceil(128), queries], 128)?;
            self.run(kernels.write_hits, [k_max.div_ceil(256), queries], 256)?;
        }
        Ok(())
    }

    pub fn scan(&self, search: &params::Search, is_sample: bool) -> Result<()> {
        let Executor { kernels, stream, multiprocessors, .. } = self.executor;
        if let Some(strip) = &self.strip {
            return strip.scan(self.executor, search, is_sample);
        }
        let (scanner, function) = kernels.scanner_for(search.queries as usize, search.table.shape.code_bytes);
        let (launch, job) = scanner.pass(search, is_sample, *multiprocessors);
        // SAFETY: as in `run`.
        unsafe { stream.launch(*function, launch, &job) }
    }

    fn for_each_query(&self, kernel: Function, keys: u32) -> Result<()> {
        self.run(kernel, [self.search.queries, 1], self.threads_for(keys))
    }

    /// The size of a query's block. More threads get through its keys sooner, and fewer let more queries run at once.
    pub fn threads_for(&self, keys: u32) -> u32 {
        if keys > 4096 || self.search.queries <= self.executor.multiprocessors { 1024 } else { 256 }
    }

    fn run(&self, kernel: Function, blocks: [u32; 2], threads: u32) -> Result<()> {
        // SAFETY: `queue_search` sized the workspace, the argument buffer and the output for this plan, and all the
        // buffers wait for queued work when dropped. Each grid in this file is the one that its kernel describes.
        unsafe { self.executor.stream.launch(kernel, Launch::new(blocks, threads), &self.search) }
    }
}
