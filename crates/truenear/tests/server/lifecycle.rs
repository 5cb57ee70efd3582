//! Starting, stopping, and the command line.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};
use tempfile::TempDir;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_failed, assert_mentions, assert_refused, column, npy};
use crate::support::{Reply, Server, serve_command, truenear, wait_for};

#[test]
fn the_ports_open_before_loading_and_nothing_is_served_half_loaded() {
    let mut app = Fixture::with_docs(1, "l2");
    app.send_bytes("PUT docs/points?first_id=0", &npy(1, &[1.0; 50_000])).ok();
    app.server.kill();
    app.server = Server::spawn(&app.folder.path().join("data"), &[]);
    assert_mentions(app.server.log().lines().next().unwrap(), "listening");
    let count = wait_for("the load", || {
        assert_eq!(app.send("GET /healthz", "").status, 200);
        let reply = app.send("POST docs/points/count", "");
        if reply.status != 200 {
            reply.refused(503, "starting", "loading");
        }
        (reply.status == 200).then(|| reply.ok())
    });
    assert_eq!(count, json!({"count": 50_000}));
}

/// A write whose head the server has accepted, and whose body it is waiting for.
fn begin_write(app: &Fixture, body: &str) -> TcpStream {
    let headers = [&format!("Content-Length: {}", body.len()), "Expect: 100-continue"];
    let stream = app.server.http().begin("PUT", "/v1/collections/docs/points", &headers).unwrap();
    assert_eq!(Reply::read(&stream).unwrap().status, 100);
    stream
}

#[test]
fn a_signal_lets_requests_in_progress_finish() {
    for signal in ["TERM", "INT"] {
        let mut app = Fixture::with_line();
        let body = r#"{"points":[{"id":"late"}]}"#;
        let _idle = TcpStream::connect(app.server.grpc_address()).unwrap();
        let mut write = begin_write(&app, body);
        app.server.signal(signal);
        wait_for("the drain", || app.server.log().contains("draining").then_some(()));
        write.write_all(body.as_bytes()).unwrap();
        assert_eq!(Reply::read(&write).unwrap().ok()["written"], 1);
        assert!(app.server.wait().success());
        assert!(!app.server.log().contains("WARN"));

        app.server = Server::start(&app.folder.path().join("data"), &[]);
        assert_eq!(app.count(), 11);
    }
}

#[test]
fn a_stuck_request_holds_up_the_exit_only_until_the_limit_or_a_second_signal() {
    for (seconds, reason) in [("0", "ran out of time"), ("600", "told again")] {
        let mut app = Fixture::with_args(&["--drain-seconds", seconds]);
        let _stuck = begin_write(&app, "{}");
        app.server.signal("TERM");
        if seconds != "0" {
            wait_for("the drain", || app.server.log().contains("draining").then_some(()));
            app.server.signal("INT");
        }
        assert!(app.server.wait().success());
        assert_mentions(&app.server.log(), reason);
    }
}

