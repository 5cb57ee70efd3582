//! Where writes wait. Whoever finds the queue idle starts a thread that drains it, a group at a time.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use truenear_core::{Quoted, Written};

use super::{Write, group};
use crate::collection::State;
use crate::{Deadline, EngineError, Result, blocking};

/// A group takes no further write past this size, which is far more than pays for a sync.
pub const GROUP_BYTES_MAX: usize = 64 << 20;
/// What a queued write holds besides its data.
const OVERHEAD_BYTES: usize = 512;

/// The bytes of the writes that are waiting or running, over all collections.
pub struct WriteBudget {
    used_bytes: AtomicUsize,
    bytes_max: usize,
}

impl WriteBudget {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { used_bytes: AtomicUsize::new(0), bytes_max })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn admit(self: &Arc<Self>, data_bytes: usize) -> Result<Charge> {
        let bytes = data_bytes + OVERHEAD_BYTES;
        let take = |used: usize| (used == 0 || used + bytes <= self.bytes_max).then_some(used + bytes);
        match self.used_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            Ok(_) => Ok(Charge { budget: self.clone(), bytes }),
            Err(_) => Err(EngineError::WriteQueueFull { wanted_bytes: bytes, bytes_max: self.bytes_max }),
        }
    }
}

/// A write's share of the budget, given back when this is dropped.
pub struct Charge {
    budget: Arc<WriteBudget>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub struct QueuedWrite {
    pub write: Write,
    pub deadline: Deadline,
    charge: Charge,
    reply: oneshot::Sender<Result<Written>>,
}

impl QueuedWrite {
    pub fn is_cancelled(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn answer(self, answer: Result<Written>) {
        // The budget is free by the time the client can send its next write.
        drop(self.charge);
        let _ = self.reply.send(answer);
    }
}

#[derive(Default)]
pub struct WriteQueue {
    waiting: Mutex<Waiting>,
    idle: Condvar,
}

#[derive(Default)]
struct Waiting {
    writes: VecDeque<QueuedWrite>,
    draining: bool,
    closed: bool,
}

impl WriteQueue {
    /// Takes no more writes, and blocks until those queued are done.
    pub fn close(&self) {
        let mut waiting = self.waiting.lock();
        waiting.closed = true;
        self.idle.wait_while(&mut waiting, |waiting| waiting.draining);
    }

    /// The next writes to commit together. With none, the drain is over.
    fn next_group(&self) -> Vec<QueuedWrite> {
        let mut waiting = self.waiting.lock();
        let mut group = Vec::new();
        let mut bytes = 0;
        // A filter is tested against a published view, so no write may come before it in its group.
        while let Some(queued) = waiting.writes.pop_front_if(|queued| {
            group.is_empty() || (!queued.write.scans() && bytes + queued.charge.bytes <= GROUP_BYTES_MAX)
        }) {
            bytes += queued.charge.bytes;
            group.push(queued);
        }
        if group.is_empty() {
            self.end_drain(&mut waiting);
        }
        group
    }

    fn end_drain(&self, waiting: &mut Waiting) {
        waiting.writes.clear();
        waiting.draining = false;
        self.idle.notify_all();
    }
}

/// Queues a checked write and waits for its commit. Dropped before its turn, it is never applied;
/// after that, it is applied whole.
pub async fn submit(
    collection: &Arc<State>,
    write: Write,
    charge: Charge,
    deadline: Deadline,
) -> Result<Written> {
    let (reply, answer) = oneshot::channel();
    let was_draining = {
        let mut waiting = collection.queue.waiting.lock();
        if waiting.closed {
            return Err(EngineError::ShuttingDown);
        }
        waiting.writes.push_back(QueuedWrite { write, deadline, charge, reply });
        std::mem::replace(&mut waiting.draining, true)
    };
    if !was_draining {
        let drain = Drain(Some(collection.clone()));
        blocking::detach(move || drain.run());
    }
    answer.await.unwrap_or(Err(EngineError::Internal("the writer stopped; the write may have been stored")))
}

/// Drains a queue. If it is dropped before it has finished, the queued writes fail rather than wait for ever.
struct Drain(Option<Arc<State>>);

impl Drain {
    fn run(mut self) {
        while let Some(collection) = &self.0 {
            let writes = collection.queue.next_group();
            if writes.is_empty() {
                self.0 = None;
            } else if catch_unwind(AssertUnwindSafe(|| group::run(collection, writes))).is_err() {
                tracing::error!(collection = %Quoted(&collection.name), "a write panicked");
            }
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        if let Some(collection) = &self.0 {
            collection.queue.end_drain(&mut collection.queue.waiting.lock());
        }
    }
}
