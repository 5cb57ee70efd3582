//! Reads that rank nothing.

use serde::Deserialize;
use truenear_core::PointId;
use truenear_core::limits::IDS_MAX;

use super::{Id, Key, List, OrderBy, Refused, Where, WithPayload, WithVector};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retrieve {
    pub ids: List<Id, IDS_MAX>,
    pub with_payload: Option<WithPayload>,
    #[serde(alias = "with_vectors")]
    pub with_vector: Option<WithVector>,
    #[serde(rename = "shard_key")]
    pub _shard_key: Option<Refused>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scroll {
    /// Not an [`Id`], since a page may end at a string id that was written natively.
    pub offset: Option<PointId>,
    pub limit: Option<u64>,
    pub filter: Option<Where>,
    pub with_payload: Option<WithPayload>,
    #[serde(alias = "with_vectors")]
    pub with_vector: Option<WithVector>,
    pub order_by: Option<OrderBy>,
    #[serde(rename = "shard_key")]
    pub _shard_key: Option<Refused>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Count {
    pub filter: Option<Where>,
    #[serde(rename = "exact")]
    pub _exact: Option<bool>,
    #[serde(rename = "shard_key")]
    pub _shard_key: Option<Refused>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facet {
    pub key: Key,
    pub limit: Option<u64>,
    pub filter: Option<Where>,
    #[serde(rename = "exact")]
    pub _exact: Option<bool>,
    #[serde(rename = "shard_key")]
    pub _shard_key: Option<Refused>,
}
