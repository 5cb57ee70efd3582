//! The routes for collections, indexes and aliases.

use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use truenear_engine::ShardKey;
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

/// Writes are searchable at once, so no work ever stands between a collection and its best answers.
pub async fn optimizations(it: Exchange) -> Result<Response> {
    #[derive(Deserialize)]
    struct Asked {
        with: Option<String>,
    }
    let Asked { with } = super::exchange::parameters(&it.uri)?;
    let points = it.call.points_count().await?;
    let summary =
        json!({"queued_optimizations": 0, "queued_segments": 0, "queued_points": 0, "idle_segments": 1});
    let mut report = json!({"summary": summary, "running": []});
    for list in with.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty())
    {
        report[list] = match list {
            "queued" | "completed" => json!([]),
            "idle_segments" => {
                json!([{"uuid": "00000000-0000-0000-0000-000000000000", "points_count": points}])
            }
            _ => {
                return Err(crate::error::Error::malformed(
                    "`with`",
                    "expected `queued`, `completed` or `idle_segments`",
                ));
            }
        };
    }
    it.reply(report)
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

pub async fn shard_keys(it: Exchange) -> Result<Response> {
    let keys = it.call.shard_keys()?.map(|keys| Value::from_iter(keys.iter().map(|key| json!({"key": key}))));
    it.reply(json!({"shard_keys": keys}))
}

#[derive(Deserialize)]
struct Keyed {
    shard_key: ShardKey,
    placement: Option<Vec<u64>>,
}

pub async fn create_shard_key(it: Exchange) -> Result<Response> {
    let Keyed { shard_key, placement } = it.parse_config()?;
    it.call.create_shard_key(shard_key, &placement.unwrap_or_default()).await?;
    it.reply(true)
}

pub async fn delete_shard_key(it: Exchange) -> Result<Response> {
    it.call.delete_shard_key(it.parse_config::<Keyed>()?.shard_key).await?;
    it.reply(true)
}

pub async fn add_vector(it: Exchange) -> Result<Response> {
    it.reply(it.outcome(it.call.add_vector(it.path.item.clone(), it.parse_config()?).await?))
}

pub async fn remove_vector(it: Exchange) -> Result<Response> {
    it.reply(it.outcome(it.call.remove_vector(it.path.item.clone()).await?))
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
