//! Turns on the process's cores: how threads and tasks wait for one, and give it up.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Once, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::queue::{LEASE, Line, Load, Queue, Ticket};
use super::request::check_wanted;
use super::{Stop, Work};

/// How long work runs before it asks whether other work should.
const SLICE: Duration = Duration::from_millis(1);
/// How often paused work looks whether its client has left.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// A quarter of the cores are left for the network, short requests and the devices' workers.
static QUEUE: LazyLock<Mutex<Queue<Waker>>> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Mutex::new(Queue::new(cores - cores / 4))
});
static SOMEONE_WAITS: Condvar = Condvar::new();

thread_local! {
    static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) };
}

enum Waker {
    Task(oneshot::Sender<()>),
    Thread(mpsc::SyncSender<()>),
}

/// A place in the queue, which is running unless one of its methods is waiting.
pub(super) struct Turn {
    work: Work,
    ticket: Ticket,
    since: Instant,
}

impl Turn {
    fn new(work: Work) -> Self {
        Self { ticket: QUEUE.lock().join(work.flow()), work, since: Instant::now() }
    }

    /// Waits without a thread, unless the flow has too much waiting already.
    pub async fn for_task(work: Work) -> Result<Self, Stop> {
        let (mut turn, (sender, woken)) = (Self::new(work), oneshot::channel());
        turn.ask(QUEUE.lock(), Line::New, Waker::Task(sender));
        woken.await.map(|()| turn).map_err(|_| Stop::Overloaded)
    }

    pub fn for_thread(work: Work) -> Self {
        let mut turn = Self::new(work);
        turn.wait(Line::Offloaded);
        turn
    }

    /// A turn on a core that nobody else wants.
    pub fn spare(work: Work) -> Option<Self> {
        let mut turn = Self::new(work);
        turn.renew_if_spare().then_some(turn)
    }

    pub fn renew_if_spare(&mut self) -> bool {
        let mut queue = QUEUE.lock();
        self.stop(&mut queue);
        queue.start_if_spare(self.ticket, Instant::now())
    }

    /// Does `work` on this thread, where [`check`] finds the turn.
    pub fn run<T>(mut self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Turn>);
        impl Drop for Restore {
            fn drop(&mut self) {
                drop(TURN.replace(self.0.take()));
            }
        }
        self.since = Instant::now();
        let (request, _restore) = (self.work.clone(), Restore(TURN.replace(Some(self))));
        request.enter(work)
    }

    /// Gives up the core, and blocks until it has one again or its request is abandoned.
    fn wait(&mut self, line: Line) {
        let mut queue = QUEUE.lock();
        self.stop(&mut queue);
        if !queue.start_if_spare(self.ticket, Instant::now()) {
            let (sender, woken) = mpsc::sync_channel(1);
            self.ask(queue, line, Waker::Thread(sender));
            while woken.recv_timeout(LOOK_INTERVAL).is_err() && check_wanted().is_ok() {}
        }
        self.since = Instant::now();
    }

    fn ask(&mut self, mut queue: MutexGuard<Queue<Waker>>, line: Line, waker: Waker) {
        let (used, was_empty) = (self.work.used_micros().load(Relaxed), queue.load.waiting == 0);
        queue.wait(&mut self.ticket, line, Duration::from_micros(used), waker);
        dispatch(&mut queue);
        if was_empty && queue.load.waiting > 0 {
            static WATCHER: Once = Once::new();
            WATCHER.call_once(|| drop(thread::Builder::new().name("governor".into()).spawn(watch_leases)));
            SOMEONE_WAITS.notify_one();
        }
    }

    fn stop(&self, queue: &mut Queue<Waker>) {
        let took = queue.stop(self.ticket, Instant::now());
        self.work.used_micros().fetch_add(took.as_micros() as u64, Relaxed);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut queue = QUEUE.lock();
        self.stop(&mut queue);
        queue.leave(self.ticket);
        dispatch(&mut queue);
    }
}

/// A waiter that has gone ends its turn when it is dropped.
fn dispatch(queue: &mut Queue<Waker>) {
    while let Some(waker) = queue.next(Instant::now()) {
        match waker {
            Waker::Task(sender) => _ = sender.send(()),
            Waker::Thread(sender) => _ = sender.try_send(()),
        }
    }
}

/// Hands on the cores of turns that outlast their lease.
fn watch_leases() {
    let mut queue = QUEUE.lock();
    loop {
        SOMEONE_WAITS.wait_while(&mut queue, |queue| queue.load.waiting == 0);
        SOMEONE_WAITS.wait_for(&mut queue, LEASE / 2);
        dispatch(&mut queue);
    }
}

pub(super) fn is_held() -> bool {
    TURN.with_borrow(Option::is_some)
}

/// Ends a slice of long work: lets other work run if it should, and fails once the request has been abandoned.
///
/// It costs one reading of the clock. Call it every millisecond or more often.
pub fn check() -> Result<(), Stop> {
    check_wanted()?;
    TURN.with_borrow_mut(|turn| match turn {
        Some(turn) if turn.since.elapsed() >= SLICE => {
            turn.wait(Line::Paused);
            check_wanted()
        }
        _ => Ok(()),
    })
}

/// Gives up this thread's turn while `wait` blocks.
pub fn idle<T>(wait: impl FnOnce() -> T) -> T {
    let Some(mut turn) = TURN.take() else { return wait() };
    let mut queue = QUEUE.lock();
    turn.stop(&mut queue);
    dispatch(&mut queue);
    drop(queue);
    let result = wait();
    if check_wanted().is_ok() {
        turn.wait(Line::Paused);
    }
    TURN.set(Some(turn));
    result
}

pub fn load() -> Load {
    QUEUE.lock().load
}
