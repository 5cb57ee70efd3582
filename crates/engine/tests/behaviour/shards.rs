//! Sharded collections where timing, memory or a refusal matters. `ranking/shards.rs` has the random histories.

use std::pin::pin;
use std::task::{Context, Waker};

use serde_json::json;
use truenear_core::{Code, Detail, Metric, Query, Rank, Schema, Selector, WriteMode};
use truenear_engine::access::Caller;
use truenear_engine::{Collection, Sharding, Write};

use crate::cluster::Cluster;
use crate::support::*;

fn sharding(shards: u32, replicas: u32) -> Sharding {
    Sharding { shards: Some(shards), replicas: Some(replicas) }
}

async fn create(cluster: &Cluster, dimension: u32, sharding: Sharding) -> Collection {
    let schema = Schema::single(field(dimension, Metric::Dot));
    cluster.engine(0).create_sharded_collection("docs", schema, sharding).await.unwrap();
    cluster.docs(0)
}

/// Points that all tie, of tenants `a` and `b` in turn, written from the highest id down.
async fn put_ties(docs: &Collection, count: u64) {
    let point = |id: u64| (id, &[1.0][..], [r#"{"t":"a"}"#, r#"{"t":"b"}"#][id as usize % 2]);
    put(docs, &Vec::from_iter((0..count).rev().map(point))).await;
}

fn nearest(options: Query) -> Query {
    Query { rank: Rank::from(vec![1.0]), ..options }
}

#[tokio::test]
async fn a_request_reads_every_shard_at_its_own_sequence() {
    let cluster = Cluster::new(3, 1 << 30);
    let docs = create(&cluster, 1, sharding(3, 1)).await;
    put_ties(&docs, 60).await;
    let named = filter(json!({"must": [{"has_id": Vec::from_iter(10..50)}]}));
    let query = nearest(Query { filter: Some(named), exclude: ids(30..40), with_vector: true, ..top(100) });
    let reader = cluster.docs(1);
    let before = reader.query(query.clone(), None).await.unwrap();
    assert_eq!(before.scores.len(), 30);

    let (mut pinned, asked) = (pin!(reader.query(query.clone(), None)), cluster.questions());
    assert!(pinned.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(cluster.questions(), asked);
    // The same ids come back under other labels, with other vectors.
    docs.delete(Selector::All, None).await.unwrap();
    upsert(&docs, numbered(5, 1, vec![2.0; 40])).await;
    assert_eq!(cluster.docs(1).query(query, None).await.unwrap().scores, [2.0; 25]);
    assert_eq!(pinned.await.unwrap(), before);
}

#[tokio::test]
async fn a_shard_with_no_live_copy_is_named_until_another_node_has_loaded_it() {
    let cluster = Cluster::new(3, 1 << 30);
    let docs = create(&cluster, 1, sharding(3, 1)).await;
    put_ties(&docs, 60).await;
    let before = docs.query(nearest(top(100)), None).await.unwrap();
    assert!(before.points.ids.iter().eq(ids((0..60).rev()).iter()));

    cluster.set_silent(&[2]);
    let phrases = ["shards [2] of", "docs", "2: it does not answer"];
    assert_refused(docs.query(nearest(top(1)), None).await, Code::ReplicaBehind, &phrases);
    assert_refused(docs.get(ids(0..60), Detail::FULL, None).await, Code::ReplicaBehind, &phrases);
    assert_eq!(docs.count(Some(matching("t", "a")), None).await.unwrap(), 30);
    put_ties(&docs, 60).await;

    cluster.set_members(&[0, 1]);
    cluster.place().await;
    assert_refused(docs.query(nearest(top(1)), None).await, Code::ReplicaBehind, &["shards [2] of"]);
    cluster.settle().await;
    assert_eq!(docs.query(nearest(top(100)), None).await.unwrap(), before);
}

#[tokio::test]
async fn a_slow_copy_is_passed_over_and_then_asked_last() {
    let cluster = Cluster::new(4, 1 << 30);
    let docs = create(&cluster, 1, sharding(8, 2)).await;
    put_ties(&docs, 60).await;
    let before = docs.query(nearest(top(100)), None).await.unwrap();
    let mut counts = Vec::new();
    for frozen in 1..4 {
        cluster.set_frozen(&[frozen]);
        for _ in 0..2 {
            let asked = cluster.questions();
            assert_eq!(docs.query(nearest(top(100)), None).await.unwrap(), before);
            counts.push(cluster.questions() - asked);
        }
    }
    assert!(counts.chunks(2).any(|pair| pair[1] < pair[0]), "{counts:?}");
}

#[tokio::test]
async fn shards_follow_memory_and_leave_a_node_that_drains() {
    let mut cluster = Cluster::new(2, 1 << 28);
    cluster.add(1 << 29);
    let docs = create(&cluster, 1, sharding(8, 1)).await;
    put_ties(&docs, 600).await;
    let before = docs.query(nearest(top(100)), None).await.unwrap();
    let held = async || {
        cluster.settle().await;
        let shards = cluster.docs(1).shards().await.unwrap();
        assert!(shards.iter().all(|shard| shard.loaded == shard.nodes), "{shards:?}");
        assert_eq!(docs.query(nearest(top(100)), None).await.unwrap(), before);
        [0, 1, 2].map(|node| {
            let own = shards.iter().filter(|shard| shard.nodes == [node.to_string()]);
            assert_eq!(own.clone().map(|shard| shard.points).sum::<u64>(), cluster.rows(node));
            own.count()
        })
    };
    assert_eq!(held().await, [2, 2, 4]);
    cluster.engine(1).drain("2", true).await.unwrap();
    assert_eq!(held().await, [4, 4, 0]);
    cluster.engine(1).drain("1", true).await.unwrap();
    assert_eq!(held().await, [8, 0, 0]);
    assert_refused(cluster.engine(1).drain("0", true).await, Code::InvalidRequest, &["no other node"]);
    assert_refused(cluster.engine(1).drain("7", true).await, Code::InvalidRequest, &["not one of the nodes"]);
    cluster.engine(0).drain("2", false).await.unwrap();
    assert_eq!(held().await, [3, 0, 5]);
}

#[tokio::test]
async fn a_nodes_disk_has_only_its_own_vectors_and_its_snapshot_has_all() {
    let mut cluster = Cluster::new(3, 1 << 30);
    let docs = create(&cluster, 256, sharding(12, 1)).await;
    let values = Vec::from_iter((0..256 * 3000).map(|at| (at % 1009) as f32));
    upsert(&docs, numbered(0, 256, values.clone())).await;
    let assert_shares = |cluster: &Cluster| {
        for node in 0..cluster.nodes.len() {
            cluster.engine(node).maintain().unwrap();
            let (own, disk) = (cluster.rows(node) * 1024, cluster.docs(node).info().disk_bytes);
            let share = size_of_val(&values[..]) as f64 / cluster.nodes.len() as f64;
            assert!((own as f64) < 1.2 * share && (own..own + 3000 * 16).contains(&disk), "{own} in {disk}");
        }
    };
    assert_shares(&cluster);
    cluster.add(1 << 30);
    cluster.settle().await;
    assert_shares(&cluster);

    // A snapshot reads every shard as of its beginning.
    let (snapshot, mut file) = (cluster.docs(3).snapshot().unwrap(), Vec::new());
    let before = docs.get(ids(0..3000), Detail::FULL, None).await.unwrap();
    docs.delete(Selector::All, None).await.unwrap();
    upsert(&docs, numbered(0, 256, vec![1.0; 256 * 100])).await;
    assert_eq!(cluster.docs(3).info().count, 100);
    snapshot.write_to(&mut file).unwrap();
    cluster.set_silent(&[1]);
    let error = cluster.docs(3).snapshot().unwrap().write_to(Vec::new()).unwrap_err();
    assert!(error.code() == Code::ReplicaBehind && error.to_string().contains("shards ["), "{error}");
    cluster.set_silent(&[]);

    cluster.engine(0).drop_collection("docs").await.unwrap();
    cluster.engine(0).restore("docs", &file[..]).unwrap();
    assert_shares(&cluster);
    assert!(cluster.docs(2).get(ids(0..3000), Detail::FULL, None).await.unwrap() == before);
}

#[tokio::test]
async fn a_tenant_finds_its_own_points_in_every_shard_and_no_others() {
    let cluster = Cluster::new(3, 1 << 30);
    put_ties(&create(&cluster, 1, sharding(6, 2)).await, 60).await;
    let access = json!([{"collection": "docs", "access": "r", "payload": {"t": "a"}}]);
    let tenant = cluster.engine(1).acting_for(Caller::new("a", serde_json::from_value(access).unwrap()));
    let docs = tenant.collection("docs").unwrap();
    let low = filter(json!({"must": [{"has_id": Vec::from_iter(0..40)}]}));
    for (filter, end) in [(None, 60), (Some(low), 40)] {
        let found = docs.query(nearest(Query { filter, ..top(100) }), None).await.unwrap();
        assert!(found.points.ids.iter().eq(ids((0..end).rev().filter(|id| id % 2 == 0)).iter()));
    }
    assert_eq!(docs.info().layout, None);
    assert_refused(docs.change_sharding(sharding(2, 1)).await, Code::Forbidden, &[]);
}

#[tokio::test]
async fn a_follower_with_no_room_refuses_writes_or_else_drops_its_shards_and_goes_on() {
    let mut cluster = Cluster::new(1, 1 << 30);
    let small = cluster.add(1 << 20);
    let docs = create(&cluster, 64, sharding(2, 2)).await;
    upsert(&docs, numbered(0, 64, vec![1.0; 64 * 100])).await;
    assert_eq!(cluster.rows(small), 100);
    let many = || numbered(100, 64, vec![2.0; 64 * 8000]);
    assert_refused(docs.upsert(many(), WriteMode::Upsert, None).await, Code::MemoryFull, &["node 1", "docs"]);
    // The leader cannot tell while the node is out of touch.
    cluster.set_silent(&[small]);
    cluster.place().await;
    upsert(&docs, many()).await;
    cluster.set_silent(&[]);
    for _ in 0..2 {
        assert_eq!((cluster.rows(small), cluster.docs(small).info().count), (0, 8100));
        assert_eq!(search(&cluster.docs(small), &[1.0; 64], top(2)).await.points.ids.at(1), 101.into());
        cluster.restart(small);
    }
    docs.delete(by_ids(100..8100), None).await.unwrap();
    cluster.settle().await;
    assert_eq!(cluster.rows(small), 100);
}

#[tokio::test]
async fn a_write_that_another_node_has_no_room_for_refuses_no_other_of_its_group() {
    let mut cluster = Cluster::new(1, 1 << 30);
    cluster.add(1 << 20);
    let docs = create(&cluster, 64, sharding(2, 2)).await;
    upsert(&docs, numbered(0, 64, vec![1.0; 64 * 100])).await;
    let (many, mut queued) = (numbered(100, 64, vec![2.0; 64 * 8000]), Vec::new());
    for id in 0..10 {
        let upsert =
            docs.queue_writes(vec![Write::Upsert(many.clone(), WriteMode::Upsert)], None, None).await;
        let delete = docs.queue_writes(vec![Write::Delete(by_ids([id]))], None, None).await;
        queued.push((upsert.unwrap(), delete.unwrap()));
    }
    for (upsert, delete) in queued {
        assert_refused(upsert.await, Code::MemoryFull, &["node 1"]);
        assert_eq!(delete.await.unwrap()[0].count, 1);
    }
}

/// A shard for each node. Its 8,400 points take two thirds of one, so they do not fit beside what a node has.
async fn crowded(nodes: u32, replicas: u32) -> Cluster {
    let cluster = Cluster::new(nodes as usize, 1 << 24);
    let docs = create(&cluster, 256, sharding(nodes, replicas)).await;
    for first in (0..8400).step_by(1200) {
        upsert(&docs, numbered(first, 256, vec![1.0; 256 * 1200])).await;
    }
    cluster
}

#[tokio::test]
async fn nodes_make_way_in_turn_for_the_shards_of_one_that_drains() {
    let mut cluster = crowded(3, 2).await;
    cluster.engine(0).drain("2", true).await.unwrap();
    cluster.settle().await;
    assert!(cluster.rows(0) == 0 && cluster.rows(1) > 0);
    // A restart ends the rest that follows each attempt.
    for node in [0, 1, 1] {
        assert_eq!(search(&cluster.docs(2), &[1.0; 256], top(1)).await.points.ids.at(0), 0.into());
        cluster.restart(node);
        cluster.settle().await;
    }
    assert_eq!([0, 1, 2].map(|node| cluster.rows(node)), [8400, 8400, 0]);
}

#[tokio::test]
async fn a_node_makes_way_for_a_shard_that_no_other_holds() {
    let mut cluster = crowded(2, 1).await;
    let own = cluster.rows(0);
    cluster.engine(0).drain("1", true).await.unwrap();
    cluster.settle().await;
    assert_eq!(cluster.rows(0), own, "searches work while the other node holds its shard");

    // A restart ends the rest that follows each attempt.
    cluster.set_members(&[0]);
    for expected in [0, 8400] {
        cluster.restart(0);
        cluster.settle().await;
        assert_eq!(cluster.rows(0), expected);
    }
    assert_eq!(search(&cluster.docs(0), &[1.0; 256], top(1)).await.points.ids.at(0), 0.into());
}

#[tokio::test]
async fn saved_snapshots_outlast_a_move() {
    let cluster = Cluster::new(2, 1 << 30);
    put_ties(&create(&cluster, 1, sharding(2, 1)).await, 60).await;
    let saved = [Some("docs"), None].map(|name| cluster.engine(0).saved_snapshots(name).unwrap());
    for saved in &saved {
        saved.save().unwrap();
    }
    for (drain, rows) in [(true, 60..61), (false, 1..60)] {
        cluster.engine(0).drain("1", drain).await.unwrap();
        cluster.settle().await;
        assert!(rows.contains(&cluster.rows(0)));
        assert_eq!(saved.each_ref().map(|saved| saved.list().unwrap().len()), [1, 1]);
    }
}

#[tokio::test]
async fn what_a_sharded_collection_cannot_do_is_refused_by_name() {
    let (cluster, lone) = (Cluster::new(2, 1 << 30), Rig::new());
    let schema = || Schema::single(field(1, Metric::Dot));
    let refused = lone.engine.create_sharded_collection("docs", schema(), sharding(2, 1)).await;
    assert_refused(refused, Code::InvalidRequest, &["shards", "--bucket"]);
    let docs = create(&cluster, 1, sharding(2, 1)).await;
    put_ties(&docs, 60).await;
    for (asked, code, phrase) in [
        (sharding(65, 1), Code::LimitExceeded, "64"),
        (sharding(0, 1), Code::InvalidRequest, "at least 1"),
        (sharding(3, 1), Code::CollectionExists, "another definition"),
    ] {
        assert_refused(
            cluster.engine(0).create_sharded_collection("docs", schema(), asked).await,
            code,
            &[phrase],
        );
    }
    create(&cluster, 1, sharding(2, 1)).await;
    assert_refused(docs.open_session("", 1, 1, 0).await, Code::InvalidRequest, &["sharded", "device input"]);
    assert_refused(docs.map(Default::default(), None).await, Code::InvalidRequest, &["sharded", "a map"]);
    assert_refused(docs.build_index(&Default::default()), Code::InvalidRequest, &["sharded", "IVF"]);

    // A lone server holds all of a sharded collection's snapshot.
    let mut file = Vec::new();
    cluster.docs(1).snapshot().unwrap().write_to(&mut file).unwrap();
    let restored = lone.engine.restore("docs", &file[..]).unwrap();
    assert_eq!((restored.layout, restored.placement.iter().map(|it| it.1.rows).sum::<u64>()), (None, 60));
}
