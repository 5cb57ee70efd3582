//! A restart with room for only some of the collections.

use truenear_core::{Code, Metric, Schema};

use crate::support::*;

const POINTS: u64 = 6000;
const DIMENSION: u32 = 256;

/// Two collections of equal size, on a device that has room for one. Gives the names of the loaded one and the other.
async fn crowded() -> (Rig, [&'static str; 2]) {
    let mut rig = Rig::new();
    for name in ["a", "b"] {
        let collection = rig.create(name, Schema::single(field(DIMENSION, Metric::L2))).await;
        let values = (0..POINTS * u64::from(DIMENSION)).map(|at| (at / u64::from(DIMENSION)) as f32);
        upsert(&collection, numbered(0, DIMENSION, values.collect())).await;
    }
    (rig.config.devices, rig.config.background_maintenance) = (devices("cpu", rig.row_bytes() * 7 / 8), true);
    rig.restart();
    let loaded = ["a", "b"].map(|name| rig.engine.collection(name).is_ok());
    assert_ne!(loaded[0], loaded[1], "exactly one fits");
    (rig, if loaded[0] { ["a", "b"] } else { ["b", "a"] })
}

async fn nearest_to_zero(rig: &Rig, name: &str) -> (u64, f32) {
    rig.engine.maintain().unwrap();
    let collection = rig.engine.collection(name).unwrap();
    (collection.info().count, search(&collection, &[0.0; DIMENSION as usize], top(1)).await.scores[0])
}

#[tokio::test]
async fn one_that_does_not_fit_can_be_saved_and_loads_once_another_is_dropped() {
    let (rig, [loaded, left]) = crowded().await;
    assert_refused(rig.engine.collection(left), Code::MemoryFull, &[left, "not loaded"]);
    let unloaded = rig.engine.collection_or_unloaded(left).unwrap();
    let point = numbered(POINTS, DIMENSION, vec![0.0; DIMENSION as usize]);
    assert_refused(unloaded.update_vectors(point, None).await, Code::MemoryFull, &["not loaded"]);
    let mut file = Vec::new();
    unloaded.snapshot().unwrap().write_to(&mut file).unwrap();

    rig.engine.drop_collection(loaded).await.unwrap();
    assert_eq!(nearest_to_zero(&rig, left).await, (POINTS, 0.0));
    rig.engine.drop_collection(left).await.unwrap();
    rig.engine.restore("copy", &file[..]).unwrap();
    assert_eq!(nearest_to_zero(&rig, "copy").await, (POINTS, 0.0));
}

#[tokio::test]
async fn one_that_does_not_fit_loads_once_enough_is_deleted_from_it() {
    let (mut rig, [loaded, left]) = crowded().await;
    let unloaded = rig.engine.collection_or_unloaded(left).unwrap();
    assert_eq!(unloaded.delete(by_ids(0..1), None).await.unwrap().count, 1);
    rig.engine.maintain().unwrap();
    assert_refused(rig.engine.collection(left), Code::MemoryFull, &["not loaded"]);
    assert_eq!(unloaded.delete(by_ids(0..POINTS - 10), None).await.unwrap().count, POINTS - 11);
    for _ in 0..2 {
        assert_eq!(nearest_to_zero(&rig, left).await, (10, 16.0 * (POINTS - 10) as f32));
        assert_eq!(nearest_to_zero(&rig, loaded).await, (POINTS, 0.0));
        rig.restart();
    }
}
