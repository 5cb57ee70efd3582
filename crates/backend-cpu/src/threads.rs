//! The back end's threads, and when they are worth waking.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder, Yield};

/// The least work for a thread, in bytes of codes scanned: about the time that it takes to join in.
const WORK_MIN: usize = 128 << 10;
/// A sleeping thread can take as long to wake as a short search takes. So a thread polls for this long after its
/// last job, on a host with enough cores to spare some.
const POLL_TIME: Duration = Duration::from_micros(300);
const POLLING_THREADS_MIN: usize = 4;

/// The calling thread, and a pool of its own, so that searches never queue behind other parallel work.
pub(crate) struct Threads {
    helpers: ThreadPool,
    count: usize,
}

impl Threads {
    /// One for each core that the process may use.
    pub fn new() -> Result<Self, ThreadPoolBuildError> {
        let (count, builder) = (rayon::current_num_threads(), ThreadPoolBuilder::new());
        let helpers =
            builder.num_threads(count.max(2) - 1).thread_name(|index| format!("cpu {index}")).build()?;
        Ok(Self { helpers, count })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// How many threads this much work can keep busy.
    pub fn worth(&self, work: usize) -> usize {
        (work / WORK_MIN).clamp(1, self.count)
    }

    /// Calls `each` on `count` threads, of which this is one, and waits for them all.
    pub fn run(&self, count: usize, each: impl Fn() + Sync) {
        if count <= 1 {
            return each();
        }
        let (polls, unfinished) = (self.count >= POLLING_THREADS_MIN, AtomicUsize::new(count - 1));
        self.helpers.in_place_scope(|scope| {
            for _ in 1..count {
                scope.spawn(|_| {
                    each();
                    if polls && !IS_POLLING.get() {
                        rayon::spawn(poll);
                    }
                    unfinished.fetch_sub(1, Relaxed);
                });
            }
            each();
            let start = Instant::now();
            while polls && unfinished.load(Relaxed) > 0 && start.elapsed() < POLL_TIME {
                thread::yield_now();
            }
        });
    }

    /// Maps `items`, which together are this much `work`: on the calling thread alone, if that is little.
    pub fn map<A: Send, B: Send>(
        &self,
        items: impl IntoIterator<Item = A>,
        work: usize,
        each: impl Fn(A) -> B + Sync,
    ) -> Vec<B> {
        if self.worth(work) == 1 {
            return items.into_iter().map(each).collect();
        }
        let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
        let (count, next) = (self.worth(work).min(slots.len()), AtomicUsize::new(0));
        self.run(count, || {
            let share = slots.len().div_ceil(16 * count.max(1)).max(1);
            while let Some(slots) = slots.chunks(share).nth(next.fetch_add(1, Relaxed)) {
                for mut slot in slots.iter().map(Mutex::lock) {
                    slot.1 = slot.0.take().map(&each);
                }
            }
        });
        slots.into_iter().filter_map(|slot| slot.into_inner().1).collect()
    }
}

thread_local! {
    static IS_POLLING: Cell<bool> = const { Cell::new(false) };
}

/// Runs the pool's jobs as they come, until none has come for a while. Any other thread that wants the core gets it.
fn poll() {
    if IS_POLLING.replace(true) {
        return;
    }
    let mut last = Instant::now();
    while last.elapsed() < POLL_TIME {
        match rayon::yield_now() {
            Some(Yield::Executed) => last = Instant::now(),
            _ => thread::yield_now(),
        }
    }
    IS_POLLING.set(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_threads_map_every_item_once_and_in_order() {
        let threads = Threads { helpers: ThreadPoolBuilder::new().num_threads(5).build().unwrap(), count: 6 };
        for count in [0, 1, 5, 6, 97, 5000] {
            let doubled = threads.map(0..count, usize::MAX, |item| 2 * item);
            assert_eq!(doubled, (0..count).map(|item| 2 * item).collect::<Vec<_>>());
        }
    }
}
