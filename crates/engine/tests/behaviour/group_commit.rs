//! Writes that meet in the queue. Holding the disk's sync decides exactly which ones do.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use truenear_core::{Code, Metric, Query, Selector, WriteMode, Written};
use truenear_engine::{Collection, EngineConfig, Result, Write, WriteOrder};

use crate::gate::{Gate, Held};
use crate::support::*;

type Queued<'a> = Pin<Box<dyn Future<Output = Result<Written>> + 'a>>;

/// Polls a small write once, which puts it in the queue.
fn queue<'a>(write: impl Future<Output = Result<Written>> + 'a) -> Queued<'a> {
    let mut write = Box::pin(write);
    assert!(write.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    write
}

fn queue_point<'a>(docs: &'a Collection, id: u64, payload: &str, mode: WriteMode) -> Queued<'a> {
    queue(docs.upsert(points(docs, &[(id, &[id as f32], payload)]), mode, None))
}

/// `docs`, holding point 0.
async fn gated(adjust: impl FnOnce(&mut EngineConfig)) -> (Rig, Gate, Collection) {
    let gate = Gate::default();
    let rig = Rig::with(|config| {
        config.fs = Arc::new(gate.clone());
        adjust(config);
    });
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(0, &[0.0], "")]).await;
    (rig, gate, docs)
}

/// Stops the writer in the middle of committing point 100.
fn stall<'a>(gate: &Gate, docs: &'a Collection) -> (Held, Queued<'a>) {
    let held = gate.hold();
    let write = queue_point(docs, 100, "", WriteMode::Upsert);
    held.wait_for_a_sync();
    (held, write)
}

#[tokio::test]
async fn writes_that_wait_together_share_one_commit() {
    let (_rig, gate, docs) = gated(|_| {}).await;
    let before = gate.syncs();
    put(&docs, &[(0, &[0.0], "")]).await;
    let syncs_a_commit = gate.syncs() - before;

    let (held, first) = stall(&gate, &docs);
    let waiting: Vec<_> = (1..=64).map(|id| queue_point(&docs, id, "", WriteMode::Upsert)).collect();
    drop(held);
    let mut sequence = first.await.unwrap().sequence;
    for write in waiting {
        sequence += 1;
        assert_eq!(write.await.unwrap(), Written { count: 1, sequence });
    }
    assert_eq!(gate.syncs() - before, 3 * syncs_a_commit);
    let hits = search(&docs, &[1.0], top(100)).await;
    assert_eq!(hits.points.ids, ids([100].into_iter().chain((0..=64).rev())));
}

#[tokio::test]
async fn a_streams_writes_share_a_commit_and_none_is_stored_after_a_refused_or_dropped_one() {
    let (_rig, gate, docs) = gated(|_| {}).await;
    let (held, _first) = stall(&gate, &docs);
    let mut orders: [WriteOrder; 3] = Default::default();
    #[expect(clippy::async_yields_async, reason = "the answers are awaited later")]
    let mut insert = async |stream: usize, id| {
        let write = Write::Upsert(points(&docs, &[(id, &[1.0], "")]), WriteMode::Insert);
        docs.queue_writes(vec![write], Some(&mut orders[stream]), None).await.unwrap()
    };
    drop(insert(2, 20).await);
    let mut waiting = Vec::new();
    for (stream, id) in [(0, 1), (1, 10), (0, 0), (1, 11), (0, 2), (2, 21)] {
        waiting.push(insert(stream, id).await);
    }
    drop(held);
    let mut stored = Vec::new();
    for write in waiting {
        stored.push(write.await.is_ok());
    }
    assert_eq!(stored, [true, true, false, true, false, false]);
    assert!(insert(0, 3).await.await.is_err());
    assert_eq!(search(&docs, &[1.0], top(100)).await.points.ids, ids([100, 1, 10, 11, 0]));
}

