//! Rows on a device: segments, their narrow and centred codes, their vectors in host memory, and pooled lookups.

pub(crate) mod centred;
pub(crate) mod narrow;
pub(crate) mod pool;
pub(crate) mod segment;
pub(crate) mod tiers;

use std::ops::Range;

use truenear_device::Rows;

use self::segment::Segment;
use crate::Wgpu;

/// Each segment, with the rows of the table that it holds.
pub(crate) fn spans<'a>(rows: &Rows<'a, Wgpu>) -> impl Iterator<Item = (&'a Segment, Range<u32>)> {
    let starts = (0..).map(|at: u32| at << rows.shift);
    rows.segments.iter().zip(starts).map(|(&(segment, count), start)| (segment, start..start + count))
}
