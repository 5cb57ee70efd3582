//! What the console needs of the server. `tests/console` drives the page itself.

use serde_json::{Value, json};
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_mentions, assert_refused};

#[test]
fn the_page_and_its_files_need_no_key_and_carry_the_policy() {
    let app = Fixture::with_args(&["--api-key=secret"]);
    for (path, media_type) in
        [("/ui", "text/html"), ("/ui/main.js", "text/javascript"), ("/ui/icon.svg", "image/svg+xml")]
    {
        let reply = app.send(&format!("GET {path}"), "");
        assert_eq!((reply.status, reply.header("x-content-type-options")), (200, Some("nosniff")));
        assert_mentions(reply.header("content-type").unwrap(), media_type);
        let policy = reply.header("content-security-policy").unwrap();
        assert_mentions(policy, "default-src 'none'|frame-ancestors 'none'|require-trusted-types-for");
        assert!(!policy.contains("unsafe"));
    }
    for path in ["/ui/", "/ui/index.html"] {
        assert_eq!(app.send(&format!("GET {path}"), "").header("location"), Some("../ui"));
    }
    for path in ["/ui/absent.js", "/ui/../package.json", "/ui/map"] {
        app.send(&format!("GET {path}"), "").refused(404, "route_not_found", "/ui/");
    }
}

#[tokio::test]
async fn a_device_counts_its_queries_and_their_latency() {
    let app = Fixture::with_line();
    let read = || app.ok("GET /v1/devices", "")["devices"][0]["activity"].take();
    let before = read();
    assert_eq!([&before["queries"], &before["searches"]], [0, 0]);
    app.ok("POST docs/search", json!({"vector": [1, 0]}));
    app.ok("POST docs/search/batch", json!({"vectors": [[1, 0], [2, 0], [3, 0]]}));
    let after = read();
    let rise = |pointer: &str| {
        let at = |reading: &Value| reading.pointer(pointer).unwrap().as_f64().unwrap();
        at(&after) - at(&before)
    };
    assert_eq!([rise("/queries"), rise("/searches"), rise("/queued")], [4.0, 2.0, 0.0]);
    let last = after["latency_buckets"].as_array().unwrap().len() - 1;
    assert_eq!(rise(&format!("/latency_buckets/{last}/searches")), 2.0);
    assert!(rise("/latency_seconds") > 0.0);

    let mut listed = app.grpc().await.list_devices(pb::ListDevicesRequest {}).await.unwrap().into_inner();
    let activity = listed.devices.remove(0).activity.unwrap();
    assert_eq!(
        json!([activity.queries, activity.searches, activity.latency_buckets[last].seconds]),
        json!([after["queries"], after["searches"], 60.0])
    );
}

#[tokio::test]
async fn values_come_once_each_with_a_code_for_every_id() {
    let app = Fixture::with_docs(1, "l2");
    let held = json!(["rare", "common", [null, "common", "x"], u64::MAX, 1.5, true, {"a": 1}, null, "1", 1]);
    let points = held.as_array().unwrap().iter().enumerate();
    let points: Vec<_> =
        points.map(|(id, value)| json!({"id": id, "payload": {"a": {"b": value}}})).collect();
    app.ok("PUT docs/points", json!({"points": points}));
    app.ok("PUT docs/points", json!({"points": [{"id": "bare"}]}));
    let ids = json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, "bare", 99, 4, 4]);
    let ask = |strings_max: Option<u64>| {
        app.ok("POST docs/points/values", json!({"ids": ids, "key": "a.b", "strings_max": strings_max}))
    };
    assert_eq!(
        ask(None),
        json!({
            "values": [1.5, "common", "rare", u64::MAX, true, "1", 1],
            "codes": [2, 1, 1, 3, 0, 4, -1, -1, 5, 6, -1, -1, 0, 0],
        })
    );
    assert_eq!(
        ask(Some(1)),
        json!({
            "values": [1.5, "common", u64::MAX, true, 1],
            "codes": [-2, 1, 1, 2, 0, 3, -1, -1, -2, 4, -1, -1, 0, 0],
        })
    );
    assert_eq!(
        app.ok("POST docs/points/values", json!({"ids": [], "key": "a"})),
        json!({"values": [], "codes": []})
    );
    app.send("POST docs/points/values", json!({"ids": [1], "key": "a["})).refused(
        400,
        "invalid_request",
        "`key`|a[",
    );

    let mut client = app.grpc().await;
    let request = |key: &str| pb::GetValuesRequest {
        collection: "docs".into(),
        ids: Some(pb::Ids { ints: vec![0, 1, 1, 3, 99], ..Default::default() }),
        key: key.into(),
        strings_max: Some(1),
    };
    let pb::GetValuesResponse { values, codes } =
        client.get_values(request("a.b")).await.unwrap().into_inner();
    assert_eq!((values, codes), (vec!["\"common\"".into(), u64::MAX.to_string()], vec![-2, 0, 0, 1, -1]));
    assert_refused(
        client.get_values(request("")).await,
        tonic::Code::InvalidArgument,
        "invalid_request",
        "`key`",
    );
}
