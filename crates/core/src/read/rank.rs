//! The ways in which a query can order points, group them or count their values.

use std::ops::Range;
use std::sync::Arc;

use super::points::Hits;
use super::pool::Bag;
use crate::filter::{Key, Number, Term};
use crate::formula::Formula;
use crate::limits::{EXAMPLES_MAX, QUERY_TEXT_BYTES_MAX};
use crate::{Dense, Filter, Matrix, PointId, RequestError, SparseVector};

#[derive(Debug, Clone, Default)]
pub enum Rank {
    /// Ascending ids, each scoring 1.
    #[default]
    ById,
    Nearest(Example),
    /// The nearest to a pool of stored vectors, whose own points are left out of the hits.
    Like(Bag),
    /// The nearest to this row of the request's vectors.
    Row(usize),
    /// One result for each row of the request's vectors.
    EachRow,
    /// One result for each of these, which are [`Rank::Like`] or the nearest to a dense vector.
    Each(Vec<Rank>),
    /// Maximal marginal relevance, among the nearest `candidates`: by default, as many as `k`. Hits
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
    /// By the pairs whose positive example a point is nearer to, less those whose negative it is nearer to, and then
    /// by its similarity to the target, squashed to between 0 and 1.
    Discover {
        target: Example,
        pairs: Vec<[Example; 2]>,
    },
    /// Sums a loss from 0 to -1 for each pair whose negative example a point is nearer to.
    Context(Vec<[Example; 2]>),
    Feedback(Box<Feedback>),
    /// Scores the hits of the prefetches.
    Formula(Arc<Formula>),
    /// Sums `1 / (place + k - 1)` over the prefetches, with places from 1. The dialect says how weights count.
    Rrf {
        k: u32,
        weights: Option<Vec<f32>>,
    },
    /// Sums the prefetches' scores, each scaled so that three deviations about its mean span 0 to 1.
    /// Distances are negated first, so that the nearest point gets the most.
    Dbsf {
        weights: Option<Vec<f32>>,
    },
    Text(TextRank),
    OrderBy(OrderBy),
    Random,
}

impl Rank {
    /// From the members of a native search, of which exactly one must be given.
    pub fn one_of(vector: Option<Dense>, like: Option<Bag>) -> Result<Self, RequestError> {
        match (vector, like) {
            (Some(vector), None) => Ok(vector.into()),
            (None, Some(like)) => Ok(Self::Like(like)),
            _ => Err(RequestError::rule("vector", "or `like` is needed, and only one of them")),
        }
    }

    /// The ranks that it stands for: those within [`Rank::Each`], or else itself.
    pub fn parts(&self) -> &[Rank] {
        if let Self::Each(ranks) = self { ranks } else { std::slice::from_ref(self) }
    }

    /// Its target first, and positive examples before negative ones.
    pub fn examples(&self) -> impl Iterator<Item = &Example> {
        let (first, second): (&[Example], &[Example]) = match self {
            Self::Nearest(target) | Self::Mmr { target, .. } => (std::slice::from_ref(target), &[]),
            Self::Recommend { positive, negative, .. } => (positive, negative),
            Self::Discover { target, pairs } => (std::slice::from_ref(target), pairs.as_flattened()),
            Self::Context(pairs) => (&[], pairs.as_flattened()),
            Self::Feedback(feedback) => (std::slice::from_ref(&feedback.target), &feedback.examples),
            _ => (&[], &[]),
        };
        first.iter().chain(second)
    }

    /// The conditions of a formula.
    pub fn filters(&self) -> &[Arc<Filter>] {
        if let Self::Formula(formula) = self { formula.conditions() } else { &[] }
    }

    pub(super) fn check(&self, prefetches: usize) -> Result<(), RequestError> {
        let refuse = |member, rule| Err(RequestError::rule(member, rule));
        RequestError::check_limit("the number of examples", self.examples().count(), EXAMPLES_MAX)?;
        match self {
            Self::ById if prefetches > 0 => refuse("prefetch", "needs a query to merge or rescore it"),
            Self::Each(_) | Self::EachRow if prefetches > 0 => {
                refuse("prefetch", "belongs to a single query")
            }
            Self::Rrf { .. } | Self::Dbsf { .. } if prefetches == 0 => refuse("fusion", "needs prefetches"),
            Self::Formula(_) if prefetches == 0 => {
                refuse("formula", "needs a prefetch, whose hits it scores")
            }
            Self::Dbsf { weights: Some(weights) } if weights.iter().any(|&weight| weight < 0.0) => {
                refuse("weights", "must not be negative")
            }
            Self::Rrf { k: 0, .. } => refuse("k", "must be at least 1"),
            Self::Rrf { weights: Some(weights), .. } | Self::Dbsf { weights: Some(weights) }
                if weights.iter().any(|weight| !weight.is_finite()) =>
            {
                refuse("weights", "must be finite")
            }
            Self::Rrf { weights: Some(weights), .. } | Self::Dbsf { weights: Some(weights) } => {
                RequestError::check_count((weights.len(), "weights"), (prefetches, "prefetches"))
            }
            Self::Text(TextRank { text, bm25, .. }) => {
                RequestError::check_size("the query's text", text.len(), QUERY_TEXT_BYTES_MAX)?;
                bm25.check()
            }
            Self::Mmr { diversity, .. } if !(0.0..=1.0).contains(diversity) => {
                refuse("diversity", "must be from 0 to 1")
            }
            Self::Recommend { positive, strategy: Strategy::AverageVector, .. } if positive.is_empty() => {
                refuse("positive", "needs an example under the strategy `average_vector`")
            }
            Self::Recommend { .. } if self.examples().next().is_none() => {
                refuse("positive", "or `negative` needs an example")
            }
            Self::Feedback(feedback) => RequestError::check_count(
                (feedback.scores.len(), "scores"),
                (feedback.examples.len(), "examples"),
            ),
            _ => Ok(()),
        }
    }
}

