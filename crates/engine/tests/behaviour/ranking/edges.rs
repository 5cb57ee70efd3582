//! What random queries do not reach: limits, refusals, lookups, and what a query costs the device.

use std::collections::BTreeSet;

use truenear_core::filter::{Number, Term};
use truenear_core::limits::{RANK_MAX, STAGES_MAX};
use truenear_core::{Code, Grouping, Lookup, OrderBy, Strategy};

use super::*;
use crate::support::*;

fn near(values: &[f32], limit: u64) -> Query {
    stage("", Rank::Nearest(dense(values)), limit)
}

#[tokio::test]
async fn a_huge_limit_is_refused_only_if_the_matches_pass_the_limit_on_a_rank() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, (0..=RANK_MAX).map(|value| value as f32).collect())).await;
    let all = || near(&[1.0], u64::MAX);
    assert_eq!(ranked(&docs, Query { threshold: Some(0.0), ..all() }).await.len(), RANK_MAX as usize);
    for stage in [all(), stage("", Rank::ById, 999_999_999)] {
        let refused = docs.query(query(Query { offset: 5, ..stage }), None).await;
        assert_refused(refused, Code::LimitExceeded, &["`limit`", "65536"]);
    }
}

#[tokio::test]
async fn a_batch_of_plain_queries_and_their_prefetches_is_one_batch_on_the_device() {
    let rig = Rig::with(|config| config.devices = devices("cpu", 1 << 30));
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, vec![1.0, 2.0, 3.0])).await;
    let fused = Query {
        prefetch: vec![near(&[1.0], 2), near(&[-1.0], 2)],
        ..stage("", Rank::Dbsf { weights: None }, 3)
    };
    let queries = (0..10).map(|_| near(&[1.0], 1)).chain([fused]).collect();
    assert_eq!(docs.query(QueryRequest::qdrant(queries), None).await.unwrap().queries.len(), 11);
    rig.config.devices.wait_until_freed().unwrap();
    let work = rig.config.devices[0].stats().searches;
    assert_eq!((work.batches, work.queries), (1, 12));
}

#[tokio::test]
async fn score_fusion_puts_the_nearest_first_under_a_distance() {
    let rig = Rig::new();
    let docs = rig.create("docs", every_field(2)).await;
    let point = |id: u64| (id, String::new(), DENSE.map(|(name, _)| (name, dense(&[id as f32, 0.0]))).into());
    upsert(&docs, batch(&docs, (0..4).map(point))).await;
    let origin = || dense(&[0.0, 0.0]);
    let average =
        Rank::Recommend { positive: vec![origin()], negative: Vec::new(), strategy: Strategy::AverageVector };
    let diverse = Rank::Mmr { target: origin(), diversity: 0.0, candidates: None };
    for rank in [Rank::Nearest(origin()), average, diverse] {
        // The last prefetch is a similarity that agrees with the distances.
        let prefetch = vec![
            stage("l2", rank.clone(), 4),
            stage("manhattan", rank, 4),
            stage("dot", Rank::Nearest(dense(&[-1.0, 0.0])), 4),
        ];
        let fused = ranked(&docs, Query { prefetch, ..stage("", Rank::Dbsf { weights: None }, 4) }).await;
        assert_ranks(&fused, &[(0, 2.08095), (1, 1.69365), (2, 1.30635), (3, 0.91905)], "distances");
    }
}

#[tokio::test]
async fn a_native_batch_may_hold_trees_whose_faults_harm_no_other_query() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, vec![1.0, 2.0, 3.0])).await;
    let fused = |second: Query| Query {
        prefetch: vec![near(&[1.0], 1), second],
        exclude: ids([2]),
        ..stage("", Rank::Rrf { k: 1, weights: None }, 9)
    };
    let missing = stage("", Rank::Nearest(Example::Id(7.into())), 1);
    let seconds = [near(&[1.0, 1.0], 1), near(&[f32::NAN], 1), missing, near(&[-1.0], 1)];
    let hits = docs.query(QueryRequest::batch(seconds.map(fused).into()), None).await.unwrap();
    let codes: Vec<_> =
        hits.queries.iter().map(|query| query.error.as_ref().map(|error| error.code())).collect();
    assert_eq!(
        codes,
        [Some(Code::DimensionMismatch), Some(Code::InvalidVector), Some(Code::PointNotFound), None]
    );
    assert_eq!(scored(&hits), [(1, 1.0), (0, 1.0)]);
}

