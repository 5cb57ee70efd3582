//! Leading: one slot in flight, which holds every entry that was waiting.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::sync::mpsc;

use super::state::{Lead, State, Unapplied};
use super::writes::{Proposal, Receipt};
use super::{BEAT, Node, POLL};
use crate::env::sleep;
use crate::slot::SealedSlot;
use crate::{Condition, Entry, Env, Head, Key, LogError, Replica, Result, Slot};

/// A slot takes no further entry past this size.
const SLOT_BYTES_MAX: usize = 4 << 20;
/// An idle leader steps down once it has not reached the bucket for this long.
const UNCONFIRMED_MAX: Duration = Duration::from_secs(4);

pub(super) struct Takeover {
    pub sealed: Arc<SealedSlot>,
    /// When its PUT began.
    pub sent_at: Duration,
    /// When the lease of any earlier leader is over.
    pub commits_at: Duration,
    pub head: Head,
}

type Proposals = mpsc::UnboundedReceiver<Proposal>;

impl<E: Env> Node<E> {
    /// Returns once this node no longer leads, and every committed entry has been applied or given up.
    pub(super) async fn lead(&self, replica: &impl Replica, takeover: Takeover) {
        let Takeover { sealed: mut last, sent_at, commits_at, head } = takeover;
        let (term, (sender, mut proposals)) = (last.slot.term, mpsc::unbounded_channel());
        self.state.send_modify(|state| {
            (state.applied, state.newest, state.term) = (last.position(), term, term);
            (state.leader, state.checkpointed_ms) = (None, head.checked_ms);
            (state.has_caught_up, state.is_in_office) = (true, true);
            let lead = state.lead.insert(Lead::new(sender, last.clone(), sent_at));
            lead.proposals.take_if(|_| state.is_stopping);
        });
        tracing::info!(term, "leading");
        let ended = tokio::select! {
            biased;
            ended = self.append_all(&mut last, &mut proposals, commits_at) => ended,
            never = self.beat(term) => match never {},
            never = self.keep_history(replica, term, head.latest().position.slot) => match never {},
        };

        self.change_lead(|lead| lead.proposals = None);
        proposals.close();
        while let Ok(proposal) = proposals.try_recv() {
            drop(proposal.answer.send(Err(LogError::NoLeader)));
        }
        let is_settled =
            |state: &State| state.lead.iter().flat_map(|lead| &lead.unapplied).all(|one| one.receipts == 0);
        drop(self.state.subscribe().wait_for(is_settled).await);
        self.state.send_modify(|state| state.lead = None);
        let ended = match ended {
            Ok(()) => self.log_handover(&last).await,
            Err(error) => Err(error),
        };
        match ended {
            Ok(()) => tracing::info!(term, "handed over"),
            Err(error) => tracing::warn!(term, %error, "no longer leading"),
        }
        self.state.send_modify(|state| state.is_in_office = false);
    }

    /// The lease must have been given up.
    async fn log_handover(&self, last: &SealedSlot) -> Result<()> {
        let next = last.next(&self.env, self.address());
        let handover = SealedSlot::new(Slot { is_handover: true, released: next.number, ..next });
        handover.create(&self.env).await?.then_some(()).ok_or(LogError::NoLeader)
    }

    fn change_lead(&self, change: impl FnOnce(&mut Lead)) {
        self.state.send_modify(|state| change(state.lead.as_mut().expect("this node leads")));
    }

    /// Succeeds once the proposals are closed and all are committed.
    async fn append_all(
        &self,
        last: &mut Arc<SealedSlot>,
        proposals: &mut Proposals,
        commits_at: Duration,
    ) -> Result<()> {
        loop {
            let next = async {
                if self.env.now() < commits_at {
                    self.env.sleep_until(commits_at).await;
                }
                proposals.recv().await
            };
            let first = tokio::select! {
                biased;
                first = next => first,
                error = self.keep_lease(last.slot.number) => return Err(error),
            };
            let Some(first) = first else { return Ok(()) };
            let size = |proposal: &Proposal| proposal.entry.as_ref().map_or(0, Entry::encoded_len);
            let (mut bytes, mut batch) = (size(&first), vec![first]);
            while bytes < SLOT_BYTES_MAX
                && let Ok(proposal) = proposals.try_recv()
            {
                bytes += size(&proposal);
                batch.push(proposal);
            }
            let entries: Vec<Entry> = batch.iter().filter_map(|proposal| proposal.entry.clone()).collect();
            let outcome = match entries.is_empty() {
                true => self.probe(last.slot.number).await,
                false => self.append(last, entries).await,
            };
            for Proposal { entry, answer, .. } in batch {
                let receipt =
                    |_| Receipt { state: self.state.clone(), slot: last.slot.number, is_applied: false };
                drop(answer.send(outcome.clone().map(|()| entry.map(receipt))));
            }
            outcome?;
        }
    }

    /// The commit point. Its success also shows that nobody had taken over when it began.
    async fn append(&self, last: &mut Arc<SealedSlot>, entries: Vec<Entry>) -> Result<()> {
        let (receipts, released) = (entries.len(), self.state.borrow().applied.slot);
        let sealed =
            Arc::new(SealedSlot::new(Slot { entries, released, ..last.next(&self.env, self.address()) }));
        let sent_at = self.env.now();
        if !sealed.create(&self.env).await? {
            return Err(LogError::NoLeader);
        }
        *last = sealed.clone();
        self.state.send_modify(|state| {
            let lead = state.lead.as_mut().expect("this node leads");
            (state.newest, lead.time_ms, lead.confirmed_at) =
                (sealed.slot.number, sealed.slot.time_ms, sent_at);
            lead.unapplied.push_back(Unapplied { sealed, sent_at, receipts, has_failed: false });
        });
        Ok(())
    }

    /// Probes while there is nothing to append, until this node must step down.
    async fn keep_lease(&self, last: u64) -> LogError {
        let confirmed_at = || self.state.borrow().lead.as_ref().expect("this node leads").confirmed_at;
        loop {
            self.env.sleep_until(confirmed_at() + POLL).await;
            match self.probe(last).await {
                Ok(()) => {}
                Err(LogError::Bucket(_)) if self.env.now() < confirmed_at() + UNCONFIRMED_MAX => {
                    sleep(&self.env, POLL / 2).await;
                }
                Err(error) => return error,
            }
        }
    }

    /// Only a takeover can follow a leader's last slot, and none is ever deleted, so a 404 needs no look at the floor.
    async fn probe(&self, last: u64) -> Result<()> {
        let sent_at = self.env.now();
        if self.env.get(Key::Slot(last + 1)).await?.is_some() {
            return Err(LogError::NoLeader);
        }
        self.change_lead(|lead| lead.confirmed_at = sent_at);
        Ok(())
    }

    async fn beat(&self, term: u64) -> Infallible {
        let mut count = 0u64;
        loop {
            let next_at = self.env.now() + BEAT;
            count += 1;
            // A leader that cannot reach the bucket learns that from its probes.
            self.env.put(Key::Beat(term), count.to_string().into(), Condition::Always).await.ok();
            self.env.sleep_until(next_at).await;
        }
    }
}
