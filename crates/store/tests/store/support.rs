//! Stores, collections and files for tests to start from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use truenear_core::{
    DenseField, FieldVectors, Matrix, Metric, Mutation, Payload, PointBatch, PointId, Schema, Storage,
};
use truenear_store::sim::SimFs;
use truenear_store::{Collection, FileSystem, Goal, LiveTotals, Store, StoreConfig, StoreError};

use crate::model::Model;
use crate::random;

pub const DIR: &str = "/srv/data";

/// Chunks so small that a few points fill one, and too few handles for them all.
pub fn tiny() -> StoreConfig {
    StoreConfig { chunk_bytes: 4096, open_files_max: 4, disk_bytes_max: None }
}

pub fn open_with(fs: &SimFs, config: &StoreConfig) -> Result<Store, StoreError> {
    Store::open(Arc::new(fs.clone()), Path::new(DIR), config)
}

pub fn open(fs: &SimFs) -> Result<Store, StoreError> {
    open_with(fs, &tiny())
}

pub fn schema(dimension: u32) -> Schema {
    Schema::single(DenseField::new(dimension, Metric::Dot, Storage::F32))
}

/// Points whose values tell their id and `round`.
pub fn upsert(ids: Range<u64>, dimension: u32, round: u32) -> Mutation {
    let payload = |id| Payload::parse(format!(r#"{{"id":{id},"round":{round}}}"#).as_bytes()).unwrap();
    let values =
        ids.clone().flat_map(|id| (0..dimension).map(move |at| id as f32 + (at + round) as f32 / 8.0));
    let matrix = Matrix::from_f32(dimension, values.collect()).unwrap();
    let points = (0..matrix.rows() as u32).collect();
    Mutation::Upsert(PointBatch {
        ids: ids.clone().map(PointId::Int).collect(),
        payloads: ids.map(payload).collect(),
        vectors: vec![FieldVectors { field: String::new(), points, matrix }],
        sparse: Vec::new(),
    })
}

pub fn delete(ids: impl IntoIterator<Item = u64>) -> Mutation {
    Mutation::Delete { ids: ids.into_iter().map(PointId::Int).collect() }
}

pub fn commit(collection: &Collection, model: &mut Model, mutation: Mutation) -> Result<(), StoreError> {
    collection.commit(std::slice::from_ref(&mutation)).map(|_| model.apply(&mutation))
}

pub fn compact(collection: &Collection) -> Result<(), StoreError> {
    let mut compaction = collection.compaction(Goal::Space)?;
    while compaction.step()? {}
    Ok(())
}

/// Says whether every old file has gone.
pub fn erase(collection: &Collection) -> Result<bool, StoreError> {
    let mut compaction = collection.compaction(Goal::Erasure)?;
    while compaction.step()? {}
    collection.remove_leftovers()
}

/// Whether any file of the data directory holds these bytes.
pub fn holds(files: &BTreeMap<PathBuf, Vec<u8>>, secret: &[u8]) -> bool {
    files.values().any(|bytes| memchr::memmem::find(bytes, secret).is_some())
}

pub fn save(collection: &Collection) -> Result<Vec<u8>, StoreError> {
    let mut bytes = Vec::new();
    collection.snapshot().write_to(&mut bytes).map(|()| bytes)
}

pub fn totals(collection: &Collection) -> LiveTotals {
    let live = collection.load().unwrap();
    let schema = collection.schema();
    let fields = schema.dense.iter();
    let mut sparse_bytes = 0;
    live.read_sparse(|_, _, vector| {
        sparse_bytes += (truenear_store::SPARSE_HEADER_BYTES + vector.stored().len()) as u64;
        Ok::<_, StoreError>(())
    })
    .unwrap();
    LiveTotals {
        points: live.point_count() as u64,
        payload_bytes: live.points().map(|point| point.payload.bytes()).sum(),
        vector_bytes: sparse_bytes
            + fields.map(|(name, field)| (live.row_count(name) * field.row_bytes()) as u64).sum::<u64>(),
    }
}

/// A collection with three fields and a random past: compacted chunks, then garbage, and an open chunk that
/// ends with a commit of new points.
pub fn with_history(store: &Store, name: &str, seed: u64) -> (Collection, Model) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut model = Model::new(schema(3));
    model.schema.dense.insert("half".into(), DenseField::new(5, Metric::L2, Storage::F16));
    model.rows.insert("half".into(), Vec::new());
    model.schema.sparse.insert("words".into(), truenear_core::SparseField { idf: true });
    model.rows.insert("words".into(), Vec::new());
    model.settings = "{\"kept\":true}".into();
    let collection = store.create_with(name, &model.schema, &model.settings).unwrap();
    for step in 0..16 {
        let mutation = random::mutation(rng, &model);
        commit(&collection, &mut model, mutation).unwrap();
        if step == 11 {
            compact(&collection).unwrap();
        }
    }
    commit(&collection, &mut model, upsert(100..102, 3, 0)).unwrap();
    commit(&collection, &mut model, upsert(102..104, 3, 0)).unwrap();
    (collection, model)
}

/// Every file under `dir` but the reserve, whose contents mean nothing.
pub fn files(fs: &dyn FileSystem, dir: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs.list(dir.as_ref()).unwrap().into_iter().filter(|entry| entry.name != "reserve") {
        let path = dir.as_ref().join(entry.name);
        let Some(size) = entry.bytes else {
            found.extend(files(fs, path));
            continue;
        };
        let mut bytes = vec![0; size as usize];
        fs.open(&path).unwrap().read_at(0, &mut bytes).unwrap();
        found.insert(path, bytes);
    }
    found
}

pub fn overwrite(fs: &dyn FileSystem, path: &Path, bytes: &[u8]) {
    fs.create(path).unwrap().write_at(0, bytes).unwrap();
}

pub fn folder(number: u32) -> PathBuf {
    Path::new(DIR).join(format!("collections/{number:08}"))
}

/// The newest file in a collection's folder with this extension.
pub fn newest(fs: &SimFs, number: u32, extension: &str) -> (PathBuf, Vec<u8>) {
    files(fs, folder(number))
        .into_iter()
        .rfind(|(path, _)| path.extension() == Some(extension.as_ref()))
        .unwrap()
}
