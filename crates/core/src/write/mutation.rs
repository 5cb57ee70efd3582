//! The changes that a collection can undergo.

use crate::{Matrix, Payload, PointId, SparseVectors};

/// A mutation's place in its collection's history. The first is 1.
pub type Sequence = u64;

/// The vectors that a batch holds for one field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldVectors {
    pub field: String,
    /// For each row of `matrix`, the index of its point in the batch, ascending. It repeats only in a multivector
    /// field, once for each vector of the point.
    pub points: Vec<u32>,
    pub matrix: Matrix,
}

/// Points in columns. A point that no entry of `vectors` or `sparse` names has no vector.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PointBatch {
    pub ids: Vec<PointId>,
    /// One for each id.
    pub payloads: Vec<Payload>,
    /// At most one for each field.
    pub vectors: Vec<FieldVectors>,
    /// At most one for each field.
    pub sparse: Vec<SparseVectors>,
}

/// One atomic change, already validated and resolved: its ids are distinct, its matrices are in their
/// field's storage, and all but an upsert name only points that exist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mutation {
    /// Replaces whole points, dropping the vectors that it does not give.
    Upsert(PointBatch),
    Delete {
        ids: Vec<PointId>,
    },
    /// Replaces whole payloads, one for each id.
    SetPayloads {
        ids: Vec<PointId>,
        payloads: Vec<Payload>,
    },
    /// Replaces only the vectors given.
    SetVectors {
        ids: Vec<PointId>,
        vectors: Vec<FieldVectors>,
        sparse: Vec<SparseVectors>,
    },
    DeleteVectors {
        ids: Vec<PointId>,
        fields: Vec<String>,
    },
}
