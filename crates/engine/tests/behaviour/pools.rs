//! Pooled lookups, and searches that start from them.

use std::ops::Range;

use serde_json::{Value, json};
use truenear_core::{Code, Metric, PointBatch, Pool, Query, Rank};
use truenear_engine::{Collection, Result};

use crate::support::*;

/// Points 1 to 4 with vectors, and point 5 with none.
async fn table(rig: &Rig) -> Collection {
    let docs = rig.docs(2, Metric::L2).await;
    upsert(&docs, numbered(1, 2, vec![0.0, 0.0, 4.0, 8.0, 2.0, 4.0, 1e15, 0.0])).await;
    upsert(&docs, PointBatch { ids: vec![5.into()], ..PointBatch::default() }).await;
    docs
}

async fn pool(docs: &Collection, bags: Value) -> Result<Vec<Vec<f32>>> {
    let bags = bags.as_array().unwrap().iter().cloned().map(bag);
    let pooled = docs.pool(Pool::from_bags(String::new(), bags)?, None).await?;
    Ok(pooled.bags().map(|rows| rows.to_f32()).collect())
}

#[tokio::test]
async fn bags_of_every_mode_and_length_share_a_request() {
    let rig = Rig::new();
    let bags = json!([
        {"ids": [2, 3]},
        {"ids": [2, 3, 3], "mode": "sum"},
        {"ids": [2, 9, 5, 3], "weights": [3, 100, 100, 1], "missing": "skip"},
        {"ids": [3, 9, 2], "mode": "concat", "missing": "skip"},
        {"ids": [], "mode": "sum"},
        {"ids": [], "mode": "concat"},
        {"ids": [3, 2], "weights": [-1, 0.5], "mode": "concat"},
        {"ids": [3]},
    ]);
    let expected: [&[f32]; 8] = [
        &[3.0, 6.0],
        &[8.0, 16.0],
        &[3.5, 7.0],
        &[2.0, 4.0, 4.0, 8.0],
        &[0.0, 0.0],
        &[],
        &[-2.0, -4.0, 2.0, 4.0],
        &[2.0, 4.0],
    ];
    let docs = table(&rig).await;
    assert_eq!(pool(&docs, bags).await.unwrap(), expected);
    assert!(pool(&docs, json!([])).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_bad_bag_is_named() {
    let rig = Rig::new();
    let docs = table(&rig).await;
    let cases = [
        (json!({"ids": [1, 9]}), Code::PointNotFound, ["point 9", "`docs`"]),
        (json!({"ids": [5]}), Code::PointNotFound, ["point 5", "no vector"]),
        (json!({"ids": [1, 2], "weights": [1, -1]}), Code::InvalidRequest, ["bag 1", "sum to zero"]),
        (json!({"ids": [9], "missing": "skip"}), Code::InvalidRequest, ["bag 1", "no vector"]),
        (json!({"ids": [1, 2], "weights": [1]}), Code::InvalidRequest, ["bag 1", "one weight for each id"]),
        (json!({"ids": [1], "weights": [1e39]}), Code::InvalidRequest, ["bag 1", "finite"]),
        (json!({"ids": [4], "weights": [1e30], "mode": "sum"}), Code::InvalidRequest, ["bag 1", "overflows"]),
        (json!({"ids": vec![1; 65_537]}), Code::LimitExceeded, ["65537", "65536"]),
    ];
    for (bad, code, phrases) in cases {
        assert_refused(pool(&docs, json!([{"ids": [1, 2], "mode": "concat"}, bad])).await, code, &phrases);
    }
}

#[tokio::test]
async fn large_lookups_follow_writes_and_compaction() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, (0..1000).map(|id| id as f32).collect())).await;
    let members = |bag: u64| (0..bag % 40).map(move |at| (bag * 31 + at * 17) % 1100);
    let check = async |stored: Range<u64>| {
        let bag = |bag| json!({"ids": members(bag).collect::<Vec<_>>(), "mode": "sum", "missing": "skip"});
        let sum = |bag| vec![members(bag).filter(|id| stored.contains(id)).sum::<u64>() as f32];
        let sums = pool(&docs, (0..1500).map(bag).collect()).await.unwrap();
        assert_eq!(sums, (0..1500).map(sum).collect::<Vec<_>>());
        let exclude = ids((0..20_000).filter(|id| id % 100 != 0));
        let hits = search(&docs, &[-1.0], Query { exclude, ..top(100) }).await;
        assert_eq!(hits.points.ids, ids(stored.step_by(100)));
    };
    check(0..1000).await;
    docs.delete(by_ids(0..300), None).await.unwrap();
    upsert(&docs, PointBatch { ids: (900..1000).map(Into::into).collect(), ..PointBatch::default() }).await;
    check(300..900).await;
    rig.engine.maintain().unwrap();
    check(300..900).await;
}

