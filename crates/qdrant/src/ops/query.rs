//! Queries, single, batched and grouped.

use std::collections::HashMap;

use truenear_core::filter::{Key, Term};
use truenear_core::{
    self as core, Detail, Dialect, Grouping, Groups, Item, Lookup, PointId, QueryRequest, SparseVector,
    TextRank, offload,
};
use truenear_engine::Collection;

use super::{Call, limit, positive};
use crate::error::{Error, Result};
use crate::reply::{Found, Group, Grouped, Parts};
use crate::request::{
    Example, Examples, GroupLookup, List, Mmr, Params, Query, Rank, Retrieve, Rrf, Vector, Where, WithLookup,
    WithPayload,
};

const DEFAULT_DIVERSITY: f32 = 0.5;
const DEFAULT_RRF_K: u32 = 2;
const DEFAULT_GROUP_SIZE: u64 = 3;

impl Call {
    pub async fn query(&self, query: Query) -> Result<Found> {
        Ok(self.query_batch(vec![query]).await?.remove(0))
    }

    /// All see one version of the collection, and a fault in one refuses them all.
    pub async fn query_batch(&self, mut queries: Vec<Query>) -> Result<Vec<Found>> {
        let collection = self.collection()?;
        self.resolve_queries(&mut queries).await?;
        let planned = queries.into_iter().map(|query| translate(&collection, query));
        let (queries, parts): (_, Vec<_>) = offload(self.bytes, || planned.collect::<Result<_>>())?;
        Ok(Found::of_each(parts, collection.query(QueryRequest::qdrant(queries), self.deadline).await?))
    }

    pub async fn query_groups(&self, mut query: Query) -> Result<Grouped> {
        let collection = self.collection()?;
        query.offset = None;
        let grouping = Grouping {
            key: query.group_by.take().ok_or_else(|| Error::missing("group_by"))?.0,
            groups: limit(query.limit)?,
            size: positive("group_size", query.group_size.take().unwrap_or(DEFAULT_GROUP_SIZE))?,
        };
        let lookup = query.with_lookup.take();
        self.resolve_queries(std::slice::from_mut(&mut query)).await?;
        let (query, parts) = offload(self.bytes, || translate(&collection, query))?;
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
        let found = source.retrieve(Retrieve { ids, with_payload, with_vector, _shard_key: None }).await?;
        let places: HashMap<PointId, usize> = found.ids().zip(0..).collect();
        for (group, id) in groups.into_iter().zip(stored) {
            group.lookup = id.and_then(|id| places.get(&id).copied());
        }
        Ok(found)
    }
}

fn translate(collection: &Collection, mut query: Query) -> Result<(core::Query, Parts)> {
    let payload = query.with_payload.take().unwrap_or(WithPayload::All(false));
    let parts = Parts::new(collection, payload, query.with_vector.take())?;
    let offset = query.offset.take().unwrap_or(0);
    let Detail { payload: with_payload, vectors: with_vector } = parts.detail();
    Ok((core::Query { offset, with_payload, with_vector, ..stage(query, false)? }, parts))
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
        Rank::Dbsf => core::Rank::Dbsf,
        Rank::Text(text, bm25) => {
            let key = Key::parse(using.ok_or_else(|| Error::missing("using"))?)?;
            core::Rank::Text(TextRank { key, text, bm25 })
        }
        Rank::OrderBy(order) => core::Rank::OrderBy(order.0),
        Rank::Random => core::Rank::Random,
    })
}

fn example(example: Example) -> Result<core::Example> {
    Ok(match example {
        Example::Id(id) => core::Example::Id(id),
        Example::Vector(Vector::Dense(vector)) => core::Example::Dense(vector),
        Example::Vector(Vector::Sparse { indices, values }) => core::Example::Sparse(
            SparseVector::new(&indices, &values).map_err(|fault| fault.of(Item::Member("query")))?,
        ),
    })
}
