//! What is remembered for a collection only so that it can be echoed.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use truenear_core::{DEFAULT_FIELD, Metric, Schema, Storage};
use truenear_engine::{Collection, Layout, Sharding};

use super::Object;
use crate::error::{Error, Result};

const CREATED_AT: &str = "created_at";

/// The members of `params` that count copies or shards, each with its true value.
fn topology(layout: Option<&Layout>) -> [(&'static str, u64); 4] {
    [
        ("shard_number", layout.map_or(1, |layout| layout.nodes.len() as u64)),
        ("replication_factor", layout.map_or(1, |layout| layout.replicas.into())),
        ("write_consistency_factor", 1),
        ("read_fan_out_factor", 0),
    ]
}

/// Stored as JSON, in the collection's settings.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether the vectors were declared by name, which shows even if the only name is the empty one.
    pub named: bool,
    /// What was given, laid out as the `config` of a description, with `params.vectors` always by name.
    config: Object,
    metadata: Object,
    /// The entries of `payload_schema`, without their counts. The engine edits and reads them.
    pub indexes: Object,
    /// The default recall, which only the native API sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    recall: Option<f64>,
    /// The collection's own limits, which only the native API sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<Value>,
    /// Where its shards are, which the engine edits and reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    shards: Option<Value>,
    /// Its shard keys, if it can have any, which the engine edits and reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    shard_keys: Option<Value>,
}

impl Settings {
    /// For a collection that is being created now.
    pub fn new(has_shard_keys: bool) -> Self {
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let config = Object::from_iter([(CREATED_AT.to_owned(), now.into())]);
        Self { config, shard_keys: has_shard_keys.then(|| json!([])), ..Self::default() }
    }

    /// Only a collection that was created through this protocol has the time.
    pub fn created_at(&self) -> Option<Value> {
        self.config.get(CREATED_AT).cloned()
    }

    /// A collection that was made natively has the defaults. What is not understood is refused, so that no edit drops it.
    pub fn parse(text: &str) -> Result<Self> {
        let text = if text.is_empty() { "{}" } else { text };
        serde_json::from_str(text)
            .map_err(|error| Error::unsupported(format!("this collection's stored settings: {error}")))
    }

    pub fn of(collection: &Collection) -> Result<Self> {
        Self::parse(&collection.settings()?)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("JSON serialises")
    }

    /// Takes the checked body of an update.
    pub fn change(&mut self, changes: Object) {
        for (name, value) in changes {
            let change = match (name.as_str(), value) {
                ("metadata", Value::Object(metadata)) => {
                    self.metadata.extend(metadata);
                    self.metadata.retain(|_, value| !value.is_null());
                    continue;
                }
                ("vectors" | "sparse_vectors", value) => json!({"params": {name: value}}),
                ("optimizers_config", value) => json!({"optimizer_config": value}),
                (_, value) => json!({name: value}),
            };
            if let Value::Object(change) = change {
                overlay(&mut self.config, change);
            }
        }
    }

    /// Forgets what was given for a vector.
    pub fn forget_vector(&mut self, name: &str) {
        for member in ["vectors", "sparse_vectors"] {
            let named =
                self.config.get_mut("params").and_then(|params| params.get_mut(member)?.as_object_mut());
            named.into_iter().for_each(|named| drop(named.remove(name)));
        }
    }

    /// What was given, less all that is said of fields which have been removed or changed since.
    fn echo(&self, schema: &Schema) -> Object {
        let (mut config, actual) = (self.config.clone(), defaults(schema));
        for member in ["vectors", "sparse_vectors"] {
            let named = config.get_mut("params").and_then(|params| params.get_mut(member)?.as_object_mut());
            let Some(named) = named else { continue };
            named.retain(|name, given| {
                let Some(actual) = actual["params"][member].get(name) else { return false };
                if given["modifier"].is_string() {
                    given["modifier"] = actual.get("modifier").cloned().unwrap_or("none".into());
                }
                let narrow_type = |it: &Value| {
                    it["datatype"].as_str().filter(|it| ["float16", "uint8"].contains(it)).map(str::to_owned)
                };
                given["size"].is_null()
                    || (["size", "distance"].iter().all(|it| given[it] == actual[it])
                        && given["multivector_config"].is_null() == actual["multivector_config"].is_null()
                        && narrow_type(given) == narrow_type(actual))
            });
        }
        config
    }

    /// What a definition asks of a cluster. With one shard, every node holds the collection.
    pub fn sharding(&self) -> Sharding {
        let number =
            |name| Some(self.config.get("params")?.get(name)?.as_u64()?.try_into().unwrap_or(u32::MAX));
        match number("shard_number") {
            Some(shards @ 2..) => Sharding { shards: Some(shards), replicas: number("replication_factor") },
            _ => Sharding::default(),
        }
    }

