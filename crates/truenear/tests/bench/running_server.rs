use serde_json::{Value, json};

use crate::support::Server;
use crate::{bench, column, complaint, report};

fn collections(server: &Server) -> Value {
    server.request("GET", "/v1/collections", b"").unwrap().json()["collections"].take()
}

#[test]
fn a_running_server_is_left_as_it_was_found() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), &[]);
    let workloads = "search pool ingest writers mixed --batch=2 --bags=4x3 --writers=2";
    let report = report(&format!("{workloads} --rows=200 --dimension=5 --grpc={}", server.grpc_url()));
    assert_eq!(report["setup"]["through"], "grpc");
    assert!(report["results"]["search"][0]["device_ms"].is_null());
    assert_eq!(collections(&server), json!([]));
}

#[test]
fn a_server_that_holds_other_vectors_fails_the_check() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path(), &[]);
    let run = format!(
        "search pool --batch=2 --bags=4x3 --dimension=5 --collection=kept --grpc={}",
        server.grpc_url()
    );
    for _ in ["loads", "reuses"] {
        report(&format!("{run} --rows=200"));
    }
    assert_eq!(collections(&server)[0]["count"], 200);

    let output = bench(&format!("{run} --rows=200 --seed=2 --json"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        (column(&report, "search", "wrong"), column(&report, "pool", "wrong")),
        (vec![6.0], vec![4.0])
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("search: case 1 has 6 wrong answers"));

    assert!(complaint(&format!("{run} --rows=201")).contains("has 200 points, and the data has 201 rows"));
}
