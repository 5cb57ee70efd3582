//! One collection on a running server.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use truenear_api::grpc::{read_ids, read_matrix, read_sparse_columns};
use truenear_client::{Error, Method, Refusal, Server, Servers, grpc, has_code};
use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{
    Code, Cursor, DEFAULT_FIELD, DenseField, FieldVectors, Metric, Payload, PointId, Points, Quoted, Schema,
    SparseField, Storage, check_name,
};
use truenear_files::write::IdKind;
use truenear_proto::v1 as pb;

/// A larger reply is asked for again in parts, if its request can be split.
const REPLY_BYTES_WANTED: usize = 64 << 20;

#[derive(Clone)]
pub struct Remote {
    /// Their HTTP ports, which also answer the few gRPC calls that the commands make.
    pub servers: Servers,
    /// The collection's own name once it is described, and not an alias, which could be switched between two calls.
    pub name: String,
}

pub struct Description {
    pub schema: Schema,
    pub count: u64,
}

#[derive(Deserialize)]
struct Described {
    name: String,
    #[serde(flatten)]
    default: Option<Field>,
    #[serde(default)]
    fields: BTreeMap<String, Field>,
    #[serde(default)]
    sparse: BTreeMap<String, SparseField>,
    count: u64,
    error: Option<Refusal>,
}

/// Any reply that has a count of points.
#[derive(Deserialize)]
pub struct Counted {
    pub count: u64,
}

/// Unlike [`DenseField`], it ignores members that it does not know.
#[derive(Deserialize)]
struct Field {
    dimension: u32,
    metric: Metric,
    storage: Storage,
    #[serde(default)]
    multi: bool,
}

impl Description {
    /// The field that `--field` names.
    pub fn field(&self, collection: &str, name: &str) -> Result<DenseField> {
        match self.schema.field(collection, name) {
            Ok(field) => Ok(field.dense),
            Err(error) => bail!("{error}; choose one with --field"),
        }
    }

    /// The same, for work that needs one vector for each point.
    pub fn single_field(&self, collection: &str, name: &str) -> Result<DenseField> {
        let field = self.field(collection, name)?;
        self.schema.field(collection, name)?.check_single()?;
        Ok(field)
    }
}

impl Remote {
    pub fn new(servers: Servers, name: &str) -> Result<Self> {
        check_name("collection", name)?;
        Ok(Self { servers, name: name.to_owned() })
    }

    /// The request must be safe to repeat.
    pub async fn send<T: DeserializeOwned>(&self, method: Method, route: &[&str], body: String) -> Result<T> {
        Ok(self.servers.ask(method, &[&["collections", &self.name], route].concat(), &body).await?)
    }

    /// Reads or writes the collection's definition.
    async fn definition(&mut self, method: Method, body: String) -> Result<Description> {
        let Described { name, default, fields, sparse, count, error } = self.send(method, &[], body).await?;
        error.map_or(Ok(()), |refusal| Err(Error::from(refusal)))?;
        let fields = default.map(|field| (DEFAULT_FIELD.to_owned(), field)).into_iter().chain(fields);
        let dense = fields.map(|(name, Field { dimension, metric, storage, multi })| {
            (name, DenseField { multi, ..DenseField::new(dimension, metric, storage) })
        });
        self.name = name;
        Ok(Description { schema: Schema { dense: dense.collect(), sparse, ..Schema::default() }, count })
    }

    pub async fn describe(&mut self) -> Result<Description> {
        self.definition(Method::GET, String::new()).await
    }

    /// `None` if there is no such collection.
    pub async fn find(&mut self) -> Result<Option<Description>> {
        match self.describe().await {
            Err(error) if has_code(&*error, Code::CollectionNotFound) => Ok(None),
            described => described.map(Some),
        }
    }

    pub async fn create(&mut self, schema: &Schema) -> Result<()> {
        let created = self
            .definition(Method::PUT, json!({"fields": schema.dense, "sparse": schema.sparse}).to_string())
            .await;
        created.map(drop).with_context(|| format!("cannot create {}", Quoted(&self.name)))
    }

