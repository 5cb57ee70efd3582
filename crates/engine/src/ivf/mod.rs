//! The work on cells: building and removing IVF indexes, and sealing rows in the background.

mod build;
mod retrain;
mod seal;

use std::sync::Arc;

use truenear_core::{Code, IndexInfo};
use truenear_table::{Centroids, DeviceError};

use crate::collection::Shared;
use crate::view::View;
use crate::{EngineError, Result};

impl View {
    pub fn indexes(&self) -> Vec<IndexInfo> {
        let fields = self.schema.dense.keys().zip(&self.fields);
        fields.filter_map(|(name, field)| Some(field.index.as_ref()?.info(name, &field.table))).collect()
    }
}

impl Shared {
    /// Runs a step of an index's work, again if memory can be found that it lacked. The caller must hold no writer,
    /// and no view outside the step, since compaction frees nothing that a view holds.
    fn with_index_room<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        let lacks_room =
            |outcome: &Result<T>| matches!(outcome, Err(error) if error.code() == Code::MemoryFull);
        let outcome = step();
        let outcome = if lacks_room(&outcome) && self.make_room(Code::MemoryFull) { step() } else { outcome };
        outcome.map_err(|error| match error {
            EngineError::Device(full @ DeviceError::MemoryFull { .. }) => EngineError::IndexFull(full),
            other => other,
        })
    }
}

fn is_same(one: Option<&Arc<Centroids>>, other: Option<&Arc<Centroids>>) -> bool {
    one.map(Arc::as_ptr) == other.map(Arc::as_ptr)
}
