//! Lends each collection's writer to the devices, so that they can move its rows between tiers.

use std::sync::Arc;

use truenear_table::{DeviceError, MovableField, Move, Residency};

use crate::Result;
use crate::collection::{Shared, State};

struct DenseFieldOf {
    collection: Arc<State>,
    field: usize,
}

/// A collection that has been closed has nothing to move.
impl MovableField for DenseFieldOf {
    fn residency(&self, device: usize) -> Option<Residency> {
        self.collection.view().ok()?.fields[self.field].table.residency(device)
    }

    fn apply(&self, step: Move) -> Result<bool, DeviceError> {
        let Ok(mut writer) = self.collection.writer() else { return Ok(false) };
        let moved = writer.draft.tables[self.field].apply(step);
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
            let count = collection.view().map_or(0, |view| view.fields.len());
            (0..count).map(move |field| DenseFieldOf { collection: collection.clone(), field })
        };
        let fields = || self.open_collections().into_iter().flat_map(fields_of).collect();
        self.devices.balance(steps_max, fields, || self.check_running())
    }
}
