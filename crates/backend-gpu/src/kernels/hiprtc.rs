//! Compiles the embedded kernels with hiprtc. AMD has no portable form such as PTX, so each card needs its own code.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Arc;

use parking_lot::Mutex;
use truenear_device::Result;

use crate::driver::api::{Handle, Status, calls, load_library};
use crate::driver::card::architecture;
use crate::driver::rocm::Rocm;

macro_rules! sources {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../../kernels/", $name)))),*]
    };
}

/// The program, and then its headers.
#[rustfmt::skip]
const SOURCES: &[(&str, &str)] = sources![
    "amd.cu",
    "cells/centroids.cuh", "cells/pick.cuh", "cells/products.cuh", "cells/scan.cuh",
    "common/select.cuh", "common/types.cuh", "common/vendor.cuh",
    "multi/prepare.cuh", "multi/rescore.cuh", "multi/scan.cuh", "multi/search.cuh",
    "rows/axes.cuh", "rows/codes.cuh", "rows/pool.cuh", "rows/tiers.cuh", "rows/vectors.cuh",
    "scan/block.cuh", "scan/dp4a.cuh", "scan/scattered.cuh", "scan/strips.cuh",
    "search/fallback.cuh", "search/first_pass.cuh", "search/mask.cuh", "search/prepare.cuh", "search/rescore.cuh",
    "search/threshold.cuh", "search/top_k.cuh",
    "search/ranged.cuh",
];

/// The error bound holds only with the last two.
const OPTIONS: [&str; 4] =
    ["-O3", "-std=c++17", "-fno-gpu-flush-denormals-to-zero", "-fhip-fp32-correctly-rounded-divide-sqrt"];

calls!(Hiprtc {
    create = "hiprtcCreateProgram"(
        *mut Handle, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char
    );
    compile = "hiprtcCompileProgram"(Handle, c_int, *const *const c_char);
    log_size = "hiprtcGetProgramLogSize"(Handle, *mut usize);
    log = "hiprtcGetProgramLog"(Handle, *mut c_char);
    code_size = "hiprtcGetCodeSize"(Handle, *mut usize);
    code = "hiprtcGetCode"(Handle, *mut c_char);
    destroy = "hiprtcDestroyProgram"(*mut Handle);
});

// The compiler behind hiprtc.
calls!(Comgr {
    isa_count = "amd_comgr_get_isa_count"(*mut usize);
    isa_name = "amd_comgr_get_isa_name"(usize, *mut *const c_char);
});

/// The code object for a target such as `gfx942:sramecc+:xnack-`. Cards of one kind share it, and it is never
/// freed, since the runtime may go on reading an image that it has loaded.
pub(crate) fn compile(rocm: &Rocm, target: &str) -> Result<Arc<[u8]>, String> {
    static COMPILED: Mutex<BTreeMap<String, Arc<[u8]>>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock();
    if let Some(code) = compiled.get(target) {
        return Ok(code.clone());
    }
    if is_unknown(rocm, architecture(target)) {
        return Err(format!("this ROCm cannot compile for {}; it needs a newer one", architecture(target)));
    }
    let library = rocm.load(&format!("libhiprtc.so.{}", rocm.major))?;
    let hiprtc = Hiprtc::bind(library, 0).map_err(|symbol| format!("hiprtc lacks {symbol}"))?;
    let code: Arc<[u8]> = HiprtcProgram::new(&hiprtc)?.compile(target)?.into();
    compiled.insert(target.into(), code.clone());
    Ok(code)
}

/// hiprtc crashes on an architecture that its compiler does not list. False if there is no list to read.
fn is_unknown(rocm: &Rocm, architecture: &str) -> bool {
    // The runtime links to the compiler, or else loads it from its own folder.
    let beside = [3, 2]
        .into_iter()
        .filter_map(|major| load_library(&rocm.folder.join(format!("libamd_comgr.so.{major}"))));
    let Some(comgr) =
        [rocm.runtime].into_iter().chain(beside).find_map(|library| Comgr::bind(library, 0).ok())
    else {
        return false;
    };
    let (ending, mut count) = (format!("--{architecture}"), 0);
    let is_listed_at = |index| {
        let mut name = std::ptr::null();
        // SAFETY: on success the compiler stores a static C string, such as `amdgcn-amd-amdhsa--gfx942`.
        unsafe {
            (comgr.isa_name)(index, &mut name) == 0
                && CStr::from_ptr(name).to_bytes().ends_with(ending.as_bytes())
        }
    };
    // SAFETY: `count` is a valid place for the answer.
    let status = unsafe { (comgr.isa_count)(&mut count) };
    status == 0 && !(0..count).any(is_listed_at)
}

/// C strings, and an array that points to them.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let owned: Vec<_> = texts.map(|text| CString::new(text).expect("text has no zero byte")).collect();
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }
}

struct HiprtcProgram<'a> {
    hiprtc: &'a Hiprtc,
    handle: Handle,
}

impl<'a> HiprtcProgram<'a> {
    fn new(hiprtc: &'a Hiprtc) -> Result<Self, String> {
        let names = Strings::new(SOURCES.iter().map(|source| source.0));
        let texts = Strings::new(SOURCES.iter().map(|source| source.1));
        let (names, texts, mut handle) = (&names.pointers, &texts.pointers, std::ptr::null_mut());
        let headers = SOURCES.len() as c_int - 1;
        // SAFETY: both arrays hold that many C strings after their first, and hiprtc copies them all.
        check(unsafe {
            (hiprtc.create)(
                &mut handle,
                texts[0],
                names[0],
                headers,
                texts[1..].as_ptr(),
                names[1..].as_ptr(),
            )
        })?;
        Ok(Self { hiprtc, handle })
    }

    fn compile(&self, target: &str) -> Result<Vec<u8>, String> {
        let architecture = format!("--offload-arch={target}");
        let options = Strings::new(OPTIONS.into_iter().chain([architecture.as_str()]));
        let (hiprtc, options) = (self.hiprtc, &options.pointers);
        // SAFETY: the program is live, and the array holds that many C strings.
        let status = unsafe { (hiprtc.compile)(self.handle, options.len() as c_int, options.as_ptr()) };
        if status == 0 {
            return self.fetch(hiprtc.code_size, hiprtc.code);
        }
        let log = self.fetch(hiprtc.log_size, hiprtc.log).unwrap_or_default();
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        tracing::debug!(%log, "hiprtc failed");
        let cause =
            log.lines().find(|line| line.contains("error")).or(log.lines().next()).unwrap_or("no log");
        Err(format!("hiprtc did not compile the kernels for {target} ({status}): {cause}"))
    }

    /// The bytes end with a zero of ours.
    fn fetch(
        &self,
        size: unsafe extern "system" fn(Handle, *mut usize) -> Status,
        read: unsafe extern "system" fn(Handle, *mut c_char) -> Status,
    ) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the program is live, and `len` is a valid place for the answer.
        check(unsafe { size(self.handle, &mut len) })?;
        let mut bytes = vec![0u8; len + 1];
        // SAFETY: `bytes` has the room that `size` asked for.
        check(unsafe { read(self.handle, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for HiprtcProgram<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is this program's own.
        unsafe { (self.hiprtc.destroy)(&mut self.handle) };
    }
}

fn check(status: Status) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("hiprtc failed with status {status}")) }
}
