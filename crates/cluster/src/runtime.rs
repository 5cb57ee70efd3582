//! The threads on which a node talks to its bucket. They are apart from those that serve requests, so that a
//! busy server still beats on time, and signing an upload holds up no search.

use std::sync::LazyLock;
use std::thread;

use tokio::runtime::{Builder, Runtime};
use truenear_cluster_log::Result;

use crate::error::local;

const THREADS_MAX: usize = 8;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = thread::available_parallelism().map_or(2, usize::from).clamp(2, THREADS_MAX);
    let built =
        Builder::new_multi_thread().worker_threads(threads).thread_name("cluster").enable_all().build();
    built.expect("the cluster's threads could not be started")
});

/// Runs work that waits for the local disk or for a lock.
pub async fn blocking<T: Send + 'static, E: ToString>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T> {
    RUNTIME.spawn_blocking(|| work().map_err(local)).await.map_err(local)?
}
