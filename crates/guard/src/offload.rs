//! Keeps long computations from holding up other requests.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Less than this is parsed or printed in a few hundred microseconds at most.
const INLINE_BYTES_MAX: usize = 64 << 10;

/// Does `work` on about `bytes` of data. If that is much, the runtime first moves this thread's other
/// tasks to a fresh one, which unlike `spawn_blocking` lets `work` borrow and serves synchronous callers.
pub fn offload<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let threaded = || Handle::try_current().is_ok_and(|rt| rt.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes > INLINE_BYTES_MAX && threaded() { tokio::task::block_in_place(work) } else { work() }
}

/// Roughly the bytes that it takes to spell out `points`.
pub fn spelt_bytes(points: &truenear_core::Points) -> usize {
    if points.len() > INLINE_BYTES_MAX {
        return usize::MAX;
    }
    let payloads: usize = points.payloads.iter().map(|payload| payload.stored().len()).sum();
    let vectors: usize = points.vectors.iter().map(|vectors| vectors.matrix.bytes().len()).sum();
    40 * points.len() + payloads + 3 * vectors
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
            offload(INLINE_BYTES_MAX + 1, || receiver.recv_timeout(Duration::from_secs(20)))
        });
        assert_eq!(waiting.await.unwrap(), Ok(()));
    }
}
