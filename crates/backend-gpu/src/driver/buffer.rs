//! Device memory, pinned host memory, and copies between them.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use truenear_device::{Lease, Ledger, Purpose, Result};

use super::copy::copy_out_of_cache;
use super::{Context, Event, Stream, api};

/// Allocates memory, and charges device memory to the budget.
#[derive(Clone)]
pub(crate) struct Heap {
    pub context: Rc<Context>,
    pub ledger: Arc<Ledger>,
}

impl Heap {
    pub fn device(&self, bytes: usize, purpose: Purpose) -> Result<DeviceBuffer> {
        let lease = self.ledger.lease(bytes as u64, purpose)?;
        let mut address = 0;
        // SAFETY: `address` is a valid place for the answer.
        self.check(unsafe { (self.context.api.memory_alloc)(&mut address, bytes.max(1)) }, bytes)?;
        Ok(DeviceBuffer { context: self.context.clone(), address, bytes, _lease: lease })
    }

    pub fn pinned(&self, bytes: usize) -> Result<PinnedBuffer> {
        let (api, mut host) = (self.context.api, std::ptr::null_mut());
        // SAFETY: `host` is a valid place for the answer.
        self.check(unsafe { (api.host_alloc)(&mut host, bytes.max(1), api.host_alloc_flags()) }, bytes)?;
        let mut buffer = PinnedBuffer { context: self.context.clone(), host: host.cast(), address: 0, bytes };
        // SAFETY: `host` is a mapped allocation of that size, which slices may cover once it is initialised.
        unsafe {
            buffer.host.write_bytes(0, bytes);
            self.check((api.host_address)(&mut buffer.address, host, 0), bytes)?;
        }
        Ok(buffer)
    }

    /// Replaces a buffer that is too small. Only a query larger than any batch needs that.
    pub fn fit_device(&self, buffer: &mut DeviceBuffer, bytes: usize) -> Result<()> {
        if buffer.bytes < bytes {
            *buffer = self.device(bytes, Purpose::Search)?;
        }
        Ok(())
    }

    pub fn fit_pinned(&self, buffer: &mut PinnedBuffer, bytes: usize) -> Result<()> {
        if buffer.bytes < bytes {
            *buffer = self.pinned(bytes)?;
        }
        Ok(())
    }

    fn check(&self, status: api::Status, bytes: usize) -> Result<()> {
        match status {
            api::OUT_OF_MEMORY => Err(self.ledger.exhausted(bytes as u64)),
            status => self.context.check(status, "allocating memory"),
        }
    }
}

/// Dropping it waits for all queued work, so a kernel never outlives its memory.
pub(crate) struct DeviceBuffer {
    context: Rc<Context>,
    address: u64,
    bytes: usize,
    _lease: Lease,
}

impl DeviceBuffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Copies to ordinary memory, and waits for that on an event of this stream.
    pub fn read(&self, at: usize, bytes: &mut [u8], (stream, done): (&Stream, &Event)) -> Result<()> {
        assert!(at + bytes.len() <= self.bytes, "a copy stays inside its buffer");
        let (from, copy) = (self.address + at as u64, self.context.api.copy_out);
        // SAFETY: the source is in bounds, and `bytes` stays borrowed until the copy has ended.
        let status = unsafe { copy(bytes.as_mut_ptr().cast(), from, bytes.len(), stream.handle()) };
        let wait = || {
            self.context.check(status, "copying from the device")?;
            stream.record(done)?;
            done.wait()
        };
        wait().inspect_err(|_| self.context.drain())
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: the allocation is this buffer's own, and no work still uses it.
        unsafe { (self.context.api.memory_free)(self.address) };
    }
}

/// Host memory that the device can read and write. The host must touch only parts that no queued work uses.
pub(crate) struct PinnedBuffer {
    context: Rc<Context>,
    host: *mut u8,
    address: u64,
    bytes: usize,
}

impl PinnedBuffer {
    /// Where kernels find it.
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn part(&self, part: Range<usize>) -> &[u8] {
        assert!(part.start <= part.end && part.end <= self.bytes, "a part lies inside its buffer");
        // SAFETY: the part is in bounds and initialised, and the device is not writing to it.
        unsafe { std::slice::from_raw_parts(self.host.add(part.start), part.len()) }
    }