/// The nearest to a dense vector.
impl From<Vec<f32>> for Rank {
    fn from(vector: Vec<f32>) -> Self {
        Self::Nearest(Example::Dense(vector))
    }
}

#[derive(Debug, Clone)]
pub enum Example {
    Dense(Vec<f32>),
    /// The vectors of one query, for a multivector field.
    Multi(Matrix),
    Sparse(SparseVector),
    /// A stored vector, at unit length under cosine. A point of the collection that is searched is left
    /// out of every stage of the query.
    Id(PointId),
}

impl From<Dense> for Example {
    fn from(dense: Dense) -> Self {
        match dense {
            Dense::Single(values) => Self::Dense(values),
            Dense::Multi(vectors) => Self::Multi(vectors),
        }
    }
}

impl From<Dense> for Rank {
    fn from(dense: Dense) -> Self {
        Self::Nearest(dense.into())
    }
}

impl Example {
    pub fn id(&self) -> Option<&PointId> {
        if let Self::Id(id) = self { Some(id) } else { None }
    }
}

/// Similarity here is the score under cosine and dot, minus its square under l2, and minus it under
/// manhattan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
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

/// Moves a search towards the examples that another model rates highly. A point scores `a` times its similarity to the
/// target. Each two examples whose scores differ by `gap` add `c * gap^b` times its similarity to the better less that to
/// the worse.
#[derive(Debug, Clone)]
pub struct Feedback {
    pub target: Example,
    pub examples: Vec<Example>,
    /// One for each example.
    pub scores: Vec<f32>,
    pub a: f32,
    pub b: f32,
    pub c: f32,
}

impl Feedback {
    /// What the similarity to the target, and to each example, is multiplied by.
    pub fn weights(&self) -> Result<Vec<f64>, RequestError> {
        let pull = |gap: f64| if gap == 0.0 { 0.0 } else { gap.signum() * gap.abs().powf(self.b.into()) };
        let weight = |&own: &f32| {
            f64::from(self.c)
                * self.scores.iter().map(|&other| pull(f64::from(own) - f64::from(other))).sum::<f64>()
        };
        let weights: Vec<_> = [self.a.into()].into_iter().chain(self.scores.iter().map(weight)).collect();
        if weights.iter().all(|&weight| (weight as f32).is_finite()) {
            return Ok(weights);
        }
        Err(RequestError::rule("feedback", "and its strategy give a weight that is not a finite float32"))
    }
}

/// Ranks by BM25 the points whose strings under a key have one of the text's words. Equal scores go by id.
#[derive(Debug, Clone)]
pub struct TextRank {
    pub key: Key,
    pub text: String,
    pub bm25: Bm25,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bm25 {
    /// How slowly the repeats of a word stop adding to the score.
    pub k: f64,
    /// How much a long text is marked down.
    pub b: f64,
}

impl Default for Bm25 {
    fn default() -> Self {
        Self::with(None, None)
    }
}

impl Bm25 {
    /// What is not given has its usual value.
    pub fn with(k: Option<f64>, b: Option<f64>) -> Self {
        Self { k: k.unwrap_or(1.2), b: b.unwrap_or(0.75) }
    }

    pub fn check(self) -> Result<(), RequestError> {
        if !(0.0..=1e6).contains(&self.k) {
            return Err(RequestError::rule("k", "of BM25 must be from 0 to 1,000,000"));
        }
        if !(0.0..=1.0).contains(&self.b) {
            return Err(RequestError::rule("b", "of BM25 must be from 0 to 1"));
        }
        Ok(())
    }

    /// The weight of a word that comes `count` times in a text that is `relative_len` times as long as the mean.
    #[inline]
    pub fn weight(self, count: f64, relative_len: f64) -> f64 {
        count * (self.k + 1.0) / (count + self.k * (1.0 - self.b + self.b * relative_len))
    }
}

/// Orders by the numbers and datetimes under a key. A point comes once for each distinct value that it
/// has, and equal values go by id, in the same direction.
#[derive(Debug, Clone)]
pub struct OrderBy {
    pub key: Key,
    pub descending: bool,
    /// Inclusive. A datetime is its microseconds since 1970.
    pub start_from: Option<Number>,
    /// Of the points whose value is exactly `start_from`, only those after this id come.
    pub after: Option<PointId>,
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
    pub hits: Hits,
}

/// Counts the points that have each string, integer and boolean under a key.
#[derive(Debug, Clone)]
pub struct Facet {
    pub key: Key,
    pub filter: Option<Arc<Filter>>,
    pub limit: u64,
}
