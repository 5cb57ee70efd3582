//! The configuration file.

use serde_json::json;
use tempfile::TempDir;

use crate::fixture::{Fixture, assert_failed, column};
use crate::support::serve_command;

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("truenear.toml");
    // The tests choose the device by a variable.
    std::fs::write(
        &file,
        "device = ['cuda:99']\ndevice_memory = '300MiB'\napi_key = ['a', 'b']\nopen_metrics = true",
    )
    .unwrap();
    for (flags, budget, metrics) in
        [(&[][..], 300 << 20, 200), (&["--device-memory=400MiB", "--open-metrics=false"], 400 << 20, 401)]
    {
        let app = Fixture::with_args(&[&["--config", file.to_str().unwrap()], flags].concat());
        let devices =
            app.server.http().request_with("GET", "/v1/devices", &["api-key: b"], b"").unwrap().ok();
        assert_eq!(column(&devices["devices"], "memory_budget"), json!([budget]));
        assert_eq!(app.send("GET /metrics", "").status, metrics);
    }
}

#[test]
fn a_bad_file_is_refused_by_the_name_of_its_key_and_no_secret_is_quoted() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("truenear.toml");
    for (text, mentions) in [
        ("data_dri = 'x'", "`data_dri`|no such setting|data_dir"),
        ("[server]\nhttp = 'x'", "`server`|no such setting"),
        ("config = 'other.toml'", "`config`|no such setting"),
        ("device_memory = 'lots'", "`device_memory`|lots|512MiB"),
        ("requests_max = 0", "`requests_max`|1..="),
        ("log_format = 'xml'", "`log_format`|text, json"),
        ("access_log = 'perhaps'", "`access_log`|perhaps"),
        ("http = ['a:1']", "`http`|array"),
        ("queue_wait_ms = 1.5", "`queue_wait_ms`|float"),
        ("\napi_key = secret", "line 2"),
    ] {
        std::fs::write(&file, text).unwrap();
        let output = serve_command(folder.path(), &[]).env("TRUENEAR_CONFIG", &file).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
        assert_failed(output, &format!("truenear.toml|{mentions}"));
    }
}
