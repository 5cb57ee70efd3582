//! Makes and frees the narrow codes of segments. They are laid out as full codes are, with their terms after them.

use std::ops::Range;

use truenear_device::{Axes, NarrowCodes, PassCosts, PassCounts, Purpose, Result};

use super::segment::Segment;
use crate::Gpu;
use crate::driver::Launch;
use crate::job::slot::JobSlot;
use crate::kernels::params;

/// Codes that one block projects, as in `kernels/rows/axes.cuh`.
pub(crate) const PROJECTED_TOGETHER: u32 = 8;

impl NarrowCodes<Gpu> for Gpu {
    fn project(&mut self, segment: &mut Segment, rows: Range<u32>, axes: &Axes) -> Result<()> {
        let (executor, bytes) = (&mut self.executor, segment.padded as usize * axes.row_bytes());
        executor.mirrors.begin_job();
        executor.reserve(&axes.weights)?;
        if segment.narrow.as_ref().is_none_or(|narrow| narrow.len() != bytes) {
            segment.sketch.forget_from(0);
            segment.narrow = None;
            segment.narrow = Some(executor.heap.device(bytes, Purpose::Search)?);
        }
        executor.sync(&axes.weights)?;
        let job = params::ProjectRows {
            shape: (&segment.field).into(),
            segment: segment.describe(rows.end),
            narrow: segment.describe_narrow(rows.end),
            axes: executor.axes(axes),
            first: rows.start,
            unused: 0,
        };
        let launch = Launch::new([(rows.len() as u32).div_ceil(PROJECTED_TOGETHER), 1], axes.width);
        // SAFETY: these rows have their full codes, the buffer has room for the whole segment, and the weights cover a
        // whole code.
        unsafe { executor.stream.launch(executor.kernels.project_rows, launch, &job) }
    }

    fn free_narrow(&mut self, segment: &mut Segment) {
        segment.narrow = None;
    }

    fn pass_counts(&self, slot: &JobSlot) -> PassCounts {
        bytemuck::pod_read_unaligned(slot.pass_counts.part(0..size_of::<PassCounts>()))
    }

    /// These are an H100's. On a slower card, scanning is a greater part of the time, so a first pass pays sooner.
    fn pass_costs(&self, queries: usize) -> PassCosts {
        let is_by_levels = queries <= 4;
        PassCosts {
            is_by_levels,
            balanced_queries: 270.0,
            epilogue_bytes: 185.0,
            launch_bytes: if is_by_levels { 30e6 } else { 250e6 + 0.7e6 * queries as f32 },
            candidate_bytes: if is_by_levels { 128.0 } else { 96.0 },
            scattering: if is_by_levels { 4.0 } else { 7.0 },
            plain_share: if queries == 1 { 0.9 } else { 1.0 },
        }
    }
}
