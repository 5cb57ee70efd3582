//! Search options, batches and pooling over REST.

use serde_json::{Value, json};

use crate::fixture::{Fixture, column, npy};

fn ids(app: &Fixture, search: Value) -> Value {
    column(&app.ok("POST docs/search", search)["hits"], "id")
}

#[test]
fn a_hit_holds_what_was_asked_for() {
    let app = Fixture::with_line();
    let hit = json!({"id": 3, "score": 4.0, "payload": {"n": 3, "even": false}});
    assert_eq!(app.ok("POST docs/search", r#"{"vector":[3,4],"k":1}"#), json!({"hits": [hit]}));
    let reply =
        app.ok("POST docs/search", r#"{"vector":[3,4],"k":1,"with_payload":false,"with_vector":true}"#);
    assert_eq!(reply, json!({"hits": [{"id": 3, "score": 4.0, "vector": [3.0, 0.0]}]}));
}

#[test]
fn filter_and_exclude_apply_before_offset_and_k() {
    let app = Fixture::with_line();
    app.ok("PUT docs/points", r#"{"points":[{"id":10,"vector":[10,0]}]}"#);
    assert_eq!(ids(&app, json!({"vector": [0, 0]})), json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]));
    assert_eq!(ids(&app, json!({"vector": [0, 0], "k": 500, "offset": 9})), json!([9, 10]));
    let odd = json!({"must": [{"key": "even", "match": {"value": false}}]});
    let search = json!({"vector": [0, 0], "k": 2, "offset": 1, "filter": odd, "exclude": [1, 404, "3"]});
    assert_eq!(ids(&app, search), json!([5, 7]));
    app.send("POST docs/search", r#"{"vector":[0,0],"probes":4}"#).refused(
        400,
        "invalid_request",
        "`probes`",
    );
}

#[test]
fn a_threshold_is_inclusive_and_says_when_more_met_it() {
    let app = Fixture::with_line();
    for (k, hits, truncated) in
        [(2, json!([0, 1]), true), (3, json!([0, 1, 2]), false), (9, json!([0, 1, 2]), false)]
    {
        let reply = app.ok("POST docs/search", json!({"vector": [0, 0], "threshold": 2, "k": k}));
        assert_eq!((column(&reply["hits"], "id"), &reply["truncated"]), (hits, &json!(truncated)));
    }
    let scores = column(&app.ok("POST docs/search", r#"{"vector":[-0.3,0.7]}"#)["hits"], "score");
    for (rank, score) in scores.as_array().unwrap().iter().enumerate() {
        let within = ids(&app, json!({"vector": [-0.3, 0.7], "threshold": score}));
        assert_eq!(within.as_array().unwrap().len(), rank + 1, "a score sent back must keep its own hit");
    }
}

#[test]
fn ties_come_in_write_order_also_after_a_restart() {
    let mut app = Fixture::with_docs(2, "cosine");
    for id in [5, 3, 9, 5] {
        app.ok("PUT docs/points", json!({"points": [{"id": id, "vector": [1, 2]}]}));
    }
    assert_eq!(ids(&app, json!({"vector": [1, 1]})), json!([3, 9, 5]));
    app.restart();
    assert_eq!(ids(&app, json!({"vector": [1, 1]})), json!([3, 9, 5]));
}

#[test]
fn a_bad_query_in_a_batch_harms_no_other() {
    let app = Fixture::with_docs(2, "cosine");
    app.ok("PUT docs/points", r#"{"points":[{"id":1,"vector":[1e30,0]},{"id":2,"vector":[0,0]}]}"#);
    let found = json!({"hits": [{"id": 1, "score": 1.0}, {"id": 2, "score": 0.0}]});
    let codes = |results: &Value| column(&column(results, "error"), "code");

    let batch = r#"{"vectors":[[0,0],[1e-30,0],[1]],"with_payload":false}"#;
    let results = app.ok("POST docs/search/batch", batch)["results"].take();
    assert_eq!((codes(&results), &results[1]), (json!(["zero_query", null, "dimension_mismatch"]), &found));

    let results =
        app.send_bytes("POST docs/search/batch", &npy(2, &[f32::NAN, 0.0, 2.0, 0.0])).ok()["results"].take();
    assert_eq!((codes(&results), &results[1]), (json!(["invalid_vector", null]), &found));
    app.send("POST docs/search", r#"{"vector":[0,0]}"#).refused(400, "zero_query", "zero");
}

#[test]
fn each_search_of_a_batch_answers_as_it_would_alone() {
    let app = Fixture::with_line();
    let searches = json!([
        {"vector": [0, 0], "k": 2, "with_payload": false},
        {"vector": [9, 0], "k": 1, "with_vector": true, "filter": {"must": [{"key": "n", "range": {"lt": 4}}]}},
        {"like": {"ids": [5]}, "threshold": 1},
        {"like": {"ids": [55]}},
        {"vector": [0, 0], "k": 0},
    ]);
    let results = app.ok("POST docs/search/batch", json!({"searches": searches}))["results"].take();
    let alone: Vec<_> =
        searches.as_array().unwrap().iter().map(|one| app.send("POST docs/search", one).json()).collect();
    assert_eq!(results, json!(alone));
    assert_eq!(
        column(&column(&results, "error"), "code"),
        json!([null, null, null, "point_not_found", "invalid_request"])
    );

    let batch = |body| app.send("POST docs/search/batch", body);
    assert_eq!(batch(r#"{"vectors":[]}"#).ok(), json!({"results": []}));
    batch(r#"{"searches":[],"k":3}"#).refused(400, "invalid_request", "`searches`|`k`");
    batch(r#"{"searches":[],"vectors":[]}"#).refused(400, "invalid_request", "only one");
    batch(r#"{"searches":[{"vector":[0,0]},{"vector":[0,0],"filter":{"mst":[]}}]}"#).refused(
        400,
        "invalid_filter",
        "query 1|`mst`",
    );
}

#[test]
fn npy_queries_take_their_options_from_the_query_string() {
    let app = Fixture::with_line();
    let search = |options: &str| {
        app.send_bytes(&format!("POST docs/search/batch?{options}"), &npy(2, &[0.0, 0.0, 9.0, 0.0]))
    };
    let expected = json!([{"hits": [{"id": 0, "score": 0.0}]}, {"hits": [{"id": 9, "score": 0.0}]}]);
    assert_eq!(search("k=1").ok()["results"], expected);
    let filter = "%7B%22must_not%22:[%7B%22has_id%22:[1]%7D]%7D";
    let reply = search(&format!(
        "k=1&offset=1&exclude=[0]&filter={filter}&threshold=4&with_payload=true&with_vector=true"
    ));
    let hit = json!({"id": 3, "score": 3.0, "vector": [3.0, 0.0], "payload": {"n": 3, "even": false}});
    assert_eq!(reply.ok()["results"][0], json!({"hits": [hit], "truncated": true}));
    search("k=ten").refused(400, "invalid_request", "`k`");
    search("k=1&k=2").refused(400, "invalid_request", "`k`");
    search("threshold=NaN").refused(400, "invalid_request", "`threshold`");
    search("exclude=[1.5]").refused(400, "invalid_id", "`exclude`");
    search("field=%FF").refused(400, "invalid_request", "UTF-8");
}

#[test]
fn bags_are_reduced_by_their_own_modes() {
    let app = Fixture::with_line();
    let bags = json!([
        {"ids": [2, 4]},
        {"ids": [2, 6], "weights": [3, 1]},
        {"ids": [1, 2, 404], "weights": [2, 3, 9], "mode": "sum", "missing": "skip"},
        {"ids": [7, 1], "mode": "concat"},
    ]);
    let expected = json!({"vectors": [[3.0, 0.0], [3.0, 0.0], [8.0, 0.0], [7.0, 0.0, 1.0, 0.0]]});
    assert_eq!(app.ok("POST docs/pool", json!({"bags": bags})), expected);
    let pool = |bag: Value| app.send("POST docs/pool", json!({"bags": [bag]}));
    pool(json!({"ids": [1, 404]})).refused(404, "point_not_found", "404");
    pool(json!({"ids": [1, 2], "weights": [1, -1]})).refused(400, "invalid_request", "bag 0|zero");
    pool(json!({"ids": [1, 2], "weights": [1]})).refused(400, "invalid_request", "bag 0|weight");
    assert_eq!(
        pool(json!({"ids": [9], "weights": [3e38], "mode": "sum"})).status,
        400,
        "JSON has no infinity"
    );
}

#[test]
fn like_searches_with_the_pool_and_leaves_its_ids_out() {
    let app = Fixture::with_line();
    assert_eq!(ids(&app, json!({"like": {"ids": [2, 4]}, "k": 3})), json!([3, 1, 5]));
    for search in [r#"{"like":{"ids":[2],"mode":"concat"}}"#, r#"{"like":{"ids":[2]},"vector":[0,0]}"#, "{}"]
    {
        app.send("POST docs/search", search).refused(400, "invalid_request", "`like`");
    }
}

#[test]
fn a_batch_replies_with_npy_records_if_they_can_hold_its_hits() {
    let app = Fixture::with_docs(1, "dot");
    let ask = |options: &str, queries: &[f32]| {
        let path = format!("/v1/collections/docs/search/batch?{options}");
        app.server
            .http()
            .request_with("POST", &path, &["Accept: application/x-npy"], &npy(1, queries))
            .unwrap()
    };
    let assert_records = |options, queries, id_type: &str, hits: &[(u32, &[u8], f32)]| {
        let reply = ask(options, queries);
        let (header, records) = reply.body.split_at(128);
        let descr = format!("[('query','<u4'),('id','{id_type}'),('score','<f4')], 'fortran_order': False");
        assert!(String::from_utf8_lossy(header).contains(&format!("{descr}, 'shape': ({},)", hits.len())));
        let record = |(query, id, score): &(u32, &[u8], f32)| {
            [&query.to_le_bytes(), *id, &score.to_le_bytes()].concat()
        };
        assert_eq!(records, hits.iter().flat_map(record).collect::<Vec<_>>());
    };
    let points =
        json!([{"id": 7, "vector": [1]}, {"id": "é", "vector": [-2]}, {"id": "long", "vector": [-1]}]);
    app.ok("PUT docs/points", json!({"points": points}));
    let seven = &7_u64.to_le_bytes()[..];
    assert_records("k=1", &[1.0, 2.0][..], "<u8", &[(0, seven, 1.0), (1, seven, 2.0)]);
    assert_records("k=2", &[-1.0], "S4", &[(0, "é\0\0".as_bytes(), 2.0), (0, b"long", 1.0)]);
    assert_records("threshold=5", &[1.0, 6.0], "<u8", &[(1, seven, 6.0)]);
    ask("k=3", &[1.0]).refused(400, "invalid_request", "all integers");
    ask("k=1&with_payload=true", &[1.0]).refused(400, "invalid_request", "with_payload");
    ask("k=1", &[1.0, f32::NAN]).refused(400, "invalid_vector", "query 1");
}
