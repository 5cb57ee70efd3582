//! A collection's folder and its data files. One that is marked for removal is removed when its last user drops it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use crate::disk::Disk;
use crate::disk::handles::HandleSlot;
use crate::disk::trash::{Item, Unlinked};
use crate::error::{During, Flaw, Result, StoreError};
use crate::fs::{File, FileSystem};

pub(crate) struct Folder {
    pub disk: Arc<Disk>,
    pub number: u64,
    pub path: PathBuf,
    is_removed_on_drop: AtomicBool,
}

impl Folder {
    pub fn new(disk: Arc<Disk>, parent: &Path, number: u64) -> Arc<Self> {
        Arc::new(Self {
            disk,
            number,
            path: parent.join(format!("{number:08}")),
            is_removed_on_drop: false.into(),
        })
    }

    pub fn remove_on_drop(&self, removes: bool) {
        self.is_removed_on_drop.store(removes, Relaxed);
    }

    /// Marks a folder that readers may still hold for removal, and puts it in the trash for an erasure to find.
    pub fn retire(&self) {
        self.remove_on_drop(true);
        self.disk.trash.add(&self.path, Item::Folder);
    }

    pub fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if *self.is_removed_on_drop.get_mut() {
            self.disk.discard(&self.path, Item::Folder);
        }
    }
}

/// A data file, opened on demand.
pub(crate) struct DataFile {
    folder: Arc<Folder>,
    pub path: PathBuf,
    handle: Arc<HandleSlot>,
    unlinked: OnceLock<Unlinked>,
    is_removed_on_drop: AtomicBool,
}

impl DataFile {
    pub fn new(folder: &Arc<Folder>, name: &str) -> Arc<Self> {
        let path = folder.path.join(name);
        let (handle, unlinked) = Default::default();
        Arc::new(Self { folder: folder.clone(), path, handle, unlinked, is_removed_on_drop: false.into() })
    }

    pub fn remove_on_drop(&self, removes: bool) {
        self.is_removed_on_drop.store(removes, Relaxed);
    }

    /// Marks a file that readers may still hold for removal, and puts it in the trash for an erasure to find.
    pub fn retire(self: &Arc<Self>) {
        self.remove_on_drop(true);
        self.folder.disk.trash.add(&self.path, Item::File(Arc::downgrade(self)));
    }

    /// Keeps a handle for as long as readers hold the file, and says whether it can now be removed.
    pub fn keep_open(&self) -> Result<bool> {
        if self.unlinked.get().is_some() {
            return Ok(true);
        }
        let file = match self.open() {
            Err(StoreError::Damaged { flaw: Flaw::Missing, .. }) => return Ok(true),
            other => other?,
        };
        Ok(self.folder.disk.trash.keep_open(file).map(|kept| drop(self.unlinked.set(kept))).is_some())
    }

    pub fn create(&self) -> Result<Arc<dyn File>> {
        let file = self.folder.disk.fs.create(&self.path).during("create", &self.path)?;
        self.folder.disk.handles.fill(&self.handle, file.clone());
        Ok(file)
    }

    pub fn open(&self) -> Result<Arc<dyn File>> {
        if let Some(file) = self.handle.get() {
            return Ok(file);
        }
        let unlinked = |error| self.unlinked.get().map(|kept| kept.file.clone()).ok_or(error);
        let file = self.folder.disk.fs.open(&self.path).or_else(unlinked).required(&self.path)?;
        self.folder.disk.handles.fill(&self.handle, file.clone());
        Ok(file)
    }

    pub fn reopen(&self) -> Result<Arc<dyn File>> {
        self.handle.close();
        self.open()
    }

    /// Reads as much as there is.
    pub fn read_some(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.open()?.read_at(offset, buffer).during("read", &self.path)
    }

    /// Reads as much as needs no wait.
    pub fn read_cached(&self, offset: u64, buffer: &mut [u8]) -> usize {
        self.handle.get().map_or(0, |file| file.read_cached_at(offset, buffer))
    }

    /// Reads committed bytes, so that a short read is damage.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        match self.read_some(offset, buffer)? {
            count if count < buffer.len() => Err(self.damaged(offset + count as u64, Flaw::Truncated)),
            _ => Ok(()),
        }
    }

    pub fn damaged(&self, offset: u64, flaw: Flaw) -> StoreError {
        StoreError::damaged(&self.path, offset, flaw)
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        if *self.is_removed_on_drop.get_mut() {
            self.handle.close();
            self.folder.disk.discard(&self.path, Item::File(Weak::new()));
        }
    }
}
