//! One table's lists at one moment, and where their rows are in one layout of the table.

use std::sync::{Arc, Weak};

use truenear_core::{PAGE_LEN, Paged, Words};
use truenear_device::{Centroids, Lists, Row, TILE_ROWS, code_bytes, scan_bytes};

use super::Indexer;
use crate::queue::TableState;
use crate::table::TableView;

/// Dead slots that are never worth building the lists again.
const WASTED_SLOTS_MIN: u64 = 1024;

/// Up to 32 keys, from `first_key` on, whose rows were adjacent when they joined the lists.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stretch {
    pub first_key: u64,
    pub keys: u32,
}

impl Stretch {
    fn last_key(&self) -> u64 {
        self.first_key + u64::from(self.keys.ilog2())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TableLists {
    pub indexer: Arc<Indexer>,
    pub stored: Arc<Lists>,
    pub(super) stretches: Paged<Stretch>,
    pub(super) stretch_count: usize,
    table: Weak<TableState>,
    pub(super) layout: u64,
}

impl TableLists {
    pub(super) fn new(centroids: &Arc<Centroids>, table: &TableView) -> Self {
        let (indexer, (directory, places)) = (Indexer::new(centroids, table), Default::default());
        let storage = indexer.storage.clone();
        Self {
            indexer,
            stored: Arc::new(Lists {
                storage,
                directory,
                tiles: 0,
                slots: 0,
                typical_rows: 0.0,
                places,
                tail_row: 0,
            }),
            stretches: Paged::default(),
            stretch_count: 0,
            table: Arc::downgrade(&table.table),
            layout: table.layout,
        }
    }

    pub(super) fn belongs_to(&self, table: &TableView) -> bool {
        std::ptr::eq(self.table.as_ptr(), Arc::as_ptr(&table.table))
    }

    /// Whether a third of the slots hold rows that are gone.
    pub(super) fn is_wasteful(&self, table: &TableView) -> bool {
        let live = u64::from(table.live_rows());
        self.stored.slots > live + (live / 2).max(WASTED_SLOTS_MIN)
    }

    pub(super) fn device_bytes(&self) -> u64 {
        let field = &self.indexer.storage.centroids.field;
        let slots = u64::from(self.stored.tiles.next_multiple_of(1 << self.indexer.storage.shift))
            * u64::from(TILE_ROWS);
        slots * scan_bytes(field) as u64 + u64::from(self.stored.count()) * 5 * code_bytes(field) as u64
    }

    /// `None` if the table has a new centre, or has gained rows before its tail.
    pub(super) fn follow(self: &Arc<Self>, table: &TableView) -> Option<Arc<Self>> {
        if self.indexer.storage.centre_version != table.table.centre.lock().version {
            return None;
        }
        if self.layout == table.layout {
            return Some(self.clone());
        }
        let (mut cursor, mut places) = (Cursor::new(table, 0), Vec::with_capacity(2 * self.stretch_count));
        for stretch in self.stretches.iter().take(self.stretch_count) {
            places.extend(cursor.take(stretch)?);
        }
        let mut followed = Self { layout: table.layout, ..Self::clone(self) };
        let stored = Arc::make_mut(&mut followed.stored);
        stored.tail_row = cursor.passed;
        overwrite(&mut stored.places, &places);
        Some(Arc::new(followed))
    }
}

/// Copies only the pages that change, so that a device's mirror takes only those.
pub(super) fn overwrite(words: &mut Words, values: &[u32]) {
    for (at, values) in values.chunks(PAGE_LEN).enumerate() {
        if words.page(at).is_none_or(|page| page[..values.len()] != *values) {
            words.page_mut(at)[..values.len()].copy_from_slice(values);
        }
    }
}

/// Walks a table's rows, live and dead, in the order of their keys.
pub(super) struct Cursor<'a> {
    table: &'a TableView,
    /// The rows before this one have been passed.
    pub passed: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(table: &'a TableView, passed: u32) -> Self {
        Self { table, passed }
    }

    fn key(&self, row: u32) -> Option<u64> {
        self.table.key_at(Row(row)).map(|key| key.0)
    }

    /// The next row and its key, beyond the gap after a short segment if need be.
    fn peek(&self) -> Option<(u32, u64)> {
        let next_segment = self.passed.next_multiple_of(1 << self.table.table.shift);
        [self.passed, next_segment].into_iter().find_map(|row| Some((row, self.key(row)?)))
    }

    /// The keys of the rows from `first_row` to the end of its segment, and no more than 32.
    fn run(&self, first_row: u32) -> impl Iterator<Item = u64> {
        let end = (first_row + 1).next_multiple_of(1 << self.table.table.shift).min(first_row + 32);
        (first_row..end).map_while(|row| self.key(row))
    }

    /// Makes a stretch of the next rows, and gives the first of them.
    pub fn next_stretch(&mut self) -> Option<(u32, Stretch)> {
        let (first_row, first_key) = self.peek()?;
        let places = self.run(first_row).map(|key| key - first_key).take_while(|&place| place < 32);
        let keys = places.fold(0u32, |keys, place| keys | 1 << place);
        self.passed = first_row + keys.count_ones();
        Some((first_row, Stretch { first_key, keys }))
    }

    /// Passes the rows that are left of a stretch, and gives its place. `None` if it meets a row of no stretch.
    fn take(&mut self, stretch: &Stretch) -> Option<[u32; 2]> {
        let last_key = stretch.last_key();
        let Some((first_row, first_key)) = self.peek().filter(|&(_, key)| key <= last_key) else {
            return Some([0, 0]);
        };
        let is_whole = first_key == stretch.first_key
            && self.key(first_row + stretch.keys.count_ones() - 1) == Some(last_key);
        let keys = if is_whole {
            stretch.keys
        } else {
            let mut left = self.run(first_row).take_while(|&key| key <= last_key);
            left.try_fold(0u32, |keys, key| Some(keys | 1 << key.checked_sub(stretch.first_key)?))?
        };
        self.passed = first_row + keys.count_ones();
        let is_split = self.peek().is_some_and(|(_, key)| key <= last_key);
        (keys & !stretch.keys == 0 && !is_split).then_some([first_row, keys])
    }
}
