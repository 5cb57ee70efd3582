//! Decides what a batch uses its table's cells for, and sizes their scans. No choice here makes an answer less exact
//! than was asked.

use truenear_device::{Batch, BatchSize, CellSearch, FirstPass, NarrowCodes, Plan, TILE_ROWS, code_bytes};

use crate::Gpu;
use crate::kernels::DYNAMIC_SHARED_BYTES_MAX;

/// The queries that a warp multiplies at once, as in `kernels/cells/products.cuh`.
pub(super) const GROUP_COLUMNS: u32 = 32;
/// A block keeps the codes of twice as many, if they take no more than this.
const DOUBLE_GROUP_BYTES_MAX: u32 = 32 << 10;
/// Rows in a query's seeds, if it goes on by full codes.
const SEED_ROWS: u32 = 384;
/// Narrow codes have a looser bound, and so gain more from a high threshold. Their seeds are a share of the table.
const NARROW_SEED_PARTS: u32 = 2048;
const NARROW_SEED_ROWS_MIN: u32 = 1536;
const NARROW_SEED_ROWS_MAX: u32 = 4096;
const SEED_ROWS_PER_HIT: u32 = 24;
/// About what a scan of cells reads of each row, if it has narrow codes.
const NARROW_ROW_BYTES: f64 = 280.0;
/// Projecting the queries takes as long as reading this many bytes.
const PROJECTION_BYTES: f64 = 30e6;
/// What a query of a centred table is taken to read of it, when pieces are sized.
const CENTRED_SHARE: f64 = 0.125;
const PIECE_ROWS_MAX: u32 = 2048;

/// A batch that starts from the seeds of its queries.
#[derive(Clone, Copy)]
pub(super) struct CellPlan<'a> {
    pub search: &'a CellSearch<'a>,
    /// Whether it goes on by cells. Otherwise it scans every row.
    pub reads_cells: bool,
    /// The batch's first pass, unless that would not pay.
    pub first_pass: Option<FirstPass<'a>>,
    pub seed_rows: u32,
    pub piece_readers: u32,
    /// About how many rows it reads by cells, counting each once for every group of readers.
    pub rows_read: f64,
}

impl<'a> CellPlan<'a> {
    /// `None` if the batch is to be searched as if there were no cells.
    pub fn new(gpu: &Gpu, batch: &'a Batch, plan: &Plan) -> Option<Self> {
        let (search, size) = (batch.cells.as_ref()?, &batch.size);
        let reading = |first_pass: Option<FirstPass<'a>>| {
            let piece_readers =
                group_readers(first_pass.map_or(code_bytes(&size.field) as u32, |pass| pass.axes.width));
            let least_rows = first_pass.map_or(SEED_ROWS, |_| {
                (search.cells.sealed_rows / NARROW_SEED_PARTS)
                    .clamp(NARROW_SEED_ROWS_MIN, NARROW_SEED_ROWS_MAX)
            });
            let seed_rows = (least_rows + SEED_ROWS_PER_HIT * size.k_max).min(plan.capacity / 4 * 3);
            Self {
                search,
                reads_cells: true,
                first_pass,
                seed_rows,
                piece_readers,
                rows_read: rows_read(search, size, piece_readers),
            }
        };
        let (narrow, full) = (reading(batch.first_pass), reading(None));
        let by_cells = if search.is_forced || narrow.bytes(size) < full.bytes(size) { narrow } else { full };
        let is_quicker = search.is_forced || by_cells.bytes(size) < dense_bytes(gpu, batch);
        if search.cells.is_centred || (search.probes.is_some() && is_quicker) {
            return Some(by_cells);
        }
        // A sample of single rows does not depend on their order, so it needs no seeds beside it.
        (plan.sample.width < TILE_ROWS).then_some(Self { reads_cells: false, ..narrow })
    }

    /// The bytes that the card could read in the time of its scan of cells.
    fn bytes(&self, size: &BatchSize) -> f64 {
        match self.first_pass {
            Some(_) => self.rows_read * NARROW_ROW_BYTES + PROJECTION_BYTES,
            None => self.rows_read * (code_bytes(&size.field) as f64 + 16.0),
        }
    }
}

/// The readers whose codes a block keeps in shared memory. There are never fewer for a shorter code.
pub(super) fn group_readers(code_bytes: u32) -> u32 {
    let bytes = reader_bytes(code_bytes);
    if 2 * GROUP_COLUMNS * bytes <= DOUBLE_GROUP_BYTES_MAX {
        return 2 * GROUP_COLUMNS;
    }
    GROUP_COLUMNS.min(1 << (DYNAMIC_SHARED_BYTES_MAX / bytes).ilog2())
}

/// The shared memory of one reader's code, as in `kernels/cells/scan.cuh`.
pub(super) fn reader_bytes(code_bytes: u32) -> u32 {
    code_bytes | 64
}

/// The most groups that a cell's readers form.
fn groups(size: &BatchSize) -> u32 {
    (size.queries as u32).div_ceil(group_readers(code_bytes(&size.field) as u32))
}

/// The rows in a piece, for a scan of about `rows` to have about `pieces`.
pub(super) fn piece_rows(size: &BatchSize, rows: f64, pieces: u32) -> u32 {
    let least = TILE_ROWS * groups(size).clamp(1, 4);
    ((rows / f64::from(pieces)) as u32).clamp(least, PIECE_ROWS_MAX).next_power_of_two()
}

/// The most pieces that a scan can have.
pub(super) fn pieces_max(size: &BatchSize) -> usize {
    let in_group = size.tiles * TILE_ROWS / piece_rows(size, 0.0, 1) + size.cells + 1;
    groups(size) as usize * in_group as usize
}

fn rows_read(CellSearch { cells, probes, .. }: &CellSearch, size: &BatchSize, piece_readers: u32) -> f64 {
    let (sealed, groups) =
        (f64::from(cells.sealed_rows.max(1)), (size.queries as u32).div_ceil(piece_readers));
    let probed = |probes: &Vec<u32>| probes.iter().map(|&count| cells.rows_read(count)).sum::<f64>() / sealed;
    // The readers of the average row.
    let readers = probes.as_ref().map_or(CENTRED_SHARE * size.queries as f64, probed);
    let later_groups =
        if size.queries as u32 > GROUP_COLUMNS { readers / f64::from(piece_readers) } else { 0.0 };
    sealed * (1.0 - (-readers).exp() + later_groups) + f64::from(cells.unsealed_rows) * f64::from(groups)
}

/// The bytes that the card could read in the time of a scan of every row.
fn dense_bytes(gpu: &Gpu, Batch { size, first_pass, .. }: &Batch) -> f64 {
    let costs = gpu.pass_costs(size);
    let width = first_pass.map_or(code_bytes(&size.field) as f32, |pass| pass.width as f32);
    let scan_bytes = costs.row_bytes(width, size.queries as f32) * (size.tiles * TILE_ROWS) as f32;
    f64::from(scan_bytes + first_pass.map_or(0.0, |_| costs.launch_bytes))
}
