//! Ids, matrices and points, between their messages and the engine's columns.

use std::collections::BTreeMap;

use truenear_core::filter::Term;
use truenear_core::{DEFAULT_FIELD, Dense, FieldVectors, Ids, Matrix, Payload, PointId, Points, Storage};
use truenear_proto::v1 as pb;

use super::sparse::{write_sparse, write_sparse_columns};
use crate::{ApiError, Result};

/// Refuses a number that this server's version of an enum does not have.
pub fn known<E: TryFrom<i32>>(member: &'static str, value: i32) -> Result<E> {
    E::try_from(value)
        .map_err(|_| ApiError::malformed(format!("`{member}`"), format_args!("unknown value {value}")))
}

/// Proto3 encodes an absent string as an empty one.
pub fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn read_id(id: Option<pb::PointId>) -> Option<PointId> {
    let pb::PointId { kind } = id?;
    Some(match kind? {
        pb::point_id::Kind::Int(id) => id.into(),
        pb::point_id::Kind::Text(id) => id.as_str().into(),
    })
}

pub fn write_id(id: PointId) -> pb::PointId {
    match id {
        PointId::Int(id) => id.into(),
        PointId::Text(id) => (*id).into(),
    }
}

pub fn read_ids(ids: Option<pb::Ids>) -> Result<Ids> {
    let pb::Ids { ints, texts, text_positions } = ids.unwrap_or_default();
    if texts.is_empty() && text_positions.is_empty() {
        return Ok(Ids::Int(ints));
    }
    let count = ints.len() + texts.len();
    let sound = text_positions.len() == texts.len()
        && text_positions.is_sorted_by(|a, b| a < b)
        && text_positions.last().is_some_and(|&last| (last as usize) < count);
    if !sound && !text_positions.is_empty() {
        return Err(ApiError::rule("text_positions", "must give each text a place in the list, ascending"));
    }
    let mut ints = ints.into_iter().map(PointId::Int);
    let mut ids = Vec::with_capacity(count);
    for (at, text) in texts.iter().enumerate() {
        let ints_before =
            text_positions.get(at).map_or(usize::MAX, |&position| position as usize - ids.len());
        ids.extend(ints.by_ref().take(ints_before));
        ids.push(text.as_str().into());
    }
    ids.extend(ints);
    Ok(Ids::Mixed(ids))
}

pub fn write_ids(ids: Ids) -> pb::Ids {
    let mixed = match ids {
        Ids::Int(ints) => return pb::Ids { ints, texts: Vec::new(), text_positions: Vec::new() },
        Ids::Mixed(mixed) => mixed,
    };
    let mut ids = pb::Ids::default();
    for (position, id) in (0..).zip(mixed) {
        match id {
            PointId::Int(id) => ids.ints.push(id),
            PointId::Text(id) => {
                ids.texts.push((*id).to_owned());
                ids.text_positions.push(position);
            }
        }
    }
    if ids.ints.is_empty() {
        ids.text_positions = Vec::new();
    }
    ids
}

pub fn read_storage(storage: i32) -> Result<Storage> {
    Ok(match known("storage", storage)? {
        pb::Storage::F32 => Storage::F32,
        pb::Storage::F16 => Storage::F16,
    })
}

pub fn write_storage(storage: Storage) -> i32 {
    i32::from(match storage {
        Storage::F32 => pb::Storage::F32,
        Storage::F16 => pb::Storage::F16,
    })
}

pub fn read_matrix(matrix: pb::Matrix) -> Result<Matrix> {
    let pb::Matrix { dimension, storage, data } = matrix;
    let (storage, bytes) = (read_storage(storage)?, data.len());
    Matrix::new(dimension, storage, data).ok_or_else(|| {
        let width = storage.component_bytes();
        let problem = format_args!("{bytes} bytes are not whole rows of {dimension} values of {width} bytes");
        ApiError::malformed("the matrix", problem)
    })
}

pub fn write_matrix(matrix: &Matrix) -> pb::Matrix {
    let data = matrix.bytes().clone();
    pb::Matrix { dimension: matrix.dimension(), storage: write_storage(matrix.storage()), data }
}

pub fn read_dense(pb::Vector { values, dimension }: pb::Vector) -> Result<Dense> {
    if dimension == 0 {
        return Ok(Dense::Single(values));
    }
    let problem = format!("{} values are not whole vectors of {dimension}", values.len());
    Matrix::from_f32(dimension, values)
        .map(Dense::Multi)
        .ok_or_else(|| ApiError::malformed("the multivector", problem))
}

pub fn write_field_vectors(all: &Points) -> Vec<pb::FieldVectors> {
    let write = |vectors: &FieldVectors| {
        let (mut points, lengths): (Vec<_>, _) = match all.is_multi(&vectors.field) {
            true => vectors.runs().map(|(point, rows)| (point, rows.len() as u32)).unzip(),
            false => (vectors.points.clone(), Vec::new()),
        };
        if points.len() == all.len() {
            points.clear();
        }
        pb::FieldVectors {
            field: vectors.field.clone(),
            matrix: Some(write_matrix(&vectors.matrix)),
            points,
            lengths,
        }
    };
    all.vectors.iter().map(write).collect()
}

pub fn write_packed_points(points: Points) -> pb::PackedPoints {
    let vectors = write_field_vectors(&points);
    let Points { ids, payloads, versions: _, vectors: _, sparse, schema: _ } = points;
    pb::PackedPoints {
        vectors,
        ids: Some(write_ids(ids)),
        first_id: None,
        sparse: write_sparse_columns(sparse),
        payloads: payloads.into_iter().map(Payload::into_json).collect(),
    }
}

pub fn write_point(points: &Points, at: usize) -> pb::Point {
    let (mut vector, mut vectors) = (Vec::new(), BTreeMap::new());
    for (field, rows) in points.vectors_of(at) {
        let dimension = if points.is_multi(field) { rows.dimension() } else { 0 };
        match (field, dimension) {
            (DEFAULT_FIELD, 0) => vector = rows.to_f32(),
            _ => drop(vectors.insert(field.to_owned(), pb::Vector { values: rows.to_f32(), dimension })),
        }
    }
    let payload = points.payloads.get(at).map(|payload| String::from_utf8_lossy(payload.json()).into_owned());
    let sparse =
        points.sparse_of(at).map(|(field, vector)| (field.to_owned(), write_sparse(vector))).collect();
    let (id, payload) = (Some(write_id(points.ids.at(at))), payload.unwrap_or_default());
    pb::Point { id, vector, vectors, sparse, payload }
}

/// A value of a payload, as JSON text.
pub fn write_term(term: &Term) -> String {
    serde_json::to_string(term).expect("a term is always JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mix_of_integer_and_text_ids_keeps_its_order() {
        for texts in 0..32_u64 {
            let id = |at: u64| {
                if texts >> at & 1 == 1 { at.to_string().as_str().into() } else { PointId::Int(at) }
            };
            let ids: Ids = (0..5).map(id).collect();
            assert_eq!(read_ids(Some(write_ids(ids.clone()))).unwrap(), ids);
        }
    }

    #[test]
    fn text_positions_that_do_not_fit_are_refused() {
        for text_positions in [vec![0], vec![1, 1], vec![2, 1], vec![0, 3], vec![0, 1, 2]] {
            let ids = pb::Ids { ints: vec![7], texts: vec!["a".into(), "b".into()], text_positions };
            assert!(read_ids(Some(ids.clone())).is_err(), "{ids:?}");
        }
    }
}
