//! Disk space held back, so that the work that frees space can run on a full disk.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::config::Sizes;
use crate::error::{During, Result};
use crate::fs::{File, FileSystem, Meter};

/// How much of the reserve a piece of work may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// None. The work is refused unless the reserve is whole.
    Growth,
    /// The part that compaction does not need.
    Delete,
    /// All of it.
    Reclaim,
}

pub(crate) struct Reserve {
    path: PathBuf,
    file: Arc<dyn File>,
    sizes: Sizes,
    meter: Arc<Meter>,
    /// What the budget lacked for a whole reserve at the start, as when it has been lowered. Work that
    /// uses the reserve may pass the budget by this much, or a directory over its budget could never shrink.
    shortfall_bytes: u64,
    loans: Mutex<Loans>,
    refused: AtomicBool,
}

/// The file's size, and how much work of each kind is using its space.
struct Loans {
    held_bytes: u64,
    deletes: u32,
    reclaims: u32,
    /// Room beyond the reserve that was found free, and that no check has counted on yet.
    found_bytes: u64,
}

impl Reserve {
    pub fn open(fs: &dyn FileSystem, path: PathBuf, sizes: Sizes, meter: Arc<Meter>) -> Result<Self> {
        let file = fs.open(&path).or_else(|_| fs.create(&path)).during("create", &path)?;
        let held_bytes = file.size().during("read", &path)?;
        let needed_bytes = meter.used_bytes().saturating_sub(held_bytes) + sizes.reserve_bytes;
        let shortfall_bytes = needed_bytes.saturating_sub(meter.budget_bytes.unwrap_or(u64::MAX));
        let loans = Mutex::new(Loans { held_bytes, deletes: 0, reclaims: 0, found_bytes: 0 });
        let reserve = Self { path, file, sizes, meter, shortfall_bytes, loans, refused: false.into() };
        reserve.adjust(&mut reserve.loans.lock());
        Ok(reserve)
    }

    /// Whether writes are being refused for lack of space.
    pub fn is_short(&self) -> bool {
        self.refused.load(Relaxed) || self.loans.lock().held_bytes < self.sizes.reserve_bytes
    }

    /// Runs `work`, which must be safe to repeat after it has failed for lack of space.
    pub fn with_room<T>(&self, claim: Claim, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        if claim == Claim::Growth {
            return self.grow(work);
        }
        if self.regain().is_ok() {
            match work() {
                Err(error) if error.is_disk_full() => self.refused.store(true, Relaxed),
                other => return other,
            }
        }
        let _loan = Loan::new(self, claim);
        work()
    }

    /// Runs `work`, which adds data, if the reserve is whole.
    pub fn grow<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = self.regain().during("fill", &self.path).and_then(|()| work());
        self.refused.store(result.as_ref().is_err_and(|error| error.is_disk_full()), Relaxed);
        result
    }

    /// Fails unless the reserve is whole and `bytes` more were lately free. It finds out by growing the file for a
    /// moment, and by more than it needs, so that most calls touch no disk.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.grow(|| {
            let (loans, whole) = (&mut *self.loans.lock(), self.sizes.reserve_bytes);
            if loans.found_bytes < bytes && loans.held_bytes == whole {
                let more = bytes + self.sizes.chunk_bytes / 4;
                let grown = self.resize(loans, whole + more).or_else(|_| self.resize(loans, whole + bytes));
                loans.found_bytes = loans.held_bytes - whole;
                grown.and_then(|()| self.resize(loans, whole)).during("fill", &self.path)?;
            }
            loans.found_bytes = loans.found_bytes.saturating_sub(bytes);
            Ok(())
        })
    }

    /// Makes the reserve whole again, unless work is still using it.
    fn regain(&self) -> io::Result<()> {
        let mut loans = self.loans.lock();
        if loans.deletes + loans.reclaims > 0 {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the last of the space is in use"));
        }
        self.resize(&mut loans, self.sizes.reserve_bytes)
    }

    /// Sizes the file to the part that no running work has borrowed, as far as the disk allows.
    fn adjust(&self, loans: &mut Loans) {
        let lent = loans.deletes + loans.reclaims > 0;
        self.meter.allow_overdraft(if lent { self.shortfall_bytes } else { 0 });
        if lent || self.resize(loans, self.sizes.reserve_bytes).is_err() {
            self.resize(loans, if loans.reclaims > 0 { 0 } else { self.sizes.reserve_floor_bytes }).ok();
        }
    }

    fn resize(&self, loans: &mut Loans, bytes: u64) -> io::Result<()> {
        if bytes < loans.held_bytes {
            self.file.truncate(bytes)?;
            loans.held_bytes = bytes;
            // A journalling file system hands freed blocks out again only once their release is durable.
            self.file.sync()?;
        } else if bytes > loans.held_bytes {
            self.file.allocate(bytes).inspect_err(|_| drop(self.file.truncate(loans.held_bytes)))?;
            loans.held_bytes = bytes;
        }
        Ok(())
    }
}

struct Loan<'a> {
    reserve: &'a Reserve,
    claim: Claim,
}

impl<'a> Loan<'a> {
    fn new(reserve: &'a Reserve, claim: Claim) -> Self {
        let loan = Self { reserve, claim };
        loan.count(|count| *count += 1);
        loan
    }

    fn count(&self, change: impl FnOnce(&mut u32)) {
        let loans = &mut *self.reserve.loans.lock();
        change(if self.claim == Claim::Reclaim { &mut loans.reclaims } else { &mut loans.deletes });
        self.reserve.adjust(loans);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.count(|count| *count -= 1);
    }
}
