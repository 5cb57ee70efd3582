//! Taking over a data directory: creating it, locking it, checking its format and closing it to other users.

use std::io;
use std::path::Path;

use crate::FORMAT;
use crate::disk::document::{self, Staged};
use crate::error::{During, Flaw, Result, StoreError};
use crate::fs::{DirEntry, FileSystem, Lock};

pub(crate) const COLLECTIONS: &str = "collections";
pub(crate) const GARBAGE_SINCE: &str = "garbage-since";
pub(crate) const SNAPSHOTS: &str = "snapshots";
const FORMAT_PREFIX: &str = "truenear format ";

pub(crate) struct Claimed {
    pub lock: Lock,
    /// Whether the first start has yet to finish. It ends by creating the folder of collections.
    pub is_new: bool,
}

/// Changes nothing in a directory that is in use or of a newer format.
pub(crate) fn claim(fs: &dyn FileSystem, dir: &Path) -> Result<Claimed> {
    create_all(fs, dir)?;
    let lock_path = dir.join("lock");
    let lock = match fs.lock(&lock_path) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(StoreError::Locked { dir: dir.to_owned() });
        }
        other => other.during("lock", &lock_path)?,
    };
    let entries = fs.list(dir).during("list", dir)?;
    let is_new = !entries.iter().any(|entry| entry.name == COLLECTIONS);
    let format_path = dir.join("format");
    if is_new && !entries.iter().any(|entry| entry.name == "format") {
        // Any of them may have been given a new entry, by this start or by one that was killed.
        dir.ancestors().skip(1).try_for_each(|ancestor| sync_ancestor(fs, ancestor))?;
        Staged::write(fs, &format_path, format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes())?.replace()?;
    }
    check_format(&format_path, &document::read_bytes(fs, &format_path)?)?;
    make_private(fs, dir, entries);
    // What a killed server left unsynced must be durable before anything is built on it.
    fs.sync_dir(dir).during("sync", dir)?;
    Ok(Claimed { lock, is_new })
}

/// A volume's root often belongs to another user, so each of the store's own files is closed as well.
fn make_private(fs: &dyn FileSystem, dir: &Path, mut entries: Vec<DirEntry>) {
    const OWN_NAMES: [&str; 7] =
        ["format", "lock", "reserve", "catalog", GARBAGE_SINCE, COLLECTIONS, SNAPSHOTS];
    entries.retain(|entry| entry.name.split('.').next().is_some_and(|stem| OWN_NAMES.contains(&stem)));
    let inside = make_entries_private(fs, dir, entries, 2);
    match (fs.make_private(dir), inside) {
        (Ok(()), _) => {}
        (Err(error), Ok(())) => tracing::info!(?dir, %error, "only the directory's contents are private"),
        (Err(_), Err(error)) => tracing::warn!(%error, "other users may be able to read the data"),
    }
}

/// Goes on past a failure, and gives the first.
fn make_entries_private(fs: &dyn FileSystem, dir: &Path, entries: Vec<DirEntry>, depth: u32) -> Result<()> {
    let one = |entry: DirEntry| {
        let path = dir.join(entry.name);
        let inside = match entry.bytes {
            None if depth > 0 => {
                make_entries_private(fs, &path, fs.list(&path).unwrap_or_default(), depth - 1)
            }
            _ => Ok(()),
        };
        fs.make_private(&path).during("change the mode of", &path).and(inside)
    };
    entries.into_iter().map(one).fold(Ok(()), Result::and)
}

fn check_format(path: &Path, text: &[u8]) -> Result<()> {
    let found =
        str::from_utf8(text).ok().and_then(|text| text.strip_prefix(FORMAT_PREFIX)?.trim().parse().ok());
    match found {
        Some(1..=FORMAT) => Ok(()),
        Some(found @ 1..) => Err(StoreError::NewerFormat { file: path.to_owned(), found }),
        _ => Err(StoreError::damaged(path, 0, Flaw::Malformed("it does not name a format"))),
    }
}

fn create_all(fs: &dyn FileSystem, dir: &Path) -> Result<()> {
    let mut created = fs.create_dir(dir);
    if let (Err(error), Some(parent)) = (&created, dir.parent())
        && error.kind() == io::ErrorKind::NotFound
    {
        create_all(fs, parent)?;
        created = fs.create_dir(dir);
    }
    match created {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other.during("create", dir),
    }
}

fn sync_ancestor(fs: &dyn FileSystem, dir: &Path) -> Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    let dir = if dir.as_os_str().is_empty() { Path::new(".") } else { dir };
    match fs.sync_dir(dir).map_err(|error| (error.kind(), error)) {
        // We cannot have created anything in such a place.
        Ok(()) | Err((PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported, _)) => Ok(()),
        Err((_, error)) => Err(error).during("sync", dir),
    }
}
