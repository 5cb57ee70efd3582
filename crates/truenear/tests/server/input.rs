//! What REST accepts, and how it refuses the rest.

use std::io::Write;
use std::net::Shutdown;

use serde_json::json;

use crate::fixture::{Fixture, npy};
use crate::support::{Http, Reply};

/// Every route with a JSON body, and a body that it accepts.
const JSON_ROUTES: [(&str, &str); 12] = [
    ("PUT docs", r#"{"dimension":2,"metric":"l2"}"#),
    ("PUT docs/points", r#"{"points":[{"id":1,"vector":[1,0]}]}"#),
    ("PUT docs/points/vectors", r#"{"points":[{"id":1,"vector":[1,0]}]}"#),
    ("POST docs/points/get", r#"{"ids":[1]}"#),
    ("POST docs/points/delete", r#"{"filter":{"must":[{"has_id":[0]}]}}"#),
    ("POST docs/points/payload", r#"{"ids":[1],"unset":["n"]}"#),
    ("POST docs/points/count", r#"{"filter":{"must":[{"key":"n","range":{"gt":1}}]}}"#),
    ("POST docs/points/scroll", r#"{"limit":1}"#),
    ("POST docs/search", r#"{"like":{"ids":[1]}}"#),
    ("POST docs/search/batch", r#"{"searches":[{"vector":[1,0]}]}"#),
    ("POST docs/pool", r#"{"bags":[{"ids":[1]}]}"#),
    ("PUT /v1/aliases/live", r#"{"collection":"docs"}"#),
];

#[test]
fn an_unknown_member_is_refused_by_name_in_every_object_of_every_route() {
    let app = Fixture::with_line();
    for (route, body) in JSON_ROUTES {
        app.ok(route, body);
        for (at, _) in body.match_indices('{') {
            let reply = app.send(route, format!(r#"{}{{"typo":1,{}"#, &body[..at], &body[at + 1..]));
            let code = if at > 0 && body.contains("filter") { "invalid_filter" } else { "invalid_request" };
            reply.refused(400, code, "`typo`");
        }
    }
}

#[test]
fn an_unknown_query_parameter_is_refused_by_name_on_every_route() {
    let app = Fixture::with_line();
    let bodiless = [
        "GET /v1/devices",
        "GET /v1/collections",
        "GET docs",
        "DELETE docs",
        "GET docs/snapshot",
        "PUT copy/snapshot",
        "GET /v1/aliases",
        "GET /v1/aliases/live",
        "DELETE /v1/aliases/live",
    ];
    for (route, body) in JSON_ROUTES.into_iter().chain(bodiless.map(|route| (route, ""))) {
        app.send(&format!("{route}?typo=1"), body).refused(400, "invalid_request", "`typo`");
    }
    for route in
        ["PUT docs/points?first_id=0&", "PUT docs/points/vectors?first_id=0&", "POST docs/search/batch?"]
    {
        app.send_bytes(&format!("{route}typo=1"), &npy(2, &[0.0; 2])).refused(
            400,
            "invalid_request",
            "`typo`",
        );
    }
    app.send("POST docs/search/batch?k=1", r#"{"vectors":[]}"#).refused(400, "invalid_request", "`k`|.npy");
}

#[test]
fn a_body_cut_anywhere_is_refused_in_the_error_shape() {
    let app = Fixture::with_line();
    for (route, body) in JSON_ROUTES {
        for length in 1..body.len() {
            app.send(route, &body[..length]).refused(400, "invalid_request", "EOF");
        }
    }
    for (body, mentions) in
        [(&b"[]"[..], "object"), (b"null", "object"), (b"{} {}", "trailing"), (b"{\xFF}", "utf-8")]
    {
        app.send_bytes("POST docs/points/count", body).refused(400, "invalid_request", mentions);
    }
    assert_eq!(app.count(), 10);
}

#[test]
fn json_is_read_under_any_content_type_and_with_a_byte_order_mark() {
    let app = Fixture::with_line();
    let send = |header, body: &str| {
        app.server
            .http()
            .request_with("POST", "/v1/collections/docs/search/batch", &[header], body.as_bytes())
            .unwrap()
    };
    for header in
        ["Content-Type: application/x-www-form-urlencoded", "Content-Type: text/plain; charset=utf-8", "X: y"]
    {
        assert_eq!(
            send(header, "\u{FEFF} {\"vectors\":[[2,0]],\"offset\":null}").ok()["results"][0]["hits"][0]["id"],
            2
        );
    }
    send("Content-Encoding: br", "{}").refused(400, "invalid_request", "Content-Encoding");
}

#[test]
fn a_bad_point_is_named_and_its_whole_batch_is_left_out() {
    let app = Fixture::with_docs(2, "dot");
    let long_id = format!(r#""id":"{}""#, "é".repeat(128) + "x");
    for (members, code, mentions) in [
        (r#""id":-1"#, "invalid_id", "points[1].id"),
        (r#""id":1.0"#, "invalid_id", "points[1].id"),
        (r#""id":18446744073709551616"#, "invalid_id", "18446744073709551615"),
        (r#""id":null"#, "invalid_id", "points[1].id"),
        (r#""id":"""#, "invalid_id", "position 1|256"),
        (&long_id, "invalid_id", "257 bytes|256"),
        (r#""vector":[1,2]"#, "invalid_request", "points[1]|`id`"),
        (r#""id":7,"vector":[1,2,3]"#, "dimension_mismatch", "point 7 has 3 values; `docs` expects 2"),
        (r#""id":7,"vector":[]"#, "dimension_mismatch", "point 7 has 0"),
        (r#""id":7,"vector":[1,NaN]"#, "invalid_vector", "points[1].vector[1]|NaN"),
        (r#""id":7,"vector":[-Infinity,1]"#, "invalid_vector", "points[1].vector[0]|infinity"),
        (r#""id":7,"vector":[1,3.5e38]"#, "invalid_vector", "points[1].vector[1]|32-bit float"),
        (r#""id":7,"vector":[1,1.1e15]"#, "invalid_vector", "point 7|1e15"),
        (r#""id":7,"vector":[1,"2"]"#, "invalid_vector", "points[1].vector[1]"),
        (r#""id":7,"payload":[1]"#, "invalid_payload", "point 7|object"),
        (r#""id":7,"payload":{"a":NaN}"#, "invalid_payload", "points[1].payload"),
        (r#""id":7,"payload":{"a":"\ud800"}"#, "invalid_payload", "point 7"),
    ] {
        let body = format!(r#"{{"points":[{{"id":0,"vector":[1,1]}},{{{members}}}]}}"#);
        app.send("PUT docs/points", body).refused(400, code, mentions);
    }
    assert_eq!(app.count(), 0);
    app.ok("PUT docs/points", json!({"points": [{"id": "é".repeat(128), "vector": [1e15, -1e15]}]}));
}

#[test]
fn a_message_stays_short_and_on_one_line_whatever_it_quotes() {
    let app = Fixture::with_line();
    let member = "\n\u{1b}é".repeat(50_000);
    let reply = app.send("POST docs/search", json!({member: 1}));
    reply.refused(400, "invalid_request", "unknown field|`with_payload`");
    let message = reply.json()["error"]["message"].as_str().unwrap().to_owned();
    assert!(message.len() < 4096 && !message.contains(char::is_control), "{message:?}");
}

#[test]
fn a_wrong_route_method_or_port_is_answered_in_the_error_shape() {
    let app = Fixture::with_line();
    app.send("GET /v2/collections", "").refused(404, "route_not_found", "/v2/collections");
    let reply = app.send("GET docs/search", "");
    reply.refused(405, "method_not_allowed", "GET");
    assert_eq!(reply.header("allow"), Some("POST"));
    let reply = Http(app.server.grpc_address()).request("GET", "/healthz", b"").unwrap();
    reply.refused(400, "invalid_request", "gRPC");
}

#[test]
fn a_body_that_ends_before_its_length_stores_nothing() {
    let app = Fixture::with_docs(2, "l2");
    let mut stream =
        app.server.http().begin("PUT", "/v1/collections/docs/points", &["Content-Length: 99"]).unwrap();
    stream.write_all(br#"{"points":[{"id":1}]}"#).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    Reply::read(&stream).unwrap().refused(400, "invalid_request", "broke off");
    assert_eq!(app.count(), 0);
}
