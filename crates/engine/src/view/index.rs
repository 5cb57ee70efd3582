//! A field's IVF index, as part of a view.

use std::sync::Arc;

use truenear_core::{DenseField, IndexInfo, Quoted, Recall};
use truenear_store::{self as store, StoredIndex, TrainingSet};
use truenear_table::{Centroids, MultiDeviceView};

use crate::EngineError;

#[derive(Clone)]
pub struct FieldIndex {
    /// `None` if its file is damaged or unreadable. Searches are then exact.
    pub centroids: Option<Arc<Centroids>>,
    pub recall: Arc<[Recall]>,
    pub trained_on: Option<TrainingSet>,
    /// Why its file could not be read, or rows could not be sealed in its cells.
    pub failure: Option<EngineError>,
}

impl FieldIndex {
    /// Its rows are sealed later, in the background.
    pub fn load(log: &store::Collection, collection: &str, name: &str, field: DenseField) -> Option<Self> {
        match log.index(name) {
            Ok(stored) => stored.map(|stored| Self::of(stored, field)),
            Err(error) => {
                tracing::error!(collection = %Quoted(collection), %error, "searching without an index");
                Some(Self {
                    centroids: None,
                    recall: Arc::default(),
                    trained_on: None,
                    failure: Some(error.into()),
                })
            }
        }
    }

    pub fn of(StoredIndex { centroids, recall, trained_on }: StoredIndex, field: DenseField) -> Self {
        Self { centroids: Centroids::new(field, centroids), recall: recall.into(), trained_on, failure: None }
    }

    pub fn info(&self, field: &str, table: &MultiDeviceView) -> IndexInfo {
        let own = self.centroids.as_ref().map(Arc::as_ptr);
        let is_followed = own.is_some() && own == table.partition().map(|it| Arc::as_ptr(&it.centroids));
        IndexInfo {
            field: field.to_owned(),
            lists: self.centroids.as_ref().map_or(0, |centroids| centroids.count()),
            recall: self.recall.to_vec(),
            pending_rows: if is_followed { table.pending_rows() } else { table.sealable_rows() },
            device_bytes: if is_followed { table.cell_bytes() } else { 0 },
            error: self.failure.as_ref().map(|error| (error.code(), error.to_string())),
        }
    }
}
