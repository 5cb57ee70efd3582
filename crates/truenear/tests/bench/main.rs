//! Every workload of `truenear bench`, at a tiny size, through the real binary.

mod inputs;
mod running_server;
#[path = "../support/mod.rs"]
mod support;
mod tiers;
mod workloads;

use std::process::Output;

use serde_json::Value;

/// Runs the benchmark with the words of `line`, and checks that it leaves no file behind.
fn bench(line: &str) -> Output {
    let scratch = tempfile::tempdir().unwrap();
    let defaults =
        [("--device=", "cpu"), ("--check=", "3")].into_iter().filter(|(flag, _)| !line.contains(flag));
    let output = support::truenear()
        .args(["bench", "--calls=3", "--seconds=0"])
        .args(defaults.map(|(flag, value)| format!("{flag}{value}")))
        .arg("--scratch-dir")
        .arg(scratch.path())
        .args(line.split_whitespace())
        .output()
        .unwrap();
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0, "`{line}` left files behind");
    output
}

/// The report of a run in which every case had answers checked, and none was wrong.
fn report(line: &str) -> Value {
    let output = bench(&format!("{line} --json"));
    assert!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    for workload in report["results"].as_object().unwrap().keys() {
        let checked = column(&report, workload, "checked");
        assert!(!checked.is_empty() && checked.iter().all(|&count| count > 0.0), "{report}");
        assert!(column(&report, workload, "wrong").iter().all(|&count| count == 0.0), "{report}");
    }
    report
}

/// What a run that must fail wrote to standard error.
fn complaint(line: &str) -> String {
    let output = bench(line);
    let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success() && !complaint.contains("panicked"), "`{line}`: {complaint}");
    complaint
}

/// One figure of each case. Panics unless all are numbers.
fn column(report: &Value, workload: &str, name: &str) -> Vec<f64> {
    let number = |row: &Value| row[name].as_f64().unwrap_or_else(|| panic!("no number `{name}` in {row}"));
    report["results"][workload].as_array().unwrap().iter().map(number).collect()
}
