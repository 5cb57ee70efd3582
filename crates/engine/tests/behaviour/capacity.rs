//! Memory and disk: what they hold, what happens when they fill, and what deletes give back.

use std::time::{Duration, Instant};

use truenear_core::{Code, Metric, PointBatch, PointId, Schema, Selector, WriteMode};
use truenear_engine::Collection;

use crate::support::*;

/// Writes `rows` points at a time until a write is refused, and returns how many were stored.
async fn fill(docs: &Collection, dimension: u32, rows: u64, code: Code) -> u64 {
    let values = vec![1.0; (rows * u64::from(dimension)) as usize];
    for stored in (0..1000).map(|batch| batch * rows) {
        let written = docs.upsert(numbered(stored, dimension, values.clone()), WriteMode::Insert, None).await;
        if written.is_err() {
            assert_refused(written, code, &["no room"]);
            return stored;
        }
    }
    panic!("the budget was never reached");
}

/// Fills a budget, and shows that deleting a share of the points lets the very next write in.
async fn writes_resume_after_deletes(
    mut rig: Rig,
    dimension: u32,
    rows: u64,
    deleted_share: u64,
    code: Code,
) {
    let docs = rig.docs(dimension, Metric::Dot).await;
    let stored = fill(&docs, dimension, rows, code).await;
    assert_eq!(docs.info().count, stored);
    let query = vec![1.0; dimension as usize];
    assert_eq!(search(&docs, &query, top(2)).await.points.ids, ids([0, 1]));

    let deleted = docs.delete(by_ids((0..stored).step_by(deleted_share as usize)), None).await.unwrap().count;
    assert_eq!(deleted, stored.div_ceil(deleted_share));
    let best = upsert(&docs, numbered(stored, dimension, vec![2.0; (rows * u64::from(dimension)) as usize]));
    assert_eq!(best.await.count, rows);
    drop(docs);
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(docs.info().count, stored - deleted + rows);
    assert_eq!(search(&docs, &query, top(1)).await.points.ids, ids([stored]));
}

#[tokio::test]
async fn a_full_device_refuses_writes_whole_until_deletes_make_room() {
    // A GPU keeps part of its budget for scratch space, so it needs a larger one.
    let on_cpu = device(1 << 30).iter().all(|device| device.info().id.to_string() == "cpu");
    let (budget, rows) = if on_cpu { (8 << 20, 256) } else { (256 << 20, 4096) };
    let rig = Rig::with(|config| {
        config.devices = device(budget);
        config.store.chunk_bytes = 8 << 20;
    });
    // Too few dead rows for ordinary compaction to want them.
    writes_resume_after_deletes(rig, 256, rows, 6, Code::MemoryFull).await;
}

#[tokio::test]
async fn a_full_disk_refuses_writes_whole_until_deletes_make_room() {
    let rig = Rig::with(|config| {
        config.store.disk_bytes_max = Some(2 << 20);
        config.background_maintenance = true;
    });
    writes_resume_after_deletes(rig, 64, 256, 4, Code::DiskFull).await;
}

#[tokio::test]
async fn a_large_write_that_the_disk_refuses_leaves_no_row_on_the_device() {
    let rig = Rig::with(|config| config.store.disk_bytes_max = Some(1 << 20));
    let docs = rig.docs(256, Metric::Dot).await;
    upsert(&docs, numbered(0, 256, vec![1.0; 256])).await;
    let before = rig.row_bytes();
    let refused = docs.upsert(numbered(0, 256, vec![2.0; 256 * 2048]), WriteMode::Upsert, None).await;
    assert_refused(refused, Code::DiskFull, &[]);
    assert_eq!(search(&docs, &[1.0; 256], top(10)).await.scores, [256.0]);
    rig.engine.maintain().unwrap();
    assert_eq!(rig.row_bytes(), before);
    upsert(&docs, numbered(1, 256, vec![3.0; 256])).await;
    assert_eq!(search(&docs, &[1.0; 256], top(10)).await.points.ids, ids([1, 0]));
}

