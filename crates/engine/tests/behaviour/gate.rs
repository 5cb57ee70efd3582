//! Real files whose syncs a test can hold up, count and turn into a panic.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use truenear_engine::store::{DirEntry, File, FileSystem, Lock, RealFs};

#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<Syncs>, Condvar)>);

#[derive(Default)]
struct Syncs {
    held: bool,
    waiting: usize,
    count: usize,
    panic_next: bool,
}

/// Holds up every sync until it is dropped.
pub struct Held(Gate);

impl Gate {
    pub fn hold(&self) -> Held {
        self.0.0.lock().held = true;
        Held(self.clone())
    }

    pub fn syncs(&self) -> usize {
        self.0.0.lock().count
    }

    pub fn panic_at_next_sync(&self) {
        self.0.0.lock().panic_next = true;
    }

    fn pass(&self) {
        let (syncs, changed) = &*self.0;
        let mut syncs = syncs.lock();
        syncs.waiting += 1;
        changed.notify_all();
        changed.wait_while(&mut syncs, |syncs| syncs.held);
        syncs.waiting -= 1;
        syncs.count += 1;
        assert!(!std::mem::take(&mut syncs.panic_next), "the test asked for this panic");
    }
}

impl Held {
    pub fn wait_for_a_sync(&self) {
        let (syncs, changed) = &*self.0.0;
        changed.wait_while(&mut syncs.lock(), |syncs| syncs.waiting == 0);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (syncs, changed) = &*self.0.0;
        syncs.lock().held = false;
        changed.notify_all();
    }
}

impl FileSystem for Gate {
    fn lock(&self, path: &Path) -> io::Result<Lock> {
        RealFs.lock(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(GatedFile(RealFs.create(path)?, self.clone())))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(GatedFile(RealFs.open(path)?, self.clone())))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        RealFs.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        RealFs.remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        RealFs.create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        RealFs.remove_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        RealFs.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        RealFs.sync_dir(dir)
    }
}

struct GatedFile(Arc<dyn File>, Gate);

impl File for GatedFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.0.truncate(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.0.allocate(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.1.pass();
        self.0.sync()
    }
}
