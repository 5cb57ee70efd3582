//! What the server is holding for its clients, against its limits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use truenear_core::work::{Budgets, Caller, Flow, SMALL_BYTES, Work};
use truenear_core::{ByteBudget, Charge};

use super::{Guard, GuardConfig};
use crate::{ApiError, Refusal};

pub(crate) struct Load {
    pub connections: AtomicUsize,
    /// It counts requests, not bytes.
    pub requests: Arc<ByteBudget>,
    pub bodies: Arc<ByteBudget>,
    pub budgets: Arc<Budgets>,
    pub refusals: [AtomicU64; Refusal::KINDS.len()],
}

impl Load {
    pub(super) fn new(config: &GuardConfig) -> Self {
        let [requests, bodies, replies, work] =
            [config.requests_max, config.bytes_max, config.bytes_max, config.work_bytes_max]
                .map(ByteBudget::new);
        let (connections, refusals) = Default::default();
        Self { connections, requests, bodies, budgets: Arc::new(Budgets { work, replies }), refusals }
    }

    /// Counts a request in, if the limits allow. Its `declared` bytes are charged only as they arrive, so that a
    /// client cannot hold memory by announcing a body that it never sends.
    pub(super) fn admit(&self, caller: Caller, declared: usize) -> Result<Charge, Refusal> {
        if declared > SMALL_BYTES {
            self.bodies.charge_to(caller, 0).grow(declared, true).map_err(Refusal::Bytes)?;
        }
        let mut place = self.requests.charge_to(caller, 0);
        place.grow(1, false).map(|()| place).map_err(Refusal::Requests)
    }

    pub(super) fn count(&self, refusal: &Refusal) {
        self.refusals[refusal.kind()].fetch_add(1, Relaxed);
    }
}

/// The memory that one request holds, which is given back when it ends.
pub(super) struct Account {
    pub guard: Guard,
    pub work: Work,
    body: Mutex<Charge>,
    /// Why the body was cut off. The handler sees only that it was.
    pub failure: Mutex<Option<ApiError>>,
}

impl Account {
    pub fn new(guard: Guard, flow: Flow) -> Self {
        let Load { bodies, budgets, .. } = guard.load();
        let (work, body) = (Work::new(flow, budgets.clone()), bodies.charge_to(flow.caller, SMALL_BYTES));
        Self { guard, work, body: body.into(), failure: Mutex::new(None) }
    }

    /// A body that is alone always fits, since it could otherwise never be served.
    pub fn receive(&self, bytes: usize) -> Result<(), Refusal> {
        self.body.lock().grow(bytes, true).map_err(Refusal::Bytes)
    }
}

/// What the handler of a stream of messages needs of its request's account.
#[derive(Clone)]
pub struct MessageBudget(pub(super) Arc<Account>);

impl MessageBudget {
    /// The work of one message, for the stream's caller.
    pub fn work(&self) -> Work {
        self.0.work.fork()
    }

    /// The most that a caller's bodies may hold.
    pub fn bytes_max(&self) -> usize {
        self.0.guard.load().bodies.share_max()
    }

    /// Gives back the memory of a message that has been dealt with.
    pub fn release(&self, bytes: usize) {
        let mut body = self.0.body.lock();
        let left = body.bytes().saturating_sub(bytes);
        body.shrink_to(left);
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
