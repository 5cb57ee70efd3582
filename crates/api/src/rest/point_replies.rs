//! Points, hits and vectors as JSON, written straight from the engine's columns.

use std::collections::BTreeMap;

use half::f16;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use truenear_core::{DEFAULT_FIELD, Dense, Detail, Matrix, Payload, PointId, Points, Storage};

use super::lists::Lazy;
use crate::openapi::schemas;

/// A point or a hit, with what its request asked for.
#[derive(Serialize, JsonSchema)]
pub struct PointReply<'a> {
    #[schemars(with = "schemas::Id")]
    id: PointId,
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
    /// The default field's vector.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schemas::Dense>")]
    vector: Option<Dense>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, schemas::Dense>")]
    vectors: BTreeMap<&'a str, Dense>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    sparse: BTreeMap<&'a str, SparseReply>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schemas::Payload>")]
    payload: Option<PayloadText<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct SparseReply {
    /// Ascending.
    indices: Vec<u32>,
    values: Vec<f32>,
}

impl<'a> PointReply<'a> {
    pub fn new(points: &'a Points, at: usize, score: Option<f32>, detail: Detail) -> Self {
        let mut vectors: BTreeMap<_, _> = points.dense_of(at).collect();
        let sparse = points.sparse_of(at).map(|(field, vector)| {
            (field, SparseReply { indices: vector.indices().collect(), values: vector.values().collect() })
        });
        Self {
            id: points.ids.at(at),
            score,
            vector: vectors.remove(DEFAULT_FIELD),
            vectors,
            sparse: sparse.collect(),
            payload: points.payloads.get(at).filter(|_| detail.payload).map(PayloadText),
        }
    }

    pub fn all(points: &'a Points, detail: Detail) -> impl Serialize {
        Lazy(move || (0..points.len()).map(move |at| Self::new(points, at, None, detail)))
    }
}

/// A matrix as one flat array. Each number has the fewest digits that read back as the same f32.
pub struct Components(pub Matrix);

impl Serialize for Components {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.bytes();
        match self.0.storage() {
            Storage::F32 => {
                serializer.collect_seq(bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)))
            }
            Storage::F16 => {
                serializer.collect_seq(bytes.as_chunks().0.iter().map(|&b| f16::from_le_bytes(b).to_f32()))
            }
        }
    }
}

/// A payload's stored text, so that its numbers keep every digit.
struct PayloadText<'a>(&'a Payload);

impl Serialize for PayloadText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // SAFETY: a payload is checked and made compact when it is written, and has a checksum on disk.
        unsafe { super::json::write_stored(self.0.json(), serializer) }
    }
}
