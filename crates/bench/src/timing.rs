//! Making prepared calls from several clients, and summing up their latencies.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

/// Calls made however little time there is, so that there is always a median.
const CALLS_MIN: usize = 3;
/// The time for warming up, as a share of a case's time.
pub const WARM_UP_SHARE: f64 = 0.05;

/// A request that is built and ready to send. It times itself, leaving out the conversion of its reply.
pub type Call<T> = Box<dyn FnOnce() -> Result<(Duration, T)> + Send>;

/// How a list of calls is made.
#[derive(Clone, Copy)]
pub struct Pace<'a> {
    /// Each makes its next call as soon as its last is answered.
    pub clients: usize,
    /// No call starts after this long.
    pub limit: Duration,
    /// Ends the run early, and is set when the run ends, so that runs which share it end together.
    pub stop: Option<&'a AtomicBool>,
}

impl Pace<'_> {
    pub fn new(clients: usize, limit: Duration) -> Self {
        Self { clients, limit, stop: None }
    }
}

/// A finished run. The calls that were made are a prefix of the list.
pub struct Run<T> {
    /// Ascending.
    latencies: Vec<Duration>,
    pub wall: Duration,
    /// The replies to the first calls, in order.
    pub replies: Vec<T>,
}

impl<T> Run<T> {
    pub fn calls(&self) -> usize {
        self.latencies.len()
    }

    pub fn calls_per_second(&self) -> f64 {
        self.calls() as f64 / self.wall.as_secs_f64()
    }

    pub fn percentile_ms(&self, percent: usize) -> f64 {
        1e3 * percentile(&self.latencies, percent).as_secs_f64()
    }
}

/// By nearest rank, of values that ascend.
pub fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(Duration, T), E> {
    let start = Instant::now();
    work().map(|result| (start.elapsed(), result))
}

/// Repeats `call`, untimed, until caches, clocks and lazy set-up are steady.
pub fn warm_up<T>(limit: Duration, call: impl Fn() -> Result<Call<T>>) -> Result<()> {
    let (mut spent, mut made) = (Instant::now(), 0);
    while made < CALLS_MIN || spent.elapsed() < limit.mul_f64(WARM_UP_SHARE) {
        call()?()?;
        if made == 0 {
            // The first call may index a field or load a kernel, which warms nothing else.
            spent = Instant::now();
        }
        made += 1;
    }
    Ok(())
}

/// Makes `calls` in order, keeping the first `keep` replies. The first failure ends the run.
pub fn drive<T: Send>(calls: Vec<Call<T>>, pace: Pace, keep: usize) -> Result<Run<T>> {
    let own_stop = AtomicBool::new(false);
    let stop = pace.stop.unwrap_or(&own_stop);
    let queue = Mutex::new(calls.into_iter().enumerate().peekable());
    let start = Instant::now();
    let next = || {
        let goes_on = !stop.load(Ordering::Relaxed) && start.elapsed() < pace.limit;
        queue.lock().next_if(|&(at, _)| goes_on || at < CALLS_MIN)
    };
    let client = || -> Result<Vec<_>> {
        let made = std::iter::from_fn(next)
            .map(|(at, call)| call().map(|(latency, reply)| (at, latency, (at < keep).then_some(reply))))
            .collect();
        stop.store(true, Ordering::Relaxed);
        made
    };
    let by_client: Vec<_> = thread::scope(|scope| {
        let clients: Vec<_> = (0..pace.clients).map(|_| scope.spawn(client)).collect();
        clients.into_iter().map(|client| client.join().expect("a client panicked")).collect()
    });
    let wall = start.elapsed();

    let mut made: Vec<_> = by_client.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    made.sort_by_key(|&(at, ..)| at);
    let mut latencies: Vec<_> = made.iter().map(|&(_, latency, _)| latency).collect();
    latencies.sort();
    Ok(Run { latencies, wall, replies: made.into_iter().filter_map(|(.., reply)| reply).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(count: u64) -> Vec<Call<u64>> {
        (0..count).map(|at| Box::new(move || Ok((Duration::from_secs(count - at), at))) as Call<_>).collect()
    }

    #[test]
    fn percentiles_are_by_nearest_rank_over_all_clients() {
        let run = drive(calls(200), Pace::new(4, Duration::MAX), 5).unwrap();
        assert_eq!([50, 99, 100].map(|percent| run.percentile_ms(percent)), [100e3, 198e3, 200e3]);
        assert_eq!(run.replies, [0, 1, 2, 3, 4]);
    }

    #[test]
    fn a_run_with_no_time_still_has_a_median() {
        let run = drive(calls(200), Pace::new(2, Duration::ZERO), 200).unwrap();
        assert_eq!(run.replies, [0, 1, 2]);
    }

    #[test]
    fn a_failed_call_fails_the_run() {
        let mut calls = calls(10);
        calls[7] = Box::new(|| anyhow::bail!("refused"));
        assert_eq!(drive(calls, Pace::new(3, Duration::MAX), 0).err().unwrap().to_string(), "refused");
    }
}
