//! Lets a caller bound the memory of replies before they are read.

use std::sync::Arc;

use crate::{EngineError, Result};

/// Where one request's replies are charged.
pub trait ReplyRoom: Send + Sync {
    /// Holds `bytes` more for as long as the request lasts, or gives the limit that they would pass.
    fn claim(&self, bytes: usize) -> Result<(), usize>;
}

tokio::task_local! {
    static ROOM: Option<Arc<dyn ReplyRoom>>;
}

/// Runs a request, whose every read then asks `room` before it gathers a reply.
pub fn with_reply_room<F: Future>(
    room: Option<Arc<dyn ReplyRoom>>,
    request: F,
) -> impl Future<Output = F::Output> {
    ROOM.scope(room, request)
}

pub(crate) fn claim(bytes: usize) -> Result<()> {
    let claimed = ROOM.try_with(|room| room.as_ref().map_or(Ok(()), |room| room.claim(bytes)));
    claimed.unwrap_or(Ok(())).map_err(|bytes_max| EngineError::RepliesFull { bytes, bytes_max })
}
