//! Owning types over the raw calls: a context, and its streams, events and modules.

pub(crate) mod api;
pub(crate) mod buffer;
pub(crate) mod card;
mod copy;
pub(crate) mod graph;
pub(crate) mod ipc;
pub(crate) mod pin;
pub(crate) mod rocm;

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::Duration;

use bytemuck::NoUninit;
use truenear_device::{DeviceChoice, DeviceError, Result};

use self::api::{Api, Handle, HipCalls, HipProperties, Status, Vendor, VendorCalls};
use self::pin::CardPinner;

/// The embedded PTX comes from CUDA 12.0, whose drivers are the 525 series.
const DRIVER_VERSION_MIN: c_int = 12_000;

/// A card's primary context, current on the one thread that can hold this.
pub(crate) struct Context {
    pub api: &'static Api,
    pub id: DeviceChoice,
    device: c_int,
    _this_thread: std::marker::PhantomData<Handle>,
}

/// Cards that the driver sees, or zero if there is no driver.
pub fn card_count(vendor: Vendor) -> u32 {
    let mut count = 0;
    if let Ok(api) = Api::get(vendor) {
        // SAFETY: `count` is a valid place for the answer.
        unsafe { (api.device_count)(&mut count) };
    }
    count as u32
}

impl Context {
    pub fn open(vendor: Vendor, ordinal: u32) -> Result<Rc<Self>> {
        let id = vendor.device(ordinal);
        let unusable = |reason| DeviceError::Unusable { device: id, reason };
        let api = Api::get(vendor).map_err(unusable)?;
        if ordinal >= card_count(vendor) {
            return Err(unusable(format!("the driver sees {} card(s)", card_count(vendor))));
        }
        let check = |status| if status == 0 { Ok(()) } else { Err(unusable(api.describe(status))) };
        let own = |device| Rc::new(Self { api, id, device, _this_thread: Default::default() });
        let (mut version, mut device, mut handle) = (0, 0, null_mut());
        // SAFETY: each pointer is a valid place for its answer, and each handle comes from the call before.
        unsafe {
            check((api.device_get)(&mut device, ordinal as c_int))?;
            let cuda = match &api.vendor {
                VendorCalls::Cuda(cuda) => cuda,
                VendorCalls::Hip(hip, _) => return check((hip.device_set)(device)).map(|()| own(device)),
            };
            check((cuda.driver_version)(&mut version))?;
            if version < DRIVER_VERSION_MIN {
                return Err(unusable("the NVIDIA driver is older than 525 (CUDA 12.0)".into()));
            }
            check((cuda.context_retain)(&mut handle, device))?;
            let context = own(device);
            check((cuda.context_set)(handle))?;
            // No kernel has a stack, and the default one takes a kilobyte for each thread that the card can hold.
            (cuda.context_set_limit)(api::CUDA_LIMIT_STACK_BYTES, 0);
            Ok(context)
        }
    }

    pub fn pinner(&self) -> CardPinner {
        CardPinner { api: self.api, device: self.device }
    }

    pub fn unusable(&self, reason: impl Into<String>) -> DeviceError {
        DeviceError::Unusable { device: self.id, reason: reason.into() }
    }

    pub fn check(&self, status: Status, doing: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        Err(DeviceError::Lost { device: self.id, reason: format!("{doing}: {}", self.api.describe(status)) })
    }

    pub fn attribute(&self, attribute: c_int) -> Result<u32> {
        let mut value = 0;
        // SAFETY: `value` is a valid place for the answer.
        let status = unsafe { (self.api.device_attribute)(&mut value, attribute, self.device) };
        self.check(status, "reading an attribute")?;
        Ok(value as u32)
    }

    pub fn name(&self) -> Result<String> {
        self.text(self.api.device_name, "reading the name")
    }

    pub fn pci_bus_id(&self) -> Option<String> {
        self.text(self.api.device_bus_id, "reading the bus id").ok().filter(|id| !id.is_empty())
    }

    fn text(
        &self,
        read: unsafe extern "system" fn(*mut c_char, c_int, c_int) -> Status,
        doing: &str,
    ) -> Result<String> {
        let mut text = [0u8; 256];
        // SAFETY: the driver writes no more than the length given.
        self.check(unsafe { read(text.as_mut_ptr().cast(), 255, self.device) }, doing)?;
        Ok(until_zero(&text))
    }

