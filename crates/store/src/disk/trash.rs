//! Files and folders that the committed state no longer lists, but that are still in the data directory:
//! a reader holds them, or removing them failed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::disk::Disk;
use crate::disk::folder::DataFile;
use crate::error::Result;
use crate::fs::File;

#[derive(Clone)]
pub(crate) enum Item {
    File(Weak<DataFile>),
    Folder,
}

pub(crate) struct Trash {
    items: Mutex<BTreeMap<PathBuf, Item>>,
    /// How many more [`Unlinked`] files there may be.
    spare_handles: Arc<AtomicUsize>,
}

/// A handle that lets readers go on with a file that has left the directory.
pub(crate) struct Unlinked {
    pub file: Arc<dyn File>,
    spare_handles: Arc<AtomicUsize>,
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        self.spare_handles.fetch_add(1, Relaxed);
    }
}

impl Trash {
    pub fn new(handles_max: usize) -> Self {
        Self { items: Mutex::default(), spare_handles: Arc::new(handles_max.into()) }
    }

    pub fn is_empty(&self) -> bool {
        self.items.lock().is_empty()
    }

    pub fn add(&self, path: &Path, item: Item) {
        self.items.lock().insert(path.to_owned(), item);
    }

    /// Gives `None` if too many removed files are open already.
    pub fn keep_open(&self, file: Arc<dyn File>) -> Option<Unlinked> {
        self.spare_handles.try_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).ok()?;
        Some(Unlinked { file, spare_handles: self.spare_handles.clone() })
    }
}

impl Disk {
    /// Removes a file or folder that nobody reads. If that fails, the next erasure or start tries again.
    pub fn discard(&self, path: &Path, item: Item) {
        if let Err(error) = self.remove_item(path, &item) {
            tracing::warn!(%error, "could not remove a file that is no longer needed");
            self.trash.add(path, item);
        }
    }

    /// Removes everything in the trash. Gives false if some files must wait for their readers to finish.
    pub fn empty_trash(&self) -> Result<bool> {
        let items = self.trash.items.lock().clone();
        let mut waiting: Vec<&Path> = Vec::new();
        // In reverse, so that a folder comes after its files.
        for (path, item) in items.iter().rev() {
            let can_go = match item {
                Item::File(file) => file.upgrade().map_or(Ok(true), |file| file.keep_open())?,
                Item::Folder => !waiting.iter().any(|file| file.starts_with(path)),
            };
            if can_go { self.remove_item(path, item)? } else { waiting.push(path) }
        }
        Ok(waiting.is_empty())
    }

    fn remove_item(&self, path: &Path, item: &Item) -> Result<()> {
        match item {
            Item::File(_) => self.remove_file(path)?,
            Item::Folder => self.remove_folder(path)?,
        }
        self.trash.items.lock().remove(path);
        Ok(())
    }
}
