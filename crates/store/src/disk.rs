//! What all collections share: the file system, its space and its handles.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::config::{Sizes, StoreConfig};
use crate::error::{During, Result};
use crate::fs::{FileSystem, Meter, MeteredFs};
use crate::handles::Handles;
use crate::reserve::Reserve;

pub(crate) struct Disk {
    pub fs: MeteredFs,
    pub sizes: Sizes,
    pub handles: Handles,
    pub reserve: Reserve,
}

impl Disk {
    pub fn open(inner: Arc<dyn FileSystem>, dir: &Path, config: &StoreConfig) -> Result<Self> {
        let sizes = Sizes::of(config);
        let meter = Arc::new(Meter::new(&*inner, dir, config.disk_bytes_max));
        let fs = MeteredFs { inner, meter: meter.clone() };
        let reserve = Reserve::open(&fs, dir.join("reserve"), sizes, meter)?;
        Ok(Self { fs, sizes, handles: Handles::new(config.open_files_max), reserve })
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.fs.sync_dir(dir).during("sync", dir)
    }

    /// Removes a file that nothing refers to. If that fails, the next start tries again.
    pub fn discard(&self, path: &Path) {
        warn_if_left(path, self.fs.remove_file(path));
    }

    /// Removes a folder of files that nothing refers to. If that fails, the next start tries again.
    pub fn discard_folder(&self, path: &Path) {
        for entry in self.fs.list(path).unwrap_or_default() {
            self.discard(&path.join(entry.name));
        }
        warn_if_left(path, self.fs.remove_dir(path));
    }
}

fn warn_if_left(path: &Path, removal: io::Result<()>) {
    if let Err(error) = removal
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(file = ?path, %error, "could not remove a file that is no longer needed");
    }
}
