//! An engine as the follower of a cluster's log.

mod moves;
mod shards;

use std::io::Read;
use std::sync::Arc;

use truenear_core::{Code, Quoted, Sequence, work};
use truenear_store::{CatalogueChange, Collection, CollectionChange, Replay, Snapshot, Store, StoreError};

use crate::catalogue::Catalogue;
use crate::collection::State;
use crate::shards::Slices;
use crate::write::replay;
use crate::{EngineError, Result};

/// Applies changes that a leader has decided. They pass no check of rights or quotas, and enter no journal.
pub struct Replica(pub(crate) Arc<Catalogue>);

impl Replica {
    fn collection(&self, name: &str) -> Result<Arc<State>> {
        let names = self.0.shared.names.read();
        names.unloaded.get(name).map_or_else(|| names.resolve(name), |unloaded| Ok(unloaded.state.clone()))
    }
}

impl Replay for Replica {
    type Error = EngineError;

    fn with_store<T>(&self, read: impl FnOnce(&Store) -> Result<T, StoreError>) -> Result<T> {
        Ok(read(&*self.0.store()?)?)
    }

    fn sequence(&self, name: &str) -> Result<Sequence> {
        Ok(self.collection(name)?.view()?.sequence)
    }

    fn slices_for(&self, settings: &str) -> Slices {
        self.0.shared.slices_for(settings)
    }

    fn snapshot(&self, name: &str, collection: &Collection) -> Snapshot {
        self.collection(name).and_then(|state| state.snapshot()).unwrap_or_else(|_| collection.snapshot())
    }

    fn change_catalogue(&self, change: CatalogueChange, snapshot: impl Read) -> Result<()> {
        self.0.replay(change, snapshot)
    }

    fn change_collection(&self, name: &str, change: CollectionChange) -> Result<()> {
        let collection = self.collection(name)?;
        match change {
            CollectionChange::Points { mutations, unread, .. } => {
                match replay(&collection, &mutations, unread) {
                    // Other nodes may have these shards too, and every other collection waits behind this write.
                    Err(error) if error.code() == Code::MemoryFull && collection.view()?.shards.is_some() => {
                        tracing::error!(collection = %Quoted(name), %error, "dropping shards that no longer fit");
                        collection.drop_slices(Slices::ALL)?;
                        collection.rest(moves::BACK_OFF);
                        replay(&collection, &mutations, unread)
                    }
                    outcome => outcome,
                }
            }
            CollectionChange::Erase => {
                collection.erase_soon();
                Ok(())
            }
            CollectionChange::Settings(_) => {
                collection.writer()?.apply_change(&collection, change)?;
                // The log does not wait while a newly declared index is built.
                work::detach(move || collection.prepare_columns(&[]));
                Ok(())
            }
            CollectionChange::SetIndex { .. } => {
                collection.writer()?.apply_change(&collection, change)?;
                collection.note_arrived_index()
            }
            other => collection.writer()?.apply_change(&collection, other),
        }
    }
}
