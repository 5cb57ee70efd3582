//! How large a batch may be.

use truenear_device::{BatchSize, DeviceChoice, Hit, Outcome, POOLED_BYTES_MAX, Plan, TILE_ROWS};

use super::multi::MultiScratch;
use super::scratch::{Scratch, TEAM_QUERIES};
use crate::Gpu;

/// A quarter of the time after which a device counts as hung.
const FALLBACK_SECONDS_MAX: f64 = 30.0;
/// A fallback takes about this many float64 operations for each product, with its conversions and norms.
const FALLBACK_OPERATIONS: f64 = 4.0;

/// Where the hits start in a job slot's output, after the queries' outcomes.
pub(crate) fn hits_start(queries: usize) -> usize {
    (queries * size_of::<Outcome>()).next_multiple_of(size_of::<Hit>())
}

impl Gpu {
    /// Whether a batch this large has room in the job slot and the workspace, and ends in time even at its worst.
    pub(crate) fn has_room_for(&self, size: &BatchSize) -> bool {
        let executor = &self.executor;
        // A large batch is cut after whole teams, since part of one takes as long to scan.
        let step = if size.queries > TEAM_QUERIES && !size.field.multi { TEAM_QUERIES } else { 1 };
        let (queries, vectors) = (size.queries.next_multiple_of(step), size.vectors.next_multiple_of(step));
        let size = &BatchSize { queries, vectors, ..*size };
        let strip_bytes = if self.strips.is_some() { executor.workspace_bytes / 4 } else { 0 };
        let scratch_bytes = match size.field.multi {
            true => MultiScratch::new(size).total_bytes,
            false => Scratch::new(size, &Plan::new(size, &executor.tuning)).total_bytes,
        };
        // HIP counts a grid's threads in 32 bits, and a scan has one for each row and tile of queries.
        let query_tiles = size.queries.div_ceil(executor.kernels.scanner_of(size).query_tile as usize);
        let rows = u64::from(size.tiles) * u64::from(TILE_ROWS);
        let values = rows * u64::from(size.field.dimension);
        vectors * 4 * size.field.dimension as usize <= executor.staging_bytes()
            && size.list_bytes <= executor.staging_bytes() / 2
            && hits_start(size.queries) + size.hits * size_of::<Hit>() <= POOLED_BYTES_MAX
            && scratch_bytes <= executor.workspace_bytes - strip_bytes
            && (matches!(self.info.id, DeviceChoice::Cuda(_)) || rows * query_tiles as u64 <= u32::MAX.into())
            && vectors <= fallbacks_max(values, executor.float64_products_per_s)
    }
}

/// The queries that could all fall back in time, in a table of this many values.
fn fallbacks_max(values: u64, float64_products_per_s: f64) -> usize {
    (FALLBACK_SECONDS_MAX * float64_products_per_s / (FALLBACK_OPERATIONS * values as f64)) as usize
}

#[cfg(test)]
mod tests {
    use truenear_device::{BATCH_QUERIES_MAX, Backing};

    use super::*;
    use crate::driver::card::{Card, Model};

    fn queries_max(capability: u32, multiprocessors: u32, rows: u64) -> usize {
        let model = Model::Nvidia { capability };
        let card = Card { model, multiprocessors, backing: Backing::Own, bandwidth_bytes_per_s: None };
        fallbacks_max(rows * 768, card.float64_products_per_s())
    }

    #[test]
    fn only_a_card_with_slow_float64_takes_smaller_batches() {
        let (full_t4, full_l4) = (queries_max(75, 40, 4_000_000), queries_max(89, 58, 6_000_000));
        assert!((128..256).contains(&full_t4) && (128..256).contains(&full_l4), "{full_t4}, {full_l4}");
        assert!(queries_max(75, 40, 500_000) >= BATCH_QUERIES_MAX);
        assert!(queries_max(90, 132, 50_000_000) >= BATCH_QUERIES_MAX);
    }
}
