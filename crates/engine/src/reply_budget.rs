//! Lets a caller bound the memory of replies before they are read.

use std::sync::Arc;

use crate::{EngineError, Result};

/// Where one request's replies are charged.
pub trait ReplyBudget: Send + Sync {
    /// Holds `bytes` more for as long as the request lasts, or gives the limit that they would pass.
    fn claim(&self, bytes: usize) -> Result<(), usize>;
}

tokio::task_local! {
    static BUDGET: Option<Arc<dyn ReplyBudget>>;
}

/// Runs a request, whose every read then asks `budget` before it gathers a reply.
pub fn with_reply_budget<F: Future>(
    budget: Option<Arc<dyn ReplyBudget>>,
    request: F,
) -> impl Future<Output = F::Output> {
    BUDGET.scope(budget, request)
}

pub(crate) fn claim(bytes: usize) -> Result<()> {
    let claimed = BUDGET.try_with(|budget| budget.as_ref().map_or(Ok(()), |budget| budget.claim(bytes)));
    claimed.unwrap_or(Ok(())).map_err(|bytes_max| EngineError::RepliesFull { bytes, bytes_max })
}
