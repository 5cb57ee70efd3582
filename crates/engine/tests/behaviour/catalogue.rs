//! Collections, aliases and snapshots.

use truenear_core::{Code, Detail, Metric, Schema, Selector};

use crate::support::*;

#[tokio::test]
async fn the_same_definition_again_is_fine_and_another_is_a_conflict() {
    let rig = Rig::new();
    put(&rig.docs(2, Metric::Dot).await, &[(1, &[1.0, 2.0], "")]).await;
    let create =
        |dimension| rig.engine.create_collection("docs", Schema::single(field(dimension, Metric::Dot)));
    assert_eq!(create(2).await.unwrap().count, 1);
    assert_refused(create(3).await, Code::CollectionExists, &["`docs`", "already exists"]);
}

#[tokio::test]
async fn bad_definitions_create_nothing() {
    let rig = Rig::new();
    let create =
        |name, dimension| rig.engine.create_collection(name, Schema::single(field(dimension, Metric::L2)));
    assert_refused(create("a/b", 2).await, Code::InvalidName, &["`a/b`", "'/'"]);
    assert_refused(create("docs", 16_385).await, Code::LimitExceeded, &["16385", "16384"]);
    assert_refused(create("docs", 0).await, Code::InvalidRequest, &["dimension 0"]);
    assert!(rig.engine.collections().unwrap().is_empty());
}

#[tokio::test]
async fn names_that_are_no_safe_path_survive_a_restart() {
    let mut rig = Rig::new();
    let long = "é".repeat(127);
    let names = ["...", "Docs", "a\\b :*?", "docs", &long];
    for name in names {
        rig.create(name, Schema::default()).await;
    }
    rig.restart();
    assert_eq!(rig.engine.collections().unwrap().iter().map(|info| &info.name).collect::<Vec<_>>(), names);
}

#[tokio::test]
async fn a_drop_frees_the_name_and_the_memory_even_while_a_handle_is_held() {
    let rig = Rig::new();
    let old = rig.docs(2, Metric::Dot).await;
    put(&old, &[(1, &[1.0, 2.0], "")]).await;
    assert!(rig.row_bytes() > 0);
    assert_eq!(rig.engine.drop_collection("docs").await.unwrap().count, 1);
    assert_eq!(rig.row_bytes(), 0);
    assert_refused(rig.engine.drop_collection("docs").await, Code::CollectionNotFound, &["`docs`"]);
    assert_eq!(rig.docs(3, Metric::L2).await.info().count, 0);
    assert_refused(old.get(ids([1]), Detail::FULL, None).await, Code::CollectionNotFound, &["`docs`"]);
    assert_refused(old.delete(Selector::All, None).await, Code::CollectionNotFound, &["`docs`"]);
}

#[tokio::test]
async fn an_alias_serves_as_a_name_except_to_drop() {
    let mut rig = Rig::new();
    for name in ["old", "new"] {
        rig.create(name, Schema::default()).await;
    }
    rig.engine.set_alias("live", "old").await.unwrap();
    assert_eq!(rig.engine.collection("live").unwrap().name(), "old");
    rig.engine.set_alias("live", "new").await.unwrap();
    rig.engine.set_alias("spare", "live").await.unwrap();
    rig.restart();
    let engine = &rig.engine;
    assert_eq!(engine.describe("live").unwrap().name, "new");
    assert_refused(engine.drop_collection("live").await, Code::InvalidRequest, &["`live`", "`new`"]);
    assert_refused(engine.set_alias("old", "new").await, Code::CollectionExists, &["`old`"]);
    assert_refused(engine.set_alias("x", "absent").await, Code::CollectionNotFound, &["`absent`"]);
    assert_refused(engine.set_alias("..", "new").await, Code::InvalidName, &["alias"]);
    assert_eq!(engine.remove_alias("spare").await.unwrap(), "new");
    assert_refused(engine.remove_alias("spare").await, Code::AliasNotFound, &["`spare`"]);
    engine.drop_collection("new").await.unwrap();
    assert_refused(engine.alias("live"), Code::AliasNotFound, &["`live`"]);
    rig.restart();
    assert!(rig.engine.aliases().unwrap().is_empty());
}

#[tokio::test]
async fn a_snapshot_holds_its_moment_and_a_damaged_one_is_refused_whole() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let written = put(&docs, &[(2, &[1.0], r#"{"a":1}"#), (1, &[1.0], "")]).await;
    let snapshot = docs.snapshot().unwrap();
    docs.delete(Selector::All, None).await.unwrap();
    rig.engine.maintain().unwrap();
    assert_eq!(snapshot.sequence(), written.sequence);
    let mut file = Vec::new();
    snapshot.write_to(&mut file).unwrap();

    assert_refused(rig.engine.restore("docs", &file[..]), Code::CollectionExists, &["`docs`"]);
    assert_refused(rig.engine.restore("copy", &file[..file.len() - 1]), Code::InvalidSnapshot, &[]);
    assert_refused(rig.engine.collection("copy"), Code::CollectionNotFound, &["`copy`"]);
    assert_eq!(rig.engine.restore("copy", &file[..]).unwrap().count, 2);
    let copy = rig.engine.collection("copy").unwrap();
    assert_eq!(payloads(&copy, [1, 2]).await, ["{}", r#"{"a":1}"#]);
    assert_eq!(put(&copy, &[(0, &[1.0], "")]).await.sequence, written.sequence + 1);
    assert_eq!(search(&copy, &[1.0], top(10)).await.points.ids, ids([2, 1, 0]));
}
