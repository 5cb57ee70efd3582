//! What a native search ranks by, whichever transport brought it, and the stages that this stands for.

use std::sync::Arc;

use serde::Deserialize;
use truenear_core::formula::{Expression, Formula};
use truenear_core::limits::{QUERIES_MAX, RANK_MAX};
use truenear_core::{
    Bag, Bm25, Dense, Example, Filter, Grouping, OrderBy, Query, Rank, RequestError, Schema, SparseVector,
    TextRank,
};
use truenear_guard::reserve_for_json;

use crate::filters::{BatchFilters, parse_key};
use crate::{ApiError, Result};

/// The hits that each ranking brings to a fusion, unless the page is deeper.
const CANDIDATES: u64 = 50;
/// The constant of the paper that introduced reciprocal rank fusion.
const RRF_K: u32 = 60;
const TEXT_KEY: &str = "text";
const GROUP_SIZE: u64 = 3;
/// Levels of prefetches under a search.
const DEPTH_MAX: usize = 8;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fusion {
    Rrf,
    Dbsf,
}

/// The members of a search besides its options. docs/ranking.md says what each means.
pub struct Ranking {
    pub vector: Option<Dense>,
    pub like: Option<Bag>,
    pub recommend: Option<Rank>,
    pub sparse: Option<SparseVector>,
    pub sparse_field: Option<String>,
    pub text: Option<TextRank>,
    pub corpus: Option<Arc<Filter>>,
    pub order_by: Option<OrderBy>,
    pub prefetch: Vec<Query>,
    pub fusion: FusionOptions,
    pub formula: Option<Formula>,
    pub diversity: Option<f32>,
    pub candidates: Option<u64>,
}

#[derive(Default, PartialEq)]
pub struct FusionOptions {
    pub method: Option<Fusion>,
    pub weights: Option<Vec<f32>>,
    pub rrf_k: Option<u32>,
}

pub struct Search {
    pub query: Query,
    pub grouping: Option<Grouping>,
    pub explain: bool,
}

impl Ranking {
    /// `options` has the search's `k`, filter and so on, and no rank yet.
    pub fn into_query(mut self, mut options: Query, schema: &Schema) -> Result<Query> {
        let has_order = self.order_by.is_some();
        let mut stages = self.take_stages(&mut options, schema)?.into_iter().flatten();
        let Self { prefetch, fusion, formula, diversity, candidates, corpus, .. } = self;
        if let Some(candidates) = candidates {
            RequestError::check_range("candidates", "`candidates`", candidates, RANK_MAX as usize)?;
        }
        let depth = candidates.unwrap_or(CANDIDATES.max(options.offset.saturating_add(options.k)));
        let refuse = |member, rule| Err(ApiError::rule(member, rule));
        let has_formula = formula.is_some();
        let merger = |fusion: FusionOptions| match formula {
            Some(_) if fusion != FusionOptions::default() => Err(ApiError::rule(
                "formula",
                "takes the place of `fusion`; to score a fusion, put that in `prefetch`",
            )),
            Some(formula) => Ok(Rank::Formula(Arc::new(formula))),
            None => fusion.into_rank(),
        };
        let mut query = match (stages.next(), stages.next()) {
            (None, _) if prefetch.is_empty() => {
                return refuse(
                    "vector",
                    "or `text`, `sparse`, `like`, `recommend`, `order_by` or `prefetch` is needed",
                );
            }
            (first, None)
                if candidates.is_some() && diversity.is_none() && !(has_formula && first.is_some()) =>
            {
                return refuse("candidates", "needs several rankings, a `formula` or `diversity`");
            }
            (None, _) => Query { rank: merger(fusion)?, prefetch, ..options },
            (Some(_), None) if !has_formula && fusion != FusionOptions::default() => {
                return refuse("fusion", "and its options need several rankings, or `prefetch` alone");
            }
            (Some(Query { rank, field, probes, .. }), None) if !has_formula => {
                Query { rank, field, probes, prefetch, ..options }
            }
            _ if has_order => {
                return refuse("order_by", "ranks alone; to order a search's hits, put it in `prefetch`");
            }
            _ if !prefetch.is_empty() => {
                return refuse("prefetch", "goes with one ranking, with a `formula`, or with neither");
            }
            (Some(first), second) => {
                // A bag's own points must not come back through the other rankings.
                if let Rank::Like(bag) = &first.rank {
                    options.exclude.extend(bag.ids.iter());
                }
                let prefetch =
                    [first].into_iter().chain(second).chain(stages).map(|stage| Query { k: depth, ..stage });
                Query { rank: merger(fusion)?, prefetch: prefetch.collect(), ..options }
            }
        };
        if let Some(diversity) = diversity {
            let Rank::Nearest(target) = query.rank else {
                return refuse("diversity", "needs `vector` or `sparse` alone; put the rest in `prefetch`");
            };
            query.rank = Rank::Mmr { target, diversity, candidates: Some(depth) };
        }
        query.corpus = corpus;
        hand_down(&mut query);
        Ok(query)
    }

