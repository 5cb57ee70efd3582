//! Any node takes any request, and every node holds the same.

use std::sync::RwLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use futures_util::{TryStreamExt, stream};
use serde_json::{Value, json};
use truenear_client::Credentials;
use truenear_proto::v1 as pb;

use crate::minio::Minio;
use crate::nodes::{
    Node, SHORT_HISTORY, code, contents, eventually, leader_of, ok, points, run, send, start_nodes,
};
use crate::support::{Http, Server};
use crate::{DOCS, batch, block_on, create_docs, upsert};

fn count(http: Http, options: Value) -> u64 {
    ok(http, "POST", &format!("{DOCS}/points/count"), options)["count"].as_u64().unwrap()
}

fn ties(http: Http) -> Value {
    ok(http, "POST", &format!("{DOCS}/search"), json!({"vector": [1, 0], "k": 50}))["hits"].take()
}

fn finish_job(http: Http, job: &Value) {
    let state =
        || ok(http, "GET", &format!("/v1/jobs/{}", job["id"].as_str().unwrap()), Value::Null)["state"].take();
    assert_eq!(eventually("the job", || Some(state()).filter(|state| state != "running")), "done");
}

/// Makes every kind of change, through each of `nodes` in turn.
fn change_everything(nodes: &[Http]) {
    let mut turns = nodes.iter().copied().cycle();
    let mut next = || turns.next().unwrap();
    create_docs(next());
    upsert(next(), (0..300).rev(), "first");
    upsert(next(), [7, 3], &"large".repeat(150_000));
    ok(next(), "POST", &format!("{DOCS}/points/delete"), json!({"ids": [298]}));
    ok(next(), "POST", &format!("{DOCS}/points/payload"), json!({"ids": [5], "set": {"edited": true}}));
    ok(next(), "PATCH", DOCS, json!({"recall": 0.99}));
    let job = ok(next(), "PUT", &format!("{DOCS}/index"), json!({"kind": "ivf", "lists": 4}));
    nodes.iter().for_each(|&http| finish_job(http, &job));
    ok(next(), "PUT", "/v1/aliases/current", json!({"collection": "docs"}));

    let definition = json!({"vectors": {"image": {"size": 2, "distance": "Euclid", "datatype": "float16"}}, "sparse_vectors": {"words": {}}});
    ok(next(), "PUT", "/collections/mixed", definition);
    ok(next(), "PUT", "/collections/mixed/index", json!({"field_name": "note", "field_schema": "keyword"}));
    let point = json!({"id": 1, "vector": {"image": [1, 2], "words": {"indices": [9], "values": [0.5]}}});
    ok(next(), "PUT", "/collections/mixed/points?wait=true", json!({"points": [point]}));
    ok(
        next(),
        "POST",
        "/collections/mixed/points/vectors/delete",
        json!({"points": [1], "vector": ["image"]}),
    );

    let tokens = json!({"name": "tokens", "dimension": 2, "metric": "dot", "multi": true});
    ok(next(), "PUT", "/v1/collections/mixed/fields", tokens);
    let point = json!({"id": 1, "vectors": {"tokens": [[1, 2], [3, 4]], "image": [5, 6]}});
    ok(next(), "PUT", "/v1/collections/mixed/points/vectors", json!({"points": [point]}));
    ok(next(), "DELETE", "/collections/mixed/vectors/image", Value::Null);
    ok(next(), "PATCH", "/collections/mixed", json!({"sparse_vectors": {"words": {"modifier": "idf"}}}));

    let snapshot = send(next(), "GET", &format!("{DOCS}/snapshot"), Value::Null).body;
    for name in ["copy", "dropped"] {
        let restored = next().request("PUT", &format!("/v1/collections/{name}/snapshot"), &snapshot).unwrap();
        assert_eq!(restored.status, 200, "{}", restored.text());
    }
    ok(next(), "DELETE", "/v1/collections/dropped", Value::Null);
}

