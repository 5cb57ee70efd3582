//! A load generator light enough to share a machine with the server: a few threads, each with many
//! calls open, sending requests that were encoded beforehand.

mod link;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use self::link::Doors;
use self::link::Link;
use super::host::processor_time;
use super::report::Row;
use super::target::{CALL_TIMEOUT, Script};
use super::timing::{WARM_UP_SHARE, percentile};

/// Arrivals closer together than this are released together.
const TICK: Duration = Duration::from_micros(100);
/// An arrival that is still unsent this long after the last was due is given up.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub enum Demand {
    /// Each client makes its next call when its last is answered.
    Waiting { clients: usize },
    /// Calls fall due evenly, whatever became of earlier ones.
    Arriving { per_second: f64 },
}

/// Sends a script round and round.
pub struct Load<'a> {
    pub doors: &'a Doors,
    pub script: &'a Arc<Script>,
    pub threads: usize,
    /// Of each thread, for gRPC.
    pub connections: usize,
    pub time: Duration,
    /// This many of the script's first requests are always sent, and their latest replies are kept.
    pub kept: usize,
}

pub struct Outcome {
    /// Ascending, from when each call was due. One that was refused or given up took for ever.
    latencies: Vec<Duration>,
    wall: Duration,
    pub replies: Vec<Option<Vec<u8>>>,
    /// Of the server, if it is ours, and of this process.
    cores: [Option<f64>; 2],
}

impl Outcome {
    pub fn unanswered(&self) -> usize {
        self.latencies.len() - self.latencies.partition_point(|&latency| latency < Duration::MAX)
    }

    pub fn answers_per_second(&self) -> f64 {
        (self.latencies.len() - self.unanswered()) as f64 / self.wall.as_secs_f64()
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
    demand: Demand,
    start: Instant,
    time: Duration,
    /// Thread `t` makes calls `t`, `t + threads` and so on.
    turns: Vec<Turns>,
    replies: Vec<Mutex<Option<Vec<u8>>>>,
}

#[repr(align(128))]
struct Turns {
    taken: AtomicUsize,
    /// One permit for each call that has fallen due.
    due: Semaphore,
}

impl Load<'_> {
    pub fn run(&self, demand: Demand) -> Result<Outcome> {
        let lanes = match demand {
            Demand::Waiting { clients } => clients,
            Demand::Arriving { .. } => self.threads * link::open_calls_max(self.script.protocol),
        };
        let threads = self.threads.min(lanes);
        let connect = |thread: usize| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let links = runtime.block_on(self.doors.open(
                self.script,
                (lanes - thread).div_ceil(threads),
                self.connections,
            ))?;
            Ok((runtime, links))
        };
        let connected = (0..threads).map(connect).collect::<Result<Vec<_>>>()?;
        let spent = || [self.doors.process, Some(std::process::id())].map(|id| processor_time(id?));
        let before = spent();
        let schedule = &Arc::new(Schedule {
            demand,
            start: Instant::now(),
            time: self.time,
            turns: (0..threads).map(|_| Turns { taken: 0.into(), due: Semaphore::new(0) }).collect(),
            replies: (0..self.kept).map(|_| Mutex::default()).collect(),
        });
        let by_thread: Vec<_> = thread::scope(|scope| {
            let spawn = |(thread, (runtime, links)): (usize, (tokio::runtime::Runtime, _))| {
                scope.spawn(move || runtime.block_on(schedule.drive(thread, links)))
            };
            let running: Vec<_> = connected.into_iter().enumerate().map(spawn).collect();
            if let Demand::Arriving { per_second } = demand {
                schedule.release(per_second, lanes);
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
        self.time.mul_f64(WARM_UP_SHARE)
    }

    /// The last is due no sooner than the end of the warm-up, so that some call is always timed.
    fn arrivals(&self, per_second: f64) -> usize {
        ((per_second * self.time.as_secs_f64()) as usize + 2).max(self.replies.len())
    }

    /// Keeps time on this thread, since the runtime's timers are only good to a millisecond.
    fn release(&self, per_second: f64, lanes: usize) {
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
        // Each lane takes one more turn, and finds it past the end.
        self.turns.iter().for_each(|turns| turns.due.add_permits(lanes));
    }

    async fn drive(self: &Arc<Self>, thread: usize, links: Vec<Link>) -> Result<Vec<Duration>> {
        let lanes: JoinSet<_> = links.into_iter().map(|link| self.clone().lane(thread, link)).collect();
        let ended = tokio::time::timeout(self.time + CALL_TIMEOUT, lanes.join_all()).await;
        Ok(ended.context("the server did not answer")?.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// Makes one call at a time, and gives the latencies of those after the warm-up.
    async fn lane(self: Arc<Self>, thread: usize, mut link: Link) -> Result<Vec<Duration>> {
        let (turns, mut latencies, mut reply) = (&self.turns[thread], Vec::new(), Vec::new());
        loop {
            if let Demand::Arriving { .. } = self.demand {
                turns.due.acquire().await?.forget();
            }
            let call = turns.taken.fetch_add(1, Relaxed) * self.turns.len() + thread;
            let (now, is_spare) = (self.start.elapsed(), call >= self.replies.len());
            let (due, is_over) = match self.demand {
                Demand::Waiting { .. } => (now, is_spare && now >= self.time && !latencies.is_empty()),
                Demand::Arriving { per_second } => {
                    (Duration::from_secs_f64(call as f64 / per_second), call >= self.arrivals(per_second))
                }
            };
            if is_over {
                return Ok(latencies);
            }
            let given_up = is_spare && now > due.max(self.time) + GRACE;
            let request = call % link.script.bodies.len();
            let answered = !given_up && link.call(request, &mut reply).await?;
            if due >= self.warm_up() {
                latencies.push(if answered {
                    self.start.elapsed().saturating_sub(due)
                } else {
                    Duration::MAX
                });
            }
            if let Some(kept) = self.replies.get(request).filter(|_| answered) {
                std::mem::swap(kept.lock().get_or_insert_default(), &mut reply);
            }
        }
    }
}
