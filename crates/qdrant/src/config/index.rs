//! Declared payload indexes.

use qdrant_client::qdrant as pb;
use serde_json::{Value, json};
use truenear_engine::{PayloadIndex, index_of_entry};

use super::JsonForm;
use crate::error::{Error, Result};

/// From a `field_schema`, which is a type's name or an object, to the index and its entry in `payload_schema`.
pub fn read_index(schema: Value) -> Result<(PayloadIndex, Value)> {
    super::definition::check_echoable(&schema, 0)?;
    let entry = match schema {
        Value::Null => return Err(Error::missing("field_schema")),
        Value::Object(mut params) => {
            params.retain(|_, value| !value.is_null());
            json!({"data_type": params.get("type"), "params": params})
        }
        name => json!({"data_type": name}),
    };
    let typed = pb::PayloadSchemaInfo::from_json(&entry)
        .map_err(|problem| Error::malformed("`field_schema`", problem))?;
    if entry["params"]["lookup"] == false && entry["params"]["range"] == false {
        return Err(Error::invalid("lookup", "the 'lookup' and 'range' capabilities can't be both disabled"));
    }
    if typed.data_type() == pb::PayloadSchemaType::UnknownType {
        return Err(Error::missing("type"));
    }
    Ok((index_of_entry(&entry).map_err(|problem| Error::malformed("`field_schema`", problem))?, entry))
}
