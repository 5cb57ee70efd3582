//! Replacing a document, and what readers see meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};

use crate::fixture::{Fixture, column};

fn document() -> Value {
    json!({"must": [{"key": "doc", "match": {"value": "a"}}]})
}

/// A version's ids overlap those of the version before.
fn chunks(version: u64) -> Value {
    let chunk = |id| json!({"id": id, "vector": [1, 0], "payload": {"doc": "a", "version": version}});
    (2 * version..2 * version + 3 + version % 3).map(chunk).collect()
}

fn assert_readers_see_whole_versions(write: impl Fn(&Fixture, Value)) {
    let app = Fixture::with_docs(2, "dot");
    write(&app, chunks(0));
    let is_done = AtomicBool::new(false);
    let read = |route: &str, request: Value, member: &str| loop {
        let was_done = is_done.load(Ordering::Acquire);
        let found = app.ok(route, &request)[member].take();
        let version = found[0]["payload"]["version"].as_u64().expect("the document has chunks");
        for part in ["id", "payload"] {
            assert_eq!(column(&found, part), column(&chunks(version), part));
        }
        if was_done {
            return version;
        }
    };
    thread::scope(|scope| {
        let search = scope.spawn(|| read("POST docs/search", json!({"vector": [1, 0]}), "hits"));
        let scroll = scope.spawn(|| read("POST docs/points/scroll", json!({"filter": document()}), "points"));
        (1..=30).for_each(|version| write(&app, chunks(version)));
        is_done.store(true, Ordering::Release);
        assert_eq!([search.join().unwrap(), scroll.join().unwrap()], [30; 2]);
    });
}

#[test]
fn readers_never_see_a_document_half_replaced() {
    assert_readers_see_whole_versions(|app, points| {
        app.ok("PUT docs/points", json!({"points": points, "replace": document()}));
    });
}

#[test]
fn readers_never_see_the_middle_of_a_qdrant_batch() {
    assert_readers_see_whole_versions(|app, points| {
        let operations = json!([{"delete": {"filter": document()}}, {"upsert": {"points": points}}]);
        app.ok("POST /collections/docs/points/batch", json!({"operations": operations}));
    });
}

#[test]
fn replace_deletes_only_the_other_matches_and_refuses_a_filter_that_chooses_all() {
    let mut app = Fixture::with_line();
    let odd = json!({"must": [{"key": "even", "match": {"value": false}}]});
    let write = |replace: &Value| json!({"points": [{"id": 3}, {"id": 30}], "replace": replace});
    for replace in [json!({}), json!({"must": []}), json!({"must": {"key": "n", "range": {}}})] {
        app.send("PUT docs/points", write(&replace)).refused(400, "invalid_request", "`replace`");
    }
    app.send("PUT docs/points/vectors", write(&odd)).refused(400, "invalid_request", "`replace`");
    assert_eq!(app.ok("PUT docs/points", write(&odd)), json!({"written": 2, "deleted": 4, "sequence": 3}));
    app.restart();
    assert_eq!(
        column(&app.ok("POST docs/points/scroll", "{}")["points"], "id"),
        json!([0, 2, 3, 4, 6, 8, 30])
    );
}
