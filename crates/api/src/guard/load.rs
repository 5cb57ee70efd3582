//! What the server is holding for its clients, against its limits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{GuardConfig, Refusal};

/// A body of up to this size is bounded by the count of requests alone, so that bulk transfers cannot
/// shut single queries out.
pub(super) const SMALL_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Load {
    pub connections: AtomicUsize,
    pub requests: AtomicUsize,
    pub request_bytes: AtomicUsize,
    pub reply_bytes: AtomicUsize,
    pub refusals: [AtomicU64; Refusal::KINDS.len()],
}

impl Load {
    /// Takes a place for a request that says it has `declared` bytes. They are charged only as they
    /// arrive, so that a promise holds no memory.
    pub(super) fn admit(&self, config: &GuardConfig, declared: usize) -> Result<(), Refusal> {
        let held = self.request_bytes.load(Relaxed);
        let body_fits = declared <= SMALL_BYTES || held == 0 || held + declared <= config.bytes_max;
        // A reply cannot be refused once it is made, so those that pile up stop new requests instead.
        if !body_fits || self.reply_bytes.load(Relaxed) > config.bytes_max {
            return Err(Refusal::Bytes(config.bytes_max));
        }
        let take = |count| (count < config.requests_max).then_some(count + 1);
        self.requests.fetch_update(Relaxed, Relaxed, take).map(drop).map_err(Refusal::Requests)
    }

    /// Charges `more` bytes to a request that has been charged `own`. One that is alone always fits.
    pub(super) fn charge(&self, config: &GuardConfig, own: usize, more: usize) -> Result<(), Refusal> {
        let take = |held| (held == own || held + more <= config.bytes_max).then_some(held + more);
        let taken = self.request_bytes.fetch_update(Relaxed, Relaxed, take);
        taken.map(drop).map_err(|_| Refusal::Bytes(config.bytes_max))
    }

    pub(super) fn count(&self, refusal: &Refusal) {
        self.refusals[refusal.kind()].fetch_add(1, Relaxed);
    }
}
