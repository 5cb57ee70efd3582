//! Opens and closes sessions, and watches for the queries of their clients.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_device::{Backend, Result, SessionError, SessionId};

use super::schedule::Schedule;
use super::survivable;
use crate::queue::{OpenSession, Reply, Request, SessionCommand};

/// The longest that a search keeps its view and its place in the queue while its queries are not ready.
const HOLD_TIME: Duration = Duration::from_millis(1);
/// The worker stays awake for this long after it hears from a session, whose next search tends to follow
/// its last. A client that is stuck for longer costs no core.
const EAGER_TIME: Duration = Duration::from_millis(5);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

struct Waiter {
    id: SessionId,
    deadline: Instant,
    wait: Wait,
}

/// What to do once a session's queries are ready. Both kinds keep the session open.
#[expect(clippy::large_enum_variant, reason = "as for `SessionCommand`")]
enum Wait {
    Run(Request),
    Notify { reply: Reply<()>, _open: Arc<OpenSession> },
}

impl Wait {
    fn end(self, ending: Result<()>, schedule: &mut Schedule) {
        match self {
            Self::Run(request) if ending.is_ok() => schedule.push(request),
            Self::Run(request) => request.end(ending),
            Self::Notify { reply, .. } => drop(reply.send(ending)),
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
                self.waiting.push(Waiter { id, deadline: now + HOLD_TIME, wait: Wait::Run(request) });
            }
            SessionCommand::Await(open, deadline, reply) => {
                // A session has at most one long wait, which bounds the polling. Its client has given up on any earlier one.
                let is_earlier =
                    |other: &mut Waiter| other.id == open.id && matches!(other.wait, Wait::Notify { .. });
                for earlier in self.waiting.extract_if(.., is_earlier) {
                    if let Wait::Notify { reply, .. } = earlier.wait {
                        let _ = reply.send(Err(SessionError::Overtaken.into()));
                    }
                }
                self.waiting.push(Waiter {
                    id: open.id,
                    deadline,
                    wait: Wait::Notify { reply, _open: open },
                });
            }
            SessionCommand::Read(open, queries, reply) => {
                let sessions = backend.sessions().expect("the session is open");
                let _ = reply.send(survivable(sessions.read_queries(open.id, &queries))?);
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
            let Waiter { id, deadline, wait } = &self.waiting[at];
            let is_wanted = !matches!(wait, Wait::Notify { reply, .. } if reply.is_canceled());
            let ending = match sessions.is_ready(*id) {
                Ok(false) if is_wanted && Instant::now() < *deadline => continue,
                Ok(false) => Err(SessionError::NotReady.into()),
                other => other.map(drop),
            };
            self.waiting.remove(at).wait.end(ending, schedule);
            self.heard_at = Some(Instant::now());
        }
    }
}
