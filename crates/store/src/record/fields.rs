//! The fields that a collection's records may name, by id.

use std::collections::BTreeMap;
use std::sync::Arc;

use truenear_core::{FieldId, Schema, VectorField};

use crate::slices::Slices;

/// How records hold one field's vectors.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    /// Zero for a sparse field, whose vectors lie in the record and in no block.
    pub row_bytes: usize,
    /// The most rows that one entry sets. If that is above one, each change has its count.
    pub rows_max: usize,
    /// Whether the field is gone, so that none of its vectors is live.
    pub is_removed: bool,
}

impl Shape {
    pub fn is_sparse(self) -> bool {
        self.row_bytes == 0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fields {
    pub schema: Arc<Schema>,
    /// Fields that are gone, and that chunks may still name. No new field gets one of their ids.
    pub removed: BTreeMap<FieldId, VectorField>,
    /// By id. An id that no field has counts as sparse, so it can have no block.
    pub shapes: Box<[Shape]>,
    /// The slices whose dense vectors are left to other nodes. Chunks may have some until they are compacted.
    pub absent: Slices,
}

impl Fields {
    pub fn new(schema: Arc<Schema>, removed: BTreeMap<FieldId, VectorField>, absent: Slices) -> Arc<Self> {
        let ids = schema.names().filter_map(|name| schema.id_of(name)).chain(removed.keys().copied());
        let shape = |id| {
            let field = schema.name_of(id).and_then(|name| schema.get(name)).or(removed.get(&id).copied());
            let (row_bytes, rows_max) = match field {
                Some(VectorField::Dense(dense)) => (dense.row_bytes(), dense.vectors_max()),
                Some(VectorField::Sparse(_)) | None => (0, 1),
            };
            Shape { row_bytes, rows_max, is_removed: removed.contains_key(&id) }
        };
        let shapes = (0..ids.max().map_or(0, |last| last + 1)).map(shape).collect();
        Arc::new(Self { schema, removed, shapes, absent })
    }
}
