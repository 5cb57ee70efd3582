//! The nodes of a plan: stages of a query, with their names, ids and filters resolved against one view.

use std::ops::Range;
use std::sync::Arc;

use truenear_core::formula::Formula;
use truenear_core::limits::RANK_MAX;
use truenear_core::{DenseField, Label, OrderBy, Predicate, TextRank};
use truenear_payload::Search;
use truenear_table::{Bag, Row};

use super::stages::Recommendation;
use super::vectors::{Field, Vector};
use crate::Deadline;

#[derive(Clone, Default)]
pub struct Node {
    /// Its place among the plan's nodes, which is after its parent's.
    pub id: usize,
    /// The node that it is a prefetch of.
    pub parent: Option<usize>,
    /// The wave in which it runs: 0 if it has no prefetch, and else the one after its last prefetch.
    pub wave: usize,
    /// The place of its query's result in the reply. A search of many rows has the first of their places.
    pub query: usize,
    pub method: Method,
    /// Its own filter and those of its ancestors, less the points that the query leaves out.
    pub filter: Option<Arc<Predicate>>,
    /// The points among which the rarity of terms is counted, if not all.
    pub corpus: Option<Arc<Predicate>>,
    /// Rows that a plain dense search leaves out. A device applies them more cheaply than a filter.
    pub exclude: Option<Arc<[Row]>>,
    /// The worst score to keep, inclusive.
    pub threshold: Option<f32>,
    /// The most hits to keep, including those that `offset` passes over.
    pub limit: usize,
    pub probes: Option<u32>,
    /// Below 1, for a plain dense search that may be approximate.
    pub recall: Option<f32>,
}

/// How a node ranks. It is a [`Rank`](truenear_core::Rank) whose examples have become vectors.
#[derive(Clone)]
pub enum Method {
    /// With the labels of some of the lowest ids, in their order.
    ById(Arc<[Label]>),
    Random,
    OrderBy(OrderBy),
    Text(Box<TextRank>),
    Rrf {
        k: u32,
        weights: Option<Vec<f32>>,
    },
    Dbsf {
        weights: Option<Vec<f32>>,
    },
    /// With a predicate for each of its conditions.
    Formula(Arc<Formula>, Vec<Arc<Predicate>>),
    Nearest(Field, Target),
    /// The nearest under cosine, with scores multiplied by a positive factor.
    Scaled(Field, Vector, f64),
    Mmr {
        field: Field,
        target: Vector,
        diversity: f32,
        candidates: Option<usize>,
    },
    Recommend(Arc<Recommendation>),
}

/// What a nearest search looks for.
#[derive(Clone)]
pub enum Target {
    Vector(Vector),
    /// Stored rows, which the device pools into one vector.
    Bag(Box<Bag>),
    /// Rows of the request's matrix. Each is a query with a result of its own.
    Rows(Range<usize>),
}

impl Default for Method {
    fn default() -> Self {
        Self::ById(Arc::default())
    }
}

impl Method {
    pub fn nearest(field: Field, vector: Vector) -> Self {
        Self::Nearest(field, Target::Vector(vector))
    }

    /// Whether it ranks by what its prefetches scored.
    pub fn is_fusion(&self) -> bool {
        matches!(self, Self::Rrf { .. } | Self::Dbsf { .. } | Self::Formula(..))
    }

    /// What an explanation calls its work on the host.
    pub fn step_name(&self) -> &'static str {
        match self {
            Self::OrderBy(_) => "order_by",
            Self::Text(_) => "text",
            Self::Nearest(Field::Sparse(_), _) => "sparse",
            Self::Mmr { .. } => "diversity",
            Self::Recommend(_) => "recommend",
            Self::Formula(..) => "formula",
            _ if self.is_fusion() => "fusion",
            _ => "rank",
        }
    }

    /// Whether a lower score is a better one.
    pub fn scores_are_distances(&self) -> bool {
        match self {
            Self::Nearest(Field::Dense(_, DenseField { metric, .. }), _)
            | Self::Mmr { field: Field::Dense(_, DenseField { metric, .. }), .. } => metric.is_distance(),
            _ => false,
        }
    }
}

impl Node {
    /// The number of hits to look for. One more than a rank may have is enough to show that there are too many.
    pub fn k(&self) -> usize {
        self.limit.min(RANK_MAX as usize + 1)
    }

    /// The number of results that it gives.
    pub fn width(&self) -> usize {
        if let Method::Nearest(_, Target::Rows(rows)) = &self.method { rows.len() } else { 1 }
    }

    /// The same node, with a plain search for `vector` as its method.
    pub fn searching(&self, field: Field, vector: &Vector, limit: usize, threshold: Option<f32>) -> Self {
        let (filter, corpus, exclude) = (self.filter.clone(), self.corpus.clone(), self.exclude.clone());
        Self {
            method: Method::nearest(field, vector.clone()),
            filter,
            corpus,
            exclude,
            threshold,
            limit,
            ..*self
        }
    }

    /// What it asks of an index on the host.
    pub fn host_search(&self, deadline: Deadline) -> Search<'_> {
        Search { filter: self.filter.as_deref(), threshold: self.threshold, k: self.k(), deadline }
    }

    /// Keeps it to the points that also pass `filter`.
    pub fn narrow(&mut self, filter: Option<Arc<Predicate>>) {
        self.filter = match (self.filter.take(), filter) {
            (Some(a), Some(b)) => Some(Arc::new(Predicate::All([a, b].map(Predicate::Shared).into()))),
            (a, b) => a.or(b),
        };
    }
}

/// Passes these labels, which may repeat and come in any order.
pub fn among(mut labels: Vec<Label>) -> Predicate {
    labels.sort_unstable();
    labels.dedup();
    Predicate::Labels(labels.into())
}

pub fn other_than(labels: Vec<Label>) -> Option<Arc<Predicate>> {
    (!labels.is_empty()).then(|| Arc::new(Predicate::Not(Box::new(among(labels)))))
}

pub fn saturated(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}
