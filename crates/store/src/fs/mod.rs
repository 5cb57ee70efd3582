//! The narrow trait through which the store reaches the disk.
//!
//! The store assumes no more than this. Until a file is synced, a power cut may keep or lose any of its
//! new bytes, in any order, and what was appended may hold garbage. Bytes that were not written do not
//! change. Until a directory is synced, each change to its entries may be kept or lost, but a rename is
//! never half done. After a failed sync, the file's new bytes may read back and yet never reach the disk.

mod metered;
mod real;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub(crate) use metered::{Meter, MeteredFs};
pub use real::RealFs;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DirEntry {
    pub name: String,
    /// The length of a file. `None` for a directory.
    pub bytes: Option<u64>,
}

/// A lock that is held until this is dropped or the process ends.
pub type Lock = Box<dyn Send + Sync>;

/// A full disk is [`io::ErrorKind::StorageFull`].
pub trait FileSystem: Send + Sync + 'static {
    /// Creates the file if need be. Fails with [`io::ErrorKind::WouldBlock`] if the lock is held.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
    /// Creates a file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Atomically replaces `to`, which is in the same directory.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Takes all access to a file or a directory from users outside its owner and group. What
    /// [`FileSystem::create`], [`FileSystem::create_dir`] and [`FileSystem::lock`] make gives them none.
    fn make_private(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    /// Returns once the directory's entries would survive a power cut.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

/// An open file. Any number of threads may read it while one writes.
pub trait File: Send + Sync {
    /// Fills as much of `buffer` as the file holds from `offset` on, and says how much that was.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Reads as much as is in memory, with no wait for the disk. That may be nothing.
    fn read_cached_at(&self, _offset: u64, _buffer: &mut [u8]) -> usize {
        0
    }
    /// On failure, any part may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Shortens the file to `bytes`.
    fn truncate(&self, bytes: u64) -> io::Result<()>;
    /// Lengthens the file to `bytes`, all of which then take up disk space.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    /// A hint that a sync of this range will follow. It promises nothing.
    fn start_sync(&self, _offset: u64, _bytes: u64) {}
    /// Returns once the file's bytes and length would survive a power cut.
    fn sync(&self) -> io::Result<()>;
}
