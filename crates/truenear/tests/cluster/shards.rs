//! A collection that no one node has room for.

use std::path::Path;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::DOCS;
use crate::minio::{BUCKET, Minio};
use crate::nodes::{
    Node, SHORT_HISTORY, assert_fails, code, eventually, leader_of, ok, points, run, send, start_nodes,
};
use crate::support::{Http, Server};

const DIMENSION: usize = 256;
const BUDGET: usize = 8 << 20;
/// A row takes four bytes for each component and one for its code, so these take over three budgets.
const POINTS: usize = 20_000;
const NODES: usize = 6;

/// Small integers, so that scores are exact and often tie.
fn vector(id: usize) -> Vec<i32> {
    (0..DIMENSION).map(|at| ((id + 1) * (at * at + 7) % 1009 % 3) as i32 - 1).collect()
}

fn search(http: Http, like: usize) -> Result<Value, String> {
    let request = json!({"vector": vector(like), "k": 40, "offset": 5, "with_payload": false});
    let reply = send(http, "POST", &format!("{DOCS}/search"), request);
    if reply.status != 200 {
        assert_eq!((reply.status, code(&reply).as_str()), (503, "replica_behind"), "{}", reply.json());
        return Err(reply.json()["error"]["message"].as_str().unwrap().to_owned());
    }
    Ok(reply.json()["hits"].as_array().unwrap().iter().map(|hit| hit["id"].clone()).collect())
}

fn expected(like: usize) -> Value {
    let (query, mut ids) = (vector(like), Vec::from_iter(0..POINTS));
    ids.sort_by_cached_key(|&id| -vector(id).iter().zip(&query).map(|(a, b)| a * b).sum::<i32>());
    json!(ids[5..45])
}

fn rows(node: &Node) -> u64 {
    let placement = ok(node.http(), "GET", DOCS, Value::Null)["placement"].take();
    placement.as_array().unwrap().iter().map(|placed| placed["rows"].as_u64().unwrap()).sum()
}

fn upsert_vectors(http: Http, ids: std::ops::Range<usize>) {
    let points = Vec::from_iter(ids.map(|id| json!({"id": id, "vector": vector(id)})));
    ok(http, "PUT", &format!("{DOCS}/points"), json!({"points": points}));
}

fn downloaded(node: &Node) -> usize {
    node.metric(r#"truenear_bucket_bytes_total{operation="get"}"#).unwrap() as usize
}

/// Whether any file under `folder` has these bytes.
fn has_bytes(folder: &Path, bytes: &[u8]) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| match fs::read(entry.path()) {
        Ok(file) => file.windows(bytes.len()).any(|window| window == bytes),
        Err(_) => has_bytes(&entry.path(), bytes),
    })
}

#[test]
#[ignore = "needs MinIO"]
fn a_collection_of_three_nodes_memory_is_exact_through_a_kill_with_minio() {
    let (minio, budget) = (Minio::start(), BUDGET.to_string());
    let args = ["--device-memory", &budget, "--host-memory", "0"];
    let mut nodes = Vec::from(start_nodes::<NODES>(&minio, &args));
    let leader = leader_of(&nodes);
    ok(
        nodes[0].http(),
        "PUT",
        DOCS,
        json!({"dimension": DIMENSION, "metric": "dot", "shards": NODES, "replicas": 1}),
    );
    for (first, node) in (0..POINTS).step_by(1000).zip(nodes.iter().cycle()) {
        upsert_vectors(node.http(), first..first + 1000);
    }
    assert_eq!(nodes.iter().map(rows).sum::<u64>(), POINTS as u64);
    // Each stores and downloads about a sixth of the vectors.
    let limit = POINTS * DIMENSION * 4 / 4;
    for node in &nodes {
        let disk = ok(node.http(), "GET", DOCS, Value::Null)["disk_bytes"].as_u64().unwrap() as usize;
        assert!(disk < limit && downloaded(node) < limit, "{disk} and {}", downloaded(node));
    }
    let wanted = expected(7);
    let batch = json!({"searches": vec![json!({"vector": vector(7), "k": 40, "offset": 5}); 300]});
    let found = ok(nodes[0].http(), "POST", &format!("{DOCS}/search/batch"), batch);
    assert_eq!(found["results"][299]["hits"][39]["id"], wanted[39]);
    nodes.iter().for_each(|node| assert_eq!(search(node.http(), 7).unwrap(), wanted));

    let victim = (leader + 1) % NODES;
    nodes[victim].server.kill();
    let problem = search(nodes[leader].http(), 7).unwrap_err();
    assert!(problem.contains("shards [") && problem.contains(&nodes[victim].id()), "{problem}");
    // A new node on an empty disk takes its place.
    nodes[victim] = Node::start(&minio, &args);
    assert_eq!(eventually("the shard", || search(nodes[leader].http(), 7).ok()), wanted);
}

