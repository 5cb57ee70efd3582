//! Declared payload indexes. The engine needs none, so one is only checked and remembered.

use qdrant_client::qdrant as pb;
use serde_json::{Value, json};

use super::JsonForm;
use crate::error::{Error, Result};

/// From a `field_schema`, which is a type's name or an object, to its entry in `payload_schema`.
pub fn read_index(schema: Value) -> Result<Value> {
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
    match typed.data_type() {
        pb::PayloadSchemaType::UnknownType => Err(Error::missing("type")),
        pb::PayloadSchemaType::Text => check_words(&entry["params"]).map(|()| entry),
        _ => Ok(entry),
    }
}

/// Text is always matched by whole words in lower case, so an index may not ask for anything else.
fn check_words(params: &Value) -> Result<()> {
    let harmless = [
        ("tokenizer", json!("word")),
        ("lowercase", json!(true)),
        ("ascii_folding", json!(false)),
        ("min_token_len", json!(1)),
        ("max_token_len", Value::Null),
        ("stopwords", Value::Null),
        ("stemmer", json!({"type": "none"})),
    ];
    match harmless.iter().find(|(name, value)| params.get(name).is_some_and(|given| given != value)) {
        Some((name, _)) => Err(Error::unsupported(format!(
            "this `{name}` in a text index; text is matched by whole words, in lower case"
        ))),
        None => Ok(()),
    }
}
