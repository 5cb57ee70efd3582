//! Split segments. Kernels here cannot read host memory, so the host stages the vectors that a job needs, unless the
//! row cache has them.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use truenear_core::DenseField;
use truenear_device::{CachedRow, HostRows, HostVectors, Purpose, Result, SplitSupport, slot_bytes};
use wgpu::BindGroup;

use super::segment::Segment;
use crate::Wgpu;
use crate::job::heap::{Heap, Source};
use crate::job::script::{Command, Run, Script};
use crate::job::slot::{Completion, JobSlot};
use crate::kernels::params::Frame;
use crate::kernels::{Kernel, THREADS, params};

/// The staging buffer through which vectors in host memory reach a kernel. It holds them as a segment would, and then
/// their labels and ordinals.
pub(crate) struct Staging {
    source: Source,
}

impl Staging {
    pub fn new(heap: &Heap, bytes: u64) -> Result<Rc<Self>> {
        Ok(Rc::new(Self { source: heap.source(bytes, Purpose::Search)? }))
    }

    pub fn bytes(&self) -> u64 {
        self.source.block.buffer.size()
    }

    pub fn rows_max(&self, frame: &Frame) -> u32 {
        (self.bytes() / (16 * u64::from(frame.row_quads) + 12)) as u32
    }

    /// Has up to [`Self::rows_max`] rows copied in, once earlier commands are done with it. Returns the frame and the
    /// source of a dispatch that reads them.
    pub fn fill(&self, script: &mut Script, frame: &Frame, runs: Vec<Run>) -> (Frame, &BindGroup) {
        let rows: u32 = runs.iter().map(|(_, rows)| rows.len() as u32).sum();
        script.commands.push(Command::Stage { to: self.source.block.buffer.clone(), runs });
        let labels_at = 4 * rows * frame.row_quads;
        let frame =
            Frame { rows, vectors_at: 0, labels_at, ordinals_at: labels_at + rows, is_staged: 1, ..*frame };
        (frame, &self.source.group)
    }
}

/// What a split segment has in place of its vectors.
#[derive(Clone)]
pub(crate) struct Split {
    pub host: Rc<HostRows>,
    pub staging: Rc<Staging>,
}

impl Split {
    /// These rows, in pieces that fit the staging buffer.
    pub fn pieces(&self, frame: &Frame, rows: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let step = self.staging.rows_max(frame);
        rows.clone().step_by(step as usize).map(move |first| first..rows.end.min(first + step))
    }
}

struct Slab {
    source: Source,
    sink: BindGroup,
}

#[derive(Default)]
pub(crate) struct Tiers {
    /// The split segments keep it alive.
    staging: Weak<Staging>,
    slabs: HashMap<u16, Slab>,
}

/// Where a dispatch finds a row of a split segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Slab(u16),
    Staging,
}

impl Tiers {
    pub fn staging_bytes(&self) -> u64 {
        self.staging.upgrade().map_or(0, |staging| staging.bytes())
    }

    /// Makes rows of split segments readable, and calls `read` for each source that has some, with their places in
    /// it. `rows` has each one's segment, its place there and what the caller knows it by. Equal rows that are
    /// adjacent are staged once.
    pub fn fetch<T: Copy>(
        &self,
        script: &mut Script,
        frame: &Frame,
        rows: &[(&Split, u32, T)],
        mut read: impl FnMut(&mut Script, (&Frame, &BindGroup), &[(u32, T)]),
    ) {
        let origin = |&(split, place, _): &(&Split, u32, T)| {
            split
                .host
                .cached(place)
                .map_or((Origin::Staging, place), |slot| (Origin::Slab(slot.slab), slot.index.into()))
        };
        let mut sorted: Vec<_> = rows.iter().map(|row| (origin(row), row)).collect();
        sorted.sort_by_key(|&((origin, _), _)| origin);
        for own in sorted.chunk_by(|a, b| a.0.0 == b.0.0) {
            if let Origin::Slab(slab) = own[0].0.0 {
                let places: Vec<_> = own.iter().map(|&((_, index), &(.., item))| (index, item)).collect();
                read(script, (&Frame { vectors_at: 0, ..*frame }, &self.slabs[&slab].source.group), &places);
                continue;
            }
            let staging = &own[0].1.0.staging;
            let distinct: Vec<_> =
                own.chunk_by(|(_, a), (_, b)| std::ptr::eq(a.0, b.0) && a.1 == b.1).collect();
            for piece in distinct.chunks(staging.rows_max(frame) as usize) {
                let runs = piece
                    .iter()
                    .map(|same| same[0].1)
                    .map(|(split, place, _)| (split.host.clone(), *place..place + 1));
                let (frame, source) = staging.fill(script, frame, runs.collect());
                let places = piece
                    .iter()
                    .zip(0..)
                    .flat_map(|(same, at)| same.iter().map(move |&(_, &(.., item))| (at, item)));
                read(script, (&frame, source), &places.collect::<Vec<_>>());
            }
        }
    }
}

