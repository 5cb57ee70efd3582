//! The messages of searches and pooled lookups.

use bytes::Bytes;
use truenear_core::limits::{BAGS_MAX, QUERIES_MAX};
use truenear_core::{
    Bag, BagShape, Hits, Item, Missing, Outcome, Payload, Points, Pool, PoolMode, Query, QueryRequest, Rank,
    RequestError,
};
use truenear_proto::v1 as pb;

use super::columns::{given, known, read_ids, read_matrix, write_field_vectors, write_ids, write_point};
use crate::filters::{BatchFilters, parse_filter};
use crate::{ApiError, ErrorReport, Result};

/// The query of `SearchRequest` or `SearchOptions`, which are two messages with the same options.
macro_rules! query_of {
    ($message:ident, $rank:expr, $with_payload:expr, $parse_filter:expr) => {
        Query {
            corpus: None,
            rank: $rank,
            prefetch: Vec::new(),
            lookup_from: None,
            projection: None,
            k: $message.k.map_or(Query::default().k, u64::from),
            offset: $message.offset.into(),
            filter: $parse_filter(given(&$message.filter))?,
            exclude: read_ids($message.exclude)?,
            threshold: $message.threshold,
            with_payload: $with_payload,
            with_vector: $message.with_vector,
            field: $message.field,
            probes: $message.probes.map(u64::from),
            recall: $message.recall,
        }
    };
}

pub fn read_search(request: pb::SearchRequest) -> Result<Query> {
    Ok(query_of!(
        request,
        read_rank(request.vector, request.like)?,
        request.with_payload.unwrap_or(true),
        parse_filter
    ))
}

fn read_rank(vector: Vec<f32>, like: Option<pb::Bag>) -> Result<Rank> {
    Ok(Rank::one_of(Some(vector).filter(|vector| !vector.is_empty()), like.map(read_bag).transpose()?)?)
}

pub fn read_options(
    rank: Rank,
    options: Option<pb::SearchOptions>,
    filters: &mut BatchFilters,
) -> Result<Query> {
    let options = options.unwrap_or_default();
    Ok(query_of!(options, rank, options.with_payload, |text| filters.parse(text)))
}

pub fn read_batch(request: pb::SearchBatchRequest) -> Result<QueryRequest> {
    let pb::SearchBatchRequest { collection: _, vectors, options, searches } = request;
    RequestError::check_limit("the number of queries", searches.len(), QUERIES_MAX)?;
    let vectors = vectors.map(read_matrix).transpose()?;
    if let Some(matrix) = vectors.as_ref().filter(|_| !searches.is_empty()) {
        RequestError::check_count((searches.len(), "searches"), (matrix.rows(), "rows of `vectors`"))?;
    }
    let shared = searches.iter().all(|search| search.options.is_none());
    if !shared && options.is_some() {
        return Err(ApiError::rule("options", "goes on the batch or on its searches, not on both"));
    }
    let (mut ranks, mut queries, mut filters) = (Vec::new(), Vec::new(), BatchFilters::default());
    for (at, pb::Search { vector, like, options }) in searches.into_iter().enumerate() {
        let in_query = |error: ApiError| error.within(Item::Query(at));
        let rank = match vectors {
            None => read_rank(vector, like),
            Some(_) if vector.is_empty() && like.is_none() => Ok(Rank::Row(at)),
            Some(_) => Err(ApiError::rule("vectors", "holds every query, so a search gives only options")),
        };
        if shared {
            ranks.push(rank.map_err(in_query)?);
        } else {
            queries.push(rank.and_then(|rank| read_options(rank, options, &mut filters)).map_err(in_query)?);
        }
    }
    if shared {
        let rank = if vectors.is_some() { Rank::EachRow } else { Rank::Each(ranks) };
        queries.push(read_options(rank, options, &mut filters)?);
    }
    Ok(QueryRequest { vectors, ..QueryRequest::batch(queries) })
}

pub fn write_hits(found: Hits) -> pb::SearchResponse {
    let Hits { queries, points, scores } = found;
    let hits = scores.into_iter().enumerate().map(|(at, score)| {
        let pb::Point { id, vector, vectors, payload } = write_point(&points, at);
        pb::Hit { id, score, payload, vector, vectors }
    });
    pb::SearchResponse {
        hits: hits.collect(),
        truncated: queries.iter().any(|query| query.truncated == Some(true)),
    }
}

pub fn write_packed_hits(found: Hits) -> pb::SearchBatchResponse {
    let Hits { queries, points: Points { ids, payloads, versions: _, vectors, sparse: _ }, scores } = found;
    let mut payloads: Vec<Bytes> = payloads.into_iter().map(Payload::into_json).collect();
    let (mut counts, mut statuses) = (Vec::with_capacity(queries.len()), Vec::with_capacity(queries.len()));
    let mut errors = Vec::new();
    for (query, Outcome { hits, truncated, detail, error, order_values: _ }) in (0..).zip(queries) {
        counts.push(hits.len() as u32);
        statuses.push(i32::from(match (&error, truncated) {
            (Some(_), _) => pb::QueryStatus::Failed,
            (None, Some(true)) => pb::QueryStatus::Truncated,
            (None, _) => pb::QueryStatus::Ok,
        }));
        if let Some(error) = error {
            let ErrorReport { code, message } = ErrorReport::new(error.code(), &error);
            errors.push(pb::QueryError { query, code: code.to_owned(), message });
        }
        if let Some(unasked) = payloads.get_mut(hits).filter(|_| !detail.payload) {
            unasked.fill(Bytes::new());
        }
    }
    let vectors = write_field_vectors(vectors, ids.len());
    pb::SearchBatchResponse { counts, statuses, ids: Some(write_ids(ids)), scores, payloads, vectors, errors }
}

fn read_bag(pb::Bag { ids, weights, mode, missing }: pb::Bag) -> Result<Bag> {
    let (mode, missing) = read_reduction(mode, missing)?;
    Ok(Bag {
        ids: read_ids(ids)?,
        weights: Some(weights).filter(|weights| !weights.is_empty()),
        mode,
        missing,
    })
}

fn read_reduction(mode: i32, missing: i32) -> Result<(PoolMode, Missing)> {
    let mode = match known("mode", mode)? {
        pb::PoolMode::Mean => PoolMode::Mean,
        pb::PoolMode::Sum => PoolMode::Sum,
        pb::PoolMode::Concat => PoolMode::Concat,
    };
    let missing = match known("missing", missing)? {
        pb::Missing::Error => Missing::Error,
        pb::Missing::Skip => Missing::Skip,
    };
    Ok((mode, missing))
}

pub fn read_pool(request: pb::PoolRequest) -> Result<Pool> {
    let pb::PoolRequest { collection: _, bags, packed, field } = request;
    let Some(pb::PackedBags { ids, lengths, weights, mode, missing }) = packed else {
        let bags = bags
            .into_iter()
            .enumerate()
            .map(|(at, bag)| read_bag(bag).map_err(|error| error.within(Item::Bag(at))));
        return Ok(Pool::from_bags(field, bags.collect::<Result<Vec<_>>>()?)?);
    };
    if !bags.is_empty() {
        return Err(ApiError::rule("bags", "and `packed` cannot both be given"));
    }
    RequestError::check_limit("the number of bags", lengths.len(), BAGS_MAX)?;
    let (mode, missing) = read_reduction(mode, missing)?;
    Ok(Pool {
        field,
        bags: lengths.into_iter().map(|len| BagShape { len, mode, missing }).collect(),
        ids: read_ids(ids)?,
        weights: Some(weights).filter(|weights| !weights.is_empty()),
    })
}
