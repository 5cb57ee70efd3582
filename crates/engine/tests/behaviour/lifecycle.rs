//! Starting, damage, a lost device and deadlines.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use truenear_core::{Code, Detail, Metric, Pool, Query, Rank, Schema, Scroll, Selector, WriteMode};
use truenear_engine::Engine;

use crate::support::*;

#[tokio::test]
async fn requests_get_starting_until_the_engine_is_loaded() {
    let rig = Rig::new();
    rig.docs(1, Metric::Dot).await;
    let engine = Engine::starting();
    assert_refused(engine.load(rig.config.clone()), Code::StorageFailed, &["another server"]);
    assert_refused(engine.ready(), Code::Starting, &["loading"]);
    assert_refused(engine.collection("docs"), Code::Starting, &[]);
    assert_refused(engine.create_collection("more", Schema::default()).await, Code::Starting, &[]);
    assert!(engine.devices().is_empty());
    drop(rig.engine);
    engine.load(rig.config.clone()).unwrap();
    engine.ready().unwrap();
    assert_eq!((engine.collections().unwrap().len(), engine.devices().len()), (1, rig.config.devices.len()));
}

#[tokio::test]
async fn collections_that_load_in_parallel_keep_their_own_points() {
    let mut rig = Rig::with(|config| config.background_maintenance = true);
    for id in 0..12 {
        let collection = rig.create(&format!("c{id}"), Schema::single(field(1, Metric::Dot))).await;
        put(&collection, &[(id, &[id as f32], "")]).await;
    }
    rig.restart();
    for id in 0..12 {
        let hits = search(&rig.engine.collection(&format!("c{id}")).unwrap(), &[1.0], top(10)).await;
        assert_eq!((hits.points.ids, hits.scores), (ids([id]), vec![id as f32]));
    }
}

/// Flips a bit of `needle` in the file that holds it.
fn damage(dir: &Path, needle: &[u8]) -> Option<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).find_map(|path| {
        if path.is_dir() {
            return damage(&path, needle);
        }
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(needle.len()).position(|window| window == needle)?;
        bytes[at] ^= 1;
        fs::write(&path, bytes).unwrap();
        Some(path)
    })
}

#[tokio::test]
async fn a_damaged_collection_names_its_file_can_be_dropped_and_leaves_the_others_up() {
    let mut rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let schema = docs.schema().clone();
    put(&docs, &[(1, &[1.0], r#"{"text":"to be damaged"}"#)]).await;
    put(&rig.create("sound", schema.clone()).await, &[(1, &[1.0], r#"{"a":1}"#)]).await;
    let file = damage(rig.dir.path(), b"to be damaged").unwrap();
    let file = file.to_str().unwrap();
    assert_refused(docs.get(ids([1]), Detail::FULL, None).await, Code::Damaged, &[file]);

    rig.restart();
    let engine = &rig.engine;
    engine.ready().unwrap();
    assert_refused(engine.collection("docs"), Code::Damaged, &[file]);
    assert_refused(engine.create_collection("docs", schema.clone()).await, Code::Damaged, &[file]);
    let listed = engine.collections().unwrap();
    let errors: Vec<_> = listed.iter().map(|info| info.error.as_ref().map(|error| error.code())).collect();
    assert_eq!(errors, [Some(Code::Damaged), None]);
    assert_eq!(payloads(&engine.collection("sound").unwrap(), [1]).await, [r#"{"a":1}"#]);
    engine.drop_collection("docs").await.unwrap();
    assert_eq!(rig.create("docs", schema).await.info().count, 0);
}

#[tokio::test]
async fn a_lost_device_drops_readiness_and_loses_no_point() {
    let mut rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(1, &[1.0], "")]).await;
    rig.config.devices[0].inject_fault();
    assert_refused(
        docs.query(Query { rank: Rank::from(vec![1.0]), ..top(1) }, None).await,
        Code::DeviceLost,
        &["lost"],
    );
    assert_refused(rig.engine.ready(), Code::DeviceLost, &[]);
    let write = docs.upsert(numbered(2, 1, vec![2.0]), WriteMode::Upsert, None);
    assert_refused(write.await, Code::DeviceLost, &[]);
    rig.config.devices = device(1 << 30);
    rig.restart();
    assert_eq!(search(&rig.engine.collection("docs").unwrap(), &[1.0], top(10)).await.points.ids, ids([1]));
}

#[tokio::test]
async fn every_request_honours_a_deadline_that_has_passed() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(1, &[1.0], "")]).await;
    let past = Some(Instant::now());
    let results = [
        docs.query(Query { rank: Rank::from(vec![1.0]), ..top(1) }, past).await.map(drop),
        docs.get(ids([1]), Detail::FULL, past).await.map(drop),
        docs.count(None, past).await.map(drop),
        docs.scroll(Scroll::default(), past).await.map(drop),
        docs.pool(Pool::default(), past).await.map(drop),
        docs.delete(Selector::All, past).await.map(drop),
    ];
    results.into_iter().for_each(|result| assert_refused(result, Code::DeadlineExceeded, &["deadline"]));
    assert_eq!(docs.info().count, 1);
}
