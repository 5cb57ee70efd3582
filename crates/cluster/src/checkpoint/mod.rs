//! What a checkpoint holds: the catalogue, and for each collection a snapshot and its later mutations.

pub mod history;
mod load;
mod save;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use truenear_cluster_log::{Blob, BlobId, Entry, Position, Replica, Result, Saved};
use truenear_core::Sequence;
use truenear_store::{CollectionId, Replay};

use crate::bucket::Bucket;
use crate::error::local;
use crate::replica::Directory;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct State {
    version: u64,
    aliases: BTreeMap<String, String>,
    collections: BTreeMap<String, SavedCollection>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedCollection {
    id: CollectionId,
    settings: String,
    /// [`Entries`] that set its indexes, with their checksum.
    indexes: Option<(Blob, u32)>,
    points: SavedPoints,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedPoints {
    snapshot: Blob,
    snapshot_sequence: Sequence,
    /// The mutations since the snapshot, oldest first.
    later: Vec<Later>,
}

impl SavedPoints {
    fn sequence(&self) -> Sequence {
        self.later.last().map_or(self.snapshot_sequence, |later| later.sequence)
    }
}

/// The mutations that one checkpoint added.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Later {
    /// [`Entries`], as the log had them.
    entries: Blob,
    /// The blobs that those name.
    bodies: Vec<BlobId>,
    body_bytes: u64,
    /// That of the last mutation.
    sequence: Sequence,
    saved_ms: u64,
}

#[derive(prost::Message)]
struct Entries {
    #[prost(message, repeated, tag = 1)]
    entries: Vec<Entry>,
}

impl Entries {
    async fn read(bucket: &Bucket, blob: &Blob) -> Result<Vec<Entry>> {
        Ok(Self::decode(blob.read(bucket).await?).map_err(local)?.entries)
    }
}

impl State {
    fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes)
            .map_err(|error| local(format!("a checkpoint is from a newer version: {error}")))
    }

    fn encode(&self) -> Saved {
        let mut blobs = Vec::new();
        for SavedCollection { indexes, points, .. } in self.collections.values() {
            blobs.extend(indexes.iter().map(|(blob, _)| blob.id).chain([points.snapshot.id]));
            blobs
                .extend(points.later.iter().flat_map(|later| later.bodies.iter().chain([&later.entries.id])));
        }
        Saved { state: serde_json::to_vec(self).expect("a checkpoint has only string keys").into(), blobs }
    }
}

/// A data directory as the log's replica.
pub(crate) struct Checkpointed<T> {
    pub directory: Directory<T>,
    /// A collection gets a new snapshot once it has changed for this long, so that what was deleted leaves the bucket.
    pub erase_after: Duration,
}

impl<T: Replay> Checkpointed<T> {
    /// The checkpoint with which a directory starts a cluster.
    pub async fn first(&self) -> Result<Saved> {
        Ok(self.save(0, State::default(), Vec::new()).await?.encode())
    }
}

impl<T: Replay> Replica for Checkpointed<T> {
    async fn load(&self, state: Bytes, position: Position) -> Result<()> {
        self.directory.load(State::decode(&state)?, position).await
    }

    async fn apply(&self, entries: Vec<Entry>) -> Result<()> {
        self.directory.apply_entries(entries).await
    }

    async fn checkpoint(&self, term: u64, previous: Bytes, entries: Vec<Entry>) -> Result<Option<Saved>> {
        let has_entries = !entries.is_empty();
        let saved = self.save(term, State::decode(&previous)?, entries).await?.encode();
        Ok((has_entries || saved.state != previous).then_some(saved))
    }
}
