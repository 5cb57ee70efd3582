//! The answer to a request that one or several devices are working on.

use std::pin::Pin;
use std::task::{Context, Poll};

use truenear_device::Result;

use crate::queue::Pending;

/// Await it, or [`wait`](Self::wait) for it. Dropping it cancels whatever has not started.
#[must_use]
pub struct Merging<T>(Kind<T>);

enum Kind<T> {
    One(Pending<T>),
    Several(Pin<Box<dyn Future<Output = Result<T>> + Send>>),
}

impl<T> Merging<T> {
    pub(super) fn one(pending: Pending<T>) -> Self {
        Self(Kind::One(pending))
    }

    pub(super) fn several(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Kind::Several(Box::pin(work)))
    }

    /// Blocks this thread until the answer comes.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Merging<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.0 {
            Kind::One(pending) => Pin::new(pending).poll(context),
            Kind::Several(work) => work.as_mut().poll(context),
        }
    }
}

/// Every answer, in order. The first failure cancels those after it.
pub(super) async fn join_all<T>(pending: Vec<Pending<T>>) -> Result<Vec<T>> {
    let mut answers = Vec::with_capacity(pending.len());
    for pending in pending {
        answers.push(pending.await?);
    }
    Ok(answers)
}
