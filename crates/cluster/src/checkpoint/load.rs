//! Turns a data directory into a checkpoint's state, and keeps each collection that it can.

use std::collections::BTreeSet;
use std::io;

use truenear_cluster_log::{Position, Result};
use truenear_store::{AliasChange, CatalogueChange, CollectionChange, Replay};

use super::{Entries, SavedCollection, State};
use crate::replica::{Directory, for_each};

impl<T: Replay> Directory<T> {
    /// The directory is marked as not whole until the end, so that a restart begins this again.
    pub(super) async fn load(
        &self,
        State { version, aliases, collections }: State,
        position: Position,
    ) -> Result<()> {
        // A collection is kept only if what the directory applied is known to be this log's.
        let may_keep = match self.membership().await?.applied {
            Some((slot, checksum)) => Position { slot, checksum }.is_in_log(&self.bucket).await?,
            None => true,
        };
        self.change_membership(move |membership| {
            membership.applied = None;
            membership.ids.retain(|_, _| may_keep);
        })
        .await?;
        let (own_names, own_aliases) = self.with_store(|store| Ok((store.names(), store.aliases()))).await?;
        let removals = own_aliases.into_keys().map(|alias| AliasChange::Remove { alias });
        self.change_catalogue(CatalogueChange::Aliases(removals.collect())).await?;

        let (membership, mut kept) = (self.membership().await?, BTreeSet::new());
        for name in own_names {
            let saved = collections.get(&name).filter(|saved| membership.ids.get(&name) == Some(&saved.id));
            let own_name = name.clone();
            let sequence = self.run(move |target| target.sequence(&own_name)).await.ok();
            let held = self.held(&name).await.unwrap_or_default();
            let serves = |saved: &SavedCollection| held.covers(self.target.slices_for(&saved.settings));
            if saved.is_some_and(|saved| sequence >= Some(saved.points.snapshot_sequence) && serves(saved)) {
                kept.insert(name);
            } else {
                self.change_catalogue(CatalogueChange::Drop { name }).await?;
            }
        }
        let restore = |(name, saved): (&String, _)| self.restore(name.clone(), saved);
        for_each(collections.iter().filter(|(name, _)| !kept.contains(*name)).map(restore).collect()).await?;

        let aliases = aliases.into_iter().map(|(alias, collection)| AliasChange::Set { alias, collection });
        self.change_catalogue(CatalogueChange::Aliases(aliases.collect())).await?;
        let ids = collections.iter().map(|(name, saved)| (name.clone(), saved.id)).collect();
        self.change_membership(move |membership| (membership.version, membership.ids) = (version, ids))
            .await?;
        let finish = |(name, saved): (&String, _)| self.finish(name.clone(), saved, kept.contains(name));
        for_each(collections.iter().map(finish).collect()).await?;
        self.change_membership(move |membership| {
            membership.applied = Some((position.slot, position.checksum))
        })
        .await
    }

    pub(crate) async fn change_catalogue(&self, change: CatalogueChange) -> Result<()> {
        self.run(|target| target.change_catalogue(change, io::empty())).await
    }

    async fn restore(&self, name: String, saved: &SavedCollection) -> Result<()> {
        let change = CatalogueChange::Restore { name, settings: saved.settings.clone() };
        self.add_from(change, Some(&saved.points.snapshot)).await
    }

    /// Gives a collection all that is not in its snapshot.
    async fn finish(&self, name: String, saved: &SavedCollection, was_kept: bool) -> Result<()> {
        if was_kept {
            let own_name = name.clone();
            let schema = self.with_store(move |store| Ok(store.collection(&own_name)?.schema())).await?;
            for field in schema.dense.keys().cloned() {
                self.change(&name, CollectionChange::RemoveIndex { field }).await?;
            }
        }
        self.change(&name, CollectionChange::Settings(saved.settings.clone())).await?;
        for blob in saved
            .points
            .later
            .iter()
            .map(|later| &later.entries)
            .chain(saved.indexes.iter().map(|(blob, _)| blob))
        {
            self.apply_entries(Entries::read(&self.bucket, blob).await?).await?;
        }
        Ok(())
    }
}
