//! Requests that are encoded before a run, and the decoding of their replies after it.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use prost::Message;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use truenear_proto::v1;

use crate::args::Protocol;
use crate::reference::Hit;
use crate::target::{Answers, Points, Searches, read_batch, search_request, upsert_request};

/// Requests for one route.
pub struct Requests {
    pub route: Route,
    pub bodies: Vec<Bytes>,
}

#[derive(Clone)]
pub enum Route {
    /// A method's path.
    Grpc(&'static str),
    /// A collection, and the segments of the path after its name.
    Rest(String, &'static [&'static str]),
}

/// The shape of a search request. Only the packed form carries restrictions.
#[derive(Debug, Clone, Copy)]
pub enum Form {
    GrpcSingle,
    GrpcPacked,
    RestSingle,
    RestBatch,
}

#[derive(Serialize)]
struct RestSearch<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    vector: Option<&'a [f32]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vectors: Option<Vec<&'a [f32]>>,
    k: usize,
    with_payload: bool,
}

#[derive(Deserialize)]
struct RestBatch {
    results: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    hits: Vec<Hit>,
}

impl Requests {
    pub fn grpc(path: &'static str, bodies: Vec<Bytes>) -> Arc<Self> {
        Arc::new(Self { route: Route::Grpc(path), bodies })
    }

    /// There must be some, all for one route.
    pub fn joined(parts: &[Arc<Self>]) -> Self {
        Self {
            route: parts[0].route.clone(),
            bodies: parts.iter().flat_map(|part| part.bodies.clone()).collect(),
        }
    }

    pub fn upserts(collection: &str, writes: impl Iterator<Item = Points>) -> Arc<Self> {
        let bodies = writes.map(|points| upsert_request(collection, points).encode_to_vec().into()).collect();
        Self::grpc("/truenear.v1.Truenear/Upsert", bodies)
    }

    pub fn deletes(collection: &str, lists: impl Iterator<Item = v1::Ids>) -> Arc<Self> {
        let request = |ids| {
            let selection = Some(v1::delete_points_request::Selection::Ids(ids));
            v1::DeletePointsRequest { collection: collection.to_owned(), selection }.encode_to_vec().into()
        };
        Arc::new(Self {
            route: Route::Grpc("/truenear.v1.Truenear/DeletePoints"),
            bodies: lists.map(request).collect(),
        })
    }
}

impl Form {
    /// What a client would use for this many queries.
    pub fn of(protocol: Protocol, batch: usize) -> Self {
        match (protocol, batch) {
            (Protocol::Grpc, 1) => Self::GrpcSingle,
            (Protocol::Grpc, _) => Self::GrpcPacked,
            (Protocol::Rest, 1) => Self::RestSingle,
            (Protocol::Rest, _) => Self::RestBatch,
        }
    }

    pub fn requests(
        self,
        collection: &str,
        calls: impl ParallelIterator<Item = Searches>,
    ) -> Result<Arc<Requests>> {
        let bodies =
            calls.map(|searches| Ok(self.encode(collection, searches)?.into())).collect::<Result<_>>()?;
        let route = match self {
            Self::GrpcSingle => Route::Grpc("/truenear.v1.Truenear/Search"),
            Self::GrpcPacked => Route::Grpc("/truenear.v1.Truenear/SearchBatch"),
            Self::RestSingle => Route::Rest(collection.to_owned(), &["search"]),
            Self::RestBatch => Route::Rest(collection.to_owned(), &["search", "batch"]),
        };
        Ok(Arc::new(Requests { route, bodies }))
    }

    fn encode(self, collection: &str, searches: Searches) -> Result<Vec<u8>> {
        let (values, k) = (searches.queries.to_f32(), searches.k);
        let json =
            |vector, vectors| serde_json::to_vec(&RestSearch { vector, vectors, k, with_payload: false });
        Ok(match self {
            Self::GrpcSingle => {
                let (collection, k, with_payload) = (collection.to_owned(), Some(k as u32), Some(false));
                v1::SearchRequest {
                    collection,
                    vector: values.clone(),
                    k,
                    with_payload,
                    ..Default::default()
                }
                .encode_to_vec()
            }
            Self::GrpcPacked => search_request(collection, searches).encode_to_vec(),
            Self::RestSingle => json(Some(&values[..]), None)?,
            Self::RestBatch => {
                json(None, Some(values.chunks(searches.queries.dimension() as usize).collect()))?
            }
        })
    }

    pub fn decode(self, reply: &[u8]) -> Result<Answers> {
        let results = match self {
            Self::GrpcPacked => return read_batch(Message::decode(reply)?),
            Self::GrpcSingle => {
                let hit = |v1::Hit { id, score, .. }| match id.and_then(|id| id.kind) {
                    Some(v1::point_id::Kind::Int(id)) => Ok(Hit { id, score }),
                    _ => bail!("a hit has no integer id, and only those were written"),
                };
                let hits = v1::SearchResponse::decode(reply)?.hits.into_iter().map(hit);
                vec![Found { hits: hits.collect::<Result<_>>()? }]
            }
            Self::RestSingle => vec![serde_json::from_slice(reply)?],
            Self::RestBatch => serde_json::from_slice::<RestBatch>(reply)?.results,
        };
        Ok(Answers::from_queries(&results.into_iter().map(|found| found.hits).collect::<Vec<_>>()))
    }
}
