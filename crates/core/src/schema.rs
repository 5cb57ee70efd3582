//! What a collection's vectors look like.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::limits::{DIMENSION_MAX, FIELDS_MAX, NAME_BYTES_MAX};
use crate::{Item, Quoted, RequestError, check_name};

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

    /// Checks the definition of a new collection.
    pub fn check(&self) -> Result<(), RequestError> {
        RequestError::check_limit("the number of vector fields", self.dense.len(), FIELDS_MAX)?;
        for (name, field) in &self.dense {
            if name != DEFAULT_FIELD {
                check_name("field", name)?;
            }
            if !(1..=DIMENSION_MAX).contains(&field.dimension) {
                return Err(RequestError::Dimension { field: name.clone(), dimension: field.dimension });
            }
        }
        Ok(())
    }

    /// Looks up a field that a request names. `collection` is the schema's owner, for errors.
    pub fn field<'a>(&'a self, collection: &'a str, name: &str) -> Result<NamedField<'a>, RequestError> {
        match self.dense.iter().enumerate().find(|(_, (known, _))| *known == name) {
            Some((index, (name, &dense))) => Ok(NamedField { collection, name, index, dense }),
            None => {
                let known: Vec<_> = self.dense.keys().map(|name| Quoted(name).to_string()).collect();
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                let field = name[..name.floor_char_boundary(2 * NAME_BYTES_MAX)].to_owned();
                Err(RequestError::UnknownField { collection: collection.to_owned(), field, known })
            }
        }
    }
}

/// A dense field, with the names that its errors give.
#[derive(Debug, Clone, Copy)]
pub struct NamedField<'a> {
    pub collection: &'a str,
    pub name: &'a str,
    /// Its place in [`Schema::dense`].
    pub index: usize,
    pub dense: DenseField,
}

impl NamedField<'_> {
    pub fn check_dimension(&self, actual: usize, item: impl FnOnce() -> Item) -> Result<(), RequestError> {
        if actual == self.dense.dimension as usize {
            return Ok(());
        }
        Err(RequestError::DimensionMismatch {
            item: item(),
            collection: self.collection.to_owned(),
            field: self.name.to_owned(),
            expected: self.dense.dimension,
            actual,
        })
    }
}
