//! One collection on a running server.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use axum::body::Body;
use hyper::Method;
use serde::Deserialize;
use truenear_api::grpc::{read_ids, read_matrix};
use truenear_core::{
    Code, Cursor, DEFAULT_FIELD, DenseField, FieldVectors, Metric, Payload, PointId, Points, Quoted, Schema,
    Storage,
};
use truenear_files::write::IdKind;
use truenear_proto::v1 as pb;

use super::calls::{Call, patiently};
use crate::client::{ClientOptions, Refusal, Server, read_json};

#[derive(Clone)]
pub struct Remote {
    pub server: Server,
    pub name: String,
}

pub struct Description {
    /// Its own, not an alias, which could be switched between two calls.
    pub name: String,
    /// Its dense fields.
    pub schema: Schema,
    pub sparse_fields: Vec<String>,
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
    sparse_fields: Vec<String>,
    count: u64,
    error: Option<Refusal>,
}

/// Unlike [`DenseField`], it passes over what else a reply may say.
#[derive(Deserialize)]
struct Field {
    dimension: u32,
    metric: Metric,
    storage: Storage,
}

impl Description {
    /// The field that `--field` names.
    pub fn field(&self, collection: &str, name: &str) -> Result<DenseField> {
        match self.schema.field(collection, name) {
            Ok(field) => Ok(field.dense),
            Err(error) => bail!("{error}; choose one with --field"),
        }
    }
}

impl Remote {
    pub fn new(client: &ClientOptions, name: &str) -> Result<Self> {
        Ok(Self { server: client.server()?, name: name.to_owned() })
    }

    async fn rest(&self, method: Method, body: String) -> Result<Description> {
        let send = || self.server.send_to(method.clone(), &self.name, "", Body::from(body.clone()));
        let Described { name, default, fields, sparse_fields, count, error } =
            read_json(patiently(send).await?).await?;
        error.map_or(Ok(()), Err)?;
        let fields = default.map(|field| (DEFAULT_FIELD.to_owned(), field)).into_iter().chain(fields);
        let dense = fields.map(|(name, Field { dimension, metric, storage })| {
            (name, DenseField { dimension, metric, storage })
        });
        Ok(Description {
            name,
            schema: Schema { dense: dense.collect(), ..Schema::default() },
            sparse_fields,
            count,
        })
    }

    pub async fn describe(&self) -> Result<Description> {
        self.rest(Method::GET, String::new()).await
    }

    /// `None` if there is no such collection.
    pub async fn find(&self) -> Result<Option<Description>> {
        match self.describe().await {
            Err(error) if Refusal::has_code(&error, Code::CollectionNotFound) => Ok(None),
            described => described.map(Some),
        }
    }

    pub async fn create(&self, schema: &Schema) -> Result<()> {
        let created = self.rest(Method::PUT, serde_json::json!({"fields": schema.dense}).to_string()).await;
        created.map(drop).with_context(|| format!("cannot create {}", Quoted(&self.name)))
    }

    /// A page of points from `cursor` on, and the next cursor, which is empty after the last.
    pub async fn scroll(&self, request: pb::ScrollRequest) -> Result<(Points, String)> {
        let request = pb::ScrollRequest { collection: self.name.clone(), packed: true, ..request };
        let call = Call::new("Scroll", &request).divisible(request.limit > Some(1));
        let pb::ScrollResponse { packed, cursor, .. } = call.ask(&self.server).await?;
        let pb::PackedPoints { ids, vectors, payloads, .. } = packed.unwrap_or_default();
        Ok((read_points(ids, vectors, payloads)?, cursor))
    }

    /// Integers come before texts.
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

    /// One past the largest integer id. Scrolls only go up, so this halves its way there from `count`, which
    /// is the answer if the points are numbered from 0.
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

/// A reply's columns, checked against each other.
pub fn read_points(
    ids: Option<pb::Ids>,
    vectors: Vec<pb::FieldVectors>,
    payloads: Vec<bytes::Bytes>,
) -> Result<Points> {
    let ids = read_ids(ids)?;
    let vectors = vectors.into_iter().map(|pb::FieldVectors { field, matrix, points }| {
        let matrix = read_matrix(matrix.unwrap_or_default())?;
        let points = if points.is_empty() { (0..ids.len() as u32).collect() } else { points };
        ensure!(points.len() == matrix.rows(), "the reply's vectors do not match its points");
        Ok(FieldVectors { field, points, matrix })
    });
    let vectors = vectors.collect::<Result<_>>()?;
    Ok(Points {
        ids,
        vectors,
        payloads: payloads.into_iter().map(Payload::from_stored).collect(),
        ..Points::default()
    })
}
