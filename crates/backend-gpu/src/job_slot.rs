//! The buffers and events of one job in flight.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use truenear_core::Lineage;
use truenear_device::{Purpose, Result};

use super::buffer::{DeviceBuffer, Heap, PinnedBuffer};
use super::driver::{Event, Stream};
use super::parcel::Parcel;
use super::replay::Replay;
use super::sketches::Report;

/// Pinned memory, and the device memory that it is copied to.
pub(super) struct Inlet {
    pub host: PinnedBuffer,
    pub device: DeviceBuffer,
}

impl Inlet {
    pub fn new(heap: &Heap, host_bytes: usize, device_bytes: usize) -> Result<Self> {
        Ok(Self { host: heap.pinned(host_bytes)?, device: heap.device(device_bytes, Purpose::Search)? })
    }

    pub fn fit(&mut self, heap: &Heap, bytes: usize) -> Result<()> {
        heap.fit_pinned(&mut self.host, bytes)?;
        heap.fit_device(&mut self.device, bytes)
    }
}

pub struct JobSlot {
    /// Queries, or rows being uploaded.
    pub(super) vectors: Inlet,
    /// Everything else that a job's kernels read.
    pub(super) parcel: Parcel,
    /// Rows that the last search rescored, for the row cache, and how many it has yet to take.
    pub(super) trace: PinnedBuffer,
    pub(super) traced: Cell<usize>,
    /// Kernels write a search's results straight here.
    pub(super) output: PinnedBuffer,
    /// What the last job put in the output: outcomes then hits, or pooled vectors.
    pub(super) output_split: usize,
    pub(super) output_end: usize,
    pub(super) marks: Rc<Marks>,
    pub(super) replay: Replay,
    pub(super) report: Report,
    /// What the last search was of.
    pub(super) table: Option<Lineage>,
}

pub(super) struct Marks {
    pub staged: Event,
    pub start: Event,
    pub stop: Event,
    pub delivered: Event,
}

/// Signals that a job slot's job has ended.
pub struct Completion {
    pub(super) marks: Rc<Marks>,
    /// Whether `start` and `stop` were recorded.
    pub(super) is_timed: bool,
    /// Whether `delivered` was, in which case it comes last.
    pub(super) is_delivered: bool,
}

impl Completion {
    pub(super) fn poll(&self) -> Result<Option<Duration>> {
        let Marks { start, stop, delivered, .. } = &*self.marks;
        if !if self.is_delivered { delivered } else { stop }.is_done()? {
            return Ok(None);
        }
        Ok(Some(if self.is_timed { stop.since(start)? } else { Duration::ZERO }))
    }
}

impl JobSlot {
    pub(super) fn new(
        heap: &Heap,
        vectors: [usize; 2],
        parcel_bytes: usize,
        output_bytes: usize,
    ) -> Result<Self> {
        let event = |is_timed| Event::new(&heap.context, is_timed);
        let marks = Marks {
            staged: event(false)?,
            start: event(true)?,
            stop: event(true)?,
            delivered: event(false)?,
        };
        Ok(Self {
            vectors: Inlet::new(heap, vectors[0], vectors[1])?,
            parcel: Parcel::new(heap, parcel_bytes)?,
            trace: heap.pinned(0)?,
            traced: Cell::new(0),
            output: heap.pinned(output_bytes)?,
            output_split: 0,
            output_end: 0,
            marks: Rc::new(marks),
            replay: Replay::default(),
            report: Report::new(heap)?,
            table: None,
        })
    }

    /// Ends a job with what has been queued on `stream`.
    pub(super) fn deliver(&self, stream: &Stream, is_timed: bool) -> Result<Completion> {
        stream.record(&self.marks.delivered)?;
        Ok(Completion { marks: self.marks.clone(), is_timed, is_delivered: true })
    }
}
