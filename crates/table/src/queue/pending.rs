//! The answer to a command that the worker has yet to finish.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use truenear_device::Result;

use super::Queue;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

/// Beyond this, waking a thread adds too little to the wait to be worth a core.
const SPIN_TIME: Duration = Duration::from_millis(3);
/// How long a spinning task keeps its thread from other tasks.
const SPIN_TURN: Duration = Duration::from_micros(25);

/// Await it, or [`wait`](Self::wait) for it. Dropping it cancels whatever has not started.
#[must_use]
#[derive(Debug)]
pub struct Pending<T> {
    receiver: oneshot::Receiver<Result<T>>,
    queue: Arc<Queue>,
    /// Until then, its task polls for the answer instead of sleeping.
    spin_until: Option<Instant>,
}

impl<T> Pending<T> {
    pub(crate) fn new(queue: &Arc<Queue>) -> (Reply<T>, Self) {
        let (reply, receiver) = oneshot::channel();
        (reply, Self { receiver, queue: queue.clone(), spin_until: None })
    }

    /// Waking a sleeping thread can take half as long as a search. So a request that has a card to itself spins for
    /// its answer instead.
    pub(crate) fn spinning(mut self) -> Self {
        self.spin_until = self.queue.is_worth_spinning().then(|| Instant::now() + SPIN_TIME);
        self
    }

    /// One turn of spinning. It gives `None` if the answer has not come.
    fn spin(&mut self, until: Instant) -> Option<Result<T>> {
        let turn_end = Instant::now() + SPIN_TURN;
        while Instant::now() < turn_end {
            match self.receiver.try_recv() {
                Ok(None) => std::hint::spin_loop(),
                Ok(answer) => return answer,
                Err(_) => return Some(Err(self.queue.loss())),
            }
        }
        self.spin_until = (turn_end < until && self.queue.is_worth_spinning()).then_some(until);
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
        if let Some(until) = self.spin_until {
            let Some(answer) = self.spin(until) else {
                context.waker().wake_by_ref();
                return Poll::Pending;
            };
            return Poll::Ready(answer);
        }
        // Only a worker that has died drops a reply unsent.
        Pin::new(&mut self.receiver).poll(context).map(|sent| sent.unwrap_or_else(|_| Err(self.queue.loss())))
    }
}
