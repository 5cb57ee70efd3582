//! What the governor knows of one request: whose it is, what it holds, and whether anyone still waits for it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::{ByteBudget, Charge, Flow, Stop};

/// A request may have this much of each budget uncounted, so that large requests cannot shut single queries out.
/// The limit on the number of requests bounds the sum.
pub const SMALL_BYTES: usize = 32 << 10;

/// The memory that a server's requests share.
pub struct Budgets {
    pub work: Arc<ByteBudget>,
    pub replies: Arc<ByteBudget>,
}

/// A handle to one request. Its memory is given back when the last handle is dropped.
#[derive(Clone, Default)]
pub struct Work(Arc<Shared>);

#[derive(Default)]
struct Shared {
    flow: Flow,
    budgets: Option<Arc<Budgets>>,
    memory: Mutex<Option<Charge>>,
    reply: Mutex<Option<Charge>>,
    is_abandoned: AtomicBool,
    /// The length of its turns so far.
    used_micros: AtomicU64,
}

thread_local! {
    static CURRENT: RefCell<Option<Work>> = const { RefCell::new(None) };
}

impl Work {
    pub fn new(flow: Flow, budgets: Arc<Budgets>) -> Self {
        Self(Arc::new(Shared { flow, budgets: Some(budgets), ..Shared::default() }))
    }

    /// The request that this thread is serving, or else a new anonymous one.
    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// New work of the same flow, which ends by itself: a job, or one message of a stream.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Shared { flow: self.0.flow, budgets: self.0.budgets.clone(), ..Shared::default() }))
    }

    pub fn flow(&self) -> Flow {
        self.0.flow
    }

    /// Runs `future` as this request. If it is dropped before its end, the request is abandoned.
    pub async fn scope<F: Future>(self, future: F) -> F::Output {
        let (mut unfinished, mut future) = (self.abandon_on_drop(), pin!(future));
        let output = poll_fn(|context| self.enter(|| future.as_mut().poll(context))).await;
        unfinished.0 = None;
        output
    }

    /// Runs `work` on this thread, as this request.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Work>);
        impl Drop for Restore {
            fn drop(&mut self) {
                drop(CURRENT.replace(self.0.take()));
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Makes each later [`check`](super::check) of this request fail.
    pub fn abandon(&self) {
        self.0.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn abandon_on_drop(&self) -> Unfinished<'_> {
        Unfinished(Some(self))
    }

    pub(super) fn used_micros(&self) -> &AtomicU64 {
        &self.0.used_micros
    }

    fn reserve(&self, bytes: usize) -> Result<(), Stop> {
        let Some(Budgets { work: budget, .. }) = self.0.budgets.as_deref() else { return Ok(()) };
        let mut memory = self.0.memory.lock();
        let charge = memory.get_or_insert_with(|| budget.charge_to(self.0.flow.caller, SMALL_BYTES));
        charge.grow(bytes, false).map_err(|bytes_max| match budget.share_max() {
            bytes_max if charge.bytes().saturating_add(bytes) > bytes_max => Stop::TooLarge { bytes_max },
            _ => Stop::MemoryBusy { bytes, bytes_max },
        })
    }
}

pub(super) struct Unfinished<'a>(pub Option<&'a Work>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.inspect(|work| work.abandon());
    }
}

pub(super) fn check_wanted() -> Result<(), Stop> {
    with_current(|work| if work.0.is_abandoned.load(Relaxed) { Err(Stop::Abandoned) } else { Ok(()) })
}

fn with_current(act: impl FnOnce(&Work) -> Result<(), Stop>) -> Result<(), Stop> {
    CURRENT.with_borrow(|work| work.as_ref().map_or(Ok(()), act))
}

/// Reserves `bytes` until the request ends. Call it before allocating them.
pub fn reserve(bytes: usize) -> Result<(), Stop> {
    with_current(|work| work.reserve(bytes))
}

/// Reserves `bytes` of a reply. Replies have a budget of their own, since slow clients can hold them for long.
/// A lone reply always fits.
pub fn reserve_reply(bytes: usize) -> Result<(), Stop> {
    with_current(|Work(work)| {
        let Some(budgets) = &work.budgets else { return Ok(()) };
        let mut reply = work.reply.lock();
        let charge = reply.get_or_insert_with(|| budgets.replies.charge_to(work.flow.caller, SMALL_BYTES));
        charge.grow(bytes, true).map_err(|bytes_max| Stop::RepliesBusy { bytes, bytes_max })
    })
}

/// Reserves `bytes` until the result is dropped.
pub fn hold(bytes: usize) -> Result<Held, Stop> {
    let mut held = Held { work: Work::current(), bytes: 0 };
    held.grow(bytes).map(|()| held)
}

/// Memory that is reserved for part of a request's time.
#[must_use = "the memory is given back when this is dropped"]
pub struct Held {
    work: Work,
    bytes: usize,
}

impl Held {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Stop> {
        self.work.reserve(bytes).map(|()| self.bytes += bytes)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(charge) = &mut *self.work.0.memory.lock() {
            charge.shrink_to(charge.bytes() - self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_could_fit_later_is_told_apart_from_one_that_never_can() {
        const MB: usize = 1 << 20;
        let budgets = Arc::new(Budgets { work: ByteBudget::new(8 * MB), replies: ByteBudget::new(0) });
        let first = Work::new(Flow::default(), budgets.clone());
        let held = first.enter(|| reserve(MB).and_then(|()| hold(5 * MB))).unwrap();
        first.fork().enter(|| {
            assert_eq!(reserve(2 * MB), Err(Stop::MemoryBusy { bytes: 2 * MB, bytes_max: 8 * MB }));
            assert_eq!(reserve(8 * MB), Err(Stop::TooLarge { bytes_max: 7 * MB }));
            drop(held);
            assert_eq!((reserve(2 * MB), budgets.work.used_bytes()), (Ok(()), 3 * MB));
        });
        drop(first);
        assert_eq!((reserve(usize::MAX), budgets.work.used_bytes()), (Ok(()), 0));
    }
}
