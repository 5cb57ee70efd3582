//! Makes a checkpoint from the one before, the log's entries since, and new snapshots where they pay.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use truenear_cluster_log::{Blob, BlobId, Entry, Env, LogError, Piece, Result};
use truenear_core::{Quoted, Sequence};
use truenear_engine::Layout;
use truenear_store::{
    Change, Collection, CollectionChange, CollectionId, Replay, Snapshot, Store, StoreError,
};

use super::{Checkpointed, Entries, Later, SavedCollection, SavedPoints, State};
use crate::replica::{for_each, read_label};
use crate::runtime::blocking;
use crate::streams::upload;

/// A collection as it was when the catalogue was read.
struct Pinned {
    name: String,
    id: CollectionId,
    collection: Collection,
    snapshot: Snapshot,
    settings: String,
}

fn pin_all(target: &impl Replay, store: &Store) -> Result<(State, Vec<Pinned>), StoreError> {
    let membership = store.membership().expect("the directory has joined");
    let pin = |(name, &id): (&String, _)| {
        let collection = store.collection(name)?;
        let (snapshot, settings) = (target.snapshot(name, &collection), collection.settings().to_string());
        Ok(Pinned { name: name.clone(), id, collection, snapshot, settings })
    };
    let pinned = membership.ids.iter().map(pin).collect::<Result<_, StoreError>>()?;
    Ok((
        State { version: membership.version, aliases: store.aliases(), collections: BTreeMap::new() },
        pinned,
    ))
}

/// Empty if it has no index.
fn encode_indexes(id: CollectionId, collection: &Collection) -> Result<Bytes, StoreError> {
    let mut entries = Vec::new();
    for field in collection.schema().dense.keys() {
        if let Some(index) = collection.index(field)? {
            let change =
                Change::Collection { id, change: CollectionChange::SetIndex { field: field.clone(), index } };
            let body = vec![Piece { inline: change.body(), blob: None }];
            entries.push(Entry { label: change.label(), body });
        }
    }
    Ok(Entries { entries }.encode_to_vec().into())
}

impl<T: Replay> Checkpointed<T> {
    /// Only mutations and changes to fields are taken from `entries`. All else is read from the directory, which has applied them.
    pub(super) async fn save(&self, term: u64, previous: State, entries: Vec<Entry>) -> Result<State> {
        let mut mutations = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            if let Change::Collection { id, change } = read_label(&entry)?
                && let Some(sequence) = change.sequence()
            {
                mutations.entry(id).or_default().push((sequence, entry));
            }
        }
        let mut previous: BTreeMap<_, _> =
            previous.collections.into_values().map(|saved| (saved.id, saved)).collect();
        let (state, pinned) =
            self.directory.run(|target| target.with_store(|store| pin_all(target, store))).await?;
        let save = |pinned: Pinned| {
            let (previous, mutations) = (previous.remove(&pinned.id), mutations.remove(&pinned.id));
            self.save_collection(term, pinned, previous, mutations.unwrap_or_default())
        };
        let collections = for_each(pinned.into_iter().map(save).collect()).await?;
        Ok(State { collections: collections.into_iter().collect(), ..state })
    }

    async fn save_collection(
        &self,
        term: u64,
        Pinned { name, id, collection, snapshot, settings }: Pinned,
        previous: Option<SavedCollection>,
        mutations: Vec<(Sequence, Entry)>,
    ) -> Result<(String, SavedCollection)> {
        let bucket = &self.directory.bucket;
        let (old_indexes, old_points) = previous.map(|saved| (saved.indexes, saved.points)).unzip();
        let indexes = match (blocking(move || encode_indexes(id, &collection)).await, old_indexes.flatten()) {
            (Ok(bytes), _) if bytes.is_empty() => None,
            (Ok(bytes), old)
                if old.as_ref().is_none_or(|&(_, checksum)| checksum != crc32fast::hash(&bytes)) =>
            {
                let checksum = crc32fast::hash(&bytes);
                Some((Blob::write(bucket, BlobId::new(bucket, term), bytes).await?, checksum))
            }
            // A damaged index was reported when it was loaded, and the last good one is better than none.
            (_, old) => old,
        };
        let points = match old_points {
            Some(points) if !self.is_snapshot_due(&points, &mutations) => {
                self.extend(term, points, mutations).await?
            }
            old => {
                let (snapshot_sequence, is_sharded) =
                    (snapshot.sequence(), Layout::of_settings(&settings).is_some());
                match (upload(bucket, BlobId::new(bucket, term), snapshot).await, old) {
                    // A shard with no live copy must not hold up the other collections' checkpoints.
                    (Err(error @ LogError::Replica(_)), Some(points)) if is_sharded => {
                        tracing::warn!(collection = %Quoted(&name), %error, "a new snapshot must wait");
                        self.extend(term, points, mutations).await?
                    }
                    (uploaded, _) => {
                        SavedPoints { snapshot_sequence, snapshot: uploaded?, later: Vec::new() }
                    }
                }
            }
        };
        Ok((name, SavedCollection { id, settings, indexes, points }))
    }

    fn is_snapshot_due(&self, points: &SavedPoints, mutations: &[(Sequence, Entry)]) -> bool {
        let new = mutations.iter().filter(|&&(sequence, _)| sequence > points.sequence());
        let later =
            new.map(|(_, entry)| entry.body_bytes()).chain(points.later.iter().map(|later| later.body_bytes));
        let age_ms =
            points.later.first().map(|oldest| self.directory.bucket.wall_ms().abs_diff(oldest.saved_ms));
        2 * later.sum::<u64>() >= points.snapshot.bytes || age_ms >= Some(self.erase_after.as_millis() as u64)
    }

    /// Adds the mutations that `points` lacks.
    async fn extend(
        &self,
        term: u64,
        mut points: SavedPoints,
        mut mutations: Vec<(Sequence, Entry)>,
    ) -> Result<SavedPoints> {
        let (bucket, now_ms) = (&self.directory.bucket, self.directory.bucket.wall_ms());
        mutations.retain(|&(sequence, _)| sequence > points.sequence());
        let body_bytes: u64 = mutations.iter().map(|(_, entry)| entry.body_bytes()).sum();
        if let Some(&(sequence, _)) = mutations.last() {
            let entries: Vec<Entry> = mutations.into_iter().map(|(_, entry)| entry).collect();
            let bodies = entries.iter().flat_map(Entry::blobs).map(|blob| blob.id).collect();
            let bytes = Entries { entries }.encode_to_vec().into();
            let entries = Blob::write(bucket, BlobId::new(bucket, term), bytes).await?;
            points.later.push(Later { entries, bodies, body_bytes, sequence, saved_ms: now_ms });
        }
        Ok(points)
    }
}
