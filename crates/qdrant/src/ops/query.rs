//! Queries, single, batched and grouped.

use std::collections::HashMap;
use std::sync::Arc;

use truenear_core::filter::{Key, Term};
use truenear_core::formula::Formula;
use truenear_core::{
    self as core, Detail, Dialect, Grouping, Groups, Item, Lookup, PointId, QueryRequest, SparseVector,
    TextRank, offload,
};
use truenear_engine::{Collection, DistanceMatrix, Strict};

use super::shard_keys::runs;
use super::{Call, limit, positive};
use crate::error::{Error, Result};
use crate::reply::{Found, Group, Grouped, Parts};
use crate::request::{
    Example, Examples, Feedback, FeedbackStrategy, GroupLookup, List, Matrix, Mmr, Pair, Params, Query, Rank,
    Retrieve, Rrf, Vector, Where, WithLookup, WithPayload,
};

const DEFAULT_DIVERSITY: f32 = 0.5;
const DEFAULT_RRF_K: u32 = 2;
const DEFAULT_GROUP_SIZE: u64 = 3;
const DEFAULT_SAMPLE: u64 = 10;
const DEFAULT_NEIGHBOURS: u64 = 3;

impl Call {
    pub async fn query(&self, query: Query) -> Result<Found> {
        Ok(self.query_batch(vec![query]).await?.remove(0))
    }

    /// A fault in one refuses them all. Neighbours with the same shard keys see one version of the collection.
    pub async fn query_batch(&self, queries: Vec<Query>) -> Result<Vec<Found>> {
        let collection = self.collection()?;
        self.if_strict(&collection, |strict| check_batch(strict, &queries))?;
        let mut answers = Vec::new();
        for (keys, queries) in runs(queries, |query| &mut query.shard_key) {
            answers.extend(match keys {
                None => self.query_together(&collection, queries).await?,
                keys => {
                    let call = self.within(keys);
                    call.query_together(&call.collection()?, queries).await?
                }
            });
        }
        Ok(answers)
    }

    async fn query_together(&self, collection: &Collection, mut queries: Vec<Query>) -> Result<Vec<Found>> {
        self.resolve_queries(&mut queries).await?;
        let planned = queries.into_iter().map(|query| translate(collection, query));
        let (queries, parts): (Vec<_>, Vec<_>) = offload(self.bytes, || planned.collect::<Result<_>>())?;
        self.if_strict(collection, |strict| strict.admit_queries(&queries))?;
        Ok(Found::of_each(parts, collection.query(QueryRequest::qdrant(queries), self.deadline).await?))
    }

    pub async fn query_groups(&self, mut query: Query) -> Result<Grouped> {
        let collection = self.within(query.shard_key.take()).collection()?;
        self.if_strict(&collection, |strict| check_batch(strict, std::slice::from_ref(&query)))?;
        query.offset = None;
        let grouping = Grouping {
            key: query.group_by.take().ok_or_else(|| Error::missing("group_by"))?.0,
            groups: limit(query.limit)?,
            size: positive("group_size", query.group_size.take().unwrap_or(DEFAULT_GROUP_SIZE))?,
        };
        let lookup = query.with_lookup.take();
        self.resolve_queries(std::slice::from_mut(&mut query)).await?;
        let (query, parts) = offload(self.bytes, || translate(&collection, query))?;
        self.if_strict(&collection, |strict| {
            strict.check_group_key(&grouping.key)?;
            strict.check_limit(grouping.groups.saturating_mul(grouping.size))?;
            strict.admit_queries(std::slice::from_ref(&query))
        })?;
        let Groups { groups, hits } =
            collection.query_groups(query, Dialect::Qdrant, grouping, self.deadline).await?;
        let mut groups: Vec<_> =
            groups.into_iter().map(|(id, hits)| Group { id, hits, lookup: None }).collect();
        let lookups = match lookup {
            Some(lookup) => Some(self.look_up(lookup, &mut groups).await?),
            None => None,
        };
        Ok(Grouped { groups, hits: parts.of_hits(hits), lookups })
    }

