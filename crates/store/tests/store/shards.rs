//! Collections that store the dense vectors of only some slices, and the divided form in which they get them.

use std::collections::HashMap;
use std::sync::Mutex;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::{Code, PointId};
use truenear_store::sim::SimFs;
use truenear_store::{
    CatalogueChange, Collection, CollectionChange, Goal, Part, Slices, Snapshot, divide_mutations,
};

use crate::model::Model;
use crate::random;
use crate::support::{open, open_with, schema, tiny, upsert};

fn download(parts: &[Part], slices: Slices) -> Bytes {
    let needed = parts.iter().filter(|(tag, _)| slices.needs_part(*tag));
    needed.flat_map(|(_, bytes)| bytes.clone()).collect()
}

fn parts_of(snapshot: &Snapshot, shards: usize) -> Vec<Part> {
    let parts = Mutex::new(Vec::new());
    let keep = |part| {
        parts.lock().unwrap().push(part);
        Ok(())
    };
    snapshot.write_parts(shards, Box::new(keep)).unwrap();
    parts.into_inner().unwrap()
}

/// For each dense field, its points in the order of writing, with the rows that are stored of each.
type Vectors = HashMap<String, Vec<(PointId, u32, Vec<u8>)>>;

fn vectors(collection: &Collection, slices: Slices) -> Vectors {
    let live = collection.load().unwrap();
    let ids = Vec::from_iter(live.points().map(|point| point.id));
    let of_field = |field: &String| {
        let mut rows = HashMap::<u32, Vec<u8>>::new();
        let read = live.read_vectors(field, |owners, matrix| {
            for (owner, row) in owners.iter().zip(matrix.bytes().chunks(matrix.row_bytes())) {
                rows.entry(*owner).or_default().extend(row);
            }
            Ok::<_, truenear_store::StoreError>(())
        });
        read.unwrap();
        let point = |(owner, length): (u32, u32)| {
            let id = ids[owner as usize].clone();
            (id.clone(), length, rows.remove(&owner).filter(|_| slices.has_id(&id)).unwrap_or_default())
        };
        (field.clone(), live.lengths(field).map(point).collect())
    };
    collection.schema().dense.keys().map(of_field).collect()
}

#[test]
fn a_part_of_a_collection_keeps_its_own_rows_and_the_order_of_all() {
    for seed in 0..30 {
        let (rng, fs) = (&mut StdRng::seed_from_u64(seed), SimFs::new(seed));
        let (mut model, store) = (Model::new(random::schema(rng)), open_with(&fs, &tiny()).unwrap());
        let whole = store.create("whole", &model.schema).unwrap();
        let mut held = Slices::of_shard(0, 3) | Slices::of_shard(2, 3);
        let create = CatalogueChange::Create {
            name: "part".into(),
            schema: model.schema.clone(),
            settings: "".into(),
        };
        let mut part = store.stage(&create, &[][..], held).unwrap().publish().unwrap();
        for step in 0..30 {
            let mutations = vec![random::mutation(rng, &model)];
            model.apply(&mutations[0]);
            whole.commit(&mutations).unwrap();
            let mut change =
                CollectionChange::Points { sequence: 0, mutations: Vec::new(), unread: Slices::NONE };
            change.read_body(download(&divide_mutations(&mutations, 3), held), held).unwrap();
            assert!(change.store(&whole).is_err());
            change.store(&part).unwrap();
            match rng.random_range(0..8) {
                0 => {
                    part.give_up(Slices::of_shard(0, 3)).unwrap();
                    held = Slices::of_shard(2, 3);
                }
                1 => {
                    let mut compaction = part.compaction(Goal::Erasure).unwrap();
                    while compaction.step().unwrap() {}
                    assert_eq!(
                        vectors(&part, Slices::ALL),
                        vectors(&whole, held),
                        "seed {seed}, step {step}"
                    );
                }
                // It gains a shard through its own snapshot, with the other rows from elsewhere.
                2 => {
                    let all = vectors(&whole, Slices::ALL);
                    let snapshot = part.snapshot().with_source(move |field, ids| {
                        let rows =
                            |id: &PointId| all[field].iter().find(|point| point.0 == *id).unwrap().2.clone();
                        Ok(ids.iter().flat_map(rows).collect())
                    });
                    held |= Slices::of_shard(0, 3);
                    let restore = CatalogueChange::Restore { name: "part".into(), settings: "".into() };
                    let copy = store.stage(&restore, &download(&parts_of(&snapshot, 3), held)[..], held);
                    part = copy.unwrap().replace(&part).unwrap();
                }
                _ => {}
            }
            assert_eq!(vectors(&part, held), vectors(&whole, held), "seed {seed}, step {step}");
        }
        let restarted = open(&fs.after_power_cut()).unwrap().collection("part").unwrap();
        assert_eq!((restarted.held(), vectors(&restarted, held)), (held, vectors(&whole, held)));
    }
}

#[test]
fn a_shard_takes_its_share_of_the_download_and_of_the_disk() {
    let store = open(&SimFs::new(0)).unwrap();
    let (whole, mutations) = (store.create("whole", &schema(512)).unwrap(), [upsert(0..5000, 512, 0)]);
    whole.commit(&mutations).unwrap();
    let (snapshot, held) = (parts_of(&whole.snapshot(), 4), Slices::of_shard(1, 4));
    for parts in [&snapshot, &divide_mutations(&mutations, 4)] {
        let [own, all] = [held, Slices::ALL].map(|slices| download(parts, slices).len());
        assert!(own > all / 5 && own < all / 3, "{own} of {all}");
    }
    let restore = CatalogueChange::Restore { name: "part".into(), settings: "".into() };
    let part = store.stage(&restore, &download(&snapshot, held)[..], held).unwrap();
    assert!(part.collection().disk_bytes() < whole.disk_bytes() / 3);

    // Nothing passes for a whole collection that lacks some rows.
    assert_eq!(part.collection().snapshot().write_to(Vec::new()).unwrap_err().code(), Code::ReplicaBehind);
    assert!(store.stage(&restore, &download(&snapshot, held)[..], Slices::ALL).is_err());
    assert!(store.restore("other", &download(&snapshot, Slices::ALL)[..]).is_err());
}

#[test]
fn a_collection_that_has_been_replaced_still_gives_its_settings() {
    let store = open(&SimFs::new(0)).unwrap();
    let old = store.create_with("docs", &schema(2), "its layout").unwrap();
    let create =
        CatalogueChange::Create { name: "docs".into(), schema: schema(2), settings: "its layout".into() };
    store.stage(&create, &[][..], Slices::ALL).unwrap().replace(&old).unwrap();
    assert_eq!(&*old.settings(), "its layout");
}