#[tokio::test]
async fn a_few_large_lookups_in_a_larger_collection_keep_each_id_in_its_bag() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, (0..20_000).map(|id| id as f32).collect())).await;
    let asked: Vec<u64> = (0..10_000).map(|at| at * 7919 % 25_000).collect();
    let found = asked.iter().filter(|&&id| id < 20_000).map(|&id| id as f32).collect::<Vec<_>>();
    let bags = json!([{"ids": asked, "mode": "concat", "missing": "skip"}, {"ids": [7]}]);
    assert_eq!(pool(&docs, bags).await.unwrap(), [found, vec![7.0]]);
}

#[tokio::test]
async fn a_pool_past_the_limit_on_bytes_is_refused() {
    let rig = Rig::new();
    let docs = rig.docs(16_384, Metric::Dot).await;
    upsert(&docs, numbered(1, 16_384, vec![1.0; 16_384])).await;
    let refused = pool(&docs, json!([{"ids": vec![1; 4097], "mode": "concat"}])).await;
    assert_refused(refused, Code::TooLarge, &["pooled", "268435456"]);
}

#[tokio::test]
async fn like_searches_from_the_pool_and_leaves_its_own_ids_out() {
    let rig = Rig::new();
    let docs = table(&rig).await;
    let like = |json, options| docs.query(Query { rank: Rank::Like(bag(json)), ..options }, None);
    let hits = like(json!({"ids": [1, 2]}), top(10)).await.unwrap();
    assert_eq!((hits.points.ids, hits.scores[0]), (ids([3, 4]), 0.0));
    let options = Query { exclude: ids([4]), ..top(10) };
    let hits =
        like(json!({"ids": [3, 9], "weights": [2, 1], "mode": "sum", "missing": "skip"}), options).await;
    assert_eq!(hits.unwrap().points.ids, ids([2, 1]));
    assert_refused(like(json!({"ids": [9]}), top(1)).await, Code::PointNotFound, &["point 9"]);
    assert_refused(
        like(json!({"ids": [1], "mode": "concat"}), top(1)).await,
        Code::InvalidRequest,
        &["concat"],
    );
    let huge = like(json!({"ids": [4, 4], "mode": "sum"}), top(1)).await;
    assert_refused(huge, Code::InvalidVector, &["query 0", "1e15"]);
}

#[tokio::test]
async fn a_mean_keeps_small_differences_beside_a_large_offset() {
    let rig = Rig::with(|config| config.devices = devices("cpu", 1 << 30));
    let docs = rig.docs(1, Metric::L2).await;
    upsert(&docs, numbered(0, 1, [vec![1_000_001.0; 1001], vec![1_000_000.0]].concat())).await;
    let like = truenear_core::Rank::Like(bag(json!({"ids": (0..1000).collect::<Vec<_>>()})));
    let hits = docs.query(Query { rank: like, ..top(2) }, None).await.unwrap();
    assert_eq!((hits.points.ids, hits.scores), (ids([1000, 1001]), vec![0.0, 1.0]));
}
