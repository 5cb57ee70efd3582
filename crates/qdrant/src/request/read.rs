//! Reads that rank nothing.

use serde::Deserialize;
use truenear_core::PointId;
use truenear_core::limits::IDS_MAX;

use super::{Key, List, OrderBy, ShardKeys, Where, WithPayload, WithVector};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retrieve {
    pub ids: List<PointId, IDS_MAX>,
    pub with_payload: Option<WithPayload>,
    #[serde(alias = "with_vectors")]
    pub with_vector: Option<WithVector>,
    pub shard_key: Option<ShardKeys>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scroll {
    pub offset: Option<PointId>,
    pub limit: Option<u64>,
    pub filter: Option<Where>,
    pub with_payload: Option<WithPayload>,
    #[serde(alias = "with_vectors")]
    pub with_vector: Option<WithVector>,
    pub order_by: Option<OrderBy>,
    pub shard_key: Option<ShardKeys>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Count {
    pub filter: Option<Where>,
    pub exact: Option<bool>,
    pub shard_key: Option<ShardKeys>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facet {
    pub key: Key,
    pub limit: Option<u64>,
    pub filter: Option<Where>,
    pub exact: Option<bool>,
    pub shard_key: Option<ShardKeys>,
}
