//! An IVF index as a back end sees it. docs/internals/ivf.md describes it.

mod memories;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use truenear_core::{DenseField, Words};

pub use self::memories::ListMemories;
use crate::codes::TILE_ROWS;

/// One vector for each list, of unit length or zero under cosine.
#[derive(Debug)]
pub struct Centroids {
    pub field: DenseField,
    values: Vec<f32>,
}

impl Centroids {
    /// `None` unless `values` are one or more whole rows, and finite.
    pub fn new(field: DenseField, values: Vec<f32>) -> Option<Arc<Self>> {
        let is_whole = !values.is_empty() && values.len().is_multiple_of(field.dimension as usize);
        (is_whole && values.iter().all(|value| value.is_finite())).then(|| Arc::new(Self { field, values }))
    }

    #[inline]
    pub fn count(&self) -> u32 {
        (self.values.len() / self.field.dimension as usize) as u32
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks(self.field.dimension as usize)
    }
}

/// Names the device memory of some centroids and their lists, which a back end holds for as long as this lives.
#[derive(Debug)]
pub struct ListStorage {
    pub centroids: Arc<Centroids>,
    /// Memory comes in parts of `2^shift` tiles.
    pub shift: u32,
    /// Its codes are of use only while the table has this centre.
    pub centre_version: u64,
}

/// A row and its place in the lists. The kernels that store entries have the same structure.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ListEntry {
    pub row: u32,
    pub serial: u32,
    pub list: u32,
    /// [`TILE_ROWS`] times the tile's number, plus the place in it.
    pub slot: u32,
}

/// Whether a device may scan every row instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListUse {
    /// It does where that is quicker.
    Quickest,
    /// It reads the lists alone, so that their recall can be measured.
    ListsOnly,
}

/// One table's lists at one moment, and where their rows are in one layout of the table.
///
/// A slot in a list names its row by a serial, which never changes: 32 times the number of a stretch of
/// keys, plus the key's place in that stretch. Compaction then changes two words for each stretch, and no slot.
#[derive(Debug, Clone)]
pub struct Lists {
    pub storage: Arc<ListStorage>,
    /// The rows of each list, then where in here the numbers of each one's tiles start, then those numbers.
    pub directory: Words,
    pub tiles: u32,
    pub slots: u64,
    /// The rows in the list of the average row, and so in that of a typical query.
    pub typical_rows: f64,
    /// For each stretch, the row of its first key that still has one, and a bit for each key that has.
    pub places: Words,
    /// No row from this one on is in a list.
    pub tail_row: u32,
}

impl Lists {
    #[inline]
    pub fn count(&self) -> u32 {
        self.storage.centroids.count()
    }

    #[inline]
    pub fn rows_in(&self, list: u32) -> u32 {
        self.directory.word(list as usize)
    }

    /// The rows that a typical query reads in this many lists.
    #[inline]
    pub fn rows_read(&self, probes: u32) -> f64 {
        (f64::from(probes) * self.typical_rows).min(self.slots as f64)
    }

    #[inline]
    pub fn tiles_of(&self, list: u32) -> impl Iterator<Item = u32> {
        let start = self.directory.word((self.count() + list) as usize) as usize;
        (start..start + self.rows_in(list).div_ceil(TILE_ROWS) as usize).map(|at| self.directory.word(at))
    }

    /// Where the row with this serial is, unless compaction has removed it.
    #[inline]
    pub fn row_of(&self, serial: u32) -> Option<u32> {
        let (place, bit) = (self.places.wide(serial as usize / 32), 1 << (serial % 32));
        let (first_row, keys) = (place as u32, (place >> 32) as u32);
        (keys & bit != 0).then(|| first_row + (keys & (bit - 1)).count_ones())
    }
}
