//! The kernels of a search, in order. docs/internals/search.md describes them.

use truenear_device::{Result, TILE_ROWS};

use super::cells::CellJob;
use super::strips::Strip;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::RESCAN_SIGNALS_AT;
use crate::kernels::params;
use crate::kernels::scanner::ScanKind;

/// The most keys that one block sorts.
pub(crate) const RUN_KEYS: u32 = 2048;
/// A few queries have far more survivors than the rest, so even in a large batch each shares its own among this many blocks.
const QUERY_BLOCKS_MIN: u32 = 16;

/// Launches one batch's kernels. It must ask nothing else of a CUDA stream, since the launches may be replayed.
pub(crate) struct Steps<'a> {
    pub executor: &'a Executor,
    pub search: params::Search,
    pub k_max: u32,
    /// Whether queries that overflow get a second scan.
    pub rescans: bool,
    pub strip: Option<Strip<'a>>,
    /// Whether a sample of the tiles gives thresholds.
    pub samples: bool,
    pub cells: Option<CellJob>,
    /// Whether the survivors are thinned before all are rescored.
    pub thins: bool,
    pub first_pass: Option<params::FirstPass>,
    /// Whether some vectors lie in host memory.
    pub is_split: bool,
}

impl Steps<'_> {
    pub fn search(&self) -> Result<()> {
        let (kernels, search) = (&self.executor.kernels, &self.search);
        let may_scan = search.table.tiles * TILE_ROWS > search.direct_max;
        self.run(kernels.prepare, [search.queries, 1], 256)?;
        if may_scan {
            if self.samples {
                self.scan(search, ScanKind::Sample)?;
                self.for_each_query(kernels.estimate_threshold, search.sample_groups)?;
            }
            let pass = self.first_pass.map(|packed| self.project_queries(packed)).transpose()?;
            if let Some(cells) = &self.cells {
                self.seed(cells, pass.as_ref())?;
            }
            match (self.cells_read(), pass) {
                (Some(cells), _) => self.read_cells(cells, pass.as_ref())?,
                (None, Some(job)) => self.first_pass(job)?,
                (None, None) => self.scan(search, ScanKind::Whole)?,
            }
            if self.rescans {
                self.scan_again(search)?;
            }
            // For a query that a first pass gave up on, that was its first scan of the full codes. This one uses the
            // next of `needs_rescan`.
            if self.rescans && self.first_pass.is_some() && self.cells_read().is_none() {
                self.scan_again(&params::Search { signals: search.signals + 4, pass_counts: 0, ..*search })?;
            }
        }
        self.rescore(may_scan)
    }

    /// The batch's cells, if it reads those in place of every row.
    pub fn cells_read(&self) -> Option<&CellJob> {
        self.cells.as_ref().filter(|cells| cells.reads_cells())
    }

    fn scan_again(&self, search: &params::Search) -> Result<()> {
        // SAFETY: as in `run`.
        unsafe {
            self.executor.stream.launch(
                self.executor.kernels.tighten_threshold,
                self.per_query(8 * self.k_max),
                search,
            )
        }?;
        let search = params::Search { signals: search.signals + RESCAN_SIGNALS_AT, ..*search };
        match self.cells_read() {
            Some(cells) => self.read_cells_again(cells, &search),
            None => self.scan(&search, ScanKind::Again),
        }
    }

    /// From the survivors to the hits.
    fn rescore(&self, may_fall_back: bool) -> Result<()> {
        let (&Executor { ref kernels, multiprocessors, .. }, search) = (self.executor, &self.search);
        let (queries, k_max) = (search.queries, self.k_max);
        let was_narrow = self.first_pass.is_some() && self.cells_read().is_some();
        let is_centred = self.cells.is_some_and(|cells| cells.is_centred());
        if search.rescores_all == 1 {
            if self.thins {
                self.for_each_query(kernels.thin_survivors, 8 * k_max)?;
            }
            let blocks = (6 * multiprocessors)
                .div_ceil(queries)
                .max(QUERY_BLOCKS_MIN)
                .min(search.capacity.div_ceil(16));
            self.run(kernels.rescore_all, [blocks, queries], 256)?;
        } else if was_narrow || (self.is_split && !is_centred) {
            let blocks = (8 * multiprocessors)
                .div_ceil(queries)
                .max(QUERY_BLOCKS_MIN / 2)
                .min(search.capacity.div_ceil(256));
            let job = params::BoundListed { search: *search, was_narrow: was_narrow.into(), unused: 0 };
            // SAFETY: as in `run`.
            unsafe {
                self.executor.stream.launch(kernels.bound_listed, Launch::new([blocks, queries], 256), &job)
            }?;
        }
        self.for_each_query(kernels.rescore, 8 * k_max)?;
        if may_fall_back {
            self.run(kernels.fall_back, [multiprocessors, 1], 512)?;
        }
        sort_long(self.executor, search, k_max)
    }

    pub fn scan(&self, search: &params::Search, kind: ScanKind) -> Result<()> {
        let is_sample = kind == ScanKind::Sample;
        let Executor { kernels, stream, multiprocessors, .. } = self.executor;
        if let Some(strip) = &self.strip {
            return strip.scan(self.executor, search, is_sample);
        }
        let (scanner, function) = kernels.scanner_for(search.queries as usize, search.table.shape.code_bytes);
        let (launch, job) = scanner.pass(search, kind, *multiprocessors);
        let function = if is_sample && scanner.query_tile == 1 { kernels.sample_dp4a_1 } else { *function };
        // SAFETY: as in `run`.
        unsafe { stream.launch(function, launch, &job) }
    }

    fn for_each_query(&self, kernel: Function, keys: u32) -> Result<()> {
        self.run(kernel, [self.search.queries, 1], self.threads_for(keys))
    }

    pub fn per_query(&self, keys: u32) -> Launch {
        Launch::new([self.search.queries, 1], self.threads_for(keys))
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

/// Sorts the chosen keys and writes the hits, if some k is too large for the kernel that chose them to do so.
pub(crate) fn sort_long(
    Executor { kernels, stream, .. }: &Executor,
    search: &params::Search,
    k_max: u32,
) -> Result<()> {
    let steps =
        [(kernels.sort_runs, RUN_KEYS, 1024), (kernels.merge_runs, 128, 128), (kernels.write_hits, 256, 256)];
    steps.into_iter().filter(|_| search.sorts_long == 1).try_for_each(|(kernel, keys, threads)| {
        // SAFETY: these read and write only what the kernel before them did, and each has the grid that it describes.
        unsafe { stream.launch(kernel, Launch::new([k_max.div_ceil(keys), search.queries], threads), search) }
    })
}
