//! Comparing a collection with itself, and reading the pairs that this finds.

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use truenear_core::Ids;
use truenear_core::limits::RANK_MAX;
use truenear_engine as engine;
use truenear_engine::jobs::{PAGE_PAIRS_MAX, PairPage};
use truenear_guard::rest::parameters;

use super::extract::{InCollection, JsonBody, Name};
use super::jobs::{JobReply, job_reply};
use super::json::{self, sized_reply};
use super::map::each_id;
use super::{in_collection, native};
use crate::Access::Read;
use crate::filters::parse_filter;
use crate::openapi::{Operation, schemas};
use crate::{Api, Placement, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let finding =
        Operation::new("findDuplicates", "Start a job that finds near pairs, their groups or the k-NN graph");
    let reading = Operation::new("getPairs", "Read the pairs that a duplicates job has found so far");
    native()
        .post(&in_collection("/duplicates"), Read, start)
        .doc(finding.takes::<DuplicatesRequest>().gives::<JobReply>())
        .get("/v1/jobs/{id}/pairs", Read, pairs)
        .doc(reading.takes_parameters::<PairsParameters>().gives::<PairsReply>())
        .placed(Placement::Job, &["/v1/jobs/{id}/pairs"])
}

/// Give `threshold`, `k` or both.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DuplicatesRequest<'a> {
    field: Option<String>,
    /// Both points of a pair pass it.
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
    /// The lowest score of a pair, or its greatest distance; inclusive.
    threshold: Option<f32>,
    /// Asks for each point's nearest neighbours, so that a pair may come in both orders.
    #[schemars(range(min = 1, max = RANK_MAX))]
    k: Option<u64>,
    /// Asks for the groups that the pairs join. Each group's lowest id is paired with every id of the group.
    groups: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PairsParameters {
    /// The number of pairs to pass over. The job may then drop those.
    offset: Option<u64>,
    /// 65,536 by default.
    #[schemars(range(min = 1, max = PAGE_PAIRS_MAX))]
    limit: Option<u64>,
}

/// In the order of `ids`, and then best first. A page is empty while the job has found no more.
#[derive(Serialize, JsonSchema)]
struct PairsReply<'a> {
    #[serde(serialize_with = "each_id")]
    #[schemars(with = "Vec<schemas::Id>")]
    ids: &'a Ids,
    #[serde(serialize_with = "each_id")]
    #[schemars(with = "Vec<schemas::Id>")]
    others: &'a Ids,
    /// One for each pair, or none for groups.
    scores: &'a [f32],
    /// The `offset` of the next page. Null once the job is done and this page is its last.
    next: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct DuplicatesReply {
    /// The points that were compared.
    pub points: u64,
    pub pairs: u64,
    /// Null unless they were asked for.
    pub groups: Option<u64>,
}

async fn start(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let request = offload(body.len(), || -> Result<_> {
        let DuplicatesRequest { field, filter, threshold, k, groups } = json::parse(&body)?;
        let (field, filter) = (field.unwrap_or_default(), parse_filter(filter.map(RawValue::get))?);
        Ok(engine::DuplicatesRequest { field, filter, threshold, k, groups: groups.unwrap_or(false) })
    })?;
    Ok(job_reply(&collection.find_duplicates(request, None).await?))
}

async fn pairs(State(api): State<Api>, Name(id): Name, uri: Uri) -> Result<Response> {
    let PairsParameters { offset, limit } = parameters(&uri)?;
    let PairPage { ids, others, scores, next } = &api.engine().job_pairs(&id, offset.unwrap_or(0), limit)?;
    Ok(sized_reply(2 * (ids.bytes() + others.bytes()), &PairsReply { ids, others, scores, next: *next }))
}
