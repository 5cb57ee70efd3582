//! Sparse vectors, between their messages and the engine's columns.

use truenear_core::{Item, PointId, RequestError, SparseVector, SparseVectors};
use truenear_proto::v1 as pb;

use super::columns::given;
use crate::sparse::GivenSparse;
use crate::{ApiError, Result};

/// `owner` is the point that will store it, or the member of a search that holds it.
pub fn read_sparse(vector: pb::SparseVector, owner: Item) -> Result<SparseVector> {
    let pb::SparseVector { indices, values, text, options } = vector;
    GivenSparse { indices: &indices, values: &values, text, options: given(&options) }.read(owner)
}

pub fn write_sparse(vector: &SparseVector) -> pb::SparseVector {
    pb::SparseVector {
        indices: vector.indices().collect(),
        values: vector.values().collect(),
        ..Default::default()
    }
}

/// The sparse vectors of the points that have these `ids`.
pub fn read_sparse_columns(
    columns: Vec<pb::FieldSparseVectors>,
    ids: &[PointId],
) -> Result<Vec<SparseVectors>> {
    let read_column = |pb::FieldSparseVectors { field, vectors, points }| -> Result<_> {
        let points = if points.is_empty() { (0..ids.len() as u32).collect() } else { points };
        RequestError::check_count((vectors.len(), "sparse vectors"), (points.len(), "points"))?;
        let read = |(at, vector): (u32, _)| match ids.get(at as usize) {
            Some(id) => Ok((at, read_sparse(vector, Item::Point(id.clone()))?)),
            None => Err(ApiError::rule("sparse", "must name points of the batch")),
        };
        Ok(SparseVectors {
            field,
            vectors: points.into_iter().zip(vectors).map(read).collect::<Result<_>>()?,
        })
    };
    columns.into_iter().map(read_column).collect()
}

pub fn write_sparse_columns(columns: Vec<SparseVectors>) -> Vec<pb::FieldSparseVectors> {
    let write = |SparseVectors { field, vectors }| {
        let (points, vectors) = vectors.iter().map(|(at, vector)| (*at, write_sparse(vector))).unzip();
        pb::FieldSparseVectors { field, vectors, points }
    };
    columns.into_iter().map(write).collect()
}
