//! The buffers and events of one job in flight.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use truenear_core::Lineage;
use truenear_device::{PassCounts, Result};

use super::arguments::ArgumentBuffer;
use crate::driver::buffer::{Heap, PinnedBuffer, StagingBuffer};
use crate::driver::graph::Replay;
use crate::driver::{Event, Stream};

pub struct JobSlot {
    /// Queries, or rows being uploaded.
    pub(crate) vectors: StagingBuffer,
    /// Everything else that a job's kernels read.
    pub(crate) arguments: ArgumentBuffer,
    /// Rows that the last search rescored, for the row cache, and how many it has yet to take.
    pub(crate) rescored: PinnedBuffer,
    pub(crate) rescored_count: Cell<usize>,
    /// Kernels write a search's results straight here.
    pub(crate) output: PinnedBuffer,
    /// What the last job put in the output: outcomes then hits, or pooled vectors.
    pub(crate) output_split: usize,
    pub(crate) output_end: usize,
    pub(crate) events: Rc<JobEvents>,
    pub(crate) replay: Replay,
    /// What the last first pass could not rule out.
    pub(crate) pass_counts: PinnedBuffer,
    /// Whether the last search's pass read every row, so that those say how well its width suits.
    pub(crate) has_pass_counts: bool,
    /// A scan by levels counts in only some of its tiles.
    pub(crate) samples_pass_counts: bool,
    /// The table that the last search read.
    pub(crate) table: Option<Lineage>,
}

pub(crate) struct JobEvents {
    /// The job's input is ready for another stream.
    pub staged: Event,
    /// These two time its kernels.
    pub start: Event,
    pub stop: Event,
    pub finished: Event,
}

/// Signals that a job has ended.
pub struct Completion {
    pub(crate) events: Rc<JobEvents>,
    /// Whether `start` and `stop` were recorded.
    pub(crate) is_timed: bool,
    /// Whether `finished` was recorded. If so, it is the last event.
    pub(crate) has_finish_event: bool,
}

impl Completion {
    pub(crate) fn poll(&self) -> Result<Option<Duration>> {
        let JobEvents { start, stop, finished, .. } = &*self.events;
        if !if self.has_finish_event { finished } else { stop }.is_done()? {
            return Ok(None);
        }
        Ok(Some(if self.is_timed { stop.since(start)? } else { Duration::ZERO }))
    }
}

impl JobSlot {
    pub(crate) fn new(
        heap: &Heap,
        vectors: [usize; 2],
        argument_bytes: usize,
        output_bytes: usize,
    ) -> Result<Self> {
        let event = |is_timed| Event::new(&heap.context, is_timed);
        let events = JobEvents {
            staged: event(false)?,
            start: event(true)?,
            stop: event(true)?,
            finished: event(false)?,
        };
        Ok(Self {
            vectors: StagingBuffer::new(heap, vectors[0], vectors[1])?,
            arguments: ArgumentBuffer::new(heap, argument_bytes)?,
            rescored: heap.pinned(0)?,
            rescored_count: Cell::new(0),
            output: heap.pinned(output_bytes)?,
            output_split: 0,
            output_end: 0,
            events: Rc::new(events),
            replay: Replay::default(),
            pass_counts: heap.pinned(size_of::<PassCounts>())?,
            has_pass_counts: false,
            samples_pass_counts: false,
            table: None,
        })
    }

    /// Ends a job with what has been queued on `stream`.
    pub(crate) fn finish(&self, stream: &Stream, is_timed: bool) -> Result<Completion> {
        stream.record(&self.events.finished)?;
        Ok(Completion { events: self.events.clone(), is_timed, has_finish_event: true })
    }
}

/// Kernels read up to this much of queries straight from host memory, which is quicker than a copy.
const MAPPED_BYTES_MAX: usize = 256 << 10;
/// Larger sets of queries are sent in pieces, so that the bus works while the host copies.
const STAGE_PIECE_BYTES: usize = 512 << 10;

/// f32 rows at any address that the device can read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Vectors {
    pub address: u64,
    pub stride_bytes: u64,
}

impl Vectors {
    pub fn row(&self, index: usize) -> u64 {
        self.address + index as u64 * self.stride_bytes
    }
}

impl JobSlot {
    /// Brings a batch's queries to where the kernels on `compute` can read them. Any copy runs on `copies`.
    pub(crate) fn stage_queries(
        &mut self,
        dimension: u32,
        pieces: &[&[u8]],
        copies: &Stream,
        compute: &Stream,
    ) -> Result<Vectors> {
        let (StagingBuffer { host, device }, stride_bytes) = (&mut self.vectors, 4 * u64::from(dimension));
        let (mut sent, mut filled) = (0, 0);
        for piece in pieces.iter().flat_map(|piece| piece.chunks(STAGE_PIECE_BYTES)) {
            if filled - sent >= STAGE_PIECE_BYTES {
                host.send(sent..filled, device, sent, copies)?;
                sent = filled;
            }
            host.fill(filled, piece);
            filled += piece.len();
        }
        if filled <= MAPPED_BYTES_MAX {
            return Ok(Vectors { address: host.address(), stride_bytes });
        }
        host.send(sent..filled, device, sent, copies)?;
        copies.record(&self.events.staged)?;
        compute.wait(&self.events.staged)?;
        Ok(Vectors { address: device.address(), stride_bytes })
    }
}
