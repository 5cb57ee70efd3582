//! A table's cells, as a back end sees them. docs/internals/cells.md describes them.

mod centroids;
mod plan;
mod scores;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use truenear_core::Words;

pub use self::centroids::{CentroidCache, Centroids};
pub use self::plan::{Visits, best_cells, seed_rows};
pub use self::scores::{CentroidScorer, CentroidScores};

/// Where the rows of each cell lie in one version of a table. Every row, live or dead, is in exactly one range.
///
/// Cell number [`Self::count`] holds the unsealed rows. It has no centroid, and every query reads it.
#[derive(Debug, Clone)]
pub struct Cells {
    pub centroids: Arc<Centroids>,
    /// Cell `c` has the ranges from number `starts[c]` up to `starts[c + 1]`. It may have none.
    pub starts: Words,
    /// The first row and the end of each range. None is empty or crosses the end of a segment, and a cell's ascend.
    pub ranges: Words,
    /// If the table is centred, the bits of an f32 for each cell: none of its rows is farther than this from its
    /// centroid. Under cosine that holds for the rows scaled to unit length.
    pub radii: Words,
    /// Whether sealed rows are coded relative to their cell's centroid. Any others are relative to the table's centre.
    pub is_centred: bool,
    pub sealed_rows: u32,
    pub unsealed_rows: u32,
    /// The rows in the cell of the average sealed row, and so in that of a typical query.
    pub typical_rows: f64,
}

impl Cells {
    #[inline]
    pub fn count(&self) -> u32 {
        self.centroids.count()
    }

    /// The ranges of all cells, and those of the unsealed rows.
    pub fn range_count(&self) -> u32 {
        self.starts.word(self.count() as usize + 1)
    }

    #[inline]
    pub fn ranges_of(&self, cell: u32) -> impl ExactSizeIterator<Item = Range<u32>> {
        (self.starts.word(cell as usize)..self.starts.word(cell as usize + 1)).map(|at| {
            let range = self.ranges.wide(at as usize);
            range as u32..(range >> 32) as u32
        })
    }

    #[inline]
    pub fn radius(&self, cell: u32) -> f32 {
        f32::from_bits(self.radii.word(cell as usize))
    }

    /// The sealed rows that a typical query reads in this many cells.
    #[inline]
    pub fn rows_read(&self, probes: u32) -> f64 {
        (f64::from(probes) * self.typical_rows).min(self.sealed_rows.into())
    }
}

/// The cells of a batch's table, and how many of them its queries must read.
///
/// A query ranks cells by its product with their centroids, or by its distance from them under l2. An estimate will do.
pub struct CellSearch<'a> {
    pub cells: &'a Cells,
    /// For each query, from one to all of the cells. Its answer must be exact within at least that many of its best, and
    /// the unsealed rows. Without them every answer is exact.
    pub probes: Option<Vec<u32>>,
    /// Whether to go by the cells even where a scan of every row would be quicker.
    pub is_forced: bool,
}

/// Adjacent rows of one segment that are in the same cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub cell: u32,
    pub first: u32,
    pub end: u32,
}
