//! The kernels of a first pass, in order. `kernels/search/first_pass.cuh` describes them.

use truenear_device::{FirstPass, ROUNDS_MAX, Result, Rows, ScanKernel, TILE_ROWS};

use super::scratch::Scratch;
use super::steps::Steps;
use crate::Gpu;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::kernels::params;
use crate::rows::narrow::PROJECTED_TOGETHER;

/// The first round reads at most this many rows for each candidate that a query has room for.
const ROWS_PER_CANDIDATE: u32 = 32;
/// Each round ends this many times as far into the table as the one before.
const ROUND_GROWTH: u32 = 4;

/// Puts the narrow segments in the argument buffer. `Steps::first_pass` fills in the search and the rounds.
pub(super) fn pack_first_pass(
    executor: &Executor,
    arguments: &mut ArgumentBuffer,
    rows: &Rows<Gpu>,
    scratch: &Scratch,
    pass: FirstPass,
) -> params::FirstPass {
    let segments: Vec<_> =
        rows.segments.iter().map(|&(segment, rows)| segment.describe_narrow(rows)).collect();
    let base = executor.workspace.address();
    params::FirstPass {
        axes: executor.axes(pass.axes),
        segments: arguments.put(&segments),
        codes: base + scratch.narrow_codes,
        prepared: base + scratch.narrow_prepared,
        states: base + scratch.narrow_states,
        best: base + scratch.best,
        first_width: pass.width,
        last_width: pass.width,
        best_room: scratch.best_room,
        ..Default::default()
    }
}

impl Steps<'_> {
    /// Stands in for the scan of every full code.
    pub(super) fn first_pass(&self, job: params::FirstPass) -> Result<()> {
        let (&Executor { ref kernels, multiprocessors, .. }, search) = (self.executor, self.search);
        let (queries, (scanner, _)) =
            (search.queries, kernels.scanner_for(search.queries as usize, job.first_width));
        let is_by_levels =
            self.strip.is_none() && scanner.kind == ScanKernel::Dp4a && scanner.query_tile <= 4;
        let mut job = params::FirstPass {
            search,
            query_tile: if self.strip.is_some() { 1 } else { scanner.query_tile },
            last_width: if is_by_levels { job.axes.width } else { job.first_width },
            // Beyond this, one scan of the full codes for the whole batch is quicker.
            overflows_max: if self.rescans { 4 + queries / 64 } else { queries },
            ..job
        };
        if queries <= multiprocessors {
            self.launch(kernels.project_queries_1, [queries, 1], job.last_width, &job)?;
        } else {
            self.launch(
                kernels.project_queries_8,
                [queries.div_ceil(PROJECTED_TOGETHER), 1],
                job.last_width,
                &job,
            )?;
        }
        if is_by_levels {
            let kernel = if job.query_tile == 1 { kernels.scan_narrow_1 } else { kernels.scan_narrow_4 };
            return self.launch(
                kernel,
                [search.table.tiles * queries.div_ceil(job.query_tile), 1],
                TILE_ROWS,
                &job,
            );
        }
        let blocks = (32 * multiprocessors).div_ceil(queries).min(search.capacity.div_ceil(TILE_ROWS));
        for (round, end_tile) in (0..).zip(round_ends(search.table.tiles, search.survivors_max)) {
            (job.round, job.first_tile, job.end_tile) = (round, job.end_tile, end_tile);
            self.scan(&narrow_search(&job), false)?;
            self.launch(kernels.raise_threshold, [queries, 1], self.threads_for(8 * self.k_max), &job)?;
            self.launch(kernels.test_candidates, [blocks, queries], TILE_ROWS, &job)?;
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

/// The tiles at which the rounds end. Each round has a higher threshold than the last, so it can read more rows.
fn round_ends(tiles: u32, candidates_max: u32) -> Vec<u32> {
    let is_too_long = |tiles: u32| tiles > ROUND_GROWTH.max(candidates_max / TILE_ROWS * ROWS_PER_CANDIDATE);
    let earlier = |&end: &u32| is_too_long(end).then_some(end / ROUND_GROWTH);
    let mut ends: Vec<_> = std::iter::successors(Some(tiles), earlier).take(ROUNDS_MAX).collect();
    ends.reverse();
    ends
}

/// One round as a scan kernel sees it: a search of narrow codes, whose survivors are the candidates.
fn narrow_search(job: &params::FirstPass) -> params::Search {
    let params::Search { table, scored, .. } = job.search;
    let shape = params::Shape { code_bytes: job.first_width, ..table.shape };
    params::Search {
        table: params::Table { shape, segments: job.segments, tiles: job.end_tile, ..table },
        first_tile: job.first_tile,
        stored_bytes: job.axes.width,
        codes: job.codes,
        prepared: job.prepared,
        states: job.states,
        survivors: scored,
        query_tile: job.query_tile,
        ..job.search
    }
}
