//! Keeps a long computation from holding up the other requests on its async thread.
//!
//! Work is measured as a cost in bytes: the size of the JSON that could be parsed or printed in the same time.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Work of this cost takes a few hundred microseconds at most.
pub const INLINE_COST_MAX: usize = 64 << 10;

/// The cost of looking up `count` ids, or of as many other steps that may each miss the cache.
pub const fn cost_of_ids(count: usize) -> usize {
    count.saturating_mul(8)
}

/// The cost of copying or checking `bytes` of vectors or hits.
pub const fn cost_of_copy(bytes: usize) -> usize {
    bytes / 8
}

/// Does `work` on this thread. If its `cost` is high, the runtime first moves the thread's other tasks to
/// another one. Unlike `spawn_blocking`, this lets `work` borrow, and serves callers that are not async.
pub fn offload<T>(cost: usize, work: impl FnOnce() -> T) -> T {
    let threaded = || Handle::try_current().is_ok_and(|rt| rt.runtime_flavor() == RuntimeFlavor::MultiThread);
    if cost > INLINE_COST_MAX && threaded() { tokio::task::block_in_place(work) } else { work() }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn large_work_lets_other_tasks_run_meanwhile() {
        let waiting = tokio::spawn(async {
            let (sender, receiver) = mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            offload(INLINE_COST_MAX + 1, || receiver.recv_timeout(Duration::from_secs(20)))
        });
        assert_eq!(waiting.await.unwrap(), Ok(()));
    }
}
