//! What all collections share: the file system, its space and its handles.

pub mod directory;
pub mod document;
pub mod folder;
mod handles;
pub mod reserve;
mod trash;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Sizes, StoreConfig};
use crate::disk::handles::Handles;
use crate::disk::reserve::Reserve;
use crate::disk::trash::Trash;
use crate::error::{During, Result};
use crate::fs::{FileSystem, Meter, MeteredFs};

pub(crate) struct Disk {
    pub fs: MeteredFs,
    pub sizes: Sizes,
    pub handles: Handles,
    pub reserve: Reserve,
    pub trash: Trash,
}

impl Disk {
    pub fn open(inner: Arc<dyn FileSystem>, dir: &Path, config: &StoreConfig) -> Result<Self> {
        let sizes = Sizes::of(config);
        let meter = Arc::new(Meter::new(&*inner, dir, config.disk_bytes_max));
        let fs = MeteredFs { inner, meter: meter.clone() };
        let reserve = Reserve::open(&fs, dir.join("reserve"), sizes, meter)?;
        let (handles, trash) = (Handles::new(config.open_files_max), Trash::new(config.open_files_max));
        Ok(Self { fs, sizes, handles, reserve, trash })
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.fs.sync_dir(dir).during("sync", dir)
    }

    /// The paths in `dir` whose names pass the test. A folder that is gone has none.
    pub fn find(&self, dir: &Path, test: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        let entries = unless_gone(self.fs.list(dir)).during("list", dir)?.into_iter();
        Ok(entries.filter(|entry| test(&entry.name)).map(|entry| dir.join(entry.name)).collect())
    }

    /// Removes a file, if it is there.
    pub fn remove_file(&self, path: &Path) -> Result<()> {
        unless_gone(self.fs.remove_file(path)).during("remove", path)
    }

    /// Removes a folder and its files, if it is there.
    pub fn remove_folder(&self, path: &Path) -> Result<()> {
        self.find(path, |_| true)?.iter().try_for_each(|file| self.remove_file(file))?;
        unless_gone(self.fs.remove_dir(path)).during("remove", path)
    }
}

pub(crate) fn unless_gone<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}