#[tokio::test]
async fn each_write_of_a_group_sees_those_before_it() {
    let (mut rig, gate, docs) = gated(|_| {}).await;
    docs.count(Some(matching("a", 1)), None).await.unwrap();
    let (held, _first) = stall(&gate, &docs);
    let writes = [
        (queue_point(&docs, 1, r#"{"a":1}"#, WriteMode::Insert), Ok(1)),
        (queue_point(&docs, 1, r#"{"a":2}"#, WriteMode::Insert), Err(Code::PointExists)),
        (queue(docs.edit_payloads(by_ids([0, 1, 2]), set(r#"{"b":2}"#), None)), Ok(2)),
        (queue(docs.edit_payloads(by_ids([1]), set(r#"{"c":3}"#), None)), Ok(1)),
        (queue(docs.delete(by_ids([0, 100]), None)), Ok(2)),
        (queue(docs.delete(by_ids([0]), None)), Ok(0)),
        (queue(docs.update_vectors(numbered(0, 1, vec![9.0]), None)), Err(Code::PointNotFound)),
        (queue_point(&docs, 0, "", WriteMode::Insert), Ok(1)),
        (queue(docs.update_vectors(numbered(0, 1, vec![9.0]), None)), Ok(1)),
        (queue_point(&docs, 2, r#"{"a":1}"#, WriteMode::Upsert), Ok(1)),
        (queue(docs.edit_payloads(Selector::Filter(matching("a", 1)), set(r#"{"d":4}"#), None)), Ok(2)),
        (queue(docs.edit_payloads(by_ids([2]), set(r#"{"e":5}"#), None)), Ok(1)),
    ];
    drop(held);
    for (at, (write, expected)) in writes.into_iter().enumerate() {
        assert_eq!(
            write.await.map(|written| written.count).map_err(|error| error.code()),
            expected,
            "write {at}"
        );
    }
    for _ in 0..2 {
        let docs = rig.engine.collection("docs").unwrap();
        let expected = ["{}", r#"{"a":1,"b":2,"c":3,"d":4}"#, r#"{"a":1,"d":4,"e":5}"#];
        assert_eq!(payloads(&docs, [0, 1, 2, 100]).await, expected);
        let hits = search(&docs, &[1.0], top(10)).await;
        assert_eq!((hits.points.ids, hits.scores), (ids([0, 2, 1]), vec![9.0, 2.0, 1.0]));
        rig.restart();
    }
}

#[tokio::test]
async fn writes_behind_an_edit_that_fills_its_group_still_commit_in_order() {
    let (_rig, gate, docs) = gated(|config| config.store.chunk_bytes = 16 << 20).await;
    upsert(&docs, numbered(1000, 1, vec![0.0; 700])).await;
    let large = set(&serde_json::json!({"text": "x".repeat(100_000)}).to_string());
    let (held, _first) = stall(&gate, &docs);
    let writes = [
        queue(docs.edit_payloads(by_ids(1000..1700), large, None)),
        queue(docs.delete(by_ids(1001..1700), None)),
        queue_point(&docs, 1001, r#"{"a":1}"#, WriteMode::Insert),
    ];
    drop(held);
    for (write, (count, sequence)) in writes.into_iter().zip([(700, 4), (699, 5), (1, 6)]) {
        assert_eq!(write.await.unwrap(), Written { count, sequence });
    }
    assert_eq!(payloads(&docs, 1000..1700).await.iter().map(String::len).collect::<Vec<_>>(), [100_011, 7]);
}

#[tokio::test]
async fn reads_go_on_during_a_commit_and_do_not_see_it() {
    let (_rig, gate, docs) = gated(|_| {}).await;
    let (held, write) = stall(&gate, &docs);
    let options = Query { exclude: ids([7]), ..top(10) };
    assert_eq!(search(&docs, &[1.0], options.clone()).await.points.ids, ids([0]));
    assert_eq!(payloads(&docs, [0, 100]).await.len(), 1);
    drop(held);
    write.await.unwrap();
    assert_eq!(search(&docs, &[1.0], options).await.points.ids, ids([100, 0]));
}

#[tokio::test]
async fn a_cancelled_or_expired_write_is_whole_or_absent() {
    let (rig, gate, docs) = gated(|_| {}).await;
    let (held, running) = stall(&gate, &docs);
    let cancelled = queue_point(&docs, 1, "", WriteMode::Upsert);
    let deadline = Instant::now() + Duration::from_millis(200);
    let expired = queue(docs.upsert(numbered(2, 1, vec![2.0]), WriteMode::Upsert, Some(deadline)));
    let last = queue_point(&docs, 3, "", WriteMode::Upsert);
    drop((running, cancelled));
    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    drop(held);
    assert_refused(expired.await, Code::DeadlineExceeded, &["deadline"]);
    last.await.unwrap();
    assert_eq!(search(&docs, &[1.0], top(10)).await.points.ids, ids([100, 3, 0]));
    assert_eq!(rig.engine.stats().unwrap().write_queue_bytes, 0);
}

#[tokio::test]
async fn a_full_queue_refuses_writes_until_it_drains() {
    let (_rig, gate, docs) = gated(|config| config.write_queue_bytes_max = 4096).await;
    let large = || docs.upsert(numbered(1000, 1, vec![1.0; 500]), WriteMode::Upsert, None);
    let (held, first) = stall(&gate, &docs);
    let small = queue_point(&docs, 1, "", WriteMode::Upsert);
    assert_refused(large().await, Code::QueueFull, &["4096"]);
    drop(held);
    first.await.unwrap();
    small.await.unwrap();
    assert_eq!(large().await.unwrap().count, 500, "an empty queue takes a write of any size");
}

#[tokio::test]
async fn a_panic_in_the_writer_fails_its_waiters_and_stops_only_that_collections_writes() {
    let (mut rig, gate, docs) = gated(|_| {}).await;
    let other = rig.create("other", docs.schema().clone()).await;
    let (held, first) = stall(&gate, &docs);
    let second = queue_point(&docs, 1, "", WriteMode::Upsert);
    gate.panic_at_next_sync();
    drop(held);
    assert_refused(first.await, Code::Internal, &["may have been stored"]);
    assert_refused(second.await, Code::Internal, &["`docs`", "restarts"]);
    assert_eq!(search(&docs, &[1.0], top(10)).await.points.ids, ids([0]));
    put(&other, &[(1, &[1.0], "")]).await;
    rig.restart();
    put(&rig.engine.collection("docs").unwrap(), &[(1, &[1.0], "")]).await;
}

#[tokio::test]
async fn shutdown_finishes_the_queued_writes() {
    let (mut rig, gate, docs) = gated(|_| {}).await;
    let (held, first) = stall(&gate, &docs);
    let second = queue_point(&docs, 1, "", WriteMode::Upsert);
    let engine = rig.engine.clone();
    let stopping = std::thread::spawn(move || engine.shutdown());
    while rig.engine.ready().is_ok() {
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(held);
    stopping.join().unwrap();
    first.await.unwrap();
    second.await.unwrap();
    assert_refused(docs.delete(Selector::All, None).await, Code::ShuttingDown, &[]);
    assert_refused(docs.count(None, None).await, Code::ShuttingDown, &[]);
    rig.restart();
    assert_eq!(rig.engine.describe("docs").unwrap().count, 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn searches_see_whole_batches_while_writes_and_compaction_run() {
    const POINTS: usize = 300;
    const ROUNDS: u32 = 60;
    let rig = Rig::with(|config| config.background_maintenance = true);
    let docs = rig.docs(2, Metric::Dot).await;
    // Every batch gives all its points the round's number, in the vector and in the payload.
    let batch = |round: u32| {
        let mut batch = numbered(0, 2, [round as f32, 1.0].repeat(POINTS));
        batch.payloads =
            vec![truenear_core::Payload::parse(format!("{{\"r\":{round}}}").as_bytes()).unwrap(); POINTS];
        batch
    };
    upsert(&docs, batch(0)).await;
    let watch = |docs: Collection, options: Query| async move {
        let (expected, mut latest) = (POINTS - options.exclude.len(), 0.0);
        while latest < ROUNDS as f32 {
            let hits = search(&docs, &[1.0, 0.0], options.clone()).await;
            let Some(&round) = hits.scores.first() else { continue };
            assert!(round >= latest, "round {round} was seen after {latest}");
            assert_eq!(hits.scores, vec![round; expected]);
            assert_eq!(hits.points.ids, ids(options.exclude.len() as u64..POINTS as u64));
            let payload = format!("{{\"r\":{round}}}");
            assert!(hits.points.payloads.iter().all(|found| found.json() == payload.as_bytes()));
            latest = round;
        }
    };
    let plain = Query { k: 1000, ..Query::default() };
    let any_round = filter(serde_json::json!({"must": [{"key": "r", "range": {"gte": 0}}]}));
    let narrowed = Query { exclude: ids(0..5), filter: Some(any_round), ..plain.clone() };
    let watchers = [plain, narrowed].map(|options| tokio::spawn(watch(docs.clone(), options)));
    for round in 1..=ROUNDS {
        if round % 4 == 0 {
            docs.delete(Selector::All, None).await.unwrap();
        }
        upsert(&docs, batch(round)).await;
    }
    for watcher in watchers {
        watcher.await.unwrap();
    }
}
