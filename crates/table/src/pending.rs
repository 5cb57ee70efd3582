//! The answer to a command that the worker has yet to finish.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use truenear_device::Result;

use crate::device::Device;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

/// Beyond this, waking a thread adds too little to the wait to be worth a core.
const WATCH_TIME: Duration = Duration::from_millis(3);
/// How long a watching task keeps its thread from other tasks.
const WATCH_TURN: Duration = Duration::from_micros(25);

/// Await it, or [`wait`](Self::wait) for it. Dropping it cancels whatever has not started.
#[must_use]
#[derive(Debug)]
pub struct Pending<T> {
    receiver: oneshot::Receiver<Result<T>>,
    device: Device,
    /// Until then, its task polls for the answer instead of sleeping.
    watch_until: Option<Instant>,
}

impl<T> Pending<T> {
    pub(crate) fn new(device: &Device) -> (Reply<T>, Self) {
        let (reply, receiver) = oneshot::channel();
        (reply, Self { receiver, device: device.clone(), watch_until: None })
    }

    /// Waking a sleeping thread can take half as long as a search. So a request that has a card to itself does not sleep.
    pub(crate) fn watched(mut self) -> Self {
        self.watch_until = self.device.is_worth_watching().then(|| Instant::now() + WATCH_TIME);
        self
    }

    /// One turn of watching. It gives `None` if the answer has not come.
    fn watch(&mut self, until: Instant) -> Option<Result<T>> {
        let turn_end = Instant::now() + WATCH_TURN;
        while Instant::now() < turn_end {
            match self.receiver.try_recv() {
                Ok(None) => std::hint::spin_loop(),
                Ok(answer) => return answer,
                Err(_) => return Some(Err(self.device.loss())),
            }
        }
        self.watch_until = (turn_end < until && self.device.is_worth_watching()).then_some(until);
        None
    }

    /// Blocks this thread until the answer comes.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if let Some(until) = self.watch_until {
            let Some(answer) = self.watch(until) else {
                context.waker().wake_by_ref();
                return Poll::Pending;
            };
            return Poll::Ready(answer);
        }
        // Only a worker that has died drops a reply unsent.
        Pin::new(&mut self.receiver)
            .poll(context)
            .map(|sent| sent.unwrap_or_else(|_| Err(self.device.loss())))
    }
}
