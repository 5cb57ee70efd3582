//! Reads one collection from the bucket again, for a node that gains shards: from the latest checkpoint, or else from
//! the entry that added it, and then along the log.

use std::collections::VecDeque;

use futures_util::future::try_join_all;
use truenear_cluster_log::{Blob, Entry, Result, Tail};
use truenear_core::Sequence;
use truenear_engine::{Beginning, History};
use truenear_store::{CatalogueChange, Change, CollectionChange, CollectionId, Slices};

use super::{Entries, State};
use crate::bucket::Bucket;
use crate::error::{local, refusal};
use crate::replica::{read_body, read_label};
use crate::runtime::RUNTIME;
use crate::streams::download_parts;

/// Changes are read together until their whole bodies have this size.
const STEP_BYTES: u64 = 128 << 20;

struct LogHistory {
    bucket: Bucket,
    id: CollectionId,
    slices: Slices,
    /// What comes next: these entries, then those in the checkpoint's blobs, and then the log's.
    entries: VecDeque<Entry>,
    later: VecDeque<Blob>,
    tail: Tail,
}

pub async fn open(bucket: Bucket, id: CollectionId, slices: Slices) -> Result<Beginning> {
    let (state, tail) = Tail::open(&bucket).await?;
    let mut history =
        LogHistory { bucket, id, slices, entries: VecDeque::new(), later: VecDeque::new(), tail };
    let (change, blob) =
        match State::decode(&state)?.collections.into_iter().find(|(_, saved)| saved.id == id) {
            Some((name, saved)) => {
                history.later.extend(saved.points.later.into_iter().map(|later| later.entries));
                (CatalogueChange::Restore { name, settings: saved.settings }, Some(saved.points.snapshot))
            }
            None => loop {
                let entry = history.next_entry().await?;
                if let Change::Catalogue { version, change } = read_label(&entry)?
                    && version == id
                {
                    break (change, entry.blobs().next().cloned());
                }
            },
        };
    let (snapshot, downloading) = download_parts(history.bucket.clone(), blob, slices);
    RUNTIME.spawn(async {
        if let Err(error) = downloading.await {
            tracing::warn!(%error, "a snapshot could not be downloaded");
        }
    });
    Ok(Beginning { change, snapshot: Box::new(snapshot), history: Box::new(history) })
}

impl LogHistory {
    async fn next_entry(&mut self) -> Result<Entry> {
        loop {
            if let Some(entry) = self.entries.pop_front() {
                return Ok(entry);
            }
            self.entries = match self.later.pop_front() {
                Some(blob) => Entries::read(&self.bucket, &blob).await?.into(),
                None => self
                    .tail
                    .next(&self.bucket)
                    .await?
                    .ok_or(local("the log ends before this node's state"))?
                    .into(),
            };
        }
    }

    async fn read(&mut self, mut reached: Sequence, until: Sequence) -> Result<Vec<CollectionChange>> {
        let (mut reads, mut bytes) = (Vec::new(), 0);
        while reached < until && bytes < STEP_BYTES {
            let entry = self.next_entry().await?;
            if let Change::Collection { id, change } = read_label(&entry)?
                && let Some(sequence) =
                    change.sequence().filter(|&sequence| id == self.id && sequence > reached)
            {
                (reached, bytes) = (sequence, bytes + entry.body_bytes());
                reads.push(read_body(self.bucket.clone(), change, entry, self.slices));
            }
        }
        Ok(try_join_all(reads).await?.into_iter().map(|(change, _)| change).collect())
    }
}

impl History for LogHistory {
    fn changes(
        &mut self,
        after: Sequence,
        until: Sequence,
    ) -> truenear_engine::Result<Vec<CollectionChange>> {
        RUNTIME.block_on(self.read(after, until)).map_err(refusal)
    }
}
