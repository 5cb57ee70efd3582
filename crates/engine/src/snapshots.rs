//! Snapshots that the server saves for itself, of a collection or of all of them. One of all is a backup.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use ring::digest;
use truenear_core::work;
use truenear_store::backup::{Contents, Entry, Index, Pieces};
use truenear_store::{SavedSnapshot, SnapshotFile, StoreError, stream_error};

use crate::collection::Shared;
use crate::{Collection, Engine, EngineError, Result};

const BUFFER_BYTES: usize = 1 << 20;
/// A file's name begins with at most this much of its collection's.
const STEM_CHARS_MAX: usize = 100;

#[derive(Debug, Clone)]
pub struct SnapshotInfo {
    pub about: SavedSnapshot,
    /// When erasure will remove it, unless it is outside the data directory.
    pub expires: Option<SystemTime>,
}

/// The saved snapshots of one collection, or those of the whole server, as far as one caller reaches them.
pub struct SavedSnapshots {
    engine: Engine,
    shared: Arc<Shared>,
    /// `None` stands for the whole server.
    name: Option<String>,
    /// It may be gone, if the caller reads the whole server.
    collection: Option<Collection>,
}

impl Engine {
    /// Those of the collection with this name or alias, or with `None` those of the whole server.
    pub fn saved_snapshots(&self, name: Option<&str>) -> Result<SavedSnapshots> {
        let (engine, shared) = (self.for_current_caller()?, self.shared()?.clone());
        let mut saved = SavedSnapshots { engine, shared, name: name.map(str::to_owned), collection: None };
        match name.map(|name| self.collection_or_unloaded(name)) {
            None => self.check_server_read()?,
            Some(Ok(collection)) => {
                collection.rights().check_read_whole()?;
                (saved.name, saved.collection) = (Some(collection.name().to_owned()), Some(collection));
            }
            // A collection that is dropped or damaged is when its snapshots are needed.
            Some(Err(error)) if self.check_server_read().is_err() || saved.list()?.is_empty() => {
                return Err(error);
            }
            Some(Err(_)) => {}
        }
        Ok(saved)
    }

    /// The file of any collection's saved snapshot, for one who may restore it. Blocks.
    pub fn open_saved_snapshot(&self, file: &str) -> Result<(SavedSnapshot, SnapshotFile)> {
        self.caller()?.permissions.check_manage()?;
        let snapshots = &self.shared()?.snapshots;
        let found = snapshots.list(|about| about.name == file && about.collection.is_some()).pop();
        let (about, _) = found.ok_or_else(|| EngineError::SnapshotNotFound(file.to_owned()))?;
        Ok((about, snapshots.open(file)?))
    }
}

impl SavedSnapshots {
    /// Oldest first. A token for some collections is shown none of an earlier collection that had the same name.
    pub fn list(&self) -> Result<Vec<SnapshotInfo>> {
        let number = match &self.collection {
            Some(collection) if self.engine.check_server_read().is_err() => {
                Some(collection.0.log()?.number())
            }
            _ => None,
        };
        let listed = self.shared.snapshots.list(|about| match &about.collection {
            Some((name, of)) => Some(name) == self.name.as_ref() && number.is_none_or(|number| number == *of),
            None => self.name.is_none(),
        });
        Ok(listed.into_iter().map(|(about, expires)| SnapshotInfo { about, expires }).collect())
    }

    pub fn find(&self, file: &str) -> Result<SnapshotInfo> {
        let found = self.list()?.into_iter().find(|info| info.about.name == file);
        found.ok_or_else(|| EngineError::SnapshotNotFound(file.to_owned()))
    }

    /// Passes if the caller may save and delete these.
    pub fn check_write(&self) -> Result<()> {
        Ok(match &self.collection {
            Some(collection) => collection.rights().check_write_whole(),
            None => self.engine.caller()?.permissions.check_manage(),
        }?)
    }

    /// Blocks.
    pub fn open(&self, file: &str) -> Result<SnapshotFile> {
        self.shared.snapshots.open(&self.find(file)?.about.name)
    }

    /// Blocks.
    pub fn delete(&self, file: &str) -> Result<()> {
        self.check_write()?;
        self.shared.snapshots.remove(&self.find(file)?.about.name)
    }

