//! A field's IVF index, as part of a view.

use std::sync::Arc;
use std::time::Instant;

use truenear_core::{DenseField, IndexInfo, Quoted, Recall};
use truenear_store::{self as store, StoredIndex, TrainingSet};
use truenear_table::{Centroids, Ivf, MultiDeviceView};

use crate::EngineError;

#[derive(Clone)]
pub struct FieldIndex {
    /// `None` if its file is damaged or unreadable. Searches are then exact.
    pub ivf: Option<Ivf>,
    pub recall: Arc<[Recall]>,
    pub trained_on: Option<TrainingSet>,
    /// Why rows could not be added to its lists, and when.
    pub failure: Option<(EngineError, Instant)>,
}

impl FieldIndex {
    /// Its rows are assigned to lists later, in the background.
    pub fn load(log: &store::Collection, collection: &str, name: &str, field: DenseField) -> Option<Self> {
        match log.index(name) {
            Ok(stored) => stored.map(|stored| Self::of(stored, field)),
            Err(error) => {
                tracing::error!(collection = %Quoted(collection), %error, "searching without an index");
                Some(Self {
                    ivf: None,
                    recall: Arc::default(),
                    trained_on: None,
                    failure: Some((error.into(), Instant::now())),
                })
            }
        }
    }

    pub fn of(StoredIndex { centroids, recall, trained_on }: StoredIndex, field: DenseField) -> Self {
        let ivf = Centroids::new(field, centroids).map(Ivf::new);
        Self { ivf, recall: recall.into(), trained_on, failure: None }
    }

    pub fn info(&self, field: &str, table: &MultiDeviceView) -> IndexInfo {
        let ivf = self.ivf.as_ref();
        IndexInfo {
            field: field.to_owned(),
            lists: ivf.map_or(0, |ivf| ivf.centroids().count()),
            recall: self.recall.to_vec(),
            pending_rows: ivf.map_or(table.live_rows().into(), |ivf| ivf.waiting_rows(table)),
            device_bytes: ivf.map_or(0, Ivf::device_bytes),
            error: self.failure.as_ref().map(|(error, _)| (error.code(), error.to_string())),
        }
    }
}
