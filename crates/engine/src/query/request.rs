//! What a ranked query asks for, and what it gets.

use std::ops::Range;
use std::sync::Arc;

use truenear_core::filter::{Key, Number, Term};
use truenear_core::{Detail, Filter, PointId, Points, SparseVector};

use crate::Collection;

#[derive(Clone, Default)]
pub struct Query {
    pub stage: Stage,
    /// Best hits to pass over.
    pub offset: u64,
    pub detail: Detail,
}

/// One ranking of points: of the whole collection, or of what its prefetches found.
#[derive(Clone)]
pub struct Stage {
    pub prefetch: Vec<Stage>,
    pub rank: Rank,
    /// The field, dense or sparse, of a rank that compares vectors.
    pub using: String,
    /// It applies to the prefetches too.
    pub filter: Option<Arc<Filter>>,
    /// A score that hits must beat, or after fusion reach. Ranks that give no scores have no use for it.
    pub threshold: Option<f32>,
    /// Any number. The stage is refused only if it really has more hits than the limit on a rank.
    pub limit: u64,
    pub lookup_from: Option<Lookup>,
}

impl Default for Stage {
    fn default() -> Self {
        Self {
            prefetch: Vec::new(),
            rank: Rank::ById,
            using: String::new(),
            filter: None,
            threshold: None,
            limit: 10,
            lookup_from: None,
        }
    }
}

/// Where the vectors of a stage's example ids are.
#[derive(Clone)]
pub struct Lookup {
    pub collection: Collection,
    /// The stage's own field by default.
    pub field: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub enum Rank {
    /// Ascending ids, each scoring 1.
    #[default]
    ById,
    /// A zero vector scores 0 against everything under cosine.
    Nearest(Example),
    /// Maximal marginal relevance, among the nearest `candidates`: by default, as many as the limit. Hits
    /// keep their scores, and come in the order of selection.
    Mmr {
        target: Example,
        /// From 0, for relevance alone, to 1.
        diversity: f32,
        candidates: Option<u64>,
    },
    Recommend {
        positive: Vec<Example>,
        negative: Vec<Example>,
        strategy: Strategy,
    },
    /// Sums `1 / (place / weight + k - 1)` over the prefetches, with places from 1.
    Rrf {
        k: u32,
        weights: Option<Vec<f32>>,
    },
    /// Sums the prefetches' scores, each scaled so that three deviations about its mean span 0 to 1.
    Dbsf,
    OrderBy(OrderBy),
    Random,
}

#[derive(Debug, Clone)]
pub enum Example {
    Dense(Vec<f32>),
    Sparse(SparseVector),
    /// A stored vector, at unit length under cosine. A point of the collection that is searched is left
    /// out of every stage of the query.
    Id(PointId),
}

/// Similarity here is the score under cosine and dot, minus its square under l2, and minus it under
/// manhattan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Strategy {
    /// The nearest to the positive mean, or to twice that less the negative mean.
    #[default]
    AverageVector,
    /// The highest similarity to an example, squashed to between 0 and 1, and negated unless that
    /// example is positive.
    BestScore,
    /// The similarities to the positives, less those to the negatives.
    SumScores,
}

/// Orders by the numbers and datetimes under a key. A point comes once for each distinct value that it
/// has, and equal values go by id, in the same direction.
#[derive(Debug, Clone)]
pub struct OrderBy {
    pub key: Key,
    pub descending: bool,
    /// Inclusive. A datetime is its microseconds since 1970.
    pub start_from: Option<Number>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ranking {
    /// They have their versions even without their payloads.
    pub points: Points,
    pub scores: Vec<f32>,
    /// One for each point under [`Rank::OrderBy`], and otherwise none.
    pub order_values: Vec<Number>,
}

/// A point is in a group for each string and integer under the key, or in none if any value there is
/// something else.
#[derive(Debug, Clone)]
pub struct Grouping {
    pub key: Key,
    pub groups: u64,
    /// The most hits in each.
    pub size: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Groups {
    /// In the order of their best hits, each with its place in `hits`.
    pub groups: Vec<(Term, Range<usize>)>,
    pub hits: Ranking,
}

/// Counts the points that have each string, integer and boolean under a key.
#[derive(Debug, Clone)]
pub struct Facet {
    pub key: Key,
    pub filter: Option<Arc<Filter>>,
    pub limit: u64,
}
