//! Which members a configuration has: their other names, and the numbers that they take. As in Qdrant, any other
//! member is dropped.

use serde_json::Value;

use super::Object;
use crate::error::{Error, Result};

/// Members of both a definition and a change.
const TUNING: &[&str] = &[
    "vectors",
    "sparse_vectors",
    "hnsw_config",
    "optimizers_config",
    "quantization_config",
    "strict_mode_config",
    "rescoring_strategy",
    "metadata",
];
/// Members that stand at the top of a definition, and under `params` everywhere else.
pub(super) const PARAMS: &[&str] = &[
    "shard_number",
    "sharding_method",
    "replication_factor",
    "write_consistency_factor",
    "on_disk_payload",
    "payload",
    "id_tracker",
];
const VECTOR_TUNING: &[&str] = &["hnsw_config", "quantization_config", "on_disk", "memory"];
const VECTOR_SHAPE: &[&str] = &["size", "distance", "datatype", "multivector_config"];
const SPARSE: &[&str] = &["index", "modifier"];

const ALIASES: [(&str, &str); 6] = [
    ("quantization", "quantization_config"),
    ("optimizer_config", "optimizers_config"),
    ("full_scan_threshold_kb", "full_scan_threshold"),
    ("max_segment_size_kb", "max_segment_size"),
    ("memmap_threshold_kb", "memmap_threshold"),
    ("indexing_threshold_kb", "indexing_threshold"),
];

pub fn clean_definition(body: &mut Object) -> Result<()> {
    if body.get("init_from").is_some_and(|source| !source.is_null()) {
        return Err(Error::unsupported("`init_from`, which Qdrant has removed too"));
    }
    keep(body, &[TUNING, PARAMS, &["wal_config"]]);
    match body.get_mut("vectors") {
        Some(Value::Object(bare)) if !bare.values().all(Value::is_object) => {
            keep(bare, &[VECTOR_SHAPE, VECTOR_TUNING]);
            // With nothing left, it would pass for a collection without vectors.
            bare.get("size").ok_or_else(|| Error::missing("size"))?;
        }
        named => keep_in_each(named, &[VECTOR_SHAPE, VECTOR_TUNING]),
    }
    if body.get("sparse_vectors").is_some_and(|named| named.get("").is_some()) {
        return Err(Error::malformed("`sparse_vectors`", "a sparse vector's name cannot be empty"));
    }
    clean_shared(body)
}

pub fn clean_changes(body: &mut Object) -> Result<()> {
    keep(body, &[TUNING, &["params"]]);
    keep_in_each(body.get_mut("vectors"), &[VECTOR_TUNING]);
    if let Some(Value::Object(params)) = body.get_mut("params") {
        keep(params, &[&PARAMS[2..], &["read_fan_out_factor", "read_fan_out_delay_ms"]]);
    }
    clean_shared(body)
}

fn clean_shared(body: &mut Object) -> Result<()> {
    keep_in_each(body.get_mut("sparse_vectors"), &[SPARSE]);
    for name in ["hnsw_config", "optimizers_config"] {
        body.get_mut(name).and_then(Value::as_object_mut).map(rename);
    }
    body.iter()
        .filter(|(name, _)| *name != "metadata")
        .try_for_each(|(name, value)| check_ranges(name, name, value))
}

fn rename(object: &mut Object) {
    for (alias, name) in ALIASES {
        if let Some(value) = object.remove(alias).filter(|value| !value.is_null()) {
            object.insert(name.to_owned(), value);
        }
    }
}

fn keep(object: &mut Object, known: &[&[&str]]) {
    rename(object);
    object.retain(|name, _| known.iter().any(|names| names.contains(&name.as_str())));
}

fn keep_in_each(named: Option<&mut Value>, known: &[&[&str]]) {
    let each = named.and_then(Value::as_object_mut).into_iter().flat_map(Object::values_mut);
    each.filter_map(Value::as_object_mut).for_each(|params| keep(params, known));
}

/// The least that a member may be, and the most if it has such a bound.
fn range_of(name: &str) -> Option<(f64, Option<f64>)> {
    Some(match name {
        "shard_number"
        | "replication_factor"
        | "write_consistency_factor"
        | "wal_capacity_mb"
        | "wal_retain_closed"
        | "max_segment_size"
        | "max_query_limit"
        | "max_timeout"
        | "read_rate_limit"
        | "write_rate_limit"
        | "max_points_count"
        | "max_vectors"
        | "max_length" => (1.0, None),
        "ef_construct" => (4.0, None),
        "deleted_threshold" => (0.0, Some(1.0)),
        "quantile" => (0.5, Some(1.0)),
        _ => return None,
    })
}

/// The parser has bounded the depth.
fn check_ranges(path: &str, name: &str, value: &Value) -> Result<()> {
    let allowed = match (value.as_f64(), range_of(name)) {
        (Some(number), Some((least, None))) if number < least => format!("{least} or larger"),
        (Some(number), Some((least, Some(most)))) if !(least..=most).contains(&number) => {
            format!("from {least} to {most}")
        }
        _ => {
            let mut members = value.as_object().into_iter().flatten();
            // Only the last two names are kept, so that long ones cost no more than their length.
            return members
                .try_for_each(|(inner, value)| check_ranges(&format!("{name:.64}.{inner}"), inner, value));
        }
    };
    Err(Error::invalid(path, format_args!("value {value} invalid, must be {allowed}")))
}
