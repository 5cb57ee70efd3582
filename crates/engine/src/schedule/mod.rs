//! When background work is due, and the signals that wake and stop its threads. `maintenance` does the work.

mod erasure;
mod sealing;
mod snapshots;

use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

pub use self::erasure::Erasure;
use self::erasure::Garbage;
pub use self::sealing::{FieldSealing, Sealing};
pub use self::snapshots::Snapshots;
use crate::{EngineError, Result};

/// How long a write that found the disk full waits for compaction before it is refused.
const DISK_WAIT_MAX: Duration = Duration::from_secs(2);

/// What maintenance keeps for one collection.
#[derive(Default)]
pub struct MaintenanceState {
    pub garbage: Garbage,
    /// Index builds share it from pinning a view to storing their centroids. An erasure takes it alone.
    pub training: RwLock<()>,
    /// Held through each compaction of the disk, since the store runs one at a time.
    pub compacting: Mutex<()>,

    pub is_due: AtomicBool,
    pub failed_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct Maintenance {
    signals: Mutex<Signals>,
    changed: Condvar,
    /// Held for a whole pass, so that passes never overlap and a stop can wait for one.
    pub pass: Mutex<()>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Signals {
    running: bool,
    wanted: bool,
    /// Urgent passes asked for, and how many of those requests a finished pass has covered.
    urgent_asked: u64,
    urgent_served: u64,
}

impl Maintenance {
    /// Runs `work` on the maintenance thread. It must call [`Maintenance::next`] until that gives `None`.
    pub fn start(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.signals.lock().running = true;
        let thread = thread::Builder::new().name("maintenance".into()).spawn(work);
        *self.thread.lock() =
            Some(thread.map_err(|_| EngineError::Internal("the maintenance thread did not start"))?);
        Ok(())
    }

    /// Notes that a pass has covered the first `asked` urgent requests.
    pub fn served(&self, asked: u64) {
        self.signals.lock().urgent_served = asked;
        self.changed.notify_all();
    }

    pub fn wake(&self) {
        if !std::mem::replace(&mut self.signals.lock().wanted, true) {
            self.changed.notify_all();
        }
    }

    /// Blocks until the thread has finished its step and ended.
    pub fn stop(&self) {
        self.signals.lock().running = false;
        self.changed.notify_all();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
        drop(self.pass.lock());
    }

    /// Waits a while for work. Returns the urgent requests so far and whether any is new, or `None` to stop.
    pub fn next(&self, wait: Duration) -> Option<(u64, bool)> {
        let mut signals = self.signals.lock();
        let is_quiet = |s: &mut Signals| s.running && !s.wanted && s.urgent_asked == s.urgent_served;
        self.changed.wait_while_for(&mut signals, is_quiet, wait);
        signals.wanted = false;
        signals.running.then_some((signals.urgent_asked, signals.urgent_asked > signals.urgent_served))
    }

    /// Asks for a pass over every collection, and waits a while for it. False if there is no thread.
    pub fn run_urgent_pass(&self) -> bool {
        let mut signals = self.signals.lock();
        signals.urgent_asked += 1;
        let asked = signals.urgent_asked;
        self.changed.notify_all();
        self.changed.wait_while_for(&mut signals, |s| s.running && s.urgent_served < asked, DISK_WAIT_MAX);
        signals.running
    }
}
