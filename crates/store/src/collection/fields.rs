//! Adding, changing and removing a collection's fields.
//!
//! A removal changes only the manifest, which keeps the field's id and shape so that chunks can still be read. Its
//! vectors are then garbage. The next whole compaction drops them, and frees the id.

use std::sync::Arc;

use truenear_core::{FieldChange, FieldId};

use super::Collection;
use crate::disk::reserve::Claim;
use crate::error::{Result, StoreError};
use crate::manifest::State;
use crate::record::Fields;
use crate::slices::Slices;

impl Collection {
    /// Changes a field durably, or fails as a commit does. It takes the next sequence, as a mutation would. The caller
    /// has checked it against the schema.
    ///
    /// A full disk still admits a removal.
    pub fn change_field(&self, name: &str, change: FieldChange) -> Result<()> {
        let is_decided = self.0.catalogue.contents().cluster.is_some();
        let claim = if is_decided || change == FieldChange::Remove { Claim::Delete } else { Claim::Growth };
        self.0.catalogue.undo_failures()?;
        let (dir, (mut writer, state)) = (self.dir(), self.lock_writer()?);
        let (old, mut removed) = (&state.fields.schema, state.fields.removed.clone());
        let schema = old.changed("", (name, change), |id| !removed.contains_key(&id));
        let schema = schema.or(Err(StoreError::Misuse("a change to a field does not fit the schema")))?;
        let gone = old.id_of(name).zip(old.get(name)).filter(|_| change == FieldChange::Remove);
        removed.extend(gone);
        // The open chunk is closed, since its marks have the old sequence.
        let (fields, sequence) =
            (Fields::new(Arc::new(schema), removed, state.fields.absent), state.sequence + 1);
        let next = State { fields, sequence, open: false, ..State::clone(&state) };
        self.publish(dir.disk().reserve.with_room(claim, || writer.amend(dir, &state, next.clone()))?);
        Ok(())
    }

    /// The slices whose dense vectors it has. Of the others it keeps only which points have one, and in what order.
    pub fn held(&self) -> Slices {
        Slices::ALL - self.state().fields.absent
    }

    /// Durably stops storing the dense vectors of these slices. Those that it has become garbage.
    pub fn give_up(&self, slices: Slices) -> Result<()> {
        self.0.catalogue.undo_failures()?;
        let (dir, (mut writer, state)) = (self.dir(), self.lock_writer()?);
        let Fields { schema, removed, absent, .. } = &*state.fields;
        let fields = Fields::new(schema.clone(), removed.clone(), *absent | slices);
        let next = State { fields, ..State::clone(&state) };
        self.publish(
            dir.disk().reserve.with_room(Claim::Reclaim, || writer.amend(dir, &state, next.clone()))?,
        );
        Ok(())
    }

    /// Frees the ids of removed fields that no chunk names any more, and removes their indexes.
    pub(super) fn forget_fields(&self, ids: &[FieldId]) -> Result<()> {
        let (dir, (mut writer, state)) = (self.dir(), self.lock_writer()?);
        // These go first, and durably, so that a new field with the same id never finds one.
        ids.iter().try_for_each(|&id| dir.disk().remove_file(&self.index_file(id)))?;
        dir.folder.sync()?;
        let mut removed = state.fields.removed.clone();
        removed.retain(|id, _| !ids.contains(id));
        let next = State {
            fields: Fields::new(state.fields.schema.clone(), removed, state.fields.absent),
            ..State::clone(&state)
        };
        self.publish(
            dir.disk().reserve.with_room(Claim::Reclaim, || writer.amend(dir, &state, next.clone()))?,
        );
        Ok(())
    }
}
