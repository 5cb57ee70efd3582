//! The one path for changes to the catalogue.
#![expect(clippy::disallowed_methods, reason = "this is the one path")]

use std::io::{self, Read};
use std::sync::Arc;
use std::time::SystemTime;

use truenear_core::work;
use truenear_store::{CatalogueChange, Change, Restored, SnapshotReader, Store};

use super::Catalogue;
use crate::collection::{Names, State};
use crate::journal::Logged;
use crate::write::recover;
use crate::{CollectionInfo, EngineError, Layout, Result, Sharding, StagedRestore};

fn next_version(store: &Store, change: CatalogueChange) -> Change {
    Change::Catalogue { version: store.membership().map_or(0, |membership| membership.version) + 1, change }
}

/// Gives the collection, unless it is damaged.
fn unlist(names: &mut Names, name: &str) -> Option<Arc<State>> {
    let unloaded = names.unloaded.remove(name).map(|unloaded| unloaded.state);
    names.collections.remove(name).and_then(Result::ok).or(unloaded)
}

impl Catalogue {
    /// Logs the change if there is a cluster, and applies it. The caller has checked it under the lock of `store`.
    pub(super) fn change(&self, store: &Store, change: CatalogueChange) -> Result<()> {
        let logged = Logged::new(self.shared.journal.as_deref(), || {
            if let CatalogueChange::Create { settings, .. } = &change {
                self.retry_with_room(|| Ok(store.check_room(settings.len())?))?;
            }
            Ok(next_version(store, change.clone()))
        })?;
        logged.applied(self.apply(store, change))
    }

    /// Checks, stores and loads a snapshot, logs it if there is a cluster, and lists its collection.
    pub fn change_by_restore(&self, name: &str, input: impl Read, replaces: bool) -> Result<CollectionInfo> {
        let (restored, staged) = self.read_snapshot(name, input)?;
        let (log, journal) = (restored.collection().clone(), self.shared.journal.as_ref());
        let collection = self.load_restored(name, &restored)?;
        let staged = staged.map(Ok).or_else(|| Some(journal?.stage(log.snapshot()))).transpose()?;
        let store = self.store()?;
        let is_free =
            |names: &Names| !names.is_taken(name) || (replaces && names.collections.contains_key(name));
        if !is_free(&self.shared.names.read()) {
            return Err(EngineError::NameTaken(name.to_owned()));
        }
        let (name, settings) = (name.to_owned(), log.settings().to_string());
        let change = next_version(&store, CatalogueChange::Restore { name, settings });
        let logged = Logged(staged.map(|commit| work::idle(|| commit(&change))).transpose()?);
        logged.applied(self.publish(restored, &collection))?;
        Ok(collection.info())
    }

    /// Applies a change from a cluster's log.
    pub fn replay(&self, change: CatalogueChange, snapshot: impl Read) -> Result<()> {
        let CatalogueChange::Restore { name, settings } = &change else {
            return self.apply(&*self.store()?, change);
        };
        let store = self.store()?.clone();
        let restored = store.stage(&change, snapshot, self.shared.slices_for(settings))?;
        let collection = self.load_restored(name, &restored)?;
        let _store = self.store()?;
        self.publish(restored, &collection)
    }

    /// Whatever a change does in memory belongs here, since this is all that a replica runs.
    fn apply(&self, store: &Store, change: CatalogueChange) -> Result<()> {
        match change {
            CatalogueChange::Create { ref name, ref settings, .. } => {
                let held = self.shared.slices_for(settings);
                let log =
                    self.retry_with_room(|| Ok(store.stage(&change, io::empty(), held)?.publish()?))?;
                let loaded = recover(&self.shared, name, log);
                self.shared.names.write().collections.insert(name.clone(), loaded.clone());
                loaded.map(drop)
            }
            CatalogueChange::Drop { name } => self.remove(store, &name),
            CatalogueChange::Aliases(changes) => {
                store.change_aliases(&changes)?;
                self.shared.names.write().aliases = store.aliases();
                Ok(())
            }
            CatalogueChange::Restore { .. } => Err(EngineError::Internal("a restore needs its snapshot")),
        }
    }

    fn remove(&self, store: &Store, name: &str) -> Result<()> {
        store.drop_collection(name)?;
        let dropped = {
            let mut names = self.shared.names.write();
            names.aliases.retain(|_, collection| collection != name);
            unlist(&mut names, name)
        };
        self.close_dropped(name, dropped);
        Ok(())
    }

    fn close_dropped(&self, name: &str, dropped: Option<Arc<State>>) {
        let since = dropped.as_ref().and_then(|collection| collection.maintenance.garbage.since());
        self.shared.erasure.note_leftovers(since.unwrap_or_else(SystemTime::now));
        if let Some(collection) = dropped {
            let reason = EngineError::CollectionNotFound(name.to_owned());
            collection.close(reason.clone());
            self.shared.jobs.cancel_of(&*collection, None, Some(reason));
            self.shared.jobs.note_drop(name);
        }
    }

    /// Other changes to the catalogue go on while the file streams in.
    ///
    /// A sharded collection is placed anew. This node stores only its own shards, so the whole goes to the bucket meanwhile.
    fn read_snapshot(&self, name: &str, input: impl Read) -> Result<(Restored, Option<StagedRestore>)> {
        let (store, snapshot) = (self.store()?.clone(), SnapshotReader::start(input)?);
        let cluster = self.shared.journal.as_ref().filter(|_| self.shared.network.is_some());
        let Some((journal, layout)) = cluster.zip(Layout::of_settings(snapshot.settings())) else {
            return Ok((store.restore_from(name, snapshot, None)?, None));
        };
        let sharding = Sharding { shards: Some(layout.nodes.len() as u32), replicas: Some(layout.replicas) };
        let (settings, (sink, staging)) =
            (self.with_shards(snapshot.settings(), sharding)?, journal.stage_parts()?);
        let snapshot = snapshot.placed(&settings, self.shared.slices_for(&settings));
        let restored = store.restore_from(name, snapshot, Some((layout.nodes.len(), sink)));
        // If the upload failed, the store only heard that its pipe broke.
        let staged = work::idle(staging)?;
        Ok((restored?, Some(staged)))
    }

    fn load_restored(&self, name: &str, restored: &Restored) -> Result<Arc<State>> {
        self.retry_with_room(|| recover(&self.shared, name, restored.collection().clone()))
    }

    /// It takes the place of any collection of its name, in one step. The caller holds the store.
    fn publish(&self, restored: Restored, collection: &Arc<State>) -> Result<()> {
        restored.overwrite()?;
        // A sharded view has the collection's id, which it has only now.
        collection.writer()?.publish(collection);
        let (name, mut names) = (&collection.name, self.shared.names.write());
        let replaced = names.collections.contains_key(name).then(|| unlist(&mut names, name));
        names.collections.insert(name.clone(), Ok(collection.clone()));
        drop(names);
        replaced.into_iter().for_each(|dropped| self.close_dropped(name, dropped));
        self.shared.maintenance.wake();
        Ok(())
    }

    fn retry_with_room<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| if self.shared.make_room(error.code()) { attempt() } else { Err(error) })
    }
}
