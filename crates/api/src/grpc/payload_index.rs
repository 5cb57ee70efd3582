//! The messages of declared payload indexes.

use serde_json::json;
use truenear_engine::{Collection, PayloadIndex};
use truenear_proto::v1 as pb;

use super::columns::given;
use crate::payload_index::{read_index, text_options};
use crate::{ApiError, Result};

/// Its key, and the index.
pub fn read_payload_index(index: Option<pb::PayloadIndex>) -> Result<(String, PayloadIndex)> {
    let pb::PayloadIndex { key, kind, is_tenant, text } =
        index.ok_or_else(|| ApiError::rule("index", "is needed"))?;
    let kind = serde_json::from_value(kind.into()).map_err(|error| ApiError::malformed("`kind`", error))?;
    Ok((key, read_index(kind, is_tenant, given(&text))?))
}

pub fn write_payload_indexes(collection: &Collection) -> Result<pb::PayloadIndexes> {
    let indexes = collection.payload_indexes()?.into_iter().map(|(key, index)| pb::PayloadIndex {
        key,
        kind: json!(index.kind).as_str().unwrap_or_default().to_owned(),
        is_tenant: index.is_tenant,
        text: text_options(&index).map(|options| json!(options).to_string()).unwrap_or_default(),
    });
    Ok(pb::PayloadIndexes { indexes: indexes.collect() })
}
