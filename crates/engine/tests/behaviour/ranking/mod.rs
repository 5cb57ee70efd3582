//! Ranked queries, sparse fields, and the writes and settings that come with them.

mod edges;
mod explore;
mod histories;
mod known;
mod model;
mod shards;
mod writes;

use truenear_core::filter::Key;
use truenear_core::{
    BatchBuilder, Example, Hits, Metric, PointBatch, PointId, Query, QueryRequest, Rank, Schema, SparseField,
    SparseVector,
};
use truenear_engine::Collection;

use crate::support::field;

const DENSE: [(&str, Metric); 4] =
    [("cosine", Metric::Cosine), ("dot", Metric::Dot), ("l2", Metric::L2), ("manhattan", Metric::Manhattan)];
const FIELDS: [&str; 6] = ["cosine", "dot", "l2", "manhattan", "idf", "plain"];

fn every_field(dimension: u32) -> Schema {
    Schema {
        dense: DENSE.map(|(name, metric)| (name.to_owned(), field(dimension, metric))).into(),
        sparse: [("idf", true), ("plain", false)]
            .map(|(name, idf)| (name.to_owned(), SparseField { idf }))
            .into(),
        ..Schema::default()
    }
}

fn dense(values: &[f32]) -> Example {
    Example::Dense(values.to_vec())
}

fn sparse(indices: &[u32], values: &[f32]) -> Example {
    Example::Sparse(SparseVector::new(indices, values).unwrap())
}

fn key(text: &str) -> Key {
    Key::parse(text).unwrap()
}

/// An id, the text of a payload, and vectors by field.
type Given<'a> = (u64, String, Vec<(&'a str, Example)>);

fn batch<'a>(docs: &Collection, points: impl IntoIterator<Item = Given<'a>>) -> PointBatch {
    let mut builder = BatchBuilder::new(docs.name(), docs.schema());
    for (id, payload, vectors) in points {
        let dense = vectors.iter().filter_map(|(name, vector)| match vector {
            Example::Dense(values) => Some((*name, &values[..])),
            _ => None,
        });
        builder.push(id.into(), payload.as_bytes(), dense).unwrap();
        for (name, vector) in vectors {
            if let Example::Sparse(terms) = vector {
                builder.push_sparse(name, terms).unwrap();
            }
        }
    }
    builder.finish()
}

fn stage(using: &str, rank: Rank, limit: u64) -> Query {
    Query { field: using.into(), rank, k: limit, with_payload: false, ..Query::default() }
}

fn query(stage: Query) -> QueryRequest {
    QueryRequest::qdrant(vec![stage])
}

fn scored(ranking: &Hits) -> Vec<(u64, f32)> {
    let id = |id| if let PointId::Int(id) = id { id } else { panic!("{id} was never written") };
    ranking.points.ids.iter().map(id).zip(ranking.scores.iter().copied()).collect()
}

/// On a task of its own, as a server runs it.
async fn ranked(docs: &Collection, stage: Query) -> Vec<(u64, f32)> {
    let docs = docs.clone();
    scored(&tokio::spawn(async move { docs.query(query(stage), None).await }).await.unwrap().unwrap())
}

#[track_caller]
fn assert_ranks(found: &[(u64, f32)], expected: &[(u64, f32)], case: &str) {
    let close =
        |(a, b): (&(u64, f32), &(u64, f32))| a.0 == b.0 && (a.1 - b.1).abs() <= 2e-5 * b.1.abs().max(1.0);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{case}:\n{found:?}\n{expected:?}"
    );
}
