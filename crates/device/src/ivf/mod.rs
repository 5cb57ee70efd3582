//! An inverted file: each row has a second code in the list of its nearest centroid, and a query reads only
//! the lists of its best centroids. docs/ivf.md describes it.
//!
//! An [`Ivf`] is immutable, like the views that it goes with. A table's rows are filed in the order of their
//! keys, so those that wait are its last ones, the tail, which every query scans in the table itself.

mod assign;
mod cabinets;
mod filing;
mod lists;
mod search;
mod train;

use std::sync::Arc;

use truenear_core::DenseField;

pub(crate) use self::cabinets::Cabinets;
pub(crate) use self::filing::{Cabinet, Chore, Entry, Task};
pub(crate) use self::lists::Lists;
pub use self::search::{Probing, Reach};
pub use self::train::{sample_vectors, train};
use crate::error::{DeviceError, Result};
use crate::{DeviceChoice, SpreadView, TableView};

/// A tail shorter than this costs less to scan than to file.
const TAIL_ROWS_MAX: u32 = 1024;

/// One vector for each list, of unit length or zero under cosine.
#[derive(Debug)]
pub struct Centroids {
    field: DenseField,
    values: Vec<f32>,
}

impl Centroids {
    /// `None` unless `values` are one or more whole rows, and finite.
    pub fn new(field: DenseField, values: Vec<f32>) -> Option<Arc<Self>> {
        let is_whole = !values.is_empty() && values.len().is_multiple_of(field.dimension as usize);
        (is_whole && values.iter().all(|value| value.is_finite())).then(|| Arc::new(Self { field, values }))
    }

    pub fn count(&self) -> u32 {
        (self.values.len() / self.field.dimension as usize) as u32
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub(crate) fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks(self.field.dimension as usize)
    }
}

/// The lists of one field, on all its devices.
#[derive(Debug, Clone)]
pub struct Ivf {
    centroids: Arc<Centroids>,
    /// At most one for each table.
    serving: Arc<[Arc<Lists>]>,
    /// Lists that will replace those of their table, once they have caught up.
    coming: Vec<Arc<Lists>>,
}

fn lists_of<'a>(all: &'a [Arc<Lists>], view: &TableView) -> Option<&'a Arc<Lists>> {
    all.iter().find(|lists| lists.belongs_to(view))
}

/// The tables that have rows, on back ends that keep lists.
fn listed_tables(view: &SpreadView) -> impl Iterator<Item = &TableView> {
    view.tables().filter(|table| table.live_rows() > 0 && keeps_lists(table))
}

fn keeps_lists(table: &TableView) -> bool {
    !matches!(table.device().info().id, DeviceChoice::Wgpu(_))
}

impl Ivf {
    /// No row is filed yet, so searches are exact.
    pub fn new(centroids: Arc<Centroids>) -> Self {
        Self { centroids, serving: Arc::default(), coming: Vec::new() }
    }

    pub fn centroids(&self) -> &Arc<Centroids> {
        &self.centroids
    }

    /// Makes the lists fit a later view. Those that cannot are dropped, and their rows wait to be filed again.
    pub fn follow(&mut self, view: &SpreadView) {
        let followed = |all: &[Arc<Lists>]| -> Vec<_> {
            listed_tables(view).filter_map(|table| lists_of(all, table)?.follow(table)).collect()
        };
        (self.serving, self.coming) = (followed(&self.serving).into(), followed(&self.coming));
    }

    /// Rows, live or dead, that wait to be filed.
    pub fn waiting_rows(&self, view: &SpreadView) -> u64 {
        let waiting = |table: &TableView| {
            table.rows_from(lists_of(&self.serving, table).map_or(0, |lists| lists.tail_row))
        };
        listed_tables(view).map(|table| u64::from(waiting(table))).sum()
    }

    pub fn device_bytes(&self) -> u64 {
        self.serving.iter().chain(&self.coming).map(|lists| lists.device_bytes()).sum()
    }

    pub fn wants_filing(&self, view: &SpreadView) -> bool {
        listed_tables(view).any(|table| self.wants(table, TAIL_ROWS_MAX))
    }

    fn wants(&self, table: &TableView, tail_rows_max: u32) -> bool {
        lists_of(&self.coming, table).is_some()
            || lists_of(&self.serving, table).is_none_or(|lists| {
                lists.is_wasteful(table) || table.rows_from(lists.tail_row) >= tail_rows_max
            })
    }

    /// Files some rows of the view that it follows, or gives `None` if none is due. `thorough`: any row is. Blocks.
    ///
    /// The result shares its memory, and writes to the free part of it. So only one result of a call on this
    /// or its clones may be used.
    pub fn file(&self, view: &SpreadView, thorough: bool) -> Result<Option<Self>> {
        let due = |table: &&TableView| self.wants(table, if thorough { 1 } else { TAIL_ROWS_MAX });
        let mut outcome = Ok(None);
        for table in listed_tables(view).filter(due) {
            outcome = self.file_in(table).map(Some);
            // A full device holds up no other.
            if !matches!(outcome, Err(DeviceError::MemoryFull { .. })) {
                break;
            }
        }
        outcome
    }

    /// Whether all the view's rows are on back ends that keep lists.
    pub fn can_list(view: &SpreadView) -> bool {
        view.tables().all(|table| table.live_rows() == 0 || keeps_lists(table))
    }

    fn file_in(&self, table: &TableView) -> Result<Self> {
        let serving = lists_of(&self.serving, table);
        let base = lists_of(&self.coming, table).or(serving.filter(|lists| !lists.is_wasteful(table)));
        let base = base.cloned().unwrap_or_else(|| Arc::new(Lists::new(&self.centroids, table)));
        let replaced = serving.filter(|lists| !Arc::ptr_eq(&lists.cabinet, &base.cabinet)).cloned();
        let (serving, coming) = match (filing::file(&base, table), replaced) {
            (Ok(filed), Some(old)) if table.rows_from(filed.tail_row) > 0 => {
                (Some(old), Some(Arc::new(filed)))
            }
            (Ok(filed), _) => (Some(Arc::new(filed)), None),
            // There is no room for both, so searches are exact until the new lists catch up.
            (Err(DeviceError::MemoryFull { .. }), Some(_)) => (None, None),
            (Err(error), _) => return Err(error),
        };
        let with = |all: &[Arc<Lists>], own| -> Vec<_> {
            all.iter().filter(|lists| !lists.belongs_to(table)).cloned().chain(own).collect()
        };
        let (serving, coming) = (with(&self.serving, serving).into(), with(&self.coming, coming));
        Ok(Self { centroids: self.centroids.clone(), serving, coming })
    }
}
