//! What the server is holding for its clients, against its limits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use truenear_engine::ReplyBudget;

use super::{Guard, GuardConfig};
use crate::{ApiError, Refusal};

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
    /// Counts a request in, if the limits allow. Its `declared` bytes are charged only as they arrive, so that a
    /// client cannot hold memory by announcing a body that it never sends.
    pub(super) fn admit(&self, config: &GuardConfig, declared: usize) -> Result<(), Refusal> {
        let held = self.request_bytes.load(Relaxed);
        if declared > SMALL_BYTES && held > 0 && held + declared > config.bytes_max {
            return Err(Refusal::Bytes(config.bytes_max));
        }
        let take = |count| (count < config.requests_max).then_some(count + 1);
        self.requests.fetch_update(Relaxed, Relaxed, take).map(drop).map_err(Refusal::Requests)
    }

    pub(super) fn count(&self, refusal: &Refusal) {
        self.refusals[refusal.kind()].fetch_add(1, Relaxed);
    }
}

/// The memory that one request holds, which is given back when it ends.
pub(super) struct Account {
    pub guard: Guard,
    request: Charge,
    /// Claimed before the engine builds the reply, since refusing it afterwards would save no memory.
    reply: Charge,
    /// Why the body was cut off. The handler sees only that it was.
    pub failure: Mutex<Option<ApiError>>,
}

#[derive(Default)]
struct Charge {
    asked: AtomicUsize,
    charged: AtomicUsize,
}

impl Charge {
    /// A request that is alone always fits, since it could otherwise never be served.
    fn add(&self, bytes: usize, total: &AtomicUsize, bytes_max: usize) -> Result<(), usize> {
        if self.asked.fetch_add(bytes, Relaxed) + bytes <= SMALL_BYTES {
            return Ok(());
        }
        let own = self.charged.load(Relaxed);
        let more = self.asked.load(Relaxed) - own;
        let take = |held| (held == own || held + more <= bytes_max).then_some(held + more);
        total.fetch_update(Relaxed, Relaxed, take).map_err(|_| bytes_max)?;
        self.charged.fetch_add(more, Relaxed);
        Ok(())
    }

    fn give_back(&mut self, total: &AtomicUsize) {
        if let charged @ 1.. = *self.charged.get_mut() {
            total.fetch_sub(charged, Relaxed);
        }
    }
}

impl Account {
    pub fn new(guard: Guard) -> Self {
        Self { guard, request: Charge::default(), reply: Charge::default(), failure: Mutex::new(None) }
    }

    pub fn receive(&self, bytes: usize) -> Result<(), Refusal> {
        let Self { guard, request, .. } = self;
        request.add(bytes, &guard.load().request_bytes, guard.config().bytes_max).map_err(Refusal::Bytes)
    }
}

/// What the handler of a stream of messages needs of its request's account.
#[derive(Clone)]
pub struct MessageBudget(pub(super) Arc<Account>);

impl MessageBudget {
    /// Gives back the memory of a message that has been dealt with.
    pub fn release(&self, bytes: usize) {
        let Account { guard, request: Charge { asked, charged }, .. } = &*self.0;
        let left = asked.load(Relaxed).saturating_sub(bytes);
        asked.store(left, Relaxed);
        guard.load().request_bytes.fetch_sub(charged.fetch_min(left, Relaxed).saturating_sub(left), Relaxed);
    }

    /// Why the guard cut the stream off, if it did.
    pub fn failure(&self) -> Option<ApiError> {
        let failure = self.0.failure.lock().take();
        if let Some(ApiError::Refused(refusal)) = &failure {
            self.0.guard.load().count(refusal);
        }
        failure
    }
}

impl ReplyBudget for Account {
    fn claim(&self, bytes: usize) -> Result<(), usize> {
        let (load, bytes_max) = (self.guard.load(), self.guard.config().bytes_max);
        self.reply
            .add(bytes, &load.reply_bytes, bytes_max)
            .inspect_err(|_| load.count(&Refusal::Bytes(bytes_max)))
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.request.give_back(&self.guard.load().request_bytes);
        self.reply.give_back(&self.guard.load().reply_bytes);
    }
}
