//! Collections, names and aliases over REST.

use serde_json::json;

use crate::fixture::{Fixture, column};

#[test]
fn a_collection_is_created_once_listed_and_dropped() {
    let app = Fixture::new();
    let definition = json!({"dimension": 3, "metric": "dot", "storage": "f16"});
    let created = app.ok("PUT docs", &definition);
    for (member, value) in [("name", json!("docs")), ("dimension", json!(3)), ("metric", json!("dot"))] {
        assert_eq!(created[member], value);
    }
    assert_eq!((&created["storage"], &created["count"]), (&json!("f16"), &json!(0)));
    assert_eq!(app.ok("GET docs", ""), created);

    app.ok("PUT docs/points", r#"{"points":[{"id":1,"vector":[1,2,3]}]}"#);
    assert_eq!(app.ok("PUT docs", &definition)["count"], 1);
    app.send("PUT docs", r#"{"dimension":3,"metric":"dot"}"#).refused(409, "collection_exists", "docs");

    app.ok("PUT another", &definition);
    assert_eq!(column(&app.ok("GET /v1/collections", "")["collections"], "name"), json!(["another", "docs"]));
    app.send("DELETE docs", r#"{"ids":[1]}"#).refused(400, "invalid_request", "`ids`");
    assert_eq!(app.ok("DELETE docs", "")["count"], 1);
    for route in ["GET docs", "DELETE docs", "POST docs/points/count", "GET docs/snapshot"] {
        app.send(route, "").refused(404, "collection_not_found", "`docs`");
    }
    assert_eq!(app.ok("PUT docs", &definition)["count"], 0);
}

#[test]
fn an_unsound_definition_is_refused() {
    let app = Fixture::new();
    let field = r#"{"dimension":1,"metric":"l2"}"#;
    for (definition, mentions) in [
        ("{}", "`dimension`"),
        (r#"{"dimension":3}"#, "`metric`"),
        (r#"{"dimension":0,"metric":"l2"}"#, "dimension 0"),
        (r#"{"dimension":3,"metric":"euclid"}"#, "`euclid`|`l2`"),
        (r#"{"dimension":3,"metric":"l2","storage":"i8"}"#, "`i8`|`f16`"),
        (r#"{"storage":"f16","fields":{}}"#, "`dimension`"),
        (r#"{"fields":{"id":{"dimension":"3","metric":"l2"}}}"#, "fields.id.dimension"),
        (&format!(r#"{{"fields":{{"a":{field},"a":{field}}}}}"#), "twice"),
        (&format!(r#"{{"dimension":1,"metric":"l2","fields":{{"":{field}}}}}"#), "twice"),
    ] {
        app.send("PUT docs", definition).refused(400, "invalid_request", mentions);
    }
    assert_eq!(app.ok("GET /v1/collections", ""), json!({"collections": []}));
}

#[test]
fn a_name_is_any_short_text_and_never_a_path() {
    let mut app = Fixture::new();
    let definition = r#"{"dimension":1,"metric":"l2"}"#;
    let longest = "x".repeat(255);
    let names = [
        ("...", "..."),
        ("100%25%3F", "100%?"),
        ("a+b%20c", "a+b c"),
        (&longest, &longest),
        ("%E6%96%87", "文"),
    ];
    for (escaped, name) in names {
        assert_eq!(app.ok(&format!("PUT {escaped}"), definition)["name"], name);
    }
    for (escaped, mentions) in [
        ("..%2Fout", "'/'"),
        ("%2E%2E", "reserved"),
        (".", "reserved"),
        ("a%0Ab", r"a\nb"),
        ("%00", "control"),
        (&"x".repeat(256), "256|255"),
        ("%FF", "UTF-8"),
        ("50%", "%25"),
        ("%zz", "%25"),
    ] {
        app.send(&format!("PUT {escaped}"), definition).refused(400, "invalid_name", mentions);
    }
    app.restart();
    assert_eq!(
        column(&app.ok("GET /v1/collections", "")["collections"], "name"),
        json!(names.map(|name| name.1))
    );
    assert_eq!(app.folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_alias_serves_as_a_name_except_to_drop() {
    let app = Fixture::with_line();
    app.ok("PUT next", r#"{"dimension":2,"metric":"l2"}"#);
    let alias = |collection| json!({"alias": "live", "collection": collection});
    assert_eq!(app.ok("PUT /v1/aliases/live", r#"{"collection":"docs"}"#), alias("docs"));
    assert_eq!(app.ok("GET live", "")["name"], "docs");
    assert_eq!(app.ok("POST live/search", r#"{"vector":[4,0],"k":1}"#)["hits"][0]["id"], 4);
    app.send("DELETE live", "").refused(400, "invalid_request", "alias|`docs`");

    app.ok("PUT /v1/aliases/live", r#"{"collection":"next"}"#);
    assert_eq!(app.ok("POST live/points/count", ""), json!({"count": 0}));
    assert_eq!(app.ok("GET /v1/aliases/live", ""), alias("next"));
    assert_eq!(app.ok("PUT /v1/aliases/live", r#"{"collection":"live"}"#), alias("next"));
    assert_eq!(app.ok("GET /v1/aliases", ""), json!({"aliases": [alias("next")]}));

    app.send("PUT /v1/aliases/live", r#"{"collection":"gone"}"#).refused(404, "collection_not_found", "gone");
    app.send("PUT /v1/aliases/docs", r#"{"collection":"next"}"#).refused(409, "collection_exists", "docs");
    assert_eq!(app.ok("DELETE /v1/aliases/live", ""), alias("next"));
    for route in ["GET /v1/aliases/live", "DELETE /v1/aliases/live"] {
        app.send(route, "").refused(404, "alias_not_found", "`live`");
    }
}
