//! The engine in this process, called on the client's own thread.

use std::sync::Arc;

use anyhow::{Result, bail};
use pollster::block_on;
use tempfile::TempDir;
use truenear_core::{
    BagShape, Code, DEFAULT_FIELD, DenseField, Filter, Hits, Ids, IndexRequest, Item, Matrix, Missing,
    Payload, PointBatch, PointId, Pool, Query, QueryRequest, Rank, Schema, WriteMode,
};
use truenear_engine::jobs::JobOutput;
use truenear_engine::{Engine, EngineConfig, IndexKind, PayloadIndex};
use truenear_table::{Device, DeviceStats, Devices};

use super::{Answers, Cells, DeviceFacts, JOB_PAUSE, Lookup, Points, Restriction, Searches, Size, Target};
use crate::host;
use crate::timing::{Call, timed};

pub struct InProcess {
    engine: Engine,
    devices: Devices,
    bandwidth_bytes_per_s: Option<f64>,
    _data_dir: TempDir,
}

impl InProcess {
    pub fn open(devices: Devices, data_dir: TempDir) -> Result<Self> {
        let bandwidth = |device: &Device| match device.info().id {
            truenear_table::DeviceChoice::Cpu => host::memory_bandwidth(),
            _ => device.info().bandwidth_bytes_per_s,
        };
        Ok(Self {
            engine: Engine::open(EngineConfig::new(data_dir.path(), devices.clone()))?,
            bandwidth_bytes_per_s: devices.iter().map(bandwidth).sum(),
            devices,
            _data_dir: data_dir,
        })
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        self.engine.shutdown();
    }
}

impl Target for InProcess {
    fn device(&self) -> Result<DeviceFacts> {
        self.devices.wait_until_freed()?;
        let list =
            |fact: fn(&Device) -> String| self.devices.iter().map(fact).collect::<Vec<_>>().join(" + ");
        let mut stats = DeviceStats::default();
        for own in self.devices.iter().map(Device::stats) {
            stats.searches += own.searches;
            stats.pool_time += own.pool_time;
        }
        Ok(DeviceFacts {
            id: list(|device| device.info().id.to_string()),
            name: list(|device| device.info().name.clone()),
            used_bytes: self.devices.iter().map(|device| device.memory().used_bytes).sum(),
            bandwidth_bytes_per_s: self.bandwidth_bytes_per_s,
            stats: Some(stats),
        })
    }

    fn create(&self, collection: &str, field: DenseField) -> Result<()> {
        block_on(self.engine.create_collection(collection, Schema::single(field)))?;
        Ok(())
    }

    fn declare_tenant_key(&self, collection: &str, key: &str) -> Result<()> {
        let index = PayloadIndex { is_tenant: true, ..IndexKind::Keyword.into() };
        Ok(block_on(self.engine.collection(collection)?.declare_index(key, index))?)
    }

    fn remove(&self, collection: &str) -> Result<()> {
        block_on(self.engine.drop_collection(collection))?;
        Ok(())
    }

    fn size(&self, collection: &str) -> Result<Option<Size>> {
        match self.engine.describe(collection) {
            Err(error) if error.code() == Code::CollectionNotFound => Ok(None),
            described => {
                let info = described?;
                let cells = info.cells.first().map(|it| Cells {
                    count: it.cells,
                    is_centred: it.is_centred,
                    is_sealing: it.is_sealing,
                    checked_queries: it.measured.checked,
                });
                Ok(Some(Size { points: info.count as usize, disk_bytes: info.disk_bytes, cells }))
            }
        }
    }

    fn upsert(&self, collection: &str, points: Points) -> Result<Call<()>> {
        let collection = self.engine.collection(collection)?;
        // Checking payloads is part of a write, so it is timed.
        let write = move || -> Result<()> {
            let ids = PointId::range(points.first_id, points.vectors.rows())?;
            let parse = |(id, json): (&PointId, &String)| {
                Payload::parse(json.as_bytes()).map_err(|fault| fault.of(Item::Point(id.clone())))
            };
            let payloads = ids.iter().zip(&points.payloads).map(parse).collect::<Result<_, _>>()?;
            let batch = PointBatch::packed(ids, payloads, DEFAULT_FIELD, points.vectors)?;
            block_on(collection.upsert(batch, WriteMode::Upsert, None))?;
            Ok(())
        };
        Ok(Box::new(|| timed(write)))
    }

    fn build_index(&self, collection: &str, lists: Option<u32>) -> Result<u32> {
        let request = IndexRequest { lists: lists.map(u64::from), ..IndexRequest::default() };
        let job = self.engine.collection(collection)?.build_index(&request)?;
        loop {
            let state = self.engine.job(&job.id)?.state;
            match (state.output(), state.error()) {
                (Some(JobOutput::Index(index)), _) => return Ok(index.lists),
                (_, Some(error)) => bail!("the index was not built: {error}"),
                _ => std::thread::sleep(JOB_PAUSE),
            }
        }
    }

    fn search(&self, collection: &str, searches: Searches) -> Result<Call<Answers>> {
        let collection = self.engine.collection(collection)?;
        let Searches { queries, k, restrictions, probes, recall } = searches;
        let mut each = Vec::with_capacity(restrictions.len());
        for (row, restriction) in restrictions.into_iter().enumerate() {
            each.push(query(Rank::Row(row), k, probes, restriction)?);
        }
        if each.is_empty() {
            each.push(query(Rank::EachRow, k, probes, Restriction::default())?);
        }
        each.iter_mut().for_each(|query| query.recall = recall);
        let batch = QueryRequest { vectors: Some(queries), ..QueryRequest::batch(each) };
        Ok(Box::new(move || {
            let (latency, hits) = timed(|| block_on(collection.query(batch, None)))?;
            Ok((latency, answers(hits)?))
        }))
    }

    fn pool(&self, collection: &str, Lookup { shape, mode, ids }: Lookup) -> Result<Call<Matrix>> {
        let collection = self.engine.collection(collection)?;
        let bags = vec![BagShape { len: shape.length as u32, mode, missing: Missing::Error }; shape.bags];
        let pool = Pool { field: DEFAULT_FIELD.to_owned(), bags, ids: ids.into(), weights: None };
        Ok(Box::new(move || timed(|| Ok(block_on(collection.pool(pool, None))?.matrix))))
    }
}

fn query(
    rank: Rank,
    k: usize,
    probes: Option<u32>,
    Restriction { filter, exclude }: Restriction,
) -> Result<Query> {
    let filter = filter.map(Filter::parse).transpose()?.map(Arc::new);
    Ok(Query {
        rank,
        k: k as u64,
        filter,
        exclude: exclude.into(),
        with_payload: false,
        probes: probes.map(u64::from),
        ..Default::default()
    })
}

fn answers(Hits { queries, points, scores }: Hits) -> Result<Answers> {
    if let Some(error) = queries.iter().find_map(|query| query.error.as_ref()) {
        bail!("a query failed: {error}");
    }
    let Ids::Int(ids) = points.ids else { bail!("a hit has a string id, and none was written") };
    Ok(Answers { counts: queries.iter().map(|query| query.hits.len()).collect(), ids, scores })
}
