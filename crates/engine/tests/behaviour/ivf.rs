//! IVF indexes: their jobs, their maintenance and their files.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::{Code, Ids, IndexInfo, IndexRequest, Metric, Query, QueryRequest, Rank, WriteMode};
use truenear_engine::Collection;
use truenear_engine::jobs::{JobInfo, JobOutput, JobState};
use truenear_engine::table::{Device, DeviceChoice, DeviceConfig, Devices, ForcedCells};

use crate::support::*;

const DIMENSION: u32 = 12;

fn values(seed: u64, rows: usize) -> Vec<f32> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..rows * DIMENSION as usize).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// Devices that read cells however small the collection. The CPU stands in for any but a CUDA or HIP card.
pub fn rig(devices: usize) -> Rig {
    Rig::with(|config| config.devices = sealing_devices(devices))
}

pub fn sealing_devices(devices: usize) -> Devices {
    let names = std::env::var("TRUENEAR_TEST_DEVICE").unwrap_or_default();
    let card = names.parse().ok().filter(|id| matches!(id, DeviceChoice::Cuda(_) | DeviceChoice::Hip(_)));
    let mut config = DeviceConfig { memory_bytes: Some(256 << 20), ..DeviceConfig::default() };
    (config.tuning.segment_bytes, config.tuning.always_scan) = (Some(32 << 10), true);
    config.tuning.cells = Some(ForcedCells::Plain);
    let choices = card.into_iter().chain(std::iter::repeat(DeviceChoice::Cpu)).take(devices);
    Devices::new(choices.map(|id| Device::open(id, &config).unwrap())).unwrap()
}

pub fn request(lists: u64) -> IndexRequest {
    IndexRequest { field: String::new(), lists: Some(lists) }
}

pub fn ending(rig: &Rig, job: &JobInfo) -> JobState {
    loop {
        match rig.engine.job(&job.id).unwrap().state {
            JobState::Running => std::thread::sleep(Duration::from_millis(2)),
            ended => return ended,
        }
    }
}

