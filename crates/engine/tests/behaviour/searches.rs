//! Search options, batches and their limits.

use serde_json::json;
use truenear_core::{Code, Hits, Metric, PointId, Query, QueryRequest, Rank, Storage};

use crate::support::*;

/// Each query's ids, or its error's code.
fn outcomes(hits: &Hits) -> Vec<Result<Vec<u64>, Code>> {
    let int = |at| match hits.points.ids.at(at) {
        PointId::Int(id) => id,
        PointId::Text(id) => panic!("{id} is no integer"),
    };
    let each = hits.queries.iter();
    each.map(|query| {
        query.error.as_ref().map_or(Ok(query.hits.clone().map(int).collect()), |e| Err(e.code()))
    })
    .collect()
}

#[tokio::test]
async fn an_empty_collection_and_an_empty_batch_give_no_hits() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::Cosine).await;
    assert_eq!(outcomes(&search(&docs, &[1.0, 0.0], top(10)).await), [Ok(vec![])]);
    assert_refused(
        docs.query(Query { rank: Rank::from(vec![0.0; 2]), ..top(1) }, None).await,
        Code::ZeroQuery,
        &["zero"],
    );
    let none = docs.query(QueryRequest::packed(matrix(2, Vec::new()), top(10)), None).await;
    assert_eq!(none.unwrap(), Hits::default());
}

#[tokio::test]
async fn bad_options_are_refused_by_name() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let cases = [
        (top(0), Code::InvalidRequest, ["`k`", "at least 1"]),
        (Query { offset: 1, ..top(65_536) }, Code::LimitExceeded, ["65537", "65536"]),
        (Query { offset: u64::MAX, ..top(2) }, Code::LimitExceeded, ["`offset`", "65536"]),
        (Query { threshold: Some(f32::NAN), ..top(1) }, Code::InvalidRequest, ["`threshold`", "finite"]),
        (Query { probes: Some(8), ..top(1) }, Code::InvalidRequest, ["`probes`", "index"]),
        (Query { field: "title".into(), ..top(1) }, Code::UnknownVectorField, ["`title`", "`docs`"]),
        (
            Query { exclude: vec![0; 1_048_577].into(), ..top(1) },
            Code::LimitExceeded,
            ["`exclude`", "1048576"],
        ),
    ];
    for (options, code, phrases) in cases {
        assert_refused(
            docs.query(QueryRequest::packed(matrix(1, vec![1.0]), options), None).await,
            code,
            &phrases,
        );
    }
    let batch = |vectors| docs.query(QueryRequest::packed(vectors, top(1)), None);
    assert_refused(batch(matrix(2, vec![1.0; 2])).await, Code::DimensionMismatch, &["2 values", "expects 1"]);
    assert_refused(batch(matrix(1, vec![1.0; 65_537])).await, Code::LimitExceeded, &["queries", "65536"]);
}

#[tokio::test]
async fn a_bad_query_gets_its_own_status_and_harms_no_other() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::Cosine).await;
    upsert(&docs, numbered(1, 2, vec![1.0, 0.0, 0.0, 1.0])).await;
    let vector = |values: &[f32]| Rank::from(values.to_vec());
    let batch = listed([
        (vector(&[0.0, 0.0]), top(1)),
        (vector(&[1e30, 0.0]), top(1)),
        (vector(&[]), top(1)),
        (vector(&[f32::INFINITY, 0.0]), top(1)),
        (vector(&[1.0, 0.0]), top(0)),
        (Rank::Like(bag(json!({"ids": [9]}))), top(1)),
        (Rank::Like(bag(json!({"ids": [1]}))), top(5)),
        (vector(&[0.0, 1e-30]), top(2)),
    ]);
    let hits = docs.query(batch, None).await.unwrap();
    let expected = [
        Err(Code::ZeroQuery),
        Ok(vec![1]),
        Err(Code::DimensionMismatch),
        Err(Code::InvalidVector),
        Err(Code::InvalidRequest),
        Err(Code::PointNotFound),
        Ok(vec![2]),
        Ok(vec![2, 1]),
    ];
    assert_eq!(outcomes(&hits), expected);
    assert_says(hits.queries[3].error.as_ref().unwrap(), &["query 3", "infinity"]);
}

