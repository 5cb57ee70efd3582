//! CUDA's calls for sharing memory and events with another process. Handles only ever go out.

use std::ffi::c_uint;
use std::rc::Rc;

use truenear_device::{DeviceError, IpcHandle, Result, SessionError};

use super::api::{Handle, Status, VendorCalls, calls};
use super::buffer::DeviceBuffer;
use super::{Context, Event, Stream, api};

const EVENT_INTERPROCESS: c_uint = 4;

calls!(IpcCalls {
    export_memory = "cuIpcGetMemHandle"(*mut IpcHandle, u64);
    export_event = "cuIpcGetEventHandle"(*mut IpcHandle, Handle);
    fill = "cuMemsetD8Async"(u64, u8, usize, Handle);
    copy = "cuMemcpyDtoDAsync_v2"(u64, u64, usize, Handle);
});

pub(crate) struct Ipc {
    context: Rc<Context>,
    calls: IpcCalls,
}

/// A call on something shared may fail through the other process's doing, which must not lose the device.
/// If the device has failed, its own next event says so.
pub(crate) fn refusal(error: DeviceError) -> DeviceError {
    match error {
        DeviceError::Lost { device, reason } => SessionError::Driver { device, reason }.into(),
        other => other,
    }
}

impl Ipc {
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        let device = context.id;
        let VendorCalls::Cuda(_) = context.api.vendor else {
            return Err(SessionError::NotCuda(device).into());
        };
        let lacking = |symbol| SessionError::Driver { device, reason: format!("it lacks {symbol}") };
        Ok(Self { context: context.clone(), calls: IpcCalls::bind(context.api.library, 0).map_err(lacking)? })
    }

    pub fn event(&self) -> Result<(Event, IpcHandle)> {
        let flags = api::EVENT_DISABLE_TIMING | EVENT_INTERPROCESS;
        let event = Event::with_flags(&self.context, flags).map_err(refusal)?;
        // SAFETY: the event is live, and `export` passes a valid place for the handle.
        let handle = self.export(|handle| unsafe { (self.calls.export_event)(handle, event.handle()) })?;
        Ok((event, handle))
    }

    /// Clears the buffer, which may hold what an earlier owner left, and gives its handle.
    pub fn share(&self, buffer: &DeviceBuffer, stream: &Stream) -> Result<IpcHandle> {
        // SAFETY: the whole buffer is filled, and it waits for queued work when dropped.
        let status = unsafe { (self.calls.fill)(buffer.address(), 0, buffer.len(), stream.handle()) };
        self.context.check(status, "clearing memory")?;
        self.context.drain();
        // SAFETY: the address begins an allocation, and `export` passes a valid place for the handle.
        self.export(|handle| unsafe { (self.calls.export_memory)(handle, buffer.address()) })
    }

    /// Queues a copy of `bytes` of `from`, from `at` on, to the start of `to`.
    pub fn copy(
        &self,
        to: &DeviceBuffer,
        from: &DeviceBuffer,
        at: usize,
        bytes: usize,
        stream: &Stream,
    ) -> Result<()> {
        assert!(bytes <= to.len() && at + bytes <= from.len(), "a copy stays inside its buffers");
        // SAFETY: both ends are in bounds, and both buffers wait for queued work when dropped.
        let status =
            unsafe { (self.calls.copy)(to.address(), from.address() + at as u64, bytes, stream.handle()) };
        self.context.check(status, "copying on the device")
    }

    fn export(&self, export: impl FnOnce(*mut IpcHandle) -> Status) -> Result<IpcHandle> {
        let mut handle = [0; _];
        self.context.check(export(&mut handle), "exporting a handle").map_err(refusal)?;
        Ok(handle)
    }
}
