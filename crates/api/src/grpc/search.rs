//! The messages of searches and pooled lookups.

use bytes::Bytes;
use truenear_core::limits::{BAGS_MAX, QUERIES_MAX};
use truenear_core::{
    Bag, BagShape, BatchOptions, Hits, Item, Missing, Outcome, Payload, Points, Pool, PoolMode, Queries,
    RequestError, SearchBatch, SearchOptions, Target,
};
use truenear_proto::v1 as pb;

use super::columns::{given, known, read_ids, read_matrix, write_field_vectors, write_ids, write_point};
use crate::filters::{BatchFilters, parse_filter};
use crate::{ApiError, ErrorReport, Result};

pub fn read_search(request: pb::SearchRequest) -> Result<(Target, SearchOptions)> {
    let pb::SearchRequest {
        collection: _,
        vector,
        like,
        k,
        offset,
        filter,
        exclude,
        threshold,
        with_payload,
        with_vector,
        field,
        probes,
    } = request;
    let with_payload = with_payload.unwrap_or(true);
    let options =
        pb::SearchOptions { k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes };
    Ok((read_target(vector, like)?, read_options(Some(options), None)?))
}

fn read_target(vector: Vec<f32>, like: Option<pb::Bag>) -> Result<Target> {
    Ok(Target::one_of(Some(vector).filter(|vector| !vector.is_empty()), like.map(read_bag).transpose()?)?)
}

pub fn read_options(
    options: Option<pb::SearchOptions>,
    filters: Option<&mut BatchFilters>,
) -> Result<SearchOptions> {
    let pb::SearchOptions { k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes } =
        options.unwrap_or_default();
    let filter = given(&filter);
    Ok(SearchOptions {
        k: k.map_or(SearchOptions::default().k, u64::from),
        offset: offset.into(),
        filter: filters.map_or_else(|| parse_filter(filter), |filters| filters.parse(filter))?,
        exclude: read_ids(exclude)?,
        threshold,
        with_payload,
        with_vector,
        field,
        probes: probes.map(u64::from),
    })
}

pub fn read_batch(request: pb::SearchBatchRequest) -> Result<SearchBatch> {
    let pb::SearchBatchRequest { collection: _, vectors, options, searches } = request;
    RequestError::check_limit("the number of queries", searches.len(), QUERIES_MAX)?;
    let matrix = vectors.map(read_matrix).transpose()?;
    if let Some(matrix) = matrix.as_ref().filter(|_| !searches.is_empty()) {
        RequestError::check_count((searches.len(), "searches"), (matrix.rows(), "rows of `vectors`"))?;
    }
    let shared = searches.iter().all(|search| search.options.is_none());
    if !shared && options.is_some() {
        return Err(ApiError::rule("options", "goes on the batch or on its searches, not on both"));
    }
    let (mut targets, mut each, mut filters) = (Vec::new(), Vec::new(), BatchFilters::default());
    for (at, pb::Search { vector, like, options }) in searches.into_iter().enumerate() {
        let in_query = |error: ApiError| error.within(Item::Query(at));
        if matrix.is_none() {
            targets.push(read_target(vector, like).map_err(in_query)?);
        } else if !vector.is_empty() || like.is_some() {
            return Err(in_query(ApiError::rule(
                "vectors",
                "holds every query, so a search gives only options",
            )));
        }
        if !shared {
            each.push(read_options(options, Some(&mut filters)).map_err(in_query)?);
        }
    }
    Ok(SearchBatch {
        queries: matrix.map_or(Queries::Listed(targets), Queries::Packed),
        options: if shared {
            BatchOptions::Shared(read_options(options, None)?)
        } else {
            BatchOptions::Each(each)
        },
    })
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
    for (query, Outcome { hits, truncated, detail, error }) in (0..).zip(queries) {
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
