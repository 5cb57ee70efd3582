//! Get and scroll.

use serde_json::json;
use truenear_core::{Code, Detail, Ids, Metric, Payload, PointBatch, PointId, Schema, Scroll};
use truenear_engine::Collection;

use crate::support::*;

/// Every id of a scroll. Each cursor goes through its text, as a client's does.
pub async fn scroll_all(collection: &Collection, mut scroll: Scroll) -> Vec<PointId> {
    let mut seen = Vec::new();
    loop {
        let page = collection.scroll(scroll.clone(), None).await.unwrap();
        seen.extend(page.points.ids.iter());
        let Some(cursor) = page.cursor else { return seen };
        assert_eq!(page.points.len() as u64, scroll.limit);
        scroll.cursor = Some(cursor.to_string().parse().unwrap());
    }
}

#[tokio::test]
async fn ids_are_kept_exactly_and_scroll_with_integers_before_strings() {
    let rig = Rig::new();
    let docs = rig.create("docs", Schema::default()).await;
    let texts = ["\0", "1", "a", "a\n", &"é".repeat(128)].map(PointId::from);
    let ordered = [[0, 1, 300, (1 << 53) + 1, u64::MAX].map(PointId::Int), texts].concat();
    upsert(&docs, PointBatch { ids: ordered.iter().rev().cloned().collect(), ..PointBatch::default() }).await;
    for limit in [1, 3, 10, 11] {
        assert_eq!(scroll_all(&docs, Scroll { limit, ..Scroll::default() }).await, ordered);
    }
    let asked = Ids::Mixed(vec!["1".into(), 2.into(), 1.into(), "b".into(), "1".into()]);
    let found = docs.get(asked, Detail::default(), None).await.unwrap();
    assert_eq!(found.ids, Ids::Mixed(vec!["1".into(), 1.into(), "1".into()]));
}

#[tokio::test]
async fn a_filtered_scroll_finds_its_points_whether_they_are_many_or_few() {
    let rig = Rig::new();
    let docs = rig.create("docs", Schema::default()).await;
    let id = |n: u64| if n < 2500 { PointId::Int(n * 3) } else { PointId::from(n.to_string().as_str()) };
    let payload =
        |n: u64| Payload::parse(json!({"half": n % 2, "few": n % 400}).to_string().as_bytes()).unwrap();
    let shuffled = || (0..3000).map(|n| n * 7 % 3000);
    let (ids, payloads) = (shuffled().map(id).collect(), shuffled().map(payload).collect());
    upsert(&docs, PointBatch { ids, payloads, ..PointBatch::default() }).await;
    for (key, every, limit) in [("half", 2, 100), ("few", 400, 1), ("few", 400, 3)] {
        let found =
            scroll_all(&docs, Scroll { filter: Some(matching(key, 0)), limit, ..Scroll::default() }).await;
        assert_eq!(found, (0..3000).step_by(every).map(id).collect::<Vec<_>>(), "{key} by {limit}");
    }
}

#[tokio::test]
async fn a_cursor_outlives_its_point_and_the_server() {
    let mut rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, vec![1.0; 5])).await;
    let cursor = docs.scroll(Scroll { limit: 2, ..Scroll::default() }, None).await.unwrap().cursor;
    docs.delete(by_ids([1, 2]), None).await.unwrap();
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(scroll_all(&docs, Scroll { cursor, ..Scroll::default() }).await, [3.into(), 4.into()]);
    let too_long = docs.scroll(Scroll { limit: 65_537, ..Scroll::default() }, None).await;
    assert_refused(too_long, Code::LimitExceeded, &["`limit`", "65536"]);
}

#[tokio::test]
async fn a_reply_past_the_limit_on_bytes_is_refused_before_it_is_read() {
    let rig = Rig::new();
    let docs = rig.docs(16_384, Metric::Dot).await;
    put(&docs, &[(1, &[1.0; 16_384], &json!({"text": "x".repeat(1_000_000)}).to_string())]).await;
    let get = |times, payload, vectors| docs.get(ids(vec![1; times]), Detail { payload, vectors }, None);
    assert_refused(get(300, true, false).await, Code::TooLarge, &["reply", "268435456"]);
    assert_refused(get(4097, false, true).await, Code::TooLarge, &["reply", "268435456"]);
    assert_eq!(get(4097, false, false).await.unwrap().len(), 4097);
}
