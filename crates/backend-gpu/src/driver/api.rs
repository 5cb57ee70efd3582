//! The raw calls of NVIDIA's driver and of AMD's runtime, loaded at run time so that one binary runs with either
//! or with neither.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;
use truenear_device::{DeviceChoice, Result};

use super::rocm::Rocm;

/// A context, stream, event, module or function.
pub(crate) type Handle = *mut c_void;
pub(crate) type Status = c_int;

// Both vendors give these the same values.
pub(crate) const OUT_OF_MEMORY: Status = 2;
pub(crate) const NOT_READY: Status = 600;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const HOST_REGISTER_MAPPED: c_uint = 2;
const HOST_ALLOC_MAPPED: c_uint = 2;

pub(crate) const CUDA_MULTIPROCESSORS: c_int = 16;
pub(crate) const CUDA_INTEGRATED: c_int = 18;
pub(crate) const CUDA_MEMORY_CLOCK_KHZ: c_int = 36;
pub(crate) const CUDA_MEMORY_BUS_BITS: c_int = 37;
pub(crate) const CUDA_CAPABILITY_MAJOR: c_int = 75;
pub(crate) const CUDA_CAPABILITY_MINOR: c_int = 76;
pub(crate) const CUDA_NUMA_CONFIG: c_int = 130;
pub(crate) const CUDA_NUMA_ID: c_int = 131;
pub(crate) const CUDA_DYNAMIC_SHARED_BYTES_MAX: c_int = 8;
pub(crate) const CUDA_LIMIT_STACK_BYTES: c_int = 0;

pub(crate) const HIP_INTEGRATED: c_int = 16;
pub(crate) const HIP_MULTIPROCESSORS: c_int = 63;
pub(crate) const HIP_WAVEFRONT_LANES: c_int = 87;
const HIP_HOST_ALLOC_COHERENT: c_uint = 0x4000_0000;

const CUDA_LIBRARY: &str = "libcuda.so.1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    pub fn device(self, ordinal: u32) -> DeviceChoice {
        match self {
            Self::Nvidia => DeviceChoice::Cuda(ordinal),
            Self::Amd => DeviceChoice::Hip(ordinal),
        }
    }

    fn software(self) -> &'static str {
        match self {
            Self::Nvidia => "the NVIDIA driver",
            Self::Amd => "AMD's HIP runtime",
        }
    }
}

