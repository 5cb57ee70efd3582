//! Makes and frees the narrow codes of segments. They are laid out as full codes are, with their terms after them.

use std::ops::Range;

use truenear_device::{
    Axes, BatchSize, FIRST_WIDTH, KeptRows, LEVEL_BYTES, NarrowCodes, PassCosts, PassCounts, Purpose, Result,
};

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

    fn pass_counts(&self, slot: &JobSlot) -> Option<PassCounts> {
        let counts = slot.pass_counts.part(0..size_of::<PassCounts>());
        slot.has_pass_counts.then(|| bytemuck::pod_read_unaligned(counts))
    }

    fn kept_rows(&self, slot: &JobSlot) -> Option<KeptRows> {
        let counts = self.pass_counts(slot).filter(|counts| counts.abandoned == 0)?;
        let is_estimated = slot.samples_pass_counts || counts.repeated_tiles > 0;
        Some(KeptRows { rows: counts.full_codes.into(), is_estimated })
    }

    /// These are an H100's. On a slower card, scanning is a greater part of the time, so a first pass pays sooner. They
    /// are for a scan of every row, since a scan of cells chooses its own widths.
    fn pass_costs(&self, size: &BatchSize) -> PassCosts {
        let (is_by_levels, queries) = (size.queries <= 4, size.queries as f32);
        // With seeds, a short pass has one round and needs no sample.
        let rounds_bytes =
            if size.cells > 0 && size.masks == 0 { 30e6 + 0.05e6 * queries } else { 250e6 + 0.7e6 * queries };
        PassCosts {
            is_by_levels,
            balanced_queries: 270.0,
            epilogue_bytes: 185.0,
            launch_bytes: if is_by_levels { 30e6 } else { rounds_bytes },
            candidate_bytes: if is_by_levels { 128.0 } else { 96.0 },
            scattering: if is_by_levels { 4.0 } else { 6.0 },
            plain_share: if size.queries == 1 { 0.9 } else { 1.0 },
            read_share: 1.0,
            least_width: if is_by_levels { LEVEL_BYTES } else { FIRST_WIDTH },
        }
    }
}
