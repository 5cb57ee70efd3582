//! Each published limit admits its own value and refuses the next. The figures are spelt out on purpose.

use std::io::Write;

use serde_json::json;
use tonic::Code;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused, npy, npy_file};
use crate::support::Reply;

const MIB: usize = 1 << 20;

#[test]
fn dimension_and_rank() {
    let app = Fixture::with_line();
    app.ok("PUT wide", r#"{"dimension":16384,"metric":"l2"}"#);
    app.send("PUT wider", r#"{"dimension":16385,"metric":"l2"}"#).refused(
        400,
        "limit_exceeded",
        "16385|16384",
    );
    let search = |offset: u64, k: u64| {
        app.send("POST docs/search", json!({"vector": [0, 0], "offset": offset, "k": k}))
    };
    assert_eq!(search(1, 65_535).ok()["hits"].as_array().unwrap().len(), 9);
    search(1, 65_536).refused(400, "limit_exceeded", "65537|65536");
    search(u64::MAX, 2).refused(400, "limit_exceeded", "65536");
}

#[test]
fn a_payload_has_a_size_and_a_depth() {
    let app = Fixture::with_line();
    let put = |payload: String| {
        app.send("PUT docs/points", format!(r#"{{"points":[{{"id":7,"payload":{payload}}}]}}"#))
    };
    let sized = |bytes: usize| format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes - 8));
    put(sized(MIB)).ok();
    put(sized(MIB + 1)).refused(413, "too_large", "point 7|1048577|1048576");
    let nested = |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    put(nested(32)).ok();
    for levels in [33, 200_000] {
        put(nested(levels)).refused(400, "limit_exceeded", "point 7|32");
    }
}

#[test]
fn a_filter_has_a_depth_and_a_width() {
    let app = Fixture::with_line();
    let count = |filter: String| app.send("POST docs/points/count", format!(r#"{{"filter":{filter}}}"#));
    let nested = |levels: usize| {
        format!(r#"{}{{"has_id":[1]}}{}"#, r#"{"must":["#.repeat(levels), "]}".repeat(levels))
    };
    assert_eq!(count(nested(32)).ok()["count"], 1);
    for levels in [33, 200_000] {
        count(nested(levels)).refused(400, "limit_exceeded", "32");
    }
    let wide = json!({"should": vec![json!({"has_id": [1]}); 2000]});
    count(wide.to_string()).refused(400, "limit_exceeded", "conditions|limit");
}

#[test]
fn a_body_past_the_limit_is_refused_however_it_is_sent() {
    let app = Fixture::with_docs(16_384, "dot");
    let mut file = npy_file("<f4", (1023, 16_384), 1 << 16, &vec![0; 1023 << 16]);
    assert_eq!(file.len(), 64 * MIB);
    // All of it was read, since it is the header that is found wanting.
    file[12] = b'_';
    app.send_bytes("PUT docs/points?first_id=0", &file).refused(
        400,
        "invalid_request",
        "header is malformed",
    );
    file.push(0);
    app.send_bytes("PUT docs/points?first_id=0", &file).refused(413, "too_large", "67108864");

    let begin =
        |headers: &[&str]| app.server.http().begin("POST", "/v1/collections/docs/search", headers).unwrap();
    let unsent = begin(&["Content-Length: 1000000000000", "Expect: 100-continue"]);
    Reply::read(&unsent).unwrap().refused(413, "too_large", "67108864");
    let mut chunked = begin(&["Transfer-Encoding: chunked"]);
    chunked
        .write_all(&[format!("{:x}\r\n", file.len()).as_bytes(), &file, b"\r\n0\r\n\r\n"].concat())
        .unwrap();
    Reply::read(&chunked).unwrap().refused(413, "too_large", "67108864");
}

#[tokio::test]
async fn a_message_past_the_limit_is_refused_with_details() {
    let app = Fixture::with_docs(2, "dot");
    let mut client = app.grpc().await;
    let search = |bytes: usize| pb::SearchBatchRequest {
        collection: "docs".into(),
        vectors: Some(pb::Matrix { dimension: 0, storage: 0, data: vec![0; bytes - 16].into() }),
        ..Default::default()
    };
    assert_refused(
        client.search_batch(search(64 * MIB)).await,
        Code::InvalidArgument,
        "invalid_request",
        "whole rows",
    );
    assert_refused(
        client.search_batch(search(64 * MIB + 1)).await,
        Code::OutOfRange,
        "too_large",
        "67108864",
    );
}

fn packed(queries: usize, options: pb::SearchOptions) -> pb::SearchBatchRequest {
    let vectors = Some(pb::Matrix::from_f32(1, &vec![1.0; queries]));
    pb::SearchBatchRequest {
        collection: "docs".into(),
        vectors,
        options: Some(options),
        ..Default::default()
    }
}

#[tokio::test]
async fn queries_and_exclusions_are_counted() {
    let app = Fixture::with_docs(1, "dot");
    app.send_bytes("PUT docs/points?first_id=1048575", &npy(1, &[2.0, 1.0])).ok();
    let mut client = app.grpc().await;
    // Only hits that exist count towards a reply's limit.
    let greedy = pb::SearchOptions { k: Some(65_536), ..Default::default() };
    assert_eq!(
        client.search_batch(packed(65_536, greedy.clone())).await.unwrap().get_ref().counts,
        [2; 65_536]
    );
    assert_refused(
        client.search_batch(packed(65_537, greedy)).await,
        Code::InvalidArgument,
        "limit_exceeded",
        "65536",
    );
    for (member, query) in [("vectors", "[1]"), ("searches", "{}")] {
        let body = format!(r#"{{"{member}":[{}]}}"#, vec![query; 70_000].join(","));
        app.send("POST docs/search/batch", body).refused(400, "limit_exceeded", "70000|65536");
    }

    let excluding =
        |ids: u64| packed(1, pb::SearchOptions { exclude: Some((0..ids).collect()), ..Default::default() });
    assert_eq!(
        client.search_batch(excluding(1 << 20)).await.unwrap().into_inner().ids.unwrap().ints,
        [1 << 20]
    );
    let refusal = client.search_batch(excluding((1 << 20) + 1)).await;
    assert_refused(refusal, Code::InvalidArgument, "limit_exceeded", "`exclude`|1048576");
}

#[tokio::test]
async fn a_reply_has_a_most_hits() {
    let app = Fixture::with_docs(1, "dot");
    app.send_bytes("PUT docs/points?first_id=0", &npy(1, &(0..256_u16).map(f32::from).collect::<Vec<_>>()))
        .ok();
    let mut client = app.grpc().await;
    let all = pb::SearchOptions { k: Some(256), ..Default::default() };
    assert_eq!(
        client.search_batch(packed(16_384, all.clone())).await.unwrap().get_ref().scores.len(),
        4_194_304
    );
    assert_refused(
        client.search_batch(packed(16_385, all)).await,
        Code::InvalidArgument,
        "limit_exceeded",
        "4194304",
    );
}

#[test]
fn a_full_budget_refuses_the_write_and_keeps_serving() {
    for (flag, code) in [("--device-memory", "memory_full"), ("--disk-budget", "disk_full")] {
        let app = Fixture::with_args(&[flag, "8MiB"]);
        app.ok("PUT docs", r#"{"dimension":256,"metric":"l2"}"#);
        let put =
            |rows: usize| app.send_bytes("PUT docs/points?first_id=0", &npy(256, &vec![1.0; 256 * rows]));
        put(2).ok();
        let reply = put(9000);
        reply.refused(507, code, "");
        assert_eq!((reply.header("retry-after"), app.count()), (None, 2));
        assert_eq!(app.ok("POST docs/points/delete", r#"{"ids":[0]}"#)["deleted"], 1);
        assert_eq!(app.ok("POST docs/search", json!({"vector": vec![0; 256]}))["hits"][0]["score"], 16.0);
        put(3).ok();
    }
}
