//! Who can read the data directory, and for how long deleted data stays in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_mentions};
use crate::support::{Server, serve_command, truenear, wait_for};

fn data_dir(app: &Fixture) -> PathBuf {
    app.folder.path().join("data")
}

/// `path` and everything under it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().flat_map(|entry| tree(&entry.path()));
    inside.chain([path.to_owned()]).collect()
}

fn holds(app: &Fixture, text: &str) -> bool {
    let files = tree(&data_dir(app)).into_iter().filter(|path| !path.ends_with("reserve"));
    files.flat_map(fs::read).any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

fn write_and_delete_a_secret(app: &Fixture) {
    let point = json!({"id": "secret id", "vector": [1, 2], "payload": {"text": "secret text"}});
    app.ok("PUT docs/points", json!({"points": [point]}));
    assert!(holds(app, "secret id") && holds(app, "secret text"));
    app.ok("POST docs/points/delete", json!({"ids": ["secret id"]}));
}

fn garbage_age(app: &Fixture) -> f64 {
    let page = app.send("GET /metrics", "");
    page.text()
        .lines()
        .find_map(|line| line.strip_prefix("truenear_garbage_age_seconds "))
        .unwrap()
        .parse()
        .unwrap()
}

#[tokio::test]
async fn a_compact_job_erases_deleted_data_over_rest_and_grpc() {
    let app = Fixture::with_line();
    app.send("POST absent/compact", "").refused(404, "collection_not_found", "absent");
    for over_grpc in [false, true] {
        write_and_delete_a_secret(&app);
        assert!(holds(&app, "secret") && garbage_age(&app) > 0.0);
        let id = if over_grpc {
            let request = pb::CompactRequest { collection: "docs".into() };
            app.grpc().await.compact(request).await.unwrap().into_inner().id
        } else {
            app.ok("POST docs/compact", "")["id"].as_str().unwrap().to_owned()
        };
        let job = wait_for("the job", || {
            Some(app.ok(&format!("GET /v1/jobs/{id}"), "")).filter(|job| job["state"] != "running")
        });
        assert_eq!((&job["state"], &job["kind"]), (&json!("done"), &json!("compact")), "{job}");
        assert!(job["result"]["freed_bytes"].as_u64().unwrap() > 0);
        assert_eq!((holds(&app, "secret"), app.count(), garbage_age(&app)), (false, 10, 0.0));
    }
}

#[test]
fn deleted_data_is_erased_unasked() {
    let app = Fixture::with_args(&["--erase-after", "2s"]);
    app.ok("PUT docs", json!({"dimension": 2, "metric": "l2"}));
    write_and_delete_a_secret(&app);
    wait_for("the erasure", || (!holds(&app, "secret")).then_some(()));
}

#[test]
fn a_server_that_is_killed_again_and_again_still_erases() {
    let mut app = Fixture::with_line();
    write_and_delete_a_secret(&app);
    wait_for("the garbage's age to be stored", || holds(&app, "secs_since_epoch").then_some(()));
    wait_for("the erasure", || {
        app.server.kill();
        if !holds(&app, "secret") {
            return Some(());
        }
        app.server = Server::start(&data_dir(&app), &["--erase-after", "4s"]);
        // Each life is far shorter than the time allowed.
        std::thread::sleep(std::time::Duration::from_millis(300));
        None
    });
    app.server = Server::start(&data_dir(&app), &[]);
    assert_eq!(app.count(), 10);
}

#[test]
fn a_time_that_is_too_short_or_has_no_unit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for time in ["24", "0s", "soon"] {
        let output = serve_command(folder.path(), &["--erase-after", time]).output().unwrap();
        assert!(!output.status.success());
        assert_mentions(str::from_utf8(&output.stderr).unwrap(), "--erase-after|1s or more");
    }
}

#[test]
fn other_users_have_no_access_to_the_data_directory_or_a_snapshot() {
    let app = Fixture::with_line();
    let [new, replaced] = ["new", "replaced"].map(|name| app.folder.path().join(name));
    fs::write(&replaced, "").unwrap();
    fs::set_permissions(&replaced, Permissions::from_mode(0o664)).unwrap();
    for file in [&new, &replaced] {
        let mut save = truenear();
        save.args(["snapshot", "save", "docs"]).arg(file).args(["--url", &app.server.http_url()]);
        assert!(save.output().unwrap().status.success());
    }
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&new) & 0o7, mode(&replaced)), (0, 0o660));
    tree(&data_dir(&app)).iter().for_each(|path| assert_eq!(mode(path) & 0o7, 0, "{path:?}"));
}
