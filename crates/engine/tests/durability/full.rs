//! A full disk or memory budget refuses a write before anything is stored, and stops nothing else.

use std::time::{Duration, Instant};

use pollster::block_on;
use truenear_core::Code;
use truenear_engine::{Collection, Engine};
use truenear_store::sim::SimFs;

use crate::heap;
use crate::support::*;

const CHUNK_BYTES: u64 = 64 << 10;
const BATCH: u64 = 100;

/// Writes until a batch is refused with `code`, and gives the number of points stored.
fn fill(fs: &SimFs, collection: &Collection, code: Code) -> u64 {
    for count in (0..1000).map(|batch| batch * BATCH) {
        let (used_bytes, sequence) = (fs.used_bytes(), collection.info().sequence);
        if let Err(error) = upsert(collection, count..count + BATCH) {
            assert_eq!(error.code(), code, "{error}");
            assert_eq!((fs.used_bytes(), collection.info().sequence), (used_bytes, sequence));
            assert_eq!((collection.info().count, best(collection)), (count, count - 1));
            return count;
        }
    }
    panic!("there was always room");
}

#[test]
fn a_full_disk_restarts_deletes_and_compacts_by_itself_to_admit_another_collections_write() {
    let (_heap, device, fs) = (heap::share(), device(1 << 30), SimFs::new(0));
    fs.set_capacity(Some(1 << 20));
    let engine = Engine::open(config(&fs, &device, CHUNK_BYTES)).unwrap();
    create(&engine, "other").unwrap();
    let count = fill(&fs, &create(&engine, "docs").unwrap(), Code::DiskFull);

    let mut restarted = config(&fs.after_power_cut(), &device, CHUNK_BYTES);
    restarted.background_maintenance = true;
    let engine = Engine::open(restarted).unwrap();
    let (docs, other) = (engine.collection("docs").unwrap(), engine.collection("other").unwrap());
    assert_eq!(upsert(&other, 0..2 * BATCH).unwrap_err().code(), Code::DiskFull);
    // Far less garbage than would be compacted on a disk with room.
    assert_eq!(delete(&docs, (0..count).step_by(8)).unwrap(), count.div_ceil(8));
    let patience = Instant::now() + Duration::from_secs(60);
    while let Err(error) = upsert(&other, 0..2 * BATCH) {
        assert!(error.code() == Code::DiskFull && Instant::now() < patience, "{error}");
    }
    assert_eq!((best(&docs), best(&other)), (count - 1, 2 * BATCH - 1));
}

#[test]
fn writes_resume_when_the_disk_grows_or_a_collection_is_dropped() {
    let (_heap, device, fs) = (heap::share(), device(1 << 30), SimFs::new(0));
    fs.set_capacity(Some(1 << 20));
    let engine = Engine::open(config(&fs, &device, CHUNK_BYTES)).unwrap();
    let (docs, other) = (create(&engine, "docs").unwrap(), create(&engine, "other").unwrap());
    let count = fill(&fs, &docs, Code::DiskFull);
    block_on(engine.drop_collection("docs")).unwrap();
    assert!(fill(&fs, &other, Code::DiskFull) >= count, "the old handle holds no space");
    fs.set_capacity(None);
    upsert(&other, 0..2 * count).unwrap();
}

#[test]
fn a_full_memory_budget_touches_no_file_and_the_collection_loads_again_within_it() {
    let (_heap, fs) = (heap::share(), SimFs::new(0));
    let engine = Engine::open(config(&fs, &device(4 << 20), CHUNK_BYTES)).unwrap();
    let docs = create(&engine, "docs").unwrap();
    let count = fill(&fs, &docs, Code::MemoryFull);
    let steps = fs.steps();
    assert_eq!(upsert(&docs, count..count + BATCH).unwrap_err().code(), Code::MemoryFull);
    assert_eq!(fs.steps(), steps);

    let engine = Engine::open(config(&fs.after_power_cut(), &device(4 << 20), CHUNK_BYTES)).unwrap();
    let docs = engine.collection("docs").unwrap();
    assert_eq!((docs.info().count, best(&docs)), (count, count - 1));
    delete(&docs, (0..count).step_by(2)).unwrap();
    upsert(&docs, count..count + BATCH).unwrap();
    assert_eq!(best(&docs), count + BATCH - 1);
}
