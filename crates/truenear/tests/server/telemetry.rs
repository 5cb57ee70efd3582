//! Metrics, request ids, and the OpenAPI document.

use serde_json::json;
use truenear_proto::v1 as pb;

use crate::access::routes;
use crate::fixture::{Fixture, assert_mentions};
use crate::support::wait_for;

#[tokio::test]
async fn metrics_count_what_happened_under_labels_that_clients_cannot_multiply() {
    let app = Fixture::with_line();
    app.ok("POST docs/search/batch", r#"{"vectors":[[1,0],[2,0],[3,0]],"k":2}"#);
    app.grpc()
        .await
        .count(pb::CountRequest { collection: "none".into(), filter: String::new() })
        .await
        .unwrap_err();
    let lines_after = |names: std::ops::Range<u32>| {
        for n in names {
            app.send(&format!("POST c{n}/search/batch"), "");
            app.send(&format!("M{n} /path{n}"), "");
        }
        app.send("GET /metrics", "");
        app.send("GET /metrics", "").text().lines().count()
    };
    assert_eq!(lines_after(0..1), lines_after(1..9));

    let batch = r#"protocol="rest",route="POST /v1/collections/{name}/search/batch""#;
    for (series, value) in [
        (&*format!("truenear_requests_total{{{batch}}}"), 10),
        (&format!("truenear_request_errors_total{{{batch},status=\"404\"}}"), 9),
        (&format!("truenear_request_duration_seconds_count{{{batch}}}"), 1),
        (r#"truenear_requests_total{protocol="rest",route="unmatched"}"#, 9),
        (
            r#"truenear_request_errors_total{protocol="grpc",route="/truenear.v1.Truenear/Count",status="NotFound"}"#,
            1,
        ),
        (r#"truenear_collection_points{collection="docs"}"#, 10),
        ("truenear_commit_duration_seconds_count", 1),
    ] {
        assert_eq!(app.metric(series), f64::from(value), "{series}");
    }
    let on_device =
        ["queries_total", "batch_queries_sum", "queue_wait_seconds_count", "device_time_seconds_count"];
    let read = || on_device.map(|name| app.metric(&format!("truenear_{name}{{device=\"cpu\"}}")));
    let before = read();
    app.ok("POST docs/search/batch", r#"{"vectors":[[1,0],[2,0],[3,0]]}"#);
    assert_eq!(read(), [before[0] + 3.0, before[1] + 3.0, before[2] + 1.0, before[3] + 1.0]);
    assert!(
        (1.0..app.metric("truenear_disk_budget_bytes")).contains(&app.metric("truenear_disk_used_bytes"))
    );
}

#[test]
fn a_request_id_is_echoed_and_logged_unless_it_could_forge_a_line() {
    let app = Fixture::with_args(&["--access-log"]);
    let id_of = |given: &str| {
        let reply =
            app.server.http().request_with("GET", "/v1/aliases/a", &[&format!("X-Request-Id: {given}")], b"");
        reply.unwrap().header("x-request-id").unwrap().to_owned()
    };
    let made = [id_of("a\" level=ERROR"), id_of(&"a".repeat(129)), id_of("")];
    assert!(made.iter().all(|id| id.len() == 16) && made[0] != made[1], "{made:?}");
    assert_eq!(id_of("job-7"), "job-7");
    let line = wait_for("the line", || {
        app.server.log().lines().find(|line| line.contains("job-7")).map(str::to_owned)
    });
    assert_mentions(&line, "GET /v1/aliases/{name}|status=404|seconds=");
    assert_mentions(&app.server.log(), &made[0]);
}

#[test]
fn the_openapi_document_has_every_native_route() {
    let document = Fixture::new().ok("GET /openapi.json", "");
    let is_native = |path: &str| {
        path.starts_with("/v1/") || ["/healthz", "/readyz", "/metrics", "/openapi.json"].contains(&path)
    };
    for route in routes().iter().filter(|route| route.protocol == "rest" && is_native(&route.path)) {
        let operation = &document["paths"][&route.path][route.method.to_lowercase()];
        assert!(
            operation["responses"]["200"]["content"].as_object().is_some_and(|kinds| !kinds.is_empty()),
            "{route:?}"
        );
        assert_eq!(
            operation["requestBody"].is_object(),
            ["PUT", "POST", "PATCH"].contains(&&*route.method),
            "{route:?}"
        );
    }
    assert_eq!(document["components"]["schemas"]["Storage"]["enum"], json!(["f32", "f16"]));
}

#[test]
fn an_array_does_not_pass_for_an_object() {
    let app = Fixture::with_line();
    for (route, body) in [
        ("PUT docs/points", r#"{"points":[[8,[1,2],null,null]]}"#),
        ("PUT other", r#"{"fields":{"a":[2,"l2","f32"]}}"#),
        ("POST docs/search", r#"{"like":[[1],null,"sum","skip"]}"#),
        ("POST docs/pool", r#"{"bags":[[[1],null,"sum","skip"]]}"#),
        ("POST docs/search/batch", r#"{"searches":[[[1,2],null,1,0,null,null,null,null,null,null,null]]}"#),
    ] {
        app.send(route, body).refused(400, "invalid_request", "sequence");
    }
}
