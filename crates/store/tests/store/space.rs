//! Space is given back, and a full disk stops only growth.

use truenear_core::Code;
use truenear_store::sim::SimFs;
use truenear_store::{Collection, Store, StoreConfig};

use crate::model::Model;
use crate::support::*;

const ROOM_BYTES: u64 = 512 << 10;

fn config(disk_bytes_max: Option<u64>) -> StoreConfig {
    StoreConfig { chunk_bytes: 32 << 10, disk_bytes_max, ..Default::default() }
}

/// Writes until not even one point fits, and gives the number of points.
fn fill(fs: &SimFs, collection: &Collection, model: &mut Model) -> u64 {
    let mut next = model.points.len() as u64;
    for batch in [40, 1] {
        loop {
            let used_bytes = fs.used_bytes();
            if let Err(error) = commit(collection, model, upsert(next..next + batch, 64, 0)) {
                assert_eq!(error.code(), Code::DiskFull);
                assert_eq!(fs.used_bytes(), used_bytes, "a refused write stores nothing");
                break;
            }
            next += batch;
        }
    }
    next
}

/// A store on a small disk, and one with a small budget.
fn small_stores() -> [(SimFs, Store); 2] {
    [(Some(ROOM_BYTES), None), (None, Some(ROOM_BYTES))].map(|(capacity, budget)| {
        let fs = SimFs::new(0);
        fs.set_capacity(capacity);
        let store = open_with(&fs, &config(budget)).unwrap();
        (fs, store)
    })
}

#[test]
fn a_full_disk_admits_deletes_and_compaction_and_then_writes_resume() {
    for (fs, store) in small_stores() {
        let (collection, mut model) = (store.create("docs", &schema(64)).unwrap(), Model::new(schema(64)));
        let count = fill(&fs, &collection, &mut model);
        assert!(store.usage().short && fs.used_bytes() > ROOM_BYTES - 2048);
        assert_eq!(store.create("more", &schema(1)).err().unwrap().code(), Code::DiskFull);
        assert!(!collection.compaction_due(totals(&collection)), "there is nothing to gain");

        // The worst case: every chunk has to be rewritten, and each gives little back.
        commit(&collection, &mut model, delete((0..count).step_by(20))).unwrap();
        assert_eq!(collection.commit(&[upsert(0..1, 64, 1)]).unwrap_err().code(), Code::DiskFull);
        assert!(collection.compaction_due(totals(&collection)));
        compact(&collection).unwrap();
        commit(&collection, &mut model, upsert(0..count / 40, 64, 1)).unwrap();

        assert!(!store.usage().short && fs.used_bytes() <= ROOM_BYTES);
        assert_eq!(store.usage().used_bytes, fs.used_bytes());
        assert_eq!(Model::read(&collection).unwrap(), model);
    }
}

#[test]
fn deletes_cannot_use_up_the_room_that_compaction_needs() {
    for (fs, store) in small_stores() {
        let (collection, mut model) = (store.create("docs", &schema(64)).unwrap(), Model::new(schema(64)));
        let count = fill(&fs, &collection, &mut model);
        commit(&collection, &mut model, delete((0..count).step_by(50))).unwrap();
        let refused =
            (0..10_000).find_map(|_| commit(&collection, &mut model, delete(count..count + 100)).err());
        assert_eq!(refused.unwrap().code(), Code::DiskFull);
        compact(&collection).unwrap();
        commit(&collection, &mut model, delete(0..count)).unwrap();
        assert_eq!(Model::read(&collection).unwrap(), model);
    }
}

#[test]
fn a_full_disk_restarts_and_admits_a_drop() {
    for (fs, store) in small_stores() {
        let (collection, mut model) = (store.create("docs", &schema(64)).unwrap(), Model::new(schema(64)));
        fill(&fs, &collection, &mut model);
        let store = open_with(&fs.after_kill(), &config(store.usage().budget_bytes)).unwrap();
        let collection = store.collection("docs").unwrap();
        assert_eq!(Model::read(&collection).unwrap(), model);
        store.drop_collection("docs").unwrap();
        assert_eq!(collection.commit(&[delete([1])]).unwrap_err().code(), Code::CollectionNotFound);
        store.create("docs", &schema(64)).unwrap().commit(&[upsert(0..500, 64, 0)]).unwrap();
    }
}

