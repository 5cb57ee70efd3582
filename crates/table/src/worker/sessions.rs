//! Opens and closes sessions, and watches for the queries of their clients.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_device::{Backend, Exported, Result, SessionError, SessionId, SessionShape};

use super::schedule::Schedule;
use super::{Request, survivable};
use crate::pending::Reply;
use crate::session::Claim;

/// The longest that a search keeps its view and its place in the queue while its queries are not ready.
const HOLD_TIME: Duration = Duration::from_millis(1);
/// The worker stays awake for this long after it hears from a session, whose next search tends to follow
/// its last. A client that is stuck for longer costs no core.
const EAGER_TIME: Duration = Duration::from_millis(5);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

#[expect(clippy::large_enum_variant, reason = "nearly all are searches, which should cost no allocation")]
pub(crate) enum SessionCommand {
    Open(SessionId, SessionShape, Reply<Exported>),
    /// Queues a search once the `ready` event completes, or very soon fails it as not ready.
    Run(SessionId, Request),
    /// Answers when the `ready` event completes, or at the deadline.
    Await(Arc<Claim>, Instant, Reply<()>),
    Close(SessionId),
}

struct Waiter {
    id: SessionId,
    deadline: Instant,
    wish: Wish,
}

/// Either holds the session open.
#[expect(clippy::large_enum_variant, reason = "as for `SessionCommand`")]
enum Wish {
    Run(Request),
    Tell { reply: Reply<()>, _claim: Arc<Claim> },
}

impl Wish {
    fn end(self, ending: Result<()>, schedule: &mut Schedule) {
        match self {
            Self::Run(request) if ending.is_ok() => schedule.push(request),
            Self::Run(request) => request.end(ending),
            Self::Tell { reply, .. } => drop(reply.send(ending)),
        }
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    waiting: Vec<Waiter>,
    heard_at: Option<Instant>,
}

impl Waiters {
    pub fn accept<B: Backend>(&mut self, backend: &mut B, command: SessionCommand) -> Result<()> {
        let now = *self.heard_at.insert(Instant::now());
        match command {
            SessionCommand::Open(id, shape, reply) => {
                let opened = match backend.sessions() {
                    Some(sessions) => sessions.open(id, shape),
                    None => Err(SessionError::NotCuda(backend.info().id).into()),
                };
                let _ = reply.send(survivable(opened)?);
            }
            SessionCommand::Run(id, request) => {
                self.waiting.push(Waiter { id, deadline: now + HOLD_TIME, wish: Wish::Run(request) });
            }
            SessionCommand::Await(claim, deadline, reply) => {
                // One long wait for each session bounds the polling. The client has given up on the other.
                let is_earlier =
                    |other: &mut Waiter| other.id == claim.id && matches!(other.wish, Wish::Tell { .. });
                for earlier in self.waiting.extract_if(.., is_earlier) {
                    if let Wish::Tell { reply, .. } = earlier.wish {
                        let _ = reply.send(Err(SessionError::Overtaken.into()));
                    }
                }
                self.waiting.push(Waiter {
                    id: claim.id,
                    deadline,
                    wish: Wish::Tell { reply, _claim: claim },
                });
            }
            SessionCommand::Close(id) => {
                backend.sessions().into_iter().for_each(|sessions| sessions.close(id))
            }
        }
        Ok(())
    }

    /// How long the worker may sleep, if sessions limit that.
    pub fn pause(&self) -> Option<Duration> {
        if self.heard_at?.elapsed() < EAGER_TIME {
            return Some(Duration::ZERO);
        }
        (!self.waiting.is_empty()).then_some(POLL_INTERVAL)
    }

    pub fn poll<B: Backend>(&mut self, backend: &mut B, schedule: &mut Schedule) {
        let Some(sessions) = backend.sessions() else { return };
        for at in (0..self.waiting.len()).rev() {
            let Waiter { id, deadline, wish } = &self.waiting[at];
            let is_wanted = !matches!(wish, Wish::Tell { reply, .. } if reply.is_canceled());
            let ending = match sessions.is_ready(*id) {
                Ok(false) if is_wanted && Instant::now() < *deadline => continue,
                Ok(false) => Err(SessionError::NotReady.into()),
                other => other.map(drop),
            };
            self.waiting.remove(at).wish.end(ending, schedule);
            self.heard_at = Some(Instant::now());
        }
    }
}
