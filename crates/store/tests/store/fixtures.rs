//! A data directory and a snapshot of format 1, which every later version must open.
//!
//! The directory has a compacted chunk, an open one with every kind of mutation, and a dropped collection.
//! Never write them again: a new format gets fixtures of its own, beside these.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use truenear_core::{
    DenseField, Matrix, Metric, Payload, PointId, Schema, SparseField, SparseVector, Storage,
};
use truenear_store::sim::SimFs;
use truenear_store::{RealFs, Store};

use crate::model::{Model, World};
use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(name)
}

fn docs_schema() -> Schema {
    let plain = DenseField::new(2, Metric::Cosine, Storage::F32);
    let half = DenseField::new(3, Metric::L2, Storage::F16);
    Schema { dense: [(String::new(), plain), ("half".into(), half)].into(), ..Schema::default() }
}

fn matrix(field: &str, values: &[f32]) -> Matrix {
    let DenseField { dimension, storage, .. } = docs_schema().dense[field];
    Matrix::from_f32(dimension, values.to_vec()).unwrap().to_storage(storage)
}

fn payload(json: &str) -> Payload {
    Payload::parse(json.as_bytes()).unwrap()
}

fn docs() -> Model {
    let row = |field, id: PointId, values: &[f32]| (id, matrix(field, values).bytes().to_vec());
    let plain = vec![
        row("", "naïve".into(), &[1e-30, -0.0]),
        row("", 7.into(), &[7.0, 7.5]),
        row("", 1.into(), &[1.0, 1e30]),
    ];
    let half =
        vec![row("half", u64::MAX.into(), &[0.5, -2.0, 65504.0]), row("half", 7.into(), &[7.0, 0.0, 0.25])];
    let points = [
        (1.into(), (payload(r#"{"big":18446744073709551615}"#), 7)),
        (7.into(), (payload(r#"{"tags":["a",{"b":null}]}"#), 4)),
        (u64::MAX.into(), (payload("{}"), 1)),
        ("1".into(), (payload(r#"{"edited":true}"#), 5)),
        ("naïve".into(), (payload(r#"{"text":"✓"}"#), 6)),
    ];
    let rows = [(String::new(), plain), ("half".into(), half)].into();
    Model { schema: docs_schema(), sequence: 8, points: points.into(), rows, settings: String::new() }
}

#[test]
fn a_data_directory_of_format_1_opens_with_every_value_and_takes_writes() {
    let dir = tempfile::tempdir().unwrap();
    copy_tree(&fixture("data"), dir.path());
    let store = Store::open(Arc::new(RealFs), dir.path(), &tiny()).unwrap();
    let collections = [("docs".into(), docs()), ("empty ✓".into(), Model::new(Schema::default()))].into();
    let aliases = [("current".into(), "docs".into())].into();
    assert_eq!(World::read(&store).unwrap(), World { collections, aliases });

    let (collection, mut model) = (store.collection("docs").unwrap(), docs());
    commit(&collection, &mut model, upsert(6..8, 2, 0)).unwrap();
    compact(&collection).unwrap();
    assert_eq!(Model::read(&collection).unwrap(), model);
}

#[test]
fn format_1_implies_the_ids_of_its_fields_by_their_sorted_names() {
    let file = std::fs::File::open(fixture("sparse.snapshot")).unwrap();
    let restored = open(&SimFs::new(0)).unwrap().restore("copy", file).unwrap();
    let schema = restored.collection().schema();
    assert_eq!([schema.id_of("text"), schema.id_of("bm25"), schema.id_of("")], [Some(0), Some(1), None]);
}

#[test]
fn stored_vectors_stay_with_their_fields_when_a_name_that_sorts_between_them_is_added() {
    let dir = tempfile::tempdir().unwrap();
    copy_tree(&fixture("data"), dir.path());
    let mut model = docs();
    model.schema.dense.insert("added".into(), model.schema.dense[""]);
    model.schema.ids = [(String::new(), 0), ("half".into(), 1), ("added".into(), 2)].into();
    model.rows.insert("added".into(), Vec::new());
    let path = dir.path().join("collections/00000002/manifest");
    let text = std::fs::read_to_string(&path).unwrap();
    let mut manifest: serde_json::Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    manifest["schema"] = serde_json::to_value(&model.schema).unwrap();
    let json = format!("{manifest}\n");
    std::fs::write(path, format!("{:08x}\n{json}", crc32fast::hash(json.as_bytes()))).unwrap();

    let store = Store::open(Arc::new(RealFs), dir.path(), &tiny()).unwrap();
    let docs = store.collection("docs").unwrap();
    assert_eq!(Model::read(&docs).unwrap(), model);
    let copy = store.restore("copy", &save(&docs).unwrap()[..]).unwrap();
    assert_eq!(Model::read(copy.collection()).unwrap(), model);
}

#[test]
fn a_schema_needs_one_distinct_id_for_each_field() {
    let check = |ids: &[(&str, usize)]| {
        Schema { ids: ids.iter().map(|&(name, id)| (name.into(), id)).collect(), ..docs_schema() }.check()
    };
    check(&[("", 1023), ("half", 0)]).unwrap();
    for bad in [
        &[("", 0)][..],
        &[("", 1), ("half", 1)],
        &[("", 0), ("half", 1024)],
        &[("", 0), ("half", 1), ("other", 2)],
    ] {
        assert!(check(bad).unwrap_err().to_string().contains("an id of its own"), "{bad:?}");
    }
}

fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_tree(&entry.path(), &to.join(entry.file_name())),
            false => {
                std::fs::write(to.join(entry.file_name()), std::fs::read(entry.path()).unwrap()).unwrap()
            }
        }
    }
}

#[test]
fn a_snapshot_of_format_1_restores_with_every_value() {
    let file = std::fs::File::open(fixture("docs.snapshot")).unwrap();
    let restored = open(&SimFs::new(0)).unwrap().restore("copy", file).unwrap();
    assert_eq!(Model::read(restored.collection()).unwrap(), docs());
}

fn sparse_docs() -> Model {
    let dense = DenseField::new(2, Metric::Manhattan, Storage::F32);
    let sparse = [("bm25".into(), SparseField { idf: true })].into();
    let terms =
        |indices: &[u32], values: &[f32]| SparseVector::new(indices, values).unwrap().stored().to_vec();
    let bm25 = vec![(2.into(), terms(&[], &[])), (1.into(), terms(&[0, u32::MAX], &[0.5, -1e15]))];
    let text = vec![(1.into(), matrix("", &[3.0, 4.0]).bytes().to_vec())];
    Model {
        schema: Schema { dense: [("text".into(), dense)].into(), sparse, ..Schema::default() },
        settings: r#"{"kept":"✓"}"#.into(),
        sequence: 2,
        points: [(1.into(), (payload(r#"{"a":1}"#), 2)), (2.into(), (payload("{}"), 1))].into(),
        rows: [("bm25".into(), bm25), ("text".into(), text)].into(),
    }
}

#[test]
fn a_snapshot_with_sparse_fields_and_settings_restores_with_every_value() {
    let file = std::fs::File::open(fixture("sparse.snapshot")).unwrap();
    let restored = open(&SimFs::new(0)).unwrap().restore("copy", file).unwrap();
    assert_eq!(Model::read(restored.collection()).unwrap(), sparse_docs());
}
