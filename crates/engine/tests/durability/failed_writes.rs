//! A write that failed and could not be undone must not come back to contradict a later answer.

use pollster::block_on;
use truenear_engine::Engine;
use truenear_store::sim::{Fault, SimFs};

use crate::heap;
use crate::support::*;

/// Fails every step of `fail` from each in turn, mends the disk, and restarts after `answer`.
fn after_each_failure(fail: impl Fn(&Engine) -> bool, answer: impl Fn(&Engine)) {
    let (_heap, device) = (heap::share(), device(1 << 30));
    for step in 0.. {
        let fs = SimFs::new(step);
        let engine = Engine::open(config(&fs, &device, 1 << 20)).unwrap();
        upsert(&create(&engine, "docs").unwrap(), 0..3).unwrap();
        fs.schedule(step, Fault::Errors(u32::MAX));
        if !fail(&engine) {
            assert!(step > 3);
            return;
        }
        fs.heal();
        answer(&engine);
        let restarted = Engine::open(config(&fs.after_kill(), &device, 1 << 20)).unwrap();
        assert_eq!(restarted.describe("docs").map(|info| info.count).ok(), Some(3), "step {step}");
    }
}

#[test]
fn a_point_whose_upsert_failed_stays_away_once_its_delete_is_acknowledged() {
    after_each_failure(
        |engine| upsert(&engine.collection("docs").unwrap(), 7..8).is_err(),
        |engine| assert_eq!(delete(&engine.collection("docs").unwrap(), [7]).unwrap(), 0),
    );
}

#[test]
fn a_collection_whose_drop_failed_stays_once_its_creation_is_acknowledged() {
    after_each_failure(
        |engine| block_on(engine.drop_collection("docs")).is_err(),
        |engine| assert_eq!(create(engine, "docs").unwrap().info().count, 3),
    );
}
