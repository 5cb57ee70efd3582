//! The kernels of a first pass, in order. `kernels/search/first_pass.cuh` describes them.

use truenear_device::{FIRST_WIDTH, FirstPass, Plan, ROUNDS_MAX, Result, Rows, TILE_ROWS};

use super::scratch::Scratch;
use super::steps::Steps;
use crate::Gpu;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::{ArgumentBuffer, SPILL_COUNTS_AT};
use crate::kernels::params;
use crate::kernels::scanner::ScanKind;
use crate::rows::narrow::PROJECTED_TOGETHER;

/// The first round reads at most this many rows for each candidate that a query has room for.
const ROWS_PER_CANDIDATE: u32 = 32;
/// Each round ends this many times as far into the table as the one before.
const ROUND_GROWTH: u32 = 4;
/// Products of queries and rows.
const SEEDED_ROUND_PAIRS_MAX: u64 = 1 << 31;
/// A query spills at most this many times the candidates that it has room for, and at most one row in this many. Beyond
/// that, scanning the rows again is quicker than testing the candidates.
const SPILL_RATIO: u32 = 16;

/// Puts the narrow segments in the argument buffer. The workspace is free from `spare` on. `Steps::project_queries`
/// fills in the search.
pub(super) fn pack_first_pass(
    executor: &Executor,
    arguments: &mut ArgumentBuffer,
    rows: &Rows<Gpu>,
    (plan, scratch, spare): (&Plan, &Scratch, usize),
    pass: FirstPass,
) -> params::FirstPass {
    let segments: Vec<_> =
        rows.segments.iter().map(|&(segment, rows)| segment.describe_narrow(rows)).collect();
    let base = executor.workspace.address();
    let spill = params::Spill {
        entries: base + spare as u64,
        count: arguments.signals() + SPILL_COUNTS_AT,
        room: ((executor.workspace.len() - spare) / 8) as u32,
        slots_max: (SPILL_RATIO * plan.survivors_max).min(rows.tiles * TILE_ROWS / SPILL_RATIO),
    };
    params::FirstPass {
        axes: executor.axes(pass.axes),
        segments: arguments.put(&segments),
        codes: base + scratch.narrow_codes,
        prepared: base + scratch.narrow_prepared,
        states: base + scratch.narrow_states,
        best: base + scratch.best,
        spill,
        first_width: pass.width,
        last_width: pass.width,
        best_room: scratch.best_room,
        ..Default::default()
    }
}

impl Steps<'_> {
    /// Makes the queries' narrow codes, laid out for the scan that will read them.
    pub(super) fn project_queries(&self, packed: params::FirstPass) -> Result<params::FirstPass> {
        let (&Executor { ref kernels, multiprocessors, .. }, search) = (self.executor, self.search);
        let queries = search.queries;
        // Beyond this, one scan of the full codes for the whole batch is quicker.
        let overflows_max = if self.rescans { 4 + queries / 64 } else { queries };
        let mut job = params::FirstPass { search, query_tile: 1, overflows_max, ..packed };
        if self.cells_read().is_some() {
            (job.first_width, job.last_width) = (FIRST_WIDTH.min(job.axes.width), job.axes.width);
        } else if self.strip.is_none() {
            job.query_tile = kernels.scanner_for(queries as usize, job.first_width).0.query_tile;
            job.last_width = if self.is_by_levels(&job) { job.axes.width } else { job.first_width };
        }
        let (kernel, blocks) = if queries <= multiprocessors {
            (kernels.project_queries_1, queries)
        } else {
            (kernels.project_queries_8, queries.div_ceil(PROJECTED_TOGETHER))
        };
        self.launch(kernel, [blocks, 1], job.last_width, &job).map(|()| job)
    }

    pub(super) fn is_by_levels(&self, job: &params::FirstPass) -> bool {
        self.strip.is_none() && job.query_tile <= 4
    }

    /// Stands in for the scan of every full code.
    pub(super) fn first_pass(&self, mut job: params::FirstPass) -> Result<()> {
        let (&Executor { ref kernels, multiprocessors, .. }, search) = (self.executor, self.search);
        let queries = search.queries;
        if self.is_by_levels(&job) {
            let kernel = if job.query_tile == 1 { kernels.scan_narrow_1 } else { kernels.scan_narrow_4 };
            let blocks = search.table.tiles * queries.div_ceil(job.query_tile);
            return self.launch(kernel, [blocks, 1], TILE_ROWS, &job);
        }
        let blocks = (32 * multiprocessors).div_ceil(queries).min(search.capacity.div_ceil(TILE_ROWS));
        let rounds_max = rounds_max(search.table.tiles, queries, !self.samples);
        for (round, end_tile) in (0..).zip(round_ends(search.table.tiles, search.survivors_max, rounds_max)) {
            (job.round, job.first_tile, job.end_tile) = (round, job.end_tile, end_tile);
            self.scan(&round_search(&job), ScanKind::Whole)?;
            self.launch(kernels.raise_threshold, [queries, 1], self.threads_for(8 * self.k_max), &job)?;
            self.launch(kernels.test_candidates, [blocks, queries], TILE_ROWS, &job)?;
            job.spill.count += 4;
        }
        Ok(())
    }

    fn launch(
        &self,
        kernel: Function,
        blocks: [u32; 2],
        threads: u32,
        job: &params::FirstPass,
    ) -> Result<()> {
        // SAFETY: as in `run`, and the worker asks for a first pass only where every row has a narrow code and no k
        // is beyond what `Scratch` has room for. Each grid in this file is the one that its kernel describes.
        unsafe { self.executor.stream.launch(kernel, Launch::new(blocks, threads), job) }
    }
}

/// Seeds give most queries a threshold close to the final one, so only a long scan repays more rounds for the others.
fn rounds_max(tiles: u32, queries: u32, is_seeded: bool) -> usize {
    let pairs = u64::from(tiles * TILE_ROWS) * u64::from(queries);
    if is_seeded && pairs < SEEDED_ROUND_PAIRS_MAX { 1 } else { ROUNDS_MAX }
}

/// The tiles at which the rounds end. Each round has a higher threshold than the last, so it can read more rows.
fn round_ends(tiles: u32, candidates_max: u32, rounds_max: usize) -> Vec<u32> {
    let is_too_long = |tiles: u32| tiles > ROUND_GROWTH.max(candidates_max / TILE_ROWS * ROWS_PER_CANDIDATE);
    let earlier = |&end: &u32| is_too_long(end).then_some(end / ROUND_GROWTH);
    let mut ends: Vec<_> = std::iter::successors(Some(tiles), earlier).take(rounds_max).collect();
    ends.reverse();
    ends
}

/// The search as a scan of narrow codes sees it.
pub(super) fn narrow_search(job: &params::FirstPass) -> params::Search {
    let table = job.search.table;
    let shape = params::Shape { code_bytes: job.last_width, ..table.shape };
    params::Search {
        table: params::Table { shape, segments: job.segments, ..table },
        stored_bytes: job.axes.width,
        codes: job.codes,
        prepared: job.prepared,
        query_tile: job.query_tile,
        ..job.search
    }
}

/// One round of that, whose survivors are the candidates.
fn round_search(job: &params::FirstPass) -> params::Search {
    let narrow = narrow_search(job);
    params::Search {
        table: params::Table { tiles: job.end_tile, ..narrow.table },
        first_tile: job.first_tile,
        states: job.states,
        survivors: narrow.scored,
        spill: job.spill,
        ..narrow
    }
}
