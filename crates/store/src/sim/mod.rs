//! A file system in memory that is as unkind as [`FileSystem`]'s contract allows. A seed replays every fault.
//!
//! Each call that changes something is a step. A [`Fault`] can be scheduled for any step, and at any time the
//! disk can be copied as a restart would find it.

mod content;
mod machine;
mod tree;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use content::{Change, SimContent};
pub use machine::Fault;
use machine::Machine;
use parking_lot::Mutex;
use rand::RngExt;
use tree::{Dir, Node, Tree};

use crate::fs::{DirEntry, File, FileSystem, Lock};

/// A handle to a simulated machine, cheap to clone.
#[derive(Clone)]
pub struct SimFs(Arc<Mutex<Machine>>);

impl SimFs {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine::new(Tree::new(), seed))))
    }

    /// A copy as a new process would find it: what was unsynced reads back, and is still unsynced.
    pub fn after_kill(&self) -> Self {
        let old = &mut *self.0.lock();
        let Machine { capacity_bytes, ignores_sync, .. } = *old;
        let machine =
            Machine { capacity_bytes, ignores_sync, ..Machine::new(old.tree.clone(), old.rng.random()) };
        Self(Arc::new(Mutex::new(machine)))
    }

    /// A copy in which unsynced changes have been lost, reordered and torn. Each call gives another outcome.
    pub fn after_power_cut(&self) -> Self {
        let copy = self.after_kill();
        {
            let machine = &mut *copy.0.lock();
            machine.tree.cut_power(&mut machine.rng);
        }
        copy
    }

    /// Lets `steps` more steps pass, and then brings `fault` on.
    pub fn schedule(&self, steps: u64, fault: Fault) {
        let machine = &mut *self.0.lock();
        machine.schedule.insert(machine.steps + steps, fault);
    }

    /// Cancels scheduled faults and running errors, and frees the disk. A halt is final.
    pub fn heal(&self) {
        let machine = &mut *self.0.lock();
        machine.schedule.clear();
        (machine.errors_left, machine.capacity_bytes) = (0, None);
    }

    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity_bytes = bytes;
    }

    /// Makes syncs of the chosen files and directories do nothing, to show that a test needs them.
    pub fn ignore_syncs(&self, of: fn(&Path) -> bool) {
        self.0.lock().ignores_sync = of;
    }

    pub fn is_halted(&self) -> bool {
        self.0.lock().halted
    }

    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// How many steps [`Fault::Errors`] has failed.
    pub fn errors(&self) -> u64 {
        self.0.lock().errors
    }

    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    pub fn open_files(&self) -> usize {
        self.0.lock().open_files
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    fn read<T>(&self, read: impl FnOnce(&mut Machine) -> io::Result<T>) -> io::Result<T> {
        let machine = &mut *self.0.lock();
        machine.check_running()?;
        read(machine)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Machine) -> io::Result<T>) -> io::Result<T> {
        let machine = &mut *self.0.lock();
        machine.step()?;
        change(machine)
    }

    fn handle(&self, file: usize, path: &Path) -> Arc<dyn File> {
        self.0.lock().open_files += 1;
        Arc::new(SimFile { fs: self.clone(), file, path: path.to_owned() })
    }
}

impl FileSystem for SimFs {
    fn lock(&self, path: &Path) -> io::Result<Lock> {
        self.read(|machine| match machine.locks.insert(path.to_owned()) {
            true => Ok(Box::new(SimLock { fs: self.clone(), path: path.to_owned() }) as Lock),
            false => Err(ErrorKind::WouldBlock.into()),
        })
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = self.change(|Machine { tree, .. }| {
            if let Ok(file) = tree.file(path) {
                tree.files[file].change(Change::Resize(0));
                return Ok(file);
            }
            let file = tree.files.len();
            tree.files.push(SimContent::default());
            tree.edit(&[(path, Some(Node::File(file)))]).map(|()| file)
        })?;
        Ok(self.handle(file, path))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.read(|machine| machine.tree.file(path)).map(|file| self.handle(file, path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|Machine { tree, .. }| tree.edit(&[(from, None), (to, Some(tree.find(from)?))]))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change(|Machine { tree, .. }| tree.file(path).and_then(|_| tree.edit(&[(path, None)])))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change(|Machine { tree, .. }| {
            if tree.find(path).is_ok() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            tree.dirs.push(Dir::default());
            tree.edit(&[(path, Some(Node::Dir(tree.dirs.len() - 1)))])
        })
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.change(|Machine { tree, .. }| match tree.dir(path)?.cached.is_empty() {
            true => tree.edit(&[(path, None)]),
            false => Err(ErrorKind::DirectoryNotEmpty.into()),
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.read(|Machine { tree, .. }| {
            let entries = tree.dir(dir)?.cached.clone().into_iter();
            let bytes = |node| matches!(node, Node::File(_)).then(|| tree.bytes_under(node));
            Ok(entries.map(|(name, node)| DirEntry { name, bytes: bytes(node) }).collect())
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.change(|machine| {
            machine.syncs += 1;
            if !(machine.ignores_sync)(dir) {
                machine.tree.dir(dir)?.sync();
            }
            Ok(())
        })
    }
}

struct SimLock {
    fs: SimFs,
    path: PathBuf,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.fs.0.lock().locks.remove(&self.path);
    }
}

struct SimFile {
    fs: SimFs,
    file: usize,
    path: PathBuf,
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.fs.0.lock().open_files -= 1;
    }
}

impl File for SimFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.fs.read(|machine| Ok(machine.tree.files[self.file].cached.read(offset as usize, buffer)))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.fs.0.lock().write(self.file, offset as usize, bytes)
    }

    fn size(&self) -> io::Result<u64> {
        self.fs.read(|machine| Ok(machine.tree.bytes_under(Node::File(self.file))))
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.fs.0.lock().resize(self.file, bytes as usize)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.fs.0.lock().resize(self.file, bytes as usize)
    }

    fn sync(&self) -> io::Result<()> {
        self.fs.0.lock().sync(self.file, &self.path)
    }
}
