//! Searches and pooled lookups.

use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use truenear_core::limits::{BAGS_MAX, QUERIES_MAX};
use truenear_core::{Bag, Code, Hits, Ids, Item, Outcome, Pool, Query, QueryRequest, Rank};

use super::extract::{InCollection, JsonBody, Upload};
use super::json::{self, sized_reply};
use super::lists::{Capped, Lazy, Object};
use super::point_replies::{Components, PointReply};
use super::search_vector::extract_vector;
use super::{in_collection, native};
use crate::Access::Read;
use crate::filters::BatchFilters;
use crate::openapi::{Operation, schemas};
use crate::{Api, ApiError, ErrorReport, Result, Routes, npy, offload};

pub fn routes() -> Routes<Api> {
    type Found = QueryReply<Vec<PointReply<'static>>>;
    let doc = Operation::new;
    let batches =
        doc("searchBatch", "Run many searches").takes::<BatchRequest>().takes_npy::<SearchParameters>();
    native()
        .post(&in_collection("/search"), Read, search)
        .doc(doc("search", "Find the nearest points").takes::<SearchRequest>().gives::<Found>())
        .post(&in_collection("/search/batch"), Read, batch)
        .doc(batches.gives::<BatchReply<Vec<Found>>>())
        .post(&in_collection("/pool"), Read, pool)
        .doc(
            doc("pool", "Combine stored vectors")
                .takes::<PoolRequest>()
                .gives::<PoolReply<Vec<schemas::Vector>>>(),
        )
}

