//! A server, over gRPC. A call's time includes encoding its request and decoding its reply.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use qdrant_client::qdrant::point_id::PointIdOptions;
use qdrant_client::qdrant::points_client::PointsClient;
use qdrant_client::qdrant::{self};
use tokio::runtime::Runtime;
use tonic::{Response, Status};
use truenear_api::grpc::{write_field, write_matrix};
use truenear_client::grpc::{self, Client, Connection};
use truenear_client::{CALL_TIMEOUT, Error, has_code};
use truenear_core::{Code, DenseField, IVF, Matrix, PoolMode, Storage};
use truenear_proto::v1;

use super::{
    Answers, Cells, DeviceFacts, Endpoints, JOB_PAUSE, Lookup, Points, Restriction, Searches, Size, Target,
};
use crate::timing::{Call, timed};

/// Calls take these in turn, so that concurrent clients do not queue behind one socket.
const CONNECTIONS: usize = 8;

pub struct Grpc {
    connections: Vec<Connection>,
    turn: AtomicUsize,
    runtime: Runtime,
    endpoints: Endpoints,
}

impl Grpc {
    pub fn connect(endpoints: Endpoints) -> Result<Self> {
        let runtime = Runtime::new()?;
        let connect = |_| runtime.block_on(grpc::connect(&endpoints.grpc, &endpoints.credentials));
        let connections = (0..CONNECTIONS).map(connect).collect::<Result<_, _>>()?;
        Ok(Self { connections, turn: AtomicUsize::new(0), runtime, endpoints })
    }

    /// A native call that times `send`, and then converts its reply with `read`.
    fn call<R, T: 'static, F>(
        &self,
        send: impl FnOnce(Client) -> F + Send + 'static,
        read: impl FnOnce(R) -> Result<T> + Send + 'static,
    ) -> Call<T>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        self.call_by(grpc::client, send, read)
    }

    /// The same through any service's client.
    fn call_by<C: Send + 'static, R, T: 'static, F>(
        &self,
        client: fn(Connection) -> C,
        send: impl FnOnce(C) -> F + Send + 'static,
        read: impl FnOnce(R) -> Result<T> + Send + 'static,
    ) -> Call<T>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let client =
            client(self.connections[self.turn.fetch_add(1, Ordering::Relaxed) % CONNECTIONS].clone());
        let runtime = self.runtime.handle().clone();
        Box::new(move || {
            let reply = async { tokio::time::timeout(CALL_TIMEOUT, send(client)).await };
            let (latency, reply) = timed(|| runtime.block_on(reply)).map_err(|_| Error::TimedOut)?;
            Ok((latency, read(reply.map_err(Error::from)?.into_inner())?))
        })
    }

    fn ask<R: 'static, F>(&self, send: impl FnOnce(Client) -> F + Send + 'static) -> Result<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        Ok(self.call(send, Ok)()?.1)
    }
}

impl Target for Grpc {
    fn device(&self) -> Result<DeviceFacts> {
        let listed = self.ask(async |mut client| client.list_devices(v1::ListDevicesRequest {}).await)?;
        let used_bytes = listed.devices.iter().map(|device| device.memory_used).sum();
        let v1::Device { id, name, .. } =
            listed.devices.into_iter().next().context("the server is starting")?;
        Ok(DeviceFacts { id, name, used_bytes, bandwidth_bytes_per_s: None, stats: None })
    }

    fn create(&self, collection: &str, field: DenseField) -> Result<()> {
        let (collection, v1::Field { dimension, metric, storage, .. }) =
            (collection.to_owned(), write_field(field));
        let request =
            v1::CreateCollectionRequest { collection, dimension, metric, storage, ..Default::default() };
        self.ask(async |mut client| client.create_collection(request).await).map(drop)
    }

    fn declare_tenant_key(&self, collection: &str, key: &str) -> Result<()> {
        let index = v1::PayloadIndex {
            key: key.to_owned(),
            kind: "keyword".into(),
            is_tenant: true,
            text: String::new(),
        };
        let request = v1::CreatePayloadIndexRequest { collection: collection.to_owned(), index: Some(index) };
        self.ask(async |mut client| client.create_payload_index(request).await).map(drop)
    }

    fn remove(&self, collection: &str) -> Result<()> {
        let request = v1::DeleteCollectionRequest { collection: collection.to_owned() };
        self.ask(async |mut client| client.delete_collection(request).await).map(drop)
    }

    fn size(&self, collection: &str) -> Result<Option<Size>> {
        let request = v1::GetCollectionRequest { collection: collection.to_owned() };
        match self.ask(async |mut client| client.get_collection(request).await) {
            Err(error) if has_code(&*error, Code::CollectionNotFound) => Ok(None),
            described => {
                let info = described?;
                let cells = info.cells.first().map(|it| Cells {
                    count: it.cells,
                    is_centred: it.centred,
                    is_sealing: it.sealing,
                    checked_queries: it.checked_queries,
                });
                Ok(Some(Size { points: info.count as usize, disk_bytes: info.disk_bytes, cells }))
            }
        }
    }

    fn endpoints(&self) -> Result<&Endpoints> {
        Ok(&self.endpoints)
    }

