//! Lays a batch of multivector searches out, and queues it. docs/internals/multivectors.md has the method.

use truenear_device::{Batch, BatchSize, Points, Result, Rows, TILE_ROWS, code_bytes, first_round};

use super::hits_start;
use super::masks::{MaskAddresses, Masks};
use super::scratch::{Arena, mask_bytes};
use super::steps::{RUN_KEYS, sort_long};
use crate::Gpu;
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::job::slot::{Completion, JobSlot, Vectors};
use crate::kernels::params;
use crate::rows::pack_table;

/// Kernels read whole groups of vectors, so they may pass the last one by up to this many.
const GROUP_VECTORS: usize = 32;
/// A warp of the scan takes about this many rows, in at most a point for each lane.
const TURN_ROWS: u32 = 1024;
const TURN_POINTS_MAX: u32 = 32;
/// Each turn offers one point to the first round, which should have many to choose from.
const TURNS_FOR_EACH_CHOSEN: u32 = 8;
const SCAN_WARPS: u32 = 4;
/// Bounds that one block of `list_points` reads.
const LISTED_POINTS: u32 = 2048;

/// Where each of a batch's arrays lies in the workspace.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MultiScratch {
    turn_points: u32,
    turns: u32,
    /// The vectors that these six have room for.
    padded: u32,
    values: u64,
    codes: u64,
    residuals: u64,
    fine_terms: u64,
    vectors_prepared: u64,
    vector_states: u64,
    prepared: u64,
    states: u64,
    bounds: u64,
    scored: u64,
    leaders: u64,
    masks: u64,
    pub total_bytes: usize,
}

impl MultiScratch {
    pub fn new(size: &BatchSize) -> Self {
        let (queries, points, width) = (size.queries, size.points as usize, code_bytes(&size.field));
        let by_rows = TURN_ROWS / (size.tiles * TILE_ROWS / size.points.max(1)).max(1);
        let by_k = size.points / (TURNS_FOR_EACH_CHOSEN * first_round(size.k_max as usize) as u32);
        let turn_points = by_rows.min(by_k).clamp(1, TURN_POINTS_MAX);
        let (turns, padded) = (size.points.div_ceil(turn_points), size.vectors + GROUP_VECTORS);
        let mut arena = Arena::default();
        Self {
            turn_points,
            turns,
            padded: padded as u32,
            values: arena.take(padded, 8 * width),
            codes: arena.take(padded, width),
            residuals: arena.take(padded, width),
            fine_terms: arena.take(padded, 16),
            vectors_prepared: arena.take(padded, params::PREPARED_BYTES),
            vector_states: arena.take(padded, params::STATE_BYTES),
            prepared: arena.take(queries, params::PREPARED_BYTES),
            states: arena.take(queries, params::STATE_BYTES),
            bounds: arena.take(queries, 8 * points),
            scored: arena.take(queries, 8 * points),
            leaders: arena.take(queries, 8 * turns as usize),
            masks: arena.take(size.masks, mask_bytes(size)),
            total_bytes: arena.end,
        }
    }
}

impl Gpu {
    pub(crate) fn queue_points(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<Completion> {
        let (executor, size) = (&mut self.executor, &batch.size);
        // One query may have more vectors than a job slot usually has room for.
        slot.vectors.fit(&executor.heap, size.vectors * 4 * rows.field.dimension as usize)?;
        let vectors =
            slot.stage_queries(rows.field.dimension, &batch.vectors, &self.query_copies, &executor.stream)?;
        let (scratch, masks) = (MultiScratch::new(size), Masks::new(&batch.masks)?);

        // Take all the memory first, so that no address changes once it is packed.
        executor.begin_job(scratch.total_bytes)?;
        let common = [batch.live, &batch.centre.components, &points.ranges];
        masks.words().chain(common).try_for_each(|words| executor.reserve(words))?;
        super::fit_output(executor, slot, size)?;
        let layout = Layout { rows, batch, points, scratch, vectors, output: slot.output.address() };

        executor.stream.record(&slot.events.start)?;
        let (job, mask_addresses) = loop {
            let packed = slot
                .arguments
                .send(&executor.heap, &executor.stream, |arguments| layout.pack(executor, arguments, &masks));
            if !executor.mirrors.evicts_for(&packed) {
                break packed?;
            }
        };
        masks.build(executor, &mask_addresses, true)?;
        common.into_iter().try_for_each(|words| executor.sync(words))?;
        (slot.has_pass_counts, slot.table) = (false, None);
        slot.replay.run(&executor.stream, || launch(executor, &job, size.k_max))?;
        executor.stream.record(&slot.events.stop)?;
        Ok(Completion { events: slot.events.clone(), is_timed: true, has_finish_event: false })
    }
}

/// Where a batch's input, scratch space and output are.
struct Layout<'a> {
    rows: &'a Rows<'a, Gpu>,
    batch: &'a Batch<'a>,
    points: &'a Points,
    scratch: MultiScratch,
    vectors: Vectors,
    output: u64,
}

