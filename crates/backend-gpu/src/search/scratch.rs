//! Lays a batch's arrays out in the workspace.

use truenear_device::{
    BatchSize, FIRST_PASS_K_MAX, NARROW_BYTES_MAX, Plan, ROUNDS_MAX, TILE_ROWS, code_bytes, first_round,
};

use super::cell_plan::pieces_max;
use crate::kernels::params;

/// Rows that one block of `build_masks` covers.
pub(crate) const SHEET_ROWS: u32 = 1024;
/// The most queries whose codes one block of a scan reads.
pub(crate) const TEAM_QUERIES: usize = 256;

/// The size of one bitmap of allowed rows.
pub(crate) fn mask_bytes(size: &BatchSize) -> usize {
    (size.tiles * TILE_ROWS).next_multiple_of(SHEET_ROWS) as usize / 8
}

/// Gives out places in the workspace.
#[derive(Default)]
pub(crate) struct Arena {
    pub end: usize,
}

impl Arena {
    pub fn take(&mut self, count: usize, bytes: usize) -> u64 {
        let start = self.end;
        self.end = (start + count * bytes).next_multiple_of(256);
        start as u64
    }
}

/// Where each of a batch's arrays lies in the workspace.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scratch {
    pub values: u64,
    pub codes: u64,
    pub prepared: u64,
    pub states: u64,
    pub fallbacks: u64,
    pub sample: u64,
    pub survivors: u64,
    pub scored: u64,
    /// These five are for a first pass.
    pub narrow_codes: u64,
    pub narrow_prepared: u64,
    pub narrow_states: u64,
    pub best: u64,
    pub best_room: u32,
    /// These five are for cells.
    pub cell_scores: u64,
    pub readers: u64,
    pub reader_counts: u64,
    pub pieces: u64,
    pub shifts: u64,
    pub pooled: u64,
    pub masks: u64,
    pub mask_bytes: u64,
    pub total_bytes: usize,
}

impl Scratch {
    pub fn new(size: &BatchSize, plan: &Plan) -> Self {
        let mut arena = Arena::default();
        let mut take = |count, bytes| arena.take(count, bytes);
        let (queries, width, cells) = (size.queries, code_bytes(&size.field), size.cells as usize);
        let mask_bytes = mask_bytes(size);
        let best_room = (ROUNDS_MAX * first_round(size.k_max.min(FIRST_PASS_K_MAX) as usize)) as u32;
        Self {
            values: take(queries, 8 * width),
            codes: take(queries.next_multiple_of(TEAM_QUERIES), width),
            prepared: take(queries, params::PREPARED_BYTES),
            states: take(queries, params::STATE_BYTES),
            fallbacks: take(queries, 4),
            sample: take(queries, 4 * (plan.sample.tiles * plan.sample.width) as usize),
            survivors: take(queries, 8 * plan.capacity as usize),
            scored: take(queries, 8 * plan.capacity as usize),
            narrow_codes: take(queries.next_multiple_of(TEAM_QUERIES), width.min(NARROW_BYTES_MAX as usize)),
            narrow_prepared: take(queries, params::PREPARED_BYTES),
            narrow_states: take(queries, params::STATE_BYTES),
            best: take(queries, 8 * best_room as usize),
            best_room,
            cell_scores: take(queries, 4 * cells),
            readers: take(queries, 2 * (cells + 1)),
            reader_counts: take(2, 4 * (cells + 2)),
            pieces: take(if cells > 0 { pieces_max(size) } else { 0 }, params::PIECE_BYTES),
            shifts: take(queries, 8),
            pooled: take(queries, 4 * width),
            masks: take(size.masks, mask_bytes),
            mask_bytes: mask_bytes as u64,
            total_bytes: arena.end,
        }
    }
}
