//! Applies the log's entries to a data directory, passing over those that it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use truenear_cluster_log::{Blob, Entry, Result};
use truenear_core::{Mutation, Quoted, Sequence};
use truenear_engine::Layout;
use truenear_store::{
    CatalogueChange, Change, CollectionChange, CollectionId, Membership, Replay, Slices, Store, StoreError,
};

use crate::bucket::Bucket;
use crate::error::local;
use crate::runtime::{RUNTIME, blocking};
use crate::streams::download;

/// Collections that are stored, loaded or saved at once.
pub(crate) const COLLECTIONS_AT_ONCE: usize = 4;
/// About this much of one collection's changes is fetched while an earlier one is stored.
const AHEAD_BYTES: u64 = 192 << 20;
const BODIES_AHEAD_MAX: u64 = 32;
/// Mutations are committed together up to this size, so that catching up takes few syncs.
const GROUP_BYTES_MAX: u64 = 16 << 20;

/// A data directory, with or without an engine over it, that follows a bucket.
pub(crate) struct Directory<T> {
    pub bucket: Bucket,
    pub target: Arc<T>,
}

/// Changes to collections whose bodies have yet to be read, in the log's order.
type Pending = BTreeMap<CollectionId, Vec<(CollectionChange, Entry)>>;

/// Runs every task to its end, since a blocking one cannot be stopped, and gives the first failure.
pub(crate) async fn for_each<T>(tasks: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(tasks).buffer_unordered(COLLECTIONS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

pub(crate) fn read_label(entry: &Entry) -> Result<Change> {
    Change::from_label(&entry.label).map_err(local)
}

/// Gives the change with the dense vectors of `slices`, and its size. Blobs are read by a task of their own, which goes on while nobody polls this.
pub(crate) async fn read_body(
    bucket: Bucket,
    mut change: CollectionChange,
    entry: Entry,
    slices: Slices,
) -> Result<(CollectionChange, u64)> {
    let is_inline = entry.blobs().next().is_none();
    let read = async move {
        for piece in try_join_all(
            entry.body.iter().map(|piece| piece.read(&bucket, move |tag| slices.needs_part(tag))),
        )
        .await?
        {
            change.read_body(piece, slices).map_err(local)?;
        }
        Ok((change, entry.body_bytes()))
    };
    if is_inline { read.await } else { RUNTIME.spawn(read).await.map_err(local)? }
}

impl<T: Replay> Directory<T> {
    pub async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&T) -> Result<R, T::Error> + Send + 'static,
    ) -> Result<R> {
        let target = self.target.clone();
        blocking(move || work(&target)).await
    }

    pub async fn with_store<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<R, StoreError> + Send + 'static,
    ) -> Result<R> {
        self.run(|target| target.with_store(work)).await
    }

    pub async fn membership(&self) -> Result<Arc<Membership>> {
        self.with_store(|store| Ok(store.membership().expect("the directory has joined"))).await
    }

    pub async fn change_membership(&self, edit: impl FnOnce(&mut Membership) + Send + 'static) -> Result<()> {
        self.with_store(|store| store.change_membership(|membership| membership.as_mut().map_or((), edit)))
            .await
    }

    /// Between two changes to the catalogue, each collection takes its own changes in order, beside the others.
    pub async fn apply_entries(&self, entries: Vec<Entry>) -> Result<()> {
        let mut pending = Pending::new();
        for entry in entries {
            let (version, change) = match read_label(&entry)? {
                Change::Catalogue { version, change } => (version, change),
                Change::Collection { id, change } => {
                    pending.entry(id).or_default().push((change, entry));
                    continue;
                }
            };
            self.apply_pending(std::mem::take(&mut pending)).await?;
            let stored = self.membership().await?.version;
            if version == stored + 1 {
                self.add_from(change, entry.blobs().next()).await?;
            } else if version > stored {
                return Err(local(format!(
                    "the catalogue has version {stored}, and the log goes on with {version}"
                )));
            }
        }
        self.apply_pending(pending).await
    }

    /// Changes the catalogue, with this node's parts of a restore's snapshot.
    pub async fn add_from(&self, change: CatalogueChange, snapshot: Option<&Blob>) -> Result<()> {
        let slices = match &change {
            CatalogueChange::Restore { settings, .. } => self.target.slices_for(settings),
            _ => Slices::NONE,
        };
        let target = self.target.clone();
        download(&self.bucket, snapshot, slices, move |body| target.change_catalogue(change, body)).await
    }

    /// The slices whose dense vectors it stores.
    pub async fn held(&self, name: &str) -> Result<Slices> {
        let name = name.to_owned();
        self.with_store(move |store| Ok(store.collection(&name)?.held())).await
    }

    /// An id that the catalogue lacks is that of a collection which has been dropped since.
    async fn apply_pending(&self, mut pending: Pending) -> Result<()> {
        if pending.is_empty() {
            return Ok(());
        }
        let membership = self.membership().await?;
        let listed =
            membership.ids.iter().filter_map(|(name, id)| Some(self.apply_to(name, pending.remove(id)?)));
        for_each(listed.collect()).await.map(drop)
    }

    async fn apply_to(&self, name: &str, changes: Vec<(CollectionChange, Entry)>) -> Result<()> {
        loop {
            let own_name = name.to_owned();
            let collection = self.with_store(move |store| store.collection(&own_name)).await?;
            let (held, is_sharded) =
                (collection.held(), Layout::of_settings(&collection.settings()).is_some());
            drop(collection);
            match self.apply_holding(name, changes.clone(), held, is_sharded).await {
                // Shards have arrived since the bodies were read without them.
                Err(_) if is_sharded && !held.covers(self.held(name).await?) => {}
                outcome => return outcome,
            }
        }
    }

    async fn apply_holding(
        &self,
        name: &str,
        mut changes: Vec<(CollectionChange, Entry)>,
        held: Slices,
        is_sharded: bool,
    ) -> Result<()> {
        let own_name = name.to_owned();
        let mut reached = self.run(move |target| target.sequence(&own_name)).await?;
        // Another node may ask about a sharded collection at any sequence that the leader has published.
        let group_bytes_max = if is_sharded { 0 } else { GROUP_BYTES_MAX };
        changes.retain_mut(|(change, _)| match change {
            // An earlier change, made again, may have given the field the index of a removed one with its name.
            CollectionChange::Field { sequence, field, .. } if *sequence <= reached => {
                *change = CollectionChange::RemoveIndex { field: std::mem::take(field) };
                true
            }
            _ => change.sequence().is_none_or(|sequence| sequence > reached),
        });
        let largest = changes.iter().map(|(_, entry)| entry.body_bytes()).fold(1, u64::max);
        let read = |(change, entry)| read_body(self.bucket.clone(), change, entry, held);
        let ahead = (AHEAD_BYTES / largest).clamp(2, BODIES_AHEAD_MAX);
        let mut changes = stream::iter(changes).map(read).buffered(ahead as usize);
        let (mut group, mut group_bytes) = (Vec::new(), 0);
        while let Some((change, bytes)) = changes.try_next().await? {
            let taken =
                if let CollectionChange::Points { mutations, .. } = &change { mutations.len() } else { 1 };
            if change.sequence().is_some_and(|sequence| sequence != reached + taken as u64) {
                return Err(local(format!(
                    "{} is at sequence {reached}, and the log does not go on from there",
                    Quoted(name)
                )));
            }
            let CollectionChange::Points { sequence, mutations, .. } = change else {
                self.commit(name, reached, &mut group, held).await?;
                reached = change.sequence().unwrap_or(reached);
                self.change(name, change).await?;
                continue;
            };
            (reached, group_bytes) = (sequence, group_bytes + bytes);
            group.extend(mutations);
            if group_bytes >= group_bytes_max {
                self.commit(name, reached, &mut group, held).await?;
                group_bytes = 0;
            }
        }
        self.commit(name, reached, &mut group, held).await
    }

    async fn commit(
        &self,
        name: &str,
        sequence: Sequence,
        group: &mut Vec<Mutation>,
        held: Slices,
    ) -> Result<()> {
        if group.is_empty() {
            return Ok(());
        }
        let (mutations, unread) = (std::mem::take(group), Slices::ALL - held);
        self.change(name, CollectionChange::Points { sequence, mutations, unread }).await
    }

    pub async fn change(&self, name: &str, change: CollectionChange) -> Result<()> {
        let name = name.to_owned();
        self.run(move |target| target.change_collection(&name, change)).await
    }
}
