//! What an erasure removes from the data directory, and what it leaves alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use truenear_core::{Code, Mutation, PointBatch};
use truenear_store::sim::SimFs;
use truenear_store::{Collection, Store, StoreConfig, StoredIndex};

use crate::model::Model;
use crate::support::*;

/// Points 0 to 199, in several full chunks.
fn filled(store: &Store) -> (Collection, Model) {
    let (docs, mut model) = (store.create("docs", &schema(16)).unwrap(), Model::new(schema(16)));
    (0..20).for_each(|batch| commit(&docs, &mut model, upsert(10 * batch..10 * batch + 10, 16, 0)).unwrap());
    (docs, model)
}

fn payload_of(id: u64) -> Vec<u8> {
    format!(r#"{{"id":{id},"round":0}}"#).into()
}

fn chunks(fs: &SimFs) -> BTreeMap<PathBuf, Vec<u8>> {
    files(fs, folder(1)).into_iter().filter(|(path, _)| path.extension().is_some()).collect()
}

/// The files of `before` that are gone or changed.
fn rewritten(before: &BTreeMap<PathBuf, Vec<u8>>, fs: &SimFs) -> Vec<String> {
    let after = chunks(fs);
    let changed = before.iter().filter(|(path, bytes)| after.get(*path) != Some(bytes));
    changed.map(|(path, _)| path.file_name().unwrap().display().to_string()).collect()
}

#[test]
fn only_the_chunks_that_hold_garbage_are_rewritten() {
    let fs = SimFs::new(0);
    let (docs, mut model) = filled(&open(&fs).unwrap());
    // A small chunk with no garbage, beside the one that will take the delete.
    erase(&docs).unwrap();
    commit(&docs, &mut model, upsert(500..501, 16, 0)).unwrap();
    erase(&docs).unwrap();
    commit(&docs, &mut model, delete([50])).unwrap();
    let before = chunks(&fs);
    let last = before.len() / 2;
    assert!(last > 5 && holds(&before, &payload_of(50)));

    assert!(erase(&docs).unwrap());
    let expected = [2, last].map(|chunk| [format!("{chunk:08}.log"), format!("{chunk:08}.vec")]).concat();
    assert_eq!(rewritten(&before, &fs), expected);
    assert!(!holds(&files(&fs.after_power_cut(), DIR), &payload_of(50)));
    assert_eq!(Model::read(&docs).unwrap(), model);
}

#[test]
fn giving_a_point_its_first_vector_makes_no_garbage() {
    let fs = SimFs::new(0);
    let (docs, mut model) = (open(&fs).unwrap().create("docs", &schema(2)).unwrap(), Model::new(schema(2)));
    let Mutation::Upsert(PointBatch { ids, payloads, vectors, .. }) = upsert(0..3, 2, 0) else { panic!() };
    let bare = PointBatch { ids: ids.clone(), payloads, ..PointBatch::default() };
    commit(&docs, &mut model, Mutation::Upsert(bare)).unwrap();
    commit(&docs, &mut model, Mutation::SetVectors { ids, vectors, sparse: Vec::new() }).unwrap();
    let before = chunks(&fs);
    erase(&docs).unwrap();
    assert_eq!((chunks(&fs), Model::read(&docs).unwrap()), (before, model));
}

#[test]
fn frequent_erasures_do_not_leave_ever_more_small_chunks() {
    let fs = SimFs::new(0);
    let docs = open_with(&fs, &StoreConfig::default()).unwrap().create("docs", &schema(2)).unwrap();
    for id in 0..100 {
        docs.commit(&[upsert(2 * id..2 * id + 2, 2, 0), delete([2 * id])]).unwrap();
        erase(&docs).unwrap();
        assert!(chunks(&fs).len() <= 2 * 17);
    }
}

#[test]
fn readers_of_erased_files_go_on_and_past_the_limit_on_handles_the_erasure_waits() {
    for (deleted, is_done) in [(vec![50], true), ((0..200).step_by(10).collect(), false)] {
        let fs = SimFs::new(0);
        let store = open(&fs).unwrap();
        let (docs, model) = filled(&store);
        let snapshot = docs.snapshot();
        docs.commit(&[delete(deleted.clone())]).unwrap();
        assert_eq!((erase(&docs).unwrap(), store.has_leftovers()), (is_done, !is_done));
        let is_readable = || deleted.iter().any(|&id| holds(&files(&fs, DIR), &payload_of(id)));
        assert_eq!(is_readable(), !is_done);

        let mut saved = Vec::new();
        snapshot.write_to(&mut saved).unwrap();
        let copy = open(&SimFs::new(0)).unwrap().restore("copy", &saved[..]).unwrap();
        assert_eq!(Model::read(copy.collection()).unwrap(), model);
        drop(snapshot);
        assert!(docs.remove_leftovers().unwrap() && !is_readable());
    }
}

#[test]
fn a_dropped_collection_that_is_being_read_goes_with_its_settings() {
    let fs = SimFs::new(0);
    let store = open(&fs).unwrap();
    let docs = store.create_with("docs", &schema(2), "secret settings").unwrap();
    let payload = docs.commit(&[upsert(7..8, 2, 0)]).unwrap()[0].payloads[0];
    let reader = docs.payloads();
    store.drop_collection("docs").unwrap();
    assert!(store.has_leftovers() && holds(&files(&fs, DIR), b"secret settings"));
    assert!(store.remove_leftovers().unwrap() && !store.has_leftovers());
    assert!(files(&fs.after_power_cut(), folder(1).parent().unwrap()).is_empty());
    assert_eq!(reader.read(payload).unwrap().json(), payload_of(7));
}

#[test]
fn torn_tails_and_damaged_and_unfinished_files_go_and_the_files_of_others_stay() {
    let fs = SimFs::new(0);
    drop(filled(&open(&fs).unwrap()));
    for extension in ["log", "vec"] {
        let (path, bytes) = newest(&fs, 1, extension);
        overwrite(&fs, &path, &[&bytes[..], b"secret"].concat());
    }
    let root = Path::new(DIR);
    overwrite(&fs, &root.join("catalog"), b"secret");
    overwrite(&fs, &root.join("notes.new"), b"an operator's");
    let store = open(&fs).unwrap();
    let docs = store.collection("docs").unwrap();
    for path in [root.join("catalog.copy.new"), folder(1).join("index-0.new")] {
        overwrite(&fs, &path, b"secret");
    }
    assert_eq!(files(&fs, DIR).values().filter(|bytes| *bytes == b"secret").count(), 5);
    assert!(docs.has_leftovers() && store.has_leftovers());

    assert!(docs.remove_leftovers().unwrap());
    assert!(!docs.has_leftovers() && !store.has_leftovers() && holds(&files(&fs, DIR), b"an operator's"));
    assert!(!holds(&files(&fs.after_power_cut(), DIR), b"secret"));
}

#[test]
fn a_full_disk_still_lets_an_index_be_replaced_by_one_that_is_no_larger() {
    let fs = SimFs::new(0);
    let (docs, _) = filled(&open(&fs).unwrap());
    let index = |value, lists: usize| StoredIndex {
        centroids: vec![value; 16 * lists],
        recall: vec![],
        trained_on: None,
    };
    docs.set_index("", &index(1.0, 4)).unwrap();
    fs.set_capacity(Some(fs.used_bytes()));
    assert_eq!(docs.set_index("", &index(2.0, 8)).unwrap_err().code(), Code::DiskFull);
    docs.set_index("", &index(3.0, 4)).unwrap();
    assert_eq!(docs.index("").unwrap(), Some(index(3.0, 4)));
}

#[test]
fn the_age_of_garbage_survives_a_power_cut_and_is_unknown_if_damaged() {
    let (fs, now) = (SimFs::new(0), Some(SystemTime::now()));
    open(&fs).unwrap().set_garbage_since(now).unwrap();
    assert_eq!(open(&fs.after_power_cut()).unwrap().garbage_since(), now);
    overwrite(&fs, &Path::new(DIR).join("garbage-since"), b"00000000\n{}");
    assert_eq!(open(&fs).unwrap().garbage_since(), None);
}