    pub async fn distance_matrix(
        &self,
        Matrix { mut filter, sample, limit, using, shard_key }: Matrix,
    ) -> Result<DistanceMatrix> {
        let (sample, k) =
            (sample.unwrap_or(DEFAULT_SAMPLE), positive("limit", limit.unwrap_or(DEFAULT_NEIGHBOURS))?);
        if sample < 2 {
            return Err(Error::OutOfRange { member: "sample", allowed: "at least 2" });
        }
        self.resolve_filter(&mut filter).await?;
        let (field, filter) = (using.unwrap_or_default(), Where::given(filter));
        let collection = self.within(shard_key).collection()?;
        self.if_strict(&collection, |strict| strict.admit_read(sample.saturating_mul(k), filter.as_deref()))?;
        Ok(collection.distance_matrix(field, filter, sample, k, self.deadline).await?)
    }

    /// Reads the points that the groups' ids name, and tells each group which is its own.
    async fn look_up(&self, lookup: WithLookup, groups: &mut [Group]) -> Result<Found> {
        let id_of = |group: &Group| match &group.id {
            Term::Int(id) => u64::try_from(*id).ok().map(PointId::Int),
            Term::Keyword(text) => Some(PointId::Text(text.clone())),
            Term::Bool(_) => None,
        };
        let GroupLookup { collection, with_payload, with_vectors: with_vector } = lookup.0;
        let (ids, groups): (Vec<_>, Vec<_>) =
            groups.iter_mut().filter_map(|it| Some((id_of(it)?, it))).unzip();
        let source = self.on(collection);
        let stored = source.find_ids(&ids).await?;
        let ids = stored.iter().flatten().cloned().collect();
        let found = source.retrieve(Retrieve { ids, with_payload, with_vector, shard_key: None }).await?;
        let places: HashMap<PointId, usize> = found.ids().zip(0..).collect();
        for (group, id) in groups.into_iter().zip(stored) {
            group.lookup = id.and_then(|id| places.get(&id).copied());
        }
        Ok(found)
    }
}

/// Checks what is lost when queries become the engine's: their number in the request, and their tuning.
fn check_batch(strict: &Strict, queries: &[Query]) -> truenear_engine::Result<()> {
    strict.check_batch(queries.len())?;
    let mut stages = Vec::from_iter(queries);
    while let Some(Query { prefetch, params, .. }) = stages.pop() {
        stages.extend(prefetch.iter().flat_map(|prefetches| &prefetches.0));
        if let Some(params) = params {
            strict.check_tuning(params.exact == Some(true), params.hnsw_ef, params.oversampling())?;
        }
    }
    Ok(())
}

fn translate(collection: &Collection, mut query: Query) -> Result<(core::Query, Parts)> {
    let payload = query.with_payload.take().unwrap_or(WithPayload::All(false));
    let parts = Parts::new(collection, payload, query.with_vector.take())?;
    // A sample of the whole collection has no order to pass over a part of.
    let is_sample =
        matches!(query.query, Some(Rank::Random)) && query.prefetch.as_ref().is_none_or(|it| it.0.is_empty());
    let offset = query.offset.take().filter(|_| !is_sample).unwrap_or(0);
    let Detail { payload: with_payload, vectors: with_vector } = parts.detail();
    let query = core::Query { offset, with_payload, with_vector, ..stage(query, false)? };
    query.stages().try_for_each(|stage| check_options(collection, stage))?;
    Ok((query, parts))
}

/// Refuses the options that a stage's rank would not use, where Qdrant does.
fn check_options(collection: &Collection, stage: &core::Query) -> Result<()> {
    let has_idf = || collection.schema().sparse.get(&stage.field).is_some_and(|field| field.idf);
    let (member, problem) = match &stage.rank {
        core::Rank::ById if stage.threshold.is_some() => ("`score_threshold`", "it needs a query"),
        core::Rank::OrderBy(_) if stage.threshold.is_some() => ("`score_threshold`", "`order_by` takes none"),
        core::Rank::Rrf { .. } | core::Rank::Dbsf { .. } if !stage.field.is_empty() => {
            ("`using`", "a fusion takes none")
        }
        rank if stage.corpus.is_some() && rank.examples().next().is_some() && !has_idf() => {
            ("`idf`", "it needs a sparse vector with the `idf` modifier")
        }
        _ => return Ok(()),
    };
    Err(Error::malformed(member, problem))
}

