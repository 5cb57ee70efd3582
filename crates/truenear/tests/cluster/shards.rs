//! A collection that no one node has room for.

use std::thread;

use serde_json::{Value, json};

use crate::DOCS;
use crate::minio::Minio;
use crate::nodes::{Node, code, eventually, leader_of, ok, send, start_nodes};
use crate::support::Http;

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
        let points = Vec::from_iter((first..first + 1000).map(|id| json!({"id": id, "vector": vector(id)})));
        ok(node.http(), "PUT", &format!("{DOCS}/points"), json!({"points": points}));
    }
    assert_eq!(nodes.iter().map(rows).sum::<u64>(), POINTS as u64);
    let wanted = expected(7);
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
