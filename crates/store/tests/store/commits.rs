//! Commits and loads at sizes that the simulation does not reach, and beside other threads.

use std::sync::Arc;
use std::thread;

use rand::SeedableRng;
use rand::rngs::StdRng;
use truenear_core::limits::PAYLOAD_BYTES_MAX;
use truenear_core::{Code, Mutation, Payload};
use truenear_store::sim::SimFs;
use truenear_store::{Goal, RealFs, Store, StoreConfig, StoreError};

use crate::model::Model;
use crate::random;
use crate::support::*;

#[test]
fn a_group_of_any_size_costs_three_syncs_and_two_without_vectors() {
    let fs = SimFs::new(0);
    let collection = open_with(&fs, &StoreConfig::default()).unwrap().create("docs", &schema(8)).unwrap();
    collection.commit(&[upsert(0..1, 8, 0)]).unwrap();
    let (syncs, steps) = (fs.syncs(), fs.steps());
    collection.commit(&(0..64).map(|id| upsert(id..id + 1, 8, 1)).collect::<Vec<_>>()).unwrap();
    assert_eq!((fs.syncs() - syncs, fs.steps() - steps), (3, 7));
    collection.commit(&[delete([3])]).unwrap();
    assert_eq!(fs.syncs() - syncs, 5);
}

#[test]
fn many_batches_of_vectors_load_in_write_order_from_real_files() {
    let dir = tempfile::tempdir().unwrap();
    let config = StoreConfig { chunk_bytes: 16 << 20, ..Default::default() };
    let open = || Store::open(Arc::new(RealFs), dir.path(), &config).unwrap();
    let (collection, mut model) = (open().create("docs", &schema(1024)).unwrap(), Model::new(schema(1024)));
    for mutation in [upsert(0..6000, 1024, 0), delete((0..6000).step_by(7)), upsert(1000..2000, 1024, 1)] {
        commit(&collection, &mut model, mutation).unwrap();
    }
    drop(collection);
    let collection = open().collection("docs").unwrap();
    assert!(Model::read(&collection).unwrap() == model);

    let (live, mut kept) = (collection.load().unwrap(), Vec::new());
    let outcome = live.read_vectors("", |_, matrix| {
        kept.push(matrix.clone());
        if kept.len() < 3 { Ok(()) } else { Err(StoreError::Dropped) }
    });
    assert!(matches!(outcome, Err(StoreError::Dropped)), "a visitor's error stops the readers");
    assert!(kept.iter().all(|matrix| matrix.bytes().len() <= 8 << 20));
    assert_eq!(kept[0].slice(0..1).bytes()[..], model.rows[""][0].1, "a kept batch is not reused");
    drop(live);

    compact(&collection).unwrap();
    let copy = open_with(&SimFs::new(0), &config).unwrap();
    assert!(
        Model::read(copy.restore("copy", &save(&collection).unwrap()[..]).unwrap().collection()).unwrap()
            == model
    );
}

#[test]
fn the_largest_payloads_survive_compaction_and_a_snapshot() {
    let store = open_with(&SimFs::new(0), &StoreConfig::default()).unwrap();
    let (collection, mut model) = (store.create("docs", &schema(1)).unwrap(), Model::new(schema(1)));
    let payload =
        |id| Payload::parse(format!(r#"{{"{id}":"{}"}}"#, "x".repeat(PAYLOAD_BYTES_MAX - 8)).as_bytes());
    let (ids, payloads) = (0..6).map(|id| (id.into(), payload(id).unwrap())).unzip();
    commit(&collection, &mut model, upsert(0..6, 1, 0)).unwrap();
    commit(&collection, &mut model, Mutation::SetPayloads { ids, payloads }).unwrap();
    compact(&collection).unwrap();
    let restored = store.restore("copy", &save(&collection).unwrap()[..]).unwrap();
    assert!(Model::read(restored.collection()).unwrap() == model);
}

#[test]
fn compactions_and_snapshots_on_other_threads_change_no_value() {
    let fs = SimFs::new(0);
    let store = open(&fs).unwrap();
    let (collection, mut model) = with_history(&store, "docs", 0);
    let mut history = vec![model.clone()];
    let snapshots = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let rng = &mut StdRng::seed_from_u64(0);
            for _ in 0..1000 {
                let mutation = random::mutation(rng, &model);
                commit(&collection, &mut model, mutation).unwrap();
                history.push(model.clone());
            }
        });
        let mut snapshots = Vec::new();
        while snapshots.is_empty() || !writer.is_finished() {
            compact(&collection).unwrap();
            snapshots.push(save(&collection).unwrap());
        }
        snapshots
    });
    for bytes in snapshots.iter().take(100) {
        let found = Model::read(store.restore("copy", &bytes[..]).unwrap().collection()).unwrap();
        assert_eq!(found, history[(found.sequence - history[0].sequence) as usize]);
    }
    assert_eq!(
        Model::read(&open(&fs.after_power_cut()).unwrap().collection("docs").unwrap()).unwrap(),
        model
    );
}

#[test]
fn a_collection_has_one_compaction_at_a_time_and_a_drop_ends_it() {
    let fs = SimFs::new(0);
    let store = open(&fs).unwrap();
    let (collection, _) = with_history(&store, "docs", 0);
    let mut compaction = collection.compaction(Goal::Space).unwrap();
    assert!(matches!(collection.compaction(Goal::Erasure), Err(StoreError::CompactionRunning)));
    store.drop_collection("docs").unwrap();
    assert!(matches!(compaction.step(), Err(StoreError::Dropped)));
    drop((compaction, collection));
    assert!(files(&fs, folder(1).parent().unwrap()).is_empty());
}

#[test]
fn a_mutation_that_breaks_the_contract_is_refused_with_its_group() {
    let collection = open(&SimFs::new(0)).unwrap().create("docs", &schema(2)).unwrap();
    let unknown_field = Mutation::DeleteVectors { ids: vec![], fields: vec!["other".into()] };
    let no_payload = Mutation::SetPayloads { ids: vec![1.into()], payloads: vec![] };
    for bad in [upsert(0..1, 3, 0), unknown_field, no_payload] {
        assert_eq!(collection.commit(&[upsert(0..1, 2, 0), bad]).unwrap_err().code(), Code::Internal);
    }
    assert_eq!((collection.sequence(), collection.disk_bytes()), (0, 0));
}
