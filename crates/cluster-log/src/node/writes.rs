//! How a write finds the leader, and how the leader's own writes enter the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::state::State;
use super::{LEASE, Node, PATIENCE};
use crate::{Blob, BlobId, Entry, Env, LogError, Piece, Result};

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
    pub _uploaded: Vec<Uploaded>,
    pub answer: oneshot::Sender<Result<Option<Receipt>>>,
}

/// Keeps a new blob from the garbage collector until a slot names it.
pub struct Upload {
    pub id: BlobId,
    uploads: Arc<Mutex<BTreeSet<BlobId>>>,
}

impl Upload {
    /// Takes the blob that was written under its id.
    pub fn finish(self, blob: Blob) -> Uploaded {
        Uploaded(Arc::new((self, blob)))
    }
}

/// A blob that an entry of its term may name.
#[derive(Clone)]
pub struct Uploaded(Arc<(Upload, Blob)>);

/// A piece of the body of an entry that is yet to be committed.
pub enum NewPiece {
    Bytes(Bytes),
    /// The parts of a blob, with their tags.
    Parts(Vec<(u32, Bytes)>),
    Uploaded(Uploaded),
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
    pub async fn commit(&self, label: Bytes, body: Vec<NewPiece>) -> Result<Receipt> {
        let unsent =
            body.iter().map(|piece| if let NewPiece::Bytes(bytes) = piece { bytes.len() } else { 0 });
        let fits_slot = unsent.sum::<usize>() <= self.config.inline_bytes_max;
        let place = |piece| async move {
            let uploaded = match piece {
                NewPiece::Bytes(inline) if fits_slot => return Ok((Piece { inline, blob: None }, None)),
                piece => self.upload(piece).await?,
            };
            Ok((Piece { inline: Bytes::new(), blob: Some(uploaded.0.1.clone()) }, Some(uploaded)))
        };
        let placed: Result<_> = try_join_all(body.into_iter().map(place)).await;
        let (body, uploaded): (_, Vec<_>) = placed?.into_iter().unzip();
        let receipt = self.propose(Some(Entry { label, body }), uploaded.into_iter().flatten().collect());
        Ok(receipt.await?.expect("an entry gets a receipt"))
    }

    /// Uploads a piece before its entry is made, which takes no lock.
    pub async fn upload(&self, piece: NewPiece) -> Result<Uploaded> {
        let upload = self.begin_upload()?;
        let blob = match piece {
            NewPiece::Bytes(bytes) => Blob::write(&self.env, upload.id, bytes).await?,
            NewPiece::Parts(parts) => Blob::write_parts(&self.env, upload.id, stream::iter(parts)).await?,
            NewPiece::Uploaded(uploaded) => return Ok(uploaded),
        };
        Ok(upload.finish(blob))
    }

    pub fn begin_upload(&self) -> Result<Upload> {
        let state = self.state.borrow();
        let uploads = state.lead.as_ref().ok_or(LogError::NoLeader)?.uploads.clone();
        let id = BlobId::new(&self.env, state.term);
        uploads.lock().insert(id);
        Ok(Upload { id, uploads })
    }

    /// Succeeds if nobody had taken over at some moment during the call. It trusts no clock.
    pub async fn confirm(&self) -> Result<()> {
        match self.propose(None, Vec::new()).await {
            Err(LogError::OutcomeUnknown(_)) => Err(LogError::NoLeader),
            outcome => outcome.map(drop),
        }
    }

    async fn propose(&self, entry: Option<Entry>, uploaded: Vec<Uploaded>) -> Result<Option<Receipt>> {
        let (answer, answered) = oneshot::channel();
        {
            let state = self.state.borrow();
            // A blob of an ended term may have been collected.
            let is_current = uploaded.iter().all(|one| one.0.0.id.term == state.term);
            let proposals =
                state.lead.as_ref().and_then(|lead| lead.proposals.as_ref()).filter(|_| is_current);
            let sent =
                proposals.ok_or(LogError::NoLeader)?.send(Proposal { entry, _uploaded: uploaded, answer });
            sent.or(Err(LogError::NoLeader))?;
        }
        answered.await.unwrap_or_else(|_| Err(LogError::OutcomeUnknown("the node stopped".into())))
    }
}
