//! A snapshot restores every value, or is refused whole.

use std::io::{self, Read};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::{Code, Matrix, Mutation, Payload, PointBatch};
use truenear_store::sim::SimFs;
use truenear_store::{FileSystem, Store, StoreError};

use crate::model::Model;
use crate::support::*;

fn saved() -> (Vec<u8>, Model) {
    let (collection, model) = with_history(&open(&SimFs::new(0)).unwrap(), "source", 4);
    (save(&collection).unwrap(), model)
}

fn refusal(fs: &SimFs, store: &Store, input: impl Read) -> StoreError {
    let used_bytes = fs.used_bytes();
    let error = store.restore("copy", input).err().expect("it is refused");
    assert_eq!(error.code(), Code::InvalidSnapshot, "{error}");
    assert_eq!((store.names(), fs.used_bytes()), (vec![], used_bytes));
    assert_eq!(fs.list(folder(1).parent().unwrap()).unwrap(), []);
    error
}

#[test]
fn a_snapshot_holds_the_moment_it_was_pinned_through_writes_compaction_and_a_drop() {
    let fs = SimFs::new(0);
    let store = open(&fs).unwrap();
    let (collection, mut model) = with_history(&store, "source", 7);
    let snapshot = collection.snapshot();
    collection.commit(&[delete(0..104), upsert(0..50, 3, 9)]).unwrap();
    compact(&collection).unwrap();
    store.drop_collection("source").unwrap();
    let mut bytes = Vec::new();
    snapshot.write_to(&mut bytes).unwrap();
    drop((snapshot, collection));
    assert!(fs.list(&folder(1)).is_err(), "the files go with their last reader");

    let copy = store.restore("copy", &bytes[..]).unwrap().publish().unwrap();
    assert_eq!(Model::read(&copy).unwrap(), model);
    assert_eq!(save(&copy).unwrap(), bytes);
    commit(&copy, &mut model, upsert(3..5, 3, 1)).unwrap();
    assert_eq!(
        Model::read(&open(&fs.after_power_cut()).unwrap().collection("copy").unwrap()).unwrap(),
        model
    );
}

#[test]
fn every_flipped_bit_and_every_wrong_length_is_refused_and_leaves_nothing() {
    let (mut bytes, _) = saved();
    for at in 0..bytes.len() {
        let fs = SimFs::new(0);
        let store = open(&fs).unwrap();
        for bit in 0..8 {
            bytes[at] ^= 1 << bit;
            refusal(&fs, &store, &bytes[..]);
            bytes[at] ^= 1 << bit;
        }
        refusal(&fs, &store, &bytes[..at]);
        refusal(&fs, &store, bytes.chain(&bytes[at..]));
    }
    println!("{} flips", bytes.len() * 8);
}

#[test]
fn a_newer_snapshot_is_refused_by_name() {
    let (fs, (mut bytes, _)) = (SimFs::new(0), saved());
    bytes[8] = 9;
    assert!(refusal(&fs, &open(&fs).unwrap(), &bytes[..]).to_string().contains("format 9"));
}

#[test]
fn a_stream_that_breaks_leaves_nothing() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }
    let (fs, (bytes, _)) = (SimFs::new(0), saved());
    let error = refusal(&fs, &open(&fs).unwrap(), bytes[..bytes.len() - 9].chain(Broken));
    assert!(matches!(error, StoreError::SnapshotStream { .. }));
}

#[test]
fn values_that_a_write_would_refuse_are_refused_under_good_checksums() {
    let vector = |value| {
        move |batch: &mut PointBatch| batch.vectors[0].matrix = Matrix::from_f32(1, vec![value]).unwrap()
    };
    let payload = |text: &'static str| {
        move |batch: &mut PointBatch| batch.payloads[0] = Payload::from_stored(text.into())
    };
    type Spoil<'a> = &'a dyn Fn(&mut PointBatch);
    let spoilers: [Spoil; 6] = [
        &vector(f32::NAN),
        &vector(2e15),
        &payload("[1]"),
        &payload(r#"{"a":1},"injected":{"b":2}"#),
        &payload("null"),
        &|batch| batch.ids[0] = "".into(),
    ];
    let source = open(&SimFs::new(0)).unwrap();
    let mut collections = vec![source.create("wide", &schema(16_385)).unwrap()];
    for (index, spoil) in spoilers.iter().enumerate() {
        let Mutation::Upsert(mut batch) = upsert(0..1, 1, 0) else { unreachable!() };
        spoil(&mut batch);
        collections.push(source.create(&index.to_string(), &schema(1)).unwrap());
        collections[index + 1].commit(&[Mutation::Upsert(batch)]).unwrap();
    }
    let fs = SimFs::new(0);
    for collection in collections {
        refusal(&fs, &open(&fs).unwrap(), &save(&collection).unwrap()[..]);
    }
}

/// The decoder's own checks are all that stands between these and the disk.
#[test]
fn a_malformed_record_under_a_good_checksum_is_refused_or_loads() {
    let source = open_with(&SimFs::new(0), &Default::default()).unwrap();
    let sound = save(&with_history(&source, "source", 4).0).unwrap();
    let word = |at: usize| u32::from_le_bytes(sound[at..at + 4].try_into().unwrap()) as usize;
    let record = 16 + word(12);
    let (payloads_end, body_end) = (record + 13 + word(record + 9), record + 8 + word(record));
    let mut refused = 0;
    for seed in 0..3000 {
        let (rng, mut bytes) = (&mut StdRng::seed_from_u64(seed), sound.clone());
        for _ in 0..rng.random_range(1..4) {
            let first = if rng.random() { payloads_end } else { record + 8 };
            bytes[rng.random_range(first..body_end)] = [0, 1, 2, 0xff, rng.random()][rng.random_range(0..5)];
        }
        let crc = crc32fast::hash(&[&bytes[..record + 4], &bytes[record + 8..body_end]].concat());
        bytes[record + 4..record + 8].copy_from_slice(&crc.to_le_bytes());
        match open(&SimFs::new(0)).unwrap().restore("copy", &bytes[..]) {
            Ok(restored) => {
                let model = Model::read(restored.collection()).unwrap();
                compact(restored.collection()).unwrap();
                assert_eq!(Model::read(restored.collection()).unwrap(), model, "seed {seed}");
            }
            Err(error) => refused += usize::from(error.code() == Code::InvalidSnapshot),
        }
    }
    assert!((1000..2900).contains(&refused), "{refused} were refused: the checksums must be good");
}

#[test]
fn a_restore_takes_no_name_until_it_is_published() {
    let (fs, (bytes, _)) = (SimFs::new(0), saved());
    let store = open(&fs).unwrap();
    let (abandoned, late) =
        (store.restore("copy", &bytes[..]).unwrap(), store.restore("copy", &bytes[..]).unwrap());
    drop(abandoned);
    store.create("copy", &schema(1)).unwrap();
    assert!(matches!(late.publish(), Err(StoreError::NameTaken { .. })));
    assert!(matches!(store.restore("copy", &bytes[..]), Err(StoreError::NameTaken { .. })));
    assert_eq!(fs.list(folder(1).parent().unwrap()).unwrap().len(), 1);
}
