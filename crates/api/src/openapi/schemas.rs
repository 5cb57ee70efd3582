//! Schemas for the types of `truenear-core`, and for those that parse or print themselves by hand.
#![allow(dead_code, reason = "these types are described, and never made")]

use std::borrow::Cow;
use std::fmt::Display;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, IntoDeserializer};
use truenear_core as core;
use truenear_core::limits::{DIMENSION_MAX, ID_BYTES_MAX, IDS_MAX, MULTI_VECTORS_MAX, NAME_BYTES_MAX};

pub use super::filter::{Expression, Filter};

macro_rules! schemas {
    ($($name:ident = $schema:expr;)*) => {$(
        pub struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

schemas! {
    Document = json_schema!({"type": "object"});
    Payload = json_schema!({"type": "object", "description": "Any JSON object. Its numbers keep every digit."});
    Name = json_schema!({
        "type": "string",
        "minLength": 1,
        "maxLength": NAME_BYTES_MAX,
        "description": "A collection or an alias. Its length is in bytes; it has no `/` or control character.",
        "examples": ["docs"],
    });
    JobId = json_schema!({"type": "string", "minLength": 1, "description": "From the reply that started it."});
    Id = json_schema!({"anyOf": [
        {"type": "integer", "format": "uint64", "minimum": 0, "maximum": u64::MAX},
        {"type": "string", "minLength": 1, "maxLength": ID_BYTES_MAX},
    ]});
    Vector = json_schema!({"type": "array", "items": {"type": "number", "format": "float"}});
    Dense = json_schema!({
        "description": "A vector, or for a multivector field an array of vectors.",
        "anyOf": [
            {"type": "array", "items": {"type": "number", "format": "float"}},
            {"type": "array", "items": {"type": "array", "items": {"type": "number", "format": "float"}}, "maxItems": MULTI_VECTORS_MAX},
        ],
    });
    Dimension = json_schema!({"type": "integer", "minimum": 1, "maximum": DIMENSION_MAX});
    Metric = variants::<core::Metric>();
    Storage = variants::<core::Storage>();
    WriteMode = variants::<core::WriteMode>();
    PoolMode = variants::<core::PoolMode>();
    Missing = variants::<core::Missing>();
    Strategy = variants::<core::Strategy>();
    Fusion = variants::<crate::ranking::Fusion>();
    IndexKind = variants::<truenear_engine::IndexKind>();
    TextOptions = json_schema!({
        "type": "object",
        "description": "How text becomes words.",
        "properties": {
            "tokenizer": variants::<truenear_engine::text::Tokenizer>(),
            "lowercase": {"type": "boolean"},
            "ascii_folding": {"type": "boolean"},
            "min_token_len": {"type": "integer"},
            "max_token_len": {"type": "integer"},
            "stopwords": {"type": ["string", "object"], "description": "A language, or `languages` and `custom` words."},
            "stemmer": {"type": ["string", "object"], "description": "A language."},
        },
    });
    Term = json_schema!({"type": ["string", "integer", "boolean"]});
}

pub type Ids = truenear_guard::rest::lists::Capped<Id, IDS_MAX>;

/// A vector field to create.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct FieldDefinition {
    dimension: Dimension,
    metric: Metric,
    #[schemars(default, with = "Storage")]
    storage: Unset,
    /// Each point has a multivector here, and is scored by the sum of each query vector's best match.
    #[schemars(default)]
    multi: bool,
}

/// A vector field.
#[derive(JsonSchema)]
pub struct Field {
    dimension: Dimension,
    metric: Metric,
    storage: Storage,
    /// Only in a multivector field.
    #[schemars(skip_serializing_if = "Option::is_none")]
    multi: Option<bool>,
}

/// A field of sparse vectors, which are scored by their dot product.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct SparseField {
    /// Weighs each term of a query by how few vectors have it, as BM25 needs.
    #[schemars(default)]
    idf: bool,
}

/// Stored vectors to combine into one.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Bag {
    ids: Ids,
    /// One for each id.
    weights: Option<Vector>,
    #[schemars(default, with = "PoolMode")]
    mode: Unset,
    #[schemars(default, with = "Missing")]
    missing: Unset,
}

/// Stands for a member that may be left out, but may not be null.
#[derive(Default)]
struct Unset;

fn one_of<'a>(names: impl Iterator<Item = &'a str>) -> Schema {
    json_schema!({"type": "string", "enum": names.collect::<Vec<_>>()})
}

/// An enum lists its variants when it refuses a name, so this cannot fall behind it.
fn variants<T: DeserializeOwned>() -> Schema {
    let refusal: Option<Variants> = T::deserialize("".into_deserializer()).err();
    one_of(refusal.into_iter().flat_map(|Variants(names)| names).copied())
}

#[derive(Debug, thiserror::Error)]
#[error("expected one of {0:?}")]
struct Variants(&'static [&'static str]);

impl de::Error for Variants {
    fn custom<T: Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}