    /// A stage for each ranking that was given, in the order of `weights`. The first takes the options that are
    /// its own out of `options`.
    fn take_stages(&mut self, options: &mut Query, schema: &Schema) -> Result<[Option<Query>; 4]> {
        let dense = match (self.vector.take(), self.like.take(), self.recommend.take()) {
            (None, None, recommend) => recommend,
            (vector, like, None) => Some(Rank::one_of(vector, like)?),
            _ => return Err(ApiError::rule("recommend", "cannot stand beside `vector` or `like`")),
        };
        let (field, probes) = (std::mem::take(&mut options.field), options.probes.take());
        if dense.is_none() && (!field.is_empty() || probes.is_some()) {
            return Err(ApiError::rule("field", "and `probes` go only with `vector`, `like` or `recommend`"));
        }
        let stage = |rank| Query { rank, ..Query::default() };
        let sparse = self.sparse.take().map(|vector| -> Result<_> {
            let field = sparse_field_of(self.sparse_field.take(), schema)?;
            Ok(Query { field, ..stage(Rank::Nearest(Example::Sparse(vector))) })
        });
        Ok([
            dense.map(|rank| Query { field, probes, recall: options.recall, ..stage(rank) }),
            sparse.transpose()?,
            self.text.take().map(Rank::Text).map(stage),
            self.order_by.take().map(Rank::OrderBy).map(stage),
        ])
    }
}

/// Gives a stage's corpus and recall to the prefetches under it that have none of their own.
fn hand_down(stage: &mut Query) {
    for prefetch in &mut stage.prefetch {
        prefetch.corpus = prefetch.corpus.take().or_else(|| stage.corpus.clone());
        if prefetch.probes.is_none() {
            // As in a plain search, only the first page may be approximate.
            prefetch.recall = if stage.offset > 0 { Some(1.0) } else { prefetch.recall.or(stage.recall) };
        }
        hand_down(prefetch);
    }
}

/// The field that was named, or else the collection's only sparse one.
fn sparse_field_of(named: Option<String>, schema: &Schema) -> Result<String> {
    let mut fields = schema.sparse.keys();
    match (named, fields.next(), fields.next()) {
        (Some(named), ..) => Ok(named),
        (None, Some(only), None) => Ok(only.clone()),
        (None, Some(_), Some(_)) => {
            Err(ApiError::rule("sparse_field", "is needed, since the collection has several"))
        }
        (None, None, _) => Err(ApiError::rule("sparse", "needs a sparse field, and the collection has none")),
    }
}

impl FusionOptions {
    fn into_rank(self) -> Result<Rank> {
        match self {
            Self { method: Some(Fusion::Dbsf), weights, rrf_k: None } => Ok(Rank::Dbsf { weights }),
            Self { method: Some(Fusion::Dbsf), .. } => Err(ApiError::rule("rrf_k", "goes only with `rrf`")),
            Self { weights: Some(weights), .. } if weights.iter().any(|&weight| weight < 0.0) => {
                Err(ApiError::rule("weights", "must not be negative"))
            }
            // The core's constant goes with places from 0.
            Self { weights, rrf_k, .. } => {
                Ok(Rank::Rrf { k: rrf_k.unwrap_or(RRF_K).saturating_add(1), weights })
            }
        }
    }
}

