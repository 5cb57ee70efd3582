//! The leader's checkpoints, and the removal of what the kept history no longer needs.
//!
//! Each round reads the head, makes sure that this node still leads, and replaces that same head before it deletes
//! anything. So of a deposed leader's round and its successor's, whichever comes second fails to replace the head,
//! and neither deletes what the other's checkpoint names.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use super::Node;
use crate::env::sleep;
use crate::head::Checkpoint;
use crate::reader::Reader;
use crate::{BlobId, Entry, Env, Folder, Head, Key, Replica, Result, Rule};

/// How often a leader looks whether a round is due, and so how soon it repeats one that failed.
const CHECK_EVERY_MAX: Duration = Duration::from_secs(30);
/// A checkpoint takes no further slot past this size, which bounds its memory. Another then follows.
const ENTRY_BYTES_MAX: usize = 256 << 20;

fn blobs_of(entries: &[Entry]) -> impl Iterator<Item = BlobId> {
    entries.iter().flat_map(Entry::blobs).map(|blob| blob.id)
}

impl<E: Env> Node<E> {
    /// `checkpointed` is the slot of the latest checkpoint.
    pub(super) async fn keep_history(
        &self,
        replica: &impl Replica,
        term: u64,
        mut checkpointed: u64,
    ) -> Infallible {
        let config = &self.config;
        loop {
            sleep(&self.env, CHECK_EVERY_MAX.min(config.checkpoint_after)).await;
            let is_due = {
                let state = self.state.borrow();
                let age = Duration::from_millis(self.env.wall_ms().abs_diff(state.checkpointed_ms));
                age >= config.checkpoint_after || state.applied.slot >= checkpointed + config.checkpoint_slots
            };
            if is_due {
                match self.round(replica, term).await {
                    Ok(slot) => checkpointed = slot,
                    Err(error) => {
                        tracing::warn!(%error, "a checkpoint, or the removal of old history, failed")
                    }
                }
            }
        }
    }

    /// Gives the slot of the latest checkpoint.
    async fn round(&self, replica: &impl Replica, term: u64) -> Result<u64> {
        let (env, (mut head, version)) = (&self.env, Head::read_with_version(&self.env).await?);
        let is_current = self.add_checkpoint(replica, term, &mut head).await?;
        self.confirm().await?;
        if is_current {
            head.checked_ms = env.wall_ms();
        }
        let kept_since_ms = env.wall_ms().saturating_sub(self.config.history.as_millis() as u64);
        let expired =
            head.checkpoints.iter().skip(1).take_while(|next| next.time_ms <= kept_since_ms).count();
        head.checkpoints.drain(..expired);

        if !env.keeps(Rule::RaiseFloorFirst) {
            self.delete_slots(&head).await?;
        }
        head.replace(env, version).await?;
        self.state.send_modify(|state| state.checkpointed_ms = head.checked_ms);
        self.delete_slots(&head).await?;
        self.delete_blobs(&head, term).await?;
        self.delete(Folder::Beat, Key::Beat(term), |_| true).await?;
        Ok(head.latest().position.slot)
    }

    /// Adds one to `head`, unless nothing has changed. Gives false if some applied slots are left for the next.
    async fn add_checkpoint(&self, replica: &impl Replica, term: u64, head: &mut Head) -> Result<bool> {
        let (env, applied) = (&self.env, self.state.borrow().applied.slot);
        let mut reader = Reader::open(env, head.latest().position).await?;
        let (mut entries, mut terms, mut bytes) = (Vec::new(), Vec::new(), 0);
        while reader.number() < applied && bytes < ENTRY_BYTES_MAX {
            for sealed in reader.read_known(env, applied).await? {
                entries.extend_from_slice(&sealed.slot.entries);
                terms.extend(sealed.slot.is_takeover().then_some(sealed.slot.number));
                bytes += sealed.bytes.len();
            }
        }
        let (previous, by_slots) = (head.latest().state.read(env).await?, blobs_of(&entries).collect());
        if let Some(saved) = replica.checkpoint(term, previous, entries).await? {
            let checkpoint = Checkpoint::write(env, term, reader.last.position(), saved, by_slots).await?;
            let committed_ms = self.state.borrow().lead.as_ref().map_or(0, |lead| lead.time_ms);
            let time_ms = env.wall_ms().max(committed_ms).max(head.latest().time_ms);
            tracing::info!(slot = checkpoint.position.slot, "wrote a checkpoint");
            head.checkpoints.push(Checkpoint { time_ms, ..checkpoint });
            head.terms.extend(terms);
        }
        Ok(reader.number() >= applied)
    }

    async fn delete_slots(&self, head: &Head) -> Result<()> {
        let is_takeover = |key| matches!(key, Key::Slot(number) if head.terms.binary_search(&number).is_ok());
        let is_garbage = |key| !is_takeover(key) || !self.env.keeps(Rule::KeepTakeovers);
        self.delete(Folder::Log, Key::Slot(head.floor()), is_garbage).await
    }

    /// Deletes the blobs of this term and earlier ones that no kept checkpoint or slot names, or is about to.
    async fn delete_blobs(&self, head: &Head, term: u64) -> Result<()> {
        let (env, end) = (&self.env, Key::Data(BlobId { term: term + 1, nonce: 0 }, 0));
        let mut keys = env.list(Folder::Data, end).await?;
        // A listed blob that will ever be named is by now either uploading or in a committed slot.
        let (mut named, committed): (BTreeSet<BlobId>, u64) = {
            let state = self.state.borrow();
            (state.lead.as_ref().expect("this node leads").uploads.lock().clone(), state.newest)
        };
        for (index, checkpoint) in head.checkpoints.iter().enumerate() {
            let names = checkpoint.names(env).await?;
            named.extend([checkpoint.state.id, checkpoint.names.id].into_iter().chain(names.by_state));
            named.extend(if index > 0 { &names.by_slots[..] } else { &[] });
        }
        let mut reader = Reader::open(env, head.latest().position).await?;
        while reader.number() < committed {
            let slots = reader.read_known(env, committed).await?;
            named.extend(slots.iter().flat_map(|sealed| blobs_of(&sealed.slot.entries)));
        }
        keys.retain(|&key| key < end && matches!(key, Key::Data(id, _) if !named.contains(&id)));
        self.delete_all(keys).await
    }

    async fn delete(&self, folder: Folder, end: Key, is_garbage: impl Fn(Key) -> bool) -> Result<()> {
        let mut keys = self.env.list(folder, end).await?;
        keys.retain(|&key| key < end && is_garbage(key));
        self.delete_all(keys).await
    }

    async fn delete_all(&self, keys: Vec<Key>) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.env.delete(keys).await }
    }
}
