//! An engine in a temporary directory, and short ways to say requests.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;
use truenear_core::{
    Bag, BatchBuilder, Code, DenseField, Detail, Filter, Hits, Ids, Matrix, Metric, PayloadEdit, PointBatch,
    PointId, Query, QueryRequest, Rank, Schema, Selector, Storage, WriteMode, Written,
};
use truenear_engine::table::{Device, DeviceConfig, Devices};
use truenear_engine::{Collection, Engine, EngineConfig, EngineError};

/// The devices under test, which share this much memory.
pub fn device(memory_bytes: u64) -> Devices {
    let names = std::env::var("TRUENEAR_TEST_DEVICE").unwrap_or_else(|_| "cpu".into());
    devices(&names, memory_bytes / names.split(',').count() as u64)
}

/// A device for each name in a list, with this much memory and none of the host's. `cpu,cpu` gives two.
pub fn devices(names: &str, memory_bytes: u64) -> Devices {
    let mut config = DeviceConfig { memory_bytes: Some(memory_bytes), ..DeviceConfig::default() };
    config.host_memory_bytes = Some(0);
    // Small segments, so that a few hundred points span several.
    config.tuning.segment_bytes = Some(1);
    Devices::new(names.split(',').map(|name| Device::open(name.parse().unwrap(), &config).unwrap())).unwrap()
}

pub struct Rig {
    pub engine: Engine,
    pub config: EngineConfig,
    pub dir: TempDir,
}

impl Rig {
    /// With no background work, so that a test decides when to compact.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(adjust: impl FnOnce(&mut EngineConfig)) -> Self {
        let dir = TempDir::new().unwrap();
        let mut config = EngineConfig::new(dir.path(), device(1 << 30));
        config.background_maintenance = false;
        config.store.chunk_bytes = 256 << 10;
        adjust(&mut config);
        Self { engine: Engine::open(config.clone()).unwrap(), config, dir }
    }

    pub fn restart(&mut self) {
        self.engine.shutdown();
        self.engine = Engine::open(self.config.clone()).unwrap();
    }

    pub async fn create(&self, name: &str, schema: Schema) -> Collection {
        self.engine.create_collection(name, schema).await.unwrap();
        self.engine.collection(name).unwrap()
    }

    /// The collection `docs`, with one float32 field.
    pub async fn docs(&self, dimension: u32, metric: Metric) -> Collection {
        self.create("docs", Schema::single(field(dimension, metric))).await
    }

    pub fn row_bytes(&self) -> u64 {
        self.config.devices.wait_until_freed().unwrap();
        self.config.devices.iter().map(|device| device.memory().row_bytes).sum()
    }
}

pub fn field(dimension: u32, metric: Metric) -> DenseField {
    DenseField::new(dimension, metric, Storage::F32)
}

pub fn schema(fields: &[(&str, DenseField)]) -> Schema {
    Schema {
        dense: fields.iter().map(|&(name, field)| (name.to_owned(), field)).collect(),
        ..Schema::default()
    }
}

/// Points with a default vector and the text of a payload.
pub fn points(collection: &Collection, points: &[(u64, &[f32], &str)]) -> PointBatch {
    let mut builder = BatchBuilder::new(collection.name(), collection.schema());
    for &(id, vector, payload) in points {
        builder.push(id.into(), payload.as_bytes(), [("", vector)]).unwrap();
    }
    builder.finish()
}

/// Points numbered from `first_id`, with no payloads.
pub fn numbered(first_id: u64, dimension: u32, values: Vec<f32>) -> PointBatch {
    let matrix = matrix(dimension, values);
    PointBatch::packed(PointId::range(first_id, matrix.rows()).unwrap(), Vec::new(), "", matrix).unwrap()
}

pub fn matrix(dimension: u32, values: Vec<f32>) -> Matrix {
    Matrix::from_f32(dimension, values).unwrap()
}

pub async fn upsert(collection: &Collection, points: PointBatch) -> Written {
    collection.upsert(points, WriteMode::Upsert, None).await.unwrap()
}

pub async fn put(collection: &Collection, rows: &[(u64, &[f32], &str)]) -> Written {
    upsert(collection, points(collection, rows)).await
}

pub fn ids(ids: impl IntoIterator<Item = u64>) -> Ids {
    ids.into_iter().collect()
}

pub fn by_ids(chosen: impl IntoIterator<Item = u64>) -> Selector {
    Selector::Ids(ids(chosen))
}

pub fn filter(json: Value) -> Arc<Filter> {
    Arc::new(Filter::parse(json.to_string()).unwrap())
}

pub fn matching(key: &str, value: impl Into<Value>) -> Arc<Filter> {
    filter(serde_json::json!({"must": [{"key": key, "match": {"value": value.into()}}]}))
}

pub fn set(json: &str) -> PayloadEdit {
    PayloadEdit::new(Some(json.as_bytes()), None).unwrap()
}

pub fn bag(json: Value) -> Bag {
    serde_json::from_value(json).unwrap()
}

pub fn top(k: u64) -> Query {
    Query { k, with_payload: false, ..Query::default() }
}

/// A batch whose queries each have their own options.
pub fn listed(searches: impl IntoIterator<Item = (Rank, Query)>) -> QueryRequest {
    QueryRequest::batch(searches.into_iter().map(|(rank, options)| Query { rank, ..options }).collect())
}

pub async fn search(collection: &Collection, vector: &[f32], options: Query) -> Hits {
    collection.query(Query { rank: Rank::from(vector.to_vec()), ..options }, None).await.unwrap()
}

/// The payloads of those of these points that exist.
pub async fn payloads(collection: &Collection, chosen: impl IntoIterator<Item = u64>) -> Vec<String> {
    let points = collection.get(ids(chosen), Detail::FULL, None).await.unwrap();
    points.payloads.iter().map(|payload| String::from_utf8(payload.json().to_vec()).unwrap()).collect()
}

#[track_caller]
pub fn assert_says(error: &impl Display, phrases: &[&str]) {
    let message = error.to_string();
    phrases.iter().for_each(|phrase| assert!(message.contains(phrase), "{message:?} lacks {phrase:?}"));
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, EngineError>, code: Code, phrases: &[&str]) {
    let Err(error) = result else { panic!("a request that should get {code:?} succeeded") };
    assert_eq!(error.code(), code, "{error}");
    assert_says(&error, phrases);
}
