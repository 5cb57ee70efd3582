//! Sparse, hybrid, staged and grouped searches over REST. The Python client's tests do the same over gRPC.

use serde_json::{Value, json};

use crate::fixture::{Fixture, column};

/// Under l2, points 0 to 3 lie at `[id, 0]`.
fn docs() -> Fixture {
    let app = Fixture::new();
    app.ok("PUT docs", json!({"dimension": 2, "metric": "l2", "sparse": {"words": {}}}));
    let point = |id: u64, doc: &str, year: u32, text: &str, words: Value| {
        let sparse = if words.is_null() { json!({}) } else { json!({"words": words}) };
        json!({"id": id, "vector": [id, 0], "sparse": sparse, "payload": {"doc": doc, "year": year, "text": text}})
    };
    let points = [
        point(0, "a", 2001, "red fox", terms(1)),
        point(1, "a", 2003, "red red wine", json!({"indices": [2, 1], "values": [1, 2]})),
        point(2, "b", 2003, "grey wolf", Value::Null),
        point(3, "c", 2002, "a fox among many other animals", json!({"indices": [2], "values": [4]})),
    ];
    app.ok("PUT docs/points", json!({"points": points}));
    app
}

fn terms(index: u32) -> Value {
    json!({"indices": [index], "values": [1]})
}

#[track_caller]
fn assert_ranks(app: &Fixture, search: Value, expected: &[(u64, f64)]) {
    let hits = app.ok("POST docs/search", &search)["hits"].take();
    assert_eq!(column(&hits, "id"), expected.iter().map(|hit| hit.0).collect::<Value>(), "{search}");
    for (hit, (_, score)) in hits.as_array().unwrap().iter().zip(expected) {
        assert!((hit["score"].as_f64().unwrap() - score).abs() < 1e-6, "{search} gave {hits}");
    }
    assert_eq!(app.ok("POST docs/search/batch", json!({"searches": [search]}))["results"][0]["hits"], hits);
}

