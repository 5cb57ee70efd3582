//! The back end for any card with a Vulkan or Metal driver, through wgpu.
//!
//! A job is first written down as a [`Script`]. The workspace then grows to fit it, and it is submitted.

mod context;
mod job;
mod kernels;
mod open;
mod rows;
mod search;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::cast_slice;
use truenear_core::DenseField;
use truenear_device::{
    Backend, Bags, Batch, BatchSize, Centre, CentredCodes, CentroidCache, CentroidScorer, DeviceInfo, Hit,
    HostVectors, Ledger, NarrowCodes, Outcome, Points, Purpose, Result, RowTag, Rows, Tuning,
};
pub use wgpu;

pub use self::context::adapters::software_flags;
pub use self::context::compute::Compute;
use self::job::heap::Heap;
use self::job::mirrors::Mirrors;
use self::job::script::Script;
use self::job::slot::{Completion, JobSlot};
use self::job::workspace::Workspace;
use self::rows::pool::script_pool;
use self::rows::segment::Segment;
use self::rows::tiers::Tiers;

/// A search dispatches several times for each segment, so segments are larger here than elsewhere.
const SEGMENT_BYTES_MAX: u64 = 1 << 30;

pub struct Wgpu {
    info: DeviceInfo,
    tuning: Tuning,
    /// What a batch of several queries may take. A single query takes what it needs.
    workspace_bytes: u64,
    workspace: Workspace,
    /// Of a fixed size, since uploads and repacks must not fail for lack of memory.
    write_space: Workspace,
    mirrors: Mirrors,
    tiers: Tiers,
    scorers: CentroidCache<CentroidScorer>,
    heap: Heap,
}

impl Wgpu {
    /// The part of the workspace that the tests of filters may take, and likewise the gathered members of bags.
    fn share_bytes(&self) -> u64 {
        self.workspace_bytes / 8
    }

    /// Writes a script, makes room for it and hands it to `submit`. A job that fails has queued nothing.
    fn run<T>(
        &mut self,
        write: impl FnOnce(&mut Self, &mut Script) -> Result<()>,
        submit: impl FnOnce(&mut Heap, &Workspace, Script) -> Result<T>,
    ) -> Result<T> {
        let mut script = Script::default();
        self.mirrors.cache.begin_job();
        let submitted = write(self, &mut script)
            .and_then(|()| self.mirrors.cache.evicting(|| self.workspace.fit(&self.heap, &script)))
            .and_then(|()| submit(&mut self.heap, &self.workspace, script));
        if submitted.is_err() {
            self.mirrors.cache.abandon_job();
            self.workspace.release();
        }
        submitted
    }

    fn launch(
        &mut self,
        slot: &mut JobSlot,
        write: impl FnOnce(&mut Self, &mut Script) -> Result<()>,
    ) -> Result<Completion> {
        self.run(write, |heap, workspace, script| slot.launch(heap, workspace, script))
    }

    /// Retries while there are mirrors or scratch space to give up.
    fn allocate<T>(&mut self, create: impl Fn(&Heap) -> Result<T>) -> Result<T> {
        self.mirrors.cache.begin_job();
        self.mirrors.cache.evicting(|| create(&self.heap)).or_else(|_| {
            self.workspace.release();
            create(&self.heap)
        })
    }

    fn queue_write(&mut self, script: Script) -> Result<Completion> {
        self.write_space.submit(&mut self.heap, script)?;
        Ok(Completion::Submitted(self.heap.context.submitted))
    }
}

impl Backend for Wgpu {
    type Segment = Segment;
    type JobSlot = JobSlot;
    type Event = Completion;

