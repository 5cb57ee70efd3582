//! Searches and pooled lookups.

use axum::extract::State;
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use truenear_core::limits::{BAGS_MAX, QUERIES_MAX};
use truenear_core::{
    Bag, BatchOptions, Code, Hits, Ids, Item, Outcome, Pool, Queries, SearchBatch, SearchOptions, Target,
};
use truenear_guard::spelt_bytes;

use super::extract::{JsonBody, Name, Upload};
use super::floats::lift_vector;
use super::json::{self, sized_reply};
use super::lists::{Capped, Lazy, Object};
use super::point_replies::{Components, PointReply};
use super::{in_collection, native};
use crate::Access::Read;
use crate::filters::{BatchFilters, parse_filter};
use crate::openapi::{Operation, shapes};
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
                .gives::<PoolReply<Vec<shapes::Vector>>>(),
        )
}

/// Declares a request that has the search options beside members of its own. `#[serde(flatten)]` would
/// pass floats through f64, lose raw filters and accept unknown members.
macro_rules! with_search_options {
    (struct $name:ident<$a:lifetime> { $($(#[$attribute:meta])* $member:ident: $type:ty,)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, expecting = "a search: an object")]
        struct $name<$a> {
            $($(#[$attribute])* $member: $type,)*
            /// Hits to return; 10 by default.
            k: Option<u64>,
            /// Best hits to pass over first.
            offset: Option<u64>,
            #[serde(borrow)]
            #[schemars(with = "Option<shapes::Filter>")]
            filter: Option<&$a RawValue>,
            /// Ids to leave out before selection.
            #[schemars(with = "Option<shapes::Ids>")]
            exclude: Option<Ids>,
            /// The lowest score to return, or the greatest distance; inclusive.
            threshold: Option<f32>,
            with_payload: Option<bool>,
            with_vector: Option<bool>,
            /// The vector field to search.
            field: Option<String>,
            /// The lists of the field's index to read, which makes the search approximate.
            probes: Option<u64>,
        }

        impl<$a> $name<$a> {
            fn split(self) -> (($($type,)*), GivenOptions<$a>) {
                let Self {
                    $($member,)* k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes
                } = self;
                let filter = filter.map(RawValue::get);
                let options =
                    GivenOptions { k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes };
                (($($member,)*), options)
            }
        }
    };
}

with_search_options! {
    struct SearchRequest<'a> {
        vector: Option<Vec<f32>>,
        #[schemars(with = "Option<shapes::Bag>")]
        like: Option<Object<Bag>>,
    }
}

with_search_options! {
    struct BatchRequest<'a> {
        vectors: Option<Capped<Vec<f32>, QUERIES_MAX>>,
        #[serde(borrow)]
        searches: Option<Capped<Object<SearchRequest<'a>>, QUERIES_MAX>>,
    }
}

#[derive(Default, PartialEq)]
struct GivenOptions<'a> {
    k: Option<u64>,
    offset: Option<u64>,
    filter: Option<&'a str>,
    exclude: Option<Ids>,
    threshold: Option<f32>,
    with_payload: Option<bool>,
    with_vector: Option<bool>,
    field: Option<String>,
    probes: Option<u64>,
}

impl GivenOptions<'_> {
    fn resolve(self, filters: Option<&mut BatchFilters>) -> Result<SearchOptions> {
        let Self { k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes } = self;
        let default = SearchOptions::default();
        Ok(SearchOptions {
            k: k.unwrap_or(default.k),
            offset: offset.unwrap_or(default.offset),
            filter: filters.map_or_else(|| parse_filter(filter), |filters| filters.parse(filter))?,
            exclude: exclude.unwrap_or(default.exclude),
            threshold,
            with_payload: with_payload.unwrap_or(default.with_payload),
            with_vector: with_vector.unwrap_or(default.with_vector),
            field: field.unwrap_or(default.field),
            probes,
        })
    }
}

impl SearchRequest<'_> {
    fn resolve(self, filters: Option<&mut BatchFilters>) -> Result<(Target, SearchOptions)> {
        let ((vector, like), options) = self.split();
        Ok((Target::one_of(vector, like.map(|Object(bag)| bag))?, options.resolve(filters)?))
    }
}

