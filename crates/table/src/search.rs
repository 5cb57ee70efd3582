//! Searches and their results.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::{Matrix, Predicate};
use truenear_device::{Bag, Centroids, Hit, IdMap, QueryFault, Result, Row};

use crate::stats::Work;

/// Queries against one view. They may run in several batches, beside other clients' queries.
#[derive(Debug, Clone)]
pub struct Search {
    /// The f32 rows that [`Source::Vector`] indexes.
    pub vectors: Option<Matrix>,
    pub queries: Vec<Query>,
    /// The search fails as soon as its queries have found more hits than this.
    pub hits_max: usize,
    pub deadline: Option<Instant>,
    /// Only this crate sets it, for a search that may be approximate.
    pub probing: Option<Arc<Probing>>,
}

/// How many cells each query of a search reads. A table whose cells have other centroids is searched exactly.
#[derive(Debug)]
pub struct Probing {
    pub(crate) centroids: Arc<Centroids>,
    pub(crate) probes: Vec<u32>,
}

/// A search of the first `count` queries in a session's buffer.
#[derive(Debug, Clone)]
pub struct SessionSearch {
    /// From [`Session::begin`](crate::Session::begin).
    pub turn: u64,
    pub count: usize,
    /// What each query is like, but for its source. Its `k` covers the offset and the page.
    pub query: Query,
    pub offset: u32,
    pub k: u32,
    pub ids: IdMap,
    pub deadline: Option<Instant>,
    /// As in [`Search`].
    pub probing: Option<Arc<Probing>>,
}

#[derive(Debug, Clone)]
pub struct Query {
    pub source: Source,
    /// At most `RANK_MAX + 1`.
    pub k: u32,
    /// The worst score wanted, inclusive: a floor, or a ceiling under l2.
    pub threshold: Option<f32>,
    /// Queries that share this `Arc` and that of `exclude` share their evaluation.
    pub filter: Option<Arc<Predicate>>,
    /// Rows of this view to leave out, in any order.
    pub exclude: Option<Arc<[Row]>>,
}

#[derive(Debug, Clone)]
pub enum Source {
    Vector(usize),
    /// Adjacent vectors, for a field of multivectors.
    Multi(Range<usize>),
    /// Stored rows, pooled on the device. A field of multivectors has no such queries.
    Bag(Box<Bag>),
}

impl Query {
    /// The top `k` for row `index` of the search's vectors.
    pub fn nearest(index: usize, k: u32) -> Self {
        Self { source: Source::Vector(index), k, threshold: None, filter: None, exclude: None }
    }

    pub(crate) fn vector_count(&self) -> usize {
        if let Source::Multi(vectors) = &self.source { vectors.len() } else { 1 }
    }

    pub(crate) fn bag_bytes(&self) -> usize {
        match &self.source {
            Source::Vector(_) | Source::Multi(_) => 0,
            Source::Bag(bag) => 8 * bag.rows.len(),
        }
    }

    pub(crate) fn exclude_bytes(&self) -> usize {
        self.exclude.as_deref().map_or(0, size_of_val)
    }
}

impl Search {
    /// The top `k` for every row of `vectors`.
    pub fn nearest(vectors: Matrix, k: u32) -> Self {
        let queries = (0..vectors.rows()).map(|index| Query::nearest(index, k)).collect();
        Self { vectors: Some(vectors), queries, hits_max: usize::MAX, deadline: None, probing: None }
    }
}

/// Each query's hits, best first, with equal scores in the order of their write ordinals.
#[derive(Debug, Clone, Default)]
pub struct Found {
    pub(crate) spans: Vec<Result<Range<usize>, QueryFault>>,
    pub(crate) hits: Vec<Hit>,
    pub work: Work,
    /// Queries whose cells gave no certain answer.
    pub(crate) unsure: Vec<usize>,
    /// Queries that were searched exactly after their cells.
    pub repeated: usize,
}

impl Found {
    /// The answer to query `index`, which must be one of the search's.
    pub fn get(&self, index: usize) -> Result<&[Hit], QueryFault> {
        self.spans[index].clone().map(|span| &self.hits[span])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<&[Hit], QueryFault>> {
        (0..self.spans.len()).map(|index| self.get(index))
    }

    /// All the hits, and each query's range of them.
    pub fn into_parts(self) -> (Vec<Hit>, Vec<Result<Range<usize>, QueryFault>>) {
        (self.hits, self.spans)
    }

    /// Hits over all queries.
    pub fn hit_count(&self) -> usize {
        self.hits.len()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Pooled {
    /// One row for each bag, row-major.
    pub values: Vec<f32>,
    /// Time in the pooling kernel.
    pub device_time: Duration,
}
