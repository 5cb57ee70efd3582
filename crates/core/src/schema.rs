//! What a collection's vectors look like.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The name of the field that the native API calls `vector`.
pub const DEFAULT_FIELD: &str = "";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Cosine,
    Dot,
    L2,
}

/// How each component is stored. Searches are exact over the stored values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    #[default]
    F32,
    F16,
}

impl Storage {
    pub fn component_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DenseField {
    pub dimension: u32,
    pub metric: Metric,
    #[serde(default)]
    pub storage: Storage,
}

impl DenseField {
    pub fn row_bytes(&self) -> usize {
        self.dimension as usize * self.storage.component_bytes()
    }
}

/// A collection's vector fields, by name. A point may have a vector in any of them, or in none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schema {
    pub dense: BTreeMap<String, DenseField>,
}

impl Schema {
    /// A schema with only the default field.
    pub fn single(field: DenseField) -> Self {
        Self { dense: BTreeMap::from([(DEFAULT_FIELD.to_owned(), field)]) }
    }
}
