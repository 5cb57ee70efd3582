//! Sizes a batch: its sample, its room for survivors and its scratch space. No choice here changes a result.

use super::params::{PROBE_BYTES, TALLY_BYTES};
use crate::Tuning;
use crate::backend::{Load, TILE_ROWS, code_bytes};

/// Rows that one block of `open_rows` covers.
pub(super) const SHEET_ROWS: u32 = 1024;
const QUERY_TILE_MAX: usize = 128;
const SAMPLE_STRIDE_MAX: u32 = 48;
const SAMPLE_TILES_MIN: u32 = 96;
/// Bounds a sample of single rows, at 8 MiB a query.
const SAMPLE_ROWS_MAX: u32 = 1 << 21;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    /// Keys that each query has room for.
    pub capacity: u32,
    pub survivors_max: u32,
    /// With no more open rows than this, a query scores them all and needs no scan.
    pub direct_max: u32,
    /// Parts of a query's keys that each have room for a fallback's best rows so far.
    pub fallback_slices: u32,
    pub sample: Sample,
    /// Scratch space for reading an index's lists.
    pub list_bytes: usize,
}

/// The tiles from which a query guesses its cut.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    pub stride: u32,
    pub tiles: u32,
    /// Scores kept for each tile.
    pub width: u32,
    /// Of single rows, one in this many is read.
    pub thinning: u32,
    pub groups: u32,
}

impl Sample {
    /// Prefers to keep one score a tile. Neighbours are often written together, and a tile full of them then
    /// counts once, as a lone one would.
    fn new(tiles: u32, k_max: u32, capacity: u32) -> Self {
        let of = |stride: u32, width: u32, thinning: u32| {
            let tiles = tiles.div_ceil(stride);
            Self { stride, tiles, width, thinning, groups: tiles.min(capacity) }
        };
        let by_tile = of((tiles / SAMPLE_TILES_MIN).clamp(1, SAMPLE_STRIDE_MAX), TILE_ROWS / 32, 1);
        if 2 * by_tile.rank(k_max) <= by_tile.groups {
            return by_tile;
        }
        let stride = tiles.div_ceil(SAMPLE_ROWS_MAX / TILE_ROWS).max(1);
        let by_row = of(stride, TILE_ROWS, (k_max / stride / 1024).clamp(1, 32));
        let rows = by_row.tiles * TILE_ROWS / by_row.thinning;
        Self { groups: (8 * by_row.rank(k_max)).max(256).min(rows).min(capacity), ..by_row }
    }

    /// The rank in the sample that lies inside the top k about once in a million times.
    pub fn rank(&self, k: u32) -> u32 {
        let expected = k as f32 / (self.stride * self.thinning) as f32;
        // Single rows of a few tiles are not independent draws, so they may hold twice their share.
        let margin = if self.width == TILE_ROWS && self.stride > 1 { 2.0 } else { 1.0 };
        ((margin * expected + 5.0 * expected.sqrt() + 3.0).ceil() as u32).min(k).max(1)
    }
}

impl Plan {
    pub fn new(load: &Load, tuning: &Tuning) -> Self {
        let rows = load.tiles * TILE_ROWS;
        // Scores crowd together as the dimension grows, while the bound stays as wide.
        let roomy = if load.queries <= 256 { 32_768 } else { 8_192 } * (load.field.dimension / 1024).max(1);
        let slice_keys = 2 * load.k_max + 2 * TILE_ROWS;
        let capacity = (roomy + 12 * load.k_max).min(rows).max(slice_keys);
        // Scoring a row reads four times what scanning it does, and a scan is shared by the batch.
        let direct_max = (rows / (8 * load.queries.max(1) as u32)).max(256).min(capacity);
        Self {
            capacity,
            survivors_max: tuning.survivors_max.unwrap_or(capacity).min(capacity),
            direct_max: if tuning.always_sieve { 0 } else { direct_max },
            fallback_slices: slices(capacity / slice_keys, load),
            sample: Sample::new(load.tiles, load.k_max, capacity),
            list_bytes: 0,
        }
    }

    /// For `kernels/fallback.cuh`, where a small k leaves only its final rows in a slice.
    pub(super) fn finest_slices(&self, load: &Load) -> u32 {
        match load.k_max {
            k @ 1..=TILE_ROWS => slices(self.capacity / k, load),
            _ => self.fallback_slices,
        }
    }
}

fn slices(room: u32, load: &Load) -> u32 {
    room.min(load.tiles).clamp(1, 256)
}

/// Where each of a batch's arrays lies in the workspace.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scratch {
    pub values: u64,
    pub codes: u64,
    pub probes: u64,
    pub tallies: u64,
    pub fallbacks: u64,
    pub sample: u64,
    pub survivors: u64,
    pub scored: u64,
    pub pooled: u64,
    pub lists: u64,
    pub masks: u64,
    pub mask_bytes: u64,
    pub total_bytes: usize,
}

impl Scratch {
    pub fn new(load: &Load, plan: &Plan) -> Self {
        let mut end = 0;
        let mut take = |count: usize, bytes: usize| {
            let start = end;
            end = (start + count * bytes).next_multiple_of(256);
            start as u64
        };
        let (queries, width) = (load.queries, code_bytes(&load.field));
        let mask_bytes = (load.tiles * TILE_ROWS).next_multiple_of(SHEET_ROWS) as usize / 8;
        Self {
            values: take(queries, 8 * width),
            codes: take(queries.next_multiple_of(QUERY_TILE_MAX), width),
            probes: take(queries, PROBE_BYTES),
            tallies: take(queries, TALLY_BYTES),
            fallbacks: take(queries, 4),
            sample: take(queries, 4 * (plan.sample.tiles * plan.sample.width) as usize),
            survivors: take(queries, 8 * plan.capacity as usize),
            scored: take(queries, 8 * plan.capacity as usize),
            pooled: take(queries, 4 * width),
            lists: take(1, plan.list_bytes),
            masks: take(load.masks, mask_bytes),
            mask_bytes: mask_bytes as u64,
            total_bytes: end,
        }
    }
}
