//! Opens and closes sessions, and watches for the queries of their clients.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::survivable;
use crate::backend::Backend;
use crate::error::Result;
use crate::pending::Reply;
use crate::session::{Claim, Exported, SessionError, SessionId, SessionShape};

/// A client is watched without a pause for this long, so that one which is stuck costs no core.
const EAGER_TIME: Duration = Duration::from_millis(2);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

pub(crate) enum SessionCommand {
    Open(SessionId, SessionShape, Reply<Exported>),
    /// Answers when the `ready` event completes, or at the deadline.
    Await(Arc<Claim>, Instant, Reply<()>),
    Close(SessionId),
}

struct Waiter {
    claim: Arc<Claim>,
    since: Instant,
    deadline: Instant,
    reply: Reply<()>,
}

/// At most one for each session.
#[derive(Default)]
pub(super) struct Waiters(Vec<Waiter>);

impl Waiters {
    pub fn accept<B: Backend>(&mut self, backend: &mut B, command: SessionCommand) -> Result<()> {
        match command {
            SessionCommand::Open(id, shape, reply) => {
                let opened = match backend.sessions() {
                    Some(sessions) => sessions.open(id, shape),
                    None => Err(SessionError::NotCuda(backend.info().id).into()),
                };
                let _ = reply.send(survivable(opened)?);
            }
            SessionCommand::Await(claim, deadline, reply) => {
                for earlier in self.0.extract_if(.., |waiter| waiter.claim.id == claim.id) {
                    let _ = earlier.reply.send(Err(SessionError::Overtaken.into()));
                }
                self.0.push(Waiter { claim, since: Instant::now(), deadline, reply });
            }
            SessionCommand::Close(id) => {
                backend.sessions().into_iter().for_each(|sessions| sessions.close(id))
            }
        }
        Ok(())
    }

    /// How long the worker may sleep before it looks again, if any client is being waited for.
    pub fn pause(&self) -> Option<Duration> {
        let newest = self.0.last()?;
        Some(if newest.since.elapsed() < EAGER_TIME { Duration::ZERO } else { POLL_INTERVAL })
    }

    /// Returns whether any wait ended, in which case a search is likely to follow.
    pub fn poll<B: Backend>(&mut self, backend: &mut B) -> bool {
        let (Some(sessions), before) = (backend.sessions(), self.0.len()) else { return false };
        for at in (0..before).rev() {
            let Waiter { claim, deadline, reply, .. } = &self.0[at];
            let ending = match sessions.is_ready(claim.id) {
                Ok(false) if Instant::now() < *deadline && !reply.is_canceled() => continue,
                Ok(false) => Err(SessionError::NotReady.into()),
                other => other.map(drop),
            };
            let _ = self.0.remove(at).reply.send(ending);
        }
        self.0.len() < before
    }
}
