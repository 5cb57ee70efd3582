//! One collection's durable history.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, MutexGuard};
use truenear_core::{Mutation, Schema, Sequence};

use crate::catalog::Catalog;
use crate::chunk::Chunk;
use crate::entries::Change;
use crate::error::{Result, StoreError};
use crate::home::{Home, State};
use crate::load::Live;
use crate::payloads::PayloadReader;
use crate::record::ENTRY_WEIGHT;
use crate::reserve::Claim;
use crate::snapshot::Snapshot;
use crate::sweep::{Goal, Sweep};
use crate::writer::{Committed, Writer};

/// What is live in a collection, as its owner counts it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LiveTotals {
    pub points: u64,
    /// The sum of [`PayloadRef::bytes`](crate::PayloadRef::bytes) over the points.
    pub payload_bytes: u64,
    /// The stored size of their vectors, in all fields. A sparse one takes its terms and
    /// [`SPARSE_HEADER_BYTES`](crate::SPARSE_HEADER_BYTES).
    pub vector_bytes: u64,
}

impl LiveTotals {
    fn weight(self) -> u64 {
        self.points * ENTRY_WEIGHT + self.payload_bytes + self.vector_bytes
    }
}

/// A handle to a collection, cheap to clone. Only commits and sweeps wait for one another.
#[derive(Clone)]
pub struct Collection(Arc<Inner>);

struct Inner {
    home: Arc<Home>,
    /// Replaced only under `writer`.
    state: Mutex<Arc<State>>,
    writer: Mutex<Writer>,
    sweeping: AtomicBool,
    catalog: Arc<Catalog>,
}

impl Collection {
    pub(crate) fn new(catalog: Arc<Catalog>, home: Home, state: State) -> Self {
        let (home, state) = (Arc::new(home), Mutex::new(Arc::new(state)));
        Self(Arc::new(Inner { home, state, writer: Mutex::default(), sweeping: false.into(), catalog }))
    }

    pub fn schema(&self) -> &Schema {
        &self.0.home.schema
    }

    /// Text that the store keeps for its owner, and does not read.
    pub fn settings(&self) -> Arc<str> {
        self.state().settings.clone()
    }

    /// Replaces the settings durably, or fails as a commit does. The caller has checked their size.
    pub fn set_settings(&self, settings: &str) -> Result<()> {
        let home = self.home();
        self.0.catalog.settle()?;
        let (mut writer, state) = self.lock_writer()?;
        if *state.settings == *settings {
            return writer.settle(home, &state);
        }
        self.publish(
            home.disk().reserve.with_room(Claim::Growth, || writer.set_settings(home, &state, settings))?,
        );
        Ok(())
    }

    /// The sequence of the last mutation, or zero. It survives compaction, restarts and snapshots.
    pub fn sequence(&self) -> Sequence {
        self.state().sequence
    }

    /// The size of its committed chunks.
    pub fn disk_bytes(&self) -> u64 {
        self.state().chunks.iter().map(|chunk| chunk.extent.bytes()).sum()
    }

    /// Returns once all of `mutations` would survive power loss, with one [`Committed`] for each.
    ///
    /// On failure the collection is as it was, and the store undoes what it wrote. If that fails too, a
    /// restart may find the whole group; each later commit first tries again, and fails unless it can.
    /// After a failed sync it reopens its files and rewrites the commit mark, since a retried sync can
    /// succeed despite lost pages.
    ///
    /// An empty group does only that undoing. Commit one before acknowledging a write that changes nothing,
    /// such as the delete of a point whose upsert failed, or a restart could contradict the answer.
    ///
    /// A full disk still admits a group that only deletes points or vectors.
    pub fn commit(&self, mutations: &[Mutation]) -> Result<Vec<Committed>> {
        let home = self.home();
        let changes: Vec<Change> =
            mutations.iter().map(|one| Change::of(one, home)).collect::<Result<_>>()?;
        let deletes =
            |one: &Mutation| matches!(one, Mutation::Delete { .. } | Mutation::DeleteVectors { .. });
        let claim = if mutations.iter().all(deletes) { Claim::Delete } else { Claim::Growth };
        self.0.catalog.settle()?;
        let (mut writer, state) = self.lock_writer()?;
        writer.settle(home, &state)?;
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let (next, committed) =
            home.disk().reserve.with_room(claim, || writer.commit(home, &state, &changes))?;
        self.publish(next);
        Ok(committed)
    }

    /// A reader for the payloads that are live now. Take a new one after each commit and each sweep step.
    pub fn payloads(&self) -> PayloadReader {
        self.state().payloads.clone()
    }