/// Declares a table of calls that return a status. A call may list one symbol for each vendor. `bind` loads the symbol
/// at position `column` of each, and fails with the name of any that is missing.
macro_rules! calls {
    ($table:ident { $($field:ident = $($symbol:literal)|+ ($($argument:ty),*);)* }) => {
        pub struct $table {
            $(pub $field: unsafe extern "system" fn($($argument),*) -> std::ffi::c_int,)*
        }

        impl $table {
            fn bind(library: &'static libloading::Library, column: usize) -> Result<Self, &'static str> {
                Ok(Self {$($field: {
                    let symbol = [$($symbol),+][column];
                    // SAFETY: the type is the symbol's declaration in its vendor's header, and the library
                    // is never unloaded.
                    *unsafe { library.get(symbol) }.map_err(|_| symbol)?
                },)*})
            }
        }
    };
}
pub(crate) use calls;

// An address on the device is a `u64` to CUDA and a pointer to HIP, which 64-bit hosts pass alike.
calls!(Calls {
    init = "cuInit" | "hipInit"(c_uint);
    error_string = "cuGetErrorString" | "hipDrvGetErrorString"(Status, *mut *const c_char);
    device_count = "cuDeviceGetCount" | "hipGetDeviceCount"(*mut c_int);
    device_get = "cuDeviceGet" | "hipDeviceGet"(*mut c_int, c_int);
    device_name = "cuDeviceGetName" | "hipDeviceGetName"(*mut c_char, c_int, c_int);
    device_bus_id = "cuDeviceGetPCIBusId" | "hipDeviceGetPCIBusId"(*mut c_char, c_int, c_int);
    device_attribute = "cuDeviceGetAttribute" | "hipDeviceGetAttribute"(*mut c_int, c_int, c_int);
    context_synchronize = "cuCtxSynchronize" | "hipDeviceSynchronize"();
    memory_info = "cuMemGetInfo_v2" | "hipMemGetInfo"(*mut usize, *mut usize);
    memory_alloc = "cuMemAlloc_v2" | "hipMalloc"(*mut u64, usize);
    memory_free = "cuMemFree_v2" | "hipFree"(u64);
    host_alloc = "cuMemHostAlloc" | "hipHostMalloc"(*mut *mut c_void, usize, c_uint);
    host_address = "cuMemHostGetDevicePointer_v2" | "hipHostGetDevicePointer"(*mut u64, *mut c_void, c_uint);
    host_free = "cuMemFreeHost" | "hipHostFree"(*mut c_void);
    host_register = "cuMemHostRegister_v2" | "hipHostRegister"(*mut c_void, usize, c_uint);
    host_unregister = "cuMemHostUnregister" | "hipHostUnregister"(*mut c_void);
    copy_in = "cuMemcpyHtoDAsync_v2" | "hipMemcpyHtoDAsync"(u64, *const c_void, usize, Handle);
    copy_out = "cuMemcpyDtoHAsync_v2" | "hipMemcpyDtoHAsync"(*mut c_void, u64, usize, Handle);
    stream_create = "cuStreamCreate" | "hipStreamCreateWithFlags"(*mut Handle, c_uint);
    stream_wait = "cuStreamWaitEvent" | "hipStreamWaitEvent"(Handle, Handle, c_uint);
    stream_destroy = "cuStreamDestroy_v2" | "hipStreamDestroy"(Handle);
    event_create = "cuEventCreate" | "hipEventCreateWithFlags"(*mut Handle, c_uint);
    event_record = "cuEventRecord" | "hipEventRecord"(Handle, Handle);
    event_query = "cuEventQuery" | "hipEventQuery"(Handle);
    event_elapsed_ms = "cuEventElapsedTime" | "hipEventElapsedTime"(*mut f32, Handle, Handle);
    event_destroy = "cuEventDestroy_v2" | "hipEventDestroy"(Handle);
    module_load = "cuModuleLoadData" | "hipModuleLoadData"(*mut Handle, *const c_void);
    module_function = "cuModuleGetFunction" | "hipModuleGetFunction"(*mut Handle, Handle, *const c_char);
    module_unload = "cuModuleUnload" | "hipModuleUnload"(Handle);
    launch = "cuLaunchKernel" | "hipModuleLaunchKernel"(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void
    );
});

calls!(CudaCalls {
    driver_version = "cuDriverGetVersion"(*mut c_int);
    context_retain = "cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
    context_release = "cuDevicePrimaryCtxRelease_v2"(c_int);
    context_set = "cuCtxSetCurrent"(Handle);
    context_set_limit = "cuCtxSetLimit"(c_int, usize);
    function_set_attribute = "cuFuncSetAttribute"(Handle, c_int, c_int);
    template_create = "cuGraphCreate"(*mut Handle, c_uint);
    template_add = "cuGraphAddKernelNode"(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    template_destroy = "cuGraphDestroy"(Handle);
    graph_create = "cuGraphInstantiateWithFlags"(*mut Handle, Handle, u64);
    graph_launch = "cuGraphLaunch"(Handle, Handle);
    graph_destroy = "cuGraphExecDestroy"(Handle);
});

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(crate) struct KernelNode {
    pub function: Handle,
    pub blocks: [c_uint; 3],
    pub threads: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub arguments: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

calls!(HipCalls {
    device_set = "hipSetDevice"(c_int);
    device_properties = "hipGetDevicePropertiesR0600"(*mut HipProperties, c_int);
});

/// `hipDeviceProp_tR0600`.
#[repr(C)]
pub(crate) struct HipProperties {
    _before: [u64; 145],
    /// `gcnArchName`, such as `gfx942:sramecc+:xnack-`.
    pub target: [u8; 256],
    _after: [u64; 7],
}

impl HipProperties {
    pub const EMPTY: Self = Self { _before: [0; _], target: [0; _], _after: [0; _] };
}

const _: () = assert!(size_of::<HipProperties>() == 1472);

/// The calls that the other vendor has no match for.
pub(crate) enum VendorCalls {
    Cuda(CudaCalls),
    Hip(HipCalls, Rocm),
}

pub(crate) struct Api {
    calls: Calls,
    pub library: &'static Library,
    pub vendor: VendorCalls,
}

impl std::ops::Deref for Api {
    type Target = Calls;

    fn deref(&self) -> &Calls {
        &self.calls
    }
}

impl Api {
    /// Loads and initialises a vendor's library, once.
    pub fn get(vendor: Vendor) -> Result<&'static Self, String> {
        static APIS: [OnceLock<Result<Api, String>>; 2] = [const { OnceLock::new() }; 2];
        APIS[vendor as usize].get_or_init(|| Self::load(vendor)).as_ref().map_err(String::clone)
    }

    fn load(vendor: Vendor) -> Result<Self, String> {
        let missing = |symbol| format!("{} lacks {symbol}; it is too old", vendor.software());
        let (library, own) = match vendor {
            Vendor::Nvidia => {
                let library = load_library(CUDA_LIBRARY.as_ref())
                    .ok_or_else(|| format!("no NVIDIA driver: {CUDA_LIBRARY} did not load"))?;
                (library, VendorCalls::Cuda(CudaCalls::bind(library, 0).map_err(missing)?))
            }
            Vendor::Amd => {
                let rocm = Rocm::find()?;
                (rocm.runtime, VendorCalls::Hip(HipCalls::bind(rocm.runtime, 0).map_err(missing)?, rocm))
            }
        };
        let api =
            Self { calls: Calls::bind(library, vendor as usize).map_err(missing)?, library, vendor: own };
        // SAFETY: the flags must be zero, and are.
        match unsafe { (api.init)(0) } {
            0 => Ok(api),
            status => Err(format!("{} did not start: {}", vendor.software(), api.describe(status))),
        }
    }

    /// For memory that the host and kernels both read and write.
    pub fn host_alloc_flags(&self) -> c_uint {
        match self.vendor {
            VendorCalls::Cuda(_) => HOST_ALLOC_MAPPED,
            VendorCalls::Hip(..) => HOST_ALLOC_MAPPED | HIP_HOST_ALLOC_COHERENT,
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

/// It stays loaded, since vendors' libraries start threads and register handlers that would outlive their code.
pub(crate) fn load_library(path: &std::path::Path) -> Option<&'static Library> {
    // SAFETY: these libraries' initialisers ask nothing of the process that loads them.
    let loaded = unsafe { Library::new(path.as_os_str()) };
    Some(Box::leak(Box::new(loaded.inspect_err(|error| tracing::debug!(?path, ?error, "not loaded")).ok()?)))
}
