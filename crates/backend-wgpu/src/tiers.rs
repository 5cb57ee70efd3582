//! Split segments. Kernels here cannot read host memory, so the host stages the vectors that a job needs, unless the
//! row cache has them.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use bytemuck::cast_slice;
use truenear_core::{DenseField, Label};
use truenear_device::{CachedRow, HostRows, HostVectors, Purpose, Result, SplitSupport, slot_bytes};
use wgpu::BindGroup;

use super::heap::{Heap, Source};
use super::job_slot::{Completion, JobSlot};
use super::kernels::{Kernel, THREADS};
use super::params::{self, Frame};
use super::script::{Command, Script};
use super::{Segment, Wgpu};

/// Adjacent rows of a split segment.
pub(super) type Run = (Rc<HostRows>, Range<u32>);

/// Where vectors pass through on their way to a kernel. It holds them as a segment would, and then their labels.
pub(super) struct Stage {
    source: Source,
}

impl Stage {
    pub fn new(heap: &Heap, bytes: u64) -> Result<Rc<Self>> {
        Ok(Rc::new(Self { source: heap.source(bytes, Purpose::Search)? }))
    }

    pub fn bytes(&self) -> u64 {
        self.source.block.buffer.size()
    }

    pub fn rows_max(&self, frame: &Frame) -> u32 {
        (self.bytes() / (16 * u64::from(frame.row_quads) + 4)) as u32
    }

    /// Has up to [`Self::rows_max`] rows copied in, once earlier commands are done with it. Returns the frame and the
    /// source of a dispatch that reads them.
    pub fn fill(&self, script: &mut Script, frame: &Frame, runs: Vec<Run>) -> (Frame, &BindGroup) {
        let rows = runs.iter().map(|(_, rows)| rows.len() as u32).sum();
        script.commands.push(Command::Stage { to: self.source.block.buffer.clone(), runs });
        (
            Frame { rows, vectors_at: 0, labels_at: rows * frame.row_quads, is_staged: 1, ..*frame },
            &self.source.group,
        )
    }
}

/// What a stage holds of these rows. Scripts only name them, since a job may stage gigabytes.
pub(super) fn staged_bytes(runs: &[Run]) -> Vec<u8> {
    let size = |(host, rows): &Run| rows.len() * (slot_bytes(host.row_bytes) + size_of::<Label>());
    let mut bytes = Vec::with_capacity(runs.iter().map(size).sum());
    for (host, rows) in runs {
        for vector in host.vectors(rows.clone()).chunks(host.row_bytes) {
            bytes.extend_from_slice(vector);
            bytes.resize(bytes.len().next_multiple_of(16), 0);
        }
    }
    for (host, rows) in runs {
        bytes.extend(rows.clone().flat_map(|row| host.label(row).to_ne_bytes()));
    }
    bytes
}

/// What a split segment has in place of its vectors.
#[derive(Clone)]
pub(super) struct Split {
    pub host: Rc<HostRows>,
    pub stage: Rc<Stage>,
}

impl Split {
    /// These rows, in pieces that fit the stage.
    pub fn pieces(&self, frame: &Frame, rows: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let step = self.stage.rows_max(frame);
        rows.clone().step_by(step as usize).map(move |first| first..rows.end.min(first + step))
    }
}

struct Slab {
    source: Source,
    sink: BindGroup,
}

#[derive(Default)]
pub(super) struct Tiers {
    /// The split segments keep it alive.
    stage: Weak<Stage>,
    slabs: HashMap<u16, Slab>,
}

/// Where a dispatch finds a row of a split segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Slab(u16),
    Stage,
}

impl Tiers {
    pub fn stage_bytes(&self) -> u64 {
        self.stage.upgrade().map_or(0, |stage| stage.bytes())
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
                .map_or((Origin::Stage, place), |slot| (Origin::Slab(slot.slab), slot.index.into()))
        };
        let mut sorted: Vec<_> = rows.iter().map(|row| (origin(row), row)).collect();
        sorted.sort_by_key(|&((origin, _), _)| origin);
        for own in sorted.chunk_by(|a, b| a.0.0 == b.0.0) {
            if let Origin::Slab(slab) = own[0].0.0 {
                let places: Vec<_> = own.iter().map(|&((_, index), &(.., tag))| (index, tag)).collect();
                read(script, (&Frame { vectors_at: 0, ..*frame }, &self.slabs[&slab].source.group), &places);
                continue;
            }
            let stage = &own[0].1.0.stage;
            let distinct: Vec<_> =
                own.chunk_by(|(_, a), (_, b)| std::ptr::eq(a.0, b.0) && a.1 == b.1).collect();
            for piece in distinct.chunks(stage.rows_max(frame) as usize) {
                let runs = piece
                    .iter()
                    .map(|same| same[0].1)
                    .map(|(split, place, _)| (split.host.clone(), *place..place + 1));
                let (frame, source) = stage.fill(script, frame, runs.collect());
                let places = piece
                    .iter()
                    .zip(0..)
                    .flat_map(|(same, at)| same.iter().map(move |&(_, &(.., tag))| (at, tag)));
                read(script, (&frame, source), &places.collect::<Vec<_>>());
            }
        }
    }
}

impl Wgpu {
    pub(super) fn read_back(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)> {
        let row_words = 4 * segment.frame.row_quads as usize;
        let parts =
            [(segment.label(rows.start), rows.len()), (segment.vector(rows.start), rows.len() * row_words)];
        let words = self
            .reader
            .read(&mut self.heap, &parts.map(|((buffer, first), words)| (buffer, first, words as u64)))?;
        let (labels, padded) = words.split_at(rows.len());
        let vectors: Vec<&[u8]> =
            padded.chunks(row_words).map(|row| &cast_slice(row)[..segment.row_bytes]).collect();
        Ok((vectors.concat(), labels.to_vec()))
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
        let stage_bytes = self.workspace_bytes / 16;
        let stage = self
            .tiers
            .stage
            .upgrade()
            .map_or_else(|| self.allocate(|heap| Stage::new(heap, stage_bytes)), Ok)?;
        self.tiers.stage = Rc::downgrade(&stage);
        let split = Split { host, stage };
        self.allocate(|heap| Segment::new(heap, &field, capacity, purpose, Some(split.clone())))
    }

    fn take_rescored(&self, slot: &JobSlot) -> Vec<u32> {
        slot.trace.take()
    }

    fn open_slab(&mut self, slab: u16, row_bytes: usize, slots: u32) -> Result<()> {
        let heap = &self.heap;
        let source = heap.source(u64::from(slots) * slot_bytes(row_bytes) as u64, Purpose::Search)?;
        let sink = heap.group(&heap.kernels.sink, [source.block.buffer.as_entire_buffer_binding()])?;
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
            let (sink, stage, frame) =
                (&self.tiers.slabs[&own[0].0.slab].sink, &own[0].1.stage, &own[0].2.segment.frame);
            for piece in own.chunks(stage.rows_max(frame) as usize) {
                let runs = piece.iter().map(|(_, split, row)| (split.host.clone(), row.place..row.place + 1));
                let (frame, source) = stage.fill(&mut script, frame, runs.collect());
                let slots: Vec<u32> = piece.iter().map(|(slot, ..)| slot.index.into()).collect();
                let task = params::Scatter { slots_at: script.put(&slots), count: frame.rows };
                let groups = (task.count * frame.row_quads).div_ceil(THREADS);
                script.run_on(Kernel::Scatter, groups, (&frame, &task), Some(source), Some(sink));
            }
        }
        self.queue_write(|own| *own = script)
    }
}
