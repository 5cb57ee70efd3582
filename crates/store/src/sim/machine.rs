//! The simulated machine's state, and the faults that are scheduled for it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::content::Change;
use super::tree::{Node, Tree};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The process stops: this step and all later calls fail.
    Halt,
    /// This many steps fail with an I/O error. A failed write is partly done, and a failed sync loses pages.
    Errors(u32),
    /// The disk has no free space left.
    Fill,
}

pub(super) struct Machine {
    pub tree: Tree,
    pub rng: StdRng,
    pub steps: u64,
    pub schedule: BTreeMap<u64, Fault>,
    pub halted: bool,
    pub errors_left: u32,
    pub errors: u64,
    pub syncs: u64,
    pub open_files: usize,
    pub capacity_bytes: Option<u64>,
    pub ignores_sync: fn(&Path) -> bool,
    pub locks: BTreeSet<PathBuf>,
}

impl Machine {
    pub fn new(tree: Tree, seed: u64) -> Self {
        Self {
            tree,
            rng: StdRng::seed_from_u64(seed),
            steps: 0,
            schedule: BTreeMap::new(),
            halted: false,
            errors_left: 0,
            errors: 0,
            syncs: 0,
            open_files: 0,
            capacity_bytes: None,
            ignores_sync: |_| false,
            locks: BTreeSet::new(),
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.tree.bytes_under(Node::Dir(0))
    }

    pub fn check_running(&self) -> io::Result<()> {
        if self.halted { Err(io::Error::other("the simulated process has stopped")) } else { Ok(()) }
    }

    /// Begins a call that changes something.
    pub fn step(&mut self) -> io::Result<()> {
        self.check_running()?;
        match self.schedule.remove(&self.steps) {
            Some(Fault::Halt) => self.halted = true,
            Some(Fault::Errors(count)) => self.errors_left = count,
            Some(Fault::Fill) => self.capacity_bytes = Some(self.used_bytes()),
            None => {}
        }
        self.steps += 1;
        self.check_running()?;
        if self.errors_left > 0 {
            (self.errors_left, self.errors) = (self.errors_left - 1, self.errors + 1);
            return Err(io::Error::other("a simulated I/O error"));
        }
        Ok(())
    }

    /// The length that a file could grow to.
    fn size_max(&self, file: usize) -> usize {
        let free =
            self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()));
        self.tree.files[file].cached.size.saturating_add(free as usize)
    }

    pub fn write(&mut self, file: usize, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.check_running()?;
        let stepped = self.step();
        let fitting = bytes.len().min(self.size_max(file).saturating_sub(offset));
        let count = if stepped.is_ok() { fitting } else { self.rng.random_range(0..=fitting) };
        if count > 0 {
            self.tree.files[file].change(Change::Write { offset, bytes: bytes[..count].to_vec() });
        }
        stepped.and(if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) })
    }

    pub fn resize(&mut self, file: usize, size: usize) -> io::Result<()> {
        self.step()?;
        let fitting = size.min(self.size_max(file));
        self.tree.files[file].change(Change::Resize(fitting));
        if fitting < size { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    pub fn sync(&mut self, file: usize, path: &Path) -> io::Result<()> {
        let stepped = self.step();
        self.check_running()?;
        self.syncs += 1;
        match stepped {
            Ok(()) if (self.ignores_sync)(path) => {}
            Ok(()) => self.tree.files[file].sync(),
            Err(_) => self.tree.files[file].abandon_unsynced(&mut self.rng),
        }
        stepped
    }
}
