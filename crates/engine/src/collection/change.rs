//! The one path for changes to a collection, other than to its points.

use std::time::SystemTime;

use truenear_core::FieldChange;
use truenear_store::{Change, CollectionChange};

use super::{State, Writer};
use crate::Result;
use crate::journal::Logged;
use crate::view::index::FieldIndex;

impl Writer {
    /// Logs the change if there is a cluster, stores it and publishes it.
    pub fn change(&mut self, collection: &State, change: CollectionChange) -> Result<()> {
        let journal = collection.shared.journal.as_deref();
        let logged = Logged::new(journal, || self.for_journal(collection, change.clone()))?;
        logged.applied(self.apply_change(collection, change))
    }

    /// Fails unless this node could then store the change.
    pub fn for_journal(&self, collection: &State, change: CollectionChange) -> Result<Change> {
        change.check_room(&self.log)?;
        Ok(Change::Collection { id: self.log.id_in_cluster(&collection.name)?, change })
    }

    /// Whatever a change does in memory belongs here, since this is all that a replica runs.
    #[expect(clippy::disallowed_methods, reason = "this is the one path")]
    pub fn apply_change(&mut self, collection: &State, change: CollectionChange) -> Result<()> {
        assert!(!matches!(change, CollectionChange::Points { .. }), "points go through `write`");
        let schema = self.draft.view.schema.clone();
        if change.is_obsolete(&schema) {
            return Ok(());
        }
        change.store(&self.log)?;
        match change {
            CollectionChange::Field { change, .. } => {
                self.draft.set_schema(self.log.schema(), &collection.shared.devices);
                self.draft.view.sequence = self.log.sequence();
                *collection.schema.write() = self.draft.view.schema.clone();
                if change == FieldChange::Remove {
                    collection.maintenance.garbage.note(SystemTime::now(), self.draft.view.sequence);
                    let is_gone = |field: &_, _: &mut _| self.draft.view.place_of(*field).is_err();
                    for (_, job) in collection.index_jobs.lock().extract_if(.., is_gone) {
                        // An old one may be forgotten.
                        let _ = collection.shared.jobs.cancel(&job);
                    }
                }
            }
            CollectionChange::SetIndex { field, index } => {
                let field = schema.field(&collection.name, &field)?;
                self.draft.view.fields[field.index].index = Some(FieldIndex::of(index, field.dense));
            }
            CollectionChange::RemoveIndex { field } => {
                self.draft.view.fields[schema.field(&collection.name, &field)?.index].index = None;
            }
            CollectionChange::Points { .. } | CollectionChange::Settings(_) | CollectionChange::Erase => {}
        }
        self.publish(collection);
        Ok(())
    }
}
