//! What each request means, for both transports: its defaults, its checks and its engine calls.

mod cluster;
mod collections;
mod ids;
mod query;
mod read;
mod shard_keys;
mod snapshots;
mod write;

use std::time::{Duration, Instant};

use truenear_engine::{Collection, Deadline, Engine, Strict};
use truenear_guard::ApiError;

pub use self::cluster::{LocalShard, RemoteShard, ReplicaState};
pub use self::collections::{AliasChange, log_warnings};
use crate::error::{Error, Result};
use crate::request::ShardKeys;

/// The `limit` of a query, a scroll or a facet that gives none.
const DEFAULT_LIMIT: u64 = 10;

/// What every operation of one request needs: the engine, the collection's name and the deadline.
#[derive(Clone)]
pub struct Call {
    engine: Engine,
    /// The collection or alias that it names, if any.
    name: String,
    deadline: Deadline,
    /// The size of the request, by which work on it is kept off the async threads.
    bytes: usize,
    /// Whether it only deletes points, which an unloaded collection allows.
    only_deletes: bool,
    shard_keys: Option<ShardKeys>,
    /// As it was asked for, in seconds.
    timeout: Option<u64>,
}

impl Call {
    pub fn new(engine: &Engine, name: String, deadline: Deadline, bytes: usize) -> Self {
        Self {
            engine: engine.clone(),
            name,
            deadline,
            bytes,
            only_deletes: false,
            shard_keys: None,
            timeout: None,
        }
    }

    /// The same call, on the collection of this name and in all its shard keys.
    pub fn on(&self, name: String) -> Self {
        Self { shard_keys: None, name, ..self.clone() }
    }

    /// Applies Qdrant's `timeout`, unless the transport's own deadline comes first.
    pub fn with_timeout(mut self, seconds: Option<u64>) -> Result<Self> {
        let seconds = seconds.map(|seconds| positive("timeout", seconds)).transpose()?;
        let asked = seconds.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds)));
        self.timeout = seconds;
        self.deadline = self.deadline.into_iter().chain(asked).min();
        Ok(self)
    }

    /// Runs an operation of this call, and stops waiting for it at the deadline.
    pub async fn in_time<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(deadline) = self.deadline else { return operation.await };
        tokio::time::timeout_at(deadline.into(), operation).await.map_err(|_| ApiError::Deadline)?
    }

    fn collection(&self) -> Result<Collection> {
        let find = if self.only_deletes { Engine::collection_or_unloaded } else { Engine::collection };
        let collection = find(&self.engine, &self.name)?;
        Ok(match self.chosen_keys(&collection)? {
            Some(keys) => collection.in_shard_keys(keys)?,
            None => collection,
        })
    }

    /// Runs `check` if the collection's strict mode is on.
    fn if_strict(
        &self,
        collection: &Collection,
        check: impl FnOnce(&Strict) -> truenear_engine::Result<()>,
    ) -> Result<()> {
        let Some(strict) = collection.strict()? else { return Ok(()) };
        strict.check_timeout(self.timeout.unwrap_or(0))?;
        Ok(truenear_core::offload(self.bytes, || check(&strict))?)
    }
}

fn positive(member: &'static str, value: u64) -> Result<u64> {
    if value == 0 { Err(Error::invalid(member, "value 0 invalid, must be 1 or larger")) } else { Ok(value) }
}

fn limit(given: Option<u64>) -> Result<u64> {
    positive("limit", given.unwrap_or(DEFAULT_LIMIT))
}