#[tokio::test]
async fn a_zero_query_scores_zero_under_cosine_in_the_order_of_writing() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::Cosine).await;
    put(&docs, &[(1, &[1.0, 0.0], ""), (2, &[0.0, 1.0], ""), (3, &[0.0, 0.0], "")]).await;
    put(&docs, &[(1, &[1.0, 1.0], "")]).await;
    assert_eq!(ranked(&docs, near(&[0.0, -0.0], 9)).await, [(2, 0.0), (3, 0.0), (1, 0.0)]);
    assert_eq!(ranked(&docs, Query { threshold: Some(0.0), ..near(&[0.0, 0.0], 9) }).await, []);
    assert_eq!(ranked(&docs, stage("", Rank::Nearest(Example::Id(3.into())), 9)).await, [(2, 0.0), (1, 0.0)]);
}

#[tokio::test]
async fn a_lookup_reads_another_collection_or_field_and_only_its_own_points_are_left_out() {
    let rig = Rig::new();
    let (docs, users) = (rig.create("docs", every_field(2)).await, rig.create("users", every_field(2)).await);
    let point =
        |id, dot: &[f32], l2: &[f32]| (id, String::new(), vec![("dot", dense(dot)), ("l2", dense(l2))]);
    upsert(&docs, batch(&docs, [point(1, &[1.0, 0.0], &[0.0, 7.0]), point(2, &[0.0, 1.0], &[0.0, 0.0])]))
        .await;
    upsert(&users, batch(&users, [(1, String::new(), vec![("cosine", dense(&[4.0, 3.0]))])])).await;
    let from = |collection: &Collection, field: Option<&str>, id: u64| Query {
        lookup_from: Some(Lookup { collection: collection.name().into(), field: field.map(Into::into) }),
        ..stage("dot", Rank::Nearest(Example::Id(id.into())), 9)
    };
    assert_eq!(ranked(&docs, from(&users, Some("cosine"), 1)).await, [(1, 0.8), (2, 0.6)]);
    assert_eq!(ranked(&docs, from(&docs, Some("l2"), 1)).await, [(2, 7.0)]);
    assert_refused(
        docs.query(query(from(&users, None, 1)), None).await,
        Code::PointNotFound,
        &["no vector", "`users`"],
    );
    assert_refused(
        docs.query(query(from(&users, None, 2)), None).await,
        Code::PointNotFound,
        &["not in `users`"],
    );
}

#[tokio::test]
async fn a_sample_is_distinct_points_that_pass_and_varies() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, (0..200).map(|value| value as f32).collect())).await;
    let sample = || ranked(&docs, Query { prefetch: vec![near(&[1.0], 100)], ..stage("", Rank::Random, 50) });
    let (first, second) = (sample().await, sample().await);
    assert_eq!(first.iter().map(|hit| hit.0).filter(|&id| id >= 100).collect::<BTreeSet<_>>().len(), 50);
    assert_ne!(first, second);
}