pub fn build(rig: &Rig, docs: &Collection, lists: u64) -> IndexInfo {
    match ending(rig, &docs.build_index(&request(lists)).unwrap()) {
        JobState::Done(output) => match &*output {
            JobOutput::Index(index) => index.clone(),
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    }
}

/// The ids and scores of the top 10 for 100 queries.
async fn answers(docs: &Collection, probes: Option<u64>) -> (Vec<u64>, Vec<f32>) {
    let batch = QueryRequest::packed(matrix(DIMENSION, values(99, 100)), Query { probes, ..top(10) });
    let hits = docs.query(batch, None).await.unwrap();
    let Ids::Int(ids) = hits.points.ids else { panic!("ids are integers") };
    (ids, hits.scores)
}

async fn recall(docs: &Collection, probes: u32) -> f32 {
    let (exact, found) = (answers(docs, None).await.0, answers(docs, Some(probes.into())).await.0);
    let right = |(exact, found): (&[u64], &[u64])| found.iter().filter(|id| exact.contains(id)).count();
    exact.chunks(10).zip(found.chunks(10)).map(right).sum::<usize>() as f32 / exact.len() as f32
}

async fn assert_all_lists_are_exact(docs: &Collection) {
    assert_eq!(answers(docs, Some(u64::MAX)).await, answers(docs, None).await);
}

fn index_file(rig: &Rig) -> PathBuf {
    fs::read_dir(rig.dir.path().join("collections")).unwrap().next().unwrap().unwrap().path().join("index-0")
}

#[tokio::test]
async fn the_reported_recall_is_that_of_searches_on_one_device_or_two() {
    for (devices, metric) in [(1, Metric::Cosine), (2, Metric::L2)] {
        let rig = rig(devices);
        let docs = rig.docs(DIMENSION, metric).await;
        upsert(&docs, numbered(0, DIMENSION, values(1, 4000))).await;
        assert_eq!(docs.info().placement.len(), devices);
        let index = build(&rig, &docs, 32);
        assert_eq!(
            (index.lists, index.pending_rows, &docs.info().indexes[..]),
            (32, 0, &[index.clone()][..])
        );
        assert!(index.recall[0].recall < 0.7 && index.recall.last().unwrap().recall >= 0.999, "{index:?}");
        for point in &index.recall[..3] {
            let measured = recall(&docs, point.probes).await;
            assert!((measured - point.recall).abs() < 0.08, "{measured} against {point:?}");
        }
        assert_all_lists_are_exact(&docs).await;
    }
}

#[tokio::test]
async fn writes_are_found_at_once_and_filed_later_and_deletes_hold() {
    for devices in [1, 2] {
        let rig = rig(devices);
        let docs = rig.docs(DIMENSION, Metric::L2).await;
        upsert(&docs, numbered(0, DIMENSION, values(1, 3000))).await;
        build(&rig, &docs, 16);
        let (fresh, index) = (values(2, 4000), || docs.info().indexes.remove(0));
        upsert(&docs, numbered(2000, DIMENSION, fresh.clone())).await;
        let nearest = async || search(&docs, &fresh[..12], Query { probes: Some(1), ..top(1) }).await;
        assert_eq!((nearest().await.points.ids, index().pending_rows), (ids([2000]), 4000));
        assert_all_lists_are_exact(&docs).await;

        rig.engine.maintain().unwrap();
        let assigned = index();
        assert_eq!((nearest().await.points.ids, assigned.pending_rows), (ids([2000]), 0));
        docs.delete(by_ids((0..6000).filter(|id| id % 8 != 3)), None).await.unwrap();
        assert_ne!(nearest().await.points.ids, ids([2000]));
        assert_all_lists_are_exact(&docs).await;

        rig.engine.maintain().unwrap();
        assert!(recall(&docs, 1).await < 0.9);
        assert_all_lists_are_exact(&docs).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn searches_and_writes_go_on_through_builds_and_background_assignment() {
    let mut rig = rig(1);
    rig.config.background_maintenance = true;
    rig.restart();
    let docs = rig.docs(DIMENSION, Metric::Dot).await;
    upsert(&docs, numbered(0, DIMENSION, values(1, 2000))).await;
    build(&rig, &docs, 4);
    let job = docs.build_index(&request(24)).unwrap();
    for round in 0..12 {
        upsert(&docs, numbered(round * 350 % 2500, DIMENSION, values(round, 600))).await;
        assert_all_lists_are_exact(&docs).await;
    }
    assert!(matches!(ending(&rig, &job), JobState::Done(_)));
    while docs.info().indexes[0].pending_rows >= 1024 {
        std::thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(docs.info().indexes[0].lists, 24);
    assert_all_lists_are_exact(&docs).await;
}

#[tokio::test]
async fn an_index_survives_restarts_until_it_is_removed_and_is_in_no_snapshot() {
    let mut rig = rig(1);
    let docs = rig.docs(DIMENSION, Metric::L2).await;
    upsert(&docs, numbered(0, DIMENSION, values(1, 2000))).await;
    let (bare_bytes, built) = (rig.row_bytes(), build(&rig, &docs, 16));
    let before = answers(&docs, Some(2)).await;
    let mut snapshot = Vec::new();
    docs.snapshot().unwrap().write_to(&mut snapshot).unwrap();
    assert!(rig.engine.restore("copy", &snapshot[..]).unwrap().indexes.is_empty());
    rig.engine.drop_collection("copy").await.unwrap();

    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(docs.info().indexes, [IndexInfo { pending_rows: 2000, device_bytes: 0, ..built.clone() }]);
    assert_eq!(answers(&docs, Some(2)).await, answers(&docs, None).await);
    rig.engine.maintain().unwrap();
    assert_eq!((docs.info().indexes, answers(&docs, Some(2)).await), (vec![built], before));

    for deleted in [true, false] {
        let ended = ending(&rig, &docs.remove_index("").await.unwrap());
        assert_eq!(ended.output(), Some(&JobOutput::IndexDeleted { field: String::new(), deleted }));
    }
    assert!(rig.row_bytes() <= bare_bytes);
    rig.restart();
    let probing = Query { probes: Some(1), ..top(1) };
    let refused = rig
        .engine
        .collection("docs")
        .unwrap()
        .query(Query { rank: Rank::from(values(1, 1)), ..probing }, None)
        .await;
    assert_refused(refused, Code::InvalidRequest, &["`probes`", "index"]);
}

#[tokio::test]
async fn a_damaged_index_is_reported_and_searches_are_exact_until_it_is_built_again() {
    let mut rig = rig(1);
    let docs = rig.docs(DIMENSION, Metric::Cosine).await;
    upsert(&docs, numbered(0, DIMENSION, values(1, 500))).await;
    build(&rig, &docs, 8);
    let sound = fs::read(index_file(&rig)).unwrap();
    let flipped = |at: usize| [&sound[..at], &[sound[at] ^ 1], &sound[at + 1..]].concat();
    for damaged in
        [flipped(0), flipped(5), flipped(20), flipped(sound.len() - 1), sound[..100].to_vec(), vec![]]
    {
        fs::write(index_file(&rig), damaged).unwrap();
        rig.restart();
        rig.engine.maintain().unwrap();
        let docs = rig.engine.collection("docs").unwrap();
        let (code, message) = docs.info().indexes.remove(0).error.unwrap();
        assert!(code == Code::Damaged && message.contains("index-0"), "{message}");
        assert_eq!(answers(&docs, Some(1)).await, answers(&docs, None).await);
    }
    assert_eq!(build(&rig, &rig.engine.collection("docs").unwrap(), 8).error, None);
}

#[tokio::test]
async fn a_cancelled_or_overtaken_build_changes_nothing() {
    let rig = rig(1);
    let docs = rig.docs(DIMENSION, Metric::L2).await;
    upsert(&docs, numbered(0, DIMENSION, values(1, 50_000))).await;
    let slow = || docs.build_index(&request(20_000)).unwrap();
    let cancelled = slow();
    rig.engine.cancel_job(&cancelled.id).unwrap();
    let removed = slow();
    docs.remove_index("").await.unwrap();
    assert!(docs.info().indexes.is_empty() && !index_file(&rig).exists());
    let overtaken = slow();
    assert_eq!(build(&rig, &docs, 2).lists, 2);
    for job in [cancelled, removed, overtaken] {
        assert!(matches!(ending(&rig, &job), JobState::Cancelled(None)));
    }
}

#[tokio::test]
async fn an_index_takes_no_room_from_rows() {
    let rig = Rig::with(|config| config.devices = devices("cpu", 1 << 20));
    let docs = rig.docs(DIMENSION, Metric::L2).await;
    upsert(&docs, numbered(0, DIMENSION, values(1, 1000))).await;
    let before = rig.row_bytes();
    assert_eq!(build(&rig, &docs, 500).error, None);
    assert!(rig.row_bytes() <= before);
    docs.upsert(numbered(1000, DIMENSION, values(2, 1000)), WriteMode::Upsert, None).await.unwrap();
}
