//! Deleted data leaves the data directory, on request or in time. These tests read the directory's bytes.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use truenear_core::{BatchBuilder, Metric, PayloadEdit, Schema, Selector, SparseField, SparseVector};
use truenear_engine::jobs::{JobInfo, JobOutput, JobState};
use truenear_engine::store::{CollectionChange, Replay, Store, StoredIndex, TrainingSet};
use truenear_engine::{Collection, Write};

use crate::ivf::{build, ending, request};
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

pub fn holds(path: &Path, secret: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), secret)),
        Err(_) => fs::read(path).unwrap().windows(secret.len()).any(|window| window == secret),
    }
}

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Gives the bytes freed.
pub fn compact(rig: &Rig, docs: &Collection) -> u64 {
    match ending(rig, &docs.compact().unwrap()).output() {
        Some(&JobOutput::Compacted { freed_bytes }) => freed_bytes,
        other => panic!("{other:?}"),
    }
}

/// `docs`, with the payload of point 1 deleted.
async fn with_a_secret(rig: &Rig) -> Collection {
    let docs = rig.docs(2, Metric::L2).await;
    put(&docs, &[(1, &[1.0, 0.0], r#"{"a":"secret"}"#), (2, &[2.0, 0.0], r#"{"a":"kept"}"#)]).await;
    docs.delete(by_ids([1]), None).await.unwrap();
    docs
}

/// Restarts as though the oldest garbage had been made at `since`, or at an unknown time.
fn restart_with(rig: &mut Rig, since: Option<SystemTime>) {
    rig.engine.shutdown();
    let store = Store::open(rig.config.fs.clone(), rig.dir.path(), &rig.config.store);
    store.unwrap().set_garbage_since(since).unwrap();
    rig.restart();
}

#[tokio::test]
async fn a_compaction_erases_every_kind_of_change_while_a_snapshot_is_being_saved() {
    let mut rig = Rig::new();
    let sparse = [("words".into(), SparseField::default())].into();
    let docs = rig.create("docs", Schema { sparse, ..Schema::single(field(2, Metric::L2)) }).await;
    let terms = |n: u32| SparseVector::new(&[0xABCD_0000 + n], &[0.123]).unwrap();
    let vector = |n: u32| [1234.5 + n as f32, -6.789];
    let names = ["deleted-id", "overwritten", "unset", "new vector", "no vectors"];
    let mut batch = BatchBuilder::new("docs", docs.schema());
    for (name, n) in names.into_iter().zip(0..) {
        batch.push(name.into(), format!(r#"{{"a":"text {n}"}}"#).as_bytes(), [("", &vector(n)[..])]).unwrap();
        batch.push_sparse("words", terms(n)).unwrap();
    }
    upsert(&docs, batch.finish()).await;
    docs.update_settings(|_| Ok::<_, truenear_engine::EngineError>("old settings".into())).await.unwrap();
    let dropped = rig.create("dropped-name", Schema::single(field(2, Metric::L2))).await;
    put(&dropped, &[(1, &[0.0, 0.0], r#"{"a":"dropped text"}"#)]).await;
    let snapshots = [docs.snapshot().unwrap(), dropped.snapshot().unwrap()];

    let named = |name: &str| Selector::Ids([truenear_core::PointId::from(name)].into_iter().collect());
    let bare = |name: &str| {
        let mut batch = BatchBuilder::new("docs", docs.schema());
        batch.push(name.into(), b"", [("", &[0.0, 0.0][..])]).unwrap();
        batch.finish()
    };
    docs.delete(named("deleted-id"), None).await.unwrap();
    upsert(&docs, bare("overwritten")).await;
    docs.edit_payloads(named("unset"), PayloadEdit::new(None, Some(vec!["a".into()])).unwrap(), None)
        .await
        .unwrap();
    docs.update_vectors(bare("new vector"), None).await.unwrap();
    docs.write(Write::DeleteVectors(named("no vectors"), vec![String::new(), "words".into()]), None)
        .await
        .unwrap();
    rig.engine.drop_collection("dropped-name").await.unwrap();
    let mut secrets = ["deleted-id", "text 0", "text 1", "text 2", "dropped text"].map(Vec::from).to_vec();
    secrets.extend([0, 1, 3, 4].map(|n| bytes_of(&vector(n))));
    secrets.extend([0, 1, 4].map(|n| terms(n).stored().to_vec()));
    assert!(secrets.iter().all(|secret| holds(rig.dir.path(), secret)));
    docs.update_settings(|_| Ok::<_, truenear_engine::EngineError>("new".into())).await.unwrap();
    secrets.extend(["old settings", "dropped-name"].map(Vec::from));

    assert!(compact(&rig, &docs) > 0);
    secrets.iter().for_each(|secret| assert!(!holds(rig.dir.path(), secret), "{}", secret.escape_ascii()));
    for kept in [b"text 3", &bytes_of(&vector(2))[..], terms(3).stored()] {
        assert!(holds(rig.dir.path(), kept));
    }
    // The age is reset by the next erasure pass.
    rig.engine.maintain().unwrap();
    assert_eq!((rig.engine.stats().unwrap().garbage_age.as_secs(), compact(&rig, &docs)), (0, 0));
    for (snapshot, count) in snapshots.into_iter().zip([5, 1]) {
        let mut file = Vec::new();
        snapshot.write_to(&mut file).unwrap();
        assert_eq!(rig.engine.restore(&count.to_string(), &file[..]).unwrap().count, count);
    }
    rig.restart();
    assert_eq!(rig.engine.describe("docs").unwrap().count, 4);
}

#[tokio::test]
async fn garbage_keeps_its_age_over_restarts_and_goes_at_half_the_time_allowed() {
    let mut rig = Rig::new();
    with_a_secret(&rig).await;
    let maintained = |rig: &Rig| {
        rig.engine.maintain().unwrap();
        (holds(rig.dir.path(), b"secret"), rig.engine.stats().unwrap().garbage_age.as_secs() / 3600)
    };
    assert_eq!(maintained(&rig), (true, 0));
    rig.restart();
    assert_eq!(maintained(&rig), (true, 0));
    restart_with(&mut rig, Some(SystemTime::now() - 11 * HOUR));
    for _ in 0..2 {
        put(&rig.engine.collection("docs").unwrap(), &[(3, &[3.0, 0.0], "")]).await;
        assert_eq!(maintained(&rig), (true, 11));
        rig.restart();
    }
    restart_with(&mut rig, Some(SystemTime::now() - 12 * HOUR));
    assert_eq!(maintained(&rig), (false, 0));
    assert!(!rig.dir.path().join("garbage-since").exists());
}

#[tokio::test]
async fn garbage_of_unknown_age_or_from_the_future_goes_at_once() {
    for since in [None, Some(SystemTime::now() + 1000 * HOUR)] {
        let mut rig = Rig::new();
        with_a_secret(&rig).await;
        restart_with(&mut rig, since);
        rig.engine.maintain().unwrap();
        assert!(!holds(rig.dir.path(), b"secret") && holds(rig.dir.path(), b"kept"));
    }
}

#[tokio::test]
async fn the_garbage_of_a_damaged_collection_goes_on_ageing() {
    let mut rig = Rig::new();
    with_a_secret(&rig).await;
    fs::write(rig.dir.path().join("collections/00000001/manifest"), "").unwrap();
    restart_with(&mut rig, Some(SystemTime::now() - 30 * HOUR));
    rig.engine.maintain().unwrap();
    let stats = rig.engine.stats().unwrap();
    assert!(stats.garbage_age > stats.erase_after);
}

#[tokio::test]
async fn an_index_is_trained_again_only_if_one_of_its_vectors_has_gone() {
    const OUTLIER: [f32; 2] = [987654.3, -123456.7];
    let mut rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    put(&docs, &[(0, &OUTLIER, "")]).await;
    upsert(&docs, numbered(1, 2, vec![1.0, 0.0, 2.0, 0.0, 3.0, 0.0])).await;
    build(&rig, &docs, 3);
    let path = rig.dir.path().join("collections/00000001/index-0");
    let built = fs::read(&path).unwrap();
    assert!(holds(&path, &bytes_of(&OUTLIER)), "a list of one vector has it for its centroid");

    upsert(&docs, numbered(10, 2, vec![4.0, 0.0, 5.0, 0.0])).await;
    docs.delete(by_ids([10]), None).await.unwrap();
    docs.edit_payloads(by_ids([1]), set(r#"{"a":1}"#), None).await.unwrap();
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    compact(&rig, &docs);
    assert_eq!(fs::read(&path).unwrap(), built);

    docs.delete(by_ids([0]), None).await.unwrap();
    compact(&rig, &docs);
    assert!(!holds(rig.dir.path(), &bytes_of(&OUTLIER)));
    assert_eq!(docs.info().indexes[0].lists, 3);
    let probing = || truenear_core::Query { probes: Some(3), ..top(1) };
    assert_eq!(search(&docs, &[9.0, 0.0], probing()).await.points.ids, ids([11]));

    docs.delete(by_ids(0..20), None).await.unwrap();
    compact(&rig, &docs);
    assert!(!holds(rig.dir.path(), &bytes_of(&[1.0, 0.0])));
    put(&docs, &[(7, &[7.0, 0.0], "")]).await;
    assert_eq!(search(&docs, &[9.0, 0.0], probing()).await.points.ids, ids([7]));
}

#[tokio::test]
async fn a_build_that_began_before_a_delete_cannot_store_the_vector_after_a_compaction() {
    const OUTLIER: [f32; 2] = [987654.3, -123456.7];
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    put(&docs, &[(0, &OUTLIER, "")]).await;
    upsert(&docs, numbered(1, 2, (0..8000).map(|n| n as f32).collect())).await;
    let building = docs.build_index(&request(4001)).unwrap();
    while rig.engine.job(&building.id).unwrap().progress == 0.0 {
        std::thread::yield_now();
    }
    docs.delete(by_ids([0]), None).await.unwrap();
    compact(&rig, &docs);
    assert!(matches!(ending(&rig, &building), JobState::Done(_)));
    assert!(!holds(rig.dir.path(), &bytes_of(&OUTLIER)));
}

/// Gives `docs` a change as a cluster's log would.
fn replay(rig: &Rig, change: CollectionChange) {
    rig.engine.replica().unwrap().change_collection("docs", change).unwrap();
}

fn set_index(centroids: &[f32], trained_on: Option<TrainingSet>) -> CollectionChange {
    let index = StoredIndex { centroids: centroids.to_vec(), recall: Vec::new(), trained_on };
    CollectionChange::SetIndex { field: String::new(), index }
}

/// `docs` with 4,000 points, and a compaction that has begun to train its index again.
async fn while_retraining(rig: &Rig) -> (Collection, JobInfo) {
    let (docs, values) = (rig.docs(2, Metric::L2).await, Vec::from_iter((0..8000).map(|n| n as f32)));
    upsert(&docs, numbered(0, 2, values.clone())).await;
    replay(rig, set_index(&values[..2000], None));
    let job = docs.compact().unwrap();
    while rig.engine.job(&job.id).is_ok_and(|it| it.progress <= 0.5 && matches!(it.state, JobState::Running))
    {
        std::thread::yield_now();
    }
    (docs, job)
}

#[tokio::test]
async fn a_replica_erases_a_deleted_vector_that_comes_back_in_its_leaders_index() {
    const OUTLIER: [f32; 2] = [987654.3, -123456.7];
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    let sequence = put(&docs, &[(0, &OUTLIER, ""), (1, &[1.0, 0.0], "")]).await.sequence;
    docs.delete(by_ids([0]), None).await.unwrap();
    compact(&rig, &docs);
    replay(&rig, set_index(&OUTLIER, Some(TrainingSet { sequence, rows: 2 })));
    assert!(holds(rig.dir.path(), &bytes_of(&OUTLIER)));
    rig.engine.maintain().unwrap();
    assert!(!holds(rig.dir.path(), &bytes_of(&OUTLIER)));
    assert_eq!(rig.engine.stats().unwrap().garbage_age, Duration::ZERO);
}

#[tokio::test]
async fn an_index_that_reaches_a_replica_during_an_erasure_stays_and_is_erased_in_turn() {
    const GONE: [f32; 4] = [987654.3, -123456.7, 55555.5, 44444.4];
    let rig = Rig::new();
    let (docs, job) = while_retraining(&rig).await;
    replay(&rig, set_index(&GONE, None));
    assert!(matches!(ending(&rig, &job), JobState::Done(_)));
    rig.engine.maintain().unwrap();
    assert_eq!(docs.info().indexes[0].lists, 2);
    assert!(!holds(rig.dir.path(), &bytes_of(&GONE)));
}

#[tokio::test]
async fn a_replica_that_is_asked_to_erase_during_an_erasure_does_so_again() {
    let rig = Rig::new();
    let (docs, job) = while_retraining(&rig).await;
    put(&docs, &[(5000, &[1.0, 0.0], r#"{"a":"secret"}"#)]).await;
    docs.delete(by_ids([5000]), None).await.unwrap();
    replay(&rig, CollectionChange::Erase);
    assert!(matches!(ending(&rig, &job), JobState::Done(_)));
    rig.engine.maintain().unwrap();
    assert!(!holds(rig.dir.path(), b"secret"));
}