impl Layout<'_> {
    fn pack(
        &self,
        executor: &Executor,
        arguments: &mut ArgumentBuffer,
        masks: &Masks,
    ) -> (params::MultiSearch, MaskAddresses) {
        let Self { rows, batch, points, scratch, .. } = self;
        let (base, table, size) = (executor.workspace.address(), pack_table(arguments, rows), &batch.size);
        let masks = masks.pack(arguments, table, executor, base + scratch.masks, mask_bytes(size) as u64);
        let (mut specs, mut spans, mut first_hit) = (Vec::new(), Vec::new(), 0);
        for query in &batch.queries {
            let allowed = query.mask.map_or_else(|| executor.address(batch.live), |mask| masks.allowed(mask));
            specs.push(params::QuerySpec {
                allowed,
                k: query.k,
                floor: query.floor,
                first_hit,
                ..Default::default()
            });
            spans.push([query.vector_range().start as u32, query.vector_range().end as u32]);
            first_hit += query.k;
        }
        let allowed_count = arguments.put(&[0u32]);
        let of_vector =
            |at| params::QuerySpec { vector: self.vectors.row(at), allowed_count, ..Default::default() };
        let shared = params::Search {
            table,
            centre: executor.centre(batch.centre),
            signals: arguments.signals(),
            ..Default::default()
        };
        let job = params::MultiSearch {
            search: params::Search {
                specs: arguments.put(&specs),
                outcomes: self.output,
                hits: self.output + hits_start(size.queries) as u64,
                prepared: base + scratch.prepared,
                states: base + scratch.states,
                survivors: base + scratch.bounds,
                scored: base + scratch.scored,
                queries: size.queries as u32,
                capacity: points.count,
                sorts_long: (size.k_max > RUN_KEYS).into(),
                ..shared
            },
            vectors: params::Search {
                specs: arguments.put(&(0..size.vectors).map(of_vector).collect::<Vec<_>>()),
                values: base + scratch.values,
                codes: base + scratch.codes,
                prepared: base + scratch.vectors_prepared,
                states: base + scratch.vector_states,
                queries: size.vectors as u32,
                query_tile: scratch.padded,
                ..shared
            },
            queries: arguments.put(&spans),
            points: executor.address(&points.ranges),
            residuals: base + scratch.residuals,
            fine_terms: base + scratch.fine_terms,
            leaders: base + scratch.leaders,
            point_count: points.count,
            turn_points: scratch.turn_points,
            turns: scratch.turns,
            round: 0,
        };
        (job, masks)
    }
}

fn launch(executor: &Executor, job: &params::MultiSearch, k_max: u32) -> Result<()> {
    let Executor { kernels, stream, multiprocessors, .. } = executor;
    let queries = job.search.queries;
    let run = |kernel: Function, blocks: [u32; 2], threads: u32, round: u32| {
        // SAFETY: `queue_points` sized the workspace, the argument buffer and the output for this batch, and all the
        // buffers wait for queued work when dropped. Each grid is the one that its kernel describes.
        unsafe { stream.launch(kernel, Launch::new(blocks, threads), &params::MultiSearch { round, ..*job }) }
    };
    run(kernels.prepare_vectors, [job.vectors.queries, 1], 128, 0)?;
    let scan =
        if job.search.table.shape.code_bytes == 128 { kernels.scan_points_128 } else { kernels.scan_points };
    run(scan, [(job.turns * queries).div_ceil(SCAN_WARPS), 1], 32 * SCAN_WARPS, 0)?;
    run(kernels.choose_points, [queries, 1], 1024, 0)?;
    // A few queries have most of the points to score, so each has many blocks even in a large batch.
    let busy = (8 * multiprocessors).div_ceil(queries).max(*multiprocessors).min(job.point_count);
    run(kernels.score_points, [busy.min(first_round(k_max as usize) as u32), queries], 256, 0)?;
    run(
        kernels.list_points,
        [job.point_count.div_ceil(LISTED_POINTS).min(*multiprocessors), queries],
        256,
        0,
    )?;
    run(kernels.score_points, [busy, queries], 256, 1)?;
    run(kernels.finish_points, [queries, 1], 1024, 0)?;
    sort_long(executor, &job.search, k_max)
}