/// Both decoders bound the depth of prefetches. An exact stage has exact prefetches.
fn stage(query: Query, is_exact: bool) -> Result<core::Query> {
    query.params.as_ref().map_or(Ok(()), Params::check)?;
    let is_exact = is_exact || query.params.as_ref().is_some_and(|params| params.exact == Some(true));
    let prefetches = query.prefetch.unwrap_or_default().0.into_iter();
    Ok(core::Query {
        prefetch: prefetches.map(|prefetch| stage(prefetch, is_exact)).collect::<Result<_>>()?,
        rank: query.query.map(|given| rank(given, query.using.as_deref())).transpose()?.unwrap_or_default(),
        field: query.using.unwrap_or_default(),
        filter: Where::given(query.filter),
        corpus: Where::given(query.params.and_then(Params::corpus)),
        threshold: query.score_threshold,
        recall: is_exact.then_some(1.0),
        k: limit(query.limit)?,
        lookup_from: query.lookup_from.map(|from| Lookup { collection: from.collection, field: from.vector }),
        ..core::Query::default()
    })
}

fn rank(rank: Rank, using: Option<&str>) -> Result<core::Rank> {
    Ok(match rank {
        Rank::Nearest(target, None) => core::Rank::Nearest(example(target)?),
        Rank::Nearest(target, Some(Mmr { diversity, candidates_limit })) => {
            let diversity = diversity.unwrap_or(DEFAULT_DIVERSITY);
            if !(0.0..=1.0).contains(&diversity) {
                return Err(Error::OutOfRange { member: "diversity", allowed: "from 0 to 1" });
            }
            core::Rank::Mmr { target: example(target)?, diversity, candidates: candidates_limit }
        }
        Rank::Recommend(Examples { positive, negative, strategy }) => {
            let examples = |list: Option<List<_, _>>| {
                list.unwrap_or_default().0.into_iter().map(example).collect::<Result<_>>()
            };
            let strategy = strategy.unwrap_or_default();
            core::Rank::Recommend { positive: examples(positive)?, negative: examples(negative)?, strategy }
        }
        Rank::Rrf(Rrf { k, weights }) => {
            let k = k.unwrap_or(DEFAULT_RRF_K);
            positive("k", k.into())?;
            core::Rank::Rrf { k, weights }
        }
        Rank::Discover(Some(target), given) => {
            core::Rank::Discover { target: example(target)?, pairs: pairs(given)? }
        }
        Rank::Discover(None, given) if given.is_empty() => {
            return Err(Error::malformed("a discovery", "it needs a `target`, or a pair in `context`"));
        }
        Rank::Discover(None, given) | Rank::Context(given) => core::Rank::Context(pairs(given)?),
        Rank::Feedback(Feedback { target, feedback, strategy: FeedbackStrategy::Naive { a, b, c } }) => {
            let rated = feedback.0.into_iter().map(|rated| Ok((example(rated.example)?, rated.score)));
            let (examples, scores) = rated.collect::<Result<_>>()?;
            core::Rank::Feedback(Box::new(core::Feedback {
                target: example(target)?,
                examples,
                scores,
                a,
                b,
                c,
            }))
        }
        Rank::Formula(expression, defaults) => {
            core::Rank::Formula(Arc::new(Formula::new(expression, defaults.as_ref().map(|json| json.get()))?))
        }
        Rank::Dbsf(weights) => core::Rank::Dbsf { weights },
        Rank::Text(text, bm25) => {
            let key = Key::parse(using.ok_or_else(|| Error::missing("using"))?)?;
            core::Rank::Text(TextRank { key, text, bm25 })
        }
        Rank::OrderBy(order) => core::Rank::OrderBy(order.0),
        Rank::Random => core::Rank::Random,
    })
}

fn pairs(pairs: Vec<Pair>) -> Result<Vec<[core::Example; 2]>> {
    pairs.into_iter().map(|pair| Ok([example(pair.positive)?, example(pair.negative)?])).collect()
}

fn example(example: Example) -> Result<core::Example> {
    Ok(match example {
        Example::Id(id) => core::Example::Id(id),
        Example::Vector(Vector::Dense(vector)) => vector.into(),
        Example::Vector(Vector::Sparse { indices, values }) => core::Example::Sparse(
            SparseVector::new(&indices, &values).map_err(|fault| fault.of(Item::Member("query")))?,
        ),
    })
}
