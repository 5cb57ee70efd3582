//! Lends each collection's writer to the devices, so that they can move its rows between tiers.

use std::sync::Arc;

use truenear_table::{DeviceError, MovableField, Move, Residency};

use crate::Result;
use crate::collection::{Shared, State};
use crate::view::field::FieldHandle;

struct DenseFieldOf {
    collection: Arc<State>,
    field: FieldHandle,
}

/// A collection that has been closed, or a field that has been removed, has nothing to move.
impl MovableField for DenseFieldOf {
    fn residency(&self, device: usize) -> Option<Residency> {
        self.collection.view().ok()?.field(self.field).ok()?.table.residency(device)
    }

    fn apply(&self, step: Move) -> Result<bool, DeviceError> {
        let Ok(mut writer) = self.collection.writer() else { return Ok(false) };
        let Ok(at) = writer.draft.view.place_of(self.field) else { return Ok(false) };
        let moved = writer.draft.tables[at].apply(step);
        if moved != Ok(false) {
            writer.publish(&self.collection);
        }
        parking_lot::MappedMutexGuard::unlock_fair(writer);
        moved
    }
}

impl Shared {
    /// Makes up to `steps_max` moves on each card, and returns whether more may be due. The caller must hold no writer.
    pub fn balance(&self, steps_max: usize) -> Result<bool> {
        let fields_of = |collection: Arc<State>| {
            collection
                .dense_fields()
                .into_iter()
                .map(move |field| DenseFieldOf { collection: collection.clone(), field })
        };
        let fields = || self.open_collections().into_iter().flat_map(fields_of).collect();
        self.devices.balance(steps_max, fields, || self.check_running())
    }
}
