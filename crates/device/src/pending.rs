//! The answer to a command that the worker has yet to finish.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;

use crate::Device;
use crate::error::Result;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

/// Await it, or [`wait`](Self::wait) for it. Dropping it cancels whatever has not started.
#[must_use]
#[derive(Debug)]
pub struct Pending<T> {
    receiver: oneshot::Receiver<Result<T>>,
    device: Device,
}

impl<T> Pending<T> {
    pub(crate) fn new(device: &Device) -> (Reply<T>, Self) {
        let (reply, receiver) = oneshot::channel();
        (reply, Self { receiver, device: device.clone() })
    }

    /// Blocks this thread until the answer comes.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        // Only a worker that has died drops a reply unsent.
        Pin::new(&mut self.receiver)
            .poll(context)
            .map(|sent| sent.unwrap_or_else(|_| Err(self.device.loss())))
    }
}
