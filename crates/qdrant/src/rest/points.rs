//! The routes for points and queries.

use axum::response::Response;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use truenear_core::PointId;
use truenear_core::filter::Term;
use truenear_core::limits::QUERIES_MAX;
use truenear_guard::rest::lists::Lazy;

use super::exchange::Exchange;
use crate::error::Result;
use crate::reply::{Found, Shown};
use crate::request::{Lenient, List, Query, Update};

pub async fn update<T: DeserializeOwned>(it: Exchange, kind: fn(T) -> Update) -> Result<Response> {
    let update = kind(it.parse()?);
    it.reply(it.outcome(it.call.in_time(it.call.update(update)).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Updates {
    operations: List<Update, QUERIES_MAX>,
}

pub async fn update_batch(it: Exchange) -> Result<Response> {
    let Updates { operations } = it.parse()?;
    let sequences = it.call.in_time(it.call.update_batch(operations.0)).await?;
    it.reply(sequences.into_iter().map(|sequence| it.outcome(sequence)).collect::<Vec<_>>())
}

pub async fn retrieve(it: Exchange) -> Result<Response> {
    let found = it.call.in_time(it.call.retrieve(it.parse()?)).await?;
    it.reply_of(found.bytes(), &found)
}

pub async fn point(it: Exchange) -> Result<Response> {
    let found = it.call.in_time(it.call.point(&it.path.item)).await?;
    it.reply_of(found.bytes(), found.show(0))
}

#[derive(Serialize)]
struct Page {
    points: Found,
    next_page_offset: Option<PointId>,
}

pub async fn scroll(it: Exchange) -> Result<Response> {
    let (points, next_page_offset) = it.call.in_time(it.call.scroll(it.parse()?)).await?;
    it.reply_of(points.bytes(), Page { points, next_page_offset })
}

pub async fn count(it: Exchange) -> Result<Response> {
    it.reply(json!({"count": it.call.in_time(it.call.count(it.parse()?)).await?}))
}

#[derive(Serialize)]
struct FacetHit<'a> {
    value: &'a Term,
    count: u64,
}

#[derive(Serialize)]
struct Hits<T> {
    hits: T,
}

pub async fn facet(it: Exchange) -> Result<Response> {
    let counts = it.call.in_time(it.call.facet(it.parse()?)).await?;
    let hits = Lazy(|| counts.iter().map(|(value, count)| FacetHit { value, count: *count }));
    it.reply_of(64 * counts.len(), Hits { hits })
}

#[derive(Serialize)]
struct Answer<'a> {
    points: &'a Found,
}

pub async fn query(it: Exchange) -> Result<Response> {
    let found = single::<Query>(&it).await?;
    it.reply_of(found.bytes(), Answer { points: &found })
}

pub async fn query_batch(it: Exchange) -> Result<Response> {
    let (all, bytes) = batch::<Query>(&it).await?;
    it.reply_of(bytes, Lazy(|| all.iter().map(|points| Answer { points })))
}

/// A search or a recommendation, whose hits stand bare in the reply.
pub async fn legacy<T: DeserializeOwned + Into<Query>>(it: Exchange) -> Result<Response> {
    let found = single::<T>(&it).await?;
    it.reply_of(found.bytes(), &found)
}

pub async fn legacy_batch<T: DeserializeOwned + Into<Query>>(it: Exchange) -> Result<Response> {
    let (all, bytes) = batch::<T>(&it).await?;
    it.reply_of(bytes, all)
}

#[derive(Serialize)]
struct Groups<G> {
    groups: G,
}

#[derive(Serialize)]
struct Group<'a, H> {
    id: &'a Term,
    hits: H,
    #[serde(skip_serializing_if = "Option::is_none")]
    lookup: Option<Shown<'a>>,
}

pub async fn groups<T: DeserializeOwned + Into<Query>>(it: Exchange) -> Result<Response> {
    let query = it.parse_query::<T>()?.into();
    let grouped = &it.call.in_time(it.call.query_groups(query)).await?;
    let groups = grouped.groups.iter().map(|group| Group {
        id: &group.id,
        hits: Lazy(move || group.hits.clone().map(move |at| grouped.hits.show(at))),
        lookup: grouped.lookup(group),
    });
    it.reply_of(grouped.bytes(), Groups { groups: Lazy(|| groups.clone()) })
}

async fn single<T: DeserializeOwned + Into<Query>>(it: &Exchange) -> Result<Found> {
    let query = it.parse_query::<T>()?.into();
    it.call.in_time(it.call.query(query)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch<T> {
    searches: List<Lenient<T>, QUERIES_MAX>,
    #[serde(rename = "on_error")]
    _on_error: Option<OnError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OnError {
    FailBatch,
}

/// The answers, and about how many bytes they take.
async fn batch<T: DeserializeOwned + Into<Query>>(it: &Exchange) -> Result<(Vec<Found>, usize)> {
    let queries = it.parse_query::<Batch<T>>()?.searches.0.into_iter().map(|it| it.0.into()).collect();
    let all = it.call.in_time(it.call.query_batch(queries)).await?;
    let bytes = all.iter().map(Found::bytes).fold(0, usize::saturating_add);
    Ok((all, bytes))
}
