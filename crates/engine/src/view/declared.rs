//! Declared payload indexes, as they are kept in the member `indexes` of a collection's settings.
//!
//! By key, each entry has the form that Qdrant describes an index in: `{"data_type":…,"params":{…}}`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use truenear_payload::{Declared, IndexKind, PayloadIndex};
use truenear_text::TextOptions;

use super::rules::SHARD_KEY_MEMBER;

#[derive(Deserialize)]
struct Entry {
    data_type: IndexKind,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
struct Params {
    #[serde(default)]
    is_tenant: bool,
    #[serde(flatten)]
    text: TextOptions,
}

/// Reads an entry, less the options that change nothing here.
pub fn index_of_entry(entry: &Value) -> serde_json::Result<PayloadIndex> {
    let Entry { data_type: kind, params: Params { is_tenant, text } } = Entry::deserialize(entry)?;
    Ok(PayloadIndex {
        kind,
        is_tenant,
        text: if kind == IndexKind::Text { text } else { TextOptions::default() },
    })
}

pub fn entry_of_index(index: &PayloadIndex) -> Value {
    let mut params = match index.kind {
        IndexKind::Text => json!(index.text),
        _ if index.is_tenant => json!({}),
        _ => return json!({"data_type": index.kind}),
    };
    params["type"] = json!(index.kind);
    if index.is_tenant {
        params["is_tenant"] = true.into();
    }
    json!({"data_type": index.kind, "params": params})
}

/// Settings that are not a JSON object declare nothing.
pub fn declared_in(settings: &str) -> Declared {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Settings {
        indexes: BTreeMap<String, Value>,
        shard_keys: Option<IgnoredAny>,
    }
    let Settings { indexes, shard_keys } = serde_json::from_str(settings).unwrap_or_default();
    let mut indexes: BTreeMap<_, _> =
        indexes.into_iter().filter_map(|(key, it)| Some((key, index_of_entry(&it).ok()?))).collect();
    // Shard keys group the rows, unless a declared key does.
    if shard_keys.is_some() && !indexes.values().any(|index| index.is_tenant) {
        indexes.insert(
            SHARD_KEY_MEMBER.to_owned(),
            PayloadIndex { is_tenant: true, ..IndexKind::Keyword.into() },
        );
    }
    Declared::new(indexes)
}
