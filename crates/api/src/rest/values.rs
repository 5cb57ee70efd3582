//! The values under one payload key: those of many points, or the commonest.

use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use truenear_core::Ids;
use truenear_core::filter::Term;

use super::extract::{InCollection, JsonBody};
use super::json::{self, sized_reply};
use super::{in_collection, native};
use crate::Access::Read;
use crate::filters::{parse_facet, parse_key};
use crate::openapi::{Operation, schemas};
use crate::{Api, ApiError, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let operation = Operation::new("getValues", "Read one payload key of many points");
    native()
        .post(&in_collection("/points/values"), Read, values)
        .doc(operation.takes::<ValuesRequest>().gives::<ValuesReply>())
        .post(&in_collection("/points/facet"), Read, facet)
        .doc(
            Operation::new("facet", "Count the values of a payload key")
                .takes::<FacetRequest>()
                .gives::<FacetReply>(),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ValuesRequest {
    #[schemars(with = "schemas::Ids")]
    ids: Ids,
    /// A key as filters write it, such as `a.b`.
    key: String,
    /// The most distinct strings to return. Numbers and booleans always come.
    strings_max: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct ValuesReply<'a> {
    /// The distinct strings, numbers and booleans, the commonest first.
    values: Vec<&'a RawValue>,
    /// For each id, its place in `values`; -1 if it has no value, and -2 if its string was left out.
    codes: &'a [i32],
}

async fn values(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let ValuesRequest { ids, key, strings_max } = offload(body.len(), || json::parse(&body))?;
    let column = collection.values(ids, parse_key("key", &key)?, strings_max, None).await?;
    let bytes = column.bytes();
    let values: serde_json::Result<_> =
        offload(bytes, || column.values.iter().map(|text| serde_json::from_str(text)).collect());
    Ok(sized_reply(bytes, &ValuesReply { values: values.map_err(|_| ApiError::Bug)?, codes: &column.codes }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FacetRequest<'a> {
    /// A key as filters write it, such as `a.b`.
    key: String,
    #[serde(borrow)]
    #[schemars(with = "Option<schemas::Filter>")]
    filter: Option<&'a RawValue>,
    /// The most values to return; 10 by default.
    limit: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct FacetReply {
    /// The commonest first.
    values: Vec<FacetValue>,
}

#[derive(Serialize, JsonSchema)]
struct FacetValue {
    #[schemars(with = "schemas::Term")]
    value: Term,
    count: u64,
}

async fn facet(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let facet = offload(body.len(), || {
        let FacetRequest { key, filter, limit } = json::parse(&body)?;
        parse_facet(&key, filter.map(RawValue::get), limit)
    })?;
    let counts = collection.facet(facet, None).await?;
    let bytes = counts.iter().map(|(value, _)| 32 + value.text_bytes()).sum();
    let values = counts.into_iter().map(|(value, count)| FacetValue { value, count }).collect();
    Ok(sized_reply(bytes, &FacetReply { values }))
}