    /// What hiprtc must compile for.
    pub fn hip_target(&self, hip: &HipCalls) -> Result<String> {
        let mut properties = HipProperties::EMPTY;
        // SAFETY: the symbol's name fixes the structure's layout.
        let status = unsafe { (hip.device_properties)(&mut properties, self.device) };
        self.check(status, "reading the properties")?;
        Ok(until_zero(&properties.target))
    }

    /// Free and total bytes.
    pub fn memory(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are valid places for the answers.
        self.check(unsafe { (self.api.memory_info)(&mut free, &mut total) }, "reading free memory")?;
        Ok((free as u64, total as u64))
    }

    /// Waits for all queued work. A failure will be reported by the next event.
    pub fn drain(&self) {
        // SAFETY: the context is current.
        unsafe { (self.api.context_synchronize)() };
    }

    fn create(
        self: &Rc<Self>,
        doing: &str,
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: Destroy,
    ) -> Result<Owned> {
        let mut handle = null_mut();
        self.check(create(&mut handle), doing)?;
        Ok(Owned { context: self.clone(), handle, destroy })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let VendorCalls::Cuda(cuda) = &self.api.vendor {
            // SAFETY: this balances the retain in `open`, and everything made in the context held it until now.
            unsafe { (cuda.context_release)(self.device) };
        }
    }
}

fn until_zero(text: &[u8]) -> String {
    CStr::from_bytes_until_nul(text).unwrap_or_default().to_string_lossy().into_owned()
}

type Destroy = unsafe extern "system" fn(Handle) -> Status;

struct Owned {
    context: Rc<Context>,
    handle: Handle,
    destroy: Destroy,
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: `destroy` matches the call that made the handle, and no work still uses it.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// While it holds a list, it adds launches to that instead of queueing them.
pub(crate) struct Stream(Owned, RefCell<Option<Vec<RecordedLaunch>>>);

/// A launch that was recorded and not queued.
#[derive(PartialEq)]
pub(crate) struct RecordedLaunch {
    pub function: Function,
    pub launch: Launch,
    pub job: Vec<u8>,
    /// In a graph, this many of the launches after it need not wait for it.
    pub overlap: usize,
}

impl Stream {
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        // SAFETY: `create` passes a valid place for the handle.
        let create = |handle| unsafe { (context.api.stream_create)(handle, api::STREAM_NON_BLOCKING) };
        Ok(Self(context.create("creating a stream", create, context.api.stream_destroy)?, RefCell::default()))
    }

    /// Records the launches that `queue` makes, without queueing them. It must ask nothing else of this stream.
    pub fn record_launches(&self, queue: impl FnOnce() -> Result<()>) -> Result<Vec<RecordedLaunch>> {
        self.1.replace(Some(Vec::new()));
        let (listed, launches) = (queue(), self.1.take());
        listed.map(|()| launches.unwrap_or_default())
    }

    /// Lets the launch that was last recorded run beside the next `launches`, if they are queued as a graph.
    ///
    /// # Safety
    /// Neither side may write what the other reads or writes, and another launch must follow them.
    pub unsafe fn let_last_overlap(&self, launches: usize) {
        if let Some(last) = self.1.borrow_mut().as_mut().and_then(|recorded| recorded.last_mut()) {
            last.overlap = launches;
        }
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub fn handle(&self) -> Handle {
        self.0.handle
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        let status = unsafe { (self.context().api.event_record)(event.0.handle, self.handle()) };
        self.context().check(status, "recording an event")
    }

    /// Makes later work wait for the event, without blocking the host.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        let status = unsafe { (self.context().api.stream_wait)(self.handle(), event.0.handle, 0) };
        self.context().check(status, "ordering streams")
    }

