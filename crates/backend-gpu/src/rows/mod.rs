//! Rows on a card: segments, the copies that speed up searches of them, and pooled lookups.

pub(crate) mod cache;
pub(crate) mod centroids;
pub(crate) mod narrow;
pub(crate) mod pool;
pub(crate) mod segment;

use truenear_device::Rows;

use crate::Gpu;
use crate::job::arguments::ArgumentBuffer;
use crate::kernels::params;

pub(crate) fn pack_table(arguments: &mut ArgumentBuffer, rows: &Rows<Gpu>) -> params::Table {
    let segments: Vec<_> = rows.segments.iter().map(|&(segment, rows)| segment.describe(rows)).collect();
    params::Table {
        shape: (&rows.field).into(),
        segments: arguments.put(&segments),
        shift: rows.shift,
        tiles: rows.tiles,
    }
}
