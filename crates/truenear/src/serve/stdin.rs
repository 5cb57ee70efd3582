//! Noticing that the program which started the server has gone, however it ended.

use std::{future, io};

use tokio::task::spawn_blocking;

/// Ends when standard input does, or never unless `is_watched`.
pub async fn closed(is_watched: bool) {
    if !is_watched {
        return future::pending().await;
    }
    // An input that cannot be read is as good as closed.
    let _ = spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await;
}
