//! Reads that see every acknowledged write, and the leader's answers to its followers.

use std::convert::Infallible;

use tokio::sync::oneshot;

use super::state::State;
use super::{Node, PATIENCE, POLL};
use crate::env::within;
use crate::reader::find_end;
use crate::{Env, LogError, Reply, Request, Result};

impl<E: Env> Node<E> {
    /// Fails unless the replica holds some whole state of the cluster, however old.
    pub fn check_whole(&self) -> Result<()> {
        let state = self.state.borrow();
        if state.lacks_checkpoint { Err(state.fault.clone().unwrap_or(LogError::Behind)) } else { Ok(()) }
    }

    /// Returns once the replica holds every write that was acknowledged, or seen by any read, before the call.
    pub async fn catch_up(&self) -> Result<()> {
        let leads = self.wait(PATIENCE, |state| match &state.lead {
            Some(lead) => lead.has_lease(self.env.now()).then_some(true),
            None => Some(false),
        });
        if leads.await.ok_or(LogError::NoLeader)? {
            return Ok(());
        }
        self.ready()?;
        let (question, answer) = oneshot::channel();
        self.questions.lock().push(question);
        self.has_questions.notify_one();
        let slot = answer.await.or(Err(LogError::NoLeader))??;
        let has_applied =
            |state: &State| (state.applied.slot >= slot && !state.lacks_checkpoint).then_some(());
        let applied = self.wait(PATIENCE, has_applied).await;
        applied.ok_or_else(|| self.state.borrow().fault.clone().unwrap_or(LogError::Behind))
    }

    /// Asks which slot a follower's reads must see. Reads share a question if they came before it was sent.
    pub async fn ask_for_reads(&self) -> Infallible {
        loop {
            self.has_questions.notified().await;
            let questions = std::mem::take(&mut *self.questions.lock());
            if !questions.is_empty() {
                let slot = self.last_committed().await;
                questions.into_iter().for_each(|question| drop(question.send(slot.clone())));
            }
        }
    }

    /// From the leader, or else from the bucket.
    async fn last_committed(&self) -> Result<u64> {
        let leader = self.state.borrow().leader.clone();
        if let Some(leader) = leader
            && let Ok(reply) = self.env.call(&leader, Request::default()).await
        {
            return Ok(reply.committed);
        }
        let newest = self.state.borrow().newest;
        within(&self.env, PATIENCE, find_end(&self.env, newest)).await.unwrap_or(Err(LogError::Behind))
    }

    /// Answers another node within half a second. It fails unless this node leads and holds its lease.
    pub async fn answer(&self, Request { follower, after, waits }: Request) -> Result<Reply> {
        let follows = follower.is_some();
        if let Some(member) = follower {
            self.state.send_if_modified(|state| {
                if let Some(lead) = &mut state.lead {
                    lead.hear_from(member, self.env.now());
                }
                false
            });
        }
        let is_worth_an_answer = |state: &State| match &state.lead {
            Some(lead) => lead.has_lease(self.env.now()) && (!waits || state.applied.slot > after),
            None => true,
        };
        self.wait(POLL, |state| is_worth_an_answer(state).then_some(())).await;

        let state = self.state.borrow();
        let lead =
            state.lead.as_ref().filter(|lead| lead.has_lease(self.env.now())).ok_or(LogError::NoLeader)?;
        let mut reply = Reply { committed: state.newest, applied: state.applied.slot, ..Reply::default() };
        if follows {
            (reply.slots, reply.members) = (lead.slots_after(after), self.members(&state));
            reply.checkpointed_ms = state.checkpointed_ms;
        }
        Ok(reply)
    }
}
