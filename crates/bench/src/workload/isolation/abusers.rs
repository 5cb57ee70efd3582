//! Requests that are inside every limit, and as costly as they can be made.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use truenear_client::Method;

use crate::data::Dataset;

pub const SEARCHED: &str = "searched";
/// Collections whose every point is given a large payload.
pub const EDITED: [&str; 6] = ["edited-1", "edited-2", "edited-3", "edited-4", "edited-5", "edited-6"];
pub const EDITED_POINTS: usize = 1100;
const WORDS: usize = 50_000;

/// Clients that each repeat one request.
pub struct Abuser {
    pub name: &'static str,
    pub method: Method,
    /// The path and the body of each client.
    pub requests: Vec<(String, Bytes)>,
    /// How long a client waits for a reply before it leaves.
    pub patience: Duration,
    pub reads_replies: bool,
}

/// The payload that the abusers' filters and facets read.
pub fn payload(id: usize) -> String {
    let text = (1..=8).map(|at| format!("w{}", id * at * 7919 % WORDS)).collect::<Vec<_>>().join(" ");
    json!({"n": id, "tag": format!("t{}", id % 1000), "text": text}).to_string()
}

/// It passes few points, so that every range is tested for almost every row.
fn ranges(count: usize, first: usize) -> Value {
    let range = |at: usize| json!({"key": "n", "range": {"gte": first + 3 * at, "lte": first + 3 * at + 1}});
    json!({"should": (0..count).map(range).collect::<Vec<_>>()})
}

/// `share` scales the numbers of clients and queries down for a small collection.
pub fn all(data: &Dataset, share: f64) -> Vec<Abuser> {
    let scaled = |count: usize| (count as f64 * share).ceil() as usize;
    let native = |route: &str| format!("v1/collections/{SEARCHED}/{route}");
    let qdrant = |route: &str| format!("collections/{SEARCHED}/{route}");
    let posting = |name, requests: Vec<(String, Value)>| Abuser {
        name,
        method: Method::POST,
        requests: requests.into_iter().map(|(path, body)| (path, body.to_string().into())).collect(),
        patience: Duration::MAX,
        reads_replies: true,
    };
    let leaving = |name, requests| Abuser { patience: Duration::from_millis(500), ..posting(name, requests) };

    let prefetching = |at: usize| {
        let prefetch = |own: usize| json!({"query": own, "filter": ranges(1, own), "limit": 10});
        let prefetch: Vec<_> = (0..63).map(prefetch).collect();
        json!({"query": {"fusion": "rrf"}, "filter": ranges(200, at), "prefetch": prefetch})
    };
    let prefetching: Vec<_> = (0..scaled(256)).map(prefetching).collect();
    let set = json!({"all": true, "set": {"text": "x".repeat(scaled(1_000_000))}});
    let sets = EDITED.map(|name| (format!("v1/collections/{name}/points/payload"), set.clone()));
    let filtered = |at| (native("search"), json!({"vector": *data.query(at), "filter": ranges(1000, at)}));
    let worded = |client: usize| {
        let words =
            |at: usize| (0..500).map(|word| format!("w{} ", (client + 500 * at + word) % WORDS)).collect();
        let condition = |text: String| json!({"key": "text", "match": {"text_any": text}});
        let conditions: Vec<_> = (0..scaled(100)).map(words).map(condition).collect();
        (native("points/count"), json!({"filter": {"must": conditions}}))
    };
    let candidates = ((32 << 20) / data.dimension()).min(16_384);
    let mmr = json!({"query": {"nearest": 0, "mmr": {"diversity": 0.5, "candidates_limit": candidates}}, "limit": 500});
    let vectors: Vec<_> = (0..scaled(1024)).map(|at| data.query(at)).collect();
    vec![
        posting("none", Vec::new()),
        posting("prefetches", vec![(qdrant("points/query/batch"), json!({"searches": prefetching}))]),
        posting("large_sets", sets.into()),
        leaving("facets", vec![(qdrant("facet"), json!({"key": "tag"})); scaled(1500)]),
        posting("range_filters", (0..scaled(64)).map(filtered).collect()),
        leaving("text_any", (0..4).map(worded).collect()),
        leaving("mmr", vec![(qdrant("points/query"), mmr); 4]),
        posting("bulk_search", vec![(native("search/batch"), json!({"vectors": vectors, "k": 100})); 4]),
        Abuser {
            name: "stalled_snapshots",
            method: Method::GET,
            requests: vec![(native("snapshot"), Bytes::new()); 16],
            patience: Duration::MAX,
            reads_replies: false,
        },
    ]
}
