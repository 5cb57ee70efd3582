//! The ages of garbage, which say when an erasure is due.

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use truenear_core::Sequence;

use crate::jobs::{Job, JobKind};

/// What a collection has yet to erase.
#[derive(Default)]
pub struct Garbage(Mutex<Option<Noted>>);

struct Noted {
    /// When the oldest was made.
    since: SystemTime,
    /// The sequence that made the newest.
    newest: Sequence,
    /// An erasure that is running does not settle it, so it keeps its age.
    needs_another_erasure: bool,
}

impl Garbage {
    pub fn note(&self, since: SystemTime, newest: Sequence) {
        self.0.lock().get_or_insert(Noted { since, newest, needs_another_erasure: false }).newest = newest;
    }

    /// Notes garbage that no write made, and that a running erasure may have passed over.
    pub fn note_late(&self, since: SystemTime, newest: Sequence) {
        let noted = Noted { since, newest, needs_another_erasure: true };
        self.0.lock().get_or_insert(noted).needs_another_erasure = true;
    }

    /// Makes any garbage count as at least this old, until an erasure that begins later has ended.
    pub fn backdate(&self, time: SystemTime) {
        if let Some(noted) = &mut *self.0.lock() {
            (noted.since, noted.needs_another_erasure) = (time.min(noted.since), true);
        }
    }

    pub fn since(&self) -> Option<SystemTime> {
        self.0.lock().as_ref().map(|noted| noted.since)
    }

    pub fn begin_erasure(&self) {
        self.0.lock().iter_mut().for_each(|noted| noted.needs_another_erasure = false);
    }

    /// All that was garbage at `sequence` is gone, so any that remains was made after `time`.
    pub fn erased(&self, time: SystemTime, sequence: Sequence) {
        let garbage = &mut *self.0.lock();
        if let Some(noted) = garbage.take_if(|noted| !noted.needs_another_erasure) {
            *garbage = (noted.newest > sequence).then_some(Noted { since: time, ..noted });
        }
    }
}

pub struct Erasure {
    pub after: Duration,
    /// When the oldest of the store's leftovers, such as a dropped collection that is being read, became garbage.
    pub leftovers_since: Mutex<Option<SystemTime>>,
    /// The stored time as of the start, which goes on counting for collections that did not load.
    pub loaded_since: Mutex<Option<SystemTime>>,
    /// What the data directory says now. Held for a whole pass.
    pub stored_since: Mutex<Option<SystemTime>>,
    /// Stands for every pass, so that shutdown can interrupt one.
    pub job: Job,
    /// Dropping the sender ends the thread.
    pub thread: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl Erasure {
    pub fn new(after: Duration) -> Self {
        let (leftovers_since, loaded_since, stored_since, thread) = Default::default();
        Self {
            after,
            leftovers_since,
            loaded_since,
            stored_since,
            job: Job::unlisted(JobKind::Compact),
            thread,
        }
    }

    pub fn note_leftovers(&self, since: SystemTime) {
        let oldest = &mut *self.leftovers_since.lock();
        *oldest = Some(oldest.map_or(since, |oldest| oldest.min(since)));
    }

    /// A time in the future means that the clock was set back, so its age is unknown.
    pub fn is_due(&self, since: Option<SystemTime>) -> bool {
        since.is_some_and(|since| since.elapsed().unwrap_or(Duration::MAX) >= self.after / 2)
    }

    /// Blocks until the thread has ended.
    pub fn stop(&self) {
        self.job.cancel(None);
        let thread = self.thread.lock().take();
        if let Some((running, thread)) = thread {
            drop(running);
            let _ = thread.join();
        }
        drop(self.stored_since.lock());
    }
}
