//! The routes for distance matrices.

use axum::response::Response;
use serde::Serialize;
use truenear_core::PointId;
use truenear_engine::DistanceMatrix;
use truenear_guard::rest::lists::Lazy;

use super::exchange::Exchange;
use crate::error::Result;

#[derive(Serialize)]
struct Pair {
    a: PointId,
    b: PointId,
    score: f32,
}

#[derive(Serialize)]
struct Pairs<P> {
    pairs: P,
}

pub async fn pairs(it: Exchange) -> Result<Response> {
    let matrix = it.call.in_time(it.call.distance_matrix(it.parse()?)).await?;
    let id = |place: u32| matrix.ids.at(place as usize);
    let pairs = Lazy(|| matrix.entries.iter().map(|&(a, b, score)| Pair { a: id(a), b: id(b), score }));
    it.reply_of(64 * matrix.entries.len(), Pairs { pairs })
}

#[derive(Serialize)]
struct Offsets<R, C, S, I> {
    offsets_row: R,
    offsets_col: C,
    scores: S,
    ids: I,
}

pub async fn offsets(it: Exchange) -> Result<Response> {
    let DistanceMatrix { ids, entries } = it.call.in_time(it.call.distance_matrix(it.parse()?)).await?;
    let offsets = Offsets {
        offsets_row: Lazy(|| entries.iter().map(|entry| entry.0)),
        offsets_col: Lazy(|| entries.iter().map(|entry| entry.1)),
        scores: Lazy(|| entries.iter().map(|entry| entry.2)),
        ids: Lazy(|| ids.iter()),
    };
    it.reply_of(24 * entries.len() + ids.bytes(), offsets)
}
