//! The raw calls of the NVIDIA driver, loaded at run time so that one binary runs with or without it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

/// A context, stream, event, module or function.
pub(super) type Handle = *mut c_void;
pub(super) type Status = c_int;

pub(super) const OUT_OF_MEMORY: Status = 2;
pub(super) const NOT_READY: Status = 600;

pub(super) const ATTRIBUTE_MULTIPROCESSORS: c_int = 16;
pub(super) const ATTRIBUTE_MEMORY_CLOCK_KHZ: c_int = 36;
pub(super) const ATTRIBUTE_MEMORY_BUS_BITS: c_int = 37;
pub(super) const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
pub(super) const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;
pub(super) const FUNCTION_DYNAMIC_SHARED_BYTES_MAX: c_int = 8;
pub(super) const LIMIT_STACK_BYTES: c_int = 0;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const HOST_ALLOC_MAPPED: c_uint = 2;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

macro_rules! api {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        pub(super) struct Api {
            $(pub $field: unsafe extern "system" fn($($argument),*) -> Status,)*
            _library: Library,
        }

        impl Api {
            fn bind(library: Library) -> Result<Self, String> {
                let missing = |symbol| format!("the NVIDIA driver lacks {symbol}; it is too old");
                // SAFETY: each type is the symbol's declaration in cuda.h, and the library outlives the copies.
                unsafe {
                    Ok(Self { $($field: *library.get($symbol).map_err(|_| missing($symbol))?,)* _library: library })
                }
            }
        }
    };
}

api! {
    init = "cuInit"(c_uint);
    driver_version = "cuDriverGetVersion"(*mut c_int);
    error_string = "cuGetErrorString"(Status, *mut *const c_char);
    device_count = "cuDeviceGetCount"(*mut c_int);
    device_get = "cuDeviceGet"(*mut c_int, c_int);
    device_name = "cuDeviceGetName"(*mut c_char, c_int, c_int);
    device_attribute = "cuDeviceGetAttribute"(*mut c_int, c_int, c_int);
    context_retain = "cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
    context_release = "cuDevicePrimaryCtxRelease_v2"(c_int);
    context_set = "cuCtxSetCurrent"(Handle);
    context_set_limit = "cuCtxSetLimit"(c_int, usize);
    context_synchronize = "cuCtxSynchronize"();
    memory_info = "cuMemGetInfo_v2"(*mut usize, *mut usize);
    memory_alloc = "cuMemAlloc_v2"(*mut u64, usize);
    memory_free = "cuMemFree_v2"(u64);
    host_alloc = "cuMemHostAlloc"(*mut *mut c_void, usize, c_uint);
    host_address = "cuMemHostGetDevicePointer_v2"(*mut u64, *mut c_void, c_uint);
    host_free = "cuMemFreeHost"(*mut c_void);
    copy_in = "cuMemcpyHtoDAsync_v2"(u64, *const c_void, usize, Handle);
    copy_out = "cuMemcpyDtoHAsync_v2"(*mut c_void, u64, usize, Handle);
    stream_create = "cuStreamCreate"(*mut Handle, c_uint);
    stream_wait = "cuStreamWaitEvent"(Handle, Handle, c_uint);
    stream_destroy = "cuStreamDestroy_v2"(Handle);
    event_create = "cuEventCreate"(*mut Handle, c_uint);
    event_record = "cuEventRecord"(Handle, Handle);
    event_query = "cuEventQuery"(Handle);
    event_elapsed_ms = "cuEventElapsedTime"(*mut f32, Handle, Handle);
    event_destroy = "cuEventDestroy_v2"(Handle);
    module_load = "cuModuleLoadData"(*mut Handle, *const c_void);
    module_function = "cuModuleGetFunction"(*mut Handle, Handle, *const c_char);
    module_unload = "cuModuleUnload"(Handle);
    function_set_attribute = "cuFuncSetAttribute"(Handle, c_int, c_int);
    launch = "cuLaunchKernel"(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void
    );
}

impl Api {
    /// Loads and initialises the driver, once.
    pub fn get() -> Result<&'static Self, String> {
        static API: OnceLock<Result<Api, String>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(String::clone)
    }

    fn load() -> Result<Self, String> {
        // SAFETY: the driver's initialisers ask nothing of the process that loads it.
        let library = unsafe { Library::new(LIBRARY) };
        let api = Self::bind(library.map_err(|_| format!("no NVIDIA driver: {LIBRARY} did not load"))?)?;
        // SAFETY: the flags must be zero, and are.
        match unsafe { (api.init)(0) } {
            0 => Ok(api),
            status => Err(format!("the NVIDIA driver did not start: {}", api.describe(status))),
        }
    }

    pub fn describe(&self, status: Status) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores null or a static C string.
        let text = unsafe {
            (self.error_string)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        format!("{} ({status})", text.to_string_lossy())
    }
}
