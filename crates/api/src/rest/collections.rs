//! Collections, their snapshots and their aliases.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use truenear_core::{DenseField, Members, Metric, SparseField, Storage};
use truenear_engine::table::Placed;
use truenear_engine::{CollectionInfo, Quota, Sharding};
use truenear_guard::rest::body_chunks;

use super::extract::{JsonBody, Name, NoOptions, NoParameters};
use super::index::{CellsReply, IndexReply};
use super::json::{self, Json, sized_reply};
use super::lists::Object;
use super::{in_collection, native};
use crate::Access::{Read, Write};
use crate::definition::{Definition, split_fields};
use crate::openapi::{Operation, schemas};
use crate::{Api, ErrorReport, Result, Routes, offload};

const SNAPSHOT: &str = "application/octet-stream";

pub fn routes() -> Routes<Api> {
    let collection = |id, summary| Operation::new(id, summary).gives::<CollectionReply>();
    let alias = |id, summary| Operation::new(id, summary).gives::<AliasReply>();
    native()
        .get("/v1/collections", Read, list)
        .doc(Operation::new("listCollections", "List the collections").gives::<CollectionsReply>())
        .put(&in_collection(""), Write, create)
        .doc(collection("createCollection", "Create a collection").takes::<CreateRequest>())
        .get(&in_collection(""), Read, describe)
        .doc(collection("getCollection", "Describe a collection"))
        .patch(&in_collection(""), Write, update)
        .doc(
            collection("updateCollection", "Change a collection's default recall, quota and shards")
                .takes::<UpdateRequest>(),
        )
        .delete(&in_collection(""), Write, delete)
        .doc(collection("deleteCollection", "Drop a collection and its aliases"))
        .get(&in_collection("/snapshot"), Read, save)
        .streamed()
        .doc(Operation::new("saveSnapshot", "Stream a collection as one file").gives_file(SNAPSHOT))
        .put(&in_collection("/snapshot"), Write, restore)
        .streamed()
        .doc(collection("restoreSnapshot", "Create a collection from a snapshot").takes_file(SNAPSHOT))
        .get("/v1/aliases", Read, list_aliases)
        .doc(Operation::new("listAliases", "List the aliases").gives::<AliasesReply>())
        .get("/v1/aliases/{name}", Read, get_alias)
        .doc(alias("getAlias", "Read an alias"))
        .put("/v1/aliases/{name}", Write, set_alias)
        .doc(alias("setAlias", "Create an alias, or switch it in one step").takes::<AliasRequest>())
        .delete("/v1/aliases/{name}", Write, delete_alias)
        .doc(alias("deleteAlias", "Remove an alias"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateRequest {
    #[schemars(with = "Option<schemas::Dimension>")]
    dimension: Option<u32>,
    #[schemars(with = "Option<schemas::Metric>")]
    metric: Option<Metric>,
    #[schemars(with = "Option<schemas::Storage>")]
    storage: Option<Storage>,
    /// Each point has a multivector in the default field.
    multi: Option<bool>,
    #[schemars(with = "Option<BTreeMap<String, schemas::FieldDefinition>>")]
    fields: Option<Members<Object<DenseField>>>,
    #[schemars(with = "Option<BTreeMap<String, schemas::SparseField>>")]
    sparse: Option<Members<Object<SparseField>>>,
    /// Spreads its dense vectors over a cluster's nodes.
    #[schemars(range(min = 1, max = 64))]
    shards: Option<u32>,
    /// The copies of each shard, which are 2 by default.
    #[schemars(range(min = 1, max = 8))]
    replicas: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UpdateRequest {
    /// The recall of the searches that give none. At 1 they are exact.
    #[schemars(range(min = 0.5, max = 1))]
    recall: Option<f32>,
    /// The most points that it may hold. At 0 the server's limit applies.
    points_max: Option<u64>,
    /// The same for the bytes of its vectors and payloads.
    bytes_max: Option<u64>,
    /// This and `replicas` are only for a collection that was created with one of them.
    #[schemars(range(min = 1, max = 64))]
    shards: Option<u32>,
    #[schemars(range(min = 1, max = 8))]
    replicas: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub struct CollectionReply {
    name: String,
    #[serde(flatten)]
    #[schemars(with = "Option<schemas::Field>")]
    default_field: Option<DenseField>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, schemas::Field>")]
    fields: BTreeMap<String, DenseField>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, schemas::SparseField>")]
    sparse: BTreeMap<String, SparseField>,
    /// The names in `sparse`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sparse_fields: Vec<String>,
    count: u64,
    sequence: u64,
    disk_bytes: u64,
    host_bytes: u64,
    placement: Vec<PlacementReply>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    indexes: Vec<IndexReply>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cells: Vec<CellsReply>,
    /// The recall of the searches that give none, unless they are exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    recall: Option<f32>,
    /// The most points that it may hold, by its own limit or the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    points_max: Option<u64>,
    /// The same for the bytes of its vectors and payloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_max: Option<u64>,
    /// If it is sharded, `placement` has only the vectors of the node that answers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shards: Vec<ShardReply>,
    /// The copies that each shard should have.
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<u32>,
    /// Why the collection cannot be served.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorReport>,
}

#[derive(Serialize, JsonSchema)]
struct ShardReply {
    /// The nodes that it is placed on.
    nodes: Vec<String>,
}

/// The vectors of one field that one device scans in one tier.
#[derive(Serialize, JsonSchema)]
struct PlacementReply {
    field: String,
    device: String,
    /// `device`: codes and vectors are on the device. `split`: the vectors are in host memory. `host`: both are, and
    /// the CPU scans them.
    #[schemars(extend("enum" = ["device", "split", "host"]))]
    tier: &'static str,
    rows: u64,
    device_bytes: u64,
    host_bytes: u64,
}

impl From<CollectionInfo> for CollectionReply {
    fn from(info: CollectionInfo) -> Self {
        let placed = |(field, Placed { device, tier, rows, device_bytes, host_bytes })| {
            let (device, tier) = (device.to_string(), tier.name());
            PlacementReply { field, device, tier, rows, device_bytes, host_bytes }
        };
        let sparse = info.schema.sparse.clone();
        let (default_field, fields) = split_fields(info.schema);
        Self {
            name: info.name,
            default_field,
            fields: fields.collect(),
            sparse_fields: sparse.keys().cloned().collect(),
            sparse,
            count: info.count,
            sequence: info.sequence,
            disk_bytes: info.disk_bytes,
            host_bytes: info.host_bytes,
            placement: info.placement.into_iter().map(placed).collect(),
            indexes: info.indexes.into_iter().map(Into::into).collect(),
            cells: info.cells.into_iter().map(Into::into).collect(),
            recall: info.recall,
            points_max: info.quota.points_max,
            bytes_max: info.quota.bytes_max,
            replicas: info.layout.as_ref().map(|layout| layout.replicas),
            shards: info
                .layout
                .into_iter()
                .flat_map(|layout| layout.nodes)
                .map(|nodes| ShardReply { nodes })
                .collect(),
            error: info.error.map(|error| ErrorReport::new(error.code(), &error)),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct CollectionsReply {
    collections: Vec<CollectionReply>,
}

async fn list(State(api): State<Api>, _: NoParameters) -> Result<Response> {
    let collections: Vec<_> = api.engine().collections()?.into_iter().map(Into::into).collect();
    Ok(sized_reply(200 * collections.len(), &CollectionsReply { collections }))
}

async fn create(
    State(api): State<Api>,
    Name(name): Name,
    JsonBody(body): JsonBody,
) -> Result<Json<CollectionReply>> {
    let (schema, sharding) = offload(body.len(), || -> Result<_> {
        let CreateRequest { dimension, metric, storage, multi, fields, sparse, shards, replicas } =
            json::parse(&body)?;
        let fields = fields.map(|fields| fields.0.into_iter().map(|(name, field)| (name, field.0)).collect());
        let sparse = sparse.into_iter().flat_map(|fields| fields.0).map(|(name, field)| (name, field.0));
        let definition = Definition {
            dimension,
            metric,
            storage,
            multi: multi.unwrap_or(false),
            fields,
            sparse: sparse.collect(),
        };
        Ok((definition.into_schema()?, Sharding { shards, replicas }))
    })?;
    Ok(Json(api.engine().create_sharded_collection(&name, schema, sharding).await?.into()))
}

async fn describe(
    State(api): State<Api>,
    Name(name): Name,
    _: NoParameters,
) -> Result<Json<CollectionReply>> {
    Ok(Json(api.engine().describe(&name)?.into()))
}

async fn update(
    State(api): State<Api>,
    Name(name): Name,
    JsonBody(body): JsonBody,
) -> Result<Json<CollectionReply>> {
    let UpdateRequest { recall, points_max, bytes_max, shards, replicas } =
        offload(body.len(), || json::parse(&body))?;
    let (quota, sharding) = (Quota { points_max, bytes_max }, Sharding { shards, replicas });
    Ok(Json(api.update_collection(&name, recall, quota, sharding).await?.into()))
}

async fn delete(State(api): State<Api>, Name(name): Name, _: NoOptions) -> Result<Json<CollectionReply>> {
    Ok(Json(api.engine().drop_collection(&name).await?.into()))
}

/// A failure before the first chunk gets its status. A later one can only break the connection.
async fn save(State(api): State<Api>, Name(name): Name, _: NoParameters) -> Result<Response> {
    let mut chunks = api.snapshot_chunks(&name)?;
    let first = chunks.try_next().await?;
    let rest =
        chunks.inspect_err(move |error| tracing::warn!(collection = name, %error, "a snapshot broke off"));
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(rest));
    Ok(([(header::CONTENT_TYPE, SNAPSHOT)], body).into_response())
}

async fn restore(
    State(api): State<Api>,
    Name(name): Name,
    _: NoParameters,
    body: Body,
) -> Result<Json<CollectionReply>> {
    Ok(Json(api.restore_from_chunks(name, body_chunks(body)).await?.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AliasRequest {
    collection: String,
}

#[derive(Serialize, JsonSchema)]
pub struct AliasReply {
    alias: String,
    collection: String,
}

#[derive(Serialize, JsonSchema)]
struct AliasesReply {
    aliases: Vec<AliasReply>,
}

async fn list_aliases(State(api): State<Api>, _: NoParameters) -> Result<Response> {
    let aliases =
        api.engine().aliases()?.into_iter().map(|(alias, collection)| AliasReply { alias, collection });
    Ok(sized_reply(64 * aliases.len(), &AliasesReply { aliases: aliases.collect() }))
}

async fn get_alias(State(api): State<Api>, Name(alias): Name, _: NoParameters) -> Result<Json<AliasReply>> {
    Ok(Json(AliasReply { collection: api.engine().alias(&alias)?, alias }))
}

async fn set_alias(
    State(api): State<Api>,
    Name(alias): Name,
    JsonBody(body): JsonBody,
) -> Result<Json<AliasReply>> {
    let AliasRequest { collection } = offload(body.len(), || json::parse(&body))?;
    let collection = api.engine().set_alias(&alias, &collection).await?;
    Ok(Json(AliasReply { alias, collection }))
}

async fn delete_alias(State(api): State<Api>, Name(alias): Name, _: NoOptions) -> Result<Json<AliasReply>> {
    Ok(Json(AliasReply { collection: api.engine().remove_alias(&alias).await?, alias }))
}
