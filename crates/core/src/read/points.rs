//! Points and hits on their way out, in columns.

use std::ops::Range;
use std::sync::Arc;

use crate::filter::Number;
use crate::{
    Dense, FieldVectors, INLINE_COST_MAX, Ids, Matrix, Payload, RequestError, Schema, Sequence, SparseVector,
    SparseVectors, Storage, cost_of_copy,
};

/// What a reply holds for each point, besides its id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Detail {
    /// The payload and the version.
    pub payload: bool,
    /// The vectors of every field.
    pub vectors: bool,
}

impl Detail {
    pub const FULL: Self = Self { payload: true, vectors: true };
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Points {
    pub ids: Ids,
    /// One for each id, or none at all if no payload was asked for.
    pub payloads: Vec<Payload>,
    /// For each payload, the sequence of its point's last write.
    pub versions: Vec<Sequence>,
    /// For each field in which one of the points has a vector, those vectors as stored.
    pub vectors: Vec<FieldVectors>,
    /// The same for sparse fields.
    pub sparse: Vec<SparseVectors>,
    /// The fields as they were when the points were read, if any vectors were asked for.
    pub schema: Option<Arc<Schema>>,
}

impl Points {
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Roughly the size of their JSON, which is the cost of encoding them if their payloads are parsed.
    pub fn encoded_bytes(&self) -> usize {
        self.cost_with(|bytes| bytes)
    }

    /// The cost of encoding them with their payloads as they are stored.
    pub fn encoding_cost(&self) -> usize {
        self.cost_with(cost_of_copy)
    }

    fn cost_with(&self, of_payloads: fn(usize) -> usize) -> usize {
        let payloads = self.payloads.iter().take(INLINE_COST_MAX).map(|payload| payload.stored().len());
        let vectors = self.vectors.iter().map(|vectors| vectors.matrix.bytes().len());
        let sparse = self.sparse.iter().map(SparseVectors::bytes);
        40 * self.len() + of_payloads(payloads.sum()) + 3 * vectors.chain(sparse).sum::<usize>()
    }

    /// One point's vectors, by field name, each as a matrix. It has one row unless the field [`Self::is_multi`].
    pub fn vectors_of(&self, point: usize) -> impl Iterator<Item = (&str, Matrix)> {
        self.vectors.iter().filter_map(move |vectors| Some((vectors.field.as_str(), vectors.of(point)?)))
    }

    /// The same in float32.
    pub fn dense_of(&self, point: usize) -> impl Iterator<Item = (&str, Dense)> {
        self.vectors_of(point).map(|(field, rows)| match self.is_multi(field) {
            true => (field, Dense::Multi(rows.to_storage(Storage::F32))),
            false => (field, Dense::Single(rows.to_f32())),
        })
    }

    pub fn is_multi(&self, field: &str) -> bool {
        self.schema.as_ref().and_then(|schema| schema.dense.get(field)).is_some_and(|field| field.multi)
    }

    /// One point's sparse vectors, by field name.
    pub fn sparse_of(&self, point: usize) -> impl Iterator<Item = (&str, &SparseVector)> {
        self.sparse.iter().filter_map(move |vectors| Some((vectors.field.as_str(), vectors.of(point)?)))
    }
}

/// How one query of a batch came out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    /// Its place in [`Hits::points`] and [`Hits::scores`], which follows that of the query before.
    pub hits: Range<usize>,
    /// With a threshold: whether more rows met it than were returned.
    pub truncated: Option<bool>,
    /// What it asked for. Where only others asked for payloads, its own stand empty.
    pub detail: Detail,
    /// When it orders by a payload key, the value of each hit.
    pub order_values: Vec<Number>,
    /// Why it was refused, in which case it has no hits.
    pub error: Option<Box<RequestError>>,
}

/// The hits of every query of a request, end to end, each query's best first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Hits {
    pub queries: Vec<Outcome>,
    pub points: Points,
    pub scores: Vec<f32>,
}
