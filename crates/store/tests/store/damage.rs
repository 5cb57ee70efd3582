//! Damage is reported with its file, is never served or erased, and leaves other collections up.

use std::path::{Path, PathBuf};

use truenear_core::Code;
use truenear_store::sim::{Fault, SimFs};
use truenear_store::{FileSystem, Flaw, StoreError};

use crate::model::{Model, World};
use crate::support::*;

/// Two collections, in folders 1 and 2, with no process running.
fn directory() -> (SimFs, World) {
    let fs = SimFs::new(1);
    let store = open(&fs).unwrap();
    with_history(&store, "first", 4);
    store.create("second", &schema(2)).unwrap().commit(&[upsert(0..3, 2, 0)]).unwrap();
    (fs.after_kill(), World::read(&store).unwrap())
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Reported,
    Harmless,
}

fn names(error: &StoreError, path: &Path) -> bool {
    matches!(error, StoreError::Damaged { file, .. } | StoreError::NewerFormat { file, .. } if file == path)
}

/// Starts on a directory in which `path` has been damaged, and checks every promise about that.
fn start(fs: &SimFs, path: &Path, world: &World) -> Outcome {
    let before = files(fs, DIR);
    let store = match open(fs) {
        Ok(store) => store,
        Err(error) => {
            assert!(path.ends_with("format") && names(&error, path), "{path:?}: {error}");
            assert_eq!(files(fs, DIR), before);
            return Outcome::Reported;
        }
    };
    assert!(store.names().iter().eq(world.collections.keys()));
    let mut outcome = store.catalogue_damage().map_or(Outcome::Harmless, |error| {
        assert!(names(error, path), "{path:?}: {error}");
        assert_eq!(files(fs, DIR).get(&path.with_added_extension("damaged")), before.get(path));
        Outcome::Reported
    });
    for (number, (name, model)) in (1..).zip(&world.collections) {
        match store.collection(name).and_then(|collection| Model::read(&collection)) {
            Ok(found) => assert_eq!(found, *model, "{path:?}"),
            Err(error) => {
                assert!(names(&error, path) && path.starts_with(folder(number)), "{path:?}: {error}");
                assert_eq!(error.code(), Code::Damaged);
                assert_eq!(files(fs, DIR), before, "{path:?}: nothing is erased");
                outcome = Outcome::Reported;
            }
        }
    }
    outcome
}

fn flip(fs: &SimFs, path: &Path, bytes: &[u8], at: usize, bit: usize) {
    fs.open(path).unwrap().write_at(at as u64, &[bytes[at] ^ 1 << bit]).unwrap();
}

/// Flips one bit of every byte, or every bit if `TRUENEAR_FLIP_ALL_BITS` is set.
#[test]
fn a_bit_flipped_anywhere_is_reported_or_harmless() {
    let bits = if std::env::var_os("TRUENEAR_FLIP_ALL_BITS").is_some() { 8 } else { 1 };
    let (sound, world) = directory();
    let mut outcomes = Vec::new();
    for (path, bytes) in files(&sound, DIR) {
        for (at, bit) in (0..bytes.len()).flat_map(|at| (at..at + bits).map(move |bit| (at, bit % 8))) {
            let fs = sound.after_kill();
            flip(&fs, &path, &bytes, at, bit);
            outcomes.push(start(&fs, &path, &world));
            let is_record = path.extension() == Some("log".as_ref()) && at >= 1024;
            assert!(!is_record || outcomes.last() == Some(&Outcome::Reported), "{path:?} at {at}");
        }
    }
    let reported = outcomes.iter().filter(|&outcome| *outcome == Outcome::Reported).count();
    println!("{} flips: {reported} reported, the rest harmless", outcomes.len());
    assert!(reported > 1000);
}

#[test]
fn a_truncated_or_missing_file_is_reported() {
    let (sound, world) = directory();
    for (path, bytes) in files(&sound, DIR) {
        // The format file means the same without its line break.
        let needed = bytes.len() - usize::from(path.ends_with("format"));
        for length in (0..needed).rev().step_by(3) {
            let fs = sound.after_kill();
            overwrite(&fs, &path, &bytes[..length]);
            assert_eq!(start(&fs, &path, &world), Outcome::Reported, "{path:?} cut to {length}");
        }
        let fs = sound.after_kill();
        fs.remove_file(&path).unwrap();
        assert_eq!(start(&fs, &path, &world), Outcome::Reported, "{path:?} removed");
    }
}

#[test]
fn damage_to_the_last_acknowledged_write_never_passes_for_a_torn_tail() {
    for seed in 0..20 {
        let running = SimFs::new(seed);
        let store = open(&running).unwrap();
        let collection = store.create("only", &schema(2)).unwrap();
        (0..3).for_each(|id| drop(collection.commit(&[upsert(id..id + 1, 2, 0)]).unwrap()));
        let world = World::read(&store).unwrap();
        for extension in ["log", "vec"] {
            let fs = running.after_power_cut();
            let (path, bytes) = newest(&fs, 1, extension);
            flip(&fs, &path, &bytes, bytes.len() - 1, 0);
            let error = World::read(&open(&fs).unwrap()).unwrap_err();
            assert!(names(&error, &path), "{error}");
            assert_eq!(newest(&fs, 1, extension).1.len(), bytes.len());
            flip(&fs, &path, &newest(&fs, 1, extension).1, bytes.len() - 1, 0);
            assert_eq!(World::read(&open(&fs).unwrap()).unwrap(), world, "mending the bit restores it all");
        }
    }
}