#[test]
fn everything_acknowledged_is_there_after_a_restart() {
    let mut app = Fixture::with_line();
    app.ok("POST docs/points/delete", r#"{"ids":[3]}"#);
    app.ok("POST docs/points/payload", r#"{"ids":[4],"set":{"a":1}}"#);
    app.ok("PUT /v1/aliases/live", r#"{"collection":"docs"}"#);
    let state = |app: &Fixture| app.ok("POST live/search", r#"{"vector":[3.2,1],"with_vector":true}"#);
    let before = state(&app);
    app.restart();
    assert_eq!(state(&app), before);
    assert_eq!(app.ok("PUT docs/points", r#"{"points":[{"id":3}]}"#)["sequence"], 4);
}

#[tokio::test]
async fn a_damaged_collection_is_reported_and_leaves_the_others_up() {
    let mut app = Fixture::with_line();
    app.ok("PUT sound", r#"{"dimension":1,"metric":"l2"}"#);
    assert!(app.server.terminate().success());
    let data = app.folder.path().join("data");
    let vectors = data.join("collections/00000001/00000001.vec");
    let mut bytes = std::fs::read(&vectors).unwrap();
    bytes[9] ^= 1;
    std::fs::write(&vectors, bytes).unwrap();
    app.server = Server::start(&data, &[]);

    app.send("POST docs/search", r#"{"vector":[0,0]}"#).refused(500, "damaged", "00000001.vec");
    let listed = app.ok("GET /v1/collections", "")["collections"].take();
    assert_eq!(column(&column(&listed, "error"), "code"), json!(["damaged", null]));
    let mut client = app.grpc().await;
    let refusal = client.count(pb::CountRequest { collection: "docs".into(), filter: String::new() }).await;
    assert_refused(refusal, tonic::Code::DataLoss, "damaged", "00000001.vec");
    let listed =
        client.list_collections(pb::ListCollectionsRequest {}).await.unwrap().into_inner().collections;
    assert_eq!(listed[0].error.as_ref().unwrap().code, "damaged");
    app.ok("PUT sound/points", r#"{"points":[{"id":1,"vector":[1]}]}"#);
    app.ok("DELETE docs", "");
}

#[test]
fn a_server_that_cannot_start_says_why_in_one_line() {
    let app = Fixture::with_line();
    let serve =
        |folder: &str, args: &[&str]| serve_command(&app.folder.path().join(folder), args).output().unwrap();
    assert_failed(serve("data", &[]), "another server|/data");
    let taken = app.server.grpc_address().to_string();
    assert_failed(serve("other", &["--grpc", &taken]), &format!("{taken}|--grpc|in use"));
    assert_failed(serve("other", &["--device", "cuda:99"]), "cuda:99");
    assert_failed(serve("data/format", &[]), "data/format");

    let format = std::fs::read_to_string(app.folder.path().join("data/format")).unwrap();
    std::fs::create_dir(app.folder.path().join("newer")).unwrap();
    std::fs::write(app.folder.path().join("newer/format"), format.replace('1', "999")).unwrap();
    assert_failed(serve("newer", &[]), "format 999");
    assert_eq!(app.count(), 10);
}

#[test]
fn a_flag_beats_its_variable_and_a_bad_value_is_named() {
    let folder = TempDir::new().unwrap();
    let failing = || serve_command(folder.path(), &["--device", "cuda:98"]);
    // The first variable is one that Kubernetes injects.
    let variables = [("TRUENEAR_PORT", "tcp://127.0.0.1:1"), ("TRUENEAR_DEVICE", "cuda:97")];
    assert_failed(failing().envs(variables).output().unwrap(), "cuda:98");
    assert_failed(serve_command(folder.path(), &[]).envs(variables).output().unwrap(), "cuda:97");
    for (variable, mentions) in
        [("TRUENEAR_DEVICE_MEMORY", "--device-memory|512MiB"), ("TRUENEAR_HTTP", "--http|host:port")]
    {
        let output = failing().env(variable, "lots").output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_mentions(str::from_utf8(&output.stderr).unwrap(), &format!("lots|{mentions}"));
    }
}

#[test]
fn devices_are_listed_with_their_budgets() {
    let output = truenear().args(["devices", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(column(&report["devices"], "id").as_array().unwrap().last(), Some(&json!("cpu")));
    let table = String::from_utf8(truenear().arg("devices").output().unwrap().stdout).unwrap();
    assert_mentions(&table, "cpu |cuda:0 ");
    for rejected in report["rejected"].as_array().unwrap() {
        assert_mentions(&table, rejected["reason"].as_str().unwrap());
    }

    let served = Fixture::with_args(&["--device-memory", "512MiB"]).ok("GET /v1/devices", "");
    assert_eq!(
        (column(&served["devices"], "memory_budget"), &served["rejected"]),
        (json!([512 << 20]), &json!([]))
    );
}
