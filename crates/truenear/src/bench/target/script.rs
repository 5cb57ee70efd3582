//! Requests as bytes, for the load generator, and the reading of their replies.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::{BufMut, Bytes};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use truenear_proto::v1;

use super::{Answers, Points, Searches, grpc};
use crate::bench::args::Protocol;

/// A flag for compression, and the length of the message.
const PREFIX_BYTES: usize = 5;

/// Requests for one route.
pub struct Script {
    pub protocol: Protocol,
    pub path: String,
    pub bodies: Vec<Bytes>,
}

/// How searches are put to a server. Only the packed form carries restrictions.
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

#[derive(Deserialize)]
struct Hit {
    id: u64,
    score: f32,
}

impl Script {
    fn of_grpc(method: &str, bodies: Vec<Bytes>) -> Arc<Self> {
        Arc::new(Self { protocol: Protocol::Grpc, path: format!("/truenear.v1.Truenear/{method}"), bodies })
    }

    pub fn upserts(collection: &str, writes: impl Iterator<Item = Points>) -> Arc<Self> {
        Self::of_grpc(
            "Upsert",
            writes.map(|points| framed(&grpc::upsert_request(collection, points))).collect(),
        )
    }

    pub fn deletes(collection: &str, lists: impl Iterator<Item = v1::Ids>) -> Arc<Self> {
        let request = |ids| {
            let selection = Some(v1::delete_points_request::Selection::Ids(ids));
            framed(&v1::DeletePointsRequest { collection: collection.to_owned(), selection })
        };
        Self::of_grpc("DeletePoints", lists.map(request).collect())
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

    pub fn script(
        self,
        collection: &str,
        calls: impl ParallelIterator<Item = Searches>,
    ) -> Result<Arc<Script>> {
        let bodies = calls.map(|searches| self.write(collection, searches)).collect::<Result<_>>()?;
        let route = match self {
            Self::GrpcSingle => return Ok(Script::of_grpc("Search", bodies)),
            Self::GrpcPacked => return Ok(Script::of_grpc("SearchBatch", bodies)),
            Self::RestSingle => "search",
            Self::RestBatch => "search/batch",
        };
        let path = format!("/v1/collections/{}/{route}", utf8_percent_encode(collection, NON_ALPHANUMERIC));
        Ok(Arc::new(Script { protocol: Protocol::Rest, path, bodies }))
    }

    fn write(self, collection: &str, searches: Searches) -> Result<Bytes> {
        let (values, k) = (searches.queries.to_f32(), searches.k);
        let json =
            |vector, vectors| serde_json::to_vec(&RestSearch { vector, vectors, k, with_payload: false });
        Ok(match self {
            Self::GrpcSingle => framed(&v1::SearchRequest {
                collection: collection.to_owned(),
                vector: values.clone(),
                k: Some(k as u32),
                with_payload: Some(false),
                ..Default::default()
            }),
            Self::GrpcPacked => framed(&grpc::search_request(collection, searches)),
            Self::RestSingle => json(Some(&values[..]), None)?.into(),
            Self::RestBatch => {
                json(None, Some(values.chunks(searches.queries.dimension() as usize).collect()))?.into()
            }
        })
    }

    pub fn read(self, reply: &[u8]) -> Result<Answers> {
        let message = || reply.get(PREFIX_BYTES..).context("a reply is cut short");
        let results = match self {
            Self::GrpcPacked => return grpc::answers(Message::decode(message()?)?),
            Self::GrpcSingle => {
                let hit = |v1::Hit { id, score, .. }| match id.and_then(|id| id.kind) {
                    Some(v1::point_id::Kind::Int(id)) => Ok(Hit { id, score }),
                    _ => bail!("a hit has no integer id, and only those were written"),
                };
                let hits = v1::SearchResponse::decode(message()?)?.hits.into_iter().map(hit);
                vec![Found { hits: hits.collect::<Result<_>>()? }]
            }
            Self::RestSingle => vec![serde_json::from_slice(reply)?],
            Self::RestBatch => serde_json::from_slice::<RestBatch>(reply)?.results,
        };
        let (ids, scores) =
            results.iter().flat_map(|result| &result.hits).map(|hit| (hit.id, hit.score)).unzip();
        Ok(Answers { counts: results.iter().map(|result| result.hits.len()).collect(), ids, scores })
    }
}

fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode(&mut bytes).expect("a vector grows as needed");
    bytes.into()
}
