//! Arrays packed for one copy to the device.
//!
//! The copy delays a job's first kernel, so it is left out when the device already has the same bytes. Similar searches
//! of one view usually do pack the same bytes.

use bytemuck::NoUninit;
use truenear_device::Result;

use crate::driver::Stream;
use crate::driver::buffer::{Heap, StagingBuffer};

/// `Signals` of `kernels/common/types.cuh`, with which every argument buffer starts.
const SIGNALS: [u32; 14] = [0; 14];

/// Where `needs_rescan` and `spilled` are in those.
pub(crate) const RESCAN_SIGNALS_AT: u64 = 8;
pub(crate) const SPILL_COUNTS_AT: u64 = 28;

pub(crate) struct ArgumentBuffer {
    buffer: StagingBuffer,
    /// The size that it goes back to after a job that needed more.
    usual_bytes: usize,
    len: usize,
    /// The length of the start of the buffer that is the same on the host and on the device.
    sent_len: usize,
    has_counters: bool,
}

impl ArgumentBuffer {
    pub fn new(heap: &Heap, usual_bytes: usize) -> Result<Self> {
        let buffer = StagingBuffer::new(heap, usual_bytes, usual_bytes)?;
        Ok(Self { buffer, usual_bytes, len: 0, sent_len: 0, has_counters: false })
    }

    pub fn signals(&self) -> u64 {
        self.buffer.device.address()
    }

    /// Runs `pack`, which may put addresses in the argument buffer, and queues the argument buffer's copy to the device.
    pub fn send<T>(&mut self, heap: &Heap, stream: &Stream, pack: impl Fn(&mut Self) -> T) -> Result<T> {
        if self.buffer.device.len() > self.usual_bytes {
            *self = Self::new(heap, self.usual_bytes)?;
        }
        let packed = loop {
            (self.len, self.has_counters) = (0, false);
            self.put(&SIGNALS);
            let packed = pack(self);
            if self.len <= self.buffer.device.len() {
                break packed;
            }
            self.sent_len = 0;
            self.buffer.fit(heap, self.len)?;
        };
        let is_there = self.len <= std::mem::take(&mut self.sent_len);
        if !is_there {
            self.buffer.host.send(0..self.len, &self.buffer.device, 0, stream)?;
        }
        self.sent_len = if self.has_counters { 0 } else { self.len };
        Ok(packed)
    }

    /// Returns the address that the items will have on the device, where kernels may only read them. Items that do not
    /// fit are only counted, so that `send` can grow the buffer and pack them again.
    pub fn put<T: NoUninit>(&mut self, items: &[T]) -> u64 {
        let (at, bytes) = (self.len.next_multiple_of(16), bytemuck::cast_slice(items));
        self.len = at + bytes.len();
        if self.len > self.sent_len || self.buffer.host.part(at..self.len) != bytes {
            self.sent_len = 0;
            if self.len <= self.buffer.device.len() {
                self.buffer.host.fill(at, bytes);
            }
        }
        self.buffer.device.address() + at as u64
    }

    /// Zeros that kernels may write to.
    pub fn put_counters(&mut self, bytes: usize) -> u64 {
        self.has_counters |= bytes > 0;
        self.put(&vec![0u8; bytes])
    }
}
