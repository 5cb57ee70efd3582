//! One collection's durable history.

mod columns;
mod compaction;
mod fields;
mod ivf;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Mutex, MutexGuard};
use truenear_core::limits::FIELDS_MAX;
use truenear_core::{Mutation, Schema, Sequence};

pub use self::compaction::{Compaction, Goal};
pub use self::ivf::{StoredIndex, TrainingSet};
use crate::catalogue::{Catalogue, CollectionId};
use crate::chunk::Chunk;
use crate::chunk::payloads::PayloadReader;
use crate::disk::reserve::Claim;
use crate::error::{Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::read::Live;
use crate::record::ENTRY_WEIGHT;
use crate::snapshot::Snapshot;
use crate::write::entries::{Change, stored_bytes};
use crate::write::{Committed, Writer};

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

/// A handle to a collection, cheap to clone. Only commits and compactions wait for one another.
#[derive(Clone)]
pub struct Collection(Arc<Inner>);

struct Inner {
    dir: Arc<CollectionDir>,
    /// Replaced only under `writer`.
    state: Mutex<Arc<State>>,
    writer: Mutex<Writer>,
    compacting: AtomicBool,
    catalogue: Arc<Catalogue>,
}

impl Collection {
    pub(crate) fn new(catalogue: Arc<Catalogue>, dir: CollectionDir, state: State) -> Self {
        let (dir, state) = (Arc::new(dir), Mutex::new(Arc::new(state)));
        Self(Arc::new(Inner { dir, state, writer: Mutex::default(), compacting: false.into(), catalogue }))
    }

    pub fn schema(&self) -> Arc<Schema> {
        self.state().fields.schema.clone()
    }

    /// No other collection of the data directory has had this number, or will.
    pub fn number(&self) -> u64 {
        self.dir().folder.number
    }

    /// Text that the store keeps for its owner, and does not read.
    pub fn settings(&self) -> Arc<str> {
        self.state().settings.clone()
    }

    /// Replaces the settings durably, or fails as a commit does. The caller has checked their size.
    pub fn set_settings(&self, settings: &str) -> Result<()> {
        let dir = self.dir();
        self.0.catalogue.undo_failures()?;
        let (mut writer, state) = self.lock_writer()?;
        if *state.settings == *settings {
            return writer.undo_failures(dir, &state);
        }
        let next = State { settings: settings.into(), ..State::clone(&state) };
        self.publish(
            dir.disk().reserve.with_room(Claim::Growth, || writer.amend(dir, &state, next.clone()))?,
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
        self.commit_if(mutations, &|| true)
    }

    /// The same, for a commit that is being decided elsewhere. It writes the bulk, and then asks `is_accepted`, which
    /// may block. No restart finds the group unless that has said yes.
    pub fn commit_if(
        &self,
        mutations: &[Mutation],
        is_accepted: &dyn Fn() -> bool,
    ) -> Result<Vec<Committed>> {
        let dir = self.dir();
        // In a cluster the change cannot be refused any more, so it too may use the reserve.
        let is_decided = self.0.catalogue.contents().cluster.is_some();
        let claim = if is_decided || only_deletes(mutations) { Claim::Delete } else { Claim::Growth };
        self.0.catalogue.undo_failures()?;
        let (mut writer, state) = self.lock_writer()?;
        let changes: Vec<Change> =
            mutations.iter().map(|one| Change::of(one, &state.fields)).collect::<Result<_>>()?;
        writer.undo_failures(dir, &state)?;
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let (next, committed) =
            dir.disk().reserve.with_room(claim, || writer.commit(dir, &state, &changes, is_accepted))?;
        self.publish(next);
        Ok(committed)
    }

    /// Fails if the disk seems to have no room to commit these.
    pub fn check_room(&self, mutations: &[Mutation]) -> Result<()> {
        if only_deletes(mutations) {
            return Ok(());
        }
        self.dir().disk().reserve.check_room(mutations.iter().map(stored_bytes).sum::<usize>() as u64)
    }

    /// Its id, given its name. It fails outside a cluster, and once the collection has been dropped.
    pub fn id_in_cluster(&self, name: &str) -> Result<CollectionId> {
        let contents = self.0.catalogue.contents();
        let id = contents.cluster.as_ref().and_then(|membership| membership.ids.get(name).copied());
        id.filter(|_| contents.collections.get(name) == Some(&self.dir().folder.number))
            .ok_or(StoreError::Dropped)
    }

    /// A reader for the payloads that are live now. Take a new one after each commit and each compaction step.
    pub fn payloads(&self) -> PayloadReader {
        self.state().payloads.clone()
    }

    /// Replays and checks the logs. The vectors are read, and checked, through the result.
    pub fn load(&self) -> Result<Live> {
        Live::read(self.0.dir.clone(), self.state())
    }

    /// Whether its chunks hold anything that was deleted or replaced.
    pub fn has_garbage(&self, live: LiveTotals) -> bool {
        self.stored_weight() > live.weight() || !self.state().fields.removed.is_empty()
    }

    /// Whether a third of the collection is garbage, or any of it while space is short, or many removed fields hold ids.
    pub fn compaction_due(&self, live: LiveTotals) -> bool {
        let (disk, garbage) = (self.dir().disk(), self.stored_weight().saturating_sub(live.weight()));
        let is_much =
            garbage >= disk.sizes.garbage_bytes_min.max(live.weight() / 2) || disk.reserve.is_short();
        (garbage > 0 && is_much) || self.state().fields.removed.len() >= FIELDS_MAX
    }

    fn stored_weight(&self) -> u64 {
        self.state().chunks.iter().map(|chunk| chunk.extent.weight).sum()
    }

    /// Whether its folder holds a torn tail or an unfinished file.
    pub fn has_leftovers(&self) -> bool {
        !self.dir().disk().find(&self.dir().folder.path, is_leftover).is_ok_and(|found| found.is_empty())
    }

    /// Durably removes those, and does what [`Store::remove_leftovers`](crate::Store::remove_leftovers) does.
    pub fn remove_leftovers(&self) -> Result<bool> {
        let (dir, disk) = (self.dir(), self.dir().disk());
        {
            let (mut writer, state) = self.lock_writer()?;
            writer.undo_failures(dir, &state)?;
            disk.find(&dir.folder.path, is_leftover)?.iter().try_for_each(|file| disk.remove_file(file))?;
        }
        let is_done = self.0.catalogue.remove_leftovers()?;
        dir.folder.sync().map(|()| is_done)
    }

    /// Pins the state as of the last commit. Its files stay on disk until the result is dropped.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.0.dir.clone(), self.state())
    }

    pub(crate) fn dir(&self) -> &CollectionDir {
        &self.0.dir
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

    fn lock_writer(&self) -> Result<(MutexGuard<'_, Writer>, Arc<State>)> {
        let writer = self.0.writer.lock();
        let state = self.state();
        state.check_not_dropped().map(|()| (writer, state))
    }

    /// Refuses further writes, and lets each file go once nothing reads it. Its settings can still be read, since a
    /// holder of this handle may not know yet that another has replaced it.
    pub(crate) fn retire(&self) {
        let _writer = self.0.writer.lock();
        let state = self.state();
        state.chunks.iter().for_each(Chunk::retire);
        self.dir().folder.retire();
        let (payloads, fields) = (state.payloads.clone(), state.fields.clone());
        let (sequence, settings) = (state.sequence, state.settings.clone());
        self.publish(State { sequence, settings, payloads, fields, dropped: true, ..State::default() });
    }
}

fn only_deletes(mutations: &[Mutation]) -> bool {
    mutations.iter().all(|one| matches!(one, Mutation::Delete { .. } | Mutation::DeleteVectors { .. }))
}

fn is_leftover(name: &str) -> bool {
    name.starts_with("torn.") || name.ends_with(".new") || name.ends_with(".damaged")
}
