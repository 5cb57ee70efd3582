//! Counts the bytes in the data directory, and makes a budget look like a full disk.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{DirEntry, File, FileSystem, Lock};

pub(crate) struct Meter {
    used_bytes: AtomicU64,
    pub budget_bytes: Option<u64>,
    overdraft_bytes: AtomicU64,
}

impl Meter {
    /// Starts from what `dir` holds.
    pub fn new(fs: &dyn FileSystem, dir: &Path, budget_bytes: Option<u64>) -> Self {
        Self { used_bytes: tree_bytes(fs, dir, 2).into(), budget_bytes, overdraft_bytes: 0.into() }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    /// Lets writes, but not allocations, pass the budget by this much.
    pub fn allow_overdraft(&self, bytes: u64) {
        self.overdraft_bytes.store(bytes, Relaxed);
    }

    fn charge(&self, bytes: u64, overdraft_bytes: u64) -> io::Result<()> {
        let budget = self.budget_bytes.unwrap_or(u64::MAX);
        let grow =
            |used: u64| Some(used + bytes).filter(|&sum| sum <= budget.saturating_add(overdraft_bytes));
        self.used_bytes.fetch_update(Relaxed, Relaxed, grow).map(drop).map_err(|_| {
            io::Error::new(
                io::ErrorKind::StorageFull,
                format!("the disk budget of {budget} bytes is used up"),
            )
        })
    }

    fn credit(&self, bytes: u64) {
        self.used_bytes.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes))).ok();
    }
}

/// A folder that cannot be listed counts as empty: opening its collection reports the fault.
fn tree_bytes(fs: &dyn FileSystem, dir: &Path, depth: u32) -> u64 {
    let size = |entry: DirEntry| match entry.bytes {
        Some(bytes) => bytes,
        None if depth > 0 => tree_bytes(fs, &dir.join(entry.name), depth - 1),
        None => 0,
    };
    fs.list(dir).unwrap_or_default().into_iter().map(size).sum()
}

pub(crate) struct MeteredFs {
    pub inner: Arc<dyn FileSystem>,
    pub meter: Arc<Meter>,
}

impl MeteredFs {
    fn wrap(&self, inner: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(MeteredFile { inner, meter: self.meter.clone() })
    }

    /// Runs an action that does away with whatever `path` holds.
    fn discarding<T>(&self, path: &Path, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let bytes = self.inner.open(path).and_then(|file| file.size()).unwrap_or(0);
        action().inspect(|_| self.meter.credit(bytes))
    }
}

impl FileSystem for MeteredFs {
    fn lock(&self, path: &Path) -> io::Result<Lock> {
        self.inner.lock(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.discarding(path, || self.inner.create(path)).map(|file| self.wrap(file))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.inner.open(path).map(|file| self.wrap(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.discarding(to, || self.inner.rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.discarding(path, || self.inner.remove_file(path))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.inner.remove_dir(path)
    }

    fn make_private(&self, path: &Path) -> io::Result<()> {
        self.inner.make_private(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.inner.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.inner.sync_dir(dir)
    }
}

struct MeteredFile {
    inner: Arc<dyn File>,
    meter: Arc<Meter>,
}

impl MeteredFile {
    fn growing(&self, end: u64, overdraft: u64, action: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let size = self.inner.size()?;
        if end <= size {
            return action();
        }
        self.meter.charge(end - size, overdraft)?;
        action().inspect_err(|_| self.meter.credit(end.saturating_sub(self.inner.size().unwrap_or(size))))
    }
}

impl File for MeteredFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read_at(offset, buffer)
    }

    fn read_cached_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        self.inner.read_cached_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let overdraft = self.meter.overdraft_bytes.load(Relaxed);
        self.growing(offset + bytes.len() as u64, overdraft, || self.inner.write_at(offset, bytes))
    }

    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        let size = self.inner.size()?;
        self.inner.truncate(bytes).inspect(|()| self.meter.credit(size.saturating_sub(bytes)))
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.growing(bytes, 0, || self.inner.allocate(bytes))
    }

    fn start_sync(&self, offset: u64, bytes: u64) {
        self.inner.start_sync(offset, bytes);
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }
}
