//! The small parts of gRPC requests: ids, vectors, payloads, selectors and enumerations.

use std::collections::HashMap;

use qdrant_client::qdrant as pb;
use serde_json::value::{RawValue, to_raw_value};
use truenear_core::{Dense, Item, Matrix, PointId};
use truenear_engine::ShardKey;
use truenear_engine::text::{Document, Role};

use crate::config::JsonForm;
use crate::error::{Error, Result};
use crate::request::{Example, Key, ShardKeys, Vector, Vectors, WithPayload, WithVector};

/// Converts each item of a list.
pub fn each<A, B, C: FromIterator<B>>(items: Vec<A>, convert: impl FnMut(A) -> Result<B>) -> Result<C> {
    items.into_iter().map(convert).collect()
}

/// A oneof that is empty may hold something newer than these messages, so it never counts as a default.
pub fn needed<T>(member: &str, value: Option<T>) -> Result<T> {
    value
        .ok_or_else(|| Error::malformed(format!("`{member}`"), "it is missing, or of a kind that is unknown"))
}

pub fn enumerated<T: TryFrom<i32>>(member: &str, number: i32) -> Result<T> {
    needed(member, T::try_from(number).ok())
}

pub fn shard_key(key: Option<pb::ShardKey>) -> Result<ShardKey> {
    Ok(match needed("shard_key", key.and_then(|key| key.key))? {
        pb::shard_key::Key::Keyword(text) => ShardKey::Keyword(text),
        pb::shard_key::Key::Number(number) => ShardKey::Number(number),
    })
}

pub fn shard_keys(selector: Option<pb::ShardKeySelector>) -> Result<Option<ShardKeys>> {
    let Some(pb::ShardKeySelector { shard_keys, fallback }) = selector else { return Ok(None) };
    let keys: Vec<_> = each(shard_keys, |key| shard_key(Some(key)))?;
    Ok(Some(match (&keys[..], fallback) {
        (_, None) => ShardKeys::Listed(keys),
        ([target], fallback) => ShardKeys::Either { target: target.clone(), fallback: shard_key(fallback)? },
        _ => return Err(Error::malformed("`fallback`", "it needs exactly one shard key beside it")),
    }))
}

pub fn id(id: pb::PointId) -> Result<PointId> {
    Ok(match needed("id", id.point_id_options)? {
        pb::point_id::PointIdOptions::Num(id) => id.into(),
        pb::point_id::PointIdOptions::Uuid(text) => text.as_str().into(),
    })
}

pub fn keys<C: FromIterator<Key>>(keys: Vec<String>) -> Result<C> {
    each(keys, |key| Key::parse(&key))
}

pub fn payload(payload: &HashMap<String, pb::Value>) -> Box<RawValue> {
    to_raw_value(&payload.to_json()).expect("JSON serialises")
}

/// Dense unless there are indices, which is how the older fields spell a vector.
pub fn flat_vector(values: Vec<f32>, indices: Option<pb::SparseIndices>) -> Vector {
    match indices {
        Some(indices) => Vector::Sparse { indices: indices.data, values },
        None => Vector::single(values),
    }
}

#[expect(deprecated, reason = "older clients send these")]
pub fn vector(pb::Vector { data, indices, vectors_count, vector }: pb::Vector, role: Role) -> Result<Vector> {
    use pb::vector::Vector as Kind;
    match vector {
        None if vectors_count.is_none() => Ok(flat_vector(data, indices)),
        None => match vectors_count
            .map(|count| count as usize)
            .filter(|&count| count > 0 && data.len() % count == 0)
        {
            Some(count) => multivector(&Vec::from_iter(data.chunks((data.len() / count).max(1)))),
            None => Err(Error::malformed("`vectors_count`", "it must divide the number of values")),
        },
        Some(Kind::MultiDense(given)) => multi_dense(given),
        Some(Kind::Dense(dense)) => Ok(Vector::single(dense.data)),
        Some(Kind::Sparse(pb::SparseVector { values, indices })) => Ok(Vector::Sparse { indices, values }),
        Some(Kind::Document(given)) => document(given, role),
        Some(Kind::Image(_) | Kind::Object(_)) => Vector::refuse_inference(),
    }
}

fn multi_dense(given: pb::MultiDenseVector) -> Result<Vector> {
    multivector(&Vec::from_iter(given.vectors.iter().map(|row| &row.data[..])))
}

fn multivector(rows: &[&[f32]]) -> Result<Vector> {
    let rows = Matrix::from_rows(rows).map_err(|fault| fault.of(Item::Member("vector")))?;
    Ok(Vector::Dense(Dense::Multi(rows)))
}

fn document(pb::Document { text, model, options }: pb::Document, role: Role) -> Result<Vector> {
    let options = Some(options.into_iter().map(|(name, value)| (name, value.to_json())).collect());
    Vector::of_document(&Document { text, model, options }, role)
}

pub fn vectors(vectors: Option<pb::Vectors>) -> Result<Vectors> {
    use pb::vectors::VectorsOptions as Kind;
    match needed("vectors", vectors.and_then(|vectors| vectors.vectors_options))? {
        Kind::Vector(bare) => vector(bare, Role::Document).map(Vectors::bare),
        Kind::Vectors(named) => {
            let named =
                named.vectors.into_iter().map(|(name, given)| Ok((name, vector(given, Role::Document)?)));
            named.collect::<Result<_>>().map(Vectors)
        }
    }
}

pub fn example(input: pb::VectorInput) -> Result<Example> {
    use pb::vector_input::Variant as Kind;
    match needed("vector", input.variant)? {
        Kind::Id(given) => Ok(Example::Id(id(given)?)),
        Kind::Dense(dense) => Ok(Example::Vector(Vector::single(dense.data))),
        Kind::Sparse(pb::SparseVector { values, indices }) => {
            Ok(Example::Vector(Vector::Sparse { indices, values }))
        }
        Kind::MultiDense(given) => multi_dense(given).map(Example::Vector),
        Kind::Document(given) => document(given, Role::Query).map(Example::Vector),
        Kind::Image(_) | Kind::Object(_) => Vector::refuse_inference(),
    }
}

pub fn with_payload(selector: Option<pb::WithPayloadSelector>) -> Result<Option<WithPayload>> {
    use pb::with_payload_selector::SelectorOptions as Kind;
    Ok(match selector.and_then(|selector| selector.selector_options) {
        None => None,
        Some(Kind::Enable(all)) => Some(WithPayload::All(all)),
        Some(Kind::Include(list)) => Some(WithPayload::keys(&list.fields, true)?),
        Some(Kind::Exclude(list)) => Some(WithPayload::keys(&list.fields, false)?),
    })
}

pub fn with_vector(selector: Option<pb::WithVectorsSelector>) -> Option<WithVector> {
    use pb::with_vectors_selector::SelectorOptions as Kind;
    selector?.selector_options.map(|selector| match selector {
        Kind::Enable(all) => WithVector::All(all),
        Kind::Include(list) => WithVector::Named(list.names),
    })
}
