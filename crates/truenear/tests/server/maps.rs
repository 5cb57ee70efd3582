//! Maps and their jobs, over both protocols.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tonic::Code;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused, column, npy};

const EVEN: &str = r#"{"must":[{"key":"even","match":{"value":true}}]}"#;

fn path(job: &Value) -> String {
    format!("/v1/jobs/{}", job["id"].as_str().unwrap())
}

fn ended(app: &Fixture, job: &Value) -> Value {
    let started = Instant::now();
    loop {
        let job = app.ok(&format!("GET {}", path(job)), "");
        if job["state"] != "running" {
            return job;
        }
        assert!(started.elapsed() < Duration::from_secs(300), "{job}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A collection whose map takes far longer than any test waits.
fn with_long_map() -> Fixture {
    let app = Fixture::with_docs(1, "l2");
    let line: Vec<f32> = (0..100_000).map(|at| at as f32).collect();
    app.send_bytes("PUT docs/points?first_id=0", &npy(1, &line)).ok();
    app
}

#[tokio::test]
async fn rest_and_grpc_give_the_same_map() {
    let app = Fixture::with_line();
    let started = app.ok("POST docs/map", format!(r#"{{"filter":{EVEN},"limit":4,"seed":{}}}"#, u64::MAX));
    let expected = json!({
        "id": started["id"], "kind": "map", "collection": "docs", "state": "running", "progress": 0.0,
        "seconds": started["seconds"], "result": null, "error": null,
    });
    assert_eq!(started, expected);
    let done = ended(&app, &started);
    let result = &done["result"];
    assert_eq!(
        (&done["state"], &done["progress"], &result["matches"]),
        (&json!("done"), &json!(1.0), &json!(5))
    );
    let ids: Vec<u64> = serde_json::from_value(result["ids"].clone()).unwrap();
    let xy: Vec<[f32; 2]> = serde_json::from_value(result["xy"].clone()).unwrap();
    assert!(ids.len() == 4 && ids.iter().all(|id| id % 2 == 0), "{ids:?}");

    let mut client = app.grpc().await;
    let (collection, filter) = ("docs".to_owned(), EVEN.to_owned());
    let request = pb::MapRequest { collection, field: String::new(), filter, limit: Some(4), seed: u64::MAX };
    let id = client.map(request.clone()).await.unwrap().into_inner().id;
    ended(&app, &json!({"id": id}));
    let job = client.get_job(pb::GetJobRequest { id: id.clone() }).await.unwrap().into_inner();
    let Some(pb::job::Result::Map(map)) = &job.result else { panic!("{job:?}") };
    assert_eq!((job.state(), &map.ids.as_ref().unwrap().ints, map.matches), (pb::JobState::Done, &ids, 5));
    assert_eq!(map.xy.as_ref().unwrap().data, bytemuck::cast_slice::<_, u8>(&xy));

    let summary = pb::Job { result: None, ..job };
    assert_eq!(
        client.cancel_job(pb::CancelJobRequest { id: id.clone() }).await.unwrap().into_inner(),
        summary
    );
    assert_eq!(client.list_jobs(pb::ListJobsRequest {}).await.unwrap().into_inner().jobs[1], summary);
    let listed = &app.ok("GET /v1/jobs", "")["jobs"];
    assert_eq!(
        (column(listed, "id"), column(listed, "result")),
        (json!([started["id"], id]), json!([null, null]))
    );

    let none = pb::MapRequest { limit: Some(0), ..request };
    assert_refused(client.map(none).await, Code::InvalidArgument, "invalid_request", "`limit`");
    assert_refused(
        client.get_job(pb::GetJobRequest { id: "x".into() }).await,
        Code::NotFound,
        "job_not_found",
        "`x`",
    );
}

#[test]
fn a_bad_request_starts_no_job() {
    let app = Fixture::with_line();
    for (body, code, mentions) in [
        (r#"{"limit":0}"#, "invalid_request", "`limit`|at least 1"),
        (r#"{"limit":2097153}"#, "limit_exceeded", "`limit`|2097152"),
        (r#"{"seed":-1}"#, "invalid_request", "seed"),
        (r#"{"field":"other"}"#, "unknown_vector_field", "`other`"),
        (r#"{"filter":{"mustt":[]}}"#, "invalid_filter", "mustt"),
        (r#"{"filtre":{}}"#, "invalid_request", "filtre"),
    ] {
        app.send("POST docs/map", body).refused(400, code, mentions);
    }
    app.send("POST other/map", "").refused(404, "collection_not_found", "`other`");
    for method in ["GET", "DELETE"] {
        app.send(&format!("{method} /v1/jobs/7"), "").refused(404, "job_not_found", "`7`");
    }
    assert_eq!(app.ok("GET /v1/jobs", ""), json!({"jobs": []}));
}

#[test]
fn a_client_a_drop_or_a_stop_cancels_a_map() {
    let mut app = with_long_map();
    let jobs = [0; 4].map(|_| app.ok("POST docs/map", ""));
    app.send("POST docs/map", "").refused(429, "queue_full", "4 map jobs");
    app.ok("POST docs/search", r#"{"vector":[1]}"#);
    let cancelled = app.ok(&format!("DELETE {}", path(&jobs[0])), "");
    assert_eq!((&cancelled["state"], &cancelled["error"]), (&json!("cancelled"), &Value::Null));

    app.restart();
    app.send(&format!("GET {}", path(&jobs[1])), "").refused(404, "job_not_found", "");
    let job = app.ok("POST docs/map", "");
    app.ok("DELETE docs", "");
    let dropped = ended(&app, &job);
    assert_eq!(
        (&dropped["state"], &dropped["error"]["code"]),
        (&json!("cancelled"), &json!("collection_not_found"))
    );
}

#[test]
fn a_read_only_key_starts_and_cancels_a_map() {
    let app = Fixture::with_args(&["--api-key=writer", "--read-only-api-key=reader"]);
    let send = |key: &str, method, path: &str, body: &str| {
        app.server.http().request_with(method, path, &[&format!("api-key: {key}")], body.as_bytes()).unwrap()
    };
    send("writer", "PUT", "/v1/collections/docs", r#"{"dimension":2,"metric":"l2"}"#).ok();
    let job = send("reader", "POST", "/v1/collections/docs/map", "").ok();
    assert_eq!(send("reader", "DELETE", &path(&job), "").ok()["id"], job["id"]);
}
