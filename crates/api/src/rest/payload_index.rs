//! Declared payload indexes. Each route answers with all that the collection then has.

use axum::extract::{Request, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use truenear_engine::text::TextOptions;
use truenear_engine::{Collection, IndexKind};

use super::extract::{InCollection, JsonBody, Name, NoParameters, in_query_or_body};
use super::json::{self, Json};
use super::{in_collection, native};
use crate::Access::{Read, Write};
use crate::openapi::{Operation, schemas};
use crate::payload_index::{read_index, text_options};
use crate::{Api, ApiError, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let (path, doc) = (in_collection("/payload-indexes"), |id, summary| {
        Operation::new(id, summary).gives::<PayloadIndexes>()
    });
    native()
        .get(&path, Read, list)
        .doc(doc("listPayloadIndexes", "List the declared payload indexes"))
        .put(&path, Write, create)
        .doc(
            doc("createPayloadIndex", "Declare a payload index, or replace it")
                .takes::<PayloadIndexRequest>(),
        )
        .delete(&path, Write, delete)
        .doc(doc("deletePayloadIndex", "Drop a payload index").takes_parameters::<KeyRequest>())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PayloadIndexRequest<'a> {
    /// A key as filters write it, such as `a.b`.
    key: String,
    #[schemars(with = "schemas::IndexKind")]
    kind: IndexKind,
    /// The key tells tenants apart.
    is_tenant: Option<bool>,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::TextOptions>")]
    text: Option<&'a RawValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KeyRequest {
    /// The key whose index goes. It is needed, here or in a JSON body.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct PayloadIndexes {
    indexes: Vec<PayloadIndexReply>,
}

#[derive(Serialize, JsonSchema)]
struct PayloadIndexReply {
    key: String,
    #[schemars(with = "schemas::IndexKind")]
    kind: IndexKind,
    is_tenant: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schemas::TextOptions>")]
    text: Option<TextOptions>,
}

fn listed(collection: &Collection) -> Result<Json<PayloadIndexes>> {
    let indexes = collection.payload_indexes()?.into_iter().map(|(key, index)| PayloadIndexReply {
        key,
        kind: index.kind,
        is_tenant: index.is_tenant,
        text: text_options(&index),
    });
    Ok(Json(PayloadIndexes { indexes: indexes.collect() }))
}

async fn list(State(api): State<Api>, Name(name): Name, _: NoParameters) -> Result<Json<PayloadIndexes>> {
    listed(&api.engine().collection(&name)?)
}

async fn create(InCollection(collection, JsonBody(body)): InCollection) -> Result<Json<PayloadIndexes>> {
    let PayloadIndexRequest { key, kind, is_tenant, text } = offload(body.len(), || json::parse(&body))?;
    let index = read_index(kind, is_tenant.unwrap_or(false), text.map(RawValue::get))?;
    collection.declare_index(&key, index).await?;
    listed(&collection)
}

async fn delete(State(api): State<Api>, Name(name): Name, request: Request) -> Result<Json<PayloadIndexes>> {
    let collection = api.engine().collection(&name)?;
    let key = in_query_or_body(request, "key", |KeyRequest { key }| key).await?;
    collection.forget_index(&key.ok_or_else(|| ApiError::rule("key", "is needed"))?).await?;
    listed(&collection)
}