    /// A sentence for each number of copies or shards, and each limit, that was asked for and is not so.
    pub fn warnings(&self, layout: Option<&Layout>) -> Vec<String> {
        let warning = |&(name, actual): &(&str, u64)| {
            let asked = self.config.get("params")?.get(name).filter(|&asked| *asked != actual)?;
            let reason = match layout {
                Some(_) => "only a definition and the native API set a collection's shards and copies",
                None => "this server keeps one copy, in one shard",
            };
            Some(format!("`{name}` is {actual}, not the {asked} that was asked for: {reason}"))
        };
        let memory =
            self.config.get("strict_mode_config").and_then(|it| it.get("max_resident_memory_percent"));
        let memory = memory
            .map(|_| "`max_resident_memory_percent` has no effect: the server's budgets bound its memory");
        topology(layout).iter().filter_map(warning).chain(memory.map(str::to_owned)).collect()
    }

    /// The `config` of a description: Qdrant's defaults and the schema, under whatever was given, with the true numbers
    /// of copies and shards.
    pub fn config(&self, schema: &Schema, layout: Option<&Layout>) -> Object {
        let mut config = defaults(schema);
        overlay(&mut config, self.echo(schema));
        for (name, actual) in topology(layout) {
            if let Some(number) = config["params"].get_mut(name) {
                *number = actual.into();
            }
        }
        // Only a change may say "auto"; a description leaves the number out.
        if config["optimizer_config"]["max_optimization_threads"] == "auto" {
            config["optimizer_config"]["max_optimization_threads"] = Value::Null;
        }
        if !self.named && schema.dense.keys().eq([DEFAULT_FIELD]) {
            config["params"]["vectors"] = config["params"]["vectors"][DEFAULT_FIELD].take();
        }
        config.remove(CREATED_AT);
        if let Some(Value::Object(strict)) = config.get_mut("strict_mode_config") {
            strict.entry("enabled").or_insert(false.into());
        }
        config.entry("quantization_config").or_insert(Value::Null);
        if !self.metadata.is_empty() {
            config.insert("metadata".to_owned(), self.metadata.clone().into());
        }
        config
    }
}

/// Merges objects at every depth, and passes over nulls. A quantization replaces the one before it.
fn overlay(target: &mut Object, changes: Object) {
    for (name, value) in changes {
        if name == "quantization_config" && (value == "Disabled" || is_quantization(&value)) {
            target.remove(&name);
        }
        match value {
            Value::Null => {}
            Value::String(text) if name == "quantization_config" && text == "Disabled" => {}
            Value::Object(inner) => {
                let mut merged = match target.remove(&name) {
                    Some(Value::Object(old)) => old,
                    _ => Object::new(),
                };
                overlay(&mut merged, inner);
                target.insert(name, merged.into());
            }
            value => drop(target.insert(name, value)),
        }
    }
}

/// A vector may have any name, so the member's name alone does not tell.
fn is_quantization(value: &Value) -> bool {
    ["scalar", "product", "binary", "turbo"].iter().any(|kind| value.get(kind).is_some())
}

fn defaults(schema: &Schema) -> Object {
    let dense = schema.dense.iter().map(|(name, field)| {
        let distance = match field.metric {
            Metric::Cosine => "Cosine",
            Metric::L2 => "Euclid",
            Metric::Dot => "Dot",
            Metric::Manhattan => "Manhattan",
        };
        let mut params = json!({"size": field.dimension, "distance": distance});
        if field.uint8 || field.storage == Storage::F16 {
            params["datatype"] = if field.uint8 { "uint8" } else { "float16" }.into();
        }
        if field.multi {
            params["multivector_config"] = json!({"comparator": "max_sim"});
        }
        (name.clone(), params)
    });
    let sparse = schema
        .sparse
        .iter()
        .map(|(name, field)| (name.clone(), if field.idf { json!({"modifier": "idf"}) } else { json!({}) }));
    let mut params = json!({
        "vectors": Value::from_iter(dense), "shard_number": 1, "replication_factor": 1,
        "write_consistency_factor": 1, "on_disk_payload": true,
    });
    if !schema.sparse.is_empty() {
        params["sparse_vectors"] = Value::from_iter(sparse);
    }
    let hnsw = json!({
        "m": 16, "ef_construct": 100, "full_scan_threshold": 10_000, "max_indexing_threads": 0, "on_disk": false,
    });
    let optimizer = json!({
        "deleted_threshold": 0.2, "vacuum_min_vector_number": 1000, "default_segment_number": 0,
        "max_segment_size": null, "memmap_threshold": null, "indexing_threshold": 10_000,
        "flush_interval_sec": 5, "max_optimization_threads": null,
    });
    let wal = json!({"wal_capacity_mb": 32, "wal_segments_ahead": 0, "wal_retain_closed": 1});
    let members =
        [("params", params), ("hnsw_config", hnsw), ("optimizer_config", optimizer), ("wal_config", wal)];
    members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_are_not_understood_are_refused_by_name() {
        assert!(!Settings::parse("").unwrap().named);
        assert!(Settings::parse(r#"{"named":true}"#).unwrap().named);
        assert!(Settings::parse(r#"{"named":true,"later":1}"#).unwrap_err().to_string().contains("later"));
    }
}
