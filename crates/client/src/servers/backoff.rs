//! Whether to try a failed request again, when, and where.

use std::time::Duration;

use tokio::time::Instant;
use truenear_core::{Class, Code};

use super::{Server, Servers};
use crate::{Error, Result};

/// How long servers may stay busy, or be starting, before the client gives up.
const BUSY_TIME_MAX: Duration = Duration::from_secs(120);
/// The same for any other trouble. It is a few times what a cluster takes to replace its leader.
const OUTAGE_TIME_MAX: Duration = Duration::from_secs(30);
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(2);

/// Exponential backoff for one request, from its first failure on.
pub(crate) struct Backoff {
    started: Instant,
    pause: Duration,
    /// How often it has gone on to the next server.
    moves: usize,
    pub retry_at: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { started: Instant::now(), pause: PAUSE_MIN, moves: 0, retry_at: Instant::now() }
    }

    /// Sets the time and the server of the next attempt, or gives the error back if there is to be none.
    pub fn after(&mut self, servers: &Servers, tried: &Server, error: Error) -> Result<()> {
        if matches!(error, Error::Refused(_)) {
            servers.note_answer();
        }
        let class = error.code().map(Code::class);
        let patience = match error {
            _ if class == Some(Class::Busy) || error.code() == Some(Code::Starting) => BUSY_TIME_MAX,
            _ if class == Some(Class::Unavailable) => OUTAGE_TIME_MAX,
            Error::Unreachable { .. } | Error::Transport(_) if servers.have_answered() => OUTAGE_TIME_MAX,
            // Addresses that have never answered are probably wrong, so each gets one try.
            Error::Unreachable { .. } | Error::Transport(_) => Duration::ZERO,
            _ => return Err(error),
        };
        if class != Some(Class::Busy) {
            servers.leave(tried);
            self.moves += 1;
            if !self.moves.is_multiple_of(servers.count()) {
                return Ok(());
            }
        }
        if self.started.elapsed() >= patience {
            return Err(error);
        }
        (self.retry_at, self.pause) = (Instant::now() + self.pause, PAUSE_MAX.min(2 * self.pause));
        Ok(())
    }
}
