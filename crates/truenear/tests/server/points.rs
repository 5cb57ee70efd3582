//! Writing and reading points over REST.

use half::f16;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tonic::Code;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused, column, floats_after, npy, npy_file};

fn get(app: &Fixture, ids: Value) -> Value {
    app.ok("POST docs/points/get", json!({"ids": ids}))["points"].take()
}

#[test]
fn an_upsert_replaces_the_whole_point_and_the_last_repeat_wins() {
    let app = Fixture::with_line();
    let points =
        json!([{"id": 1, "vector": [8, 8]}, {"id": "1", "payload": {"a": 1}}, {"id": 1, "vector": [9, 9]}]);
    assert_eq!(app.ok("PUT docs/points", json!({"points": points})), json!({"written": 2, "sequence": 2}));
    let expected = json!([{"id": "1", "payload": {"a": 1}}, {"id": 1, "vector": [9.0, 9.0], "payload": {}}]);
    assert_eq!(get(&app, json!(["1", 77, 1])), expected);
    let bare = app.ok("POST docs/points/get", r#"{"ids":[2],"with_payload":false,"with_vector":false}"#);
    assert_eq!(bare, json!({"points": [{"id": 2}]}));
}

#[test]
fn an_insert_that_meets_a_taken_id_stores_nothing() {
    let app = Fixture::with_line();
    let insert = |ids: [u64; 2]| json!({"mode": "insert", "points": ids.map(|id| json!({"id": id}))});
    app.send("PUT docs/points", insert([20, 3])).refused(409, "point_exists", "point 3");
    app.send("PUT docs/points", insert([20, 20])).refused(409, "point_exists", "point 20");
    app.send_bytes("PUT docs/points?first_id=9&mode=insert", &npy(2, &[0.0; 4])).refused(
        409,
        "point_exists",
        "9",
    );
    assert_eq!(app.count(), 10);
    assert_eq!(app.ok("PUT docs/points", insert([20, 21]))["written"], 2);
}

#[test]
fn integers_keep_every_digit_in_ids_payloads_and_filters() {
    let app = Fixture::with_docs(1, "dot");
    let point = r#"{"id":18446744073709551615,"payload":{"n":9007199254740993,"huge":123456789012345678901234567890,"f":1.10}}"#;
    let neighbour = r#"{"id":18446744073709551614,"payload":{"n":9007199254740992}}"#;
    app.ok("PUT docs/points", format!(r#"{{"points":[{point},{neighbour}]}}"#));
    let page = app.send(
        "POST docs/points/scroll",
        r#"{"filter":{"must":[{"key":"n","range":{"gt":9007199254740992}}]}}"#,
    );
    assert_eq!(page.text().trim(), format!(r#"{{"points":[{point}],"cursor":null}}"#));
}

#[test]
fn floats_read_back_bit_for_bit() {
    let mut random = StdRng::seed_from_u64(1);
    let drawn = std::iter::repeat_with(|| f32::from_bits(random.random())).filter(|value| value.is_finite());
    let edges = [-0.0, f32::MAX, f32::MIN, f32::MIN_POSITIVE, f32::from_bits(1), 7.038531e-26];
    let values: Vec<f32> = edges.into_iter().chain(drawn).take(4096).collect();
    let app = Fixture::with_docs(values.len(), "cosine");
    app.ok("PUT docs/points", format!(r#"{{"points":[{{"id":0,"vector":{values:?}}}]}}"#));
    app.send_bytes("PUT docs/points?first_id=1", &npy(values.len(), &values)).ok();
    for id in [0, 1] {
        let read = floats_after(&app.send("POST docs/points/get", json!({"ids": [id]})), "vector");
        assert!(read.iter().map(|value| value.to_bits()).eq(values.iter().map(|value| value.to_bits())));
    }
}

#[test]
fn a_decimal_is_rounded_once() {
    let app = Fixture::with_docs(1, "dot");
    // Just above the midpoint of two f32s. As an f64 it is the midpoint, which then rounds down.
    app.ok("PUT docs/points", r#"{"points":[{"id":0,"vector":[1.00000005960464477539062500001]}]}"#);
    assert_eq!(floats_after(&app.send("POST docs/points/get", r#"{"ids":[0]}"#), "vector"), [1f32.next_up()]);
}

#[test]
fn f16_storage_rounds_to_nearest_and_refuses_only_overflow() {
    let app = Fixture::new();
    app.ok("PUT docs", r#"{"dimension":3,"metric":"dot","storage":"f16"}"#);
    let values = [0.1, 65519.0, 1e-9];
    app.ok("PUT docs/points", json!({"points": [{"id": 0, "vector": values}]}));
    let read = floats_after(&app.send("POST docs/points/get", r#"{"ids":[0]}"#), "vector");
    assert_eq!(read, values.map(|value| f16::from_f32(value).to_f32()));
    let overflow = r#"{"points":[{"id":4,"vector":[0,65520,0]}]}"#;
    app.send("PUT docs/points", overflow).refused(400, "invalid_vector", "point 4|65504");
}

#[test]
fn an_npy_matrix_is_numbered_from_first_id() {
    let app = Fixture::with_docs(2, "l2");
    let doubles = npy_file(">f8", (2, 2), 128, &[1.0, 2.0, 3.0, 4.5].map(f64::to_be_bytes).concat());
    assert_eq!(
        app.send_bytes("PUT docs/points?first_id=7", &doubles).ok(),
        json!({"written": 2, "sequence": 1})
    );
    assert_eq!(column(&get(&app, json!([7, 8])), "vector"), json!([[1.0, 2.0], [3.0, 4.5]]));

    app.send_bytes("PUT docs/points", &doubles).refused(400, "invalid_request", "`first_id`");
    let past_the_end = format!("PUT docs/points?first_id={}", u64::MAX);
    app.send_bytes(&past_the_end, &doubles).refused(400, "invalid_id", "largest id");
    let put = |file: &[u8]| app.send_bytes("PUT docs/points?first_id=0", file);
    put(&npy(3, &[0.0; 3])).refused(400, "dimension_mismatch", "3 values|expects 2");
    put(&npy(2, &[0.0, 0.0, 0.0, f32::NAN])).refused(400, "invalid_vector", "point 1|NaN");
    put(&npy_file("<f8", (1 << 50, 2), 128, &[0; 16])).refused(
        400,
        "invalid_request",
        "1125899906842624 rows|16 follow",
    );
    let declared = ["Content-Type: application/x-npy"];
    let reply =
        app.server.http().request_with("PUT", "/v1/collections/docs/points?first_id=0", &declared, b"{}");
    reply.unwrap().refused(400, "invalid_request", "not an .npy");
    assert_eq!(app.count(), 2);
}

#[test]
fn a_vector_update_keeps_payloads_and_other_fields() {
    let app = Fixture::new();
    let definition =
        json!({"dimension": 1, "metric": "l2", "fields": {"t": {"dimension": 2, "metric": "dot"}}});
    assert_eq!(
        app.ok("PUT docs", definition)["fields"],
        json!({"t": {"dimension": 2, "metric": "dot", "storage": "f32"}})
    );
    app.ok(
        "PUT docs/points",
        r#"{"points":[{"id":1,"vector":[1],"vectors":{"t":[1,1]},"payload":{"a":1}},{"id":2}]}"#,
    );
    assert_eq!(app.ok("PUT docs/points/vectors", r#"{"points":[{"id":1,"vector":[5]}]}"#)["written"], 1);
    app.send_bytes("PUT docs/points/vectors?first_id=2&field=t", &npy(2, &[3.0, 4.0])).ok();
    let expected = json!([
        {"id": 1, "vector": [5.0], "vectors": {"t": [1.0, 1.0]}, "payload": {"a": 1}},
        {"id": 2, "vectors": {"t": [3.0, 4.0]}, "payload": {}},
    ]);
    let update = |body| app.send("PUT docs/points/vectors", body);
    update(r#"{"points":[{"id":1,"vector":[0]},{"id":3,"vector":[0]}]}"#).refused(
        404,
        "point_not_found",
        "point 3",
    );
    update(r#"{"points":[{"id":1,"vector":[0],"payload":{"b":1}}]}"#).refused(
        400,
        "invalid_request",
        "payload",
    );
    update(r#"{"points":[{"id":1,"vector":[0]}],"mode":"insert"}"#).refused(400, "invalid_request", "`mode`");
    update(r#"{"points":[{"id":1,"vectors":{"u":[0]}}]}"#).refused(400, "unknown_vector_field", "`u`|`t`");
    update(r#"{"points":[{"id":1,"vectors":{"t":[0,0],"t":[1,0]}}]}"#).refused(
        400,
        "invalid_request",
        "two vectors",
    );
    assert_eq!(get(&app, json!([1, 2])), expected);
    assert_eq!(
        column(&app.ok("POST docs/search", r#"{"vector":[1,0],"field":"t"}"#)["hits"], "id"),
        json!([2, 1])
    );
    assert_eq!(column(&app.ok("POST docs/search", r#"{"vector":[1]}"#)["hits"], "id"), json!([1]));
}

#[test]
fn a_delete_takes_exactly_one_selection() {
    let app = Fixture::with_line();
    for unsound in
        ["{}", r#"{"all":false}"#, r#"{"ids":[1],"all":true}"#, r#"{"filter":{}}"#, r#"{"filter":null}"#]
    {
        app.send("POST docs/points/delete", unsound).refused(400, "invalid_request", "`filter`");
    }
    let delete = |body| app.ok("POST docs/points/delete", body);
    assert_eq!(delete(r#"{"ids":[0,1,1,99]}"#), json!({"deleted": 2, "sequence": 2}));
    let even = r#"{"filter":{"must":[{"key":"even","match":{"value":true}}]}}"#;
    assert_eq!(app.ok("POST docs/points/count", even), json!({"count": 4}));
    assert_eq!(delete(even), json!({"deleted": 4, "sequence": 3}));
    assert_eq!(column(&app.ok("POST docs/search", r#"{"vector":[0,0]}"#)["hits"], "id"), json!([3, 5, 7, 9]));
    assert_eq!(delete(r#"{"all":true}"#)["deleted"], 4);
    assert_eq!(app.count(), 0);
}

#[tokio::test]
async fn a_delete_or_an_edit_whose_filter_tests_nothing_is_refused() {
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    let points = app.ok("POST docs/points/scroll", "");
    let says_all = ("invalid_request", r#""all":true"#);
    for (filter, (code, advice)) in [
        (json!({"must": [{"key": "n", "range": {"lt": null}}]}), says_all),
        (json!({"must_not": [{"has_id": []}]}), says_all),
        (json!({"should": [{"has_id": [1]}, {}]}), says_all),
        (json!({"must_not": [{"has_vector": "misspelt"}]}), ("unknown_vector_field", "misspelt")),
    ] {
        app.send("POST docs/points/delete", json!({"filter": filter})).refused(400, code, advice);
        let edit = json!({"filter": filter, "unset": ["n"]});
        app.send("POST docs/points/payload", edit).refused(400, code, advice);

        let selection = Some(pb::delete_points_request::Selection::Filter(filter.to_string()));
        let delete = pb::DeletePointsRequest { collection: "docs".into(), selection };
        assert_refused(client.delete_points(delete).await, Code::InvalidArgument, code, advice);
        let selection = Some(pb::edit_payload_request::Selection::Filter(filter.to_string()));
        let (collection, unset) = ("docs".into(), vec!["n".into()]);
        let edit = pb::EditPayloadRequest { collection, selection, unset, ..Default::default() };
        assert_refused(client.edit_payload(edit).await, Code::InvalidArgument, code, advice);
    }
    assert_eq!(app.ok("POST docs/points/scroll", ""), points);
}

#[test]
fn a_payload_edit_sets_and_unsets_by_ids_or_filter() {
    let app = Fixture::with_line();
    let edit = |body| app.send("POST docs/points/payload", body);
    assert_eq!(
        edit(r#"{"ids":[1,99],"set":{"n":-1,"a":[2]},"unset":["even"]}"#).ok(),
        json!({"updated": 1, "sequence": 2})
    );
    assert_eq!(
        edit(r#"{"filter":{"must":[{"key":"n","range":{"gte":8}}]},"unset":["n"]}"#).ok()["updated"],
        2
    );
    edit(r#"{"ids":[1]}"#).refused(400, "invalid_request", "`set`|`unset`");
    edit(r#"{"ids":[1],"set":[1]}"#).refused(400, "invalid_payload", "`set`|object");
    let expected = json!([{"n": -1, "a": [2]}, {"n": 7, "even": false}, {"even": true}]);
    assert_eq!(column(&get(&app, json!([1, 7, 8])), "payload"), expected);
}

#[test]
fn scroll_pages_join_up_in_id_order_across_a_restart() {
    let mut app = Fixture::with_line();
    app.ok("PUT docs/points", r#"{"points":[{"id":"b"},{"id":"a\u0000é"},{"id":10}]}"#);
    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    for _ in 0..4 {
        let page = app.ok("POST docs/points/scroll", json!({"limit": 4, "cursor": cursor}));
        ids.extend(column(&page["points"], "id").as_array().unwrap().clone());
        cursor = page["cursor"].clone();
        app.restart();
    }
    assert_eq!((json!(ids), cursor), (json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, "a\0é", "b"]), Value::Null));
    let first = |options| app.ok("POST docs/points/scroll", options)["points"][0].take();
    assert_eq!(first("{}"), json!({"id": 0, "payload": {"n": 0, "even": true}}));
    assert_eq!(first(r#"{"with_vector":true,"with_payload":false}"#), json!({"id": 0, "vector": [0.0, 0.0]}));
    app.send("POST docs/points/scroll", r#"{"cursor":"?"}"#).refused(400, "invalid_request", "`cursor`");
}
