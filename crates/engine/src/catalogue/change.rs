//! The one path for changes to the catalogue.
#![expect(clippy::disallowed_methods, reason = "this is the one path")]

use std::io::Read;
use std::sync::Arc;
use std::time::SystemTime;

use truenear_core::work;
use truenear_store::{AliasChange, CatalogueChange, Change, Restored, Store};

use super::Catalogue;
use crate::collection::State;
use crate::journal::Logged;
use crate::write::recover;
use crate::{CollectionInfo, EngineError, Result};

fn next_version(store: &Store, change: CatalogueChange) -> Change {
    Change::Catalogue { version: store.membership().map_or(0, |membership| membership.version) + 1, change }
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
        let (restored, collection) = self.load_snapshot(name, input)?;
        let staged =
            self.shared.journal.as_ref().map(|journal| journal.stage(restored.collection().snapshot()));
        let (staged, store) = (staged.transpose()?, self.store()?);
        let mut aliases = store.aliases();
        aliases.retain(|_, collection| collection == name);
        if replaces && self.shared.names.read().collections.contains_key(name) {
            self.change(&store, CatalogueChange::Drop { name: name.to_owned() })?;
        }
        if self.shared.names.read().is_taken(name) {
            return Err(EngineError::NameTaken(name.to_owned()));
        }
        let change = next_version(&store, CatalogueChange::Restore { name: name.to_owned() });
        let logged = Logged(staged.map(|commit| work::idle(|| commit(&change))).transpose()?);
        logged.applied(self.publish(restored, &collection))?;
        if !aliases.is_empty() {
            let kept = aliases.into_iter().map(|(alias, collection)| AliasChange::Set { alias, collection });
            self.change(&store, CatalogueChange::Aliases(kept.collect()))?;
        }
        Ok(collection.info())
    }

    /// Applies a change from a cluster's log.
    pub fn replay(&self, change: CatalogueChange, snapshot: impl Read) -> Result<()> {
        let CatalogueChange::Restore { name } = change else { return self.apply(&*self.store()?, change) };
        let (restored, collection) = self.load_snapshot(&name, snapshot)?;
        let _store = self.store()?;
        self.publish(restored, &collection)
    }

    /// Whatever a change does in memory belongs here, since this is all that a replica runs.
    fn apply(&self, store: &Store, change: CatalogueChange) -> Result<()> {
        match change {
            CatalogueChange::Create { name, schema, settings } => {
                let log = self.retry_with_room(|| Ok(store.create_with(&name, &schema, &settings)?))?;
                let loaded = recover(&self.shared, &name, log);
                self.shared.names.write().collections.insert(name, loaded.clone());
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
            let unloaded = names.unloaded.remove(name).map(|unloaded| unloaded.state);
            names.collections.remove(name).and_then(Result::ok).or(unloaded)
        };
        let since = dropped.as_ref().and_then(|collection| collection.maintenance.garbage.since());
        self.shared.erasure.note_leftovers(since.unwrap_or_else(SystemTime::now));
        if let Some(collection) = dropped {
            let reason = EngineError::CollectionNotFound(name.to_owned());
            collection.close(reason.clone());
            self.shared.jobs.cancel_of(&*collection, None, Some(reason));
            self.shared.jobs.note_drop(name);
        }
        Ok(())
    }

    /// Other changes to the catalogue go on while the file streams in.
    fn load_snapshot(&self, name: &str, input: impl Read) -> Result<(Restored, Arc<State>)> {
        let store = self.store()?.clone();
        let restored = store.restore_over(name, input)?;
        let collection =
            self.retry_with_room(|| recover(&self.shared, name, restored.collection().clone()))?;
        Ok((restored, collection))
    }

    /// The caller holds the store.
    fn publish(&self, restored: Restored, collection: &Arc<State>) -> Result<()> {
        restored.publish()?;
        // A sharded view has the collection's id, which it has only now.
        collection.writer()?.publish(collection);
        self.shared.names.write().collections.insert(collection.name.clone(), Ok(collection.clone()));
        self.shared.maintenance.wake();
        Ok(())
    }

    fn retry_with_room<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| if self.shared.make_room(error.code()) { attempt() } else { Err(error) })
    }
}