    /// Queues a kernel that takes one structure.
    ///
    /// # Safety
    /// `job` must be the structure that the kernel declares, `launch` a shape that it allows, and every
    /// address in `job` must stay valid, for all that the kernel does with it, until it has run.
    pub unsafe fn launch<T: NoUninit>(&self, function: Function, launch: Launch, job: &T) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.launch_with(function, launch, bytemuck::bytes_of(job)) }
    }

    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_with(&self, function: Function, launch: Launch, job: &[u8]) -> Result<()> {
        let Launch { blocks: [x, y], threads, shared_bytes } = launch;
        if x == 0 || y == 0 {
            return Ok(());
        }
        if let Some(launches) = &mut *self.1.borrow_mut() {
            launches.push(RecordedLaunch { function, launch, job: job.to_vec(), overlap: 0 });
            return Ok(());
        }
        let mut arguments = [job.as_ptr().cast_mut().cast()];
        let (call, stream, arguments) = (self.context().api.launch, self.handle(), arguments.as_mut_ptr());
        // SAFETY: the driver copies the argument before it returns, and the caller vouches for the rest.
        let status =
            unsafe { call(function.0, x, y, 1, threads, 1, 1, shared_bytes, stream, arguments, null_mut()) };
        self.context().check(status, "launching a kernel")
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Launch {
    pub blocks: [u32; 2],
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Launch {
    pub fn new(blocks: [u32; 2], threads: u32) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// One warp for each of `items`, four to a block.
    pub fn warps(items: u32) -> Self {
        Self::new([items.div_ceil(4), 1], 128)
    }
}

pub(crate) struct Event(Owned);

impl Event {
    pub fn new(context: &Rc<Context>, is_timed: bool) -> Result<Self> {
        Self::with_flags(context, if is_timed { 0 } else { api::EVENT_DISABLE_TIMING })
    }

    pub fn with_flags(context: &Rc<Context>, flags: c_uint) -> Result<Self> {
        // SAFETY: `create` passes a valid place for the handle.
        let create = |handle| unsafe { (context.api.event_create)(handle, flags) };
        context.create("creating an event", create, context.api.event_destroy).map(Self)
    }

    pub fn handle(&self) -> Handle {
        self.0.handle
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        match unsafe { (self.0.context.api.event_query)(self.0.handle) } {
            api::NOT_READY => Ok(false),
            status => self.0.context.check(status, "running queued work").map(|()| true),
        }
    }

    /// Polls until the event is done. One that was never recorded is done.
    pub fn wait(&self) -> Result<()> {
        while !self.is_done()? {
            std::hint::spin_loop();
        }
        Ok(())
    }

    /// Both events are timed, and done.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both handles are live, and `milliseconds` is a valid place for the answer.
        let status = unsafe {
            (self.0.context.api.event_elapsed_ms)(&mut milliseconds, start.0.handle, self.0.handle)
        };
        self.0.context.check(status, "reading a timer")?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

pub(crate) struct Module(Owned);

/// Valid while its module lives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Function(pub Handle);

impl Module {
    /// # Safety
    /// `image` must be whole, since its length is not passed on: terminated PTX, or a code object from hiprtc.
    pub unsafe fn load(context: &Rc<Context>, image: &[u8]) -> Result<Self> {
        // SAFETY: `create` passes a valid place for the handle, and the caller vouches for the image.
        let create = |handle| unsafe { (context.api.module_load)(handle, image.as_ptr().cast()) };
        context.create("loading the kernels", create, context.api.module_unload).map(Self)
    }

    pub fn function(&self, name: &CStr, shared_bytes_max: u32) -> Result<Function> {
        let (context, mut handle) = (&self.0.context, null_mut());
        // SAFETY: the module is live, the name is terminated, and the second call gets the first one's handle.
        unsafe {
            context.check(
                (context.api.module_function)(&mut handle, self.0.handle, name.as_ptr()),
                "finding a kernel",
            )?;
            // HIP grants all of a card's shared memory without being asked.
            if let (VendorCalls::Cuda(cuda), 1..) = (&context.api.vendor, shared_bytes_max) {
                let (attribute, bytes) = (api::CUDA_DYNAMIC_SHARED_BYTES_MAX, shared_bytes_max as c_int);
                context
                    .check((cuda.function_set_attribute)(handle, attribute, bytes), "sizing shared memory")?;
            }
        }
        Ok(Function(handle))
    }
}
