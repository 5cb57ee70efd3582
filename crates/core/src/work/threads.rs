//! Keeps long computations and waits off the async threads. With no runtime, the caller's own thread does them.
//!
//! Work is measured as a cost in bytes: the size of the JSON that could be parsed or printed in the same time.

use tokio::runtime::{Handle, RuntimeFlavor};

use super::turn::{self, Turn};
use super::{Stop, Work};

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

/// Does `work` on this thread. If its `cost` is high, the runtime first moves the thread's other tasks to another
/// one, and it waits for a turn.
///
/// `work` may borrow. But its task cannot see the client leave meanwhile, so anything longer belongs in [`run`].
pub fn offload<T>(cost: usize, work: impl FnOnce() -> T) -> T {
    if cost <= INLINE_COST_MAX || turn::is_held() || rayon::current_thread_index().is_some() {
        return work();
    }
    if Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() != RuntimeFlavor::MultiThread) {
        return work();
    }
    tokio::task::block_in_place(|| Turn::for_thread(Work::current()).run(work))
}

/// Waits for a turn, and computes `work` on another thread. If this future is dropped, the request is abandoned,
/// and `work` fails at its next [`check`](super::check).
pub async fn run<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: Send + From<Stop> + 'static,
{
    if Handle::try_current().is_err() {
        return offload(usize::MAX, work);
    }
    let request = Work::current();
    let (turn, mut unfinished) = (Turn::for_task(request.clone()).await?, request.abandon_on_drop());
    let result = spawn(move || turn.run(work)).await;
    unfinished.0 = None;
    result
}

/// Runs `work`, which waits for a disk or a lock and computes little, on another thread. It takes no turn, and
/// runs to its end even if this future is dropped.
pub async fn block<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: Send + From<Stop> + 'static,
{
    let request = Work::current();
    spawn(move || request.enter(work)).await
}

/// Starts `work` as part of no request, without waiting for it. A runtime that is shutting down drops it instead.
pub fn detach(work: impl FnOnce() + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}

async fn spawn<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: Send + From<Stop> + 'static,
{
    let Ok(runtime) = Handle::try_current() else { return work() };
    let joined = runtime.spawn_blocking(work).await;
    joined.map_err(|error| if error.is_panic() { Stop::Panicked } else { Stop::ShuttingDown })?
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

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn endless_work_on_every_core_lets_short_work_pass_and_stops_when_it_is_dropped() {
        let ((began, beginnings), (ended, ends)) = (mpsc::channel(), mpsc::channel());
        let endless = |_| {
            let (began, ended) = (began.clone(), ended.clone());
            tokio::spawn(run(move || {
                began.send(()).unwrap();
                ended.send(std::iter::repeat_with(turn::check).find_map(Result::err)).unwrap();
                Ok::<_, Stop>(())
            }))
        };
        let tasks: Vec<_> = (0..2 * turn::load().cores).map(endless).collect();
        assert_eq!(beginnings.iter().take(tasks.len()).count(), tasks.len());
        assert_eq!(run(|| Ok::<_, Stop>(7)).await, Ok(7));
        for task in tasks {
            task.abort();
            assert_eq!(ends.recv_timeout(Duration::from_secs(20)), Ok(Some(Stop::Abandoned)));
        }
    }
}
