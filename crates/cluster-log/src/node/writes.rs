//! How a write finds the leader, and how the leader's own writes enter the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::state::State;
use super::{LEASE, Node, PATIENCE};
use crate::{Blob, BlobId, Entry, Env, LogError, Result};

/// Where writes go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    Here,
    Peer(String),
}

pub(super) struct Proposal {
    /// `None` only asks whether this node still leads.
    pub entry: Option<Entry>,
    /// Kept until the entry's slot is decided.
    pub _upload: Option<Upload>,
    pub answer: oneshot::Sender<Result<Option<Receipt>>>,
}

/// Keeps a new blob from the garbage collector until a slot names it.
pub struct Upload {
    pub id: BlobId,
    uploads: Arc<Mutex<BTreeSet<BlobId>>>,
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.uploads.lock().remove(&self.id);
    }
}

/// An entry that is committed, and that its proposer must now apply to the replica.
///
/// If it is dropped instead, the node stops leading and applies the entry as a follower. Drop it before anything
/// else can be proposed from the state that lacks the entry.
#[must_use]
pub struct Receipt {
    pub(super) state: watch::Sender<State>,
    pub(super) slot: u64,
    pub(super) is_applied: bool,
}

impl Receipt {
    pub fn applied(mut self) {
        self.is_applied = true;
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.finish_entry(self.slot, self.is_applied));
    }
}

impl<E: Env> Node<E> {
    /// Waits through a failover, but not for a bucket that is down.
    pub async fn route(&self) -> Result<Route> {
        // A node that is stopping waits only for its successor.
        let limit = if self.state.borrow().is_stopping { LEASE } else { PATIENCE };
        let found = self.wait(limit, |state| match (&state.lead, &state.leader, &state.fault) {
            (Some(lead), ..) => {
                (lead.proposals.is_some() && lead.has_lease(self.env.now())).then_some(Ok(Route::Here))
            }
            (None, Some(leader), _) => Some(Ok(Route::Peer(leader.clone()))),
            (None, None, fault) => fault.clone().map(Err),
        });
        found.await.unwrap_or(Err(LogError::NoLeader))
    }

    /// Adds an entry to the log. Any error but [`LogError::OutcomeUnknown`] means that it never will be there.
    ///
    /// The caller must hold whatever keeps [`Replica::apply`](crate::Replica::apply) from the state that the entry
    /// was made from, from before it reads that state until it is done with the receipt.
    pub async fn commit(&self, label: Bytes, body: Bytes) -> Result<Receipt> {
        if body.len() <= self.config.inline_bytes_max {
            return self.commit_entry(Entry { label, inline: body, blob: None }, None).await;
        }
        let upload = self.begin_upload()?;
        let blob = Blob::write(&self.env, upload.id, body).await?;
        self.commit_uploaded(label, blob, upload).await
    }

    pub fn begin_upload(&self) -> Result<Upload> {
        let state = self.state.borrow();
        let uploads = state.lead.as_ref().ok_or(LogError::NoLeader)?.uploads.clone();
        let id = BlobId::new(&self.env, state.term);
        uploads.lock().insert(id);
        Ok(Upload { id, uploads })
    }

    /// As [`Self::commit`], for a body that was written under the id of `upload`.
    pub async fn commit_uploaded(&self, label: Bytes, blob: Blob, upload: Upload) -> Result<Receipt> {
        self.commit_entry(Entry { label, inline: Bytes::new(), blob: Some(blob) }, Some(upload)).await
    }

    /// Succeeds if nobody had taken over at some moment during the call. It trusts no clock.
    pub async fn confirm(&self) -> Result<()> {
        match self.propose(None, None).await {
            Err(LogError::OutcomeUnknown(_)) => Err(LogError::NoLeader),
            outcome => outcome.map(drop),
        }
    }

    async fn commit_entry(&self, entry: Entry, upload: Option<Upload>) -> Result<Receipt> {
        Ok(self.propose(Some(entry), upload).await?.expect("an entry gets a receipt"))
    }

    async fn propose(&self, entry: Option<Entry>, upload: Option<Upload>) -> Result<Option<Receipt>> {
        let (answer, answered) = oneshot::channel();
        {
            let state = self.state.borrow();
            // A blob of an ended term may have been collected.
            let is_current = upload.as_ref().is_none_or(|upload| upload.id.term == state.term);
            let proposals =
                state.lead.as_ref().and_then(|lead| lead.proposals.as_ref()).filter(|_| is_current);
            let sent = proposals.ok_or(LogError::NoLeader)?.send(Proposal { entry, _upload: upload, answer });
            sent.or(Err(LogError::NoLeader))?;
        }
        answered.await.unwrap_or_else(|_| Err(LogError::OutcomeUnknown("the node stopped".into())))
    }
}
