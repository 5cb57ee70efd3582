//! The buffers and events of one job in flight.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytemuck::NoUninit;

use super::buffer::{DeviceBuffer, Heap, PinnedBuffer};
use super::driver::{Event, Stream};
use super::replay::Replay;
use super::sketches::Report;
use crate::error::Result;
use crate::memory::Purpose;

/// Pinned memory, and the device memory that it is copied to.
pub(super) struct Inlet {
    pub host: PinnedBuffer,
    pub device: DeviceBuffer,
}

impl Inlet {
    fn new(heap: &Heap, host_bytes: usize, device_bytes: usize) -> Result<Self> {
        Ok(Self { host: heap.pinned(host_bytes)?, device: heap.device(device_bytes, Purpose::Search)? })
    }

    pub fn fit(&mut self, heap: &Heap, bytes: usize) -> Result<()> {
        heap.fit_pinned(&mut self.host, bytes)?;
        heap.fit_device(&mut self.device, bytes)
    }
}

pub(crate) struct Lane {
    /// Queries, or rows being uploaded.
    pub(super) vectors: Inlet,
    /// Everything else that a job's kernels read.
    pub(super) parcel: Inlet,
    /// The size that the parcel goes back to after a job that needed more.
    parcel_bytes: usize,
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
}

pub(super) struct Marks {
    pub staged: Event,
    pub start: Event,
    pub stop: Event,
    pub delivered: Event,
}

/// Signals that a lane's job has ended.
pub(crate) struct Completion {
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

impl Lane {
    pub(super) fn new(
        heap: &Heap,
        vectors: [usize; 2],
        parcel: [usize; 2],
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
            parcel: Inlet::new(heap, parcel[0], parcel[1])?,
            parcel_bytes: parcel[1],
            trace: heap.pinned(0)?,
            traced: Cell::new(0),
            output: heap.pinned(output_bytes)?,
            output_split: 0,
            output_end: 0,
            marks: Rc::new(marks),
            replay: Replay::default(),
            report: Report::new(heap)?,
        })
    }

    /// Ends a job with what has been queued on `stream`.
    pub(super) fn deliver(&self, stream: &Stream, is_timed: bool) -> Result<Completion> {
        stream.record(&self.marks.delivered)?;
        Ok(Completion { marks: self.marks.clone(), is_timed, is_delivered: true })
    }

    /// Runs `pack`, which may put addresses in the parcel, and queues the parcel's copy to the device.
    pub(super) fn send_parcel<T>(
        &mut self,
        heap: &Heap,
        stream: &Stream,
        pack: impl Fn(&mut Parcel) -> T,
    ) -> Result<T> {
        if self.parcel.device.len() > self.parcel_bytes {
            self.parcel = Inlet::new(heap, self.parcel_bytes, self.parcel_bytes)?;
        }
        loop {
            let mut parcel = Parcel { inlet: &mut self.parcel, len: 0 };
            let packed = pack(&mut parcel);
            let len = parcel.len;
            if len <= self.parcel.device.len() {
                self.parcel.host.send(0..len, &self.parcel.device, 0, stream)?;
                return Ok(packed);
            }
            self.parcel.fit(heap, len)?;
        }
    }
}

/// Arrays packed for one copy to the device. Past its room it only measures, so that it can grow and be
/// packed again.
pub(super) struct Parcel<'a> {
    inlet: &'a mut Inlet,
    len: usize,
}

impl Parcel<'_> {
    /// Returns the address that the items will have on the device.
    pub fn put<T: NoUninit>(&mut self, items: &[T]) -> u64 {
        let at = self.len.next_multiple_of(16);
        self.len = at + size_of_val(items);
        if self.len <= self.inlet.device.len() {
            self.inlet.host.fill(at, bytemuck::cast_slice(items));
        }
        self.inlet.device.address() + at as u64
    }
}
