//! An inverted file: each row has a second code in the list of its nearest centroid, and a query reads only
//! the lists of its best centroids. docs/ivf.md describes it.
//!
//! An [`Ivf`] is immutable, like the views that it goes with. A table's rows are filed in the order of their
//! keys, so those that wait are its last ones, the tail, which every query scans in the table itself.

mod assign;
mod filing;
mod lists;
mod search;
mod train;

use std::sync::Arc;

use truenear_device::{Centroids, DeviceError, Result};

pub(crate) use self::filing::{IndexTask, Indexer};
pub(crate) use self::lists::TableLists;
pub use self::search::Probing;
pub use self::train::{sample_vectors, train};
use crate::spread::MultiDeviceView;
use crate::table::TableView;

/// A tail shorter than this costs less to scan than to file.
const TAIL_ROWS_MAX: u32 = 1024;

/// The lists of one field, on all its devices.
#[derive(Debug, Clone)]
pub struct Ivf {
    centroids: Arc<Centroids>,
    /// At most one for each table.
    serving: Arc<[Arc<TableLists>]>,
    /// Lists that will replace those of their table, once they have caught up.
    coming: Vec<Arc<TableLists>>,
}

fn lists_of<'a>(all: &'a [Arc<TableLists>], view: &TableView) -> Option<&'a Arc<TableLists>> {
    all.iter().find(|lists| lists.belongs_to(view))
}

/// The tables that have rows, on back ends that keep lists.
fn listed_tables(view: &MultiDeviceView) -> impl Iterator<Item = &TableView> {
    view.tables().filter(|table| table.live_rows() > 0 && table.device().keeps_lists())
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
    pub fn follow(&mut self, view: &MultiDeviceView) {
        let followed = |all: &[Arc<TableLists>]| -> Vec<_> {
            listed_tables(view).filter_map(|table| lists_of(all, table)?.follow(table)).collect()
        };
        (self.serving, self.coming) = (followed(&self.serving).into(), followed(&self.coming));
    }

    /// Rows, live or dead, that wait to be filed.
    pub fn waiting_rows(&self, view: &MultiDeviceView) -> u64 {
        let waiting = |table: &TableView| {
            table.rows_from(lists_of(&self.serving, table).map_or(0, |lists| lists.stored.tail_row))
        };
        listed_tables(view).map(|table| u64::from(waiting(table))).sum()
    }

    pub fn device_bytes(&self) -> u64 {
        self.serving.iter().chain(&self.coming).map(|lists| lists.device_bytes()).sum()
    }

    pub fn wants_filing(&self, view: &MultiDeviceView) -> bool {
        listed_tables(view).any(|table| self.wants(table, TAIL_ROWS_MAX))
    }

    fn wants(&self, table: &TableView, tail_rows_max: u32) -> bool {
        lists_of(&self.coming, table).is_some()
            || lists_of(&self.serving, table).is_none_or(|lists| {
                lists.is_wasteful(table) || table.rows_from(lists.stored.tail_row) >= tail_rows_max
            })
    }

    /// Files some rows of the view that it follows, or gives `None` if none is due. `thorough`: any row is. Blocks.
    ///
    /// The result shares its memory, and writes to the free part of it. So only one result of a call on this
    /// or its clones may be used.
    pub fn file(&self, view: &MultiDeviceView, thorough: bool) -> Result<Option<Self>> {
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
    pub fn can_list(view: &MultiDeviceView) -> bool {
        view.tables().all(|table| table.live_rows() == 0 || table.device().keeps_lists())
    }

    fn file_in(&self, table: &TableView) -> Result<Self> {
        let serving = lists_of(&self.serving, table);
        let base = lists_of(&self.coming, table).or(serving.filter(|lists| !lists.is_wasteful(table)));
        let base = base.cloned().unwrap_or_else(|| Arc::new(TableLists::new(&self.centroids, table)));
        let replaced = serving.filter(|lists| !Arc::ptr_eq(&lists.indexer, &base.indexer)).cloned();
        let (serving, coming) = match (filing::file(&base, table), replaced) {
            (Ok(filed), Some(old)) if table.rows_from(filed.stored.tail_row) > 0 => {
                (Some(old), Some(Arc::new(filed)))
            }
            (Ok(filed), _) => (Some(Arc::new(filed)), None),
            // There is no room for both, so searches are exact until the new lists catch up.
            (Err(DeviceError::MemoryFull { .. }), Some(_)) => (None, None),
            (Err(error), _) => return Err(error),
        };
        let with = |all: &[Arc<TableLists>], own| -> Vec<_> {
            all.iter().filter(|lists| !lists.belongs_to(table)).cloned().chain(own).collect()
        };
        let (serving, coming) = (with(&self.serving, serving).into(), with(&self.coming, coming));
        Ok(Self { centroids: self.centroids.clone(), serving, coming })
    }
}
