//! Trying again while a server is busy.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use crate::{CALL_TIMEOUT, Error, Result};

/// How long a server may stay busy before the client gives up.
const BUSY_TIME_MAX: Duration = Duration::from_secs(120);
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(2);

/// Exponential backoff for one request.
pub(crate) struct Backoff {
    started: Instant,
    pause: Duration,
    pub retry_at: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { started: Instant::now(), pause: PAUSE_MIN, retry_at: Instant::now() }
    }

    /// Sets the time of the next attempt, or gives the error back if there is to be none.
    pub fn after(&mut self, error: Error) -> Result<()> {
        if !error.is_busy() || self.started.elapsed() > BUSY_TIME_MAX {
            return Err(error);
        }
        (self.retry_at, self.pause) = (Instant::now() + self.pause, PAUSE_MAX.min(2 * self.pause));
        Ok(())
    }
}

/// Repeats `attempt` while the server is busy, for up to two minutes. Each attempt has [`CALL_TIMEOUT`].
pub async fn retry_while_busy<T, E: Into<Error>, F: Future<Output = Result<T, E>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut backoff = Backoff::new();
    loop {
        match timeout(CALL_TIMEOUT, attempt()).await.map_err(|_| Error::TimedOut)? {
            Ok(reply) => return Ok(reply),
            Err(error) => backoff.after(error.into())?,
        }
        sleep_until(backoff.retry_at).await;
    }
}
