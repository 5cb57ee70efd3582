//! IVF indexes, over REST and gRPC.

use std::time::Duration;

use serde_json::{Value, json};
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused, column, npy};

const IVF: &str = r#"{"kind":"ivf"}"#;

/// Points on a grid of 128 by 128.
fn grid() -> Fixture {
    let app = Fixture::with_docs(2, "l2");
    let values: Vec<f32> = (0..128 * 128).flat_map(|id| [(id / 128) as f32, (id % 128) as f32]).collect();
    app.send_bytes("PUT docs/points?first_id=0", &npy(2, &values)).ok();
    app
}

#[track_caller]
fn result_of(app: &Fixture, id: &str) -> Value {
    loop {
        let job = app.ok(&format!("GET /v1/jobs/{id}"), "");
        if job["state"] != "running" {
            assert_eq!((&job["state"], &job["kind"]), (&json!("done"), &json!("index")), "{job}");
            return job["result"].clone();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
fn finish(app: &Fixture, route: &str, body: &str) -> Value {
    result_of(app, app.ok(route, body)["id"].as_str().unwrap())
}

#[test]
fn every_search_route_takes_probes_while_there_is_an_index() {
    let mut app = grid();
    let index = finish(&app, "PUT docs/index", IVF);
    assert_eq!(
        (&index["kind"], &index["lists"], &index["pending_rows"]),
        (&json!("ivf"), &json!(128), &json!(0))
    );
    assert_eq!(index["recall"][0]["probes"], 1);
    assert_eq!(app.ok("GET docs", "")["indexes"], json!([index]));

    let nearest = |reply: &Value| column(&reply["hits"], "id");
    let one = json!({"vector": [3, 4], "k": 1, "probes": 4});
    assert_eq!(nearest(&app.ok("POST docs/search", &one)), json!([388]));
    let like = json!({"like": {"ids": [387, 389]}, "k": 1, "probes": 4});
    let each = json!({"searches": [one, {"vector": [0, 1], "k": 1}, like, {"vector": [0, 1], "probes": 0}]});
    let results = app.ok("POST docs/search/batch", each)["results"].clone();
    assert_eq!([0, 1, 2].map(|at| nearest(&results[at])), [json!([388]), json!([1]), json!([388])]);
    assert_eq!(results[3]["error"]["code"], "invalid_request");
    let shared = app.ok("POST docs/search/batch", json!({"vectors": [[3, 4]], "k": 1, "probes": u64::MAX}));
    let packed = app.send_bytes("POST docs/search/batch?k=1&probes=4", &npy(2, &[3.0, 4.0])).ok();
    assert_eq!([shared, packed].map(|reply| nearest(&reply["results"][0])), [json!([388]), json!([388])]);
    let metrics = app.send("GET /metrics", "");
    assert!(metrics.text().contains("\ntruenear_ivf_queries_total 5\n"), "{}", metrics.text());

    app.restart();
    assert_eq!(app.ok("GET docs", "")["indexes"][0]["recall"], index["recall"]);
    assert_eq!(nearest(&app.ok("POST docs/search", &one)), json!([388]));
    assert_eq!(app.ok("DELETE docs/index", "")["result"], json!({"field": "", "deleted": true}));
    assert_eq!(app.ok("GET docs", "").get("indexes"), None);
    (0..50).for_each(|_| assert_eq!(app.ok("DELETE docs/index", "")["result"]["deleted"], false));
    app.send("POST docs/search", &one).refused(400, "invalid_request", "`probes`|index");
}

#[test]
fn each_field_has_an_index_of_its_own_and_bad_requests_start_no_job() {
    let app = Fixture::new();
    let field = |metric| json!({"dimension": 2, "metric": metric});
    app.ok("PUT docs", json!({"fields": {"a": field("dot"), "b": field("l2"), "m": field("manhattan")}}));
    let point = |id: u64| json!({"id": id, "vectors": {"b": [id, 1], "m": [id, 1]}});
    app.ok("PUT docs/points", json!({"points": (0..5).map(point).collect::<Vec<_>>()}));
    for (body, code, mentions) in [
        (json!({"field": "b"}), "invalid_request", "kind"),
        (json!({"kind": "hnsw", "field": "b"}), "invalid_request", "`kind`|ivf"),
        (json!({"kind": "ivf", "nlist": 2}), "invalid_request", "nlist"),
        (json!({"kind": "ivf", "field": "b", "lists": 0}), "invalid_request", "`lists`|at least 1"),
        (json!({"kind": "ivf", "field": "b", "lists": 6}), "invalid_request", "has 5 for 6"),
        (json!({"kind": "ivf", "field": "b", "lists": 65_537}), "limit_exceeded", "`lists`|65536"),
        (json!({"kind": "ivf", "field": "a"}), "invalid_request", "has 0 for 1"),
        (json!({"kind": "ivf", "field": "m"}), "invalid_request", "manhattan"),
        (json!({"kind": "ivf", "field": "c"}), "unknown_vector_field", "`c`"),
    ] {
        app.send("PUT docs/index", body).refused(400, code, mentions);
    }
    app.send("PUT none/index", IVF).refused(404, "collection_not_found", "none");
    app.send("DELETE docs/index", r#"{"ids":[1]}"#).refused(400, "invalid_request", "ids");
    assert_eq!(app.ok("GET /v1/jobs", "")["jobs"], json!([]));

    for removal in [("DELETE docs/index?field=b", ""), ("DELETE docs/index", r#"{"field":"b"}"#)] {
        assert_eq!(finish(&app, "PUT docs/index", r#"{"kind":"ivf","field":"b","lists":5}"#)["field"], "b");
        let search =
            |field| app.send("POST docs/search", json!({"vector": [0, 0], "field": field, "probes": 1}));
        assert_eq!(column(&search("b").ok()["hits"], "id"), json!([0, 1, 2, 3, 4]));
        search("m").refused(400, "invalid_request", "`probes`");
        assert_eq!(finish(&app, removal.0, removal.1)["deleted"], true);
    }
}

#[test]
fn only_the_write_key_cancels_a_build() {
    let app = Fixture::with_args(&["--api-key", "writer", "--read-only-api-key", "reader"]);
    let send = |key: &str, method, path: &str, body: &str| {
        app.server.http().request_with(method, path, &[&format!("api-key: {key}")], body.as_bytes()).unwrap()
    };
    send("writer", "PUT", "/v1/collections/docs", r#"{"dimension":1,"metric":"l2"}"#).ok();
    send("writer", "PUT", "/v1/collections/docs/points", r#"{"points":[{"id":1,"vector":[1]}]}"#).ok();
    let job = send("writer", "PUT", "/v1/collections/docs/index", IVF).ok();
    let path = format!("/v1/jobs/{}", job["id"].as_str().unwrap());
    send("reader", "GET", &path, "").ok();
    send("reader", "DELETE", &path, "").refused(403, "read_only", "key");
    send("writer", "DELETE", &path, "").ok();
}

#[tokio::test]
async fn grpc_builds_searches_and_removes_an_index() {
    let app = Fixture::with_line();
    let (mut client, collection) = (app.grpc().await, "docs".to_owned());
    let create =
        pb::CreateIndexRequest { collection: collection.clone(), lists: Some(2), ..Default::default() };
    assert_refused(
        client.create_index(create.clone()).await,
        tonic::Code::InvalidArgument,
        "invalid_request",
        "`kind`",
    );
    let id = client
        .create_index(pb::CreateIndexRequest { kind: "ivf".into(), ..create })
        .await
        .unwrap()
        .into_inner()
        .id;
    result_of(&app, &id);
    let job = client.get_job(pb::GetJobRequest { id }).await.unwrap().into_inner();
    let Some(pb::job::Result::Index(index)) = job.result else { panic!("{job:?}") };
    assert_eq!((index.lists, index.recall.last().map(|point| point.recall)), (2, Some(1.0)));
    let described = client.get_collection(pb::GetCollectionRequest { collection: collection.clone() }).await;
    assert_eq!(described.unwrap().into_inner().indexes, [index]);

    let search = pb::SearchRequest {
        collection: collection.clone(),
        vector: vec![8.0, 3.0],
        probes: Some(1),
        ..Default::default()
    };
    assert_eq!(client.search(search.clone()).await.unwrap().into_inner().hits[0].score, 3.0);
    client.delete_index(pb::DeleteIndexRequest { collection, field: String::new() }).await.unwrap();
    assert_refused(client.search(search).await, tonic::Code::InvalidArgument, "invalid_request", "`probes`");
}

#[test]
fn both_protocols_take_the_default_recall_unless_a_search_overrides_it() {
    let mut app = grid();
    let permitted = |app: &Fixture| {
        let metrics = app.send("GET /metrics", "");
        metrics
            .text()
            .lines()
            .find_map(|line| line.strip_prefix("truenear_recall_queries_total ")?.parse::<u32>().ok())
    };
    let search = |app: &Fixture, options: Value| app.ok("POST docs/search", options)["hits"][0]["id"].clone();
    let qdrant = |app: &Fixture, params: Value| {
        app.ok("POST /collections/docs/points/query", json!({"query": [3, 4], "params": params}));
        app.ok(
            "POST /collections/docs/points/search",
            json!({"vector": [3, 4], "limit": 1, "params": params}),
        );
    };
    assert_eq!(search(&app, json!({"vector": [3, 4], "recall": 0.9})), 388);
    app.send_bytes("POST docs/search/batch?recall=0.9", &npy(2, &[3.0, 4.0])).ok();
    qdrant(&app, json!({}));
    assert_eq!((permitted(&app), app.ok("GET docs", "").get("recall")), (Some(2), None));

    assert_eq!(app.ok("PATCH docs", json!({"recall": 0.95}))["recall"], 0.95);
    app.ok("PATCH /collections/docs", json!({"metadata": {"owner": "x"}}));
    app.restart();
    assert_eq!(app.ok("PATCH docs", json!({}))["recall"], 0.95);
    search(&app, json!({"vector": [3, 4], "recall": 1}));
    qdrant(&app, json!({"exact": true}));
    assert_eq!(permitted(&app), Some(0));
    search(&app, json!({"vector": [3, 4]}));
    qdrant(&app, json!({"exact": false}));
    assert_eq!(permitted(&app), Some(3));

    app.send("PATCH docs", json!({"recall": 0.2})).refused(400, "invalid_request", "`recall`|0.5 to 1");
    app.send("POST docs/search", json!({"vector": [3, 4], "recall": 95})).refused(
        400,
        "invalid_request",
        "`recall`|0.5 to 1",
    );
    let both = json!({"vector": [3, 4], "recall": 0.9, "probes": 2});
    app.send("POST docs/search", both).refused(400, "invalid_request", "`recall`|`probes`");
    assert_eq!(app.ok("PATCH docs", json!({"recall": 1})).get("recall"), None);
}
