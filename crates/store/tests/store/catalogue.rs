//! Collections, aliases and the lock.

use std::sync::Arc;

use truenear_core::Code;
use truenear_store::sim::SimFs;
use truenear_store::{AliasChange, RealFs, Store, StoreConfig, StoreError};

use crate::model::World;
use crate::support::*;

fn set(alias: &str, collection: &str) -> AliasChange {
    AliasChange::Set { alias: alias.into(), collection: collection.into() }
}

#[test]
fn a_second_store_is_refused_until_every_writer_of_the_first_has_gone() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Store::open(Arc::new(RealFs), &dir.path().join("new/data"), &tiny());
    let collection = open().unwrap().create("docs", &schema(1)).unwrap();
    assert!(matches!(open(), Err(StoreError::Locked { .. })));
    let _reader = collection.payloads();
    drop(collection);
    assert_eq!(open().unwrap().names(), ["docs"]);
}

#[test]
fn a_name_is_never_a_path() {
    let fs = SimFs::new(0);
    let names = ["..\\..\\up", "manifest", "line \"quoted\" ✓"];
    names.iter().for_each(|name| drop(open(&fs).unwrap().create(name, &schema(1)).unwrap()));
    assert!(
        files(&fs, folder(1).parent().unwrap()).into_keys().eq((1..=3).map(|n| folder(n).join("manifest")))
    );
    assert!(names.iter().all(|name| open(&fs).unwrap().collection(name).is_ok()));
}

#[test]
fn alias_changes_are_all_or_nothing_and_share_one_name_space_with_collections() {
    let store = open(&SimFs::new(0)).unwrap();
    for name in ["blue", "green"] {
        store.create(name, &schema(1)).unwrap();
    }
    store.change_aliases(&[set("live", "blue"), set("old", "blue")]).unwrap();
    let before = store.aliases();
    for (bad, code) in [
        (set("next", "missing"), Code::CollectionNotFound),
        (set("next", "old"), Code::CollectionNotFound),
        (set("blue", "green"), Code::CollectionExists),
        (AliasChange::Remove { alias: "missing".into() }, Code::AliasNotFound),
    ] {
        assert_eq!(store.change_aliases(&[set("live", "green"), bad]).unwrap_err().code(), code);
        assert_eq!(store.aliases(), before);
    }
    assert_eq!(store.create("live", &schema(1)).err().unwrap().code(), Code::CollectionExists);
    store.change_aliases(&[set("live", "green")]).unwrap();
    store.drop_collection("blue").unwrap();
    assert_eq!(store.aliases(), [("live".to_owned(), "green".to_owned())].into());
}

#[test]
fn many_collections_share_a_few_open_files_and_a_clean_start_writes_nothing() {
    let (fs, config) = (SimFs::new(0), StoreConfig { open_files_max: 8, ..Default::default() });
    let store = open_with(&fs, &config).unwrap();
    for number in 0..200 {
        store.create(&number.to_string(), &schema(2)).unwrap().commit(&[upsert(0..2, 2, number)]).unwrap();
        assert!(fs.open_files() <= 9, "the cache and the reserve");
    }
    let restarted = fs.after_kill();
    let reopened = open_with(&restarted, &config).unwrap();
    assert_eq!(World::read(&reopened).unwrap(), World::read(&store).unwrap());
    assert!(restarted.open_files() <= 9);
    assert_eq!(
        (restarted.steps(), restarted.syncs()),
        (2, 1),
        "it makes sure of the directory, and syncs it"
    );
}
