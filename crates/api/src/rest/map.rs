//! Laying points out in two dimensions.

use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use truenear_core::limits::MAP_POINTS_MAX;
use truenear_core::{self as core, Ids, Map};

use super::extract::{InCollection, JsonBody};
use super::jobs::{JobReply, job_reply};
use super::{in_collection, json, native};
use crate::Access::Read;
use crate::filters::parse_filter;
use crate::openapi::{Operation, schemas};
use crate::{Api, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let operation = Operation::new("map", "Start a job that lays points out in two dimensions");
    native()
        .post(&in_collection("/map"), Read, start)
        .doc(operation.takes::<MapRequest>().gives::<JobReply>())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MapRequest<'a> {
    field: Option<String>,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
    /// The most points in the map, which is a sample if more match.
    #[schemars(range(min = 1, max = MAP_POINTS_MAX))]
    limit: Option<u64>,
    /// It chooses the sample and the pairs.
    seed: Option<u64>,
}

async fn start(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let request = offload(body.len(), || -> Result<_> {
        let MapRequest { field, filter, limit, seed } = json::parse(&body)?;
        let filter = parse_filter(filter.map(RawValue::get))?;
        Ok(core::MapRequest {
            field: field.unwrap_or_default(),
            filter,
            limit,
            seed: seed.unwrap_or_default(),
        })
    })?;
    Ok(job_reply(&collection.map(request, None).await?))
}

#[derive(Serialize, JsonSchema)]
pub struct MapReply<'a> {
    /// In id order.
    #[serde(serialize_with = "each_id")]
    #[schemars(with = "Vec<schemas::Id>")]
    ids: &'a Ids,
    /// One place for each id.
    xy: &'a [[f32; 2]],
    /// The points that have a vector in the field and pass the filter.
    matches: u64,
    /// Where the layout was optimised: `cpu` or `wgpu:N`.
    device: &'a str,
}

impl<'a> From<&'a Map> for MapReply<'a> {
    fn from(Map { ids, xy, matches, device }: &'a Map) -> Self {
        Self { ids, xy, matches: *matches, device }
    }
}

pub fn each_id<S: Serializer>(ids: &Ids, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ids.iter())
}
