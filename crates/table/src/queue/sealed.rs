//! What is known of a segment whose rows are sorted by cell, or by tenant.

use std::sync::{Arc, OnceLock};

use truenear_device::{Centroids, Span};

/// The cells of a field, on all its devices. Rows that were sealed on another partition count as unsealed.
#[derive(Debug)]
pub struct Partition {
    pub centroids: Arc<Centroids>,
    /// Whether sealed rows are coded relative to their cell's centroid, where the back end can do that.
    pub is_centred: bool,
    /// Whether the centroids are those of an index, and so are never trained again unasked.
    pub is_index: bool,
    /// The mean squared distance of a sample from its centroids when they were new, by which drift is measured.
    pub(crate) residual: f64,
    pub(crate) trained_rows: u32,
}

#[derive(Debug)]
pub(crate) struct Sealed {
    /// With none, the rows are sorted by tenant, and the cell of a span is its group.
    pub partition: Option<Arc<Partition>>,
    /// Equal for the segments that one sealing made. Cells ascend through them.
    pub run: u64,
    /// They cover the segment's rows in order.
    pub spans: Vec<Span>,
    /// One for each span, once the rows have been coded on their centroids.
    pub radii: OnceLock<Vec<f32>>,
}

impl Sealed {
    /// `cells` has the cell of each row.
    pub fn new(partition: Option<Arc<Partition>>, run: u64, cells: impl Iterator<Item = u32>) -> Arc<Self> {
        let mut spans = Vec::<Span>::new();
        for (row, cell) in (0..).zip(cells) {
            match spans.last_mut().filter(|span| span.cell == cell) {
                Some(span) => span.end = row + 1,
                None => spans.push(Span { cell, first: row, end: row + 1 }),
            }
        }
        Arc::new(Self { partition, run, spans, radii: OnceLock::new() })
    }

    pub fn is_on(&self, partition: &Arc<Partition>) -> bool {
        self.partition.as_ref().is_some_and(|own| Arc::ptr_eq(own, partition))
    }

    /// Whether a table with this partition, and with tenants or without, would seal its rows so.
    pub fn suits(&self, partition: Option<&Arc<Partition>>, has_tenants: bool) -> bool {
        partition.map_or(has_tenants && self.partition.is_none(), |partition| self.is_on(partition))
    }

    pub fn rows(&self) -> u32 {
        self.spans.last().map_or(0, |span| span.end)
    }

    pub fn cell_of(&self, place: u32) -> u32 {
        self.spans[self.spans.partition_point(|span| span.end <= place)].cell
    }
}

/// How a segment's rows are coded. It never changes once the segment has any.
#[derive(Debug, Clone, Default)]
pub(crate) enum Coding {
    /// Relative to the table's centre.
    #[default]
    Plain,
    /// Relative to the centroids of their cells, when the last has arrived.
    Centred(Arc<Sealed>),
    /// Not at all, since they are only passing through.
    Staging,
}