    /// Saves another, or leaves nothing behind. Blocks.
    pub fn save(&self) -> Result<SnapshotInfo> {
        self.check_write()?;
        let collection =
            self.name.as_ref().map(|name| self.engine.collection_or_unloaded(name)).transpose()?;
        let source = match &collection {
            Some(collection) => Some((collection.name().to_owned(), collection.0.log()?.number())),
            None => None,
        };
        let created = SystemTime::now();
        let name = file_name(self.name.as_deref().unwrap_or("full-snapshot"), created);
        let about = SavedSnapshot {
            name: name.clone(),
            collection: source,
            created,
            bytes: 0,
            checksum: String::new(),
        };
        let file = self.shared.snapshots.begin(&about)?;
        if let Err(error) = self.fill(collection.as_ref(), file, about) {
            self.shared.snapshots.remove(&name)?;
            self.shared.check_running()?;
            return Err(error);
        }
        self.find(&name)
    }

    fn fill(&self, collection: Option<&Collection>, file: SnapshotFile, about: SavedSnapshot) -> Result<()> {
        let mut summed = Summed { file, sum: Sha256::default(), shared: &self.shared };
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &mut summed);
        match collection {
            Some(collection) => collection.snapshot()?.write_to(&mut out)?,
            None => self.write_backup(&mut out)?,
        }
        out.into_inner().map_err(|error| stream_error(error.into_error()))?;
        let (bytes, checksum) = (summed.file.sync()?, summed.sum.finish());
        self.shared.snapshots.finish(&SavedSnapshot { bytes, checksum, ..about })
    }

    /// Each collection is saved as it is when its turn comes.
    fn write_backup(&self, out: &mut impl Write) -> Result<()> {
        let aliases = self.engine.aliases()?;
        let entries = self.engine.collections()?.into_iter().map(|info| Entry {
            aliases: aliases
                .iter()
                .filter(|(_, of)| **of == info.name)
                .map(|(alias, _)| alias.clone())
                .collect(),
            indexes: (info.indexes.into_iter().filter(|index| index.lists > 0))
                .map(|index| Index { field: index.field, kind: "ivf".to_owned(), lists: index.lists.into() })
                .collect(),
            name: info.name,
        });
        let contents = Contents { collections: entries.collect() };
        contents.encode().and_then(|head| out.write_all(&head)).map_err(stream_error)?;
        for Entry { name, .. } in &contents.collections {
            let mut pieces = Pieces(&mut *out);
            let snapshot =
                self.engine.collection_or_unloaded(name).and_then(|collection| collection.snapshot());
            match snapshot.and_then(|snapshot| Ok(snapshot.write_to(&mut pieces)?)) {
                // Both come before the first byte.
                Ok(())
                | Err(EngineError::CollectionNotFound(_) | EngineError::Store(StoreError::Dropped)) => {}
                Err(error) => return Err(error),
            }
            pieces.end().map_err(stream_error)?;
        }
        Ok(())
    }
}

/// A name that any file system takes, and that no other snapshot has.
fn file_name(collection: &str, created: SystemTime) -> String {
    static SAVED: AtomicU64 = AtomicU64::new(0);
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let stem: String = collection.chars().take(STEM_CHARS_MAX).map(plain).collect();
    let time = humantime::format_rfc3339_millis(created).to_string().replace(['T', ':', '.', 'Z'], "-");
    format!("{stem}-{time}{}.snapshot", SAVED.fetch_add(1, Ordering::Relaxed))
}

/// The checksum of a snapshot's file.
pub struct Sha256(digest::Context);

impl Default for Sha256 {
    fn default() -> Self {
        Self(digest::Context::new(&digest::SHA256))
    }
}

impl Sha256 {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Of the bytes so far, in hexadecimal.
    pub fn finish(&self) -> String {
        self.0.clone().finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

struct Summed<'a> {
    file: SnapshotFile,
    sum: Sha256,
    shared: &'a Shared,
}

impl Write for Summed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.check_running().and_then(|()| Ok(work::check()?)).map_err(io::Error::other)?;
        self.file.write(bytes).inspect(|&count| self.sum.add(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
