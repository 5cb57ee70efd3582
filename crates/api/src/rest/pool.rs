//! Pooled lookups.

use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use truenear_core::limits::BAGS_MAX;
use truenear_core::{Bag, Pool};

use super::extract::{InCollection, JsonBody};
use super::json::{self, sized_reply};
use super::lists::{Capped, Lazy, Object};
use super::point_replies::Components;
use super::{in_collection, native};
use crate::Access::Read;
use crate::openapi::{Operation, schemas};
use crate::{Api, Result, Routes, offload};

pub fn routes() -> Routes<Api> {
    let operation = Operation::new("pool", "Combine stored vectors").takes::<PoolRequest>();
    native()
        .post(&in_collection("/pool"), Read, pool)
        .doc(operation.gives::<PoolReply<Vec<schemas::Vector>>>())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PoolRequest {
    #[schemars(with = "Capped<schemas::Bag, BAGS_MAX>")]
    bags: Capped<Object<Bag>, BAGS_MAX>,
    field: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct PoolReply<V> {
    vectors: V,
}

async fn pool(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let pool = offload(body.len(), || -> Result<_> {
        let PoolRequest { bags, field } = json::parse(&body)?;
        let bags: Vec<_> = bags.checked("the number of bags")?.into_iter().map(|Object(bag)| bag).collect();
        Ok(Pool::from_bags(field.unwrap_or_default(), bags)?)
    })?;
    let pooled = collection.pool(pool, None).await?;
    let bytes = 3 * (pooled.matrix.bytes().len() + pooled.rows.len());
    Ok(sized_reply(bytes, &PoolReply { vectors: Lazy(|| pooled.bags().map(Components)) }))
}
