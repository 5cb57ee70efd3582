//! Rows on a card: segments, the copies that speed up searches of them, and pooled lookups.

pub(crate) mod cache;
pub(crate) mod centroids;
pub(crate) mod narrow;
pub(crate) mod pool;
pub(crate) mod segment;
pub(crate) mod sketches;

use truenear_device::{Purpose, Result, Rows};

use self::sketches::Sketches;
use crate::Gpu;
use crate::driver::buffer::DeviceBuffer;
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::kernels::params;

/// Allocates memory for rows. Sketches and idle mirrors are dropped if they are in the way.
pub(crate) fn allocate_rows(
    executor: &mut Executor,
    sketches: &mut Sketches,
    bytes: usize,
    purpose: Purpose,
) -> Result<DeviceBuffer> {
    executor.heap.ledger.check_growth(bytes as u64, purpose)?;
    sketches.make_way(&executor.heap, bytes as u64);
    executor.allocate(bytes, purpose)
}

pub(crate) fn pack_table(arguments: &mut ArgumentBuffer, rows: &Rows<Gpu>) -> params::Table {
    let segments: Vec<_> = rows.segments.iter().map(|&(segment, rows)| segment.describe(rows)).collect();
    params::Table {
        shape: (&rows.field).into(),
        segments: arguments.put(&segments),
        shift: rows.shift,
        tiles: rows.tiles,
    }
}
