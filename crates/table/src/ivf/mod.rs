//! An inverted file: each row has a second code in the list of its nearest centroid, and a query reads only
//! the lists of its best centroids. docs/internals/ivf.md describes it.
//!
//! An [`Ivf`] is immutable, like the views that it goes with. A table's rows join the lists in the order of their
//! keys, so those that wait are its last ones, the tail, which every query scans in the table itself.

mod append;
mod assign;
mod lists;
mod search;
mod train;

use std::sync::Arc;

use truenear_device::{Centroids, DeviceError, Result};

use self::append::Indexer;
use self::lists::TableLists;
pub use self::train::{sample_vectors, train};
use crate::multi_device::MultiDeviceView;
use crate::table::TableView;

/// A tail shorter than this costs less to scan than to assign to lists.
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
    view.tables().filter(|table| table.live_rows() > 0 && table.table.queue.backend.keeps_lists)
}

impl Ivf {
    /// No row is in a list yet, so searches are exact.
    pub fn new(centroids: Arc<Centroids>) -> Self {
        Self { centroids, serving: Arc::default(), coming: Vec::new() }
    }

    pub fn centroids(&self) -> &Arc<Centroids> {
        &self.centroids
    }

    /// Makes the lists fit a later view. Those that cannot are dropped, and their rows wait to be assigned again.
    pub fn follow(&mut self, view: &MultiDeviceView) {
        let followed = |all: &[Arc<TableLists>]| -> Vec<_> {
            listed_tables(view).filter_map(|table| lists_of(all, table)?.follow(table)).collect()
        };
        (self.serving, self.coming) = (followed(&self.serving).into(), followed(&self.coming));
    }

    /// Rows, live or dead, that wait to be assigned.
    pub fn waiting_rows(&self, view: &MultiDeviceView) -> u64 {
        let waiting = |table: &TableView| {
            table.rows_from(lists_of(&self.serving, table).map_or(0, |lists| lists.stored.tail_row))
        };
        listed_tables(view).map(|table| u64::from(waiting(table))).sum()
    }

    pub fn device_bytes(&self) -> u64 {
        self.serving.iter().chain(&self.coming).map(|lists| lists.device_bytes()).sum()
    }

    pub fn wants_assignment(&self, view: &MultiDeviceView) -> bool {
        listed_tables(view).any(|table| self.wants(table, TAIL_ROWS_MAX))
    }

    fn wants(&self, table: &TableView, tail_rows_max: u32) -> bool {
        lists_of(&self.coming, table).is_some()
            || lists_of(&self.serving, table).is_none_or(|lists| {
                lists.is_wasteful(table) || table.rows_from(lists.stored.tail_row) >= tail_rows_max
            })
    }

    /// Assigns some rows of the view that it follows to lists, or gives `None` if none is due. With `thorough`, any
    /// row in the tail is due. Blocks.
    ///
    /// The result shares its memory, and writes to the free part of it. So only one result of a call on this
    /// or its clones may be used.
    pub fn assign(&self, view: &MultiDeviceView, thorough: bool) -> Result<Option<Self>> {
        let due = |table: &&TableView| self.wants(table, if thorough { 1 } else { TAIL_ROWS_MAX });
        let mut outcome = Ok(None);
        for table in listed_tables(view).filter(due) {
            outcome = self.assign_in(table).map(Some);
            // A full device holds up no other.
            if !matches!(outcome, Err(DeviceError::MemoryFull { .. })) {
                break;
            }
        }
        outcome
    }

    /// Whether all the view's rows are on back ends that keep lists.
    pub fn can_list(view: &MultiDeviceView) -> bool {
        view.tables().all(|table| table.live_rows() == 0 || table.table.queue.backend.keeps_lists)
    }

    fn assign_in(&self, table: &TableView) -> Result<Self> {
        let serving = lists_of(&self.serving, table);
        let base = lists_of(&self.coming, table).or(serving.filter(|lists| !lists.is_wasteful(table)));
        let base = base.cloned().unwrap_or_else(|| Arc::new(TableLists::new(&self.centroids, table)));
        let replaced = serving.filter(|lists| !Arc::ptr_eq(&lists.indexer, &base.indexer)).cloned();
        let (serving, coming) = match (append::append(&base, table), replaced) {
            (Ok(assigned), Some(old)) if table.rows_from(assigned.stored.tail_row) > 0 => {
                (Some(old), Some(Arc::new(assigned)))
            }
            (Ok(assigned), _) => (Some(Arc::new(assigned)), None),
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
