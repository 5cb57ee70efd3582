//! What an explained request says of itself.

use std::time::{Duration, Instant};

use truenear_core::{BatchBuilder, Dialect, Grouping, Metric, Query, QueryRequest, Rank};
use truenear_engine::Collection;
use truenear_engine::explain::{DenseSearch, Step};

use crate::support::{Rig, matching, matrix, search, top, upsert};
use crate::tenants::docs_of;

/// Point `id` lies at `[id, id % 7]`. One in four is tenant `a`'s, and ten more of those have no vector.
async fn docs(rig: &Rig) -> Collection {
    let docs = rig.docs(2, Metric::L2).await;
    let mut builder = BatchBuilder::new("docs", docs.schema());
    for id in 0..4010_u64 {
        let payload =
            format!(r#"{{"t":"{}","n":{}}}"#, if id % 4 == 0 || id >= 4000 { "a" } else { "b" }, id % 5);
        let vector = [id as f32, (id % 7) as f32];
        builder.push(id.into(), payload.as_bytes(), (id < 4000).then_some(("", &vector[..]))).unwrap();
    }
    upsert(&docs, builder.finish()).await;
    docs
}

fn near(options: Query) -> Query {
    Query { rank: Rank::from(vec![9.0, 9.0]), ..options }
}

async fn explained(mut collection: Collection, request: impl Into<QueryRequest>) -> Vec<Step> {
    let (started, trace) = (Instant::now(), collection.explain());
    collection.query(request, None).await.unwrap();
    let (took, steps) = (started.elapsed(), trace.finish(None).await.unwrap());
    assert!(steps.iter().map(|step| step.time).sum::<Duration>() <= took);
    steps
}

fn kept(steps: &[Step]) -> Vec<(&str, Option<u64>)> {
    steps.iter().map(|step| (step.name, step.kept)).collect()
}

fn passes(search: &DenseSearch) -> Vec<(&str, Option<u64>)> {
    search.passes.iter().map(|pass| (pass.name, pass.kept)).collect()
}

#[tokio::test]
async fn a_search_reports_the_rows_that_its_device_rescored() {
    let rig = Rig::new();
    let docs = docs(&rig).await;
    let steps = explained(docs.clone(), near(Query { offset: 2, ..top(5) })).await;
    assert_eq!(kept(&steps), [("plan", None), ("dense", Some(7)), ("fetch", Some(5))]);
    let rescored = rig.config.devices.iter().map(|device| device.stats().searches.rows_rescored).sum();
    let dense = steps[1].search.as_ref().unwrap();
    assert_eq!((dense.queries, dense.rows), (1, 4000));
    assert_eq!(passes(dense), [("scan", Some(rescored)), ("rescore", Some(7))]);
    assert!(dense.queue_time > Some(Duration::ZERO) && dense.device_time > Some(Duration::ZERO));

    let batch =
        QueryRequest::packed(matrix(2, vec![0.0; 6]), Query { filter: Some(matching("t", "a")), ..top(5) });
    let dense = explained(docs, batch).await.remove(1).search.unwrap();
    assert_eq!((dense.queries, dense.rows, passes(&dense)[0]), (3, 12_000, ("filter", Some(3000))));
}

#[tokio::test]
async fn each_stage_is_a_step_and_only_an_explaining_handle_records() {
    let rig = Rig::new();
    let mut docs = docs(&rig).await;
    let fused =
        Query { rank: Rank::Dbsf { weights: None }, prefetch: vec![near(top(20)), near(top(30))], ..top(8) };
    let steps = explained(docs.clone(), near(Query { prefetch: vec![fused], ..top(3) })).await;
    let expected = [("dense", Some(50)), ("fusion", Some(8)), ("dense", Some(3)), ("fetch", Some(3))];
    assert_eq!(kept(&steps)[1..], expected);
    assert_eq!(passes(steps[3].search.as_ref().unwrap())[0], ("filter", Some(8)));

    let (plain, trace) = (docs.clone(), docs.explain());
    search(&plain, &[0.0, 0.0], top(1)).await;
    assert_eq!(trace.finish(None).await.unwrap(), []);
    let grouping = Grouping { key: truenear_core::filter::Key::parse("n").unwrap(), groups: 2, size: 2 };
    docs.query_groups(near(top(2)), Dialect::Native, grouping, None).await.unwrap();
    let names: Vec<_> = trace.finish(None).await.unwrap().iter().map(|step| step.name).collect();
    assert_eq!(names, ["plan", "dense", "group", "fetch"]);
}

#[tokio::test]
async fn a_tenant_learns_only_of_its_own_rows() {
    let rig = Rig::new();
    docs(&rig).await;
    for (filter, expected) in [(None, vec![]), (Some(matching("n", 0)), vec![("filter", Some(200))])] {
        let steps = explained(docs_of(&rig, "a"), near(Query { filter, ..top(5) })).await;
        let dense = steps[1].search.as_ref().unwrap();
        assert_eq!((dense.rows, dense.queue_time, dense.device_time), (1000, None, None));
        assert_eq!(passes(dense), expected);
    }
}
