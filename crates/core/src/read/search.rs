//! Search requests.

use std::sync::Arc;

use crate::limits::{EXCLUDE_IDS_MAX, QUERIES_MAX, RANK_MAX};
use crate::{Bag, Filter, Ids, Matrix, RequestError};

#[derive(Debug, Clone)]
pub struct SearchOptions {
    pub k: u64,
    /// Best hits to pass over.
    pub offset: u64,
    pub filter: Option<Arc<Filter>>,
    /// Left out before selection. Unknown ids are ignored.
    pub exclude: Ids,
    /// The worst score kept: a floor for cosine and dot, a ceiling for l2.
    pub threshold: Option<f32>,
    pub with_payload: bool,
    /// Asks for the hit's vectors in every field.
    pub with_vector: bool,
    pub field: String,
    /// Asks for an approximate search, which needs an index.
    pub probes: Option<u64>,
}

impl Default for SearchOptions {
    fn default() -> Self {
        Self {
            k: 10,
            offset: 0,
            filter: None,
            exclude: Ids::default(),
            threshold: None,
            with_payload: true,
            with_vector: false,
            field: String::new(),
            probes: None,
        }
    }
}

impl SearchOptions {
    /// Checks the options, and returns `offset + k`.
    pub fn check(&self) -> Result<u32, RequestError> {
        if self.k == 0 {
            return Err(RequestError::rule("k", "must be at least 1"));
        }
        let rank = self.offset.saturating_add(self.k);
        if rank > u64::from(RANK_MAX) {
            return Err(RequestError::Limit { what: "`offset` + `k`", actual: rank, limit: RANK_MAX.into() });
        }
        if self.threshold.is_some_and(|threshold| !threshold.is_finite()) {
            return Err(RequestError::rule("threshold", "must be a finite float32"));
        }
        if self.probes == Some(0) {
            return Err(RequestError::rule("probes", "must be at least 1"));
        }
        self.exclude.check("the number of ids in `exclude`", EXCLUDE_IDS_MAX)?;
        Ok(rank as u32)
    }
}

/// What a query looks for.
#[derive(Debug, Clone)]
pub enum Target {
    Vector(Vec<f32>),
    /// The pool of stored vectors, whose own points are left out of the hits.
    Like(Bag),
}

impl Target {
    /// From a request's members, of which exactly one must be given.
    pub fn one_of(vector: Option<Vec<f32>>, like: Option<Bag>) -> Result<Self, RequestError> {
        match (vector, like) {
            (Some(vector), None) => Ok(Self::Vector(vector)),
            (None, Some(like)) => Ok(Self::Like(like)),
            _ => Err(RequestError::rule("vector", "or `like` is needed, and only one of them")),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Queries {
    /// One for each row. The matrix reaches the device uncopied.
    Packed(Matrix),
    Listed(Vec<Target>),
}

impl Queries {
    pub fn len(&self) -> usize {
        match self {
            Self::Packed(matrix) => matrix.rows(),
            Self::Listed(targets) => targets.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[derive(Debug, Clone)]
pub enum BatchOptions {
    /// A fault in these, or a packed matrix of the wrong dimension, refuses the whole request.
    Shared(SearchOptions),
    /// One for each query. A fault refuses only that query.
    Each(Vec<SearchOptions>),
}

impl BatchOptions {
    pub fn of(&self, query: usize) -> &SearchOptions {
        match self {
            Self::Shared(options) => options,
            Self::Each(options) => &options[query],
        }
    }

    pub fn as_mut_slice(&mut self) -> &mut [SearchOptions] {
        match self {
            Self::Shared(options) => std::slice::from_mut(options),
            Self::Each(options) => options,
        }
    }

    pub fn as_slice(&self) -> &[SearchOptions] {
        match self {
            Self::Shared(options) => std::slice::from_ref(options),
            Self::Each(options) => options,
        }
    }
}

#[derive(Debug, Clone)]
pub struct SearchBatch {
    pub queries: Queries,
    pub options: BatchOptions,
}

impl SearchBatch {
    pub fn packed(vectors: Matrix, options: SearchOptions) -> Self {
        Self { queries: Queries::Packed(vectors), options: BatchOptions::Shared(options) }
    }

    pub fn listed(searches: impl IntoIterator<Item = (Target, SearchOptions)>) -> Self {
        let (targets, options) = searches.into_iter().unzip();
        Self { queries: Queries::Listed(targets), options: BatchOptions::Each(options) }
    }

    /// Checks the batch's shape. Each query's own faults are found as it is planned.
    pub fn check(&self) -> Result<(), RequestError> {
        RequestError::check_limit("the number of queries", self.queries.len(), QUERIES_MAX)?;
        match &self.options {
            BatchOptions::Shared(_) => Ok(()),
            BatchOptions::Each(options) => {
                RequestError::check_count((options.len(), "sets of options"), (self.queries.len(), "queries"))
            }
        }
    }
}
