//! An engine on a simulated disk, and short ways to say requests.

use std::ops::Range;
use std::sync::Arc;

use pollster::block_on;
use truenear_core::{
    DenseField, Matrix, Metric, Payload, PointBatch, PointId, Query, Rank, Schema, Selector, Storage,
    WriteMode,
};
use truenear_engine::table::{Device, DeviceChoice, DeviceConfig};
use truenear_engine::{Collection, Engine, EngineConfig, EngineError};
use truenear_store::sim::SimFs;

pub const DIMENSION: u32 = 64;

pub fn device(memory_bytes: u64) -> Device {
    Device::open(DeviceChoice::Cpu, &DeviceConfig { memory_bytes: Some(memory_bytes), ..Default::default() })
        .unwrap()
}

/// With no background work, so that the same calls make the same I/O steps.
pub fn config(fs: &SimFs, device: &Device, chunk_bytes: u64) -> EngineConfig {
    let mut config = EngineConfig::new("/data", device.clone());
    (config.fs, config.background_maintenance) = (Arc::new(fs.clone()), false);
    config.store.chunk_bytes = chunk_bytes;
    config
}

pub fn create(engine: &Engine, name: &str) -> Result<Collection, EngineError> {
    let schema = Schema::single(DenseField::new(DIMENSION, Metric::Dot, Storage::F32));
    block_on(engine.create_collection(name, schema))?;
    engine.collection(name)
}

/// Points that [`best`] ranks by id, highest first.
pub fn upsert(collection: &Collection, ids: Range<u64>) -> Result<u64, EngineError> {
    let values = ids.clone().flat_map(|id| [id as f32; DIMENSION as usize]).collect();
    let payloads =
        ids.clone().map(|id| Payload::parse(format!(r#"{{"id":{id}}}"#).as_bytes()).unwrap()).collect();
    let matrix = Matrix::from_f32(DIMENSION, values).unwrap();
    let batch = PointBatch::packed(ids.map(PointId::Int).collect(), payloads, "", matrix).unwrap();
    Ok(block_on(collection.upsert(batch, WriteMode::Upsert, None))?.count)
}

pub fn delete(collection: &Collection, ids: impl IntoIterator<Item = u64>) -> Result<u64, EngineError> {
    Ok(block_on(collection.delete(Selector::Ids(ids.into_iter().collect()), None))?.count)
}

/// The highest id, as a search finds it. Its payload must be its own.
pub fn best(collection: &Collection) -> u64 {
    let options = Query { k: 1, ..Default::default() };
    let hits = block_on(
        collection.query(Query { rank: Rank::from(vec![1.0; DIMENSION as usize]), ..options }, None),
    )
    .unwrap();
    let PointId::Int(id) = hits.points.ids.at(0) else { panic!("ids are integers") };
    assert_eq!(hits.points.payloads[0].json(), format!(r#"{{"id":{id}}}"#).as_bytes());
    id
}
