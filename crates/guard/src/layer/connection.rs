//! One connection, as the guard and the accept loop both see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::Guard;
use crate::Refusal;
use crate::error::BYTES_PER_SECOND_MIN;

const CHECKS_PER_TIMEOUT: u32 = 2;

/// The accept loop puts one among the extensions of each request.
pub struct Peer {
    guard: Guard,
    /// Past the limit on connections, so that only probes are answered.
    pub surplus: bool,
    working: Progress,
    /// Large pieces of replies that are waiting for the client.
    pub(super) unsent: Progress,
    written_bytes: AtomicUsize,
}

/// Things in progress, and how many have ended.
#[derive(Default)]
pub(super) struct Progress {
    open: AtomicUsize,
    ended: AtomicU64,
}

impl Progress {
    pub fn begin(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        self.ended.fetch_add(1, Relaxed);
        self.open.fetch_sub(1, Relaxed);
    }

    fn read(&self) -> (usize, u64) {
        (self.open.load(Relaxed), self.ended.load(Relaxed))
    }
}

/// Why a connection should end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timeout {
    Idle,
    NotReading,
}

impl Peer {
    pub fn new(guard: &Guard, surplus: bool) -> Arc<Self> {
        guard.load().connections.fetch_add(1, Relaxed);
        let (working, unsent) = Default::default();
        Arc::new(Self { guard: guard.clone(), surplus, working, unsent, written_bytes: 0.into() })
    }

    /// Notes bytes that the socket took.
    pub fn wrote(&self, bytes: usize) {
        self.written_bytes.fetch_add(bytes, Relaxed);
    }

    /// Whether a request is in progress.
    pub fn is_working(&self) -> bool {
        self.working.read().0 > 0
    }

    /// Whether no connection has a request in progress, probes aside.
    pub fn server_is_idle(&self) -> bool {
        self.guard.load().requests.used_bytes() == 0
    }

    /// Returns once the client has not read its replies for one client timeout, or has sent no request for two.
    pub async fn timed_out(&self) -> Timeout {
        let timeout = self.guard.config().client_timeout;
        let pause = timeout / CHECKS_PER_TIMEOUT;
        let sample = || (self.working.read(), self.unsent.read());
        let (mut before, mut idle, mut stuck) = (sample(), 0, 0);
        loop {
            tokio::time::sleep(pause).await;
            let now @ ((working, _), (unsent, _)) = sample();
            let is_slow = time_to_transfer(self.written_bytes.swap(0, Relaxed)) < pause;
            idle = if now == before && working + unsent == 0 { idle + 1 } else { 0 };
            stuck = if before.1.0 > 0 && now.1.1 == before.1.1 && is_slow { stuck + 1 } else { 0 };
            before = now;
            if stuck == CHECKS_PER_TIMEOUT {
                self.guard.load().count(&Refusal::Slow(timeout));
                return Timeout::NotReading;
            } else if idle == 2 * CHECKS_PER_TIMEOUT {
                return Timeout::Idle;
            }
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.guard.load().connections.fetch_sub(1, Relaxed);
    }
}

/// How long `bytes` take at the slowest rate that is allowed.
pub(super) fn time_to_transfer(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND_MIN as f64)
}

/// Keeps a connection from counting as idle.
pub(super) struct Active(pub Arc<Peer>);

impl Active {
    pub fn new(peer: Arc<Peer>) -> Self {
        peer.working.begin();
        Self(peer)
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.0.working.end();
    }
}
