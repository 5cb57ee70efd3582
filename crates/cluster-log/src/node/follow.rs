//! Following the log: from the leader while it answers, and otherwise from the bucket.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::lead::Takeover;
use super::{LEASE_WAIT, Node, POLL, SILENCE};
use crate::env::sleep;
use crate::reader::Reader;
use crate::slot::SealedSlot;
use crate::{Env, Head, Key, LogError, Member, Replica, Request, Result, Rule, Slot};

/// No more slots are read while this many wait to be applied.
const HELD_SLOTS_MAX: usize = 128;
/// The first pause after a leader is lost or replaced. It doubles up to [`POLL`].
const PAUSE_MIN: Duration = Duration::from_millis(16);
/// The longest rest of a node that cannot apply a slot. Each try may fetch large bodies again.
const STALLED_REST_MAX: Duration = Duration::from_secs(8);

struct Follower {
    reader: Reader,
    /// Slots that have been read and not applied, each with the time when it was read.
    held: VecDeque<(Arc<SealedSlot>, Duration)>,
    /// Slots up to this one may be applied at once. A leader may still be answering reads without a later one,
    /// so that waits until any such lease is over.
    released: u64,
    /// The last beat that was read, with its term and the time when it was first seen.
    beat: Option<(u64, Option<Bytes>, Duration)>,
    pause: Duration,
}

impl Follower {
    fn hold(&mut self, sealed: Arc<SealedSlot>, now: Duration) {
        self.released = self.released.max(sealed.slot.released);
        if sealed.slot.is_takeover() {
            self.pause = PAUSE_MIN;
        }
        self.held.push_back((sealed, now));
    }

    fn has_room(&self) -> bool {
        self.held.len() < HELD_SLOTS_MAX
    }
}

impl<E: Env> Node<E> {
    /// Returns once this node has taken over. `own_term` is the last term that this process tried to begin.
    pub(super) async fn follow(&self, replica: &impl Replica, own_term: &mut Option<u64>) -> Takeover {
        let (mut follower, mut rest) = (None, POLL);
        loop {
            let mut stepped = self.step(replica, &mut follower, own_term).await;
            // A checkpoint may lead past slots that are gone or damaged, or that the replica has no room for.
            if let Err(LogError::Expired | LogError::Damaged { .. } | LogError::Replica(_)) = stepped {
                match self.load_checkpoint(replica).await {
                    Ok(true) => (follower, stepped) = (None, Ok(None)),
                    Ok(false) => {}
                    Err(error) => stepped = Err(error),
                }
            }
            self.note_fault(stepped.as_ref().err());
            match stepped {
                Ok(Some(takeover)) => return takeover,
                Ok(None) => rest = POLL,
                // Its directory may be the only copy of some writes, so no checkpoint may replace it unasked.
                Err(LogError::Forked(_)) => {
                    self.state.send_modify(|state| state.leader = None);
                    return std::future::pending().await;
                }
                Err(LogError::Bucket(_)) => sleep(&self.env, POLL).await,
                Err(_) => {
                    sleep(&self.env, rest).await;
                    rest = STALLED_REST_MAX.min(2 * rest);
                }
            }
        }
    }

    fn note_fault(&self, fault: Option<&LogError>) {
        self.state.send_if_modified(|state| {
            let kind = |fault: Option<&LogError>| fault.map(std::mem::discriminant);
            let is_news = kind(state.fault.as_ref()) != kind(fault);
            match fault {
                Some(error) if is_news => tracing::error!(%error, "cannot follow the cluster's log"),
                None if is_news => tracing::info!("following the cluster's log again"),
                _ => {}
            }
            state.fault = fault.cloned();
            is_news
        });
    }

    /// Loads the latest checkpoint, if the replica lacks one or is behind it.
    async fn load_checkpoint(&self, replica: &impl Replica) -> Result<bool> {
        let head = Head::read(&self.env).await?;
        let checkpoint = head.latest();
        let is_needed = self.state.send_if_modified(|state| {
            state.lacks_checkpoint |= state.applied.slot < checkpoint.position.slot;
            state.lacks_checkpoint
        });
        if is_needed {
            tracing::info!(slot = checkpoint.position.slot, "loading a checkpoint");
            replica.load(checkpoint.state.read(&self.env).await?, checkpoint.position).await?;
            self.state.send_modify(|state| {
                (state.applied, state.lacks_checkpoint) = (checkpoint.position, false);
                (state.has_caught_up, state.checkpointed_ms) = (false, head.checked_ms);
                state.newest = state.newest.max(state.applied.slot);
            });
        }
        Ok(is_needed)
    }

    async fn step(
        &self,
        replica: &impl Replica,
        follower: &mut Option<Follower>,
        own_term: &mut Option<u64>,
    ) -> Result<Option<Takeover>> {
        let (applied, lacks_checkpoint) = {
            let state = self.state.borrow();
            (state.applied, state.lacks_checkpoint)
        };
        let follower = match follower {
            _ if lacks_checkpoint => return Err(LogError::Expired),
            Some(follower) => follower,
            none => {
                let reader = Reader::open(&self.env, applied).await?;
                none.insert(Follower {
                    reader,
                    held: VecDeque::new(),
                    released: 0,
                    beat: None,
                    pause: PAUSE_MIN,
                })
            }
        };
        if let Some(leader_applied) = self.ask_leader(follower).await? {
            if follower.reader.number() < leader_applied && follower.has_room() {
                let slots = follower.reader.read_known(&self.env, leader_applied).await?;
                slots.into_iter().for_each(|sealed| follower.hold(sealed, self.env.now()));
            }
            self.apply_held(replica, follower, follower.reader.number() >= leader_applied).await?;
            return Ok(None);
        }

        let mut is_end = false;
        if follower.has_room() {
            let batch = follower.reader.read(&self.env, u64::MAX).await?;
            batch.slots.into_iter().for_each(|sealed| follower.hold(sealed, self.env.now()));
            is_end = batch.is_end;
        }
        self.apply_held(replica, follower, is_end).await?;
        if !is_end && follower.has_room() {
            return Ok(None);
        }
        if self.is_vacant(follower, *own_term).await? && is_end && follower.held.is_empty() {
            *own_term = Some(follower.reader.number() + 1);
            return self.take_over(&follower.reader.last).await;
        }
        sleep(&self.env, follower.pause).await;
        follower.pause = POLL.min(2 * follower.pause);
        Ok(None)
    }

