//! The server whose device worker dies.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use serde_json::json;
use tempfile::TempDir;

use crate::fixture::Fixture;
use crate::support::{Server, serve_command, wait_for};

/// Builds the library that breaks the worker, with the compiler that Rust links through.
fn broken_clock(folder: &Path) -> PathBuf {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/broken_clock.c");
    let library = folder.join("broken_clock.so");
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success()
    );
    library
}

#[test]
fn a_dead_worker_gives_503_then_a_failing_exit_and_loses_no_write() {
    let folder = TempDir::new().unwrap();
    let (data, flag) = (folder.path().join("data"), folder.path().join("flag"));
    let mut command = serve_command(&data, &[]);
    command.env("LD_PRELOAD", broken_clock(folder.path())).env("BROKEN_CLOCK_FLAG", &flag);
    let mut app = Fixture { server: Server::spawn_with(command), folder };
    app.server.wait_until_ready();
    app.ok("PUT docs", json!({"dimension": 1, "metric": "dot"}));
    let write = |id: u64| app.send("PUT docs/points", json!({"points": [{"id": id, "vector": [id]}]}));
    let search = |_| app.send("POST docs/search", json!({"vector": [1]}));
    write(0).ok();
    assert_eq!(
        app.ok("GET docs", "")["placement"],
        json!([{"field": "", "device": "cpu", "tier": "device", "rows": 1, "device_bytes": 16 * (4 + 64 + 28), "host_bytes": 0}])
    );

    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(|| (1..).map(|id| (id, write(id))).find(|(_, reply)| reply.status != 200));
        let searcher = scope.spawn(|| (0..).map(search).find(|reply| reply.status != 200));
        wait_for("some writes", || (app.count() > 5).then_some(()));
        std::fs::write(&flag, "").unwrap();
        searcher.join().unwrap().unwrap().refused(503, "device_lost", "cpu|panicked");
        let (acknowledged, refusal) = writer.join().unwrap().unwrap();
        refusal.refused(503, "device_lost", "cpu");
        acknowledged
    });
    app.send("GET /readyz", "").refused(503, "device_lost", "cpu");
    assert!(app.ok("GET /v1/devices", "")["devices"][0]["lost"].is_string());

    assert_eq!(app.server.wait().code(), Some(1));
    assert!(app.server.log().ends_with("error: device cpu was lost: its worker panicked\n"));
    app.server = Server::start(&data, &[]);
    assert_eq!(app.count(), acknowledged);
    assert_eq!(app.ok("POST docs/search", json!({"vector": [1]}))["hits"][0]["id"], acknowledged - 1);
}