    /// The number of points that pass `filter`.
    pub async fn count(&self, filter: serde_json::Value) -> Result<u64> {
        let body = json!({"filter": filter}).to_string();
        Ok(self.send::<Counted>(Method::POST, &["points", "count"], body).await?.count)
    }

    pub async fn search(
        &self,
        request: pb::SearchBatchRequest,
        can_split: bool,
    ) -> Result<pb::SearchBatchResponse> {
        let request = &request;
        let reply = self.servers.retry(|server| async move {
            Ok(reading_client(&server, can_split).await?.search_batch(request.clone()).await?)
        });
        Ok(reply.await?.into_inner())
    }

    /// A page of points from `cursor` on, and the next cursor, which is empty after the last.
    pub async fn scroll(&self, request: pb::ScrollRequest) -> Result<(Points, String)> {
        let request = &pb::ScrollRequest { collection: self.name.clone(), packed: true, ..request };
        let reply = self.servers.retry(|server| async move {
            Ok(reading_client(&server, request.limit > Some(1)).await?.scroll(request.clone()).await?)
        });
        let pb::ScrollResponse { packed, cursor, .. } = reply.await?.into_inner();
        let pb::PackedPoints { ids, vectors, sparse, payloads, .. } = packed.unwrap_or_default();
        let mut points = read_points(ids, vectors, payloads)?;
        if !sparse.is_empty() {
            points.sparse = read_sparse_columns(sparse, &points.ids.iter().collect::<Vec<_>>())?;
        }
        Ok((points, cursor))
    }

    /// The first id from `id` on, in an order where integers come before texts.
    async fn first_id_from(&self, id: PointId) -> Result<Option<PointId>> {
        let cursor = Cursor(id).to_string();
        let request =
            pb::ScrollRequest { cursor, limit: Some(1), with_payload: Some(false), ..Default::default() };
        Ok(self.scroll(request).await?.0.ids.iter().next())
    }

    pub async fn id_kind(&self) -> Result<IdKind> {
        let has_integers = matches!(self.first_id_from(0.into()).await?, Some(PointId::Int(_)));
        Ok(IdKind::of(has_integers, self.first_id_from("\0".into()).await?.is_some()))
    }

    /// One past the largest integer id. A scroll only ascends, so this is a binary search. It first tries `count`,
    /// which is the answer if the points are numbered from 0.
    pub async fn free_id(&self, count: u64) -> Result<u128> {
        let (mut low, mut high) = (0, 1 << u64::BITS);
        let mut guesses = [count, count.saturating_sub(1)].into_iter().map(u128::from);
        while low < high {
            let middle =
                guesses.find(|guess| (low..high).contains(guess)).unwrap_or(u128::midpoint(low, high));
            match self.first_id_from((middle as u64).into()).await? {
                Some(PointId::Int(id)) => low = u128::from(id).max(middle) + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }
}

/// If the request `can_split`, the client refuses a large reply as `too_large`.
async fn reading_client(server: &Server, can_split: bool) -> Result<grpc::Client, Error> {
    let bytes_max = if can_split { REPLY_BYTES_WANTED } else { 2 * REPLY_BYTES_MAX };
    Ok(server.grpc().await?.max_decoding_message_size(bytes_max))
}

/// A reply's columns, checked against each other.
pub fn read_points(
    ids: Option<pb::Ids>,
    vectors: Vec<pb::FieldVectors>,
    payloads: Vec<bytes::Bytes>,
) -> Result<Points> {
    let ids = read_ids(ids)?;
    let vectors = vectors.into_iter().map(|pb::FieldVectors { field, matrix, points, lengths }| {
        let matrix = read_matrix(matrix.unwrap_or_default())?;
        let points = if points.is_empty() { (0..ids.len() as u32).collect() } else { points };
        if !lengths.is_empty() {
            return Ok(FieldVectors::ragged(field, &points, &lengths, matrix)?);
        }
        ensure!(points.len() == matrix.rows(), "the reply's vectors do not match its points");
        Ok(FieldVectors { field, points, matrix })
    });
    let vectors = vectors.collect::<Result<_>>()?;
    Ok(Points {
        schema: None,
        ids,
        vectors,
        payloads: payloads.into_iter().map(Payload::from_stored).collect(),
        ..Points::default()
    })
}