    const ASYNCHRONOUS: bool = true;
    const READS_CELLS: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.heap.ledger
    }

    /// Leaves room for the padding of rows.
    fn segment_bytes(&self, tuning: &Tuning) -> u64 {
        let by_budget = (self.heap.ledger.usage().budget_bytes / 64).min(SEGMENT_BYTES_MAX);
        tuning.segment_bytes.unwrap_or(by_budget).min(self.heap.context.capabilities.binding_bytes / 8 * 7)
    }

    fn mirrored_bytes(&self) -> u64 {
        self.mirrors.cache.copied_bytes
    }

    /// A fault that this poll meets is reported by the next job.
    fn trim(&mut self) {
        self.mirrors.cache.trim();
        self.scorers.trim();
        let _ = self.heap.context.poll();
    }

    fn search_slot(&mut self) -> Result<JobSlot> {
        Ok(JobSlot::default())
    }

    fn write_slot(&mut self) -> Result<JobSlot> {
        Ok(JobSlot::default())
    }

    fn poll(&mut self, event: &Completion) -> Result<Option<Duration>> {
        event.poll(&self.heap.context)
    }

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose) -> Result<Segment> {
        self.heap.ledger.check_growth(Segment::bytes(&field, capacity, false), purpose)?;
        self.allocate(|heap| Segment::new(heap, &field, capacity, purpose, None))
    }

    fn read(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<RowTag>)> {
        segment.read(&mut self.heap, rows)
    }

    fn upload(
        &mut self,
        _: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        tags: &[RowTag],
    ) -> Result<Completion> {
        let mut script = Script::default();
        to.upload(&mut script, first, vectors, tags);
        self.queue_write(script)
    }

    fn repack(
        &mut self,
        _: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        from: &Segment,
        rows: &[u32],
    ) -> Result<Completion> {
        let mut script = Script::default();
        to.repack(&mut script, first, from, rows);
        self.queue_write(script)
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        let write = |backend: &mut Self, script: &mut Script| {
            let centre_at = backend.script_centre(script, &segment.frame, centre)?;
            segment.encode(script, &[(rows, centre_at)]);
            Ok(())
        };
        self.run(write, |heap, workspace, script| workspace.submit(heap, script))
    }

    fn fits(&self, size: &BatchSize) -> bool {
        self.has_room_for(size)
    }

    fn search(&mut self, slot: &mut JobSlot, rows: &Rows<Self>, batch: &Batch) -> Result<Completion> {
        let vectors = bytemuck::cast_vec(batch.values());
        slot.queries = batch.queries.len();
        slot.rescored.take();
        let started = Instant::now();
        let cells = self.plan_cells(rows, batch, &vectors)?;
        slot.spent = started.elapsed();
        if rows.host_bytes > 0 {
            return self.search_staged(slot, rows, batch, vectors, cells.as_ref());
        }
        self.launch(slot, |backend, script| {
            script.arguments = vectors;
            backend.script_search(script, rows, batch, cells.as_ref())
        })
    }

    fn search_points(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<Completion> {
        self.search_multi(slot, rows, batch, points)
    }

    fn results<'a>(&self, slot: &'a JobSlot) -> (&'a [Outcome], &'a [Hit]) {
        let (outcomes, hits) =
            slot.output()[2 * slot.queries..].split_at(slot.queries * size_of::<Outcome>() / 4);
        (cast_slice(outcomes), cast_slice(hits))
    }

    fn pool(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Completion> {
        self.launch(slot, |backend, script| {
            let sums_at = script.take_output(part.len() as u64 * u64::from(rows.field.dimension));
            script_pool(backend, script, rows, bags, part, sums_at);
            Ok(())
        })
    }

    fn pooled<'a>(&self, slot: &'a JobSlot) -> &'a [f32] {
        cast_slice(slot.output())
    }

    fn narrow_codes(&mut self) -> Option<&mut dyn NarrowCodes<Self>> {
        Some(self)
    }

    fn centred_codes(&mut self) -> Option<&mut dyn CentredCodes<Self>> {
        Some(self)
    }

    fn host_vectors(&mut self) -> Option<&mut dyn HostVectors<Self>> {
        Some(self)
    }
}
