//! Queries from their messages, the older search and recommend ones included.

use qdrant_client::qdrant as pb;
use truenear_core::filter::Number;
use truenear_core::{Bm25, Strategy};
use truenear_engine::text::Role;

use super::values::{
    each, enumerated, example, flat_vector, id, needed, shard_keys, vector, with_payload, with_vector,
};
use super::{explore, filter};
use crate::error::Result;
use crate::request::{
    Example, Examples, Fusion, GroupLookup, Key, List, LookupFrom, Mmr, OrderBy, Params, Prefetches, Query,
    Rank, Rrf, StartFrom, WithLookup,
};

/// The members that every kind of query message has, whatever else it holds.
macro_rules! common {
    ($message:ident) => {
        Query {
            filter: filter::read($message.filter)?,
            params: Some(params($message.params)?),
            score_threshold: $message.score_threshold,
            ..Query::default()
        }
    };
}

/// The members of every message but a prefetch.
macro_rules! shown {
    ($message:ident) => {
        Query {
            with_payload: with_payload($message.with_payload)?,
            with_vector: with_vector($message.with_vectors),
            shard_key: shard_keys($message.shard_key_selector)?,
            ..common!($message)
        }
    };
}

/// The members of a message in the current form, over `$rest`.
macro_rules! staged {
    ($message:ident, $rest:expr) => {
        Query {
            prefetch: Some(Prefetches(each($message.prefetch, prefetch)?)),
            query: $message.query.map(rank).transpose()?,
            using: $message.using,
            limit: $message.limit,
            lookup_from: lookup_from($message.lookup_from),
            ..$rest
        }
    };
}

macro_rules! searching {
    ($message:ident) => {
        Query {
            query: Some(Rank::Nearest(
                Example::Vector(flat_vector($message.vector, $message.sparse_indices)),
                None,
            )),
            using: $message.vector_name,
            limit: Some($message.limit.into()),
            ..shown!($message)
        }
    };
}

macro_rules! recommending {
    ($message:ident) => {
        Query {
            query: Some(Rank::Recommend(Examples {
                positive: Some(List(ids_and_vectors($message.positive, $message.positive_vectors)?)),
                negative: Some(List(ids_and_vectors($message.negative, $message.negative_vectors)?)),
                strategy: strategy($message.strategy)?,
            })),
            using: $message.using,
            limit: Some($message.limit.into()),
            lookup_from: lookup_from($message.lookup_from),
            ..shown!($message)
        }
    };
}

pub fn query(message: pb::QueryPoints) -> Result<Query> {
    Ok(Query { offset: message.offset, ..staged!(message, shown!(message)) })
}

pub fn search(message: pb::SearchPoints) -> Result<Query> {
    Ok(Query { offset: message.offset, ..searching!(message) })
}

pub fn recommend(message: pb::RecommendPoints) -> Result<Query> {
    Ok(Query { offset: message.offset, ..recommending!(message) })
}

pub fn discover(message: pb::DiscoverPoints) -> Result<Query> {
    Ok(Query {
        query: Some(explore::older_discover(message.target, message.context)?),
        using: message.using,
        filter: filter::read(message.filter)?,
        params: Some(params(message.params)?),
        limit: Some(message.limit),
        offset: message.offset,
        lookup_from: lookup_from(message.lookup_from),
        with_payload: with_payload(message.with_payload)?,
        with_vector: with_vector(message.with_vectors),
        shard_key: shard_keys(message.shard_key_selector)?,
        ..Query::default()
    })
}

pub fn query_groups(message: pb::QueryPointGroups) -> Result<Query> {
    let grouped = grouping(&message.group_by, message.group_size, message.with_lookup)?;
    Ok(grouped(staged!(message, shown!(message))))
}

pub fn search_groups(message: pb::SearchPointGroups) -> Result<Query> {
    let grouped = grouping(&message.group_by, Some(message.group_size.into()), message.with_lookup)?;
    Ok(grouped(searching!(message)))
}

pub fn recommend_groups(message: pb::RecommendPointGroups) -> Result<Query> {
    let grouped = grouping(&message.group_by, Some(message.group_size.into()), message.with_lookup)?;
    Ok(grouped(recommending!(message)))
}

fn params(given: Option<pb::SearchParams>) -> Result<Params> {
    let pb::SearchParams { exact, hnsw_ef, quantization, idf, .. } = given.unwrap_or_default();
    let corpus = filter::read(idf.and_then(|idf| idf.corpus))?;
    Ok(Params::new(exact, hnsw_ef, quantization.and_then(|it| it.oversampling), corpus))
}

fn prefetch(message: pb::PrefetchQuery) -> Result<Query> {
    Ok(staged!(message, common!(message)))
}

