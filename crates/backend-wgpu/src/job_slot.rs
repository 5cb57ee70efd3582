//! Brings a job's output back to the host.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use truenear_device::Result;
use wgpu::{Buffer, BufferAsyncError, QuerySet};

use super::context::Context;
use super::heap::Heap;
use super::script::{STAMP_WORDS, Script, Space};
use super::workspace::{Recorder, Workspace};

#[derive(Default)]
pub struct JobSlot {
    pub(super) queries: usize,
    /// Rows that the last search fetched, for the row cache.
    pub(super) trace: Cell<Vec<u32>>,
    /// The time of the next job's earlier steps, for which the worker has waited.
    pub(super) spent: Duration,
    /// Host memory, which the budget does not count.
    landing: Option<Buffer>,
    stamps: Option<QuerySet>,
    output: Rc<OnceCell<Vec<u32>>>,
}

/// Signals that a job slot's job has ended.
pub enum Completion {
    /// A job with no output ends with this many submissions.
    Submitted(u64),
    Read(Reading),
}

pub struct Reading {
    landing: Buffer,
    bytes: u64,
    mapped: Arc<OnceLock<Result<(), BufferAsyncError>>>,
    output: Rc<OnceCell<Vec<u32>>>,
    since: Instant,
    spent: Duration,
}

impl JobSlot {
    /// The finished job's output.
    pub(super) fn output(&self) -> &[u32] {
        self.output.get().map_or(&[], |words| &words[STAMP_WORDS as usize..])
    }

    /// Queues a script that the workspace was fitted to, and the return of its output.
    pub(super) fn launch(
        &mut self,
        heap: &mut Heap,
        workspace: &Workspace,
        script: Script,
    ) -> Result<Completion> {
        let bytes = 4 * u64::from(script.output_words);
        let landing = heap.landing(self.landing.take(), bytes)?;
        self.landing = Some(landing.clone());
        if heap.context.grants.timestamps && self.stamps.is_none() {
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
            self.stamps = Some(heap.context.device.create_query_set(&descriptor));
        }

        let (mut recorder, words) = (Recorder::new(heap, workspace), workspace.space(Space::Words));
        if let Some(stamps) = &self.stamps {
            recorder.encoder().write_timestamp(stamps, 0);
        }
        recorder.record(script)?;
        if let Some(stamps) = &self.stamps {
            recorder.encoder().write_timestamp(stamps, 1);
            recorder.encoder().resolve_query_set(stamps, 0..2, words, 0);
        }
        recorder.encoder().copy_buffer_to_buffer(words, 0, &landing, 0, bytes);
        recorder.finish()?;

        let mapped = Arc::new(OnceLock::new());
        let on_mapped = mapped.clone();
        landing.map_async(wgpu::MapMode::Read, ..bytes, move |result| drop(on_mapped.set(result)));
        self.output = Rc::default();
        Ok(Completion::Read(Reading {
            landing,
            bytes,
            mapped,
            output: self.output.clone(),
            since: Instant::now(),
            spent: std::mem::take(&mut self.spent),
        }))
    }
}

impl Completion {
    pub(super) fn poll(&self, context: &Context) -> Result<Option<Duration>> {
        context.check()?;
        if !self.is_signalled(context) {
            context.poll()?;
        }
        match self {
            _ if !self.is_signalled(context) => Ok(None),
            Self::Submitted(_) => Ok(Some(Duration::ZERO)),
            Self::Read(reading) => Ok(Some(reading.spent + reading.deliver(context)?)),
        }
    }

    fn is_signalled(&self, context: &Context) -> bool {
        match self {
            Self::Submitted(submissions) => context.has_finished(*submissions),
            Self::Read(reading) => reading.mapped.get().is_some(),
        }
    }
}

impl Reading {
    /// Without timestamps, the time is that since the job was submitted.
    fn deliver(&self, context: &Context) -> Result<Duration> {
        if let Some(Err(error)) = self.mapped.get() {
            return Err(context.lost(error));
        }
        let view = self.landing.get_mapped_range(..self.bytes).map_err(|error| context.lost(error))?;
        let words = self.output.get_or_init(|| bytemuck::pod_collect_to_vec(&view));
        drop(view);
        self.landing.unmap();
        if !context.grants.timestamps {
            return Ok(self.since.elapsed());
        }
        let [start, stop]: [u64; 2] =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..STAMP_WORDS as usize]));
        let nanoseconds = stop.saturating_sub(start) as f64 * f64::from(context.queue.get_timestamp_period());
        Ok(Duration::from_nanos(nanoseconds as u64))
    }
}