#[test]
fn a_sound_file_in_the_wrong_place_is_reported() {
    let sound = SimFs::new(0);
    let store = open(&sound).unwrap();
    for (round, name) in (0..).zip(["first", "second"]) {
        store.create(name, &schema(2)).unwrap().commit(&[upsert(0..3, 2, round)]).unwrap();
    }
    let world = World::read(&store).unwrap();
    for (path, bytes) in files(&sound, folder(2)) {
        let (fs, target) = (sound.after_kill(), folder(1).join(path.file_name().unwrap()));
        overwrite(&fs, &target, &bytes);
        assert_eq!(start(&fs, &target, &world), Outcome::Reported, "{target:?}");
    }
}

#[test]
fn damage_that_comes_while_running_stops_reads_compactions_and_snapshots_and_is_kept() {
    for (extension, needle) in [("log", &br#""id":7"#[..]), ("vec", &7f32.to_le_bytes())] {
        let fs = SimFs::new(0);
        let collection = open(&fs).unwrap().create("only", &schema(2)).unwrap();
        let references = collection.commit(&[upsert(0..9, 2, 0), delete([0])]).unwrap().remove(0).payloads;
        let (path, bytes) = newest(&fs, 1, extension);
        flip(&fs, &path, &bytes, bytes.windows(needle.len()).position(|bytes| bytes == needle).unwrap(), 0);
        let before = files(&fs, DIR);
        assert!(names(&compact(&collection).unwrap_err(), &path));
        assert!(names(&save(&collection).unwrap_err(), &path));
        assert_eq!(files(&fs, DIR), before);
        if extension == "log" {
            let reader = collection.payloads();
            assert!(names(&reader.read(references[7]).unwrap_err(), &path));
            assert!(names(&reader.scan(&references, |index, _| assert!(index < 7)).unwrap_err(), &path));
            assert_eq!(reader.read(references[8]).unwrap().json(), br#"{"id":8,"round":0}"#);
        }
    }
}

#[test]
fn a_torn_tail_is_set_aside_and_writes_resume() {
    let running = SimFs::new(0);
    let collection = open(&running).unwrap().create("only", &schema(2)).unwrap();
    let mut model = Model::new(schema(2));
    commit(&collection, &mut model, upsert(0..3, 2, 0)).unwrap();
    let committed = ["log", "vec"].map(|extension| newest(&running, 1, extension).1);
    // Both files are written, and the process stops at the first sync.
    running.schedule(2, Fault::Halt);
    collection.commit(&[upsert(3..6, 2, 0)]).unwrap_err();

    let fs = running.after_kill();
    let torn = ["log", "vec"].map(|extension| newest(&fs, 1, extension));
    let collection = open(&fs).unwrap().collection("only").unwrap();
    assert_eq!(Model::read(&collection).unwrap(), model);
    for ((path, bytes), committed) in torn.iter().zip(committed) {
        let files = files(&fs, DIR);
        assert_eq!(files[path], committed);
        assert_eq!(
            files[&path.with_file_name("torn").with_extension(path.extension().unwrap())],
            bytes[committed.len()..]
        );
    }
    commit(&collection, &mut model, upsert(7..9, 2, 1)).unwrap();
    assert_eq!(World::read(&open(&fs.after_power_cut()).unwrap()).unwrap().collections["only"], model);
}

#[test]
fn without_a_sound_catalogue_nothing_starts_and_nothing_is_removed() {
    let copies: [PathBuf; 2] = ["catalog", "catalog.copy"].map(|name| Path::new(DIR).join(name));
    for is_missing in [false, true] {
        let (fs, _) = directory();
        for path in &copies {
            if is_missing { fs.remove_file(path).unwrap() } else { overwrite(&fs, path, b"00000000\n{}\n") }
        }
        let before = files(&fs, DIR);
        assert!(names(&open(&fs).err().unwrap(), &copies[0]));
        assert_eq!(files(&fs, DIR), before);
    }
}

#[test]
fn a_damaged_collection_can_be_dropped_and_its_name_used_again() {
    let (fs, _) = directory();
    fs.remove_file(&folder(1).join("manifest")).unwrap();
    let store = open(&fs).unwrap();
    assert!(matches!(store.collection("first"), Err(StoreError::Damaged { flaw: Flaw::Missing, .. })));
    store.drop_collection("first").unwrap();
    assert!(fs.list(&folder(1)).is_err());
    assert_eq!(store.create("first", &schema(1)).unwrap().sequence(), 0);
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_alone() {
    let (fs, _) = directory();
    overwrite(&fs, &Path::new(DIR).join("format"), b"truenear format 7\n");
    let (before, steps) = (files(&fs, DIR), fs.steps());
    let message = open(&fs).err().unwrap().to_string();
    assert!(message.contains("format 7") && message.contains("up to 1"), "{message}");
    assert_eq!(files(&fs, DIR), before);
    assert_eq!(fs.steps(), steps + 1, "only the attempt to create the directory");
}
