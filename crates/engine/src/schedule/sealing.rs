//! When a field's rows are sealed in cells, and the signals that interrupt that work.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use truenear_table::{MultiDeviceView, Sealer, Urgency};

/// Writes have paused once a field has had none for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// A field is being loaded while an eighth of its rows arrive in this time.
const LOAD_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Sealing {
    /// It ends when the sender is dropped.
    pub thread: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
    /// Each step shares it, since it holds a view and new segments.
    steps: RwLock<()>,
    interrupters: AtomicUsize,
}

impl Sealing {
    pub fn begin_step(&self) -> RwLockReadGuard<'_, ()> {
        self.steps.read()
    }

    /// Whether running steps should give up, and start again later.
    pub fn is_interrupted(&self) -> bool {
        self.interrupters.load(Ordering::Relaxed) > 0
    }

    /// Blocks until the running steps have given up their memory. None starts until the result is dropped.
    pub fn interrupt(&self) -> impl Sized {
        self.interrupters.fetch_add(1, Ordering::Relaxed);
        let alone = self.steps.write();
        self.interrupters.fetch_sub(1, Ordering::Relaxed);
        alone
    }

    /// Blocks until the thread has ended. The engine must be stopping.
    pub fn stop(&self) {
        let thread = self.thread.lock().take();
        if let Some((running, thread)) = thread {
            drop(running);
            let _ = thread.join();
        }
    }
}

/// What sealing keeps for one field.
#[derive(Default)]
pub struct FieldSealing {
    /// Held through each step.
    pub pace: Mutex<Pace>,
    /// As the last step left it. It is held only for a moment.
    pub sealer: Mutex<Sealer>,
}

pub struct Pace {
    pub failed_at: Option<Instant>,
    /// The rows written so far, when that last changed and when the present period began.
    last_write: (u64, Instant),
    period: (u64, Instant),
    is_loading: bool,
}

impl Default for Pace {
    fn default() -> Self {
        let start = (0, Instant::now());
        Self { failed_at: None, last_write: start, period: start, is_loading: true }
    }
}

impl Pace {
    /// It follows the pace of writes, so call it a few times a second.
    pub fn urgency(&mut self, table: &MultiDeviceView) -> Urgency {
        let now = (table.written_rows(), Instant::now());
        if now.0 != self.last_write.0 {
            self.last_write = now;
        }
        let is_fast = now.0.saturating_sub(self.period.0) > u64::from(table.live_rows() / 8);
        self.is_loading |= is_fast;
        if self.period.1.elapsed() >= LOAD_PERIOD {
            (self.is_loading, self.period) = (is_fast, now);
        }
        match (self.last_write.1.elapsed() >= PAUSE, self.is_loading) {
            (true, _) => Urgency::Paused,
            (false, true) => Urgency::Loading,
            (false, false) => Urgency::Writing,
        }
    }
}
