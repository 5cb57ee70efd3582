//! A folder of saved snapshots. Each is a file, beside a document that describes it.
//!
//! The document is stored before the file gets its name, and removed after the file, so a crash leaves no snapshot
//! that is not listed.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::disk::document::{self, Staged};
use crate::error::{During, Result, StoreError};
use crate::fs::{File, FileSystem};

const DOCUMENT: &str = ".snapshot.about";
const UNFINISHED: [&str; 2] = [".snapshot.new", ".snapshot.about.new"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedSnapshot {
    /// That of its file, which ends in `.snapshot`.
    pub name: String,
    /// The collection's name and [number](crate::Collection::number), or `None` for the whole server.
    pub collection: Option<(String, u64)>,
    /// It holds nothing that was deleted before this.
    pub created: SystemTime,
    pub bytes: u64,
    /// The file's SHA-256, in hexadecimal.
    pub checksum: String,
}

/// Its methods block.
pub struct SnapshotFolder {
    disk: Arc<Disk>,
    path: PathBuf,
    /// Whether it is in the data directory, and so within the disk budget.
    is_inside: bool,
}

impl SnapshotFolder {
    pub(crate) fn new(disk: Arc<Disk>, path: PathBuf, is_inside: bool) -> Self {
        Self { disk, path, is_inside }
    }

    fn fs(&self) -> &dyn FileSystem {
        if self.is_inside { &self.disk.fs } else { &*self.disk.fs.inner }
    }

    fn file(&self, name: &str, ending: &str) -> PathBuf {
        self.path.join(format!("{name}{ending}"))
    }

    /// Lists the snapshots, and removes what a crash has left. Nothing may be saving one meanwhile.
    pub fn recover(&self) -> Result<Vec<SavedSnapshot>> {
        let names: Vec<_> = match self.fs().list(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed.during("list", &self.path)?.into_iter().map(|entry| entry.name).collect(),
        };
        let mut saved = Vec::new();
        for name in &names {
            if UNFINISHED.iter().any(|ending| name.ends_with(ending)) {
                self.remove_file(self.file(name, ""))?;
            } else if let Some(file) = name.strip_suffix(".about").filter(|_| name.ends_with(DOCUMENT)) {
                match document::read::<SavedSnapshot>(self.fs(), &self.file(name, "")) {
                    Ok(about) if about.name == file && names.contains(&about.name) => saved.push(about),
                    Err(error @ StoreError::Io { .. }) => return Err(error),
                    // A file of unknown age must not stay where erasure is promised.
                    _ if self.is_inside => self.remove(file)?,
                    _ => tracing::warn!(
                        file,
                        "a snapshot is not listed, since it or its description is missing"
                    ),
                }
            }
        }
        Ok(saved)
    }

    /// Starts a file, which is listed only once it is [finished](Self::finish). [`Self::remove`] abandons it.
    pub fn create(&self, name: &str) -> Result<SnapshotFile> {
        match self.fs().create_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => {
                created.during("create", &self.path)?;
                self.path.parent().map_or(Ok(()), |parent| self.disk.sync_dir(parent))?;
            }
        }
        let path = self.file(name, ".new");
        let file = self.fs().create(&path).during("create", &path)?;
        Ok(SnapshotFile { file, path, offset: 0, disk: self.is_inside.then(|| self.disk.clone()) })
    }

    /// Lists a file that has been [synced](SnapshotFile::sync), durably.
    pub fn finish(&self, about: &SavedSnapshot) -> Result<()> {
        Staged::write(self.fs(), &self.file(&about.name, ".about"), &document::encode(about))?.replace()?;
        self.disk.sync_dir(&self.path)?;
        let path = self.file(&about.name, "");
        self.fs().rename(&self.file(&about.name, ".new"), &path).during("rename", &path)?;
        self.disk.sync_dir(&self.path)
    }

    /// The file stays readable if the snapshot is removed.
    pub fn open(&self, name: &str) -> Result<SnapshotFile> {
        let path = self.file(name, "");
        Ok(SnapshotFile { file: self.fs().open(&path).required(&path)?, path, offset: 0, disk: None })
    }

    /// Durably removes whatever there is of a snapshot.
    pub fn remove(&self, name: &str) -> Result<()> {
        for endings in [&[".new", ""][..], &[".about"]] {
            endings.iter().try_for_each(|ending| self.remove_file(self.file(name, ending)))?;
            self.disk.sync_dir(&self.path)?;
        }
        Ok(())
    }

    fn remove_file(&self, path: PathBuf) -> Result<()> {
        crate::disk::unless_gone(self.fs().remove_file(&path)).during("remove", &path)
    }
}

/// A snapshot's file, from its start. A write that fails gives an error that holds a [`StoreError`].
pub struct SnapshotFile {
    file: Arc<dyn File>,
    path: PathBuf,
    offset: u64,
    /// Set if writes must leave the data directory's reserve whole.
    disk: Option<Arc<Disk>>,
}

impl SnapshotFile {
    /// Gives the number of bytes written.
    pub fn sync(self) -> Result<u64> {
        self.file.sync().during("sync", &self.path).map(|()| self.offset)
    }
}

impl Read for SnapshotFile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(self.offset, into).inspect(|&count| self.offset += count as u64)
    }
}

impl Write for SnapshotFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = || self.file.write_at(self.offset, bytes).during("write", &self.path);
        self.disk.as_ref().map_or_else(write, |disk| disk.reserve.grow(write)).map_err(io::Error::other)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