    /// Replays and checks the logs. The vectors are read, and checked, through the result.
    pub fn load(&self) -> Result<Live> {
        Live::read(self.0.home.clone(), self.state())
    }

    /// Whether its chunks hold anything that was deleted or replaced.
    pub fn has_garbage(&self, live: LiveTotals) -> bool {
        self.stored_weight() > live.weight()
    }

    /// Whether a third of the collection is garbage, or any of it while space is short.
    pub fn compaction_due(&self, live: LiveTotals) -> bool {
        let (disk, garbage) = (self.home().disk(), self.stored_weight().saturating_sub(live.weight()));
        garbage > 0
            && (garbage >= disk.sizes.garbage_bytes_min.max(live.weight() / 2) || disk.reserve.is_short())
    }

    fn stored_weight(&self) -> u64 {
        self.state().chunks.iter().map(|chunk| chunk.extent.weight).sum()
    }

    /// Plans the removal of all that is dead now. It replays the logs, without holding up commits.
    pub fn sweep(&self, goal: Goal) -> Result<Sweep> {
        if self.0.sweeping.swap(true, SeqCst) {
            return Err(StoreError::SweepRunning);
        }
        Sweep::plan(SweepPermit(self.clone()), goal)
    }

    /// Whether its folder holds a torn tail or an unfinished file.
    pub fn has_leftovers(&self) -> bool {
        !self.home().disk().find(&self.home().folder.path, is_leftover).is_ok_and(|found| found.is_empty())
    }

    /// Durably removes those, and does what [`Store::remove_leftovers`](crate::Store::remove_leftovers) does.
    pub fn remove_leftovers(&self) -> Result<bool> {
        let (home, disk) = (self.home(), self.home().disk());
        {
            let (mut writer, state) = self.lock_writer()?;
            writer.settle(home, &state)?;
            disk.find(&home.folder.path, is_leftover)?.iter().try_for_each(|file| disk.remove_file(file))?;
        }
        let is_done = self.0.catalog.remove_leftovers()?;
        home.folder.sync().map(|()| is_done)
    }

    /// Pins the state as of the last commit. Its files stay on disk until the result is dropped.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.0.home.clone(), self.state())
    }

    pub(crate) fn home(&self) -> &Home {
        &self.0.home
    }

    fn state(&self) -> Arc<State> {
        self.0.state.lock().clone()
    }

    fn publish(&self, state: State) -> Arc<State> {
        let state = Arc::new(state);
        // Dropping the old state may remove files, which must not happen under the lock.
        let old = std::mem::replace(&mut *self.0.state.lock(), state.clone());
        drop(old);
        state
    }

    pub(crate) fn lock_writer(&self) -> Result<(MutexGuard<'_, Writer>, Arc<State>)> {
        let writer = self.0.writer.lock();
        self.check_not_dropped()?;
        Ok((writer, self.state()))
    }

    pub(crate) fn check_not_dropped(&self) -> Result<()> {
        self.state().check_not_dropped()
    }

    /// Sends later commits to a new chunk, and gives the state, all of whose chunks are now final.
    pub(crate) fn close_chunk(&self) -> Result<Arc<State>> {
        let (mut writer, state) = self.lock_writer()?;
        writer.settle(self.home(), &state)?;
        Ok(self.publish(State { open: false, ..State::clone(&state) }))
    }

    /// Puts `new` in the place of `count` chunks, from the one numbered `first` on.
    pub(crate) fn replace_chunks(&self, first: u64, count: usize, new: &[Chunk]) -> Result<()> {
        let (mut writer, state) = self.lock_writer()?;
        let start = state.chunks.iter().position(|chunk| chunk.number == first);
        let start = start.expect("only the one sweep removes chunks");
        self.publish(writer.replace(self.home(), &state, start..start + count, new)?);
        Ok(())
    }

    /// Refuses further writes, and lets each file go once nothing reads it.
    pub(crate) fn retire(&self) {
        let _writer = self.0.writer.lock();
        let state = self.state();
        state.chunks.iter().for_each(Chunk::retire);
        self.home().folder.retire();
        let payloads = state.payloads.clone();
        self.publish(State { sequence: state.sequence, payloads, dropped: true, ..State::default() });
    }
}

fn is_leftover(name: &str) -> bool {
    name.starts_with("torn.") || name.ends_with(".new") || name.ends_with(".damaged")
}

/// The right to run a collection's one sweep.
pub(crate) struct SweepPermit(Collection);

impl SweepPermit {
    pub fn collection(&self) -> &Collection {
        &self.0
    }
}

impl Drop for SweepPermit {
    fn drop(&mut self) {
        self.0.0.sweeping.store(false, SeqCst);
    }
}
