//! Runs work that waits for the disk or for a lock on the runtime's blocking threads. With no runtime, the
//! caller's own thread does it.

use tokio::runtime::Handle;

use crate::{EngineError, Result};

/// Runs `work` to its end, even if this future is dropped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let Ok(runtime) = Handle::try_current() else { return work() };
    match runtime.spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => Err(EngineError::Internal("the request panicked")),
        Err(_) => Err(EngineError::ShuttingDown),
    }
}

/// Starts `work` without waiting for it. A runtime that is shutting down drops it instead.
pub fn detach(work: impl FnOnce() + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}
