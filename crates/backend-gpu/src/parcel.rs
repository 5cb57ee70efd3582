//! Arrays packed for one copy to the device.
//!
//! That copy delays a job's first kernel. Like searches of one view pack the same bytes, and then it is left out.

use bytemuck::NoUninit;
use truenear_device::Result;

use super::buffer::Heap;
use super::driver::Stream;
use super::job_slot::Inlet;

/// `Signals` of `kernels/types.cuh`, with which every parcel starts.
const SIGNALS: [u32; 3] = [0; 3];

pub(super) struct Parcel {
    inlet: Inlet,
    /// The size that it goes back to after a job that needed more.
    usual_bytes: usize,
    len: usize,
    /// This much of the host's copy is on the device too.
    shared_len: usize,
    has_counters: bool,
}

impl Parcel {
    pub fn new(heap: &Heap, usual_bytes: usize) -> Result<Self> {
        let inlet = Inlet::new(heap, usual_bytes, usual_bytes)?;
        Ok(Self { inlet, usual_bytes, len: 0, shared_len: 0, has_counters: false })
    }

    pub fn signals(&self) -> u64 {
        self.inlet.device.address()
    }

    /// Runs `pack`, which may put addresses in the parcel, and queues the parcel's copy to the device.
    pub fn send<T>(&mut self, heap: &Heap, stream: &Stream, pack: impl Fn(&mut Self) -> T) -> Result<T> {
        if self.inlet.device.len() > self.usual_bytes {
            *self = Self::new(heap, self.usual_bytes)?;
        }
        let packed = loop {
            (self.len, self.has_counters) = (0, false);
            self.put(&SIGNALS);
            let packed = pack(self);
            if self.len <= self.inlet.device.len() {
                break packed;
            }
            self.shared_len = 0;
            self.inlet.fit(heap, self.len)?;
        };
        let is_there = self.len <= std::mem::take(&mut self.shared_len);
        if !is_there {
            self.inlet.host.send(0..self.len, &self.inlet.device, 0, stream)?;
        }
        self.shared_len = if self.has_counters { 0 } else { self.len };
        Ok(packed)
    }

    /// Returns the address that the items will have on the device, where kernels may only read them. Past its room
    /// the parcel only measures, so that it can grow and be packed again.
    pub fn put<T: NoUninit>(&mut self, items: &[T]) -> u64 {
        let (at, bytes) = (self.len.next_multiple_of(16), bytemuck::cast_slice(items));
        self.len = at + bytes.len();
        if self.len > self.shared_len || self.inlet.host.part(at..self.len) != bytes {
            self.shared_len = 0;
            if self.len <= self.inlet.device.len() {
                self.inlet.host.fill(at, bytes);
            }
        }
        self.inlet.device.address() + at as u64
    }

    /// Zeros that kernels may write to.
    pub fn put_counters(&mut self, bytes: usize) -> u64 {
        self.has_counters |= bytes > 0;
        self.put(&vec![0u8; bytes])
    }
}
