//! What a collection's vectors look like.

pub mod change;
pub mod name;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::limits::{
    DIMENSION_MAX, FIELD_IDS_MAX, FIELDS_MAX, MULTI_VALUES_MAX, MULTI_VECTORS_MAX, NAME_BYTES_MAX,
};
use crate::{Item, MultiFault, Quoted, RequestError, check_field_name};

/// The name of the field that the native API calls `vector`.
pub const DEFAULT_FIELD: &str = "";

/// The number by which stored data names a field. Dense and sparse fields share one range of ids.
pub type FieldId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Cosine,
    Dot,
    L2,
    Manhattan,
}

impl Metric {
    /// Whether a lower score is better.
    pub fn is_distance(self) -> bool {
        matches!(self, Self::L2 | Self::Manhattan)
    }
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
    /// Whether a point has a multivector here: one or more vectors, which are adjacent rows wherever they are kept.
    /// Its similarity to a query is the sum, over the query's vectors, of each one's best match (MaxSim).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi: bool,
    /// Whether the components of points and queries are first cut to whole numbers from 0 to 255.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uint8: bool,
}

impl DenseField {
    /// A field with one vector for each point.
    pub const fn new(dimension: u32, metric: Metric, storage: Storage) -> Self {
        Self { dimension, metric, storage, multi: false, uint8: false }
    }

    pub const fn into_multi(self) -> Self {
        Self { multi: true, ..self }
    }

    /// The most vectors that a point or a query may have.
    pub fn vectors_max(&self) -> usize {
        if self.multi { MULTI_VECTORS_MAX.min(MULTI_VALUES_MAX / self.dimension.max(1) as usize) } else { 1 }
    }

    pub fn row_bytes(&self) -> usize {
        self.dimension as usize * self.storage.component_bytes()
    }
}

/// A field of sparse vectors, which are scored by their dot product.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SparseField {
    /// Whether a query's terms are weighted by how few of the field's vectors have them.
    #[serde(default)]
    pub idf: bool,
}

/// A collection's vector fields, by name. A point may have a vector in any of them, or in none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schema {
    pub dense: BTreeMap<String, DenseField>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sparse: BTreeMap<String, SparseField>,
    /// The id of every field, in any order and with any gaps, so that the others keep theirs when a field
    /// comes or goes. If it is empty, each field's id is its place in [`Schema::names`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ids: BTreeMap<String, FieldId>,
}

impl Schema {
    /// A schema with only the default field.
    pub fn single(field: DenseField) -> Self {
        Self { dense: BTreeMap::from([(DEFAULT_FIELD.to_owned(), field)]), ..Self::default() }
    }

    /// Checks the definition of a new collection.
    pub fn check(&self) -> Result<(), RequestError> {
        RequestError::check_limit("the number of vector fields", self.names().count(), FIELDS_MAX)?;
        self.names().filter(|&name| name != DEFAULT_FIELD).try_for_each(check_field_name)?;
        if self.sparse.keys().any(|name| self.dense.contains_key(name)) {
            return Err(RequestError::rule("vectors", "gives one name to a dense field and to a sparse one"));
        }
        let ids: BTreeSet<_> = self.names().filter_map(|name| self.id_of(name)).collect();
        if ids.range(..FIELD_IDS_MAX).count() != self.names().count() || self.ids.len() > ids.len() {
            return Err(RequestError::rule("ids", "must give each field an id of its own, below 1024"));
        }
        for (name, field) in &self.dense {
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
            None => Err(self.lacks(collection, name)),
        }
    }

    /// The place in [`Schema::sparse`] of a field that a request names.
    pub fn sparse_field(&self, collection: &str, name: &str) -> Result<usize, RequestError> {
        self.sparse.keys().position(|known| known == name).ok_or_else(|| self.lacks(collection, name))
    }

    /// Refuses a name that is no field of either kind.
    pub fn check_known(&self, collection: &str, name: &str) -> Result<(), RequestError> {
        if self.names().any(|known| known == name) { Ok(()) } else { Err(self.lacks(collection, name)) }
    }

    /// The dense fields, and then the sparse ones.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.dense.keys().chain(self.sparse.keys()).map(String::as_str)
    }

    pub fn id_of(&self, name: &str) -> Option<FieldId> {
        match self.ids.is_empty() {
            true => self.names().position(|known| known == name),
            false => self.ids.get(name).copied(),
        }
    }

    pub fn name_of(&self, id: FieldId) -> Option<&str> {
        match self.ids.is_empty() {
            true => self.names().nth(id),
            false => self.names().find(|&name| self.id_of(name) == Some(id)),
        }
    }

    /// Whether both define the same fields, whatever their ids.
    pub fn has_same_fields(&self, other: &Self) -> bool {
        self.dense == other.dense && self.sparse == other.sparse
    }

    /// The error for a field that is unknown, or is not of the kind wanted.
    fn lacks(&self, collection: &str, name: &str) -> RequestError {
        let collection = collection.to_owned();
        let field = name[..name.floor_char_boundary(2 * NAME_BYTES_MAX)].to_owned();
        if self.dense.contains_key(name) {
            return RequestError::FieldKind { collection, field, is: "a dense field", needed: "sparse" };
        }
        if self.sparse.contains_key(name) {
            return RequestError::FieldKind { collection, field, is: "a sparse field", needed: "dense" };
        }
        let describe = |name: &str| {
            if name == DEFAULT_FIELD { "the default one".to_owned() } else { Quoted(name).to_string() }
        };
        let known: Vec<_> = self.names().map(describe).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        RequestError::UnknownField { collection, field, known }
    }
}

/// A dense field, with the names that its errors give.
#[derive(Debug, Clone, Copy)]
pub struct NamedField<'a> {
    pub collection: &'a str,
    pub name: &'a str,
    /// Its place in [`Schema::dense`], which is never stored.
    pub index: usize,
    pub dense: DenseField,
}

impl NamedField<'_> {
    /// Refuses a multivector with this many vectors, unless the field takes it.
    pub fn check_multi(&self, vectors: usize, item: impl FnOnce() -> Item) -> Result<(), RequestError> {
        let (collection, field) = (self.collection, self.name);
        match self.dense.vectors_max() {
            _ if !self.dense.multi => Err(RequestError::FieldKind {
                collection: collection.to_owned(),
                field: field.to_owned(),
                is: "a dense field",
                needed: "multivector",
            }),
            _ if vectors == 0 => Err(MultiFault::Empty.of(item())),
            limit if vectors > limit => Err(MultiFault::TooLong { vectors, limit }.of(item())),
            _ => Ok(()),
        }
    }

    /// Refuses a multivector field, for work that needs one vector for each point.
    pub fn check_single(&self) -> Result<(), RequestError> {
        if !self.dense.multi {
            return Ok(());
        }
        let (collection, field) = (self.collection.to_owned(), self.name.to_owned());
        Err(RequestError::FieldKind { collection, field, is: "a multivector field", needed: "single-vector" })
    }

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
