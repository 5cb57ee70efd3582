//! Points, groups and facets as messages.

use std::collections::HashMap;

use qdrant_client::qdrant as pb;
use truenear_core::filter::{Number, Term};
use truenear_core::{Dense, PointId, offload};
use truenear_engine::ShardKey;
use truenear_guard::ApiError;

use crate::config::JsonForm;
use crate::error::Result;
use crate::reply::{Found, Grouped, Ranked, Shown, ShownVectors};
use crate::request::Vector;

pub fn scored(found: &Found) -> Result<Vec<pb::ScoredPoint>> {
    offload(found.bytes(), || found.iter().map(scored_point).collect())
}

pub fn retrieved(found: &Found) -> Result<Vec<pb::RetrievedPoint>> {
    offload(found.bytes(), || found.iter().map(retrieved_point).collect())
}

pub fn batch(all: &[Found]) -> Result<Vec<pb::BatchResult>> {
    let bytes = all.iter().map(Found::bytes).fold(0, usize::saturating_add);
    offload(bytes, || all.iter().map(|found| Ok(pb::BatchResult { result: scored(found)? })).collect())
}

pub fn groups(grouped: &Grouped) -> Result<Option<pb::GroupsResult>> {
    use pb::group_id::Kind;
    let groups = grouped.groups.iter().map(|group| {
        let kind = match &group.id {
            Term::Keyword(text) => Kind::StringValue(text.to_string()),
            Term::Int(value) => {
                u64::try_from(*value).map_or(Kind::IntegerValue(*value as i64), Kind::UnsignedValue)
            }
            Term::Bool(value) => Kind::StringValue(value.to_string()),
        };
        Ok(pb::PointGroup {
            id: Some(pb::GroupId { kind: Some(kind) }),
            hits: group.hits.clone().map(|at| scored_point(grouped.hits.show(at))).collect::<Result<_>>()?,
            lookup: grouped.lookup(group).map(retrieved_point).transpose()?,
        })
    });
    Ok(Some(pb::GroupsResult { groups: offload(grouped.bytes(), || groups.collect::<Result<_>>())? }))
}

pub fn facet_hit((value, count): (Term, u64)) -> pb::FacetHit {
    use pb::facet_value::Variant as Kind;
    let variant = match value {
        Term::Keyword(text) => Kind::StringValue(text.to_string()),
        Term::Int(value) => {
            i64::try_from(value).map_or_else(|_| Kind::StringValue(value.to_string()), Kind::IntegerValue)
        }
        Term::Bool(value) => Kind::BoolValue(value),
    };
    pb::FacetHit { value: Some(pb::FacetValue { variant: Some(variant) }), count }
}

pub fn id(id: PointId) -> pb::PointId {
    use pb::point_id::PointIdOptions as Kind;
    let kind = match id {
        PointId::Int(id) => Kind::Num(id),
        PointId::Text(text) => Kind::Uuid(text.to_string()),
    };
    pb::PointId { point_id_options: Some(kind) }
}

pub fn shard_key(key: ShardKey) -> pb::ShardKey {
    let key = match key {
        ShardKey::Keyword(text) => pb::shard_key::Key::Keyword(text),
        ShardKey::Number(number) => pb::shard_key::Key::Number(number),
    };
    pb::ShardKey { key: Some(key) }
}

fn scored_point(point: Shown) -> Result<pb::ScoredPoint> {
    let Ranked { score, version } = point.ranked.unwrap_or_default();
    let pb::RetrievedPoint { id, payload, vectors, shard_key, order_value } = retrieved_point(point)?;
    Ok(pb::ScoredPoint { id, payload, score, version, vectors, shard_key, order_value })
}

fn retrieved_point(point: Shown) -> Result<pb::RetrievedPoint> {
    Ok(pb::RetrievedPoint {
        id: Some(id(point.id)),
        payload: point.payload.map_or(Ok(HashMap::new()), |json| payload(&json))?,
        vectors: point.vectors.map(vectors),
        shard_key: point.shard_key.map(shard_key),
        order_value: point.order_value.map(order_value),
    })
}

/// A stored payload is always a JSON object.
fn payload(json: &[u8]) -> Result<HashMap<String, pb::Value>> {
    let parsed = serde_json::from_slice(json).map_err(|_| ApiError::Bug)?;
    Ok(JsonForm::from_json(&parsed).map_err(|_| ApiError::Bug)?)
}

fn vectors(vectors: ShownVectors) -> pb::VectorsOutput {
    use pb::vectors_output::VectorsOptions as Kind;
    let kind = match vectors {
        ShownVectors::Bare(bare) => Kind::Vector(vector(bare)),
        ShownVectors::Named(named) => Kind::Vectors(pb::NamedVectorsOutput {
            vectors: named.into_iter().map(|(name, shown)| (name.to_owned(), vector(shown))).collect(),
        }),
    };
    pb::VectorsOutput { vectors_options: Some(kind) }
}

/// Fills the old fields and the new, since nothing in a request tells an older client from a newer one.
#[expect(deprecated, reason = "older clients read these")]
fn vector(vector: Vector) -> pb::VectorOutput {
    use pb::vector_output::Vector as Kind;
    let (data, indices, kind) = match vector {
        Vector::Dense(Dense::Single(data)) => (data.clone(), None, Kind::Dense(pb::DenseVector { data })),
        Vector::Dense(Dense::Multi(rows)) => {
            let data = rows.to_f32();
            let vectors =
                data.chunks(rows.dimension() as usize).map(|row| pb::DenseVector { data: row.to_vec() });
            let kind = Kind::MultiDense(pb::MultiDenseVector { vectors: vectors.collect() });
            return pb::VectorOutput {
                data,
                indices: None,
                vectors_count: Some(rows.rows() as u32),
                vector: Some(kind),
            };
        }
        Vector::Sparse { indices, values } => {
            let older = pb::SparseIndices { data: indices.clone() };
            (values.clone(), Some(older), Kind::Sparse(pb::SparseVector { values, indices }))
        }
    };
    pb::VectorOutput { data, indices, vectors_count: None, vector: Some(kind) }
}

fn order_value(value: Number) -> pb::OrderValue {
    use pb::order_value::Variant as Kind;
    let variant = match value {
        Number::Int(whole) => i64::try_from(whole).map_or(Kind::Float(value.to_f64()), Kind::Int),
        Number::Float(value) => Kind::Float(value),
    };
    pb::OrderValue { variant: Some(variant) }
}
