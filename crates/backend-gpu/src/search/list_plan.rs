//! Decides whether a batch reads lists or scans every row, and sizes it if it reads lists.

use truenear_device::{Batch, BatchSize, ListUse, Plan, Probes, Sample, TILE_ROWS, code_bytes};

use super::scratch::Scratch;
use crate::job::Executor;

/// Queries that one piece of a list's scan takes.
pub(crate) const GROUP_QUERIES: u32 = 32;
/// Scores that the sample keeps for a tile.
const SAMPLE_WIDTH: u32 = 32;
const SURVIVORS_MAX: u32 = 32_768;
/// A batch that leaves each query less room than this is split.
const SURVIVORS_MIN: u32 = 8_192;

// Costs are in the time that it takes to read a byte of codes.
/// The kernels that a probing batch has, and an exact one has not.
const FIXED_COST: f64 = 60e6;
/// Queries that the exact scan, and the scan of a list, multiply by a code in that time.
const EXACT_QUERIES_A_READ: f64 = 160.0;
const LIST_QUERIES_A_READ: f64 = 28.0;
/// Choosing a list for a query takes as long as reading this many codes.
const PICK_ROWS: f64 = 8.0;

/// A batch that reads lists.
pub(crate) struct ProbePlan<'a> {
    pub probes: &'a Probes<'a>,
    pub plan: Plan,
    pub tail_tiles: u32,
    pub sample_tiles: u32,
    pub scratch: ListScratch,
}

/// Where a batch's own arrays lie, from the start of [`Scratch::lists`].
#[derive(Clone, Copy)]
pub(crate) struct ListScratch {
    pub counts: u64,
    pub starts: u64,
    pub margins: u64,
    pub readers: u64,
    total_bytes: usize,
}

impl ListScratch {
    fn new(size: &BatchSize) -> Self {
        let (lists, queries) = (u64::from(size.lists) + 2, size.queries as u64);
        let readers = (16 * lists + 4 * queries).next_multiple_of(8);
        let total_bytes = (readers + 8 * lists * queries) as usize;
        Self { counts: 0, starts: 8 * lists, margins: 16 * lists, readers, total_bytes }
    }
}

/// A query's keys hold its centroids' scores, then its sample, and then its survivors.
fn capacity_min(size: &BatchSize) -> u32 {
    (SURVIVORS_MIN + 12 * size.k_max).max(size.lists)
}

fn plan_with(executor: &Executor, size: &BatchSize, capacity: u32) -> Plan {
    let exact = Plan::new(size, &executor.tuning);
    Plan {
        capacity,
        survivors_max: executor.tuning.survivors_max.unwrap_or(capacity).min(capacity),
        direct_max: exact.direct_max.min(capacity),
        fallback_slices: 0,
        sample: Sample { tiles: 0, ..exact.sample },
        list_bytes: ListScratch::new(size).total_bytes,
    }
}

/// Keys that the usual workspace has room for, for each query.
fn spare_keys(executor: &Executor, size: &BatchSize) -> u32 {
    let others = Scratch::new(size, &plan_with(executor, size, 0)).total_bytes + 512;
    (executor.workspace_bytes.saturating_sub(others) / (16 * size.queries.max(1))) as u32
}

pub(crate) fn fits_lists(executor: &Executor, size: &BatchSize) -> bool {
    size.lists == 0 || spare_keys(executor, size) >= capacity_min(size)
}

/// `None` if the batch is to be searched exactly.
pub(crate) fn plan_probing<'a>(executor: &Executor, batch: &'a Batch) -> Option<ProbePlan<'a>> {
    let probes = batch.probes.as_ref()?;
    let (lists, size) = (probes.lists, &batch.size);
    if lists.storage.centre_version != batch.centre.version {
        return None;
    }
    let tail_tiles = if probes.tail_rows > 0 { size.tiles - lists.tail_row / TILE_ROWS } else { 0 };
    let roomy = SURVIVORS_MAX * (size.field.dimension / 1024).max(1) + 12 * size.k_max;
    let capacity = spare_keys(executor, size).min(roomy).max(capacity_min(size));
    // The k-th of a smaller sample is a lower threshold, which leaves more survivors.
    let sample_share = (240.0 * f64::from(size.k_max).sqrt() / f64::from(capacity)).min(1.0);
    let widest = lists.rows_read(probes.counts.iter().copied().max()?);
    let sample_tiles = ((sample_share * widest) as u32 / TILE_ROWS).max(8 + size.k_max / 8);
    let sample_tiles = sample_tiles.min(capacity / SAMPLE_WIDTH);

    let (queries, rows) = (size.queries as f64, f64::from(size.tiles * TILE_ROWS));
    let scan = |pairs: f64| (rows * (1.0 - (-pairs / rows).exp())).max(pairs / LIST_QUERIES_A_READ);
    let everyone = |rows: u32| f64::from(rows) * (queries / LIST_QUERIES_A_READ).max(1.0);
    let read = scan(probes.counts.iter().map(|&count| lists.rows_read(count)).sum())
        + scan(queries * widest.min((sample_tiles * TILE_ROWS).into()))
        + everyone(probes.tail_rows + size.lists)
        + PICK_ROWS * probes.counts.iter().map(|&count| f64::from(count)).sum::<f64>();
    let is_quicker = read + FIXED_COST / (code_bytes(&size.field) as f64)
        < rows * (queries / EXACT_QUERIES_A_READ).max(1.0);
    (is_quicker || probes.list_use == ListUse::ListsOnly || executor.tuning.always_scan).then(|| ProbePlan {
        probes,
        plan: plan_with(executor, size, capacity),
        tail_tiles,
        sample_tiles,
        scratch: ListScratch::new(size),
    })
}