pub fn by_text(text: Option<String>, key: Option<&str>) -> Result<Option<TextRank>> {
    let Some(text) = text else { return Ok(None) };
    Ok(Some(TextRank { key: parse_key("text_key", key.unwrap_or(TEXT_KEY))?, text, bm25: Bm25::default() }))
}

/// Both are JSON text.
pub fn formula(expression: Option<&str>, defaults: Option<&str>) -> Result<Option<Formula>> {
    expression.iter().chain(&defaults).try_for_each(|json| reserve_for_json(json.as_bytes()))?;
    match expression {
        Some(expression) => Ok(Some(Formula::new(Expression::parse(expression)?, defaults)?)),
        None if defaults.is_some() => Err(ApiError::rule("defaults", "needs `formula`")),
        None => Ok(None),
    }
}

pub fn order_by(key: Option<&str>, descending: bool) -> Result<Option<OrderBy>> {
    match key {
        Some(key) => {
            Ok(Some(OrderBy { key: parse_key("order_by", key)?, descending, start_from: None, after: None }))
        }
        None if descending => Err(ApiError::rule("descending", "needs `order_by`")),
        None => Ok(None),
    }
}

impl Search {
    pub fn new(query: Query, group_by: Option<&str>, group_size: Option<u64>, explain: bool) -> Result<Self> {
        let grouping = match group_by {
            None if group_size.is_some() => return Err(ApiError::rule("group_size", "needs `group_by`")),
            None => None,
            Some(_) if query.offset > 0 => {
                return Err(ApiError::rule("offset", "does not go with `group_by`"));
            }
            Some(key) => {
                let size = group_size.unwrap_or(GROUP_SIZE);
                RequestError::check_range("group_size", "`group_size`", size, RANK_MAX as usize)?;
                Some(Grouping { key: parse_key("group_by", key)?, groups: query.k, size })
            }
        };
        Ok(Self { query, grouping, explain })
    }

    /// The query of a search in a batch or in a `prefetch`.
    pub fn ungrouped(self) -> Result<Query> {
        match self.grouping {
            Some(_) => Err(ApiError::rule("group_by", "does not go in a batch or a prefetch")),
            None if self.explain => Err(ApiError::rule("explain", "goes only on the outermost request")),
            None => Ok(self.query),
        }
    }
}

/// What the searches of one request share while they are read.
pub struct SearchReader<'a> {
    pub schema: &'a Schema,
    pub filters: BatchFilters,
    /// So far. They are counted as they are read, since each takes far more memory than its text.
    prefetches: usize,
    depth: usize,
}

impl<'a> SearchReader<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, filters: BatchFilters::default(), prefetches: 0, depth: 0 }
    }

    /// Reads the entries of a `prefetch`, each with `read`.
    pub fn prefetches<T>(
        &mut self,
        entries: Vec<T>,
        read: impl Fn(T, &mut Self) -> Result<Search>,
    ) -> Result<Vec<Query>> {
        self.prefetches += entries.len();
        RequestError::check_limit("the number of stages in the request", self.prefetches, 4 * QUERIES_MAX)?;
        self.depth += 1;
        let read = |entry| -> Result<_> {
            RequestError::check_limit("the depth of `prefetch`", self.depth, DEPTH_MAX)?;
            let query = read(entry, self)?.ungrouped()?;
            if query.offset > 0 || query.with_vector || query.projection.is_some() {
                return Err(ApiError::rule("prefetch", "takes no `offset`, `with_vector` or payload keys"));
            }
            Ok(query)
        };
        let queries = entries.into_iter().map(read).collect();
        self.depth -= 1;
        queries
    }
}
