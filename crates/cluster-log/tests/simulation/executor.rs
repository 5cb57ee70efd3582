//! Runs tasks on simulated time, in an order that depends only on the seed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;

/// True time, in milliseconds.
#[derive(Default)]
pub struct Clock {
    now_ms: AtomicU64,
    timers: Mutex<Timers>,
}

#[derive(Default)]
struct Timers {
    due: BinaryHeap<Reverse<(u64, usize)>>,
    /// `None` once its sleep has been dropped.
    wakers: Vec<Option<Waker>>,
}

struct Timer<'a>(&'a Clock, usize);

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let waker = self.0.timers.lock().wakers[self.1].take();
        drop(waker);
    }
}

impl Clock {
    pub fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }

    pub async fn sleep(&self, ms: u64) {
        self.sleep_until(self.now_ms() + ms).await;
    }

    pub async fn sleep_until(&self, time_ms: u64) {
        let mut timer = None;
        poll_fn(|context| {
            if self.now_ms() >= time_ms {
                return Poll::Ready(());
            }
            timer.get_or_insert_with(|| Timer(self, self.wake_at(time_ms, context.waker())));
            Poll::Pending
        })
        .await;
    }

    pub fn wake_at(&self, time_ms: u64, waker: &Waker) -> usize {
        let timers = &mut *self.timers.lock();
        timers.due.push(Reverse((time_ms, timers.wakers.len())));
        timers.wakers.push(Some(waker.clone()));
        timers.wakers.len() - 1
    }

    /// Moves on to the next timer, and wakes its task.
    fn advance(&self) {
        let waker = {
            let timers = &mut *self.timers.lock();
            let Reverse((time_ms, index)) = timers.due.pop().expect("some task has a timer");
            self.now_ms.fetch_max(time_ms, Relaxed);
            timers.wakers[index].take()
        };
        waker.into_iter().for_each(Waker::wake);
    }
}

/// Sets one bit of the ready set.
struct Flag(Arc<AtomicU64>, usize);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.fetch_or(1 << self.1, Relaxed);
    }
}

/// Polls the tasks until the first one ends.
pub fn run(clock: &Clock, mut tasks: Vec<LocalBoxFuture<'_, ()>>) {
    let ready = Arc::new(AtomicU64::new((1 << tasks.len()) - 1));
    let wakers: Vec<Waker> =
        (0..tasks.len()).map(|task| Arc::new(Flag(ready.clone(), task)).into()).collect();
    let mut polls_at_once = 0;
    loop {
        let task = ready.load(Relaxed).trailing_zeros() as usize;
        if task >= tasks.len() {
            clock.advance();
            polls_at_once = 0;
            continue;
        }
        ready.fetch_and(!(1 << task), Relaxed);
        polls_at_once += 1;
        assert!(polls_at_once < 100_000, "the tasks spin without waiting");
        if tasks[task].as_mut().poll(&mut Context::from_waker(&wakers[task])).is_ready() {
            return;
        }
    }
}
