//! Adding, changing and removing the vector fields of a collection that is in use.

use truenear_core::{FieldChange, Sequence, work};
use truenear_store::CollectionChange;

use crate::{Collection, Result};

/// What a change to a field did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FieldChanged {
    /// False if the field was as asked already, or if there was none to remove.
    pub is_changed: bool,
    pub sequence: Sequence,
}

impl Collection {
    /// Changes one field durably, between two writes. Requests that have pinned a view go on with the old fields, and
    /// so does this handle.
    pub async fn change_field(&self, name: &str, change: FieldChange) -> Result<FieldChanged> {
        self.rights().check_write_whole()?;
        let (state, field) = (self.0.clone(), name.to_owned());
        let attempt = move || {
            let mut writer = state.writer()?;
            let view = &writer.draft.view;
            let is_changed = view.schema.changed(&state.name, (&field, change), |_| true)? != *view.schema;
            let sequence = view.sequence + u64::from(is_changed);
            match is_changed {
                true => writer.change(&state, CollectionChange::Field { sequence, field, change })?,
                false => state.confirm_state()?,
            }
            Ok(FieldChanged { is_changed, sequence })
        };
        work::block(attempt).await
    }
}
