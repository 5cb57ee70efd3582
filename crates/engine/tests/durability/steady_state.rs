//! Disk, host and device memory stop growing over twenty rounds of filling and emptying.

use std::path::Path;
use std::sync::Arc;

use pollster::block_on;
use truenear_core::Filter;
use truenear_engine::{Collection, Engine, EngineConfig};

use crate::heap::Gauge;
use crate::support::*;

const ROUNDS: u64 = 20;
const POINTS: u64 = 4000;
/// The rounds that show the level that later ones must keep to. Before them, the threads of an earlier test
/// may still hold memory, which would hide a leak.
const EARLY_ROUNDS: std::ops::Range<usize> = 2..5;

/// Every file and folder counts as a block at least, so that leaking empty ones shows.
fn disk_bytes(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => 4096 + entries.map(|entry| disk_bytes(&entry.unwrap().path())).sum::<u64>(),
        Err(_) => path.metadata().unwrap().len().max(4096),
    }
}

/// New ids each round, with a filter column on them.
fn fill(collection: &Collection, round: u64) {
    for first in (round * POINTS..(round + 1) * POINTS).step_by(1000) {
        upsert(collection, first..first + 1000).unwrap();
    }
    let filter = format!(r#"{{"must":[{{"key":"id","range":{{"gte":{}}}}}]}}"#, round * POINTS);
    assert_eq!(
        block_on(collection.count(Some(Arc::new(Filter::parse(filter).unwrap())), None)).unwrap(),
        POINTS
    );
    assert_eq!(best(collection), (round + 1) * POINTS - 1);
}

fn levels_off(round: impl Fn(&Engine, u64)) {
    let (heap, dir, device) = (Gauge::new(), tempfile::tempdir().unwrap(), device(1 << 30));
    let mut config = EngineConfig::new(dir.path(), device.clone());
    (config.background_maintenance, config.store.chunk_bytes) = (false, 256 << 10);
    let engine = Engine::open(config).unwrap();
    let measure = |number| {
        round(&engine, number);
        engine.maintain().unwrap();
        device.wait_until_freed().unwrap();
        [disk_bytes(&dir.path().join("collections")), heap.held_bytes(), device.memory().used_bytes]
    };
    let levels: Vec<[u64; 3]> = (0..ROUNDS).map(measure).collect();
    for (index, (what, slack_bytes)) in
        [("disk", 0), ("heap", 32 << 10), ("device", 0)].into_iter().enumerate()
    {
        let levels: Vec<u64> = levels.iter().map(|level| level[index]).collect();
        let (early, late) = (&levels[EARLY_ROUNDS], &levels[EARLY_ROUNDS.end..]);
        let (early, late) = (early.iter().max().unwrap(), late.iter().max().unwrap());
        println!("{what}: at most {early} bytes in the early rounds, and {late} in the rest");
        assert!(*late <= early + early / 20 + slack_bytes, "{what} keeps growing: {levels:?}");
    }
}

#[test]
fn fill_delete_and_refill_levels_off() {
    levels_off(|engine, round| {
        let docs = create(engine, "docs").unwrap();
        // A few points outlive their round, so that no file or segment simply empties.
        let ids_of = |back| round.checked_sub(back).map_or(0..0, |old: u64| old * POINTS..(old + 1) * POINTS);
        delete(&docs, ids_of(1).filter(|id| id % 50 > 0).chain(ids_of(2))).unwrap();
        fill(&docs, round);
    });
}

#[test]
fn fill_and_drop_levels_off() {
    levels_off(|engine, round| {
        let name = format!("round {round}");
        fill(&create(engine, &name).unwrap(), round);
        block_on(engine.drop_collection(&name)).unwrap();
    });
}
