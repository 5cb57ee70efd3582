//! Sizes a batch: its sample and its room for survivors. No choice here changes a result.

use super::BatchSize;
use crate::codes::TILE_ROWS;
use crate::config::Tuning;

const SAMPLE_STRIDE_MAX: u32 = 48;
const SAMPLE_TILES_MIN: u32 = 96;
/// Bounds a sample of single rows, at 8 MiB a query.
const SAMPLE_ROWS_MAX: u32 = 1 << 21;

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    /// Keys that each query has room for.
    pub capacity: u32,
    pub survivors_max: u32,
    /// With no more allowed rows than this, a query scores them all and needs no scan.
    pub direct_max: u32,
    /// Parts of a query's keys that each have room for a fallback's best rows so far.
    pub fallback_slices: u32,
    pub sample: Sample,
}

/// The tiles from which a query guesses its threshold.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub stride: u32,
    pub tiles: u32,
    /// Scores kept for each tile.
    pub width: u32,
    /// Of single rows, one in this many is read.
    pub thinning: u32,
    pub groups: u32,
    /// The share of its error bound that is taken off a sampled score. The rounding errors of d components add up like
    /// a random walk, to well under the bound over √d.
    pub margin: f32,
}

impl Sample {
    /// Prefers to keep one score a tile. Neighbours are often written together, and a tile full of them then
    /// counts once, as a lone one would.
    fn new(&BatchSize { field, tiles, k_max, .. }: &BatchSize, capacity: u32) -> Self {
        let margin = (4.0 / (field.dimension as f32).sqrt()).min(1.0);
        let of = |stride: u32, width: u32, thinning: u32| {
            let tiles = tiles.div_ceil(stride);
            Self { stride, tiles, width, thinning, groups: tiles.min(capacity), margin }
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
    #[inline]
    pub fn rank(&self, k: u32) -> u32 {
        let expected = k as f32 / (self.stride * self.thinning) as f32;
        // Single rows of a few tiles are not independent draws, so they may hold twice their share.
        let excess = if self.width == TILE_ROWS && self.stride > 1 { 2.0 } else { 1.0 };
        ((excess * expected + 5.0 * expected.sqrt() + 3.0).ceil() as u32).min(k).max(1)
    }
}

impl Plan {
    pub fn new(size: &BatchSize, tuning: &Tuning) -> Self {
        let rows = size.tiles * TILE_ROWS;
        // Scores crowd together as the dimension grows, while the bound stays as wide.
        let crowding = (size.field.dimension / 1024).max(1);
        let roomy = if size.queries as u32 * crowding <= 256 { 32_768 } else { 8_192 } * crowding;
        let slice_keys = 2 * size.k_max + 2 * TILE_ROWS;
        let capacity = (roomy + 12 * size.k_max).min(rows).max(slice_keys);
        // Scoring a row reads four times what scanning it does, and a scan is shared by the batch.
        let direct_max = (rows / (8 * size.queries.max(1) as u32)).max(256).min(capacity);
        Self {
            capacity,
            survivors_max: tuning.survivors_max.unwrap_or(capacity).min(capacity),
            direct_max: if tuning.always_scan { 0 } else { direct_max },
            fallback_slices: slices(capacity / slice_keys, size),
            sample: Sample::new(size, capacity),
        }
    }

    /// For `kernels/search/fallback.cuh`, where a small k leaves only its final rows in a slice.
    pub fn finest_slices(&self, size: &BatchSize) -> u32 {
        match size.k_max {
            k @ 1..=TILE_ROWS => slices(self.capacity / k, size),
            _ => self.fallback_slices,
        }
    }
}

fn slices(room: u32, size: &BatchSize) -> u32 {
    room.min(size.tiles).clamp(1, 256)
}
