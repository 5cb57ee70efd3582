//! `UpsertStream`, and the client's queue of ordered writes over it.

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tonic::{Code, Streaming};
use truenear_client::{OrderedWrites, Servers};
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused};
use crate::support::wait_for;

const BODY_BYTES: &str = r#"truenear_body_bytes{direction="request"}"#;

/// A write of one point, with a payload of about `bytes`.
fn write(id: u64, vector: &[f32], bytes: usize) -> pb::UpsertRequest {
    let payload = format!(r#"{{"text":"{}"}}"#, "x".repeat(bytes));
    let point = pb::Point { id: Some(id.into()), vector: vector.to_vec(), payload, ..Default::default() };
    pb::UpsertRequest { collection: "docs".into(), points: vec![point], ..Default::default() }
}

async fn open(app: &Fixture) -> (mpsc::UnboundedSender<pb::UpsertRequest>, Streaming<pb::WriteResponse>) {
    let (requests, mut queue) = mpsc::unbounded_channel();
    let call = app.grpc().await.upsert_stream(stream::poll_fn(move |cx| queue.poll_recv(cx))).await;
    (requests, call.unwrap().into_inner())
}

fn servers(app: &Fixture) -> Servers {
    Servers::new(&[app.server.http_url().parse().unwrap()], &Default::default()).unwrap()
}

/// A server with room for one large body, and a request that holds it until it is dropped.
fn full_server() -> (Fixture, impl Sized) {
    let app = Fixture::with_args(&["--body-memory=1MB"]);
    app.ok("PUT docs", r#"{"dimension":1,"metric":"dot"}"#);
    let mut holder =
        app.server.http().begin("PUT", "/v1/collections/docs/points", &["Content-Length: 990000"]).unwrap();
    std::io::Write::write_all(&mut holder, &[b' '; 900_000]).unwrap();
    wait_for("the body to be charged", || (metric(&app, BODY_BYTES) == 900_000.0).then_some(()));
    (app, holder)
}

fn metric(app: &Fixture, start: &str) -> f64 {
    let metrics = app.send("GET /metrics", "");
    let line = metrics.text().lines().find(|line| line.starts_with(start)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn writes_commit_in_order_and_none_follows_a_failed_one() {
    let app = Fixture::with_docs(1, "dot");
    let good = (0..20).map(|n| write(0, &[n as f32], 0));
    let requests: Vec<_> = good.chain([write(1, &[1.0, 2.0], 0), write(2, &[1.0], 0)]).collect();
    let replies = app.grpc().await.upsert_stream(stream::iter(requests)).await.unwrap().into_inner();
    let mut replies: Vec<_> = replies.collect().await;
    assert_refused(replies.pop().unwrap(), Code::InvalidArgument, "dimension_mismatch", "");
    let sequences: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().sequence).collect();
    assert_eq!(sequences, (1..=20).collect::<Vec<_>>());
    let stored = app.ok("POST docs/points/get", r#"{"ids":[0,1,2]}"#)["points"].take();
    assert_eq!((stored.as_array().unwrap().len(), stored[0]["vector"][0].as_f64()), (1, Some(19.0)));
    let route = r#"protocol="grpc",route="/truenear.v1.Truenear/UpsertStream""#;
    assert_eq!(
        app.metric(&format!(r#"truenear_request_errors_total{{{route},status="InvalidArgument"}}"#)),
        1.0
    );
    assert_eq!(app.metric(&format!("truenear_requests_total{{{route}}}")), 1.0);
}

#[tokio::test]
async fn a_reply_does_not_wait_for_the_next_request_and_frees_its_memory() {
    let app = Fixture::with_docs(1, "dot");
    let (requests, mut replies) = open(&app).await;
    for id in 0..3 {
        requests.send(write(id, &[1.0], 500_000)).unwrap();
        assert_eq!(replies.message().await.unwrap().unwrap().written, 1);
        assert_eq!(metric(&app, BODY_BYTES), 0.0);
    }
    drop(requests);
    assert_eq!(replies.message().await.unwrap(), None);
}

#[tokio::test]
async fn a_stream_is_held_to_the_memory_for_bodies() {
    let (app, _holder) = full_server();
    let (requests, mut replies) = open(&app).await;
    requests.send(write(0, &[1.0], 500_000)).unwrap();
    assert_refused(replies.message().await, Code::ResourceExhausted, "queue_full", "");
    assert_eq!(app.count(), 0);
}

#[tokio::test]
async fn a_draining_server_takes_no_further_write() {
    let mut app = Fixture::with_docs(1, "dot");
    let (requests, mut replies) = open(&app).await;
    app.server.signal("TERM");
    // The ports close just before the drain begins, so a write may still get in.
    let refusal = loop {
        requests.send(write(0, &[1.0], 0)).unwrap();
        if let refusal @ Err(_) = replies.message().await {
            break refusal;
        }
    };
    assert_refused(refusal, Code::Unavailable, "shutting_down", "");
    drop((requests, replies));
    assert!(tokio::task::spawn_blocking(move || app.server.wait()).await.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_waits_for_a_busy_server_and_keeps_the_order() {
    let (app, holder) = full_server();
    let mut writes = OrderedWrites::new(servers(&app));
    writes.push(write(0, &[1.0], 500_000), "large");
    writes.push(write(0, &[2.0], 0), "small");
    let committing = tokio::spawn(async move {
        [writes.next_committed().await.unwrap(), writes.next_committed().await.unwrap()]
    });
    wait_for("a retry", || (metric(&app, "truenear_refusals_total{reason=\"bytes\"}") >= 2.0).then_some(()));
    assert_eq!(app.count(), 0);
    drop(holder);
    assert_eq!(committing.await.unwrap(), [Some("large"), Some("small")]);
    assert_eq!(app.ok("POST docs/points/get", r#"{"ids":[0]}"#)["points"][0]["vector"][0], 2.0);
}

#[tokio::test]
async fn the_client_knows_which_writes_may_have_committed() {
    let mut app = Fixture::with_docs(1, "dot");
    for (is_killed, unsure) in [(false, &[][..]), (true, &[0, 1])] {
        let servers = servers(&app);
        servers.current().grpc().await.unwrap();
        let mut writes = OrderedWrites::new(servers);
        (0..2).for_each(|id| writes.push(write(id, &[1.0, 2.0], 0), id));
        if is_killed {
            app.server.kill();
        }
        assert_eq!(writes.next_committed().await.unwrap_err().is_ambiguous(), is_killed);
        assert_eq!(writes.pending().copied().collect::<Vec<_>>(), unsure);
    }
}
