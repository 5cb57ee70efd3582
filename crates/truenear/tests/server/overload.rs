//! The bounds on connections, requests and bytes, and clients that are too slow.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::json;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused};
use crate::support::{Reply, wait_for};

const COUNT: &str = "/v1/collections/docs/points/count";

fn with_docs(args: &[&str]) -> Fixture {
    let app = Fixture::with_args(args);
    app.ok("PUT docs", json!({"dimension": 1, "metric": "l2"}));
    app
}

impl Fixture {
    /// The value of one series.
    pub fn metric(&self, series: &str) -> f64 {
        let page = self.send("GET /metrics", "");
        let value = page.text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {}", page.text())).parse().unwrap()
    }

    fn wait_until(&self, series: &str, holds: impl Fn(f64) -> bool) {
        wait_for(series, || holds(self.metric(series)).then_some(()));
    }

    /// A count that has sent all of its body of spaces but the last byte.
    fn begin_count(&self, bytes: usize) -> TcpStream {
        let mut stream =
            self.server.http().begin("POST", COUNT, &[&format!("Content-Length: {bytes}")]).unwrap();
        stream.write_all(&vec![b' '; bytes - 1]).unwrap();
        stream
    }
}

fn finish(mut count: TcpStream) -> Reply {
    count.write_all(b" ").unwrap();
    Reply::read(&count).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn requests_past_the_limit_get_429_on_both_ports_while_probes_are_answered() {
    let app = with_docs(&["--requests-max=2"]);
    let (first, second) = (app.begin_count(2), app.begin_count(2));
    app.wait_until("truenear_requests_in_flight", |count| count == 2.0);
    let refusal = app.send("GET docs", "");
    refusal.refused(429, "queue_full", "2 requests|--requests-max");
    assert_eq!(refusal.header("retry-after"), Some("1"));
    let refusal = app.grpc().await.list_aliases(pb::ListAliasesRequest {}).await;
    assert_refused(refusal, tonic::Code::ResourceExhausted, "queue_full", "2 requests");
    assert_eq!(app.send("GET /readyz", "").status, 200);

    finish(first).ok();
    drop(second);
    app.wait_until("truenear_requests_in_flight", |count| count == 0.0);
    app.ok("GET docs", "");
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_closed() {
    let app = Fixture::with_args(&["--connections-max=1"]);
    let held = wait_for("the place", || {
        let mut stream = TcpStream::connect(app.server.http().0).unwrap();
        stream.write_all(b"GET /v1/aliases HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        (Reply::read(&stream).unwrap().status == 200).then_some(stream)
    });
    app.send("GET /v1/aliases", "").refused(429, "queue_full", "--connections-max");
    assert_eq!(app.send("GET /healthz", "").status, 200);
    let mut silent = TcpStream::connect(app.server.grpc_address()).unwrap();
    silent.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    drop(held);
    wait_for("the place", || (app.send("GET /v1/aliases", "").status == 200).then_some(()));
}

#[test]
fn large_bodies_share_a_budget_that_small_ones_pass() {
    let app = with_docs(&["--body-memory=1MB"]);
    let (series, large) = (r#"truenear_body_bytes{direction="request"}"#, vec![b' '; 200_000]);
    let held = app.begin_count(999_999);
    app.wait_until(series, |bytes| bytes == 999_998.0);
    app.send_bytes("POST docs/points/count", &large).refused(429, "queue_full", "1000000|--body-memory");
    let inflated = app.server.http().request_with("POST", COUNT, &["Content-Encoding: gzip"], &gzip(&large));
    inflated.unwrap().refused(429, "queue_full", "--body-memory");
    app.ok("POST docs/search", r#"{"vector":[1]}"#);

    finish(held).ok();
    app.send_bytes("POST docs/points/count", &large.repeat(10)).ok();
    assert_eq!(app.metric(series), 0.0);
}

#[test]
fn a_gzip_body_is_inflated_up_to_the_limit_and_checked() {
    let app = with_docs(&[]);
    let send = |body: &[u8]| {
        let path = "/v1/collections/docs/points";
        app.server.http().request_with("PUT", path, &["Content-Encoding: gzip"], body).unwrap()
    };
    let points: Vec<_> = (0..5000).map(|id| json!({"id": id, "vector": [id]})).collect();
    let body = gzip(json!({"points": points}).to_string().as_bytes());
    let mut flipped = body.clone();
    flipped[body.len() - 6] ^= 1;
    for broken in
        [&body[..body.len() - 1], &body[..99], &flipped, b"{}", &[&body[..], b"more than a header"].concat()]
    {
        send(broken).refused(400, "invalid_request", "gzip");
    }
    send(&gzip(&vec![b' '; 1 << 20]).repeat(1000)).refused(413, "too_large", "67108864");
    assert_eq!(app.count(), 0);
    assert_eq!(send(&body).ok()["written"], 5000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_client_that_stalls_or_drips_is_given_up_on() {
    let app = with_docs(&["--client-timeout-seconds=1"]);
    let mut half_head = TcpStream::connect(app.server.http().0).unwrap();
    half_head.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    half_head.write_all(b"GET /heal").unwrap();
    let stalled = app.begin_count(2);
    let dripping = app.server.http().begin("POST", COUNT, &["Content-Length: 1000"]).unwrap();
    let mut tap = dripping.try_clone().unwrap();
    std::thread::spawn(move || {
        while tap.write_all(b" ").is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
    });
    let refusal = app.grpc().await.restore_snapshot(stream::pending::<pb::RestoreSnapshotRequest>()).await;
    assert_refused(refusal, tonic::Code::DeadlineExceeded, "deadline_exceeded", "paused for 1s");
    for stream in [stalled, dripping] {
        Reply::read(&stream).unwrap().refused(504, "deadline_exceeded", "bytes a second");
    }
    half_head.read_to_end(&mut Vec::new()).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn unread_replies_are_bounded_and_then_dropped() {
    let app = with_docs(&["--client-timeout-seconds=3", "--body-memory=30MB"]);
    app.ok("PUT docs/points", json!({"points": [{"id": 1, "payload": {"text": "x".repeat(1_000_000)}}]}));
    let (series, body) =
        (r#"truenear_body_bytes{direction="reply"}"#, json!({"ids": vec![1; 20]}).to_string());

    // An HTTP/2 client that reads its socket, and never opens its window.
    let io = TokioIo::new(tokio::net::TcpStream::connect(app.server.grpc_address()).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    let ids = Some([1u64; 20].into_iter().collect());
    let message =
        pb::GetPointsRequest { collection: "docs".into(), ids, ..Default::default() }.encode_to_vec();
    let framed = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
    let request = hyper::Request::post(app.server.grpc_url() + "/truenear.v1.Truenear/GetPoints");
    let request = request.header("content-type", "application/grpc").body(Full::new(framed)).unwrap();
    let _unread = sender.send_request(request).await.unwrap();
    app.wait_until(series, |bytes| bytes > 20e6);
    app.send("POST docs/points/get", &body).refused(429, "queue_full", "replies|30000000");
    assert_eq!(app.count(), 1);
    app.wait_until(series, |bytes| bytes == 0.0);

    let length = format!("Content-Length: {}", body.len());
    let mut unread = app.server.http().begin("POST", "/v1/collections/docs/points/get", &[&length]).unwrap();
    unread.write_all(body.as_bytes()).unwrap();
    app.wait_until(r#"truenear_refusals_total{reason="slow_client"}"#, |count| count == 2.0);
    app.wait_until(series, |bytes| bytes == 0.0);
    assert!(Reply::read(&unread).is_err());
}
