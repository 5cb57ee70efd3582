//! Keeps disk and long work off the async threads. With no runtime, the caller's own thread does it.

use tokio::runtime::Handle;

use crate::{EngineError, Result};

/// The most work done on an async thread, in units of one id looked up: some hundred microseconds.
pub const INLINE_WORK_MAX: usize = 8192;

/// The work of passing once over `bytes` of vectors.
pub fn work_of_bytes(bytes: usize) -> usize {
    bytes / 64
}

/// Runs `work` to its end, even if this future is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let Ok(runtime) = Handle::try_current() else { return work() };
    match runtime.spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => Err(EngineError::Internal("the request panicked")),
        Err(_) => Err(EngineError::ShuttingDown),
    }
}

/// Runs `work`, which must not wait for anything, here if its `size` is small.
pub async fn sized<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if size <= INLINE_WORK_MAX { work() } else { blocking(work).await }
}

/// Starts `work` without waiting for it. A runtime that is shutting down drops it instead.
pub fn detach(work: impl FnOnce() + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}
