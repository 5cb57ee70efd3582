//! Changes as a cluster's log carries them, and what a member of a cluster stores besides.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::StdRng;
use truenear_store::sim::{Fault, SimFs};
use truenear_store::{AliasChange, Change, CollectionChange, Membership, Slices, StoreConfig, StoredIndex};

use crate::model::Model;
use crate::random;
use crate::support::{delete, newest, open, open_with, overwrite, schema, tiny, upsert};

fn carried(change: &Change, body_bytes: usize) -> Option<Change> {
    let mut read = Change::from_label(&change.label()).unwrap();
    let Change::Collection { change: inner, .. } = &mut read else { unreachable!() };
    inner.read_body(change.body().slice(..body_bytes), Slices::ALL).ok().map(|()| read)
}

#[test]
fn every_change_to_a_collection_reads_back_and_none_is_read_from_a_part() {
    for seed in 0..40 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut model = Model::new(random::schema(rng));
        let mut next = |_| {
            let mutation = random::mutation(rng, &model);
            model.apply(&mutation);
            mutation
        };
        let index = StoredIndex { centroids: vec![seed as f32; 6], ..StoredIndex::default() };
        for change in [
            CollectionChange::Points {
                sequence: 12,
                mutations: (0..12).map(&mut next).collect(),
                unread: Slices::NONE,
            },
            CollectionChange::SetIndex { field: "é".into(), index },
        ] {
            let change = Change::Collection { id: seed, change };
            let bytes = change.body().len();
            assert_eq!(carried(&change, bytes).as_ref(), Some(&change));
            assert!((0..bytes).step_by(1 + bytes / 20).all(|part| carried(&change, part).is_none()));
        }
    }
    let newer = Change::from_label(br#"{"collection":{"id":1,"change":"split"}}"#);
    assert!(newer.unwrap_err().to_string().contains("split"));
}

#[test]
fn each_change_to_a_members_catalogue_takes_a_version_and_no_id_comes_twice() {
    let fs = SimFs::new(0);
    let store = open(&fs).unwrap();
    let joined = Membership { cluster: "c".into(), applied: Some((0, 0)), ..Membership::default() };
    store.change_membership(|membership| *membership = Some(joined)).unwrap();
    store.create("a", &schema(2)).unwrap();
    store.drop_collection("a").unwrap();
    assert_eq!(store.create("a", &schema(2)).unwrap().id_in_cluster("a").unwrap(), 3);
    assert!(store.create("a", &schema(2)).is_err());
    drop(store);

    let membership = open(&fs).unwrap().membership().unwrap();
    assert_eq!((membership.version, &membership.ids), (3, &[("a".into(), 3)].into()));
}

#[test]
fn a_withdrawn_commit_is_found_by_no_restart_even_with_a_damaged_mark() {
    for points in [1, 8, 200] {
        let fs = SimFs::new(points);
        let collection = open(&fs).unwrap().create("a", &schema(4)).unwrap();
        collection.commit(&[upsert(0..1, 4, 0)]).unwrap();
        let (path, _) = newest(&fs, 1, "log");
        let killed = RefCell::new(None);
        let is_accepted = || killed.replace(Some(fs.after_kill())).is_some();
        collection.commit_if(&[upsert(1..1 + points, 4, 0)], &is_accepted).unwrap_err();
        let killed = killed.take().unwrap();
        let mut log = crate::support::files(&killed, path.parent().unwrap()).remove(&path).unwrap();
        log[0] ^= 1;
        overwrite(&killed, &path, &log);
        for after in [killed, fs.after_power_cut()] {
            let found = open(&after).unwrap().collection("a").unwrap().load().unwrap();
            assert_eq!((found.sequence(), found.point_count()), (1, 1));
        }
        assert_eq!(collection.commit(&[delete(0..1)]).unwrap()[0].sequence, 2);
    }
}

#[test]
fn a_restore_over_a_collection_leaves_one_of_the_two_and_its_alias_through_any_power_cut() {
    let mut found = BTreeSet::new();
    for steps in 0.. {
        let fs = SimFs::new(steps);
        let store = open(&fs).unwrap();
        let old = store.create("a", &schema(4)).unwrap();
        old.commit(&[upsert(0..3, 4, 0)]).unwrap();
        let snapshot = crate::support::save(&old).unwrap();
        old.commit(&[upsert(3..5, 4, 0)]).unwrap();
        store.change_aliases(&[AliasChange::Set { alias: "b".into(), collection: "a".into() }]).unwrap();
        let restored = store
            .restore_from("a", truenear_store::SnapshotReader::start(&snapshot[..]).unwrap(), None)
            .unwrap();
        fs.schedule(steps, Fault::Halt);
        let is_done = restored.overwrite().is_ok();
        let after = open(&fs.after_power_cut()).unwrap();
        let count = after.collection("a").unwrap().load().unwrap().point_count();
        assert!((count == 3 || !is_done) && after.aliases()["b"] == "a", "{steps}");
        found.insert(count);
        if !fs.is_halted() {
            break;
        }
    }
    assert_eq!(found, [3, 5].into());
}

#[test]
fn a_member_stores_whatever_it_found_room_for_and_deletes_on_a_full_disk() {
    let store =
        open_with(&SimFs::new(0), &StoreConfig { disk_bytes_max: Some(200 << 10), ..tiny() }).unwrap();
    store.change_membership(|membership| *membership = Some(Membership::default())).unwrap();
    let collection = store.create("a", &schema(64)).unwrap();
    let writes = (0..1000).map(|round| [upsert(round * 10..round * 10 + 10, 64, 0)]);
    let stored = writes.take_while(|write| collection.check_room(write).is_ok());
    let count = stored.inspect(|write| drop(collection.commit(write).unwrap())).count();
    assert!((30..80).contains(&count), "{count}");
    collection.check_room(&[delete(0..10)]).unwrap();
    collection.commit(&[delete(0..10)]).unwrap();
}
