//! A bucket that is down, damaged or unfit, and nodes that run out of room or lose their files.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

use crate::link::State;
use crate::minio::{BUCKET, Minio, use_bucket_at};
use crate::nodes::{
    Node, SHORT_HISTORY, assert_fails, code, contents, eventually, leader_of, ok, points, send, start_nodes,
};
use crate::support::{Http, Reply, serve_command};
use crate::{DOCS, batch, create_docs, upsert};

fn count(http: Http, consistency: &str) -> Reply {
    send(http, "POST", &format!("{DOCS}/points/count"), json!({"consistency": consistency}))
}

#[test]
#[ignore = "needs MinIO"]
fn while_the_bucket_is_down_writes_may_be_retried_and_local_reads_go_on_with_minio() {
    let minio = Minio::start();
    let mut nodes = start_nodes::<2>(&minio, &[]);
    create_docs(nodes[0].http());
    upsert(nodes[0].http(), 0..5, "");
    nodes.iter().for_each(|node| assert_eq!(points(node.http(), "docs").len(), 5));
    let follower = 1 - leader_of(&nodes);

    nodes.iter().for_each(|node| node.to_bucket.set(State::Broken));
    nodes[follower].server.kill();
    nodes[follower].respawn();
    for node in &nodes {
        eventually("a refusal", || {
            (code(&count(node.http(), "fresh")) == "bucket_unavailable").then_some(())
        });
        let refused = send(node.http(), "PUT", &format!("{DOCS}/points"), batch([9], ""));
        assert_eq!(
            (refused.status, &*code(&refused), refused.header("retry-after")),
            (503, "bucket_unavailable", Some("1"))
        );
        assert_eq!(count(node.http(), "local").json()["count"], 5);
        assert!(node.metric(r#"truenear_bucket_errors_total{operation="get"}"#) > Some(0.0));
    }
    assert_eq!(send(nodes[1 - follower].http(), "GET", "/readyz", Value::Null).status, 200);

    nodes.iter().for_each(|node| node.to_bucket.set(State::Open));
    upsert(nodes[follower].http(), [5], "");
    nodes.iter().for_each(|node| assert_eq!(points(node.http(), "docs").len(), 6));
}

#[test]
#[ignore = "needs MinIO"]
fn a_damaged_object_is_named_and_never_served_with_minio() {
    let minio = Minio::start();
    let mut first = Node::start(&minio, &[]);
    create_docs(first.http());
    upsert(first.http(), 0..2, &"large".repeat(150_000));
    upsert(first.http(), 2..4, "small");
    let expected = contents(first.http());
    assert!(first.server.terminate().success());

    let part = minio.names().into_iter().find(|name| minio.get(name).len() > 1 << 20).unwrap();
    let slot = minio
        .names()
        .into_iter()
        .find(|name| minio.get(name).windows(5).any(|bytes| bytes == b"small"))
        .unwrap();
    for name in [part, slot] {
        let intact = minio.get(&name);
        minio.put(
            &name,
            intact.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == intact.len() - 9)).collect(),
        );
        let mut node = Node::spawn(&minio, &[]);
        let refused = eventually("the damage", || {
            Some(count(node.http(), "fresh")).filter(|reply| code(reply) == "damaged")
        });
        assert!(refused.text().contains(&name), "{}", refused.text());
        assert_eq!(node.metric("truenear_cluster_stalled"), Some(1.0));
        assert_ne!(send(node.http(), "GET", "/readyz", Value::Null).status, 200);

        minio.put(&name, intact);
        node.server.wait_until_ready();
        assert!(contents(node.http()) == expected && node.server.terminate().success());
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_node_whose_files_are_damaged_fetches_them_again_with_minio() {
    let minio = Minio::start();
    let mut node = Node::start(&minio, &[]);
    create_docs(node.http());
    upsert(node.http(), 0..50, "kept");
    ok(node.http(), "PUT", &format!("{DOCS}/index"), json!({"kind": "ivf", "lists": 2}));
    eventually("the index", || {
        (ok(node.http(), "GET", DOCS, Value::Null)["indexes"][0]["lists"] == 2).then_some(())
    });
    let expected = contents(node.http());
    for file in ["index-0", "00000001.vec"] {
        assert!(node.server.terminate().success());
        for folder in std::fs::read_dir(node.dir.path().join("collections")).unwrap() {
            std::fs::write(folder.unwrap().path().join(file), [1; 400]).unwrap();
        }
        node.respawn();
        node.server.wait_until_ready();
        assert!(contents(node.http()) == expected && node.server.log().contains("fetching damaged"));
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_node_stops_and_keeps_its_data_if_the_bucket_has_lost_writes_with_minio() {
    let minio = Minio::start();
    let mut node = Node::start(&minio, &[]);
    create_docs(node.http());
    upsert(node.http(), 0..5, "");
    assert!(node.server.terminate().success());
    minio.names().iter().filter(|name| name.starts_with("log/")).for_each(|name| minio.delete(name));
    node.respawn();
    let refused =
        eventually("the loss", || Some(count(node.http(), "fresh")).filter(|reply| code(reply) == "damaged"));
    assert!(refused.text().contains("lost or changed log/"), "{}", refused.text());
    assert_eq!(count(node.http(), "local").json()["count"], 5);
}

#[test]
#[ignore = "needs MinIO"]
fn a_full_leader_refuses_before_the_log_and_a_full_follower_stops_serving_with_minio() {
    let minio = Minio::start();
    let leader = Node::start(&minio, &[&["--disk-budget", "4MiB"], SHORT_HISTORY].concat());
    create_docs(leader.http());
    let small = Node::start(&minio, &["--disk-budget", "1MiB"]);
    let write = |id| send(leader.http(), "PUT", &format!("{DOCS}/points"), batch([id], &"x".repeat(100_000)));
    let (stored, refused) =
        (0..100).map(|id| (id, write(id))).find(|(_, reply)| reply.status != 200).unwrap();
    assert_eq!((code(&refused), points(leader.http(), "docs").len() as u64), ("disk_full".into(), stored));
    eventually("the follower to stall", || {
        (small.metric("truenear_cluster_stalled") == Some(1.0)).then_some(())
    });
    assert_eq!(code(&count(small.http(), "fresh")), "replica_behind");

    // A later checkpoint takes it past the writes that it has no room for.
    ok(leader.http(), "POST", &format!("{DOCS}/points/delete"), json!({"ids": Vec::from_iter(1..stored)}));
    ok(leader.http(), "DELETE", DOCS, Value::Null);
    create_docs(leader.http());
    upsert(leader.http(), [1], "");
    assert!(contents(small.http()) == contents(leader.http()));
}

#[test]
#[ignore = "needs MinIO"]
fn what_is_deleted_leaves_every_disk_and_then_the_bucket_with_minio() {
    const SECRET: &str = "a secret that must go";
    let minio = Minio::start();
    let nodes = start_nodes::<2>(&minio, &[SHORT_HISTORY, &["--erase-after", "3s"]].concat());
    let holds = |bytes: Vec<u8>| bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes());
    let bucket_holds =
        |folder| minio.names().iter().any(|name| name.starts_with(folder) && holds(minio.get(name)));
    create_docs(nodes[0].http());
    upsert(nodes[0].http(), 1..2000, "kept");
    upsert(nodes[0].http(), [0], SECRET);
    eventually("a checkpoint", || bucket_holds("data").then_some(()));

    ok(nodes[0].http(), "POST", &format!("{DOCS}/points/delete"), json!({"ids": [0]}));
    eventually("the bucket to forget", || (!bucket_holds("")).then_some(()));
    for node in &nodes {
        let folder =
            std::fs::read_dir(node.dir.path().join("collections")).unwrap().next().unwrap().unwrap().path();
        let disk_holds = || {
            std::fs::read_dir(&folder)
                .unwrap()
                .any(|file| holds(std::fs::read(file.unwrap().path()).unwrap_or_default()))
        };
        eventually("the disk to forget", || (!disk_holds()).then_some(()));
    }
    assert_eq!(points(Node::start(&minio, &[]).http(), "docs").len(), 1999);
}

#[test]
#[ignore = "needs MinIO"]
fn a_missing_bucket_and_a_wrong_secret_are_refused_in_the_stores_words_with_minio() {
    let (minio, dir) = (Minio::start(), tempfile::tempdir().unwrap());
    let start = |bucket, secret: Option<&str>| {
        let mut command = serve_command(dir.path(), &["--bucket", bucket]);
        use_bucket_at(&mut command, minio.address);
        command.envs(secret.map(|secret| ("AWS_SECRET_ACCESS_KEY", secret))).output().unwrap()
    };
    assert_fails(
        start("s3://missing/a", None),
        "cannot use s3://missing/a: the bucket failed: NoSuchBucket: ",
    );
    assert_fails(start(BUCKET, Some("wrong-secret")), "the bucket failed: SignatureDoesNotMatch: ");
}

/// Has no object, and takes every write.
fn ignore_conditions(stream: TcpStream) -> Option<()> {
    let mut input = BufReader::new(&stream);
    let head: Vec<String> =
        input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    input.read_exact(&mut vec![0; length.unwrap_or(0)]).ok()?;
    let status = if head.first()?.starts_with("PUT") { "200 OK" } else { "404 Not Found" };
    write!(&stream, "HTTP/1.1 {status}\r\netag: \"1\"\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok()
}

#[test]
fn a_store_that_ignores_conditions_is_refused_by_name() {
    let (store, dir) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let mut command = serve_command(dir.path(), &["--bucket", BUCKET]);
    use_bucket_at(&mut command, store.local_addr().unwrap());
    thread::spawn(move || store.incoming().flatten().for_each(|stream| _ = ignore_conditions(stream)));
    assert_fails(
        command.output().unwrap(),
        &format!("cannot use {BUCKET}: the store ignores the condition If-None-Match"),
    );
    // The directory has not joined anything.
    crate::support::Server::start(dir.path(), &[]);
}