#[test]
fn a_directory_over_a_lowered_budget_can_shrink_back_under_it() {
    let fs = SimFs::new(0);
    let collection = open_with(&fs, &config(None)).unwrap().create("docs", &schema(64)).unwrap();
    collection.commit(&[upsert(0..3000, 64, 0)]).unwrap();
    let fs = fs.after_kill();
    let collection = open_with(&fs, &config(Some(ROOM_BYTES))).unwrap().collection("docs").unwrap();
    assert_eq!(collection.commit(&[upsert(0..1, 64, 1)]).unwrap_err().code(), Code::DiskFull);
    collection.commit(&[delete((0..3000).filter(|id| id % 3 > 0))]).unwrap();
    compact(&collection).unwrap();
    collection.commit(&[upsert(0..1, 64, 1)]).unwrap();
    assert!(fs.used_bytes() <= ROOM_BYTES);
}

#[test]
fn a_compaction_is_due_at_a_third_of_garbage_and_not_right_after_one() {
    let store = open(&SimFs::new(0)).unwrap();
    let collection = store.create("docs", &schema(64)).unwrap();
    collection.commit(&[upsert(1000..1100, 64, 0), upsert(1000..1049, 64, 1)]).unwrap();
    assert!(!collection.compaction_due(totals(&collection)));
    collection.commit(&[upsert(1049..1050, 64, 1)]).unwrap();
    assert!(collection.compaction_due(totals(&collection)));
    for seed in 0..30 {
        let fs = SimFs::new(seed);
        let (collection, _) = with_history(&open(&fs).unwrap(), "docs", seed);
        compact(&collection).unwrap();
        // When space is short, a single byte of garbage would make it due.
        fs.set_capacity(Some(0));
        collection.commit(&[upsert(0..1, 3, 0)]).unwrap_err();
        assert!(!collection.compaction_due(totals(&collection)), "seed {seed}");
    }
}

#[test]
fn old_files_stay_for_a_pinned_reader_and_go_with_it() {
    let fs = SimFs::new(0);
    let collection = open(&fs).unwrap().create("docs", &schema(64)).unwrap();
    let references = collection.commit(&[upsert(0..200, 64, 0)]).unwrap().remove(0).payloads;
    let reader = collection.payloads();
    collection.commit(&[delete(0..200)]).unwrap();
    compact(&collection).unwrap();
    assert!(files(&fs, folder(1)).keys().all(|path| path.extension() != Some("vec".as_ref())));
    for (id, &reference) in references.iter().enumerate() {
        assert_eq!(reader.read(reference).unwrap().json(), format!(r#"{{"id":{id},"round":0}}"#).as_bytes());
    }
    drop(reader);
    assert!(files(&fs, folder(1)).keys().eq([&folder(1).join("manifest")]));
    assert_eq!(open(&fs.after_power_cut()).unwrap().collection("docs").unwrap().sequence(), 2);
}

#[test]
fn small_chunks_merge_and_full_live_ones_are_not_rewritten() {
    let fs = SimFs::new(0);
    let collection = open_with(&fs, &config(None)).unwrap().create("docs", &schema(64)).unwrap();
    collection.commit(&[upsert(0..200, 64, 0)]).unwrap();
    for round in 0..30 {
        collection.commit(&[upsert(200 + round..201 + round, 64, 0)]).unwrap();
        compact(&collection).unwrap();
    }
    let files = files(&fs, folder(1));
    assert!(files.contains_key(&folder(1).join("00000001.vec")));
    assert!(files.len() <= 7, "{:?}", files.keys());
}