impl HostVectors<Self> for Wgpu {
    fn split_support(&self) -> SplitSupport {
        SplitSupport { segment_bytes: Segment::bytes, pinner: None }
    }

    fn create_split(
        &mut self,
        field: DenseField,
        capacity: u32,
        purpose: Purpose,
        host: Rc<HostRows>,
    ) -> Result<Segment> {
        self.heap.ledger.check_growth(Segment::bytes(&field, capacity, true), purpose)?;
        let staging_bytes = self.workspace_bytes / 16;
        let staging = self
            .tiers
            .staging
            .upgrade()
            .map_or_else(|| self.allocate(|heap| Staging::new(heap, staging_bytes)), Ok)?;
        self.tiers.staging = Rc::downgrade(&staging);
        let split = Split { host, staging };
        self.allocate(|heap| Segment::new(heap, &field, capacity, purpose, Some(split.clone())))
    }

    fn take_rescored(&self, slot: &JobSlot) -> Vec<u32> {
        slot.rescored.take()
    }

    fn open_slab(&mut self, slab: u16, row_bytes: usize, slots: u32) -> Result<()> {
        let (source, sink) =
            self.heap.source_and_sink(u64::from(slots) * slot_bytes(row_bytes) as u64, Purpose::Search)?;
        self.tiers.slabs.insert(slab, Slab { source, sink });
        Ok(())
    }

    fn close_slab(&mut self, slab: u16) {
        self.tiers.slabs.remove(&slab);
    }

    /// Each job asks [`HostRows::cached`] where its rows are, so there is nothing to do.
    fn point_to_cache(&mut self, _: &[CachedRow<Self>]) -> Result<()> {
        Ok(())
    }

    fn copy_to_cache(&mut self, _: &mut JobSlot, rows: &[CachedRow<Self>]) -> Result<Completion> {
        let mut rows: Vec<_> =
            rows.iter().filter_map(|row| Some((row.slot?, row.segment.split.as_ref()?, row))).collect();
        rows.sort_by_key(|(slot, ..)| slot.slab);
        let mut script = Script::default();
        for own in rows.chunk_by(|a, b| a.0.slab == b.0.slab) {
            let (sink, staging, frame) =
                (&self.tiers.slabs[&own[0].0.slab].sink, &own[0].1.staging, &own[0].2.segment.frame);
            for piece in own.chunks(staging.rows_max(frame) as usize) {
                let runs = piece.iter().map(|(_, split, row)| (split.host.clone(), row.place..row.place + 1));
                let (frame, source) = staging.fill(&mut script, frame, runs.collect());
                let slots: Vec<u32> = piece.iter().map(|(slot, ..)| slot.index.into()).collect();
                let task = params::Scatter { slots_at: script.put(&slots), count: frame.rows };
                let groups = (task.count * frame.row_quads).div_ceil(THREADS);
                script.run_on(Kernel::Scatter, groups, (&frame, &task), Some(source), Some(sink));
            }
        }
        self.queue_write(script)
    }
}