impl BatchRequest<'_> {
    fn resolve(self) -> Result<SearchBatch> {
        const COUNT: &str = "the number of queries";
        match self.split() {
            ((Some(vectors), None), options) => Ok(SearchBatch {
                queries: Queries::Listed(vectors.checked(COUNT)?.into_iter().map(Target::Vector).collect()),
                options: BatchOptions::Shared(options.resolve(None)?),
            }),
            ((None, Some(searches)), options) if options == GivenOptions::default() => {
                let mut filters = BatchFilters::default();
                let searches =
                    searches.checked(COUNT)?.into_iter().enumerate().map(|(at, Object(search))| {
                        search.resolve(Some(&mut filters)).map_err(|error| error.within(Item::Query(at)))
                    });
                Ok(SearchBatch::listed(searches.collect::<Result<Vec<_>>>()?))
            }
            ((None, Some(_)), _) => {
                Err(ApiError::rule("searches", "takes no options beside it, such as `k`; each holds its own"))
            }
            _ => Err(ApiError::rule("vectors", "or `searches` is needed, and only one of them")),
        }
    }
}

/// What goes with an `.npy` matrix of queries.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchParameters {
    k: Option<u64>,
    offset: Option<u64>,
    /// As JSON text.
    filter: Option<String>,
    /// A JSON array.
    exclude: Option<String>,
    threshold: Option<f32>,
    #[serde(default)]
    with_payload: bool,
    with_vector: Option<bool>,
    field: Option<String>,
    probes: Option<u64>,
}

impl SearchParameters {
    fn resolve(self) -> Result<SearchOptions> {
        let Self { k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes } = self;
        let exclude = exclude.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
            let place = "query parameter `exclude`".to_owned();
            ApiError::Decode { code: Code::InvalidId, place, problem: error.to_string() }
        })?;
        let (filter, with_payload) = (filter.as_deref(), Some(with_payload));
        GivenOptions { k, offset, filter, exclude, threshold, with_payload, with_vector, field, probes }
            .resolve(None)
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
    let Outcome { hits, truncated, detail, error } = outcome;
    if let Some(error) = error {
        return QueryReply::Refused { error: ErrorReport::new(error.code(), error) };
    }
    let hit = move |at| PointReply::new(&found.points, at, Some(found.scores[at]), *detail);
    QueryReply::Found { hits: Lazy(move || hits.clone().map(hit)), truncated: *truncated }
}

fn read_search(body: &[u8]) -> Result<(Target, SearchOptions)> {
    if let Some((vector, rest)) = lift_vector(body)
        && let Ok(request) = json::parse::<SearchRequest>(&rest)
    {
        return SearchRequest { vector: Some(vector), ..request }.resolve(None);
    }
    json::parse::<SearchRequest>(body)?.resolve(None)
}

pub async fn search(State(api): State<Api>, Name(name): Name, JsonBody(body): JsonBody) -> Result<Response> {
    let collection = api.engine().collection(&name)?;
    let (target, options) = offload(body.len(), || read_search(&body))?;
    let found = collection.search(target, options, None).await?;
    let outcome = found.queries.first().ok_or(ApiError::Bug)?;
    Ok(sized_reply(spelt_bytes(&found.points), &query_reply(&found, outcome)))
}

pub async fn batch(
    State(api): State<Api>,
    Name(name): Name,
    upload: Upload<SearchParameters>,
) -> Result<Response> {
    let collection = api.engine().collection(&name)?;
    let batch = offload(upload.bytes(), || match upload {
        Upload::Json(body) => json::parse::<BatchRequest>(&body)?.resolve(),
        Upload::Npy(body, parameters) => Ok(SearchBatch::packed(npy::parse(body)?, parameters.resolve()?)),
    })?;
    let found = collection.search_batch(batch, None).await?;
    let results = Lazy(|| found.queries.iter().map(|outcome| query_reply(&found, outcome)));
    let bytes = spelt_bytes(&found.points).saturating_add(16 * found.queries.len());
    Ok(sized_reply(bytes, &BatchReply { results }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PoolRequest {
    #[schemars(with = "Capped<shapes::Bag, BAGS_MAX>")]
    bags: Capped<Object<Bag>, BAGS_MAX>,
    field: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct PoolReply<V> {
    vectors: V,
}

pub async fn pool(State(api): State<Api>, Name(name): Name, JsonBody(body): JsonBody) -> Result<Response> {
    let collection = api.engine().collection(&name)?;
    let pool = offload(body.len(), || -> Result<_> {
        let PoolRequest { bags, field } = json::parse(&body)?;
        let bags: Vec<_> = bags.checked("the number of bags")?.into_iter().map(|Object(bag)| bag).collect();
        Ok(Pool::from_bags(field.unwrap_or_default(), bags)?)
    })?;
    let pooled = collection.pool(pool, None).await?;
    let bytes = 3 * (pooled.matrix.bytes().len() + pooled.rows.len());
    Ok(sized_reply(bytes, &PoolReply { vectors: Lazy(|| pooled.bags().map(Components)) }))
}
