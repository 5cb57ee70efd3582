//! Searches: single, grouped and in batches.

use std::ops::Range;

use axum::http::HeaderMap;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use truenear_core::filter::Term;
use truenear_core::{Detail, Dialect, Groups, Hits, Outcome, QueryRequest};

use super::extract::{InCollection, JsonBody, Upload};
use super::json::sized_reply;
use super::lists::Lazy;
use super::point_replies::PointReply;
use super::search_request::{BatchRequest, SearchParameters, SearchRequest, read_batch, read_search};
use super::{in_collection, native, npy_hits};
use crate::Access::Read;
use crate::explain::{Explanation, explanation};
use crate::openapi::{Operation, schemas};
use crate::ranking::Search;
use crate::{Api, ApiError, ErrorReport, Result, Routes, npy, offload};

pub fn routes() -> Routes<Api> {
    type Found = QueryReply<Vec<PointReply<'static>>>;
    let doc = Operation::new;
    let batches =
        doc("searchBatch", "Run many searches").takes::<BatchRequest>().takes_npy::<SearchParameters>();
    native()
        .post(&in_collection("/search"), Read, search)
        .doc(
            doc("search", "Find the best points by a vector, a text or both")
                .takes::<SearchRequest>()
                .gives::<Explained<Found>>(),
        )
        .post(&in_collection("/search/batch"), Read, batch)
        .doc(batches.gives::<Explained<BatchReply<Vec<Found>>>>().gives_file(npy_hits::MEDIA_TYPE))
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum QueryReply<H> {
    Found {
        hits: H,
        /// With a threshold: whether more points met it.
        #[serde(skip_serializing_if = "Option::is_none")]
        truncated: Option<bool>,
    },
    Grouped {
        groups: Vec<GroupReply<H>>,
    },
    Refused {
        error: ErrorReport,
    },
}

#[derive(Serialize, JsonSchema)]
struct GroupReply<H> {
    /// What its points have under `group_by`.
    #[schemars(with = "schemas::Term")]
    value: Term,
    hits: H,
}

#[derive(Serialize, JsonSchema)]
struct BatchReply<R> {
    results: R,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Explained<R> {
    #[serde(flatten)]
    reply: R,
    #[serde(skip_serializing_if = "Option::is_none")]
    explain: Option<Explanation>,
}

fn query_reply<'a>(found: &'a Hits, outcome: &'a Outcome) -> QueryReply<impl Serialize + use<'a>> {
    let Outcome { hits, truncated, detail, error, order_values: _ } = outcome;
    if let Some(error) = error {
        return QueryReply::Refused { error: ErrorReport::new(error.code(), error) };
    }
    QueryReply::Found { hits: hit_replies(found, hits.clone(), *detail), truncated: *truncated }
}

fn hit_replies(found: &Hits, hits: Range<usize>, detail: Detail) -> impl Serialize {
    let hit = move |at| PointReply::new(&found.points, at, Some(found.scores[at]), detail);
    Lazy(move || hits.clone().map(hit))
}

async fn search(InCollection(mut collection, JsonBody(body)): InCollection) -> Result<Response> {
    let Search { query, grouping, explain } =
        offload(body.len(), || read_search(&body, collection.schema()))?;
    let trace = explain.then(|| collection.explain());
    if let Some(grouping) = grouping {
        let detail = Detail { payload: query.with_payload, vectors: query.with_vector };
        let Groups { groups, hits } =
            Box::pin(collection.query_groups(query, Dialect::Native, grouping, None)).await?;
        let explain = explanation(trace, None).await?;
        let group = |(value, places)| GroupReply { value, hits: hit_replies(&hits, places, detail) };
        let groups = groups.into_iter().map(group).collect();
        return Ok(sized_reply(
            hits.points.encoding_cost(),
            &Explained { reply: QueryReply::Grouped { groups }, explain },
        ));
    }
    let found = collection.query(query, None).await?;
    let explain = explanation(trace, None).await?;
    let outcome = found.queries.first().ok_or(ApiError::Bug)?;
    Ok(sized_reply(found.points.encoding_cost(), &Explained { reply: query_reply(&found, outcome), explain }))
}

async fn batch(
    headers: HeaderMap,
    InCollection(mut collection, upload): InCollection<Upload<SearchParameters>>,
) -> Result<Response> {
    let (batch, explain) = offload(upload.bytes(), || match upload {
        Upload::Json(body) => read_batch(&body, collection.schema())
            .map(|(queries, explain)| (QueryRequest::batch(queries), explain)),
        Upload::Npy(body, parameters) => {
            let (vectors, (query, explain)) = (npy::parse(body)?, parameters.read()?);
            Ok((QueryRequest::packed(vectors, query), explain))
        }
    })?;
    let trace = explain.then(|| collection.explain());
    let found = collection.query(batch, None).await?;
    if npy_hits::is_wanted(&headers) {
        return npy_hits::reply(&found, explain);
    }
    let explain = explanation(trace, None).await?;
    let results = Lazy(|| found.queries.iter().map(|outcome| query_reply(&found, outcome)));
    let bytes = found.points.encoding_cost().saturating_add(16 * found.queries.len());
    Ok(sized_reply(bytes, &Explained { reply: BatchReply { results }, explain }))
}