#[test]
#[ignore = "needs MinIO"]
fn every_node_and_every_later_one_holds_what_a_lone_server_would_with_minio() {
    let (minio, lone_dir) = (Minio::start(), tempfile::tempdir().unwrap());
    let (nodes, lone) = (start_nodes::<3>(&minio, SHORT_HISTORY), Server::start(lone_dir.path(), &[]));
    let leader = leader_of(&nodes);
    let followers = [1, 2].map(|offset| nodes[(leader + offset) % 3].http());
    change_everything(&followers);
    change_everything(&[lone.http()]);
    let is_like_the_lone =
        |http| assert!(contents(http) == contents(lone.http()) && ties(http) == ties(lone.http()));
    nodes.iter().map(Node::http).for_each(is_like_the_lone);

    // The first checkpoints take snapshots, and a later one adds these few mutations to them.
    let checkpoints = || nodes[leader].server.log().matches("wrote a checkpoint").count();
    for note in ["second", "third"] {
        let before = checkpoints();
        for http in [followers[0], lone.http()] {
            ok(http, "PUT", &format!("{DOCS}/fields"), json!({"name": note, "dimension": 1, "metric": "l2"}));
            upsert(http, [299, 400], note);
        }
        eventually("a checkpoint", || (checkpoints() > before).then_some(()));
    }
    eventually("old slots to go", || (!minio.names().contains(&format!("log/{:020}", 3))).then_some(()));
    is_like_the_lone(Node::start(&minio, SHORT_HISTORY).http());

    let listed = ok(followers[0], "GET", "/v1/cluster", Value::Null);
    assert!(
        nodes.iter().all(|node| listed["nodes"].as_array().unwrap().iter().any(|one| one["id"] == node.id()))
    );
    assert_eq!(nodes.iter().map(|node| node.metric("truenear_cluster_is_leader").unwrap()).sum::<f64>(), 1.0);
    assert_eq!(ok(lone.http(), "GET", "/v1/cluster", Value::Null)["node"], Value::Null);
}

