//! A load generator light enough to share a machine with the server: a few threads, each with many
//! calls open, sending requests that were encoded beforehand.

mod connection;
mod requests;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use truenear_client::CALL_TIMEOUT;

use self::connection::Caller;
pub use self::requests::Route;
pub use self::requests::{Form, Requests};
use super::host::processor_time;
use super::report::Row;
use super::target::Endpoints;
use super::timing::{WARM_UP_SHARE, percentile};

/// Arrivals closer together than this are released together.
const TICK: Duration = Duration::from_micros(100);
/// An arrival that is still unsent this long after the last was due is given up.
const GRACE: Duration = Duration::from_millis(500);
/// The most calls that one thread has open at a fixed rate. Later arrivals wait, and the wait counts as latency.
const OPEN_GRPC_CALLS_MAX: usize = 512;
const OPEN_REST_CALLS_MAX: usize = 64;
/// The same under overload, over all threads.
const OPEN_OVERLOAD_CALLS_MAX: usize = 32_768;

#[derive(Debug, Clone, Copy)]
pub enum Demand {
    /// Each client makes its next call when its last is answered.
    Waiting { clients: usize },
    /// Calls fall due evenly, whatever became of earlier ones.
    Arriving { per_second: f64 },
    /// The same at a rate that the server cannot sustain, with no warm-up, and no call sent after the end.
    Overload { per_second: f64 },
}

impl Demand {
    fn per_second(self) -> Option<f64> {
        match self {
            Self::Waiting { .. } => None,
            Self::Arriving { per_second } | Self::Overload { per_second } => Some(per_second),
        }
    }
}

/// Sends a list of requests over and over.
pub struct Load<'a> {
    pub endpoints: &'a Endpoints,
    pub requests: &'a Arc<Requests>,
    pub threads: usize,
    /// Of each thread, for gRPC.
    pub connections: usize,
    pub time: Duration,
    /// This many of the first requests are always sent, and their latest replies are kept.
    pub kept: usize,
}

pub struct Outcome {
    /// Ascending, from when each call was due. One that was refused or given up is `Duration::MAX`.
    latencies: Vec<Duration>,
    wall: Duration,
    pub replies: Vec<Option<Bytes>>,
    /// The cores used by the server, if the benchmark started it, and by this process.
    cores: [Option<f64>; 2],
}

impl Outcome {
    /// The latencies of the calls that were answered.
    pub fn answered(&self) -> &[Duration] {
        &self.latencies[..self.latencies.partition_point(|&latency| latency < Duration::MAX)]
    }

    pub fn unanswered(&self) -> usize {
        self.latencies.len() - self.answered().len()
    }

    pub fn answers_per_second(&self) -> f64 {
        self.answered().len() as f64 / self.wall.as_secs_f64()
    }

    pub fn percentile_ms(&self, percent: usize) -> Option<f64> {
        let latency = percentile(&self.latencies, percent);
        (latency < Duration::MAX).then_some(1e3 * latency.as_secs_f64())
    }

    /// Adds its figures to `row`, for calls of `batch` queries.
    pub fn describe(&self, row: Row, batch: usize) -> Row {
        row.with("queries_per_s", self.answers_per_second() * batch as f64)
            .with("p50_ms", self.percentile_ms(50))
            .with("p99_ms", self.percentile_ms(99))
            .with("max_ms", self.percentile_ms(100))
            .with("unanswered", self.unanswered())
            .with("server_cores", self.cores[0])
            .with("client_cores", self.cores[1])
    }
}

/// What all the calls of one run share.
struct Schedule {
    requests: Arc<Requests>,
    demand: Demand,
    start: Instant,
    time: Duration,
    /// Thread `t` makes calls `t`, `t + threads` and so on.
    turns: Vec<Turns>,
    replies: Vec<Mutex<Option<Bytes>>>,
}

#[repr(align(128))]
struct Turns {
    taken: AtomicUsize,
    /// One permit for each call that has fallen due.
    due: Semaphore,
}

