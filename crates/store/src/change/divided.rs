//! Mutations in the [divided](crate::divided) form. The common stream has them with empty matrices.

use std::io::{self, Read};

use bytes::Bytes;
use truenear_core::{FieldVectors, Matrix, Mutation, PointBatch, PointId};

use super::mutations;
use crate::divided::{Divider, Joiner, Part};
use crate::error::Flaw;
use crate::slices::{Slices, slice_of};

fn dense_of(mutation: &mut Mutation) -> (&[PointId], &mut [FieldVectors]) {
    match mutation {
        Mutation::Upsert(PointBatch { ids, vectors, .. }) | Mutation::SetVectors { ids, vectors, .. } => {
            (ids, vectors)
        }
        Mutation::Delete { .. } | Mutation::SetPayloads { .. } | Mutation::DeleteVectors { .. } => {
            (&[], &mut [])
        }
    }
}

fn set_rows(matrix: &mut Matrix, rows: Bytes) {
    *matrix = Matrix::new(matrix.dimension(), matrix.storage(), rows).expect("they are whole rows");
}

/// A piece of a body, in parts for this many shards.
pub fn divide(mutations: &[Mutation], shards: usize) -> Vec<Part> {
    let (mut parts, mut mutations) = (Vec::new(), mutations.to_vec());
    let keep = |part| {
        parts.push(part);
        Ok(())
    };
    let mut divider = Divider::new(shards, Box::new(keep));
    for (ids, dense) in mutations.iter_mut().map(dense_of) {
        for FieldVectors { points, matrix, .. } in dense {
            for (&point, row) in points.iter().zip(matrix.bytes().chunks(matrix.row_bytes())) {
                divider.push_rows(slice_of(&ids[point as usize]), row);
            }
            set_rows(matrix, Bytes::new());
        }
    }
    divider.push_common(&mutations::encode(&mutations));
    divider.flush().expect("a vector takes any part");
    drop(divider);
    parts
}

/// The rows of other slices are zeros.
pub(super) fn join(body: &[u8], slices: Slices) -> Result<Vec<Mutation>, Flaw> {
    let cut_short = |_: io::Error| Flaw::Malformed("a divided body lacks some of its parts");
    let (mut joiner, mut common) = (Joiner::new(body, slices).map_err(cut_short)?, Vec::new());
    joiner.read_to_end(&mut common).map_err(cut_short)?;
    let mut mutations = mutations::decode(&common.into())?;
    for (ids, dense) in mutations.iter_mut().map(dense_of) {
        for FieldVectors { points, matrix, .. } in dense {
            let mut rows = vec![0; points.len() * matrix.row_bytes()];
            for (&point, row) in points.iter().zip(rows.chunks_mut(matrix.row_bytes())) {
                let slice = slice_of(ids.get(point as usize).ok_or(Flaw::Malformed("a row has no point"))?);
                if slices.contains(slice) {
                    joiner.read_rows(slice, row).map_err(cut_short)?;
                }
            }
            set_rows(matrix, rows.into());
        }
    }
    Ok(mutations)
}
