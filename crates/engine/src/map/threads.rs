//! The threads of one map.

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{EngineError, Result};

/// A pool for one map, so that no request queues behind its work.
pub fn pool() -> Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().thread_name(|index| format!("map {index}"));
    let built = pool.start_handler(|_| lower_priority()).build();
    built.map_err(|_| EngineError::Internal("the map's threads did not start"))
}

/// Only on Linux does each thread have a priority of its own.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    {
        /// A third of the weight of other threads: they come first, and a busy server still ends its maps.
        const NICENESS: i32 = 5;
        // SAFETY: the call takes no pointer. If it fails, the priority stays as it was.
        unsafe { libc::nice(NICENESS) };
    }
}
