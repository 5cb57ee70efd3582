//! Searches with a recall: the promise, its evidence and the collection's default.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::{Code, Filter, Ids, Metric, Query, QueryRequest, Rank, Schema};
use truenear_engine::{Collection, Sharding};

use crate::cluster::Cluster;
use crate::ivf::{build, rig, sealing_devices};
use crate::support::*;

const DIMENSION: usize = 32;
const ROWS: usize = 12_000;
const CLUSTERS: usize = 150;

/// Vectors around fixed centres. With a spread of 3 or so they have no close neighbour.
fn near_centres(seed: u64, count: usize, spread: f32) -> Vec<f32> {
    let mut fixed = StdRng::seed_from_u64(0);
    let centres: Vec<f32> = (0..CLUSTERS * DIMENSION).map(|_| fixed.random_range(-1.0..1.0)).collect();
    let (mut random, mut values) = (StdRng::seed_from_u64(seed + 1), Vec::new());
    for _ in 0..count {
        let centre = &centres[random.random_range(0..CLUSTERS) * DIMENSION..][..DIMENSION];
        values.extend(centre.iter().map(|value| value + spread * random.random_range(-1.0..1.0)));
    }
    values
}

/// Point `id` has the payload `{"part": id % 64}`.
async fn loaded(devices: usize, metric: Metric) -> (Rig, Collection) {
    let (rig, values) = (rig(devices), near_centres(0, ROWS, 1.0));
    let docs = rig.docs(DIMENSION as u32, metric).await;
    let payloads: Vec<_> = (0..ROWS).map(|id| format!(r#"{{"part":{}}}"#, id % 64)).collect();
    let rows = (0..)
        .zip(values.chunks(DIMENSION))
        .zip(&payloads)
        .map(|((id, vector), json)| (id, vector, &json[..]));
    put(&docs, &rows.collect::<Vec<_>>()).await;
    build(&rig, &docs, 200);
    (rig, docs)
}

fn parts_below(end: u32) -> Option<Arc<Filter>> {
    Some(filter(serde_json::json!({"must": [{"key": "part", "range": {"lt": end}}]})))
}

fn wanting(recall: f32) -> Query {
    Query { recall: Some(recall), ..top(10) }
}

async fn found(docs: &Collection, queries: &[f32], options: Query) -> Vec<u64> {
    let request = QueryRequest::packed(matrix(DIMENSION as u32, queries.to_vec()), options);
    let Ids::Int(ids) = docs.query(request, None).await.unwrap().points.ids else {
        panic!("ids are integers")
    };
    ids
}

/// Over `queries`, in requests of 50.
async fn recall_of(docs: &Collection, queries: &[f32], options: &Query) -> f32 {
    let (exact, mut approximate) =
        (found(docs, queries, Query { recall: Some(1.0), ..options.clone() }).await, Vec::new());
    for part in queries.chunks(50 * DIMENSION) {
        approximate.extend(found(docs, part, options.clone()).await);
    }
    assert_eq!(approximate.len(), exact.len());
    let right = |(exact, found): (&[u64], &[u64])| found.iter().filter(|id| exact.contains(id)).count();
    exact.chunks(10).zip(approximate.chunks(10)).map(right).sum::<usize>() as f32 / exact.len() as f32
}

/// Searches until `checks` more queries have been checked.
async fn calibrate(docs: &Collection, options: &Query, checks: u64) {
    let (checked, start) = (|| docs.info().cells[0].measured.checked, Instant::now());
    let wanted = checked() + checks;
    for seed in (1000..).take_while(|_| checked() < wanted) {
        assert!(start.elapsed() < Duration::from_secs(300), "too few queries are checked");
        found(docs, &near_centres(seed, 64, 1.0), options.clone()).await;
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[tokio::test]
async fn searches_are_exact_until_there_is_evidence_and_then_keep_their_recall() {
    for (devices, metric) in [(1, Metric::Cosine), (2, Metric::L2), (1, Metric::Dot)] {
        let ((_rig, docs), queries) = (loaded(devices, metric).await, near_centres(1, 600, 1.0));
        assert_eq!(recall_of(&docs, &queries[..50 * DIMENSION], &wanting(0.5)).await, 1.0);
        calibrate(&docs, &wanting(0.9), 500).await;
        let measured = docs.info().cells[0].measured.recall.unwrap();
        let (low, high) = (
            recall_of(&docs, &queries, &wanting(0.7)).await,
            recall_of(&docs, &queries, &wanting(0.95)).await,
        );
        assert!((0.7..0.9).contains(&low) && (0.95..1.0).contains(&high), "{metric:?}: {low}, {high}");
        assert!((0.9..0.995).contains(&measured), "{metric:?}: {measured}");
    }
}

#[tokio::test]
async fn each_node_keeps_the_recall_in_the_cells_of_its_own_shards() {
    let mut cluster = Cluster::new(0, 0);
    let nodes = [(); 2].map(|()| cluster.add_with(sealing_devices(1)));
    let (schema, sharding) = (
        Schema::single(field(DIMENSION as u32, Metric::L2)),
        Sharding { shards: Some(2), replicas: Some(1) },
    );
    cluster.engine(0).create_sharded_collection("docs", schema, sharding).await.unwrap();
    let (docs, queries) = (cluster.docs(0), near_centres(1, 400, 1.0));
    upsert(&docs, numbered(0, DIMENSION as u32, near_centres(0, ROWS, 1.0))).await;
    let exact = found(&docs, &queries, top(10)).await;
    nodes.iter().for_each(|&node| cluster.engine(node).maintain().unwrap());
    assert_eq!(found(&docs, &queries, top(10)).await, exact);
    calibrate(&docs, &wanting(0.9), 500).await;
    assert!(cluster.docs(1).info().cells[0].measured.checked > 0);
    let recall = recall_of(&docs, &queries, &wanting(0.8)).await;
    assert!((0.8..1.0).contains(&recall), "{recall}");
}

#[tokio::test]
async fn queries_with_no_close_neighbour_keep_the_recall_from_their_first_request() {
    let (_rig, docs) = loaded(1, Metric::L2).await;
    calibrate(&docs, &wanting(0.9), 500).await;
    assert!(recall_of(&docs, &near_centres(1, 100, 1.0), &wanting(0.9)).await < 1.0);
    // A few among ordinary ones raise no alarm. Each is far from every row, so it is searched exactly by itself.
    let mut mixed = near_centres(4, 50, 1.0);
    mixed[..2 * DIMENSION].copy_from_slice(&near_centres(5, 2, 30.0));
    let (approximate, exact) =
        (found(&docs, &mixed, wanting(0.6)).await, found(&docs, &mixed, top(10)).await);
    assert!(approximate[..20] == exact[..20] && approximate != exact);
    for (seed, count) in [(2, 50), (3, 600)] {
        let recall = recall_of(&docs, &near_centres(seed, count, 6.0), &wanting(0.9)).await;
        assert!(recall >= 0.9, "{recall} for {count}");
    }
}

#[tokio::test]
async fn each_strength_of_filter_needs_evidence_of_its_own() {
    let ((_rig, docs), queries) = (loaded(1, Metric::L2).await, near_centres(1, 400, 1.0));
    calibrate(&docs, &wanting(0.8), 300).await;
    let (some, few) =
        (Query { filter: parts_below(12), ..wanting(0.8) }, Query { filter: parts_below(1), ..wanting(0.5) });
    assert_eq!(recall_of(&docs, &queries[..50 * DIMENSION], &some).await, 1.0);
    calibrate(&docs, &some, 300).await;
    let recall = recall_of(&docs, &queries, &some).await;
    assert!((0.8..1.0).contains(&recall), "{recall}");
    assert_eq!(recall_of(&docs, &queries, &few).await, 1.0);

    // In one request, each query is searched as its own options allow.
    let options = [wanting(0.8), few, Query { offset: 5, ..wanting(0.5) }];
    let each = |exact: bool| {
        let asked = queries.chunks(DIMENSION).zip(options.iter().cycle()).take(90);
        listed(asked.map(|(vector, it)| {
            (Rank::from(vector.to_vec()), Query { recall: it.recall.filter(|_| !exact), ..it.clone() })
        }))
    };
    let (mixed, exact) =
        (docs.query(each(false), None).await.unwrap(), docs.query(each(true), None).await.unwrap());
    let differing =
        mixed.scores.chunks(10).zip(exact.scores.chunks(10)).enumerate().filter(|(_, (a, b))| a != b);
    let differing: Vec<_> = differing.map(|(at, _)| at % 3).collect();
    assert!(!differing.is_empty() && differing.iter().all(|&kind| kind == 0), "{differing:?}");
}

#[tokio::test]
async fn evidence_lapses_when_many_rows_change() {
    let ((rig, docs), queries) = (loaded(1, Metric::L2).await, near_centres(1, 50, 1.0));
    calibrate(&docs, &wanting(0.6), 200).await;
    assert!(recall_of(&docs, &queries, &wanting(0.6)).await < 1.0);
    docs.delete(by_ids(0..ROWS as u64 / 2), None).await.unwrap();
    rig.engine.maintain().unwrap();
    assert_eq!(recall_of(&docs, &queries, &wanting(0.6)).await, 1.0);
}

#[tokio::test]
async fn the_default_recall_is_stored_and_a_search_overrides_it() {
    let ((mut rig, docs), queries) = (loaded(1, Metric::Cosine).await, near_centres(1, 100, 1.0));
    for recall in [0.49, 1.01, f32::NAN] {
        assert_refused(docs.set_recall(recall).await, Code::InvalidRequest, &["`recall`", "0.5 to 1"]);
    }
    docs.set_recall(0.6).await.unwrap();
    let mut snapshot = Vec::new();
    docs.snapshot().unwrap().write_to(&mut snapshot).unwrap();
    assert_eq!(rig.engine.restore("copy", &snapshot[..]).unwrap().recall, Some(0.6));
    rig.restart();
    rig.engine.maintain().unwrap();
    let docs = rig.engine.collection("docs").unwrap();
    calibrate(&docs, &top(10), 200).await;
    assert!((0.6..0.95).contains(&recall_of(&docs, &queries, &top(10)).await));
    let all_lists = found(&docs, &queries, Query { probes: Some(200), ..top(10) }).await;
    assert_eq!(found(&docs, &queries, wanting(1.0)).await, all_lists);
    docs.set_recall(1.0).await.unwrap();
    assert_eq!((docs.info().recall, found(&docs, &queries, top(10)).await), (None, all_lists));
}
