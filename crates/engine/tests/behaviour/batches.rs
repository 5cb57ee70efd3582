//! Several writes as one step: batches, and replacing a document.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::{RngExt, SeedableRng};
use serde_json::json;
use truenear_core::{
    Code, Detail, Filter, Metric, PointBatch, Points, Query, Scroll, Selector, WriteCondition, WriteMode,
};
use truenear_engine::{Collection, Write};

use crate::support::*;

type Rng = rand::rngs::StdRng;

const IDS: u64 = 12;

fn random_filter(rng: &mut Rng) -> Arc<Filter> {
    let mut condition = || match rng.random_range(0..6) {
        0 => json!({"has_id": [rng.random_range(0..IDS), rng.random_range(0..IDS)]}),
        1 => json!({"has_vector": ""}),
        2 => json!({"key": "words", "match": {"text": format!("w{}", rng.random_range(0..3))}}),
        3 => json!({"is_empty": {"key": "n"}}),
        _ => json!({"key": "n", "match": {"value": rng.random_range(0..3)}}),
    };
    filter(json!({"should": [condition(), condition()], "must_not": [condition()]}))
}

fn random_write(rng: &mut Rng, docs: &Collection) -> Write {
    let payload = json!({"n": rng.random_range(0..3), "words": format!("a w{}", rng.random_range(0..3))});
    let payload = if rng.random_bool(0.8) { payload.to_string() } else { String::new() };
    let (first, vector) = (rng.random_range(0..IDS - 1), [rng.random::<f32>()]);
    let two = points(docs, &[(first, &vector, &payload), (first + 1, &vector, &payload)]);
    let chosen = match rng.random_range(0..12) {
        0 => Selector::All,
        1 | 2 => by_ids([first]),
        _ => Selector::Filter(random_filter(rng)),
    };
    let filter = Some(random_filter(rng));
    match rng.random_range(0..16) {
        0 | 1 => Write::Delete(chosen),
        2 | 3 => Write::DeleteVectors(chosen, vec![String::new()]),
        4..=6 => Write::EditPayloads(chosen, set(&json!({"n": rng.random_range(0..3)}).to_string())),
        7 => Write::UpdateVectors(numbered(first, 1, vector.into()), filter),
        8 | 9 => Write::UpsertIf(two, WriteCondition { filter, inserts: rng.random(), updates: true }),
        _ => Write::Upsert(two, WriteMode::Upsert),
    }
}

async fn contents(docs: &Collection) -> Points {
    docs.scroll(Scroll { detail: Detail::FULL, ..Scroll::default() }, None).await.unwrap().points
}

#[tokio::test]
async fn a_batch_does_what_its_writes_do_one_by_one() {
    let mut rig = Rig::new();
    let batched = rig.docs(1, Metric::Dot).await;
    let single = rig.create("single", batched.schema().clone()).await;
    for seed in 0..60 {
        let writes = || {
            let mut rng = Rng::seed_from_u64(seed);
            (0..8).map(|_| random_write(&mut rng, &batched)).collect::<Vec<_>>()
        };
        let mut expected = Ok(Vec::new());
        for write in writes() {
            if let Ok(done) = &mut expected {
                match single.write(write, None).await {
                    Ok(written) => done.push(written),
                    Err(error) => expected = Err(error.code()),
                }
            }
        }
        let answer = batched.write_all(writes(), None).await;
        assert_eq!(answer.map_err(|error| error.code()), expected, "seed {seed}");
        assert_eq!(contents(&batched).await, contents(&single).await, "seed {seed}");
    }
    let expected = contents(&single).await;
    rig.restart();
    assert_eq!(contents(&rig.engine.collection("docs").unwrap()).await, expected);
}

/// A version of document 1, whose ids overlap those of the version before.
fn chunks(docs: &Collection, version: u64) -> PointBatch {
    let payload = json!({"doc": 1, "version": version}).to_string();
    let vector = [version as f32];
    let rows = (2 * version..2 * version + chunk_count(version)).map(|id| (id, &vector[..], &payload[..]));
    points(docs, &rows.collect::<Vec<_>>())
}

fn chunk_count(version: u64) -> u64 {
    3 + version % 3
}

#[tokio::test]
async fn a_refused_replacement_deletes_nothing() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, chunks(&docs, 0)).await;
    put(&docs, &[(50, &[0.0], r#"{"doc":2}"#)]).await;
    let before = contents(&docs).await;
    let replace = |mode| docs.write_all(Write::replace(chunks(&docs, 1), mode, matching("doc", 1)), None);
    let clash = replace(WriteMode::Insert).await;
    assert_refused(clash, Code::PointExists, &[]);
    assert_eq!(contents(&docs).await, before);
    let done = replace(WriteMode::Upsert).await.unwrap();
    assert_eq!((done[0].count, done[1].count), (2, 4));
    assert_eq!(contents(&docs).await.ids, ids([2, 3, 4, 5, 50]));
}

/// Writes versions of a document while two tasks search for it. Each search must find one whole version.
async fn assert_readers_see_whole_versions(write: impl AsyncFn(&Collection, PointBatch)) {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, chunks(&docs, 0)).await;
    let is_done = Arc::new(AtomicBool::new(false));
    let read = |docs: Collection, is_done: Arc<AtomicBool>, filter| async move {
        let options = Query { filter, ..top(100) };
        loop {
            let was_done = is_done.load(Ordering::Acquire);
            let hits = search(&docs, &[1.0], options.clone()).await;
            let version = *hits.scores.first().expect("the document has chunks") as u64;
            assert_eq!(hits.points.ids, ids(2 * version..2 * version + chunk_count(version)));
            if was_done {
                return version;
            }
        }
    };
    let readers =
        [None, Some(matching("doc", 1))].map(|it| tokio::spawn(read(docs.clone(), is_done.clone(), it)));
    for version in 1..=40 {
        write(&docs, chunks(&docs, version)).await;
    }
    is_done.store(true, Ordering::Release);
    for reader in readers {
        assert_eq!(reader.await.unwrap(), 40);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn readers_never_see_a_document_half_replaced() {
    assert_readers_see_whole_versions(async |docs, chunks| {
        docs.write_all(Write::replace(chunks, WriteMode::Upsert, matching("doc", 1)), None).await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn readers_never_see_the_middle_of_a_batch() {
    assert_readers_see_whole_versions(async |docs, chunks| {
        let writes = vec![
            Write::EditPayloads(Selector::Filter(matching("doc", 1)), set(r#"{"old":true}"#)),
            Write::Upsert(chunks, WriteMode::Upsert),
            Write::Delete(Selector::Filter(matching("old", true))),
        ];
        docs.write_all(writes, None).await.unwrap();
    })
    .await;
}
