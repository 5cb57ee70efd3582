//! Adding, removing and changing one field of a collection that exists.

use serde::{Deserialize, Serialize};

use crate::{DenseField, FieldId, RequestError, Schema, SparseField};

/// A vector field of either kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VectorField {
    Dense(DenseField),
    Sparse(SparseField),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldChange {
    /// No point has a vector in the new field.
    Add(VectorField),
    /// Every point loses its vector in the field, and keeps its version.
    Remove,
    /// Sets [`SparseField::idf`], which changes only how queries are scored.
    SetIdf(bool),
}

impl Schema {
    pub fn get(&self, name: &str) -> Option<VectorField> {
        let sparse = || self.sparse.get(name).copied().map(VectorField::Sparse);
        self.dense.get(name).copied().map(VectorField::Dense).or_else(sparse)
    }

    /// The schema after a change to the field `name`. It equals this one if the change has been made already.
    ///
    /// Every other field keeps its id. A new one takes the lowest that no field has and that `is_free` passes.
    pub fn changed(
        &self,
        collection: &str,
        (name, change): (&str, FieldChange),
        is_free: impl Fn(FieldId) -> bool,
    ) -> Result<Self, RequestError> {
        let ids = self.names().filter_map(|name| Some((name.to_owned(), self.id_of(name)?))).collect();
        let mut next = Self { ids, ..self.clone() };
        match (change, self.get(name)) {
            (FieldChange::Add(new), Some(old)) if new == old => {}
            (FieldChange::Add(_), Some(_)) => {
                let (collection, field) = (collection.to_owned(), name.to_owned());
                return Err(RequestError::FieldExists { collection, field });
            }
            (FieldChange::Add(new), None) => {
                let id = (0..).find(|&id| self.name_of(id).is_none() && is_free(id));
                next.ids.extend(id.map(|id| (name.to_owned(), id)));
                match new {
                    VectorField::Dense(field) => drop(next.dense.insert(name.to_owned(), field)),
                    VectorField::Sparse(field) => drop(next.sparse.insert(name.to_owned(), field)),
                }
            }
            (FieldChange::Remove, _) => {
                next.dense.remove(name);
                next.sparse.remove(name);
                next.ids.remove(name);
            }
            (FieldChange::SetIdf(idf), _) => {
                self.sparse_field(collection, name)?;
                next.sparse.insert(name.to_owned(), SparseField { idf });
            }
        }
        if next.has_same_fields(self) { Ok(self.clone()) } else { next.check().map(|()| next) }
    }
}
