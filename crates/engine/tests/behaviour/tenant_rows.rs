//! A key that is declared with `is_tenant` groups each tenant's rows, and no answer changes.

use serde_json::json;
use truenear_core::{Ids, Metric, Query, Schema};
use truenear_engine::{Collection, IndexKind, PayloadIndex, Sharding};

use crate::cluster::Cluster;
use crate::support::*;

const POINTS: u64 = 3000;
const TENANTS: u64 = 30;

/// All of a tenant's points, best first, and whether only its rows were read.
async fn points_of(rig: &Rig, docs: &Collection, tenant: &str) -> (Ids, bool) {
    let ranged = || rig.config.devices.iter().map(|device| device.stats().searches.ranged).sum::<u64>();
    let before = ranged();
    let hits = search(docs, &[-1.0], Query { filter: Some(matching("owner", tenant)), ..top(500) }).await;
    (hits.points.ids, ranged() > before)
}

async fn fill(docs: &Collection, points: u64) {
    let rows: Vec<_> = (0..points)
        .map(|id| (id, [id as f32], json!({"owner": format!("t{}", id % TENANTS)}).to_string()))
        .collect();
    put(docs, &rows.iter().map(|(id, vector, payload)| (*id, &vector[..], &payload[..])).collect::<Vec<_>>())
        .await;
}

#[tokio::test]
async fn each_node_groups_its_own_shards_by_tenant_even_after_a_move() {
    let mut cluster = Cluster::new(2, 1 << 30);
    let (schema, sharding) =
        (Schema::single(field(1, Metric::Dot)), Sharding { shards: Some(6), replicas: Some(1) });
    cluster.engine(0).create_sharded_collection("docs", schema, sharding).await.unwrap();
    let docs = cluster.docs(0);
    fill(&docs, 3 * POINTS).await;
    docs.declare_index("owner", PayloadIndex { is_tenant: true, ..IndexKind::Keyword.into() }).await.unwrap();
    cluster.add(1 << 30);
    cluster.settle().await;
    // A search makes every node build the key's column, if the background has yet to.
    points_of(&cluster.nodes[0], &docs, "t7").await;
    for node in 0..3 {
        cluster.engine(node).maintain().unwrap();
        let own = ids((7..3 * POINTS).step_by(TENANTS as usize));
        assert_eq!(points_of(&cluster.nodes[node], &docs, "t7").await, (own, true), "node {node}");
    }
}

#[tokio::test]
async fn a_tenant_reads_only_its_rows_through_changes_and_a_restart() {
    let mut rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    fill(&docs, POINTS).await;
    let own = || (7..POINTS).step_by(TENANTS as usize);
    assert_eq!(points_of(&rig, &docs, "t7").await, (ids(own()), false));

    docs.declare_index("owner", PayloadIndex { is_tenant: true, ..IndexKind::Keyword.into() }).await.unwrap();
    rig.engine.maintain().unwrap();
    assert_eq!(points_of(&rig, &docs, "t7").await, (ids(own()), true));

    for (id, payload) in [(1, r#"{"owner":"t7"}"#), (2, r#"{"owner":["t2","t7"]}"#), (7, r#"{"owner":"t8"}"#)]
    {
        docs.edit_payloads(by_ids([id]), set(payload), None).await.unwrap();
    }
    put(&docs, &[(POINTS, &[POINTS as f32], r#"{"owner":"t7"}"#)]).await;
    let changed = || ids([1, 2].into_iter().chain(own().skip(1)).chain([POINTS]));
    assert_eq!(points_of(&rig, &docs, "t7").await, (changed(), true));

    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(points_of(&rig, &docs, "t7").await.0, changed());
    rig.engine.maintain().unwrap();
    assert_eq!(points_of(&rig, &docs, "t7").await, (changed(), true));

    docs.forget_index("owner").await.unwrap();
    assert_eq!(points_of(&rig, &docs, "t7").await, (changed(), false));
}
