//! Real nodes on a real MinIO. `scripts/test` runs the tests that need it, whose names end in `_with_minio`.

mod chaos;
mod directories;
mod failures;
mod link;
mod minio;
mod nodes;
mod replicas;
mod shards;
#[path = "../support/mod.rs"]
mod support;
mod workload;

use std::sync::LazyLock;

use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::support::Http;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

const DOCS: &str = "/v1/collections/docs";

fn create_docs(http: Http) {
    nodes::ok(http, "PUT", DOCS, json!({"dimension": 2, "metric": "dot"}));
}

/// Points that all tie under the query `[1, 0]`.
fn batch(ids: impl IntoIterator<Item = u64>, note: &str) -> Value {
    let point = |id| json!({"id": id, "vector": [1, id], "payload": {"note": note}});
    json!({"points": Vec::from_iter(ids.into_iter().map(point))})
}

/// Gives the sequence.
fn upsert(http: Http, ids: impl IntoIterator<Item = u64>, note: &str) -> u64 {
    nodes::ok(http, "PUT", &format!("{DOCS}/points"), batch(ids, note))["sequence"].as_u64().unwrap()
}
