//! The bodies and query parameters of searches.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use truenear_core::limits::{QUERIES_MAX, STAGES_MAX};
use truenear_core::{Bag, Code, Dense, Ids, Item, Query, Rank, Schema};
use truenear_guard::reserve_for_json;
use truenear_guard::rest::WithPayload;

use super::json;
use super::lists::{Capped, Object};
use super::ranks::{RecommendRequest, SparseRequest};
use super::search_vector::{extract_vector, extract_vectors};
use crate::filters::BatchFilters;
use crate::openapi::schemas;
use crate::ranking::{Fusion, FusionOptions, Ranking, Search, SearchReader, by_text, formula, order_by};
use crate::{ApiError, Result};

/// Declares a request that has the search options beside members of its own. `#[serde(flatten)]` would
/// pass floats through f64, lose raw filters and accept unknown members.
///
/// A body and a query string spell three options differently, so each gives their types and readers.
macro_rules! with_search_options {
    (body $name:ident<$a:lifetime> $members:tt) => {
        with_search_options! {
            $name<$a> $members
            #[serde(borrow)]
            #[schemars(with = "Option<schemas::Filter>")]
            filter: &$a RawValue => RawValue::get,
            #[schemars(with = "Option<schemas::Ids>")]
            exclude: Ids => Ok,
            with_payload: WithPayload => std::convert::identity,
        }
    };
    (
        $name:ident $(<$a:lifetime>)? { $($(#[$attribute:meta])* $member:ident: $type:ty,)* }
        $(#[$filter_attribute:meta])* filter: $filter:ty => $filter_text:expr,
        $(#[$exclude_attribute:meta])* exclude: $exclude:ty => $read_ids:expr,
        with_payload: $with_payload:ty => $read_payload:expr,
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
            with_payload: Option<$with_payload>,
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
                let payload = self.with_payload.map_or(WithPayload::All(true), $read_payload);
                Ok(Query {
                    rank,
                    prefetch: Vec::new(),
                    lookup_from: None,
                    corpus: None,
                    projection: payload.projection(),
                    k: self.k.unwrap_or(default.k),
                    offset: self.offset.unwrap_or(default.offset),
                    filter: filters.parse(self.filter.as_deref().map($filter_text))?,
                    exclude: self.exclude.map($read_ids).unwrap_or(Result::<Ids>::Ok(default.exclude))?,
                    threshold: self.threshold,
                    with_payload: payload.is_wanted(),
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
        #[schemars(with = "Option<schemas::Dense>")]
        vector: Option<Dense>,
        #[schemars(with = "Option<schemas::Bag>")]
        like: Option<Object<Bag>>,
        recommend: Option<Object<RecommendRequest>>,
        sparse: Option<Object<SparseRequest>>,
        /// Needed if the collection has several sparse fields.
        sparse_field: Option<String>,
        /// Ranks by BM25 the points that have one of its words under `text_key`.
        text: Option<String>,
        /// A payload key; `text` by default.
        text_key: Option<String>,
        /// The rarity of terms is counted among the points that pass this filter, instead of among all.
        #[serde(borrow)]
        #[schemars(with = "Option<schemas::Filter>")]
        corpus: Option<&'a RawValue>,
        /// Ranks by the numbers and datetimes under this payload key.
        order_by: Option<String>,
        descending: Option<bool>,
        /// Searches that run first. This one ranks only their hits, or fuses them if it has nothing to rank by.
        #[serde(borrow)]
        #[schemars(with = "Option<Capped<SearchRequest<'static>, STAGES_MAX>>")]
        prefetch: Option<Capped<&'a RawValue, STAGES_MAX>>,
        #[schemars(with = "Option<schemas::Fusion>")]
        fusion: Option<Fusion>,
        /// One for each ranking: the dense, the sparse and the text, or else the prefetches.
        weights: Option<Vec<f32>>,
        /// 60 by default.
        rrf_k: Option<u32>,
        /// From 0 to 1. Chooses hits that also differ from one another.
        diversity: Option<f32>,
        /// The hits that each ranking brings to a fusion or a formula, or that `diversity` chooses among.
        candidates: Option<u64>,
        /// Scores the hits of the rankings or of the prefetches, in place of a fusion.
        #[serde(borrow)]
        #[schemars(with = "Option<schemas::Expression>")]
        formula: Option<&'a RawValue>,
        /// A value for each of the formula's variables that a point may lack.
        #[serde(borrow)]
        #[schemars(with = "Option<schemas::Document>")]
        defaults: Option<&'a RawValue>,
        /// A payload key. The reply then has `k` groups.
        group_by: Option<String>,
        /// The most hits in a group; 3 by default.
        group_size: Option<u64>,
        /// Asks where the time went, and how many rows each pass kept.
        explain: Option<bool>,
    }
}

with_search_options! {
    body BatchRequest<'a> {
        #[schemars(with = "Option<Capped<schemas::Dense, QUERIES_MAX>>")]
        vectors: Option<Capped<Dense, QUERIES_MAX>>,
        #[serde(borrow)]
        searches: Option<Capped<Object<SearchRequest<'a>>, QUERIES_MAX>>,
        /// Asks where the time went, and how many rows each pass kept.
        explain: Option<bool>,
    }
}

// What goes with an `.npy` matrix of queries.
with_search_options! {
    SearchParameters {
        /// Asks where the time went, and how many rows each pass kept.
        explain: Option<bool>,
    }
    /// As JSON text.
    filter: String => std::convert::identity,
    /// As a JSON array.
    exclude: String => parse_exclude,
    with_payload: bool => WithPayload::All,
}

fn parse_exclude(json: String) -> Result<Ids> {
    serde_json::from_str(&json).map_err(|error| {
        let place = "query parameter `exclude`".to_owned();
        ApiError::Decode { code: Code::InvalidId, place, problem: error.to_string() }
    })
}

impl SearchParameters {
    /// The query for each row of the matrix, and whether to explain them.
    pub fn read(mut self) -> Result<(Query, bool)> {
        self.with_payload.get_or_insert(false);
        let explain = self.explain.unwrap_or(false);
        Ok((self.into_query(Rank::EachRow, &mut BatchFilters::default())?, explain))
    }
}

impl SearchRequest<'_> {
    fn read(mut self, reader: &mut SearchReader) -> Result<Search> {
        let prefetch = self.prefetch.take().map(|it| it.checked("the number of prefetches")).transpose()?;
        let read_prefetch = |json: &RawValue, reader: &mut SearchReader| {
            read_stage(json.get().as_bytes(), reader).map_err(|error| error.within(Item::Member("prefetch")))
        };
        let ranking = Ranking {
            vector: self.vector.take(),
            like: self.like.take().map(|Object(bag)| bag),
            recommend: self.recommend.take().map(|Object(examples)| examples.read()).transpose()?,
            sparse: self
                .sparse
                .take()
                .map(|Object(vector)| vector.read(Item::Member("sparse")))
                .transpose()?,
            sparse_field: self.sparse_field.take(),
            text: by_text(self.text.take(), self.text_key.as_deref())?,
            corpus: reader.filters.parse(self.corpus.map(RawValue::get))?,
            order_by: order_by(self.order_by.as_deref(), self.descending.unwrap_or(false))?,
            prefetch: reader.prefetches(prefetch.unwrap_or_default(), read_prefetch)?,
            fusion: FusionOptions { method: self.fusion, weights: self.weights.take(), rrf_k: self.rrf_k },
            formula: formula(self.formula.map(RawValue::get), self.defaults.map(RawValue::get))?,
            diversity: self.diversity,
            candidates: self.candidates,
        };
        let (group_by, group_size, explain) =
            (self.group_by.take(), self.group_size, self.explain.unwrap_or(false));
        let options = self.into_query(Rank::default(), &mut reader.filters)?;
        Search::new(ranking.into_query(options, reader.schema)?, group_by.as_deref(), group_size, explain)
    }
}

impl BatchRequest<'_> {
    fn read(mut self, schema: &Schema) -> Result<Vec<Query>> {
        const COUNT: &str = "the number of queries";
        let mut reader = SearchReader::new(schema);
        match (self.vectors.take(), self.searches.take(), &self) {
            (Some(vectors), None, _) => {
                let ranks = vectors.checked(COUNT)?.into_iter().map(Rank::from).collect();
                Ok(vec![self.into_query(Rank::Each(ranks), &mut reader.filters)?])
            }
            (
                None,
                Some(searches),
                Self {
                    vectors: _,
                    searches: _,
                    explain: _,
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
                    search
                        .read(&mut reader)
                        .and_then(Search::ungrouped)
                        .map_err(|error| error.within(Item::Query(at)))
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

pub fn read_search(body: &[u8], schema: &Schema) -> Result<Search> {
    read_stage(body, &mut SearchReader::new(schema))
}

/// The queries, and whether to explain them.
pub fn read_batch(body: &[u8], schema: &Schema) -> Result<(Vec<Query>, bool)> {
    let read = |request: BatchRequest| {
        let explains = request.explain.unwrap_or(false);
        Ok((request.read(schema)?, explains))
    };
    reserve_for_json(body)?;
    if let Some((vectors, rest)) = extract_vectors(body)
        && let Ok(request) = json::parse_reserved::<BatchRequest>(&rest)
    {
        return read(BatchRequest {
            vectors: Some(vectors.into_iter().map(Dense::Single).collect()),
            ..request
        });
    }
    read(json::parse_reserved(body)?)
}

fn read_stage(json: &[u8], reader: &mut SearchReader) -> Result<Search> {
    if let Some((vector, rest)) = extract_vector(json)
        && let Ok(request) = json::parse::<SearchRequest>(&rest)
    {
        return SearchRequest { vector: Some(Dense::Single(vector)), ..request }.read(reader);
    }
    json::parse::<SearchRequest>(json)?.read(reader)
}
