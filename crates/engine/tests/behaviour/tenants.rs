//! Scopes and quotas where timing or exact sizes matter. `tests/operations/test_tenant_walk.py` covers every route.

use std::sync::Arc;
use std::task::{Context, Waker};

use serde_json::json;
use truenear_core::{BatchBuilder, Code, Metric, Selector, WriteMode};
use truenear_engine::access::Caller;
use truenear_engine::{Collection, Quota, Write};

use crate::gate::Gate;
use crate::support::*;

fn caller(tenant: &str) -> Arc<Caller> {
    let access = json!([{"collection": "docs", "access": "rw", "payload": {"t": tenant}}]);
    Caller::new(tenant, serde_json::from_value(access).unwrap())
}

pub fn docs_of(rig: &Rig, tenant: &str) -> Collection {
    rig.engine.acting_for(caller(tenant)).collection("docs").unwrap()
}

#[tokio::test]
async fn a_front_ends_handle_acts_for_the_current_caller_and_otherwise_for_nobody() {
    let rig = Rig::new();
    put(&rig.docs(1, Metric::Dot).await, &[(1, &[1.0], r#"{"t":"a"}"#), (2, &[1.0], "")]).await;
    let front_end = rig.engine.for_requests();
    assert_refused(front_end.collection("docs"), Code::Internal, &["no caller"]);
    assert_refused(front_end.drop_collection("docs").await, Code::Internal, &["no caller"]);
    let kept = caller("a").run(async { front_end.for_current_caller().unwrap() }).await;
    assert_eq!(kept.describe("docs").unwrap().count, 1);
    assert_refused(kept.stats(), Code::Forbidden, &["whole server"]);
}

#[tokio::test]
async fn tenants_share_a_commit_and_each_write_sees_who_owns_a_point_by_then() {
    let gate = Gate::default();
    let rig = Rig::with(|config| config.fs = Arc::new(gate.clone()));
    let (docs, a, b) = (rig.docs(1, Metric::Dot).await, docs_of(&rig, "a"), docs_of(&rig, "b"));
    put(&b, &[(9, &[0.0], "")]).await;
    let before = gate.syncs();
    put(&a, &[(1, &[0.0], ""), (2, &[0.0], "")]).await;
    let syncs_a_commit = gate.syncs() - before;

    let point = |id: u64| Write::Upsert(points(&docs, &[(id, &[0.0], "")]), WriteMode::Upsert);
    let edit = |id: u64, json| Write::EditPayloads(by_ids([id]), set(json));
    let delete = |id: u64| Write::Delete(by_ids([id]));
    let writes = [
        (&docs, point(100), Ok(1)),
        (&a, point(3), Ok(1)),
        (&b, point(3), Err(Code::PointExists)),
        (&b, delete(3), Ok(0)),
        (&a, edit(3, r#"{"n":3}"#), Ok(1)),
        (&docs, edit(1, r#"{"t":"b"}"#), Ok(1)),
        (&a, edit(1, r#"{"t":"a"}"#), Ok(0)),
        (&b, edit(1, r#"{"n":1}"#), Ok(1)),
        (&a, delete(2), Ok(1)),
        (&b, point(2), Ok(1)),
        (&a, point(2), Err(Code::PointExists)),
    ];
    let (held, mut queued) = (gate.hold(), Vec::new());
    for (writer, write, expected) in writes {
        let mut write = Box::pin(writer.write(write, None));
        assert!(write.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        held.wait_for_a_sync();
        queued.push((write, expected));
    }
    drop(held);
    for (at, (write, expected)) in queued.into_iter().enumerate() {
        assert_eq!(write.await.map(|written| written.count).map_err(|error| error.code()), expected, "{at}");
    }
    assert_eq!(gate.syncs() - before, 3 * syncs_a_commit);
    assert_eq!(payloads(&docs, 1..4).await, [r#"{"t":"b","n":1}"#, r#"{"t":"b"}"#, r#"{"t":"a","n":3}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_never_sees_the_point_that_takes_its_own_points_place() {
    let rig = Rig::new();
    let (docs, a) = (rig.docs(1, Metric::Dot).await, docs_of(&rig, "a"));
    let writer = tokio::spawn(async move {
        for payload in [r#"{"t":"a"}"#, r#"{"t":"b"}"#].repeat(30) {
            docs.delete(Selector::All, None).await.unwrap();
            put(&docs, &[(1, &[1.0], payload)]).await;
        }
    });
    while !writer.is_finished() {
        assert!(payloads(&a, [1]).await.iter().all(|payload| payload == r#"{"t":"a"}"#));
        let hits = search(&a, &[1.0], Default::default()).await;
        assert!(hits.points.payloads.iter().all(|payload| payload.json() == br#"{"t":"a"}"#));
    }
    writer.await.unwrap();
}

#[tokio::test]
async fn device_input_minds_only_the_tenants_own_string_ids() {
    let rig = Rig::new();
    let (docs, a, b) = (rig.docs(1, Metric::Dot).await, docs_of(&rig, "a"), docs_of(&rig, "b"));
    let refusal =
        async |docs: &Collection| docs.open_session("", 1, 1, 0).await.err().map(|it| it.to_string());
    put(&a, &[(1, &[1.0], "")]).await;
    let before = refusal(&a).await;
    let mut batch = BatchBuilder::new(docs.name(), docs.schema());
    batch.push("text".into(), b"", [("", &[1.0][..])]).unwrap();
    upsert(&b, batch.finish()).await;
    assert_eq!(refusal(&a).await, before);
    assert_ne!(refusal(&b).await, before);
}

#[tokio::test]
async fn a_quota_counts_what_a_write_replaces_and_lets_a_collection_shrink() {
    let mut rig = Rig::with(|config| config.quota = Quota { points_max: Some(3), bytes_max: Some(31) });
    let docs = rig.docs(2, Metric::Dot).await;
    // Three vectors of 8 bytes, and a payload of 7.
    let full: [(u64, &[f32], &str); 3] =
        [(1, &[1.0; 2], r#"{"n":1}"#), (2, &[1.0; 2], ""), (3, &[1.0; 2], "")];
    put(&docs, &full).await;
    put(&docs, &full).await;
    docs.update_vectors(numbered(1, 2, vec![2.0; 6]), None).await.unwrap();
    docs.edit_payloads(by_ids([1]), set(r#"{"n":2}"#), None).await.unwrap();
    let longer = docs.edit_payloads(by_ids([1]), set(r#"{"n":10}"#), None).await;
    assert_refused(longer, Code::QuotaExceeded, &["`docs`", "31 bytes"]);
    let more = docs.upsert(numbered(3, 2, vec![1.0; 4]), WriteMode::Upsert, None).await;
    assert_refused(more, Code::QuotaExceeded, &["3 points"]);

    rig.config.quota = Quota { points_max: Some(1), bytes_max: Some(1) };
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(payloads(&docs, 1..9).await, [r#"{"n":2}"#, "{}", "{}"]);
    put(&docs, &[(1, &[1.0; 2], "")]).await;
    assert_eq!(docs.delete(by_ids([2]), None).await.unwrap().count, 1);
    let back = docs.upsert(numbered(2, 2, vec![1.0; 2]), WriteMode::Upsert, None).await;
    assert_refused(back, Code::QuotaExceeded, &["1 points"]);
}
