//! The back end's threads, and when they are worth waking.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use truenear_device::Result;

/// The least work for a thread, in bytes of codes scanned: about the time that it takes to wake.
const WORK_MIN: usize = 512 << 10;

/// A pool of its own, so that searches never queue behind other parallel work.
pub(crate) struct Threads(ThreadPool);

impl Threads {
    /// One for each core that the process may use.
    pub fn new() -> Result<Self, ThreadPoolBuildError> {
        ThreadPoolBuilder::new().thread_name(|index| format!("cpu {index}")).build().map(Self)
    }

    pub fn count(&self) -> usize {
        self.0.current_num_threads()
    }

    /// How many threads this much work can keep busy.
    pub fn worth(&self, work: usize) -> usize {
        (work / WORK_MIN).clamp(1, self.count())
    }

    /// Maps `items`, which together are this much `work`: on the calling thread, if that is little.
    pub fn map<A: Send, B: Send>(
        &self,
        items: impl IntoIterator<Item = A>,
        work: usize,
        each: impl Fn(A) -> B + Sync,
    ) -> Vec<B> {
        if self.worth(work) == 1 {
            return items.into_iter().map(each).collect();
        }
        let items: Vec<A> = items.into_iter().collect();
        self.0.install(|| items.into_par_iter().map(&each).collect())
    }
}