impl Load<'_> {
    pub fn run(&self, demand: Demand) -> Result<Outcome> {
        let caller_count = match (demand, &self.requests.route) {
            (Demand::Waiting { clients }, _) => clients,
            (Demand::Arriving { .. }, Route::Grpc(_)) => self.threads * OPEN_GRPC_CALLS_MAX,
            (Demand::Arriving { .. }, Route::Rest(..)) => self.threads * OPEN_REST_CALLS_MAX,
            (Demand::Overload { .. }, _) => OPEN_OVERLOAD_CALLS_MAX,
        };
        let threads = self.threads.min(caller_count);
        let connect = |thread: usize| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let callers = runtime.block_on(connection::open(
                self.endpoints,
                self.requests,
                (caller_count - thread).div_ceil(threads),
                self.connections,
            ))?;
            Ok((runtime, callers))
        };
        let connected = (0..threads).map(connect).collect::<Result<Vec<_>>>()?;
        let spent = || [self.endpoints.process, Some(std::process::id())].map(|id| processor_time(id?));
        let before = spent();
        let schedule = &Arc::new(Schedule {
            requests: self.requests.clone(),
            demand,
            start: Instant::now(),
            time: self.time,
            turns: (0..threads).map(|_| Turns { taken: 0.into(), due: Semaphore::new(0) }).collect(),
            replies: (0..self.kept).map(|_| Mutex::default()).collect(),
        });
        let by_thread: Vec<_> = thread::scope(|scope| {
            let spawn = |(thread, (runtime, callers)): (usize, (tokio::runtime::Runtime, _))| {
                scope.spawn(move || runtime.block_on(schedule.drive(thread, callers)))
            };
            let running: Vec<_> = connected.into_iter().enumerate().map(spawn).collect();
            if let Some(per_second) = demand.per_second() {
                schedule.release(per_second, caller_count);
            }
            running.into_iter().map(|thread| thread.join().expect("a generator panicked")).collect()
        });
        let (whole, after) = (schedule.start.elapsed(), spent());
        let mut latencies = by_thread.into_iter().collect::<Result<Vec<_>>>()?.concat();
        latencies.sort_unstable();
        Ok(Outcome {
            latencies,
            wall: whole - schedule.warm_up(),
            replies: schedule.replies.iter().map(|reply| reply.lock().take()).collect(),
            cores: [0, 1].map(|at| Some(after[at]?.saturating_sub(before[at]?).div_duration_f64(whole))),
        })
    }
}

impl Schedule {
    fn warm_up(&self) -> Duration {
        if let Demand::Overload { .. } = self.demand {
            Duration::ZERO
        } else {
            self.time.mul_f64(WARM_UP_SHARE)
        }
    }

    /// The last is due no sooner than the end of the warm-up, so that some call is always timed.
    fn arrivals(&self, per_second: f64) -> usize {
        ((per_second * self.time.as_secs_f64()) as usize + 2).max(self.replies.len())
    }

    /// Releases the calls as they fall due. It sleeps on this thread, since the runtime's timers are only good to a millisecond.
    fn release(&self, per_second: f64, caller_count: usize) {
        let (arrivals, threads, mut released) = (self.arrivals(per_second), self.turns.len(), 0);
        while released < arrivals {
            let due = ((self.start.elapsed().as_secs_f64() * per_second) as usize + 1).min(arrivals);
            for (thread, turns) in self.turns.iter().enumerate() {
                let own = |calls: usize| calls.saturating_sub(thread).div_ceil(threads);
                turns.due.add_permits(own(due) - own(released));
            }
            released = due;
            let next = Duration::from_secs_f64(due.min(arrivals - 1) as f64 / per_second);
            thread::sleep(next.saturating_sub(self.start.elapsed()).max(TICK));
        }
        // Each caller takes one more turn, finds that it is past the end, and stops.
        self.turns.iter().for_each(|turns| turns.due.add_permits(caller_count));
    }

    async fn drive(self: &Arc<Self>, thread: usize, callers: Vec<Caller>) -> Result<Vec<Duration>> {
        let tasks: JoinSet<_> =
            callers.into_iter().map(|caller| self.clone().call_in_turn(thread, caller)).collect();
        let ended = tokio::time::timeout(self.time + CALL_TIMEOUT, tasks.join_all()).await;
        Ok(ended.context("the server did not answer")?.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// Makes one call at a time, and gives the latencies of those after the warm-up.
    async fn call_in_turn(self: Arc<Self>, thread: usize, mut caller: Caller) -> Result<Vec<Duration>> {
        let (turns, mut latencies) = (&self.turns[thread], Vec::new());
        loop {
            if self.demand.per_second().is_some() {
                turns.due.acquire().await?.forget();
            }
            let call = turns.taken.fetch_add(1, Relaxed) * self.turns.len() + thread;
            let (now, is_optional) = (self.start.elapsed(), call >= self.replies.len());
            let (due, is_over) = match self.demand.per_second() {
                None => (now, is_optional && now >= self.time && !latencies.is_empty()),
                Some(per_second) => {
                    (Duration::from_secs_f64(call as f64 / per_second), call >= self.arrivals(per_second))
                }
            };
            let is_cut_off =
                matches!(self.demand, Demand::Overload { .. }) && is_optional && now >= self.time;
            if is_over || is_cut_off {
                return Ok(latencies);
            }
            let given_up = is_optional && now > due.max(self.time) + GRACE;
            let request = call % self.requests.bodies.len();
            let reply =
                if given_up { None } else { caller.call(self.requests.bodies[request].clone()).await? };
            if due >= self.warm_up() {
                latencies.push(if reply.is_some() {
                    self.start.elapsed().saturating_sub(due)
                } else {
                    Duration::MAX
                });
            }
            if let Some(kept) = self.replies.get(request).filter(|_| reply.is_some()) {
                *kept.lock() = reply;
            }
        }
    }
}
