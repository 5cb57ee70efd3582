//! The back end for any card with a Vulkan, Metal or DX12 driver, through wgpu.
//!
//! A job is first written down as a [`Script`]. The workspace then grows to fit it, and it is submitted.

mod adapters;
mod compute;
mod context;
mod heap;
mod job_slot;
mod kernels;
mod masks;
mod mirrors;
mod open;
mod params;
mod pool;
mod reader;
mod script;
mod search;
mod segment;
mod staged;
#[cfg(test)]
mod tests;
mod tiers;
mod workspace;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::cast_slice;
use truenear_core::{DenseField, Label};
use truenear_device::{
    BATCH_QUERIES_MAX, Backend, Bags, Batch, BatchSize, Centre, DeviceInfo, Hit, HostVectors, Ledger,
    Outcome, POOLED_BYTES_MAX, Plan, Purpose, Result, Rows, Tuning,
};
pub use wgpu;

pub use self::adapters::software_flags;
pub use self::compute::Compute;
use self::heap::Heap;
use self::job_slot::{Completion, JobSlot};
use self::mirrors::Mirrors;
use self::reader::Reader;
use self::script::{Script, Space};
use self::segment::Segment;
use self::tiers::Tiers;
use self::workspace::Workspace;

/// A search dispatches several times for each segment, so segments are larger here than elsewhere.
const SEGMENT_BYTES_MAX: u64 = 1 << 30;
/// Turns of all loops together that one invocation is given. See `kernels/wgsl/common.wgsl`.
const LOOP_TURNS_MAX: u32 = 60_000;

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
    reader: Reader,
    heap: Heap,
}

/// Each segment, with the rows of the table that it holds.
fn spans<'a>(rows: &Rows<'a, Wgpu>) -> impl Iterator<Item = (&'a Segment, Range<u32>)> {
    let starts = (0..).map(|at: u32| at << rows.shift);
    rows.segments.iter().zip(starts).map(|(&(segment, count), start)| (segment, start..start + count))
}

impl Wgpu {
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

    fn queue_write(&mut self, write: impl FnOnce(&mut Script)) -> Result<Completion> {
        let mut script = Script::default();
        write(&mut script);
        self.write_space.submit(&mut self.heap, script)?;
        Ok(Completion::Submitted(self.heap.context.submitted))
    }
}

impl Backend for Wgpu {
    type Segment = Segment;
    type JobSlot = JobSlot;
    type Event = Completion;

    const ASYNCHRONOUS: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.heap.ledger
    }

    /// Leaves room for the padding of rows.
    fn segment_bytes(&self, tuning: &Tuning) -> u64 {
        let by_budget = (self.heap.ledger.usage().budget_bytes / 64).min(SEGMENT_BYTES_MAX);
        tuning.segment_bytes.unwrap_or(by_budget).min(self.heap.context.grants.binding_bytes / 8 * 7)
    }

    fn mirrored_bytes(&self) -> u64 {
        self.mirrors.cache.copied_bytes
    }

    /// A fault that this poll meets is reported by the next job.
    fn trim(&mut self) {
        self.mirrors.cache.trim();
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

    fn read(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)> {
        self.read_back(segment, rows)
    }

    fn upload(
        &mut self,
        _: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        labels: &[Label],
    ) -> Result<Completion> {
        self.queue_write(|script| to.upload(script, first, vectors, labels))
    }

    fn repack(
        &mut self,
        _: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        from: &Segment,
        rows: &[u32],
    ) -> Result<Completion> {
        self.queue_write(|script| to.repack(script, first, from, rows))
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        let write = |backend: &mut Self, script: &mut Script| {
            let centre_at = backend.script_centre(script, &segment.frame, centre)?;
            segment.encode(script, rows, centre_at);
            Ok(())
        };
        self.run(write, |heap, workspace, script| workspace.submit(heap, script))
    }

    fn fits(&self, size: &BatchSize) -> bool {
        let mut script = Script::default();
        let task = Self::lay_out(&mut script, size, &Plan::new(size, &self.tuning));
        let own_bytes: u64 =
            [Space::Quads, Space::Words, Space::Counters].map(|space| script.bytes(space)).iter().sum();
        let vector_bytes = 4 * size.queries as u64 * u64::from(size.field.dimension);
        let mask_bytes = 4 * (size.masks as u64 + 1) * u64::from(task.open_words);
        let shared_bytes = self.window_bytes() + self.gather_bytes() + 2 * self.tiers.stage_bytes();
        size.queries <= BATCH_QUERIES_MAX
            && size.hits * size_of::<Hit>() <= POOLED_BYTES_MAX
            && own_bytes + vector_bytes + mask_bytes + shared_bytes + 2 * size.list_bytes as u64
                <= self.workspace_bytes
    }

    fn search(&mut self, slot: &mut JobSlot, rows: &Rows<Self>, batch: &Batch) -> Result<Completion> {
        let mut vectors = vec![0u32; batch.vectors.iter().map(|piece| piece.len() / 4).sum()];
        let mut rest: &mut [u8] = bytemuck::cast_slice_mut(&mut vectors);
        for piece in &batch.vectors {
            let own;
            (own, rest) = rest.split_at_mut(piece.len());
            own.copy_from_slice(piece);
        }
        slot.queries = batch.queries.len();
        slot.trace.take();
        if rows.host_bytes > 0 {
            return self.search_staged(slot, rows, batch, vectors);
        }
        self.launch(slot, |backend, script| {
            script.parcel = vectors;
            backend.script_search(script, rows, batch)
        })
    }

    fn results<'a>(&self, slot: &'a JobSlot) -> (&'a [Outcome], &'a [Hit]) {
        let (outcomes, hits) = slot.output().split_at(slot.queries * size_of::<Outcome>() / 4);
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
            backend.script_pool(script, rows, bags, part, sums_at);
            Ok(())
        })
    }

    fn pooled<'a>(&self, slot: &'a JobSlot) -> &'a [f32] {
        cast_slice(slot.output())
    }

    fn host_vectors(&mut self) -> Option<&mut dyn HostVectors<Self>> {
        Some(self)
    }
}
