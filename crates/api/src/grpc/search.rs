//! The messages of searches.

use std::ops::Range;

use bytes::Bytes;
use truenear_core::limits::QUERIES_MAX;
use truenear_core::{
    Dense, Groups, Hits, Item, Outcome, Payload, Points, Query, QueryRequest, Rank, RequestError, Schema,
};
use truenear_proto::v1 as pb;

use super::columns::{given, read_ids, read_matrix, write_field_vectors, write_ids, write_point, write_term};
use super::points::read_with_payload;
use super::pool::read_bag;
use super::ranking::take_ranking;
use super::sparse::write_sparse_columns;
use crate::filters::{BatchFilters, parse_filter};
use crate::ranking::{Search, SearchReader};
use crate::{ApiError, ErrorReport, Result};

/// The query of `SearchRequest` or `SearchOptions`, which are two messages with the same options.
macro_rules! query_of {
    ($message:ident, $rank:expr, $with_payload:expr, $parse_filter:expr) => {{
        let payload = read_with_payload($with_payload, $message.payload_keys)?;
        Query {
            corpus: None,
            rank: $rank,
            prefetch: Vec::new(),
            lookup_from: None,
            projection: payload.projection(),
            k: $message.k.map_or(Query::default().k, u64::from),
            offset: $message.offset.into(),
            filter: $parse_filter(given(&$message.filter))?,
            exclude: read_ids($message.exclude)?,
            threshold: $message.threshold,
            with_payload: payload.is_wanted(),
            with_vector: $message.with_vector,
            field: $message.field,
            probes: $message.probes.map(u64::from),
            recall: $message.recall,
        }
    }};
}

pub fn read_search(request: pb::SearchRequest, schema: &Schema) -> Result<Search> {
    read_stage(request, &mut SearchReader::new(schema), false)
}

/// A search within a batch or a `prefetch`.
fn read_inner(request: pb::SearchRequest, reader: &mut SearchReader) -> Result<Search> {
    if !request.collection.is_empty() {
        return Err(ApiError::rule("collection", "goes only on the outermost request"));
    }
    read_stage(request, reader, true)
}

fn read_stage(
    mut request: pb::SearchRequest,
    reader: &mut SearchReader,
    shares_filters: bool,
) -> Result<Search> {
    let prefetch = reader.prefetches(std::mem::take(&mut request.prefetch), read_inner)?;
    let ranking = take_ranking(&mut request, prefetch, &mut reader.filters)?;
    let mut parse = |text| if shares_filters { reader.filters.parse(text) } else { parse_filter(text) };
    let options = query_of!(request, Rank::default(), request.with_payload.unwrap_or(true), parse);
    let query = ranking.into_query(options, reader.schema)?;
    Search::new(query, given(&request.group_by), request.group_size.map(u64::from), request.explain)
}

fn read_rank(vector: Vec<f32>, like: Option<pb::Bag>) -> Result<Rank> {
    Ok(Rank::one_of((!vector.is_empty()).then_some(Dense::Single(vector)), like.map(read_bag).transpose()?)?)
}

pub fn read_options(
    rank: Rank,
    options: Option<pb::SearchOptions>,
    filters: &mut BatchFilters,
) -> Result<Query> {
    let options = options.unwrap_or_default();
    Ok(query_of!(options, rank, options.with_payload, |text| filters.parse(text)))
}

pub fn read_batch(request: pb::SearchBatchRequest, schema: &Schema) -> Result<QueryRequest> {
    let pb::SearchBatchRequest { collection: _, vectors, options, searches, requests, explain: _ } = request;
    if !requests.is_empty() {
        if vectors.is_some() || options.is_some() || !searches.is_empty() {
            return Err(ApiError::rule("requests", "takes no `vectors`, `options` or `searches` beside it"));
        }
        let mut reader = SearchReader::new(schema);
        let read = |(at, request)| {
            read_inner(request, &mut reader)
                .and_then(Search::ungrouped)
                .map_err(|error| error.within(Item::Query(at)))
        };
        return Ok(QueryRequest::batch(requests.into_iter().enumerate().map(read).collect::<Result<_>>()?));
    }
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
    let truncated = found.queries.iter().any(|query| query.truncated == Some(true));
    pb::SearchResponse {
        hits: hits_of(&found, 0..found.scores.len()),
        truncated,
        groups: Vec::new(),
        explain: None,
    }
}

pub fn write_groups(Groups { groups, hits }: Groups) -> pb::SearchResponse {
    let group = |(value, places)| pb::Group { value: write_term(&value), hits: hits_of(&hits, places) };
    pb::SearchResponse {
        hits: Vec::new(),
        truncated: false,
        groups: groups.into_iter().map(group).collect(),
        explain: None,
    }
}

fn hits_of(found: &Hits, places: Range<usize>) -> Vec<pb::Hit> {
    let hit = |at| {
        let pb::Point { id, vector, vectors, sparse, payload } = write_point(&found.points, at);
        pb::Hit { id, score: found.scores[at], payload, vector, vectors, sparse }
    };
    places.map(hit).collect()
}

pub fn write_packed_hits(found: Hits) -> pb::SearchBatchResponse {
    let vectors = write_field_vectors(&found.points);
    let Hits {
        queries,
        points: Points { ids, payloads, versions: _, vectors: _, sparse, schema: _ },
        scores,
    } = found;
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

    let (ids, sparse) = (Some(write_ids(ids)), write_sparse_columns(sparse));
    pb::SearchBatchResponse {
        counts,
        statuses,
        ids,
        scores,
        payloads,
        vectors,
        sparse,
        errors,
        explain: None,
    }
}