#[tokio::test]
async fn background_compaction_gives_back_disk_device_and_host_memory() {
    let rig = Rig::with(|config| config.background_maintenance = true);
    let docs = rig.docs(8, Metric::L2).await;
    let usage = || [docs.info().disk_bytes, docs.info().host_bytes, rig.row_bytes()];
    for round in 0..3 {
        let first = round * 1_000_000;
        upsert(&docs, numbered(first, 8, (0..8 * 20_000).map(|at| (at / 8) as f32).collect())).await;
        let full = usage();
        docs.delete(by_ids(first..first + 19_990), None).await.unwrap();
        let patience = Instant::now() + Duration::from_secs(120);
        while usage().iter().zip(full).any(|(&now, full)| now > full / 8) {
            assert!(Instant::now() < patience, "{:?} are still held of {full:?}", usage());
            std::thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(search(&docs, &[0.0; 8], top(20)).await.points.ids, ids(first + 19_990..first + 20_000));
        assert_eq!(docs.delete(Selector::All, None).await.unwrap().count, 10);
    }
}

#[tokio::test]
async fn the_tables_take_under_100_bytes_a_point_however_integer_ids_are_spread() {
    const POINTS: u64 = 30_000;
    let rig = Rig::new();
    for (name, stride, bytes_max) in [("counted", 1, 40), ("scattered", 0x9e37_79b9_7f4a_7c15, 90)] {
        let collection = rig.create(name, Schema::single(field(1, Metric::Dot))).await;
        let ids = (0..POINTS).map(|at| PointId::Int(at.wrapping_mul(stride))).collect();
        upsert(&collection, PointBatch { ids, ..numbered(0, 1, vec![1.0; POINTS as usize]) }).await;
        let bytes = collection.info().host_bytes / POINTS;
        assert!((32..=bytes_max).contains(&bytes), "{name} ids take {bytes} bytes a point");
    }
}

/// A rig on the CPU, whose budget is all for rows.
fn small_rig(budget: u64) -> Rig {
    Rig::with(|config| config.devices = devices("cpu", budget))
}

#[tokio::test]
async fn what_fitted_a_budget_fits_it_after_a_restart() {
    let (mut rig, mut counts) = (small_rig(4 << 20), Vec::new());
    loop {
        let docs = rig.create(&counts.len().to_string(), Schema::single(field(128, Metric::Dot))).await;
        if docs.upsert(numbered(0, 128, vec![1.0; 64 * 128]), WriteMode::Upsert, None).await.is_err() {
            break;
        }
        // Thirty-three rows round up to 64, and compaction packs them into 48.
        docs.delete(by_ids(0..31), None).await.unwrap();
        rig.engine.maintain().unwrap();
        counts.push(docs.info().count);
    }
    rig.restart();
    for (name, count) in counts.into_iter().enumerate() {
        assert_eq!(rig.engine.collection(&name.to_string()).unwrap().info().count, count);
    }
}

#[tokio::test]
async fn a_refused_write_to_several_fields_keeps_no_memory() {
    let rig = small_rig(4 << 20);
    let docs =
        rig.create("docs", schema(&[("a", field(1, Metric::Dot)), ("b", field(1, Metric::Dot))])).await;
    let mut batch = numbered(0, 1, vec![1.0; 40_000]);
    batch.vectors.push(batch.vectors[0].clone());
    (batch.vectors[0].field, batch.vectors[1].field) = ("a".into(), "b".into());
    assert_refused(docs.upsert(batch, WriteMode::Upsert, None).await, Code::MemoryFull, &["no room"]);
    assert_eq!(rig.row_bytes(), 0);
}

#[tokio::test]
async fn a_full_device_has_room_to_compact_its_widest_segment() {
    let rig = small_rig(32 << 20);
    let wide = rig.create("wide", Schema::single(field(16_384, Metric::Dot))).await;
    upsert(&wide, numbered(0, 16_384, vec![1.0; 128 * 16_384])).await;
    let docs = rig.docs(256, Metric::Dot).await;
    let stored = fill(&docs, 256, 1024, Code::MemoryFull).await;
    wide.delete(by_ids(0..64), None).await.unwrap();
    assert_eq!(upsert(&docs, numbered(stored, 256, vec![1.0; 1024 * 256])).await.count, 1024);
}
