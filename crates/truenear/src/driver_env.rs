//! Settings that GPU drivers take only from the environment. A variable that is already set is kept.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path};

/// Room for the kernels of several releases and drivers. The driver drops the oldest beyond it.
const KERNEL_CACHE_BYTES: u32 = 64 << 20;

/// Mesa's Vulkan layer looks for a Wayland display, and prints errors on a host that has no place for one.
/// Given a path that is no display, it goes on in silence.
///
/// # Safety
///
/// The process must have no other thread.
pub unsafe fn quieten_mesa() {
    if ["XDG_RUNTIME_DIR", "WAYLAND_DISPLAY"].iter().all(|name| env::var_os(name).is_none()) {
        // SAFETY: no other thread can be reading the environment.
        unsafe { env::set_var("WAYLAND_DISPLAY", "/dev/null") };
    }
}

/// Has NVIDIA's driver cache compiled kernels in the data directory. Its own choice is under `HOME`, which a
/// container loses and a service may lack.
///
/// # Safety
///
/// The process must have no other thread.
pub unsafe fn cache_kernels_in(data_dir: &Path) {
    let (None, Ok(data_dir)) = (env::var_os("CUDA_CACHE_PATH"), path::absolute(data_dir)) else { return };
    // The driver would make it without the group's access. If this fails, the store will say why.
    let _ = DirBuilder::new().recursive(true).mode(0o770).create(&data_dir);
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        env::set_var("CUDA_CACHE_PATH", data_dir.join("kernels"));
        if env::var_os("CUDA_CACHE_MAXSIZE").is_none() {
            env::set_var("CUDA_CACHE_MAXSIZE", KERNEL_CACHE_BYTES.to_string());
        }
    }
}
