//! Random histories against a plain model, with a fault at every I/O step.
//!
//! `TRUENEAR_SIM_HISTORIES` sets how many histories run, and `TRUENEAR_SIM_SEED` the first one's seed.

mod history;
mod process;
mod trial;

use std::ops::Range;
use std::path::Path;

use trial::{Trial, Trouble};

fn seeds() -> Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect(name));
    let first = setting("TRUENEAR_SIM_SEED", 0);
    first..first + setting("TRUENEAR_SIM_HISTORIES", 2)
}

/// Gives the number of steps that were troubled, and of further cuts during recoveries.
fn at_every_step(
    seeds: Range<u64>,
    trouble: Trouble,
    ignores_sync: fn(&Path) -> bool,
) -> Result<(u64, u64), String> {
    let (mut points, mut recovery_cuts) = (0, 0);
    for seed in seeds {
        let steps = Trial::new(seed, ignores_sync).calm().map_err(|error| format!("seed {seed}: {error}"))?;
        for step in 0..steps {
            let mut trial = Trial::new(seed, ignores_sync);
            trial.troubled(step, trouble).map_err(|error| format!("seed {seed}, step {step}: {error}"))?;
            recovery_cuts += trial.recovery_cuts;
        }
        points += steps;
    }
    Ok((points, recovery_cuts))
}

fn survives(trouble: Trouble) {
    let (points, recovery_cuts) =
        at_every_step(seeds(), trouble, |_| false).unwrap_or_else(|error| panic!("{error}"));
    println!("{trouble:?}: {points} fault points, and {recovery_cuts} power cuts during recovery");
    assert!(points > 0);
}

#[test]
fn calm_histories_match_the_model() {
    for seed in seeds().start..seeds().end + 100 {
        Trial::new(seed, |_| false).calm().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn a_power_cut_at_any_step_loses_no_acknowledged_write() {
    survives(Trouble::PowerCut);
}

#[test]
fn what_a_restart_finds_after_a_kill_at_any_step_survives_a_later_power_cut() {
    survives(Trouble::Kill);
}

#[test]
fn an_io_error_at_any_step_leaves_no_trace() {
    survives(Trouble::Error);
}

#[test]
fn a_crash_while_undoing_failed_writes_loses_no_acknowledged_write() {
    survives(Trouble::ErrorsThenCrash);
}

#[test]
fn a_disk_that_fills_at_any_step_refuses_cleanly_and_still_deletes() {
    survives(Trouble::FullDisk);
}

#[test]
fn the_simulation_fails_when_any_kind_of_sync_is_left_out() {
    fn named(path: &Path, ending: &str) -> bool {
        path.to_string_lossy().ends_with(ending)
    }
    type Kind = (&'static str, fn(&Path) -> bool);
    let kinds: [Kind; 9] = [
        ("vector files", |path| named(path, ".vec")),
        ("logs", |path| named(path, ".log")),
        ("manifests", |path| named(path, "manifest.new")),
        ("the catalogue", |path| named(path, "catalog.new")),
        ("the format file", |path| named(path, "format.new")),
        ("a collection's folder", |path| path.parent().is_some_and(|parent| named(parent, "collections"))),
        ("the folder of collections", |path| named(path, "collections")),
        ("the data directory", |path| named(path, "data")),
        ("its parent", |path| named(path, "srv")),
    ];
    for (kind, ignores_sync) in kinds {
        assert!(
            at_every_step(0..3, Trouble::PowerCut, ignores_sync).is_err(),
            "nothing needed a sync of {kind}"
        );
    }
}