    pub fn fill(&mut self, at: usize, bytes: &[u8]) {
        assert!(at + bytes.len() <= self.bytes, "a copy stays inside its buffer");
        // SAFETY: the target is in bounds and initialised, the device is not using it, and `&mut self` keeps `bytes`
        // from being part of it.
        copy_out_of_cache(unsafe { std::slice::from_raw_parts_mut(self.host.add(at), bytes.len()) }, bytes);
    }

    /// Queues a copy of `part` to the device. It is read later, so it must stay as it is until then.
    pub fn send(&self, part: Range<usize>, to: &DeviceBuffer, at: usize, stream: &Stream) -> Result<()> {
        let bytes = self.part(part);
        assert!(at + bytes.len() <= to.bytes, "a copy stays inside its buffer");
        let (to, copy) = (to.address + at as u64, self.context.api.copy_in);
        // SAFETY: both ends are in bounds, and both buffers wait for queued work when dropped.
        let status = unsafe { copy(to, bytes.as_ptr().cast(), bytes.len(), stream.handle()) };
        self.context.check(status, "copying to the device")
    }

    /// Queues a copy of the first `bytes` of `from` to the start of this buffer.
    pub fn receive(&mut self, from: &DeviceBuffer, bytes: usize, stream: &Stream) -> Result<()> {
        assert!(bytes <= self.bytes.min(from.bytes), "a copy stays inside its buffers");
        // SAFETY: both ends are in bounds, and both buffers wait for queued work when dropped.
        let status =
            unsafe { (self.context.api.copy_out)(self.host.cast(), from.address, bytes, stream.handle()) };
        self.context.check(status, "copying from the device")
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: the allocation is this buffer's own, and no work still uses it.
        unsafe { (self.context.api.host_free)(self.host.cast()) };
    }
}

/// Queues copies from ordinary memory on one stream. A driver may read a copy's source at any time until the copy runs,
/// so the bytes are first put in pinned memory, whose parts are used in turn.
pub(crate) struct StagingRing {
    /// For each part, the end of its last copy.
    sent: [Event; 4],
    /// With the number of bytes that have passed through it.
    memory: RefCell<(PinnedBuffer, usize)>,
}

impl StagingRing {
    const PART_BYTES: usize = 1 << 20;

    pub fn new(heap: &Heap) -> Result<Self> {
        let event = || Event::new(&heap.context, false);
        let sent = [event()?, event()?, event()?, event()?];
        Ok(Self { memory: RefCell::new((heap.pinned(sent.len() * Self::PART_BYTES)?, 0)), sent })
    }

    /// Waits only if the copies from several megabytes ago have yet to run. Every call must name the same stream.
    pub fn write(&self, to: &DeviceBuffer, mut at: usize, mut bytes: &[u8], stream: &Stream) -> Result<()> {
        let (memory, passed) = &mut *self.memory.borrow_mut();
        while !bytes.is_empty() {
            let start = *passed % memory.bytes;
            let (sent, room) =
                (&self.sent[start / Self::PART_BYTES], Self::PART_BYTES - start % Self::PART_BYTES);
            if room == Self::PART_BYTES {
                sent.wait()?;
            }
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(room));
            memory.fill(start, piece);
            memory.send(start..start + piece.len(), to, at, stream)?;
            (at, *passed) = (at + piece.len(), passed.wrapping_add(piece.len()));
            if piece.len() == room {
                stream.record(sent)?;
            }
        }
        Ok(())
    }
}

/// Pinned memory, and the device memory that it is copied to.
pub(crate) struct StagingBuffer {
    pub host: PinnedBuffer,
    pub device: DeviceBuffer,
}

impl StagingBuffer {
    pub fn new(heap: &Heap, host_bytes: usize, device_bytes: usize) -> Result<Self> {
        Ok(Self { host: heap.pinned(host_bytes)?, device: heap.device(device_bytes, Purpose::Search)? })
    }

    pub fn fit(&mut self, heap: &Heap, bytes: usize) -> Result<()> {
        heap.fit_pinned(&mut self.host, bytes)?;
        heap.fit_device(&mut self.device, bytes)
    }
}