/// Declares a request that has the search options beside members of its own. `#[serde(flatten)]` would
/// pass floats through f64, lose raw filters and accept unknown members.
///
/// A body and a query string spell `filter` and `exclude` differently, so each gives their types and readers.
macro_rules! with_search_options {
    (body $name:ident<$a:lifetime> $members:tt) => {
        with_search_options! {
            $name<$a> $members
            #[serde(borrow)]
            #[schemars(with = "Option<schemas::Filter>")]
            filter: &$a RawValue => RawValue::get,
            #[schemars(with = "Option<schemas::Ids>")]
            exclude: Ids => Ok,
        }
    };
    (
        $name:ident $(<$a:lifetime>)? { $($(#[$attribute:meta])* $member:ident: $type:ty,)* }
        $(#[$filter_attribute:meta])* filter: $filter:ty => $filter_text:expr,
        $(#[$exclude_attribute:meta])* exclude: $exclude:ty => $read_ids:expr,
    ) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, expecting = "a search: an object")]
        pub struct $name $(<$a>)? {
            $($(#[$attribute])* $member: $type,)*
            /// Hits to return; 10 by default.
            k: Option<u64>,
            /// Best hits to pass over first.
            offset: Option<u64>,
            $(#[$filter_attribute])*
            filter: Option<$filter>,
            /// Ids to leave out before selection.
            $(#[$exclude_attribute])*
            exclude: Option<$exclude>,
            /// The lowest score to return, or the greatest distance; inclusive.
            threshold: Option<f32>,
            with_payload: Option<bool>,
            with_vector: Option<bool>,
            /// The vector field to search.
            field: Option<String>,
            /// The lists of the field's index to read, which makes the search approximate.
            probes: Option<u64>,
            /// Permits an approximate answer, whose mean recall is at least this. By default it is the collection's.
            #[schemars(range(min = 0.5, max = 1))]
            recall: Option<f32>,
        }

        impl $(<$a>)? $name $(<$a>)? {
            fn into_query(self, rank: Rank, filters: &mut BatchFilters) -> Result<Query> {
                let default = Query::default();
                Ok(Query {
                    corpus: None,
                    rank,
                    prefetch: Vec::new(),
                    lookup_from: None,
                    projection: None,
                    k: self.k.unwrap_or(default.k),
                    offset: self.offset.unwrap_or(default.offset),
                    filter: filters.parse(self.filter.as_deref().map($filter_text))?,
                    exclude: self.exclude.map($read_ids).unwrap_or(Result::<Ids>::Ok(default.exclude))?,
                    threshold: self.threshold,
                    with_payload: self.with_payload.unwrap_or(default.with_payload),
                    with_vector: self.with_vector.unwrap_or(default.with_vector),
                    field: self.field.unwrap_or(default.field),
                    probes: self.probes,
                    recall: self.recall,
                })
            }
        }
    };
}

with_search_options! {
    body SearchRequest<'a> {
        vector: Option<Vec<f32>>,
        #[schemars(with = "Option<schemas::Bag>")]
        like: Option<Object<Bag>>,
    }
}

with_search_options! {
    body BatchRequest<'a> {
        vectors: Option<Capped<Vec<f32>, QUERIES_MAX>>,
        #[serde(borrow)]
        searches: Option<Capped<Object<SearchRequest<'a>>, QUERIES_MAX>>,
    }
}

// What goes with an `.npy` matrix of queries.
with_search_options! {
    SearchParameters {}
    /// As JSON text.
    filter: String => std::convert::identity,
    /// As a JSON array.
    exclude: String => parse_exclude,
}

fn parse_exclude(json: String) -> Result<Ids> {
    serde_json::from_str(&json).map_err(|error| {
        let place = "query parameter `exclude`".to_owned();
        ApiError::Decode { code: Code::InvalidId, place, problem: error.to_string() }
    })
}

impl SearchRequest<'_> {
    fn read(mut self, filters: &mut BatchFilters) -> Result<Query> {
        let rank = Rank::one_of(self.vector.take(), self.like.take().map(|Object(bag)| bag))?;
        self.into_query(rank, filters)
    }
}

impl BatchRequest<'_> {
    fn read(mut self) -> Result<Vec<Query>> {
        const COUNT: &str = "the number of queries";
        let mut filters = BatchFilters::default();
        match (self.vectors.take(), self.searches.take(), &self) {
            (Some(vectors), None, _) => {
                let ranks = vectors.checked(COUNT)?.into_iter().map(Rank::from).collect();
                Ok(vec![self.into_query(Rank::Each(ranks), &mut filters)?])
            }
            (
                None,
                Some(searches),
                Self {
                    vectors: _,
                    searches: _,
                    k: None,
                    offset: None,
                    filter: None,
                    exclude: None,
                    threshold: None,
                    with_payload: None,
                    with_vector: None,
                    field: None,
                    probes: None,
                    recall: None,
                },
            ) => {
                let read = |(at, Object(search)): (usize, Object<SearchRequest>)| {
                    search.read(&mut filters).map_err(|error| error.within(Item::Query(at)))
                };
                searches.checked(COUNT)?.into_iter().enumerate().map(read).collect()
            }
            (None, Some(_), _) => {
                Err(ApiError::rule("searches", "takes no options beside it, such as `k`; each holds its own"))
            }
            _ => Err(ApiError::rule("vectors", "or `searches` is needed, and only one of them")),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum QueryReply<H> {
    Found {
        hits: H,
        /// With a threshold: whether more points met it.
        #[serde(skip_serializing_if = "Option::is_none")]
        truncated: Option<bool>,
    },
    Refused {
        error: ErrorReport,
    },
}

#[derive(Serialize, JsonSchema)]
struct BatchReply<R> {
    results: R,
}

fn query_reply<'a>(found: &'a Hits, outcome: &'a Outcome) -> QueryReply<impl Serialize + use<'a>> {
    let Outcome { hits, truncated, detail, error, order_values: _ } = outcome;
    if let Some(error) = error {
        return QueryReply::Refused { error: ErrorReport::new(error.code(), error) };
    }
    let hit = move |at| PointReply::new(&found.points, at, Some(found.scores[at]), *detail);
    QueryReply::Found { hits: Lazy(move || hits.clone().map(hit)), truncated: *truncated }
}

fn read_search(body: &[u8]) -> Result<Query> {
    if let Some((vector, rest)) = extract_vector(body)
        && let Ok(request) = json::parse::<SearchRequest>(&rest)
    {
        return SearchRequest { vector: Some(vector), ..request }.read(&mut BatchFilters::default());
    }
    json::parse::<SearchRequest>(body)?.read(&mut BatchFilters::default())
}

async fn search(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let found = collection.query(offload(body.len(), || read_search(&body))?, None).await?;
    let outcome = found.queries.first().ok_or(ApiError::Bug)?;
    Ok(sized_reply(found.points.encoded_bytes(), &query_reply(&found, outcome)))
}

async fn batch(InCollection(collection, upload): InCollection<Upload<SearchParameters>>) -> Result<Response> {
    let batch = offload(upload.bytes(), || match upload {
        Upload::Json(body) => json::parse::<BatchRequest>(&body)?.read().map(QueryRequest::batch),
        Upload::Npy(body, mut parameters) => {
            let vectors = Some(npy::parse(body)?);
            parameters.with_payload.get_or_insert(false);
            let query = parameters.into_query(Rank::EachRow, &mut BatchFilters::default())?;
            Ok(QueryRequest { vectors, ..QueryRequest::batch(vec![query]) })
        }
    })?;
    let found = collection.query(batch, None).await?;
    let results = Lazy(|| found.queries.iter().map(|outcome| query_reply(&found, outcome)));
    let bytes = found.points.encoded_bytes().saturating_add(16 * found.queries.len());
    Ok(sized_reply(bytes, &BatchReply { results }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PoolRequest {
    #[schemars(with = "Capped<schemas::Bag, BAGS_MAX>")]
    bags: Capped<Object<Bag>, BAGS_MAX>,
    field: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct PoolReply<V> {
    vectors: V,
}

async fn pool(InCollection(collection, JsonBody(body)): InCollection) -> Result<Response> {
    let pool = offload(body.len(), || -> Result<_> {
        let PoolRequest { bags, field } = json::parse(&body)?;
        let bags: Vec<_> = bags.checked("the number of bags")?.into_iter().map(|Object(bag)| bag).collect();
        Ok(Pool::from_bags(field.unwrap_or_default(), bags)?)
    })?;
    let pooled = collection.pool(pool, None).await?;
    let bytes = 3 * (pooled.matrix.bytes().len() + pooled.rows.len());
    Ok(sized_reply(bytes, &PoolReply { vectors: Lazy(|| pooled.bags().map(Components)) }))
}
