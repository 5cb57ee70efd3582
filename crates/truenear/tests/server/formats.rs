//! A server's data directory of format 1, which every later version must open.
//!
//! It adds to the store's own fixtures what only the whole product writes: Qdrant's settings, sparse vectors in a
//! log, and an index. Never write it again: a new format gets a fixture of its own, beside it.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::fixture::{Fixture, column};
use crate::support::Server;

#[test]
fn a_directory_of_format_1_keeps_its_settings_sparse_vectors_and_index() {
    let folder = TempDir::new().unwrap();
    let (stored, data) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"), folder.path().join("data"));
    assert!(Command::new("cp").arg("-R").args([&stored, &data]).status().unwrap().success());
    let app = Fixture { server: Server::start(&data, &[]), folder };

    let hybrid = app.ok("GET /collections/hybrid", "")["result"].take();
    assert_eq!(hybrid["config"]["metadata"], json!({"owner": "Zoë"}));
    assert_eq!(hybrid["config"]["hnsw_config"]["m"], 32);
    assert_eq!(hybrid["config"]["params"]["sparse_vectors"], json!({"words": {"modifier": "idf"}}));
    assert_eq!(hybrid["payload_schema"]["tag"]["data_type"], "keyword");
    let words = json!({"indices": [7, u32::MAX], "values": [0.5, -2.0]});
    assert_eq!(
        app.ok("POST /collections/hybrid/points/scroll", r#"{"with_vector":true}"#)["result"]["points"],
        json!([
            {"id": 1, "payload": {"tag": "a"}, "vector": {"text": [3.0, 4.0], "words": words}},
            {"id": "550e8400-e29b-41d4-a716-446655440000", "payload": {}, "vector": {"text": [0.0, 1.0]}},
        ])
    );

    let index = app.ok("GET line", "")["indexes"][0].take();
    assert_eq!((&index["lists"], index.get("error")), (&json!(4), None));
    assert_eq!(index["recall"], json!([{"probes": 1, "recall": 0.859375}, {"probes": 2, "recall": 1.0}]));
    let found = app.ok("POST line/search", json!({"vector": [40.25, 0], "k": 2, "probes": 2}));
    assert_eq!(column(&found["hits"], "id"), json!([40, 41]));
}