#[test]
#[ignore = "needs MinIO"]
fn large_and_small_writes_of_a_stream_reach_every_node_in_order_with_minio() {
    let minio = Minio::start();
    let nodes = start_nodes::<2>(&minio, &[]);
    create_docs(nodes[0].http());
    // Each overwrites most of the one before, and every third is small. The last but one is refused.
    let write = |round: u64| {
        let payload = json!({"round": round, "pad": "x".repeat(if round % 3 == 1 { 0 } else { 300_000 })});
        let ids = Some(pb::Ids { ints: (round..round + 4).collect(), ..Default::default() });
        let packed =
            pb::PackedPoints { ids, payloads: vec![payload.to_string().into(); 4], ..Default::default() };
        let mode = if round == 12 { pb::WriteMode::Insert } else { pb::WriteMode::Upsert }.into();
        pb::UpsertRequest { collection: "docs".into(), packed: Some(packed), mode, ..Default::default() }
    };
    block_on(async {
        let url = nodes[0].server.grpc_url().parse().unwrap();
        let connection = truenear_client::grpc::connect(&url, &Credentials::default()).await.unwrap();
        let call =
            truenear_client::grpc::client(connection).upsert_stream(stream::iter((0..14).map(write))).await;
        let mut replies = call.unwrap().into_inner();
        for sequence in 1..=12 {
            assert_eq!(replies.try_next().await.unwrap().unwrap().sequence, sequence);
        }
        assert_eq!(
            truenear_proto::error_code(&replies.try_next().await.unwrap_err()).unwrap(),
            "point_exists"
        );
    });
    for node in nodes.iter().chain([&Node::start(&minio, &[])]) {
        let ids = json!({"ids": Vec::from_iter(0..20), "with_payload": ["round"]});
        let found = ok(node.http(), "POST", &format!("{DOCS}/points/get"), ids)["points"].take();
        let rounds =
            found.as_array().unwrap().iter().map(|point| point["payload"]["round"].as_u64().unwrap());
        assert_eq!(Vec::from_iter(rounds), Vec::from_iter((0..15).map(|id| id.min(11))));
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_follower_takes_grpc_calls_and_streams_with_minio() {
    let minio = Minio::start();
    // A stream is far larger than this, so its messages must not stay charged on the way.
    let nodes = start_nodes::<2>(&minio, &["--body-memory", "2MiB"]);
    let follower = &nodes[1 - leader_of(&nodes)];
    create_docs(follower.http());
    let write = |id: u64| {
        let payloads = vec![json!({"pad": "x".repeat(200_000)}).to_string().into()];
        let packed = pb::PackedPoints {
            ids: Some(pb::Ids { ints: vec![id], ..Default::default() }),
            payloads,
            ..Default::default()
        };
        pb::UpsertRequest { collection: "docs".into(), packed: Some(packed), ..Default::default() }
    };
    block_on(async {
        let connection = truenear_client::grpc::connect(
            &follower.server.grpc_url().parse().unwrap(),
            &Credentials::default(),
        )
        .await;
        let mut client = truenear_client::grpc::client(connection.unwrap());
        assert_eq!(client.upsert(write(0)).await.unwrap().into_inner().sequence, 1);
        let refused = client.upsert(pb::UpsertRequest { collection: "none".into(), ..write(0) }).await;
        assert_eq!(truenear_proto::error_code(&refused.unwrap_err()).unwrap(), "collection_not_found");

        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let mut replies = client
            .upsert_stream(stream::poll_fn(move |context| receiver.poll_recv(context)))
            .await
            .unwrap()
            .into_inner();
        for id in 1..20 {
            sender.send(write(id)).await.unwrap();
            assert_eq!(replies.try_next().await.unwrap().unwrap().sequence, id + 1);
        }
        drop(sender);
        assert_eq!(replies.try_next().await.unwrap(), None);

        for (min_sequence, expected) in [("20", Ok(20)), ("21", Err("invalid_request".to_owned()))] {
            let mut request =
                tonic::Request::new(pb::CountRequest { collection: "docs".into(), ..Default::default() });
            request.metadata_mut().insert("truenear-consistency", "local".parse().unwrap());
            request.metadata_mut().insert("truenear-min-sequence", min_sequence.parse().unwrap());
            let counted = client.count(request).await.map(|reply| reply.into_inner().count);
            assert_eq!(counted.map_err(|status| truenear_proto::error_code(&status).unwrap()), expected);
        }
        let job =
            client.compact(pb::CompactRequest { collection: "docs".into() }).await.unwrap().into_inner();
        assert_eq!(
            client.get_job(pb::GetJobRequest { id: job.id.clone() }).await.unwrap().into_inner().id,
            job.id
        );
        assert_eq!(
            client.get_cluster(pb::GetClusterRequest {}).await.unwrap().into_inner().node,
            Some(follower.id())
        );
    });
}

#[test]
#[ignore = "needs MinIO"]
fn a_forwarded_write_keeps_its_tokens_scope_and_the_peers_call_needs_their_key_with_minio() {
    const KEY: &str = "a-key-that-is-long-enough-to-sign-tokens";
    let minio = Minio::start();
    let nodes = start_nodes::<2>(&minio, &["--api-key", KEY]);
    let with = |key: &str, node: &Node, method, path: &str, body: Value| {
        let request = || {
            node.http().request_with(method, path, &[&format!("api-key: {key}")], body.to_string().as_bytes())
        };
        eventually(path, || Some(request().unwrap()).filter(|reply| reply.status != 503))
    };
    let made = run(
        &minio,
        &["token", "--api-key", KEY, "--collection", "docs", "--access", "rw", "--payload", "note=mine"],
    );
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let (token, points) = (String::from_utf8(made.stdout).unwrap(), format!("{DOCS}/points"));
    assert_eq!(with(KEY, &nodes[0], "PUT", DOCS, json!({"dimension": 2, "metric": "dot"})).status, 200);
    assert_eq!(with(KEY, &nodes[1], "PUT", &points, batch([1], "theirs")).status, 200);
    // One of the two forwards.
    for node in &nodes {
        assert_eq!(with(token.trim(), node, "PUT", &points, batch([2], "mine")).status, 200);
        assert_eq!(with(token.trim(), node, "PUT", &points, batch([3], "theirs")).status, 403);
        assert_eq!(
            with(token.trim(), node, "POST", &format!("{points}/delete"), json!({"ids": [1]})).json()["deleted"],
            0
        );
        assert_eq!(with("wrong", node, "PUT", &points, batch([4], "mine")).status, 401);

        let headers = ["content-type: application/grpc", &format!("api-key: {KEY}")];
        for method in ["/truenear.peer.v1.Peer/Log", "/truenear.peer.v1.Peer/Shards"] {
            let call = Http(node.server.grpc_address()).request_with("POST", method, &headers, &[0; 5]);
            assert_eq!(call.unwrap().header("grpc-status"), Some("16"));
        }
    }
    assert_eq!(with(KEY, &nodes[0], "POST", &format!("{points}/count"), json!({})).json()["count"], 2);
}

#[test]
fn a_lone_server_takes_the_read_options() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), &[]);
    create_docs(server.http());
    let sequence = upsert(server.http(), 0..3, "");
    assert_eq!(count(server.http(), json!({"consistency": "local", "min_sequence": sequence})), 3);
    assert_eq!(
        ok(server.http(), "GET", &format!("{DOCS}?consistency=fresh&min_sequence=1"), Value::Null)["count"],
        3
    );
    let count_with = |options| code(&send(server.http(), "POST", &format!("{DOCS}/points/count"), options));
    assert_eq!(count_with(json!({"min_sequence": sequence + 1})), "invalid_request");
    assert_eq!(count_with(json!({"consistency": "all"})), "invalid_request");
    assert_eq!(count_with(json!({"consistency": "local", "other": 1})), "invalid_request");
}

