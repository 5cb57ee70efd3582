//! What a newcomer meets: the first log, the demo and the shell's completions.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::fixture::{Fixture, assert_failed, assert_mentions};
use crate::support::{Server, serve_command, truenear, wait_for};

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_first_log_on_a_headless_host_has_only_information_and_names_the_console() {
    let folder = TempDir::new().unwrap();
    let mut command = serve_command(&folder.path().join("data"), &["--device=auto"]);
    command.env_remove("XDG_RUNTIME_DIR").env_remove("WAYLAND_DISPLAY");
    let server = Server::spawn_with(command);
    let log = wait_for("the load", || Some(server.log()).filter(|log| log.contains(" ready ")));
    assert!(log.lines().all(|line| line.contains(" INFO ")), "{log}");
    assert_mentions(log.lines().last().unwrap(), &format!("console={}/ui", server.http_url()));
}

/// A stand-in for NVIDIA's driver, which writes down the cache that it was given when it is loaded.
const DRIVER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void report(void) { fprintf(stderr, "cache=%s\n", getenv("CUDA_CACHE_PATH")); }
"#;

#[cfg(target_os = "linux")]
#[test]
fn the_driver_caches_kernels_in_the_data_directory_unless_told_otherwise() {
    let folder = TempDir::new().unwrap();
    let here = folder.path().canonicalize().unwrap();
    fs::write(here.join("driver.c"), DRIVER).unwrap();
    printed(
        Command::new("cc").args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"]).current_dir(&here),
    );
    let mut command = serve_command("data".as_ref(), &["--device=cuda:0"]);
    command.current_dir(&here).env("LD_LIBRARY_PATH", &here).env_remove("CUDA_CACHE_PATH");
    let log = |command: &mut Command| String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert_mentions(&log(&mut command), &format!("cache={}/data/kernels\n", here.display()));
    assert_mentions(&log(command.env("CUDA_CACHE_PATH", "own")), "cache=own\n");
}

#[test]
fn the_demo_prints_true_neighbours_and_overwrites_nothing() {
    let app = Fixture::new();
    let mut demo = truenear();
    demo.args(["demo", "--url", &app.server.http_url()]);
    let report = printed(&mut demo);
    // Coral is #ff7f50, which is 8 from the first in green and 5 in blue.
    assert_mentions(&report, "4096 colours|[255, 127, 80]:\n  #ff7755  distance  9.4  medium red\n");
    let pinks = report.split("hue is pink:\n").nth(1).unwrap().lines().take(3);
    assert_eq!(pinks.filter(|line| line.ends_with(" pink")).count(), 3, "{report}");
    assert_mentions(&report, &format!("{}/ui#/collections/demo-colours/map", app.server.http_url()));

    app.ok("POST demo-colours/points/delete", json!({"ids": ["#000000"]}));
    assert_mentions(&printed(&mut demo), "4095 colours");
    app.ok("DELETE demo-colours", "");
    app.ok("PUT demo-colours", json!({"dimension": 2, "metric": "dot"}));
    assert_failed(demo.output().unwrap(), "cannot load demo-colours");
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = printed(truenear().args(["completions", "bash"]));
    let complete = |words: &[&str]| {
        let [.., previous, current] = words else { panic!("a command and a word are needed") };
        let ask = format!(
            "{script}\nCOMP_WORDS=({}) COMP_CWORD={}; _truenear truenear {current} {previous}; echo $COMPREPLY",
            words.join(" "),
            words.len() - 1,
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, ask).unwrap();
        printed(Command::new("bash").arg(file.path()))
    };
    assert_eq!(complete(&["truenear", "snap"]), "snapshot\n");
    assert_eq!(complete(&["truenear", "serve", "--data"]), "--data-dir\n");
}
