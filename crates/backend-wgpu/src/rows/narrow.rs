//! A segment's narrow codes, in a buffer of their own so that they can be freed.

use std::ops::Range;

use truenear_device::{
    Axes, BatchSize, FIRST_WIDTH, KeptRows, NarrowCodes, PassCosts, PassCounts, Purpose, Result, TILE_ROWS,
};
use wgpu::BindGroup;

use super::segment::Segment;
use crate::Wgpu;
use crate::job::heap::{Block, Heap, STORAGE};
use crate::job::script::{Script, Space};
use crate::job::slot::JobSlot;
use crate::kernels::params::Frame;
use crate::kernels::{Kernel, TEAM_THREADS, params};

pub(crate) struct Narrow {
    width: u32,
    pub group: BindGroup,
    _block: Block,
}

impl Narrow {
    fn new(heap: &Heap, frame: &Frame, axes: &Axes) -> Result<Self> {
        let rows = (frame.terms_at / frame.chunks).next_multiple_of(TILE_ROWS);
        let block = heap.block(u64::from(rows) * axes.row_bytes() as u64, STORAGE, Purpose::Search)?;
        let group = heap.group(&heap.kernels.sink, [block.buffer.as_entire_buffer_binding()])?;
        Ok(Self { width: axes.width, group, _block: block })
    }
}

/// The frame in which a team has a lane for every four places of a narrow code, and the teams in a workgroup.
pub(crate) fn projecting(frame: &Frame, width: u32) -> (Frame, u32) {
    let lanes = (width / 4).next_power_of_two();
    (Frame { lanes, ..*frame }, TEAM_THREADS / lanes)
}

impl Wgpu {
    /// Returns the weights' place among the quads.
    pub(crate) fn script_weights(&mut self, script: &mut Script, frame: &Frame, axes: &Axes) -> Result<u32> {
        let quads = 2 * frame.chunks * axes.width;
        let at = script.take(Space::Quads, quads.into());
        self.mirrors.copy(&self.heap, script, &axes.weights, Space::Quads.at(at), 4 * quads as usize)?;
        Ok(at)
    }
}

impl NarrowCodes<Self> for Wgpu {
    fn project(&mut self, segment: &mut Segment, rows: Range<u32>, axes: &Axes) -> Result<()> {
        let kept = segment.narrow.take().filter(|narrow| narrow.width == axes.width);
        let narrow = kept.map_or_else(|| Narrow::new(&self.heap, &segment.frame, axes), Ok)?;
        let write = |backend: &mut Self, script: &mut Script| {
            let task = params::Project {
                first: rows.start,
                end: rows.end,
                weights_at: backend.script_weights(script, &segment.frame, axes)?,
                axes_width: axes.width,
                pass_width: axes.first_width(),
                unit: axes.unit as f32,
            };
            let (frame, teams) = projecting(&segment.frame, axes.width);
            let groups = (rows.len() as u32).div_ceil(teams);
            script.run_on(
                Kernel::Project,
                groups,
                (&frame, &task),
                Some(segment.group()),
                Some(&narrow.group),
            );
            Ok(())
        };
        self.run(write, |heap, workspace, script| workspace.submit(heap, script))?;
        segment.narrow = Some(narrow);
        Ok(())
    }

    fn free_narrow(&mut self, segment: &mut Segment) {
        segment.narrow = None;
    }

    /// A search's output starts with two counts for each query.
    fn pass_counts(&self, slot: &JobSlot) -> Option<PassCounts> {
        let counts = slot.output()[..2 * slot.queries].as_chunks::<2>().0;
        let total = |at: usize| counts.iter().fold(0u32, |total, own| total.saturating_add(own[at]));
        Some(PassCounts { candidates: total(0), full_codes: total(1), ..PassCounts::default() })
    }

    fn kept_rows(&self, slot: &JobSlot) -> Option<KeptRows> {
        Some(KeptRows { rows: self.pass_counts(slot)?.full_codes.into(), is_estimated: false })
    }

    /// These follow from the kernels' instructions on a typical card, and have not been fitted to timings.
    fn pass_costs(&self, size: &BatchSize) -> PassCosts {
        PassCosts {
            is_by_levels: true,
            balanced_queries: 24.0,
            epilogue_bytes: 48.0,
            launch_bytes: 10e6,
            candidate_bytes: 256.0,
            scattering: 4.0,
            plain_share: 1.0,
            read_share: size.read_share,
            least_width: FIRST_WIDTH,
        }
    }
}
