//! Vectors, in points and in queries.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use truenear_core::{DEFAULT_FIELD, Dense, Members, PointId, work};
use truenear_engine::EngineError;
use truenear_engine::text::{BM25_MODEL, Document, Role};

use super::json::by_kind;
use crate::error::{Error, Result};

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Vector {
    Dense(Dense),
    Sparse { indices: Vec<u32>, values: Vec<f32> },
}

impl Vector {
    pub fn single(values: Vec<f32>) -> Self {
        Self::Dense(Dense::Single(values))
    }

    pub fn refuse_inference<T>() -> Result<T> {
        Err(Error::unsupported(format!(
            "server-side inference, other than `{BM25_MODEL}` into a named sparse vector"
        )))
    }

    pub fn of_document(document: &Document, role: Role) -> Result<Self> {
        work::check().map_err(EngineError::from)?;
        let vector = document.embed(role)?;
        Ok(Self::Sparse { indices: vector.indices().collect(), values: vector.values().collect() })
    }
}

/// A sparse vector, or something to be embedded, which always names a model.
#[derive(Deserialize)]
pub(super) struct VectorObject {
    pub indices: Option<Vec<u32>>,
    pub values: Option<Vec<f32>>,
    pub model: Option<String>,
    pub text: Option<String>,
    pub options: Option<Map<String, Value>>,
}

impl VectorObject {
    pub fn read(self, role: Role) -> Result<Vector> {
        match self {
            Self { model: Some(model), text: Some(text), options, .. } => {
                Vector::of_document(&Document { text, model, options }, role)
            }
            Self { model: Some(_), .. } => Vector::refuse_inference(),
            Self { indices: Some(indices), values: Some(values), .. } => {
                Ok(Vector::Sparse { indices, values })
            }
            _ => Err(Error::malformed(
                "a sparse vector",
                "it needs `indices` and `values`, or `text` and `model`",
            )),
        }
    }
}

// A vector by itself is one to search for.
by_kind! {
    Vector, "an array of numbers, or an object with `indices` and `values`",
    array(dense: Dense) => Ok(Vector::Dense(dense)),
    object(object: VectorObject) => object.read(Role::Query),
}

/// A point's vectors, by field name.
#[derive(Debug, Default)]
pub struct Vectors(pub Vec<(String, Vector)>);

impl Vectors {
    pub fn bare(vector: Vector) -> Self {
        Self(vec![(DEFAULT_FIELD.to_owned(), vector)])
    }
}

/// A member of a point's `vector`. A string there belongs to a document, and not to a field.
struct NamedVector(Vector);

by_kind! {
    NamedVector, "an array of numbers, or an object with `indices` and `values`",
    array(dense: Dense) => Ok(NamedVector(Vector::Dense(dense))),
    object(object: VectorObject) => object.read(Role::Document).map(NamedVector),
    visit_str(_text: &str) => Vector::refuse_inference(),
}

by_kind! {
    Vectors, "an array of numbers, or an object with a vector for each name",
    array(dense: Dense) => Ok(Vectors::bare(Vector::Dense(dense))),
    object(named: Members<NamedVector>) => {
        Ok(Vectors(named.0.into_iter().map(|(name, vector)| (name, vector.0)).collect()))
    },
}

/// What a query compares points with.
#[derive(Debug, Clone)]
pub enum Example {
    Vector(Vector),
    Id(PointId),
}

by_kind! {
    Example, "a vector or a point id",
    visit_u64(id: u64) => Ok(Example::Id(id.into())),
    visit_str(text: &str) => Ok(Example::Id(text.into())),
    array(dense: Dense) => Ok(Example::Vector(Vector::Dense(dense))),
    object(object: VectorObject) => object.read(Role::Query).map(Example::Vector),
}