#[test]
#[ignore = "needs MinIO"]
fn a_rolling_restart_fails_no_request_of_a_client_that_retries_with_minio() {
    let minio = Minio::start();
    let mut nodes = start_nodes::<3>(&minio, &[]);
    create_docs(nodes[0].http());
    let (addresses, is_over) = (RwLock::new(nodes.each_ref().map(Node::http)), AtomicBool::new(false));
    let retried = |turn: u64, method, route, body: Value| {
        let mut turns = turn as usize..;
        let reply = eventually(route, || {
            let http = addresses.read().unwrap()[turns.next().unwrap() % 3];
            http.request(method, &format!("{DOCS}{route}"), body.to_string().as_bytes())
                .ok()
                .filter(|reply| reply.status != 503)
        });
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.json()
    };
    let written = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let write_and_read = |id: u64| {
                retried(id, "PUT", "/points", batch([id], ""));
                assert_eq!(retried(id + 1, "POST", "/points/count", json!({}))["count"], id + 1);
            };
            (0..20_000).take_while(|_| !is_over.load(Relaxed)).map(write_and_read).count()
        });
        for _ in 0..3 {
            let leader = leader_of(&nodes);
            assert!(nodes[leader].server.terminate().success());
            assert!(nodes[leader].server.log().contains("handed over"));
            nodes[leader].respawn();
            nodes[leader].server.wait_until_ready();
            *addresses.write().unwrap() = nodes.each_ref().map(Node::http);
        }
        is_over.store(true, Relaxed);
        client.join().unwrap()
    });
    assert!(written > 0 && nodes.iter().all(|node| points(node.http(), "docs").len() == written));
}

#[test]
#[ignore = "needs MinIO"]
fn concurrent_writers_share_slots_with_minio() {
    let minio = Minio::start();
    let node = Node::start(&minio, &[]);
    create_docs(node.http());
    let (http, slots) =
        (node.http(), || node.metric(r#"truenear_bucket_requests_total{operation="put_slot"}"#).unwrap());
    let before = slots();
    upsert(http, [0], "");
    assert_eq!(slots(), before + 1.0);

    node.to_bucket.set(crate::link::State::Stalled);
    thread::scope(|scope| {
        (1..=20).for_each(|id| drop(scope.spawn(move || upsert(http, [id], ""))));
        thread::sleep(std::time::Duration::from_secs(1));
        node.to_bucket.set(crate::link::State::Open);
    });
    assert!(slots() < before + 15.0 && count(http, json!({})) == 21);
}
