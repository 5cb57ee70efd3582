//! Erasure: removing deleted and replaced data from the data directory, on request or once it is old enough.
//!
//! Each collection notes when its oldest garbage was made. The oldest of those times is stored, so that a
//! restart never puts an erasure off. Erasure starts at half of `erase_after`, and has the other half to finish.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use truenear_core::{Code, Quoted};
use truenear_store::{CollectionChange, Goal, Store};

use crate::collection::{Shared, State, Writer};
use crate::jobs::{Job, JobInfo, JobKind, JobOutput};
use crate::{Collection, EngineError, Result};

const CHECK_EVERY_MAX: Duration = Duration::from_secs(1);
/// The longest rest after a failure.
const BACK_OFF_MAX: Duration = Duration::from_secs(30);
/// How often a job looks whether the readers that it waits for have finished.
const READERS_POLL: Duration = Duration::from_millis(250);
/// A job's progress once it has rewritten the chunks.
const REWRITTEN: f32 = 0.5;

impl Shared {
    /// Dates the garbage that was in the data directory at the start.
    pub fn resume_erasure(&self, store: &Store) -> Result<()> {
        let (stored, now) = (store.garbage_since(), SystemTime::now());
        (*self.erasure.stored_since.lock(), *self.erasure.loaded_since.lock()) = (stored, stored);
        self.open_collections().iter().try_for_each(|collection| self.date_garbage(collection, stored))?;
        self.erasure.note_leftovers(stored.unwrap_or(now));
        self.check_leftovers(store);
        Ok(())
    }

    /// Notes any garbage in a collection that has just been loaded, as made at `since`.
    pub(super) fn date_garbage(&self, collection: &State, since: Option<SystemTime>) -> Result<()> {
        let (writer, now) = (collection.writer()?, SystemTime::now());
        let view = &writer.draft.view;
        if writer.has_garbage() {
            // With no stored time it may be of any age, so it is due now.
            collection.maintenance.garbage.note(since.unwrap_or(self.due_now()), view.sequence);
        } else if writer.log.has_leftovers() || view.indexes_to_retrain().next().is_some() {
            collection.maintenance.garbage.note(since.unwrap_or(now), view.sequence);
        }
        Ok(())
    }

    /// Garbage from this time is due for erasure.
    fn due_now(&self) -> SystemTime {
        SystemTime::now().checked_sub(self.erasure.after / 2).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn start_erasure(self: &Arc<Self>, store: Store) -> Result<()> {
        let (shared, after, (running, stopped)) = (self.clone(), self.erasure.after, mpsc::channel());
        let thread = thread::Builder::new().name("erasure".into()).spawn(move || {
            let mut rest = Duration::ZERO;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                rest = match catch_unwind(AssertUnwindSafe(|| shared.erase_what_is_due(&store))) {
                    Ok(Ok(())) => CHECK_EVERY_MAX.min(after / 16),
                    _ => BACK_OFF_MAX.min(after / 4),
                };
            }
        });
        let thread = thread.map_err(|_| EngineError::Internal("the erasure thread did not start"))?;
        *self.erasure.thread.lock() = Some((running, thread));
        Ok(())
    }

    /// When the oldest garbage that may still be in the data directory was made.
    pub fn garbage_since(&self) -> Option<SystemTime> {
        let (loaded, leftovers) = (*self.erasure.loaded_since.lock(), *self.erasure.leftovers_since.lock());
        let since = |entry: &Result<Arc<State>>| {
            entry.as_ref().map_or(loaded, |open| open.maintenance.garbage.since())
        };
        let names = self.names.read();
        let unloaded = names.unloaded.values().filter_map(|it| it.state.maintenance.garbage.since());
        names.collections.values().filter_map(since).chain(unloaded).chain(leftovers).min()
    }

