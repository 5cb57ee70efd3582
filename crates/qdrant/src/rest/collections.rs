//! The routes for collections, indexes and aliases.

use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use truenear_guard::ApiError;

use super::exchange::Exchange;
use crate::error::Result;
use crate::ops::AliasChange;

pub async fn list(it: Exchange) -> Result<Response> {
    let names = it.call.collection_names()?.into_iter().map(|name| json!({"name": name}));
    it.reply(json!({"collections": Value::from_iter(names)}))
}

pub async fn exists(it: Exchange) -> Result<Response> {
    it.reply(json!({"exists": it.call.exists()?}))
}

pub async fn describe(it: Exchange) -> Result<Response> {
    it.reply(it.call.describe().await?)
}

pub async fn create(it: Exchange) -> Result<Response> {
    it.call.create(it.parse_config()?).await?;
    it.reply(true)
}

pub async fn change(it: Exchange) -> Result<Response> {
    it.call.change(it.parse_config()?).await?;
    it.reply(true)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub async fn delete(it: Exchange) -> Result<Response> {
    // A body that names points was meant for another route, and must not drop them all.
    let Nothing {} = it.parse_strictly()?;
    it.reply(it.call.delete().await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    field_name: String,
    #[serde(default, alias = "field_type")]
    field_schema: Value,
}

pub async fn declare_index(it: Exchange) -> Result<Response> {
    let Index { field_name, field_schema } = it.parse_config()?;
    it.reply(it.outcome(it.call.declare_index(field_name, field_schema).await?))
}

pub async fn forget_index(it: Exchange) -> Result<Response> {
    it.reply(it.outcome(it.call.forget_index(it.path.item.clone()).await?))
}

pub async fn aliases(it: Exchange) -> Result<Response> {
    it.reply(listed(it.call.aliases()?))
}

pub async fn aliases_of_collection(it: Exchange) -> Result<Response> {
    it.reply(listed(it.call.aliases_of_collection()?))
}

fn listed(aliases: Vec<(String, String)>) -> Value {
    let entry = |(alias, collection)| json!({"alias_name": alias, "collection_name": collection});
    json!({"aliases": Value::from_iter(aliases.into_iter().map(entry))})
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AliasChanges {
    actions: Vec<AliasChange>,
}

pub async fn change_aliases(it: Exchange) -> Result<Response> {
    if it.path.name != "aliases" {
        return Err(ApiError::NoRoute(format!("POST /collections/{}", it.path.name)).into());
    }
    let AliasChanges { actions } = it.parse()?;
    it.call.change_aliases(actions).await?;
    it.reply(true)
}