#[test]
fn sparse_vectors_are_those_of_qdrants_protocol() {
    let app = docs();
    let stored = json!({"words": {"indices": [1, 2], "values": [2.0, 1.0]}});
    assert_eq!(app.ok("POST docs/points/get", r#"{"ids":[1]}"#)["points"][0]["sparse"], stored);
    assert_eq!(app.ok("GET /collections/docs/points/1", "")["result"]["vector"]["words"], stored["words"]);
    assert_eq!(app.ok("GET docs", "")["sparse"], json!({"words": {"idf": false}}));
    app.ok("PUT docs/points/vectors", json!({"points": [{"id": 2, "sparse": {"words": terms(2)}}]}));
    assert_ranks(&app, json!({"sparse": terms(2)}), &[(3, 4.0), (1, 1.0), (2, 1.0)]);

    let write = |sparse: Value| app.send("PUT docs/points", json!({"points": [{"id": 9, "sparse": sparse}]}));
    write(json!({"words": {"indices": [1], "values": []}})).refused(
        400,
        "invalid_vector",
        "point 9|1 indices",
    );
    write(json!({"other": terms(1)})).refused(400, "unknown_vector_field", "`other`");
    app.ok("PUT two", json!({"sparse": {"a": {}, "b": {"idf": true}}}));
    app.send("POST two/search", json!({"sparse": terms(1)})).refused(
        400,
        "invalid_request",
        "`sparse_field`",
    );
    app.ok("POST two/search", json!({"sparse": terms(1), "sparse_field": "b"}));
}

#[test]
fn several_rankings_are_fused() {
    let app = docs();
    let hybrid = |more: Value| {
        let mut search = json!({"vector": [0, 0], "sparse": terms(2), "k": 2});
        search.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        search
    };
    assert_ranks(&app, hybrid(json!({})), &[(1, 2.0 / 62.0), (3, 1.0 / 64.0 + 1.0 / 61.0)]);
    assert_ranks(&app, hybrid(json!({"weights": [3, 1], "rrf_k": 0})), &[(0, 3.0), (1, 2.0)]);
    assert_ranks(&app, hybrid(json!({"candidates": 1})), &[(0, 1.0 / 61.0), (3, 1.0 / 61.0)]);
    assert_ranks(&app, hybrid(json!({"offset": 3})), &[(2, 1.0 / 63.0)]);
    let in_a = json!({"filter": {"must": {"key": "doc", "match": {"value": "a"}}}});
    assert_ranks(&app, hybrid(in_a.clone()), &[(1, 1.0 / 62.0 + 1.0 / 61.0), (0, 1.0 / 61.0)]);
    // Two scores lie 1/√2 deviations from their mean, and a lone one becomes a half.
    let spread = 0.5f64.sqrt() / 6.0;
    let scaled = json!({"fusion": "dbsf", "filter": in_a["filter"]});
    assert_ranks(&app, hybrid(scaled), &[(1, 1.0 - spread), (0, 0.5 + spread)]);
    let like = json!({"like": {"ids": [3]}, "sparse": terms(2), "rrf_k": 0, "weights": [1, 2]});
    assert_ranks(&app, like, &[(1, 2.5), (2, 1.0), (0, 1.0 / 3.0)]);
}

#[test]
fn a_text_ranks_by_bm25_alone_or_beside_a_vector() {
    let app = docs();
    // Two of the four texts have the word, and their mean length is 13/4.
    let bm25 = |length: f64| 2f64.ln() * 2.2 / (1.0 + 1.2 * (0.25 + 0.75 * length / 3.25));
    assert_ranks(&app, json!({"text": "FOX"}), &[(0, bm25(2.0)), (3, bm25(6.0))]);
    let recent = json!({"must": {"key": "year", "range": {"gt": 2001}}});
    let hybrid = json!({"vector": [0, 0], "text": "fox", "filter": recent});
    assert_ranks(&app, hybrid, &[(3, 1.0 / 63.0 + 1.0 / 61.0), (1, 1.0 / 61.0), (2, 1.0 / 62.0)]);
    let all = json!({"vector": [0, 0], "sparse": terms(2), "text": "wolf", "weights": [1, 0, 6], "rrf_k": 0, "k": 2});
    assert_ranks(&app, all, &[(2, 6.0 + 1.0 / 3.0), (0, 1.0)]);
    assert_ranks(&app, json!({"vector": [0, 0], "text": "", "k": 1}), &[(0, 1.0 / 61.0)]);
}

#[test]
fn a_text_is_stored_as_the_sparse_vector_that_qdrants_protocol_makes() {
    let app = docs();
    let text = "The foxes were running";
    app.ok("PUT docs/points", json!({"points": [{"id": 8, "sparse": {"words": {"text": text}}}]}));
    let document = json!({"words": {"text": text, "model": "qdrant/bm25"}});
    app.ok("PUT /collections/docs/points", json!({"points": [{"id": 9, "vector": document}]}));
    let points = app.ok("POST docs/points/get", r#"{"ids":[8,9]}"#)["points"].take();
    assert_eq!(points[0]["sparse"], points[1]["sparse"]);
    assert_eq!(
        column(&app.ok("POST docs/search", r#"{"sparse":{"text":"fox"}}"#)["hits"], "id"),
        json!([8, 9])
    );
}

#[test]
fn a_declared_index_is_shared_by_both_protocols_and_holds_in_the_middle_of_a_batch() {
    let mut app = docs();
    let declare = |text: Value| json!({"key": "text", "kind": "text", "text": text});
    app.send("PUT docs/payload-indexes", declare(json!({"stemer": "english"}))).refused(
        400,
        "invalid_request",
        "`stemer`",
    );
    let declared = app.ok("PUT docs/payload-indexes", declare(json!({"stemmer": "english"})));
    app.restart();
    assert_eq!(app.ok("GET docs/payload-indexes", ""), declared);
    assert_eq!(app.ok("GET /collections/docs", "")["result"]["payload_schema"]["text"]["data_type"], "text");

    let upsert = json!({"upsert": {"points": [{"id": 9, "vector": [9, 0], "payload": {"text": "one fox"}}]}});
    let delete = json!({"delete": {"filter": {"must": [{"key": "text", "match": {"text": "foxes"}}]}}});
    app.ok("POST /collections/docs/points/batch", json!({"operations": [upsert, delete]}));
    assert_eq!(column(&app.ok("POST docs/points/scroll", "{}")["points"], "id"), json!([1, 2]));
    assert_eq!(app.ok("DELETE docs/payload-indexes?key=text", ""), json!({"indexes": []}));
}

#[test]
fn stages_examples_and_diversity() {
    let app = docs();
    assert_ranks(&app, json!({"vector": [0, 0], "prefetch": [{"sparse": terms(2)}]}), &[(1, 1.0), (3, 3.0)]);
    let newest = json!({"order_by": "year", "descending": true, "prefetch": [{"sparse": terms(1)}]});
    assert_ranks(&app, newest, &[(1, 1.0), (0, 1.0)]);
    let both = json!({"prefetch": [{"vector": [3, 0], "k": 1}, {"vector": [2, 0], "k": 2}], "rrf_k": 0});
    assert_ranks(&app, both, &[(3, 1.0), (2, 1.0), (1, 0.5)]);
    let recommend = json!({"recommend": {"positive": [1], "negative": [[0.25, 0]]}});
    assert_ranks(&app, recommend, &[(2, 0.25), (3, 1.25), (0, 1.75)]);
    assert_ranks(&app, json!({"recommend": {"positive": [3]}, "field": "words"}), &[(1, 4.0)]);
    assert_ranks(&app, json!({"vector": [0, 0], "k": 2, "diversity": 0.9}), &[(0, 0.0), (3, 3.0)]);
}

#[test]
fn groups_facets_and_payload_keys() {
    let app = docs();
    let search =
        json!({"vector": [0, 0], "group_by": "year", "k": 2, "threshold": 2, "with_payload": ["doc"]});
    let hit = |id: u8, doc| json!({"id": id, "score": f64::from(id), "payload": {"doc": doc}});
    let groups =
        json!([{"value": 2001, "hits": [hit(0, "a")]}, {"value": 2003, "hits": [hit(1, "a"), hit(2, "b")]}]);
    assert_eq!(app.ok("POST docs/search", search), json!({"groups": groups}));

    let facet = json!({"key": "doc", "limit": 2, "filter": {"must_not": {"has_id": [2]}}});
    let counts = json!([{"value": "a", "count": 2}, {"value": "c", "count": 1}]);
    assert_eq!(app.ok("POST docs/points/facet", facet)["values"], counts);

    let keys = [json!(["year"]), json!({"exclude": ["text", "year"]}), json!(false)];
    let searches = keys.map(|keys| json!({"vector": [0, 0], "k": 1, "with_payload": keys}));
    let results = app.ok("POST docs/search/batch", json!({"searches": searches}))["results"].take();
    let payloads: Vec<_> = (0..3).map(|at| &results[at]["hits"][0]["payload"]).collect();
    assert_eq!(json!(payloads), json!([{"year": 2001}, {"doc": "a"}, null]));
    let page = app.ok("POST docs/points/scroll", json!({"limit": 1, "with_payload": ["year"]}));
    assert_eq!(page["points"], json!([{"id": 0, "payload": {"year": 2001}}]));
}

#[test]
fn an_ordered_scroll_gives_each_point_once_among_ties() {
    let app = Fixture::with_docs(1, "dot");
    let values = [json!(-0.1), json!(2), json!(u64::MAX), json!(1e300)];
    let id = |n: usize| if n < 10 { json!(n) } else { json!(format!("a_{n}")) };
    let points: Vec<_> = (0..20).map(|n| json!({"id": id(n), "payload": {"v": values[n % 4]}})).collect();
    app.ok("PUT docs/points", json!({"points": points}));
    let mut expected: Vec<_> = (0..4).flat_map(|value| (value..20).step_by(4)).map(id).collect();
    for descending in [false, true] {
        let (mut seen, mut cursor) = (Vec::new(), Value::Null);
        loop {
            let request = json!({"order_by": "v", "descending": descending, "limit": 3, "cursor": cursor});
            let mut page = app.ok("POST docs/points/scroll", request);
            seen.extend(column(&page["points"], "id").as_array().unwrap().clone());
            cursor = page["cursor"].take();
            if cursor.is_null() {
                break;
            }
        }
        assert_eq!(seen, expected);
        expected.reverse();
    }
    app.send("POST docs/points/scroll", r#"{"order_by":"v","cursor":"i3"}"#).refused(
        400,
        "invalid_request",
        "`cursor`",
    );
}

#[test]
fn members_that_contradict_each_other_are_refused_by_name() {
    let app = docs();
    let (vector, sparse) = (json!([0, 0]), terms(1));
    let cases = [
        (json!({"vector": vector, "fusion": "rrf"}), "`fusion`"),
        (json!({"vector": vector, "candidates": 5}), "`candidates`"),
        (json!({"vector": vector, "order_by": "year"}), "`order_by`"),
        (json!({"vector": vector, "descending": true}), "`descending`"),
        (json!({"vector": vector, "recommend": {"positive": [1]}}), "`recommend`"),
        (json!({"vector": vector, "group_size": 2}), "`group_size`"),
        (json!({"vector": vector, "group_by": "doc", "offset": 1}), "`offset`"),
        (json!({"vector": vector, "sparse": sparse, "diversity": 0.5}), "`diversity`"),
        (json!({"vector": vector, "sparse": sparse, "weights": [1]}), "weights"),
        (json!({"vector": vector, "sparse": sparse, "weights": [1, -1]}), "`weights`"),
        (json!({"vector": vector, "sparse": sparse, "prefetch": [{"vector": vector}]}), "`prefetch`"),
        (json!({"sparse": {"text": "a", "indices": [1]}}), "`text`"),
        (json!({"text": "a", "text_key": "a["}), "`text_key`"),
        (json!({"sparse": sparse, "field": "words"}), "`field`"),
        (json!({"prefetch": [{"vector": vector, "offset": 1}]}), "`offset`"),
        (json!({"prefetch": [{"vector": vector, "group_by": "doc"}]}), "`group_by`"),
        (json!({"prefetch": [{"vectro": vector}]}), "`prefetch`|`vectro`"),
    ];
    for (search, mentions) in cases {
        app.send("POST docs/search", search).refused(400, "invalid_request", mentions);
    }
    let nested = |depth| (0..depth).fold(json!({"vector": vector}), |inner, _| json!({"prefetch": [inner]}));
    app.ok("POST docs/search", nested(8));
    app.send("POST docs/search", nested(9)).refused(400, "limit_exceeded", "depth");
}