#[test]
#[ignore = "needs MinIO"]
fn shards_outlast_drains_checkpoints_restores_and_the_loss_of_every_disk_with_minio() {
    let (minio, args) = (Minio::start(), [SHORT_HISTORY, &["--erase-after", "2s"]].concat());
    let mut nodes = start_nodes::<3>(&minio, &args);
    let leader = leader_of(&nodes);
    let [other, drained] = [1, 2].map(|step| (leader + step) % 3);
    let http = nodes[other].http();
    ok(http, "PUT", DOCS, json!({"dimension": DIMENSION, "metric": "dot", "shards": 6, "replicas": 1}));
    upsert_vectors(http, 0..1200);
    let secret = [12_345.678_f32; DIMENSION];
    ok(http, "PUT", &format!("{DOCS}/points"), json!({"points": [{"id": "secret", "vector": &secret[..]}]}));
    let holders = |nodes: &[Node]| {
        let bytes = secret[0].to_le_bytes().repeat(4);
        nodes.iter().filter(|node| has_bytes(&node.dir.path().join("collections"), &bytes)).count()
    };
    assert_eq!((nodes.iter().map(rows).sum::<u64>(), holders(&nodes)), (1201, 1));
    ok(http, "POST", &format!("{DOCS}/points/delete"), json!({"ids": ["secret"]}));

    let peers = ok(http, "GET", "/cluster", Value::Null)["result"].take();
    assert_eq!((&peers["status"], peers["peers"].as_object().unwrap().len()), (&json!("enabled"), 3));
    let info = ok(http, "GET", "/collections/docs/cluster", Value::Null)["result"].take();
    assert_eq!(
        [&info["local_shards"], &info["remote_shards"]].map(|it| it.as_array().unwrap().len()),
        [2, 4]
    );

    // Writes and reads go on while the leader and another node load the third one's shards.
    let (url, id, mut count) = (nodes[other].server.http_url(), nodes[drained].id(), 1200);
    assert_fails(run(&minio, &["drain", "--url", &url, "nowhere:1"]), "is not one of the nodes");
    thread::scope(|scope| {
        let draining = scope.spawn(|| run(&minio, &["drain", "--url", &url, &id]));
        while !draining.is_finished() {
            upsert_vectors(http, count..count + 2);
            count += 2;
            search(http, 7).unwrap();
            thread::sleep(std::time::Duration::from_millis(100));
        }
        let said = draining.join().unwrap();
        assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    });
    assert_eq!(nodes[drained].metric(r#"truenear_collection_shards_held{collection="docs"}"#), Some(0.0));
    nodes[drained].server.kill();
    let expected = points(http, "docs");
    let is_right = |(point, id): (&Value, usize)| {
        point["id"] == id && point["vector"] == json!(Vec::from_iter(vector(id).into_iter().map(f64::from)))
    };
    assert!(expected.len() == count && expected.iter().zip(0..).all(is_right));
    eventually("the erasure", || {
        (holders(&nodes[other..=other]) + holders(&nodes[leader..=leader]) == 0).then_some(())
    });

    let snapshot = send(http, "GET", &format!("{DOCS}/snapshot"), Value::Null);
    let restored = http.request("PUT", "/v1/collections/copy/snapshot", &snapshot.body).unwrap();
    assert_eq!(restored.status, 200, "{}", restored.text());
    assert!(points(http, "copy") == expected);
    let checkpoints = |node: &Node| node.server.log().matches("wrote a checkpoint").count();
    let before = checkpoints(&nodes[leader]);
    ok(http, "DELETE", "/v1/collections/copy", Value::Null);
    eventually("a checkpoint", || (checkpoints(&nodes[leader]) > before).then_some(()));

    nodes[leader].server.kill();
    nodes[other].server.kill();
    let dir = nodes[other].dir.path().to_str().unwrap().to_owned();
    assert_fails(run(&minio, &["detach", "--data-dir", &dir]), "has only some shards");
    assert!(run(&minio, &["detach", "--data-dir", &dir, "--bucket", BUCKET]).status.success());
    assert!(points(Server::start(dir.as_ref(), &[]).http(), "docs") == expected);
    for node in [leader, other] {
        nodes[node].lose_disk();
        nodes[node].respawn();
    }
    nodes[other].server.wait_until_ready();
    assert!(points(nodes[other].http(), "docs") == expected);
}

#[test]
#[ignore = "needs MinIO"]
fn every_search_is_answered_while_points_change_and_the_leader_dies_with_minio() {
    let minio = Minio::start();
    let mut nodes = start_nodes::<3>(&minio, &[]);
    let leader = leader_of(&nodes);
    let [first, second] = [1, 2].map(|step| nodes[(leader + step) % 3].http());
    let definition =
        json!({"vectors": {"size": 2, "distance": "Dot"}, "shard_number": 3, "replication_factor": 2});
    ok(first, "PUT", "/collections/docs", definition);
    let described = ok(second, "GET", "/collections/docs", Value::Null)["result"].take();
    let params = &described["config"]["params"];
    assert_eq!(
        [&params["shard_number"], &params["replication_factor"], &described["warnings"]],
        [&json!(3), &json!(2), &Value::Null]
    );

    // Each write gives every point the same score, so a mix of two sequences shows.
    let write = |round: u64| {
        let points = Vec::from_iter((0..60).map(|id| json!({"id": id, "vector": [round, id]})));
        ok(first, "PUT", &format!("{DOCS}/points"), json!({"points": points}));
    };
    let read = || {
        let hits =
            ok(second, "POST", &format!("{DOCS}/search"), json!({"vector": [1, 0], "k": 100}))["hits"].take();
        let hits = hits.as_array().unwrap();
        assert!(
            hits.len() == 60
                && hits.iter().zip(0..).all(|(hit, id)| hit["id"] == id && hit["score"] == hits[0]["score"]),
            "{hits:?}"
        );
        hits[0]["score"].as_f64().unwrap()
    };
    write(1);
    thread::scope(|scope| {
        let writer = scope.spawn(|| (2..=40).for_each(write));
        while !writer.is_finished() {
            read();
        }
    });
    nodes[leader].server.kill();
    assert_eq!(read(), 40.0);

    let changed = eventually("a leader", || {
        Some(send(first, "PATCH", DOCS, json!({"shards": 6, "replicas": 1})))
            .filter(|reply| reply.status == 200)
    });
    assert_eq!(changed.json()["shards"].as_array().unwrap().len(), 6);
    eventually("one copy of each point", || {
        assert_eq!(read(), 40.0);
        ([1, 2].map(|step| rows(&nodes[(leader + step) % 3])).iter().sum::<u64>() == 60).then_some(())
    });
}

#[test]
#[ignore = "needs MinIO"]
fn detaching_discards_nothing_if_the_bucket_has_lost_writes_with_minio() {
    let minio = Minio::start();
    let mut nodes = start_nodes::<2>(&minio, &[]);
    let leader = leader_of(&nodes);
    let (http, dir) = (nodes[1 - leader].http(), nodes[1 - leader].dir.path().to_str().unwrap().to_owned());
    ok(http, "PUT", DOCS, json!({"dimension": DIMENSION, "metric": "dot", "shards": 2, "replicas": 1}));
    upsert_vectors(http, 0..20);
    assert_eq!(points(http, "docs").len(), 20);
    assert!(nodes[1 - leader].server.terminate().success());
    nodes[leader].server.kill();
    minio.names().iter().filter(|name| name.starts_with("log/")).for_each(|name| minio.delete(name));
    assert_fails(run(&minio, &["detach", "--data-dir", &dir, "--bucket", BUCKET]), "lost or changed log/");
    assert_fails(run(&minio, &["detach", "--data-dir", &dir]), "has only some shards");
}
