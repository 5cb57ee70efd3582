//! Makes a checkpoint from the one before, the log's entries since, and new snapshots where they pay.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use truenear_cluster_log::{Blob, BlobId, Entry, Env, Piece, Result};
use truenear_core::Sequence;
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

fn pin_all(store: &Store) -> Result<(State, Vec<Pinned>), StoreError> {
    let membership = store.membership().expect("the directory has joined");
    let pin = |(name, &id): (&String, _)| {
        let collection = store.collection(name)?;
        let (snapshot, settings) = (collection.snapshot(), collection.settings().to_string());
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
        let (state, pinned) = self.directory.with_store(pin_all).await?;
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
        let extended = match old_points {
            Some(points) => self.extend(term, points, mutations).await?,
            None => None,
        };
        let points = match extended {
            Some(points) => points,
            None => SavedPoints {
                snapshot_sequence: snapshot.sequence(),
                snapshot: upload(bucket, BlobId::new(bucket, term), snapshot).await?,
                later: Vec::new(),
            },
        };
        Ok((name, SavedCollection { id, settings, indexes, points }))
    }

    /// Adds the mutations that `points` lacks. Gives `None` if a new snapshot is due instead.
    async fn extend(
        &self,
        term: u64,
        mut points: SavedPoints,
        mut mutations: Vec<(Sequence, Entry)>,
    ) -> Result<Option<SavedPoints>> {
        let (bucket, now_ms) = (&self.directory.bucket, self.directory.bucket.wall_ms());
        let reached = points.later.last().map_or(points.snapshot_sequence, |later| later.sequence);
        mutations.retain(|&(sequence, _)| sequence > reached);
        let body_bytes: u64 = mutations.iter().map(|(_, entry)| entry.body_bytes()).sum();
        let later_bytes = body_bytes + points.later.iter().map(|later| later.body_bytes).sum::<u64>();
        let age_ms = points.later.first().map(|oldest| now_ms.abs_diff(oldest.saved_ms));
        if 2 * later_bytes >= points.snapshot.bytes || age_ms >= Some(self.erase_after.as_millis() as u64) {
            return Ok(None);
        }
        if let Some(&(sequence, _)) = mutations.last() {
            let entries: Vec<Entry> = mutations.into_iter().map(|(_, entry)| entry).collect();
            let bodies = entries.iter().flat_map(Entry::blobs).map(|blob| blob.id).collect();
            let bytes = Entries { entries }.encode_to_vec().into();
            let entries = Blob::write(bucket, BlobId::new(bucket, term), bytes).await?;
            points.later.push(Later { entries, bodies, body_bytes, sequence, saved_ms: now_ms });
        }
        Ok(Some(points))
    }
}