    /// Takes what slots the leader has. Gives the last one that it has applied, or `None` if it does not answer.
    async fn ask_leader(&self, follower: &mut Follower) -> Result<Option<u64>> {
        let last = follower.reader.last.clone();
        let Slot { leader, number, is_handover, .. } = &last.slot;
        let request = {
            let state = self.state.borrow();
            let own = Member { address: self.address().to_owned(), applied: state.applied.slot };
            let waits = state.leader.as_ref() == Some(leader) && follower.held.is_empty();
            Request { follower: Some(own), after: *number, waits }
        };
        let is_other = !is_handover && leader != self.address();
        let mut reply = if is_other { self.env.call(leader, request).await.ok() } else { None };
        self.state.send_if_modified(|state| {
            let answered = reply.as_ref().map(|_| leader);
            let is_news = state.leader.as_ref() != answered;
            if is_news {
                tracing::info!(leader, answers = answered.is_some(), "following");
                state.leader = answered.cloned();
            }
            if let Some(reply) = &mut reply {
                (state.members, state.checkpointed_ms) =
                    (std::mem::take(&mut reply.members), reply.checkpointed_ms);
                state.newest = state.newest.max(reply.committed);
            }
            is_news
        });
        let Some(reply) = reply else { return Ok(None) };
        (follower.beat, follower.pause) = (None, PAUSE_MIN);
        follower.released = follower.released.max(reply.applied);
        if follower.has_room() {
            for bytes in reply.slots {
                let sealed = follower.reader.accept(bytes)?;
                follower.hold(sealed, self.env.now());
            }
        }
        // A leader that is behind this node has just been replaced, or has yet to hear that its slot is there.
        Ok((reply.applied >= *number || follower.held.is_empty()).then_some(reply.applied))
    }

    /// Applies the slots that may be applied. `is_end` says that the last of the log's has been read.
    async fn apply_held(&self, replica: &impl Replica, follower: &mut Follower, is_end: bool) -> Result<()> {
        let now = self.env.now();
        let count = follower.held.partition_point(|(sealed, read_at)| {
            sealed.slot.number <= follower.released || *read_at + LEASE_WAIT <= now
        });
        let entries: Vec<_> =
            follower.held.range(..count).flat_map(|(sealed, _)| sealed.slot.entries.clone()).collect();
        if !entries.is_empty() {
            replica.apply(entries).await?;
        }
        let last = follower.held.drain(..count).next_back();
        self.state.send_if_modified(|state| {
            state.applied = last.as_ref().map_or(state.applied, |(sealed, _)| sealed.position());
            (state.newest, state.term) =
                (state.newest.max(follower.reader.number()), follower.reader.last.slot.term);
            // Under a leader that this node cannot reach, the newest slots are always held.
            if !state.has_caught_up && is_end && (last.is_some() || follower.held.is_empty()) {
                tracing::info!(slot = state.applied.slot, "caught up");
                state.has_caught_up = true;
            }
            last.is_some()
        });
        Ok(())
    }

    /// Whether the term of the last slot seems to be over. Being wrong costs a failover, and nothing else.
    async fn is_vacant(&self, follower: &mut Follower, own_term: Option<u64>) -> Result<bool> {
        let Slot { term, leader, is_handover, .. } = &follower.reader.last.slot;
        if self.state.borrow().is_stopping {
            return Ok(false);
        }
        if *is_handover || (own_term == Some(*term) && leader == self.address()) {
            return Ok(true);
        }
        let (term, asked_at) = (*term, self.env.now());
        let beat = self.env.get(Key::Beat(term)).await?.map(|object| object.bytes);
        match &follower.beat {
            Some((known_term, known, since)) if (*known_term, known) == (term, &beat) => {
                return Ok(asked_at >= *since + SILENCE);
            }
            Some((known_term, ..)) if *known_term == term && leader == self.address() => {
                tracing::warn!(
                    leader,
                    "another node leads under this one's address; give each its own --advertise"
                );
            }
            _ => {}
        }
        follower.beat = Some((term, beat, self.env.now()));
        Ok(false)
    }

    /// Creates a takeover slot, on which the old leader's next PUT fails. Gives `None` if another slot came first.
    async fn take_over(&self, last: &SealedSlot) -> Result<Option<Takeover>> {
        let (next, sent_at) = (last.next(&self.env, self.address()), self.env.now());
        let number = next.number;
        let sealed = Arc::new(SealedSlot::new(Slot { term: number, released: number, ..next }));
        let created = sealed.create(&self.env).await;
        if !created.map_err(|error| LogError::Bucket(format!("no takeover could be logged: {error}")))? {
            return Ok(None);
        }
        let wait = if last.slot.is_handover { Duration::ZERO } else { LEASE_WAIT };
        let commits_at = self.env.now() + wait;
        let head = Head::read(&self.env).await?;
        if head.floor() > number && self.env.keeps(Rule::CheckOwnTakeover) {
            return Err(LogError::Expired);
        }
        Ok(Some(Takeover { sealed, sent_at, commits_at, head }))
    }
}
