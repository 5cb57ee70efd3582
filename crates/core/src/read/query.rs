//! Queries: the one form that every protocol's searches take on their way to the engine.

use std::sync::Arc;

use super::rank::Rank;
use crate::limits::{EXCLUDE_IDS_MAX, RANK_MAX};
use crate::{Filter, Ids, Matrix, Projection, RequestError};

/// One ranking of points: of the whole collection, or of what its prefetches found.
///
/// These are all the search options. A plain search is a query with no prefetch.
#[derive(Debug, Clone)]
pub struct Query {
    pub rank: Rank,
    /// Queries that run first. This one fuses their hits, or ranks only the points that they found.
    pub prefetch: Vec<Query>,
    /// The vector field, for a rank that compares vectors.
    pub field: String,
    /// Where the vectors of the rank's example ids are, if not in `field` of this collection.
    pub lookup_from: Option<Lookup>,
    pub k: u64,
    /// The number of best hits to pass over. A prefetch has none.
    pub offset: u64,
    /// Applies before selection, and to the prefetches too.
    pub filter: Option<Arc<Filter>>,
    /// The points among which the rarity of terms and the mean length of texts are counted. By default, all.
    pub corpus: Option<Arc<Filter>>,
    /// Points to leave out, in the same way. Unknown ids are ignored.
    pub exclude: Ids,
    /// The worst score to keep: the lowest similarity, or the greatest distance.
    pub threshold: Option<f32>,
    pub with_payload: bool,
    /// The part of each payload to show, if not all of it.
    pub projection: Option<Projection>,
    /// Asks for each hit's vectors, in every field.
    pub with_vector: bool,
    /// The number of lists to read in the field's index, which makes the search approximate.
    pub probes: Option<u64>,
    /// The least mean recall of an answer that may be approximate. By default it is the collection's.
    pub recall: Option<f32>,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            rank: Rank::ById,
            prefetch: Vec::new(),
            field: String::new(),
            lookup_from: None,
            k: 10,
            offset: 0,
            filter: None,
            corpus: None,
            exclude: Ids::default(),
            threshold: None,
            with_payload: true,
            projection: None,
            with_vector: false,
            probes: None,
            recall: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Lookup {
    /// A collection's name, or an alias.
    pub collection: String,
    /// The query's own field by default.
    pub field: Option<String>,
}

impl Query {
    /// The query itself, and then its prefetches at all depths.
    pub fn stages(&self) -> impl Iterator<Item = &Query> {
        let (mut next, mut waiting) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            let stage = next.take().or_else(|| waiting.pop())?;
            waiting.extend(stage.prefetch.iter().rev());
            Some(stage)
        })
    }

    pub fn check_recall(recall: f32) -> Result<(), RequestError> {
        if (0.5..=1.0).contains(&recall) {
            Ok(())
        } else {
            Err(RequestError::rule("recall", "must be from 0.5 to 1"))
        }
    }

    /// Checks this stage, but not its prefetches.
    pub fn check(&self, dialect: Dialect) -> Result<(), RequestError> {
        if dialect == Dialect::Native {
            if self.k == 0 {
                return Err(RequestError::rule("k", "must be at least 1"));
            }
            let actual = self.offset.saturating_add(self.k);
            if actual > RANK_MAX.into() {
                return Err(RequestError::Limit { what: "`offset` + `k`", actual, limit: RANK_MAX.into() });
            }
        }
        if self.threshold.is_some_and(|threshold| !threshold.is_finite()) {
            let member = if dialect == Dialect::Native { "threshold" } else { "score_threshold" };
            return Err(RequestError::rule(member, "must be a finite float32"));
        }
        if self.probes == Some(0) {
            return Err(RequestError::rule("probes", "must be at least 1"));
        }
        if self.probes.is_some() && self.recall.is_some() {
            return Err(RequestError::rule("recall", "and `probes` do not go together; give one of them"));
        }
        self.recall.map_or(Ok(()), Self::check_recall)?;
        self.exclude.check("the number of ids in `exclude`", EXCLUDE_IDS_MAX)?;
        self.rank.check(self.prefetch.len())
    }
}

/// Whose rules a request follows. The protocols differ only in these ways:
///
/// | | `Native` | `Qdrant` |
/// |---|---|---|
/// | A score equal to the threshold | Passes, and the reply says if more did | Fails, except after fusion |
/// | `offset + k` above the limit | Is refused | Is refused only if that many points match |
/// | A zero query under cosine | Is refused | Scores 0 against every point |
/// | A weight in RRF | Multiplies a hit's share | Divides its place |
/// | Versions of the hits | Come with their payloads | Always come |
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Native,
    Qdrant,
}

/// Queries that all see the same version of a collection.
#[derive(Debug, Clone)]
pub struct QueryRequest {
    pub queries: Vec<Query>,
    /// The query vectors of [`Rank::Row`] and [`Rank::EachRow`]. In f32 they reach the device uncopied.
    pub vectors: Option<Matrix>,
    pub dialect: Dialect,
    /// Whether a bad query gets an error of its own and harms no other. Otherwise it refuses the request, as
    /// does a fault in options that several queries share.
    pub isolates_faults: bool,
}

impl QueryRequest {
    /// A native batch.
    pub fn batch(queries: Vec<Query>) -> Self {
        Self { queries, vectors: None, dialect: Dialect::Native, isolates_faults: true }
    }

    /// A native batch with one query for each row of `vectors`, and the same `options` for all.
    pub fn packed(vectors: Matrix, options: Query) -> Self {
        Self { vectors: Some(vectors), ..Self::batch(vec![Query { rank: Rank::EachRow, ..options }]) }
    }

    pub fn qdrant(queries: Vec<Query>) -> Self {
        Self { queries, vectors: None, dialect: Dialect::Qdrant, isolates_faults: false }
    }
}

/// One native query, whose fault is the request's error.
impl From<Query> for QueryRequest {
    fn from(query: Query) -> Self {
        Self { isolates_faults: false, ..Self::batch(vec![query]) }
    }
}