#[tokio::test]
async fn datetimes_order_by_their_instants() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let (late, early) = (r#"{"at":"1970-01-01T00:00:02Z"}"#, r#"{"at":"1970-01-01T01:00:01+01:00"}"#);
    put(&docs, &[(1, &[0.0], late), (2, &[0.0], early), (3, &[0.0], r#"{"at":"soon"}"#)]).await;
    let order = OrderBy { key: key("at"), descending: false, start_from: None, after: None };
    let found = docs.query(query(stage("", Rank::OrderBy(order), 9)), None).await.unwrap();
    assert_eq!(
        (found.points.ids, found.queries[0].order_values.clone()),
        (ids([2, 1]), [1_000_000, 2_000_000].map(Number::Int).into())
    );
}

#[tokio::test]
async fn an_order_goes_on_after_an_id_among_equal_values() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let (low, middle, high) = (r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#);
    let rows = [(9, low), (7, middle), (3, middle), (5, middle), (1, high)];
    put(&docs, &rows.map(|(id, payload)| (id, &[0.0][..], payload))).await;
    for (descending, after, expected) in [(false, 5, [7, 1]), (true, 5, [3, 9]), (false, 6, [7, 1])] {
        let (start_from, after) = (Some(Number::Int(2)), Some(PointId::Int(after)));
        let order = OrderBy { key: key("n"), descending, start_from, after };
        let found = docs.query(stage("", Rank::OrderBy(order), 9), None).await.unwrap();
        assert_eq!(found.points.ids, ids(expected));
    }
}

#[tokio::test]
async fn groups_over_prefetches_widen_them_and_pass_over_points_without_the_key() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let (a, b) = (r#"{"g":"a"}"#, r#"{"g":7}"#);
    put(
        &docs,
        &[(1, &[9.0], ""), (2, &[8.0], a), (3, &[7.0], b), (4, &[6.0], a), (5, &[5.0], a), (6, &[4.0], b)],
    )
    .await;
    let fused = Query { prefetch: vec![near(&[1.0], 2)], ..stage("", Rank::Rrf { k: 2, weights: None }, 1) };
    let grouping = Grouping { key: key("g"), groups: 5, size: 2 };
    let found = tokio::spawn(async move {
        docs.query_groups(fused, truenear_core::Dialect::Qdrant, grouping, None).await
    })
    .await
    .unwrap()
    .unwrap();
    assert_eq!(found.groups, [(Term::Keyword("a".into()), 0..2), (Term::Int(7), 2..4)]);
    // Point 6 comes first in the second round.
    assert_eq!(scored(&found.hits), [(2, 0.5), (4, 0.25), (6, 0.5), (3, 1.0 / 3.0)]);
}

#[tokio::test]
async fn a_bad_query_is_refused_by_name() {
    let rig = Rig::new();
    let docs = rig.create("docs", every_field(2)).await;
    let (good, bad) = (|| dense(&[1.0, 1.0]), || dense(&[f32::NAN, 1.0]));
    let on = |using, rank| stage(using, rank, 1);
    let over = |count, rank| Query { prefetch: vec![Query::default(); count], ..on("dot", rank) };
    let recommend =
        |positive, strategy| on("l2", Rank::Recommend { positive, negative: Vec::new(), strategy });
    for (stage, code, phrase) in [
        (on("none", Rank::Nearest(good())), Code::UnknownVectorField, "`manhattan`, `idf`"),
        (on("idf", Rank::Nearest(good())), Code::InvalidRequest, "is a sparse field"),
        (on("dot", Rank::Nearest(sparse(&[], &[]))), Code::InvalidRequest, "is a dense field"),
        (on("dot", Rank::Nearest(dense(&[1.0]))), Code::DimensionMismatch, "query 1 has 1 values"),
        (on("dot", Rank::Nearest(bad())), Code::InvalidVector, "query 1"),
        (on("idf", Rank::Nearest(Example::Id(5.into()))), Code::PointNotFound, "point 5"),
        (
            on("dot", Rank::Mmr { target: good(), diversity: f32::NAN, candidates: None }),
            Code::InvalidRequest,
            "`diversity`",
        ),
        (Query { threshold: Some(f32::NAN), ..Query::default() }, Code::InvalidRequest, "`score_threshold`"),
        (recommend(vec![bad()], Strategy::SumScores), Code::InvalidVector, "NaN"),
        (recommend(Vec::new(), Strategy::BestScore), Code::InvalidRequest, "needs an example"),
        (recommend(vec![good(); 1025], Strategy::BestScore), Code::LimitExceeded, "1024"),
        (over(1, Rank::ById), Code::InvalidRequest, "needs a query"),
        (over(0, Rank::Dbsf { weights: None }), Code::InvalidRequest, "needs prefetches"),
        (over(1, Rank::Rrf { k: 0, weights: None }), Code::InvalidRequest, "`k`"),
        (over(2, Rank::Rrf { k: 2, weights: Some(vec![1.0]) }), Code::InvalidRequest, "1 weights for 2"),
        (over(STAGES_MAX, Rank::Dbsf { weights: None }), Code::LimitExceeded, "is 65; the limit is 64"),
    ] {
        assert_refused(
            docs.query(QueryRequest::qdrant(vec![Query::default(), stage]), None).await,
            code,
            &[phrase],
        );
    }
    assert_eq!(ranked(&docs, over(STAGES_MAX - 1, Rank::Dbsf { weights: None })).await, []);
}