    fn upsert(&self, collection: &str, points: Points) -> Result<Call<()>> {
        let request = upsert_request(collection, points);
        Ok(self.call(async |mut client| client.upsert(request).await, |_| Ok(())))
    }

    fn build_index(&self, collection: &str, lists: Option<u32>) -> Result<u32> {
        let request = v1::CreateIndexRequest {
            collection: collection.to_owned(),
            kind: IVF.into(),
            lists,
            field: String::new(),
        };
        let id = self.ask(async |mut client| client.create_index(request).await)?.id;
        loop {
            let request = v1::GetJobRequest { id: id.clone() };
            let job = self.ask(async |mut client| client.get_job(request).await)?;
            match (job.state(), job.result) {
                (v1::JobState::Running, _) => std::thread::sleep(JOB_PAUSE),
                (_, Some(v1::job::Result::Index(index))) => return Ok(index.lists),
                _ => bail!(
                    "the index was not built: {}",
                    job.error.map_or("cancelled".into(), |it| it.message)
                ),
            }
        }
    }

    fn search(&self, collection: &str, searches: Searches) -> Result<Call<Answers>> {
        let request = search_request(collection, searches);
        Ok(self.call(async |mut client| client.search_batch(request).await, read_batch))
    }

    fn query_as_qdrant(&self, collection: &str, vector: Vec<f32>, k: usize) -> Result<Call<Answers>> {
        let request = qdrant::QueryPoints {
            collection_name: collection.to_owned(),
            query: Some(vector.into()),
            limit: Some(k as u64),
            ..Default::default()
        };
        let client = |channel| PointsClient::new(channel).max_decoding_message_size(usize::MAX);
        Ok(self.call_by(client, async |mut client| client.query(request).await, qdrant_answers))
    }

    fn pool(&self, collection: &str, Lookup { shape, mode, ids }: Lookup) -> Result<Call<Matrix>> {
        let mode = match mode {
            PoolMode::Mean => v1::PoolMode::Mean,
            PoolMode::Sum => v1::PoolMode::Sum,
            PoolMode::Concat => v1::PoolMode::Concat,
        };
        let packed = v1::PackedBags {
            ids: Some(ids.into_iter().collect()),
            lengths: vec![shape.length as u32; shape.bags],
            mode: mode.into(),
            ..Default::default()
        };
        let request =
            v1::PoolRequest { collection: collection.to_owned(), packed: Some(packed), ..Default::default() };
        let read = |reply: v1::PoolResponse| {
            let matrix = reply.vectors.and_then(|got| Matrix::new(got.dimension, Storage::F32, got.data));
            matrix.ok_or_else(|| anyhow!("the reply holds no whole matrix"))
        };
        Ok(self.call(async |mut client| client.pool(request).await, read))
    }
}

pub fn upsert_request(collection: &str, points: Points) -> v1::UpsertRequest {
    let packed = v1::PackedPoints {
        first_id: Some(points.first_id),
        vectors: vec![v1::FieldVectors { matrix: Some(write_matrix(&points.vectors)), ..Default::default() }],
        payloads: points.payloads.into_iter().map(Into::into).collect(),
        ..Default::default()
    };
    v1::UpsertRequest { collection: collection.to_owned(), packed: Some(packed), ..Default::default() }
}

pub fn search_request(collection: &str, searches: Searches) -> v1::SearchBatchRequest {
    let options = |Restriction { filter, exclude }| v1::SearchOptions {
        k: Some(searches.k as u32),
        filter: filter.unwrap_or_default(),
        exclude: Some(exclude.into_iter().collect()),
        probes: searches.probes,
        recall: searches.recall,
        ..Default::default()
    };
    let search = |restriction| v1::Search { options: Some(options(restriction)), ..Default::default() };
    v1::SearchBatchRequest {
        collection: collection.to_owned(),
        vectors: Some(write_matrix(&searches.queries)),
        options: searches.restrictions.is_empty().then(|| options(Restriction::default())),
        searches: searches.restrictions.into_iter().map(search).collect(),
        ..Default::default()
    }
}

fn qdrant_answers(reply: qdrant::QueryResponse) -> Result<Answers> {
    let scores: Vec<_> = reply.result.iter().map(|hit| hit.score).collect();
    let ids = reply.result.into_iter().map(|hit| match hit.id.and_then(|id| id.point_id_options) {
        Some(PointIdOptions::Num(id)) => Ok(id),
        _ => bail!("a hit has no integer id, and only those were written"),
    });
    Ok(Answers { counts: vec![scores.len()], ids: ids.collect::<Result<_>>()?, scores })
}

pub fn read_batch(reply: v1::SearchBatchResponse) -> Result<Answers> {
    if let Some(error) = reply.errors.first() {
        bail!("a query failed: {}", error.message);
    }
    let ids = reply.ids.unwrap_or_default();
    ensure!(ids.texts.is_empty(), "a hit has a string id, and none was written");
    let counts = reply.counts.into_iter().map(|count| count as usize).collect();
    Ok(Answers { counts, ids: ids.ints, scores: reply.scores })
}
