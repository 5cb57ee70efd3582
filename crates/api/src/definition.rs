//! A collection's definition as both transports write it: a default field beside named ones.

use truenear_core::{
    DEFAULT_FIELD, DenseField, FieldChange, Metric, Schema, SparseField, Storage, VectorField,
    check_field_name,
};
use truenear_engine::{CollectionInfo, Quota, Sharding};

use crate::{Api, ApiError, Result};

pub(crate) struct Definition {
    pub dimension: Option<u32>,
    pub metric: Option<Metric>,
    pub storage: Option<Storage>,
    pub multi: bool,
    pub fields: Option<Vec<(String, DenseField)>>,
    pub sparse: Vec<(String, SparseField)>,
}

impl Definition {
    pub fn into_schema(self) -> Result<Schema> {
        let default = match (self.dimension, self.metric, self.storage) {
            (Some(dimension), Some(metric), storage) => Some((
                DEFAULT_FIELD.to_owned(),
                DenseField {
                    multi: self.multi,
                    ..DenseField::new(dimension, metric, storage.unwrap_or_default())
                },
            )),
            (None, None, None) if !self.multi && (self.fields.is_some() || !self.sparse.is_empty()) => None,
            (Some(_), None, _) => return Err(metric_needed()),
            (None, ..) => {
                return Err(ApiError::rule(
                    "dimension",
                    "is needed, unless `fields` or `sparse` stands alone",
                ));
            }
        };
        let mut schema = Schema::default();
        for (name, field) in default.into_iter().chain(self.fields.into_iter().flatten()) {
            if field.uint8 {
                return Err(ApiError::rule("uint8", "is only for Qdrant's protocol"));
            }
            if schema.dense.insert(name, field).is_some() {
                return Err(ApiError::rule("fields", "defines one field twice"));
            }
        }
        for (name, field) in self.sparse {
            check_field_name(&name)?;
            if schema.sparse.insert(name, field).is_some() {
                return Err(ApiError::rule("sparse", "defines one field twice"));
            }
        }
        Ok(schema)
    }
}

pub(crate) fn metric_needed() -> ApiError {
    ApiError::rule("metric", "is needed: cosine, dot, l2 or manhattan")
}

/// The default field, and the others by name.
pub(crate) fn split_fields(
    mut schema: Schema,
) -> (Option<DenseField>, impl Iterator<Item = (String, DenseField)>) {
    // Only Qdrant's protocol has this option.
    schema.dense.values_mut().for_each(|field| field.uint8 = false);
    (schema.dense.remove(DEFAULT_FIELD), schema.dense.into_iter())
}

impl Api {
    /// Changes one field, and describes the collection. A removal may be what lets an unloaded one fit.
    pub(crate) async fn change_field(
        &self,
        name: &str,
        field: &str,
        change: FieldChange,
    ) -> Result<CollectionInfo> {
        let collection = match change {
            FieldChange::Remove => self.engine().collection_or_unloaded(name)?,
            _ => self.engine().collection(name)?,
        };
        if let FieldChange::Add(VectorField::Sparse(_)) = change {
            check_field_name(field)?;
        }
        collection.change_field(field, change).await?;
        Ok(collection.info())
    }

    /// Changes the settings that are given, and describes the collection.
    pub(crate) async fn update_collection(
        &self,
        name: &str,
        recall: Option<f32>,
        quota: Quota,
        sharding: Sharding,
    ) -> Result<CollectionInfo> {
        self.engine().check_manage(name)?;
        let collection = self.engine().collection(name)?;
        if sharding != Sharding::default() {
            collection.change_sharding(sharding).await?;
        }
        if let Some(recall) = recall {
            collection.set_recall(recall).await?;
        }
        if quota != Quota::default() {
            collection.change_quota(quota).await?;
        }
        Ok(collection.info())
    }
}
