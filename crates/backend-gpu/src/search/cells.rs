//! The kernels that search by cells, in order. `kernels/cells/` describes them.

use truenear_core::Words;
use truenear_device::{BatchSize, FIRST_WIDTH, Result, TILE_ROWS};

use super::cell_plan::{CellPlan, GROUP_COLUMNS, group_readers, piece_rows, reader_bytes};
use super::first_pass::narrow_search;
use super::scratch::Scratch;
use super::steps::Steps;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::kernels::params;

/// Blocks of `scan_cells` that one multiprocessor holds.
const SCAN_BLOCKS: u32 = 3;
/// Pieces differ in cost, so a scan has about this many times as many as run at once.
const WAVES: u32 = 12;
/// Up to this many queries read their seeds by the full codes. That takes no longer, and they are projected meanwhile.
const FULL_SEEDS_QUERIES_MAX: u32 = 16;

/// A batch's argument for these kernels, all but its `search`, and the sizes of its two scans.
#[derive(Clone, Copy)]
pub(crate) struct CellJob {
    job: params::CellSearch,
    seeds: ScanSize,
    cells: ScanSize,
}

#[derive(Clone, Copy)]
struct ScanSize {
    piece_rows: u32,
    blocks: u32,
}

impl ScanSize {
    /// For a scan of about this many rows. Both figures are rounded, so that similar batches can share a graph.
    fn new(executor: &Executor, size: &BatchSize, rows: f64) -> Self {
        let pieces = executor.multiprocessors * SCAN_BLOCKS * WAVES;
        let piece_rows = piece_rows(size, rows, pieces);
        let blocks = ((2.0 * rows) as u32 / piece_rows + 1).next_power_of_two().min(2 * pieces);
        Self { piece_rows, blocks }
    }
}

impl<'a> CellPlan<'a> {
    /// What the kernels read from mirrors.
    pub fn words(&self) -> [&'a Words; 3] {
        let cells = self.search.cells;
        [&cells.starts, &cells.ranges, &cells.radii]
    }

    pub fn pack(
        &self,
        executor: &Executor,
        arguments: &mut ArgumentBuffer,
        size: &BatchSize,
        scratch: &Scratch,
        centroids: params::Centroids,
    ) -> CellJob {
        let (cells, base) = (self.search.cells, executor.workspace.address());
        let job = params::CellSearch {
            centroids,
            starts: executor.address(&cells.starts),
            ranges: executor.address(&cells.ranges),
            radii: if cells.is_centred { executor.address(&cells.radii) } else { 0 },
            probes: self.search.probes.as_ref().map_or(0, |probes| arguments.put(probes)),
            scores: base + scratch.cell_scores,
            readers: base + scratch.readers,
            counts: base + scratch.reader_counts,
            pieces: base + scratch.pieces,
            shifts: base + scratch.shifts,
            reads_cells: self.reads_cells.into(),
            piece_readers: self.piece_readers,
            seed_rows: self.seed_rows,
            rows: size.tiles * TILE_ROWS,
            typical_rows: cells.typical_rows.max(1.0) as f32,
            ..Default::default()
        };
        let seed_rows = size.queries as f64 * f64::from(self.seed_rows) * 1.5;
        CellJob {
            job,
            seeds: ScanSize::new(executor, size, seed_rows),
            cells: ScanSize::new(executor, size, self.rows_read),
        }
    }
}

impl CellJob {
    pub fn reads_cells(&self) -> bool {
        self.job.reads_cells == 1
    }

    pub fn is_centred(&self) -> bool {
        self.job.radii != 0
    }
}

impl Steps<'_> {
    /// Ranks the cells, raises each query's threshold from the rows of its best, and picks any that it goes on to read.
    /// With a first pass, it must directly follow the projection of the queries.
    pub(super) fn seed(&self, cells: &CellJob, pass: Option<&params::FirstPass>) -> Result<()> {
        let (kernels, search) = (&self.executor.kernels, self.search);
        let narrow = pass.filter(|_| search.queries > FULL_SEEDS_QUERIES_MAX);
        let job = params::CellSearch {
            search,
            is_seed: 1,
            estimates_seeds: narrow.is_none().into(),
            narrow_prepared: pass.map_or(0, |pass| pass.prepared),
            piece_rows: cells.seeds.piece_rows,
            ..cells.job
        };
        let ranking = [(job.centroids.count + 2).div_ceil(TILE_ROWS), search.queries.div_ceil(GROUP_COLUMNS)];
        if pass.is_some() {
            // SAFETY: these kernels read nothing that the projection writes, and write nothing that it reads.
            unsafe { self.executor.stream.let_last_overlap(if narrow.is_some() { 2 } else { 3 }) };
        }
        self.launch_cells(kernels.rank_cells, Launch::new(ranking, TILE_ROWS), &job)?;
        self.launch_cells(kernels.pick_seeds, self.per_query(0), &job)?;
        self.scan_pieces(job, cells.seeds.blocks, narrow)?;
        let job = params::CellSearch { piece_rows: cells.cells.piece_rows, ..job };
        self.launch_cells(kernels.finish_seeds, self.per_query(8 * self.k_max), &job)
    }

    /// Stands in for the scan of every row.
    pub(super) fn read_cells(&self, cells: &CellJob, pass: Option<&params::FirstPass>) -> Result<()> {
        self.scan_pieces(params::CellSearch { search: self.search, ..cells.job }, cells.cells.blocks, pass)
    }

    /// Scans the full codes of the same cells. This seldom has work, so its grid is small.
    pub(super) fn read_cells_again(&self, cells: &CellJob, search: &params::Search) -> Result<()> {
        let job = params::CellSearch { search: *search, ..cells.job };
        self.scan_pieces(job, self.executor.multiprocessors * SCAN_BLOCKS, None)
    }

    fn scan_pieces(
        &self,
        job: params::CellSearch,
        blocks: u32,
        pass: Option<&params::FirstPass>,
    ) -> Result<()> {
        let (search, first_width) = match pass {
            Some(pass) => (narrow_search(pass), pass.first_width.min(FIRST_WIDTH)),
            None => (job.search, job.search.table.shape.code_bytes),
        };
        let code_bytes = search.table.shape.code_bytes;
        let group_readers = group_readers(code_bytes).min(job.piece_readers);
        let shared_bytes = group_readers * reader_bytes(code_bytes);
        let launch = Launch { shared_bytes, ..Launch::new([blocks, 1], TILE_ROWS) };
        let job = params::CellSearch { search, first_width, group_readers, ..job };
        self.launch_cells(self.executor.kernels.scan_cells, launch, &job)
    }

    fn launch_cells(&self, kernel: Function, launch: Launch, job: &params::CellSearch) -> Result<()> {
        // SAFETY: as in `run`. The cells' mirrors are in sync and name only rows of this view, the centroids are coded,
        // and no piece is smaller than `Scratch` reckoned with. Each grid in this file is the one that its kernel describes.
        unsafe { self.executor.stream.launch(kernel, launch, job) }
    }
}
