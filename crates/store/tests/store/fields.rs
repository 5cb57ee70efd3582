//! Fields that come and go, and multivectors at their limits. The simulation has both at small sizes.

use truenear_core::limits::{FIELD_IDS_MAX, MULTI_VALUES_MAX, MULTI_VECTORS_MAX};
use truenear_core::{
    DenseField, FieldChange, FieldVectors, Matrix, Metric, Mutation, PointBatch, Schema, Storage, VectorField,
};
use truenear_store::sim::SimFs;
use truenear_store::{StoreConfig, StoredIndex};

use crate::model::Model;
use crate::support::*;

const ADD: FieldChange = FieldChange::Add(VectorField::Dense(DenseField::new(2, Metric::Dot, Storage::F32)));

#[test]
fn the_largest_multivector_survives_a_restart_a_compaction_and_a_snapshot() {
    let dimension = (MULTI_VALUES_MAX / MULTI_VECTORS_MAX) as u32;
    let schema = Schema::single(DenseField::new(dimension, Metric::Dot, Storage::F32).into_multi());
    let upsert = |lengths: [usize; 3]| {
        let points: Vec<u32> = (0..).zip(lengths).flat_map(|(point, rows)| vec![point; rows]).collect();
        let values = (0..points.len() * dimension as usize).map(|at| at as f32).collect();
        let matrix = Matrix::from_f32(dimension, values).unwrap();
        Mutation::Upsert(PointBatch {
            ids: [0, 1, 2].map(Into::into).into(),
            payloads: vec![Default::default(); 3],
            vectors: vec![FieldVectors { field: String::new(), points, matrix }],
            sparse: Vec::new(),
        })
    };
    let (fs, mut model) = (SimFs::new(0), Model::new(schema.clone()));
    let docs = open_with(&fs, &StoreConfig::default()).unwrap().create("docs", &schema).unwrap();
    assert!(docs.commit(&[upsert([1, MULTI_VECTORS_MAX + 1, 1])]).is_err());
    commit(&docs, &mut model, upsert([500, MULTI_VECTORS_MAX, 1])).unwrap();
    commit(&docs, &mut model, delete([2])).unwrap();
    compact(&docs).unwrap();
    let store = open(&fs.after_power_cut()).unwrap();
    let copy = store.restore("copy", &save(&store.collection("docs").unwrap()).unwrap()[..]).unwrap();
    assert!(Model::read(copy.collection()).unwrap() == model);
}

#[test]
fn a_point_keeps_the_version_that_a_removed_field_gave_it() {
    let (docs, mut model) =
        (open(&SimFs::new(0)).unwrap().create("docs", &schema(2)).unwrap(), Model::new(schema(2)));
    let Mutation::Upsert(PointBatch { ids, payloads, vectors, .. }) = upsert(0..3, 2, 0) else { panic!() };
    let bare = PointBatch { ids: ids.clone(), payloads, ..PointBatch::default() };
    commit(&docs, &mut model, Mutation::Upsert(bare)).unwrap();
    commit(&docs, &mut model, Mutation::SetVectors { ids, vectors, sparse: Vec::new() }).unwrap();
    docs.change_field("", FieldChange::Remove).unwrap();
    model.change_field("", FieldChange::Remove);
    assert!(docs.has_garbage(totals(&docs)));
    erase(&docs).unwrap();
    assert!(!docs.has_garbage(totals(&docs)));
    assert_eq!(Model::read(&docs).unwrap(), model);
}

#[test]
fn a_new_field_never_finds_the_index_of_a_removed_one() {
    let fs = SimFs::new(0);
    let docs = open(&fs).unwrap().create("docs", &schema(2)).unwrap();
    docs.set_index("", &StoredIndex { centroids: vec![1.0; 2], ..StoredIndex::default() }).unwrap();
    for _ in 0..2 {
        docs.change_field("", FieldChange::Remove).unwrap();
        docs.change_field("", ADD).unwrap();
        assert_eq!(docs.index("").unwrap(), None);
        erase(&docs).unwrap();
        assert!(!files(&fs.after_power_cut(), DIR).contains_key(&folder(1).join("index-0")));
    }
    assert_eq!(docs.schema().id_of(""), Some(0));
}

#[test]
fn fields_come_and_go_more_often_than_there_are_ids() {
    let docs = open(&SimFs::new(0)).unwrap().create("docs", &schema(2)).unwrap();
    for _ in 0..=FIELD_IDS_MAX {
        docs.change_field("new", ADD).unwrap();
        docs.change_field("new", FieldChange::Remove).unwrap();
        if docs.compaction_due(Default::default()) {
            compact(&docs).unwrap();
        }
    }
}
