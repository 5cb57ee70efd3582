//! What one node asks of another about a sharded collection. A message is the length of its JSON in four bytes,
//! that JSON, and then any float32 values. Points are named by their ids, since each node has its own labels.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use truenear_core::{PointId, Sequence};
use truenear_store::CollectionId;
use truenear_table::QueryFault;

use super::Slices;
pub use super::filter::Filters;
use crate::{EngineError, Result};

pub const MALFORMED: EngineError = EngineError::Internal("another node's message cannot be read");
pub const FAULTS: [QueryFault; 3] = [QueryFault::NotFinite, QueryFault::TooLarge, QueryFault::Zero];

#[derive(Serialize, Deserialize)]
pub enum Message<T = Task> {
    /// It is answered with a [`NodeStatus`](super::NodeStatus).
    Survey(Survey),
    /// It is answered with an [`Answer`].
    Question(Question<T>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Survey {
    /// Tells the node to give its shards away, or to take some again.
    pub drain: Option<bool>,
    /// Views that the asker goes on reading, as for a snapshot.
    pub keep: Vec<(CollectionId, Sequence)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question<T = Task> {
    pub collection: String,
    pub id: Option<CollectionId>,
    pub sequence: Sequence,
    /// As in [`Shards`](super::Shards), if the task has filters.
    pub declared: Option<u64>,
    pub slices: Slices,
    pub task: T,
}

/// A field is named by its place among the dense ones.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Task {
    Gather {
        field: usize,
        ids: Vec<PointId>,
    },
    /// The message's values are the query vectors.
    Search(Search),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub field: usize,
    pub hits_max: usize,
    pub filters: Filters,
    pub exclusions: Vec<Vec<PointId>>,
    pub queries: Vec<Query>,
    /// The bits of each query's recall, or none if they are exact.
    pub recalls: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// Its rows of the message's values, which are several only for a multivector.
    pub vectors: Range<usize>,
    pub k: u32,
    /// Its bits, since JSON has no infinity.
    pub threshold: Option<u32>,
    /// The places of the filters that a point must all pass.
    pub filters: Vec<usize>,
    pub exclusion: Option<usize>,
}

/// The message's values are the hits' scores, or the vectors of those ids that are in `slices`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// Those of the question's slices that the node holds. It answers for all of their points, and for no others.
    pub slices: Slices,
    /// For each query, the ids of its hits, or the place of its fault in [`FAULTS`].
    pub hits: Vec<Result<Vec<PointId>, usize>>,
    pub has_too_many_hits: bool,
    /// Why the node has shed the question.
    pub busy: Option<String>,
}

pub fn encode(message: &impl Serialize, values: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message).expect("a message has only string keys");
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes.extend_from_slice(values);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, Vec<f32>)> {
    let (length, rest) = bytes.split_first_chunk().ok_or(MALFORMED)?;
    let (json, values) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(MALFORMED)?;
    let values = values.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value));
    Ok((serde_json::from_slice(json).map_err(|_| MALFORMED)?, values.collect()))
}
