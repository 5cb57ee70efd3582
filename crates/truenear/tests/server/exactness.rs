//! Every way of asking gives the same hits, and they are those of a float64 brute force.

use half::f16;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use serde_json::json;
use truenear_client::grpc::Client;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, npy};
use crate::support::Reply;

const DIMENSION: usize = 19;
const ROWS: usize = 1500;
const K: usize = 12;

type Hits = Vec<(u64, f32)>;

#[derive(Deserialize)]
struct Hit {
    id: u64,
    score: f32,
}

#[derive(Deserialize)]
struct Found {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Batch {
    results: Vec<Found>,
}

impl Found {
    fn pairs(self) -> Hits {
        self.hits.into_iter().map(|hit| (hit.id, hit.score)).collect()
    }
}

fn batch_hits(reply: Reply) -> Vec<Hits> {
    serde_json::from_slice::<Batch>(&reply.body).unwrap().results.into_iter().map(Found::pairs).collect()
}

/// A score where higher is better, and the error allowed in it.
fn true_score(metric: &str, query: &[f32], row: &[f32]) -> (f64, f64) {
    let sum = |term: fn(f64, f64) -> f64| {
        query.iter().zip(row).map(|(&q, &x)| term(q.into(), x.into())).sum::<f64>()
    };
    let (dot, lengths) = (sum(|q, x| q * x), (sum(|q, _| q * q) * sum(|_, x| x * x)).sqrt());
    let distance = sum(|q, x| (q - x) * (q - x)).sqrt();
    match metric {
        "cosine" => (dot / lengths, 2e-6),
        "dot" => (dot, 2e-6 * lengths),
        _ => (-distance, 2e-6 * distance),
    }
}

fn assert_exact(metric: &str, stored: &[f32], query: &[f32], hits: &Hits) {
    let mut truth: Vec<_> =
        (0..).zip(stored.chunks(DIMENSION)).map(|(id, row)| (id, true_score(metric, query, row))).collect();
    truth.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    assert_eq!(hits.len(), K);
    for (&(id, score), &(true_id, (true_score, tolerance))) in hits.iter().zip(&truth) {
        let score = if metric == "l2" { -score } else { score };
        assert!(id == true_id && (f64::from(score) - true_score).abs() <= tolerance, "{metric}: {hits:?}");
    }
}

async fn packed_hits(client: &mut Client, collection: &str, queries: &[f32]) -> Vec<Hits> {
    let request = pb::SearchBatchRequest {
        collection: collection.into(),
        vectors: Some(pb::Matrix::from_f32(DIMENSION as u32, queries)),
        options: Some(pb::SearchOptions { k: Some(K as u32), ..Default::default() }),
        ..Default::default()
    };
    let reply = client.search_batch(request).await.unwrap().into_inner();
    let mut hits = reply.ids.unwrap().ints.into_iter().zip(reply.scores);
    reply.counts.iter().map(|&count| hits.by_ref().take(count as usize).collect()).collect()
}

async fn spelt_hits(client: &mut Client, collection: &str, query: &[f32]) -> Hits {
    let (collection, vector) = (collection.into(), query.to_vec());
    let reply = client
        .search(pb::SearchRequest { collection, vector, k: Some(K as u32), ..Default::default() })
        .await;
    let pair = |hit: pb::Hit| match hit.id.unwrap().kind.unwrap() {
        pb::point_id::Kind::Int(id) => (id, hit.score),
        other => panic!("{other:?}"),
    };
    reply.unwrap().into_inner().hits.into_iter().map(pair).collect()
}

/// A third of the rows goes in by each of JSON, `.npy` and packed gRPC.
async fn write(app: &Fixture, client: &mut Client, name: &str, rows: &[f32]) {
    let thirds: Vec<_> = rows.chunks(rows.len() / 3).collect();
    let points =
        thirds[0].chunks(DIMENSION).enumerate().map(|(id, row)| format!(r#"{{"id":{id},"vector":{row:?}}}"#));
    app.ok(
        &format!("PUT {name}/points"),
        format!(r#"{{"points":[{}]}}"#, points.collect::<Vec<_>>().join(",")),
    );
    app.send_bytes(&format!("PUT {name}/points?first_id={}", ROWS / 3), &npy(DIMENSION, thirds[1])).ok();
    let vectors = vec![pb::FieldVectors {
        matrix: Some(pb::Matrix::from_f32(DIMENSION as u32, thirds[2])),
        ..Default::default()
    }];
    let packed =
        Some(pb::PackedPoints { first_id: Some(2 * ROWS as u64 / 3), vectors, ..Default::default() });
    client.upsert(pb::UpsertRequest { collection: name.into(), packed, ..Default::default() }).await.unwrap();
}

#[tokio::test]
async fn both_transports_agree_to_the_bit_and_match_float64() {
    let app = Fixture::new();
    let mut client = app.grpc().await;
    let mut random = StdRng::seed_from_u64(7);
    let mut draw =
        |rows: usize| -> Vec<f32> { (0..rows * DIMENSION).map(|_| random.random_range(-1.0..2.0)).collect() };
    for (metric, storage) in
        ["cosine", "dot", "l2"].into_iter().flat_map(|metric| [(metric, "f32"), (metric, "f16")])
    {
        let (name, rows, queries) = (format!("{metric}-{storage}"), draw(ROWS), draw(6));
        app.ok(&format!("PUT {name}"), json!({"dimension": DIMENSION, "metric": metric, "storage": storage}));
        write(&app, &mut client, &name, &rows).await;
        let round = |&value: &f32| if storage == "f16" { f16::from_f32(value).to_f32() } else { value };
        let stored: Vec<f32> = rows.iter().map(round).collect();

        let expected = packed_hits(&mut client, &name, &queries).await;
        let batch = format!("POST {name}/search/batch");
        assert_eq!(
            batch_hits(app.send_bytes(&format!("{batch}?k={K}"), &npy(DIMENSION, &queries))),
            expected
        );
        let listed: Vec<_> = queries.chunks(DIMENSION).collect();
        assert_eq!(batch_hits(app.send(&batch, format!(r#"{{"vectors":{listed:?},"k":{K}}}"#))), expected);
        assert_eq!(expected.len(), listed.len());
        for (query, hits) in listed.into_iter().zip(&expected) {
            assert_exact(metric, &stored, query, hits);
            assert_eq!(&spelt_hits(&mut client, &name, query).await, hits);
            let reply =
                app.send(&format!("POST {name}/search"), format!(r#"{{"vector":{query:?},"k":{K}}}"#));
            assert_eq!(&serde_json::from_slice::<Found>(&reply.body).unwrap().pairs(), hits);
        }
    }
}

#[tokio::test]
async fn concurrent_clients_each_find_their_own_write() {
    let app = Fixture::with_docs(DIMENSION, "l2");
    let client = app.grpc().await;
    let callers = (0..200_u16).map(|id| {
        let mut client = client.clone();
        async move {
            let vector = vec![f32::from(id); DIMENSION];
            let points = vec![pb::Point {
                id: Some(u64::from(id).into()),
                vector: vector.clone(),
                ..Default::default()
            }];
            let write = pb::UpsertRequest { collection: "docs".into(), points, ..Default::default() };
            let sequence = client.upsert(write).await.unwrap().into_inner().sequence;
            assert_eq!(spelt_hits(&mut client, "docs", &vector).await[0], (id.into(), 0.0));
            sequence
        }
    });
    let mut sequences = futures_util::future::join_all(callers).await;
    sequences.sort_unstable();
    assert!(sequences.into_iter().eq(1..=200));
}
