//! Real nodes, each with links of its own to the bucket and from its peers.

use std::path::Path;
use std::process::{Command, Output};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::link::Link;
use crate::minio::{BUCKET, Minio, use_bucket_at};
use crate::support::{Http, Reply, Server, serve_command, truenear, wait_for};

/// Checkpoints come often, and old history goes at once.
pub const SHORT_HISTORY: &[&str] = &["--checkpoint-after", "1s", "--history", "1s"];

pub struct Node {
    pub server: Server,
    pub dir: TempDir,
    pub to_bucket: Link,
    pub from_peers: Link,
    args: Vec<String>,
}

fn command(dir: &Path, to_bucket: &Link, from_peers: &Link, args: &[String]) -> Command {
    let mut command =
        serve_command(dir, &["--bucket", BUCKET, "--advertise", &from_peers.address.to_string()]);
    use_bucket_at(command.args(args), to_bucket.address);
    command
}

impl Node {
    /// Returns once its ports are open.
    pub fn spawn_in(dir: TempDir, minio: &Minio, args: &[&str]) -> Self {
        let (to_bucket, from_peers) = (Link::new(Some(minio.address)), Link::new(None));
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        let server = Server::spawn_with(command(dir.path(), &to_bucket, &from_peers, &args));
        from_peers.lead_to(server.grpc_address());
        Self { server, dir, to_bucket, from_peers, args }
    }

    pub fn spawn(minio: &Minio, args: &[&str]) -> Self {
        Self::spawn_in(tempfile::tempdir().unwrap(), minio, args)
    }

    pub fn start(minio: &Minio, args: &[&str]) -> Self {
        let mut node = Self::spawn(minio, args);
        node.server.wait_until_ready();
        node
    }

    /// Starts its process again, which must have ended.
    pub fn respawn(&mut self) {
        assert!(!self.server.log().contains("panicked"));
        self.server =
            Server::spawn_with(command(self.dir.path(), &self.to_bucket, &self.from_peers, &self.args));
        self.from_peers.lead_to(self.server.grpc_address());
    }

    pub fn lose_disk(&mut self) {
        self.dir = tempfile::tempdir().unwrap();
    }

    pub fn id(&self) -> String {
        self.from_peers.address.to_string()
    }

    pub fn http(&self) -> Http {
        self.server.http()
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        let page = self.http().request("GET", "/metrics", b"").unwrap();
        page.text().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

/// Starts them all at once, so that they race to begin the cluster.
pub fn start_nodes<const N: usize>(minio: &Minio, args: &[&str]) -> [Node; N] {
    let mut nodes = [(); N].map(|()| Node::spawn(minio, args));
    nodes.iter_mut().for_each(|node| node.server.wait_until_ready());
    nodes
}

/// The index of the leader, once all the nodes agree on it.
pub fn leader_of(nodes: &[Node]) -> usize {
    eventually("one leader", || {
        let leader =
            |node: &Node| send(node.http(), "GET", "/v1/cluster", Value::Null).json()["leader"].clone();
        let leaders: Vec<Value> = nodes.iter().map(leader).collect();
        nodes.iter().position(|node| leaders.iter().all(|leader| *leader == node.id()))
    })
}

/// As `wait_for`, for what is too costly to ask so often.
pub fn eventually<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    wait_for(what, || {
        let found = ready();
        thread::sleep(Duration::from_millis(if found.is_none() { 50 } else { 0 }));
        found
    })
}

pub fn send(http: Http, method: &str, path: &str, body: Value) -> Reply {
    http.request(method, path, if body.is_null() { String::new() } else { body.to_string() }.as_bytes())
        .unwrap()
}

/// The answer to a request that must succeed, and that is repeated while it is refused as retryable.
pub fn ok(http: Http, method: &str, path: &str, body: Value) -> Value {
    let reply =
        eventually(path, || Some(send(http, method, path, body.clone())).filter(|reply| reply.status != 503));
    assert_eq!(reply.status, 200, "{method} {path}: {}", reply.text());
    reply.json()
}

pub fn code(reply: &Reply) -> String {
    reply.json()["error"]["code"].as_str().unwrap_or_default().to_owned()
}

/// Every point of a collection, with its vectors and payload.
pub fn points(http: Http, collection: &str) -> Vec<Value> {
    let request = json!({"limit": 65_536, "with_vector": true, "with_payload": true});
    let page = ok(http, "POST", &format!("/v1/collections/{collection}/points/scroll"), request);
    assert!(page["cursor"].is_null());
    page["points"].as_array().unwrap().clone()
}

/// All that a server stores, as far as it is the same on every node.
pub fn contents(http: Http) -> Value {
    let describe = |collection: &Value| {
        let name = collection["name"].as_str().unwrap();
        let mut settings = ok(http, "GET", &format!("/collections/{name}"), Value::Null)["result"].take();
        // A lone server that is given the same requests makes its collections at other times.
        settings["created_at"].take();
        let indexes = collection["indexes"].as_array().into_iter().flatten();
        let lists: Vec<_> = indexes.map(|index| json!([index["field"], index["lists"]])).collect();
        json!([name, collection["sequence"], collection["recall"], lists, settings, points(http, name)])
    };
    let collections = ok(http, "GET", "/v1/collections", Value::Null);
    let collections: Vec<_> = collections["collections"].as_array().unwrap().iter().map(describe).collect();
    json!([collections, ok(http, "GET", "/v1/aliases", Value::Null)])
}

/// Runs a command that ends by itself.
pub fn run(minio: &Minio, args: &[&str]) -> Output {
    let mut command = truenear();
    use_bucket_at(command.args(args), minio.address);
    command.output().unwrap()
}

#[track_caller]
pub fn assert_fails(output: Output, cause: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(cause), "{said}");
}
