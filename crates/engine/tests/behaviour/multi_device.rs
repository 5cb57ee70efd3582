//! Collections over several devices.

use serde_json::json;
use truenear_core::{Code, Detail, Metric, Query, Rank, Schema, WriteMode};
use truenear_engine::Collection;
use truenear_engine::table::Devices;

use crate::histories;
use crate::support::*;

/// The devices under test if there are several, and else two CPUs.
fn several(memory_bytes: u64) -> Devices {
    let names = std::env::var("TRUENEAR_TEST_DEVICE").ok().filter(|names| names.contains(','));
    devices(names.as_deref().unwrap_or("cpu,cpu"), memory_bytes)
}

fn rig_on(devices: Devices) -> Rig {
    Rig::with(|config| config.devices = devices)
}

fn rows_by_device(collection: &Collection) -> Vec<u64> {
    collection.info().placement.iter().map(|(_, placed)| placed.rows).collect()
}

#[test]
fn random_histories_agree_with_a_plain_model() {
    for (seed, devices) in [(10, several(512 << 20)), (11, devices("cpu,cpu,cpu", 1 << 30))] {
        assert!(histories::run(seed, 60, devices) >= 15, "rows seldom lay on several devices");
    }
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn random_histories_agree_with_rows_on_the_cpu_and_on_wgpu() {
    let steps_on_several_devices = histories::run(10, 40, devices("cpu,wgpu:0", 512 << 20));
    assert!(steps_on_several_devices >= 10, "rows seldom lay on both devices");
}

#[tokio::test]
async fn equal_scores_keep_write_order_through_compaction_and_restart() {
    let mut rig = rig_on(several(512 << 20));
    let docs = rig.docs(2, Metric::L2).await;
    upsert(&docs, numbered(0, 2, vec![1.0; 2 * 1000])).await;
    upsert(&docs, numbered(100, 2, vec![1.0; 2 * 300])).await;
    docs.delete(by_ids((500..1000).step_by(2)), None).await.unwrap();
    let order = ids((0..100).chain(400..500).chain((501..1000).step_by(2)).chain(100..400));
    for stage in 0..3 {
        let docs = rig.engine.collection("docs").unwrap();
        assert!(rows_by_device(&docs).len() > 1);
        assert_eq!(search(&docs, &[0.0, 0.0], top(2000)).await.points.ids, order, "stage {stage}");
        if stage == 0 { rig.engine.maintain().unwrap() } else { rig.restart() }
    }
}

#[tokio::test]
async fn a_small_collection_stays_on_one_device_however_often_it_is_overwritten() {
    let rig = rig_on(several(512 << 20));
    let docs = rig.docs(2, Metric::Dot).await;
    for _ in 0..20 {
        upsert(&docs, numbered(0, 2, vec![1.0; 2 * 50])).await;
        assert_eq!(rows_by_device(&docs), [50]);
    }
}

#[tokio::test]
async fn rows_follow_free_memory_and_a_write_is_refused_only_when_every_device_is_full() {
    let pair = [devices("cpu", 1 << 20), devices("cpu", 3 << 20)].map(|one| one[0].clone());
    let mut rig = rig_on(Devices::new(pair.clone()).unwrap());
    let docs = rig.docs(64, Metric::Dot).await;
    let write =
        |first, rows: usize| docs.upsert(numbered(first, 64, vec![1.0; 64 * rows]), WriteMode::Insert, None);
    write(0, 4096).await.unwrap();
    assert_eq!(rows_by_device(&docs), [1024, 3072]);

    let before = rig.row_bytes();
    assert_refused(write(4096, 10_000).await, Code::MemoryFull, &["2 devices have no room"]);
    assert_eq!((docs.info().count, rig.row_bytes()), (4096, before));

    // Neither device alone has room for this.
    write(4096, 7000).await.unwrap();
    let mut stored = 11_096;
    while write(stored, 16).await.is_ok() {
        stored += 16;
    }
    let segment_bytes = 128 * before / 4096;
    for memory in pair.map(|device| device.memory()) {
        assert!(memory.row_bytes + segment_bytes > memory.budget_bytes / 16 * 15, "{memory:?} has room");
    }
    docs.delete(by_ids((0..stored).step_by(8)), None).await.unwrap();
    write(stored, 500).await.unwrap();
    rig.restart();
    assert_eq!(rig.engine.describe("docs").unwrap().count, stored - stored.div_ceil(8) + 500);
}

#[tokio::test]
async fn bags_exclusions_and_faults_span_devices() {
    let rig = rig_on(several(512 << 20));
    let docs = rig.docs(2, Metric::L2).await;
    upsert(&docs, numbered(0, 2, (0..40_000).flat_map(|id| [id as f32, -0.0]).collect())).await;
    assert!(rows_by_device(&docs).len() > 1);

    let like = Rank::Like(bag(json!({"ids": [0, 130, 300], "weights": [2, 1, 1]})));
    let options = Query { exclude: ids([107, 109]), ..top(3) };
    assert_eq!(
        docs.query(Query { rank: like, ..options }, None).await.unwrap().points.ids,
        ids([108, 106, 105])
    );
    let options = Query { exclude: ids(0..39_998), ..top(5) };
    assert_eq!(search(&docs, &[0.0, 0.0], options).await.points.ids, ids([39_998, 39_999]));
    assert_eq!(search(&docs, &[-1.0, 0.0], top(65_536)).await.points.ids, ids(0..40_000));
    assert_says(
        &docs.query(Query { rank: Rank::from(vec![f32::NAN, 0.0]), ..top(1) }, None).await.unwrap_err(),
        &["NaN"],
    );

    let far = rig.create("far", Schema::single(field(1, Metric::Cosine))).await;
    upsert(&far, numbered(0, 1, vec![2f32.powi(127); 512])).await;
    let mean = Rank::Like(bag(json!({"ids": (0..256).collect::<Vec<_>>()})));
    assert_eq!(far.query(Query { rank: mean, ..top(1) }, None).await.unwrap().points.ids, ids([256]));

    let read = docs.get(ids([200, 1, 129]), Detail::FULL, None).await.unwrap();
    assert_eq!(read.vectors[0].matrix, matrix(2, vec![200.0, -0.0, 1.0, -0.0, 129.0, -0.0]));
}

#[tokio::test]
async fn losing_any_one_device_fails_requests_and_loses_no_point() {
    for lost in 0..2 {
        let mut rig = rig_on(several(512 << 20));
        let docs = rig.docs(1, Metric::Dot).await;
        upsert(&docs, numbered(0, 1, (0..600).map(|id| id as f32).collect())).await;
        rig.config.devices[lost].inject_fault();
        assert_refused(
            docs.query(Query { rank: Rank::from(vec![1.0]), ..top(1) }, None).await,
            Code::DeviceLost,
            &["lost"],
        );
        assert_refused(docs.get(ids(0..600), Detail::FULL, None).await, Code::DeviceLost, &[]);
        assert_refused(rig.engine.ready(), Code::DeviceLost, &[]);
        assert_refused(docs.delete(by_ids([0]), None).await, Code::DeviceLost, &[]);
        rig.config.devices = devices("cpu", 1 << 30);
        rig.restart();
        let docs = rig.engine.collection("docs").unwrap();
        assert_eq!(search(&docs, &[1.0], top(1000)).await.points.ids, ids((0..600).rev()));
    }
}