/// What makes a query a grouped one.
fn grouping(
    key: &str,
    group_size: Option<u64>,
    lookup: Option<pb::WithLookup>,
) -> Result<impl FnOnce(Query) -> Query + use<>> {
    let (group_by, with_lookup) = (Some(Key::parse(key)?), lookup.map(with_lookup).transpose()?);
    Ok(move |query| Query { group_by, group_size, with_lookup, ..query })
}

fn with_lookup(lookup: pb::WithLookup) -> Result<WithLookup> {
    let (with_payload, with_vectors) = (with_payload(lookup.with_payload)?, with_vector(lookup.with_vectors));
    Ok(WithLookup(GroupLookup { collection: lookup.collection, with_payload, with_vectors }))
}

fn lookup_from(location: Option<pb::LookupLocation>) -> Option<LookupFrom> {
    location.map(|it| LookupFrom { collection: it.collection_name, vector: it.vector_name })
}

fn ids_and_vectors(ids: Vec<pb::PointId>, vectors: Vec<pb::Vector>) -> Result<Vec<Example>> {
    let ids = ids.into_iter().map(|given| Ok(Example::Id(id(given)?)));
    ids.chain(vectors.into_iter().map(|given| vector(given, Role::Query).map(Example::Vector))).collect()
}

fn strategy(number: Option<i32>) -> Result<Option<Strategy>> {
    let Some(number) = number else { return Ok(None) };
    Ok(Some(match enumerated("strategy", number)? {
        pb::RecommendStrategy::AverageVector => Strategy::AverageVector,
        pb::RecommendStrategy::BestScore => Strategy::BestScore,
        pb::RecommendStrategy::SumScores => Strategy::SumScores,
    }))
}

fn rank(query: pb::Query) -> Result<Rank> {
    use pb::query::Variant as Kind;
    Ok(match needed("query", query.variant)? {
        Kind::Nearest(target) => Rank::Nearest(example(target)?, None),
        Kind::NearestWithMmr(pb::NearestInputWithMmr { nearest, mmr }) => {
            let pb::Mmr { diversity, candidates_limit } = mmr.unwrap_or_default();
            let mmr = Mmr { diversity, candidates_limit: candidates_limit.map(u64::from) };
            Rank::Nearest(example(needed("nearest", nearest)?)?, Some(mmr))
        }
        Kind::Recommend(input) => Rank::Recommend(Examples {
            positive: Some(each(input.positive, example)?),
            negative: Some(each(input.negative, example)?),
            strategy: strategy(input.strategy)?,
        }),
        Kind::Fusion(number) => match enumerated("fusion", number)? {
            pb::Fusion::Rrf => Fusion::Rrf.into(),
            pb::Fusion::Dbsf => Fusion::Dbsf.into(),
        },
        Kind::Rrf(pb::Rrf { k, weights }) => {
            Rank::Rrf(Rrf { k, weights: Some(weights).filter(|weights| !weights.is_empty()) })
        }
        Kind::OrderBy(order) => Rank::OrderBy(order_by(order)?),
        Kind::Sample(number) => enumerated("sample", number).map(|pb::Sample::Random| Rank::Random)?,
        Kind::Discover(it) => explore::discover(it)?,
        Kind::Context(pairs) => Rank::Context(explore::context(pairs)?),
        Kind::Formula(formula) => explore::formula(formula)?,
        Kind::RelevanceFeedback(feedback) => explore::feedback(feedback)?,
        Kind::Text(pb::TextQuery { query, scoring }) => {
            let pb::Bm25Params { k, b } =
                scoring.map(|pb::text_query::Scoring::Bm25(it)| it).unwrap_or_default();
            Rank::Text(query, Bm25::with(k.map(f64::from), b.map(f64::from)))
        }
    })
}

pub fn order_by(pb::OrderBy { key, direction, start_from }: pb::OrderBy) -> Result<OrderBy> {
    use pb::start_from::Value as Kind;
    let direction: pb::Direction = enumerated("direction", direction.unwrap_or_default())?;
    let start_from = match start_from.and_then(|start| start.value) {
        None => None,
        Some(Kind::Float(value)) => Some(StartFrom(filter::number(value)?)),
        Some(Kind::Integer(value)) => Some(StartFrom(Number::Int(value.into()))),
        Some(Kind::Timestamp(instant)) => Some(StartFrom(Number::Int(filter::datetime(instant)?.0.into()))),
        Some(Kind::Datetime(text)) => Some(StartFrom::datetime(&text)?),
    };
    Ok(OrderBy::new(Key::parse(&key)?, direction == pb::Direction::Desc, start_from))
}
