//! Bringing a data directory into a bucket, taking it out again, and making one from the past.

use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::minio::{BUCKET, Minio};
use crate::nodes::{Node, assert_fails, contents, eventually, ok, run};
use crate::support::Server;
use crate::{DOCS, create_docs, upsert};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn serve(minio: &Minio, dir: &Path, args: &[&str]) -> std::process::Output {
    let ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--device", "cpu"];
    run(minio, &[&["serve", "--data-dir", text(dir)], &ports[..], args].concat())
}

#[test]
#[ignore = "needs MinIO"]
fn a_directory_starts_a_cluster_and_leaves_it_with_every_write_with_minio() {
    let (minio, dir, other) = (Minio::start(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let fill = |dir: &Path| {
        let lone = Server::start(dir, &[]);
        create_docs(lone.http());
        upsert(lone.http(), 0..20, "before");
        ok(lone.http(), "PUT", "/v1/aliases/current", json!({"collection": "docs"}));
        contents(lone.http())
    };
    let (before, _) = (fill(dir.path()), fill(other.path()));
    assert_fails(
        run(&minio, &["detach", "--data-dir", text(dir.path())]),
        "is not the data directory of a cluster's node",
    );

    let mut founder = Node::spawn_in(dir, &minio, &[]);
    founder.server.wait_until_ready();
    let second = Node::start(&minio, &[]);
    assert!(contents(second.http()) == before);
    assert_fails(serve(&minio, other.path(), &["--bucket", BUCKET]), "has collections of its own");
    assert!(contents(Server::start(other.path(), &[]).http()) == before);

    let dir = text(founder.dir.path()).to_owned();
    assert_fails(run(&minio, &["detach", "--data-dir", &dir]), "another server is using");
    assert!(founder.server.terminate().success());
    upsert(second.http(), 20..30, "after");
    assert_fails(serve(&minio, dir.as_ref(), &[]), "belongs to a cluster");
    assert_fails(serve(&minio, dir.as_ref(), &["--bucket", "s3://tests/elsewhere"]), "holds no cluster");
    assert!(run(&minio, &["detach", "--data-dir", &dir, "--bucket", BUCKET]).status.success());
    assert!(contents(Server::start(dir.as_ref(), &[]).http()) == contents(second.http()));
}

#[test]
#[ignore = "needs MinIO"]
fn any_time_in_the_kept_history_can_be_restored_with_minio() {
    let (minio, before_all) = (Minio::start(), SystemTime::now());
    let node = Node::start(&minio, &["--checkpoint-after", "1s"]);
    let (http, mut moments) = (node.http(), Vec::new());
    let mut remember = || {
        thread::sleep(Duration::from_millis(5));
        moments.push((SystemTime::now(), contents(http)));
        thread::sleep(Duration::from_millis(5));
    };
    remember();
    create_docs(http);
    upsert(http, 0..500, "first");
    remember();
    eventually("a checkpoint", || node.server.log().contains("wrote a checkpoint").then_some(()));
    upsert(http, 5..10, "second");
    remember();
    ok(http, "POST", &format!("{DOCS}/points/delete"), json!({"ids": [1, 2]}));
    remember();
    ok(http, "DELETE", DOCS, Value::Null);
    remember();

    let restore = |time, dir: &Path| {
        let at = humantime::format_rfc3339_millis(time).to_string();
        run(&minio, &["restore", "--bucket", BUCKET, "--at", &at, "--data-dir", text(dir)])
    };
    for (time, expected) in &moments {
        let dir = tempfile::tempdir().unwrap();
        let restored = restore(*time, dir.path());
        assert!(restored.status.success(), "{}", String::from_utf8_lossy(&restored.stderr));
        assert!(contents(Server::start(dir.path(), &[]).http()) == *expected);
        if expected[0] != json!([]) {
            assert_fails(restore(*time, dir.path()), "restore into an empty directory");
        }
    }
    let dir = tempfile::tempdir().unwrap();
    assert_fails(restore(before_all, dir.path()), "before the kept history, which begins at 20");
    assert_fails(restore(SystemTime::now() + Duration::from_hours(1), dir.path()), "in the future");
}