    /// One pass. A collection that fails does not hold up the others.
    pub fn erase_what_is_due(&self, store: &Store) -> Result<()> {
        let (erasure, mut stored) = (&self.erasure, self.erasure.stored_since.lock());
        let mut store_time = || {
            let since = self.garbage_since();
            // If this fails, a restart only erases sooner than it need.
            if since != *stored && store.set_garbage_since(since).is_ok() {
                *stored = since;
            }
        };
        erasure.job.check()?;
        store_time();
        let mut outcome =
            self.snapshots.remove_what_is_due().inspect_err(|error| tracing::warn!(%error, "erasure failed"));
        for collection in
            self.open_collections().iter().filter(|open| erasure.is_due(open.maintenance.garbage.since()))
        {
            match collection.erase(&erasure.job) {
                Err(error) if error.code() != Code::CollectionNotFound => {
                    erasure.job.check().and(self.check_running())?;
                    tracing::warn!(collection = %Quoted(&collection.name), %error, "erasure failed");
                    outcome = Err(error);
                }
                _ => {}
            }
        }
        let leftovers_since = *erasure.leftovers_since.lock();
        if erasure.is_due(leftovers_since) {
            let removed =
                store.remove_leftovers().inspect_err(|error| tracing::warn!(%error, "erasure failed"));
            outcome = outcome.and(removed.map(drop).map_err(Into::into));
        }
        self.check_leftovers(store);
        store_time();
        outcome
    }

    /// Most leftovers go by themselves, when their last reader finishes.
    fn check_leftovers(&self, store: &Store) {
        self.erasure.leftovers_since.lock().take_if(|_| !store.has_leftovers());
    }
}

impl Collection {
    /// Starts a job. When it is done, nothing that was deleted or replaced before this call is in the data
    /// directory. Reads and writes go on meanwhile.
    pub fn compact(&self) -> Result<JobInfo> {
        let state = self.0.clone();
        self.start_job(JobKind::Compact, move |job| {
            state.writer()?.change(&state, CollectionChange::Erase)?;
            state.shared.snapshots.condemn(&state.name);
            state.shared.snapshots.remove_what_is_due()?;
            let (freed_bytes, mut is_done) = state.erase(job)?;
            while !is_done {
                thread::sleep(READERS_POLL);
                job.check()?;
                is_done = state.log()?.remove_leftovers()?;
            }
            Ok(JobOutput::Compacted { freed_bytes })
        })
    }
}

impl State {
    /// Makes its garbage due, so that the background erases it next.
    pub fn erase_soon(&self) {
        self.maintenance.garbage.backdate(self.shared.due_now());
        self.shared.snapshots.condemn(&self.name);
    }

    /// Makes due what a move of shards has left: the rows that went, the old files, and what the log brought back.
    /// Nobody has asked for an erasure, so saved snapshots stay.
    pub fn erase_after_move(&self, writer: &Writer) {
        self.maintenance.garbage.note_late(self.shared.due_now(), writer.draft.view.sequence);
        self.maintenance.garbage.backdate(self.shared.due_now());
        self.shared.erasure.note_leftovers(self.shared.due_now());
    }

    /// An index from a cluster's log may have been trained on vectors that this node has erased since.
    pub fn note_arrived_index(&self) -> Result<()> {
        let view = self.view()?;
        if view.indexes_to_retrain().next().is_some() {
            self.maintenance.garbage.note_late(self.shared.due_now(), view.sequence);
        }
        Ok(())
    }

    /// Gives the bytes by which the chunks shrank, and false if some old files must wait for their readers.
    fn erase(&self, job: &Job) -> Result<(u64, bool)> {
        let (began, sequence, has_garbage) = {
            let writer = self.writer()?;
            self.maintenance.garbage.begin_erasure();
            (SystemTime::now(), writer.draft.view.sequence, writer.has_garbage())
        };
        let advance = |share: f32| {
            // This may take hours, which a snapshot that is due must not wait. The next pass reports a failure.
            self.shared.snapshots.remove_what_is_due().ok();
            job.advance(REWRITTEN * share)
        };
        let freed_bytes = if has_garbage { self.compact_disk(Goal::Erasure, advance)? } else { 0 };
        self.filter_index.drop_versions_before(sequence);
        self.save_columns()?;
        let is_done = self.log()?.remove_leftovers()?;
        self.retrain_indexes(job, REWRITTEN..1.0)?;
        if !is_done {
            self.shared.erasure.note_leftovers(self.maintenance.garbage.since().unwrap_or(began));
        }
        self.maintenance.garbage.erased(began, sequence);
        Ok((freed_bytes, is_done))
    }
}
