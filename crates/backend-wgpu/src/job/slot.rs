//! The buffers of one job in flight, through which its output comes back to the host.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use truenear_device::Result;
use wgpu::{Buffer, QuerySet};

use super::heap::Heap;
use super::script::{Script, Space, TIMESTAMP_WORDS};
use super::workspace::{Recorder, Workspace};
use crate::context::{Context, Readback};

#[derive(Default)]
pub struct JobSlot {
    pub(crate) queries: usize,
    /// Rows that the last search fetched, for the row cache.
    pub(crate) rescored: Cell<Vec<u32>>,
    /// The time of the next job's earlier steps, for which the worker has waited.
    pub(crate) spent: Duration,
    /// Host memory, which the budget does not count.
    download: Option<Buffer>,
    timestamps: Option<QuerySet>,
    output: Rc<OnceCell<Vec<u32>>>,
}

/// Signals that a job slot's job has ended.
pub enum Completion {
    /// A job with no output ends with this many submissions.
    Submitted(u64),
    Read(Download),
}

pub struct Download {
    readback: Readback,
    output: Rc<OnceCell<Vec<u32>>>,
    since: Instant,
    spent: Duration,
}

impl JobSlot {
    /// The finished job's output.
    pub(crate) fn output(&self) -> &[u32] {
        self.output.get().map_or(&[], |words| &words[TIMESTAMP_WORDS as usize..])
    }

    /// Queues a script that the workspace was fitted to, and the return of its output.
    pub(crate) fn launch(
        &mut self,
        heap: &mut Heap,
        workspace: &Workspace,
        script: Script,
    ) -> Result<Completion> {
        let bytes = 4 * u64::from(script.output_words);
        let download = heap.download_buffer(self.download.take(), bytes)?;
        self.download = Some(download.clone());
        if heap.context.capabilities.timestamps && self.timestamps.is_none() {
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
            self.timestamps = Some(heap.context.device.create_query_set(&descriptor));
        }

        let (mut recorder, words) = (Recorder::new(heap, workspace), workspace.space(Space::Words));
        if let Some(timestamps) = &self.timestamps {
            recorder.encoder().write_timestamp(timestamps, 0);
        }
        recorder.record(script)?;
        if let Some(timestamps) = &self.timestamps {
            recorder.encoder().write_timestamp(timestamps, 1);
            recorder.encoder().resolve_query_set(timestamps, 0..2, words, 0);
        }
        recorder.encoder().copy_buffer_to_buffer(words, 0, &download, 0, bytes);
        recorder.finish()?;

        self.output = Rc::default();
        Ok(Completion::Read(Download {
            readback: Readback::start(download, bytes),
            output: self.output.clone(),
            since: Instant::now(),
            spent: std::mem::take(&mut self.spent),
        }))
    }
}

impl Completion {
    pub(crate) fn poll(&self, context: &Context) -> Result<Option<Duration>> {
        context.check()?;
        if !self.is_signalled(context) {
            context.poll()?;
        }
        match self {
            _ if !self.is_signalled(context) => Ok(None),
            Self::Submitted(_) => Ok(Some(Duration::ZERO)),
            Self::Read(download) => Ok(Some(download.spent + download.finish(context)?)),
        }
    }

    fn is_signalled(&self, context: &Context) -> bool {
        match self {
            Self::Submitted(submissions) => context.has_finished(*submissions),
            Self::Read(download) => download.readback.is_ready(),
        }
    }
}

impl Download {
    /// Without timestamps, the time is that since the job was submitted.
    fn finish(&self, context: &Context) -> Result<Duration> {
        let words = self.readback.take(context)?;
        let words = self.output.get_or_init(|| words);
        if !context.capabilities.timestamps {
            return Ok(self.since.elapsed());
        }
        let [start, stop]: [u64; 2] =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..TIMESTAMP_WORDS as usize]));
        let nanoseconds = stop.saturating_sub(start) as f64 * f64::from(context.queue.get_timestamp_period());
        Ok(Duration::from_nanos(nanoseconds as u64))
    }
}
