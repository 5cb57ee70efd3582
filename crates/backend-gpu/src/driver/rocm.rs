//! Finds an installation of ROCm, and loads its libraries.

use std::path::{Path, PathBuf};

use libloading::Library;
use truenear_device::Result;

use super::api::load_library;

/// Newest first: the versions in the names of HIP's libraries, and of rocBLAS.
const RELEASES: [(u32, u32); 2] = [(7, 5), (6, 4)];

/// An installation. Its libraries must all be of one release, or two runtimes would each own the card.
pub(crate) struct Rocm {
    pub runtime: &'static Library,
    pub major: u32,
    pub rocblas_major: u32,
    /// Where the runtime is.
    pub folder: PathBuf,
}

impl Rocm {
    /// Loads the runtime from `$ROCM_PATH`, the system's library path or `/opt/rocm`.
    pub fn find() -> Result<Self, String> {
        let named = std::env::var_os("ROCM_PATH").filter(|path| !path.is_empty());
        let named = named.map(|path| Path::new(&path).join("lib"));
        let mut folders = named.into_iter().chain([PathBuf::new(), "/opt/rocm/lib".into()]);
        folders
            .find_map(|folder| Self::at(&folder))
            .ok_or_else(|| "no ROCm 6 or 7: neither libamdhip64.so.7 nor libamdhip64.so.6 loaded".into())
    }

    pub fn at(folder: &Path) -> Option<Self> {
        RELEASES.into_iter().find_map(|(major, rocblas_major)| {
            let runtime = load_library(&folder.join(format!("libamdhip64.so.{major}")))?;
            let folder = folder_of(runtime, "hipInit").unwrap_or_else(|| folder.into());
            Some(Self { runtime, major, rocblas_major, folder })
        })
    }

    /// Prefers the copy beside the runtime.
    pub fn load(&self, name: &str) -> Result<&'static Library, String> {
        let loaded = load_library(&self.folder.join(name)).or_else(|| load_library(name.as_ref()));
        loaded.ok_or_else(|| format!("{name} did not load"))
    }
}

/// The folder of the file that `symbol` was loaded from.
#[cfg(unix)]
pub(crate) fn folder_of(library: &Library, symbol: &str) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr, c_void};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: the symbol is used only as an address. `Dl_info` is pointers, for which zero is valid, and `dladdr`
    // leaves the name null or points it at a C string that lasts while the library is loaded.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(*library.get::<*const c_void>(symbol).ok()?, &mut info);
        CStr::from_ptr(Some(info.dli_fname).filter(|name| !name.is_null())?)
    };
    Path::new(OsStr::from_bytes(file.to_bytes())).parent().map(Path::to_owned)
}

#[cfg(not(unix))]
pub(crate) fn folder_of(_: &Library, _: &str) -> Option<PathBuf> {
    None
}
