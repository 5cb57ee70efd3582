//! Bytes that are too many for a slot. They go up in parts, several at once, before anything names them.

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::{BlobId, Condition, Env, Key, LogError, Result};

/// Small enough that an import's batch goes up over several connections.
pub const PART_BYTES: usize = 2 << 20;
/// At 50 ms a request, these carry 2 GB/s.
const PARTS_IN_FLIGHT_MAX: usize = 48;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(deny_unknown_fields)]
pub struct Blob {
    #[prost(message, required, tag = 1)]
    pub id: BlobId,
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
    /// One for each part.
    #[prost(fixed32, repeated, tag = 3)]
    checksums: Vec<u32>,
    /// The tags of its parts, up to the last that is not 0. A reader may pass over parts by them.
    #[prost(uint32, repeated, tag = 4)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u32>,
}

impl BlobId {
    pub fn new(env: &impl Env, term: u64) -> Self {
        Self { term, nonce: env.random() }
    }
}

impl Blob {
    pub async fn write(env: &impl Env, id: BlobId, bytes: Bytes) -> Result<Self> {
        let part = |start| bytes.slice(start..bytes.len().min(start + PART_BYTES));
        let parts = Vec::from_iter((0..bytes.len()).step_by(PART_BYTES).map(|start| (0, part(start))));
        Self::write_parts(env, id, stream::iter(parts)).await
    }

    /// Each part comes with its tag.
    pub async fn write_parts(
        env: &impl Env,
        id: BlobId,
        parts: impl Stream<Item = (u32, Bytes)>,
    ) -> Result<Self> {
        let mut blob = Self { id, ..Self::default() };
        let put = |(tag, part): (u32, Bytes)| {
            let key = Key::Data(id, blob.checksums.len() as u32);
            if tag != 0 {
                blob.tags.resize(blob.checksums.len(), 0);
                blob.tags.push(tag);
            }
            blob.checksums.push(crc32fast::hash(&part));
            blob.bytes += part.len() as u64;
            env.put(key, part, Condition::Always)
        };
        parts.map(put).buffer_unordered(PARTS_IN_FLIGHT_MAX).try_collect::<Vec<bool>>().await?;
        Ok(blob)
    }

    pub async fn read(&self, env: &impl Env) -> Result<Bytes> {
        self.read_some(env, |_| true).await
    }

    /// The parts whose tags are wanted, end to end.
    pub async fn read_some(&self, env: &impl Env, is_wanted: impl Fn(u32) -> bool) -> Result<Bytes> {
        let parts = self.read_parts(env, &is_wanted);
        let mut parts: Vec<Bytes> = parts.try_collect().await?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }

    /// Each part is checked before it is given.
    pub fn read_parts<'a, E: Env>(
        &self,
        env: &'a E,
        is_wanted: &dyn Fn(u32) -> bool,
    ) -> impl Stream<Item = Result<Bytes>> + Send + use<'a, E> {
        let id = self.id;
        let get = move |(checksum, index): (u32, u32)| async move {
            let key = Key::Data(id, index);
            let part = env.get(key).await?.ok_or(LogError::damaged(key, "it is missing"))?.bytes;
            let is_intact = crc32fast::hash(&part) == checksum;
            is_intact.then_some(part).ok_or(LogError::damaged(key, "its checksum does not match"))
        };
        let mut parts = Vec::from_iter(self.checksums.iter().copied().zip(0..));
        parts.retain(|&(_, index)| is_wanted(self.tags.get(index as usize).copied().unwrap_or(0)));
        stream::iter(parts).map(get).buffered(PARTS_IN_FLIGHT_MAX)
    }
}