#[tokio::test]
async fn each_row_of_a_packed_matrix_may_have_its_own_options() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(1, &[1.0], r#"{"a":1}"#), (2, &[2.0], r#"{"a":2}"#), (3, &[3.0], r#"{"a":1}"#)]).await;
    let options = vec![
        Query { exclude: ids((3..6000).chain([3])), with_vector: true, ..top(1) },
        Query { field: "other".into(), ..top(1) },
        Query { filter: Some(matching("a", 1)), exclude: ids(10..6000), with_payload: true, ..top(5) },
        Query { offset: 2, ..top(5) },
    ];
    let vectors = Some(matrix(1, vec![1.0, 1.0, -1.0, 1.0]).to_storage(Storage::F16));
    let hits = docs
        .query(QueryRequest { vectors, ..listed((0..).map(Rank::Row).zip(options)) }, None)
        .await
        .unwrap();
    assert_eq!(outcomes(&hits), [Ok(vec![2]), Err(Code::UnknownVectorField), Ok(vec![1, 3]), Ok(vec![1])]);
    let payloads: Vec<_> = hits.points.payloads.iter().map(|payload| payload.json()).collect();
    assert_eq!(payloads, [&b"{}"[..], br#"{"a":1}"#, br#"{"a":1}"#, b"{}"]);
    assert_eq!(
        (&hits.points.vectors[0].points, hits.points.vectors[0].matrix.to_f32()),
        (&vec![0], vec![2.0])
    );
}

#[tokio::test]
async fn a_threshold_is_inclusive_and_says_whether_more_rows_met_it() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::L2).await;
    upsert(&docs, numbered(0, 1, (0..10).map(|id| id as f32).collect())).await;
    for (offset, k, found, truncated) in [
        (0, 9, 0..4, false),
        (0, 4, 0..4, false),
        (0, 3, 0..3, true),
        (1, 2, 1..3, true),
        (2, 2, 2..4, false),
        (7, 2, 0..0, false),
    ] {
        let hits = search(&docs, &[0.0], Query { offset, threshold: Some(3.0), ..top(k) }).await;
        assert_eq!((hits.points.ids, hits.queries[0].truncated), (ids(found), Some(truncated)));
    }
    assert_eq!(search(&docs, &[0.0], top(3)).await.queries[0].truncated, None);
}

#[tokio::test]
async fn pages_of_tied_scores_join_up_in_write_order_through_compaction_and_restart() {
    let mut rig = Rig::new();
    let docs = rig.docs(3, Metric::Cosine).await;
    let tied = |first: u64, count: usize| numbered(first, 3, [0.3, -0.7, 0.1].repeat(count));
    upsert(&docs, tied(500, 500)).await;
    upsert(&docs, tied(0, 500)).await;
    upsert(&docs, tied(600, 100)).await;
    docs.update_vectors(tied(100, 50), None).await.unwrap();
    docs.edit_payloads(by_ids(0..50), set(r#"{"moves":"nothing"}"#), None).await.unwrap();
    docs.delete(by_ids(700..990), None).await.unwrap();
    let order = ids([500..600, 990..1000, 0..100, 150..500, 600..700, 100..150].into_iter().flatten());
    for step in ["written", "compacted", "restarted"] {
        let before = (rig.row_bytes(), docs.info().disk_bytes);
        match step {
            "compacted" => {
                rig.engine.maintain().unwrap();
                assert!(rig.row_bytes() < before.0 && docs.info().disk_bytes < before.1);
            }
            "restarted" => rig.restart(),
            _ => {}
        }
        let (docs, mut joined) = (rig.engine.collection("docs").unwrap(), Vec::new());
        for offset in (0..800).step_by(97) {
            joined
                .extend(search(&docs, &[1.0, 2.0, 3.0], Query { offset, ..top(97) }).await.points.ids.iter());
        }
        assert_eq!(truenear_core::Ids::from(joined), order, "{step}");
    }
}

#[tokio::test]
async fn the_limit_on_hits_counts_those_actually_in_the_reply() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    upsert(&docs, numbered(0, 1, (0..65_537).map(|id| id as f32).collect())).await;
    let batch =
        |queries, options| docs.query(QueryRequest::packed(matrix(1, vec![1.0; queries]), options), None);
    let few = batch(65, Query { threshold: Some(65_535.0), ..top(65_536) }).await.unwrap();
    assert_eq!(few.scores, [65_536.0, 65_535.0].repeat(65));
    assert_refused(batch(65, top(65_536)).await, Code::LimitExceeded, &["4194304 hits"]);
    // The `offset` of a refused query does not let the others rank more rows.
    let refused = (Rank::from(vec![1.0]), Query { offset: u64::MAX, ..top(1) });
    let many = std::iter::repeat_n((Rank::from(vec![1.0]), top(65_536)), 257).chain([refused]);
    assert_refused(docs.query(listed(many), None).await, Code::LimitExceeded, &["4194304 hits"]);
    let most = batch(2, Query { threshold: Some(0.0), ..top(65_536) }).await.unwrap();
    assert_eq!(most.points.ids, ids((1..=65_536).rev().cycle().take(2 * 65_536)));
    assert_eq!(most.queries[1].truncated, Some(true));
}

#[tokio::test]
async fn a_shared_exclude_cannot_be_multiplied_without_bound() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let rank = Rank::Each(vec![Rank::Like(bag(json!({"ids": [1]}))); 17]);
    let options = Query { rank, exclude: vec![0; 1 << 20].into(), ..top(1) };
    assert_refused(
        docs.query(QueryRequest::batch(vec![options]), None).await,
        Code::LimitExceeded,
        &["16777216"],
    );
}

#[tokio::test]
async fn a_filter_too_costly_for_one_pass_of_the_device_finds_the_same_points() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::L2).await;
    upsert(&docs, numbered(0, 1, (0..9000).map(|id| id as f32).collect())).await;
    let each_id = (0..1000).map(|at| json!({"has_id": [7 * at + 3]}));
    let filter = Some(filter(json!({"should": each_id.collect::<Vec<_>>()})));
    assert_eq!(search(&docs, &[0.0], Query { filter, ..top(3) }).await.scores, [3.0, 10.0, 17.0]);
}
