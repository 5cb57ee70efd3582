//! Background priority: a job uses a device in short turns, and gives way while clients are searching.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use truenear_core::Code;
use truenear_table::{DeviceError, Found, Merging, MultiDeviceView, Query, Row, Search};

use super::Job;
use crate::Result;

/// Clients count as active for this long after a search or a pool.
const ACTIVE_FOR: Duration = Duration::from_secs(1);
/// The length of a turn, and its minimum as a multiple of the shortest turn so far. Even the smallest search
/// reads every row, so shorter turns would cost much and gain little.
const TURN_ALONE: (Duration, f64) = (Duration::from_millis(10), 8.0);
const TURN_SHARED: (Duration, f64) = (Duration::from_micros(400), 1.5);
/// While clients are active, a job rests this many times as long as it worked.
const REST: u32 = 2;
const REST_MAX: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(20);
const ITEMS_MIN: usize = 16;
const ITEMS_MAX: usize = 8192;
const TURN_HITS_MAX: usize = 1 << 21;
const GATHERED_BYTES_MAX: usize = 16 << 20;

/// When a client last searched any collection.
pub(crate) struct ClientActivity {
    since: Instant,
    until_millis: AtomicU64,
}

impl Default for ClientActivity {
    fn default() -> Self {
        Self { since: Instant::now(), until_millis: AtomicU64::new(0) }
    }
}

impl ClientActivity {
    pub fn note(&self) {
        let until = (self.since.elapsed() + ACTIVE_FOR).as_millis() as u64;
        // Searches on many threads then seldom write to one line of cache.
        if self.until_millis.load(Ordering::Relaxed) < until {
            self.until_millis.store(until, Ordering::Relaxed);
        }
    }

    /// Rests after work that was not done in a [`Pacer`]'s turns, if clients are active.
    pub fn give_way(&self, worked: Duration) {
        if self.is_recent() {
            sleep(worked.min(REST_MAX));
        }
    }

    fn is_recent(&self) -> bool {
        (self.since.elapsed().as_millis() as u64) < self.until_millis.load(Ordering::Relaxed)
    }
}

/// Does one stage of a job, which takes its progress through a range. Its methods block, and fail once the
/// job is cancelled.
pub(crate) struct Pacer<'a> {
    pub job: &'a Job,
    pub clients: &'a ClientActivity,
    pub progress: Range<f32>,
}

impl Pacer<'_> {
    /// Reads rows back, and hands them over in order.
    pub fn gather(
        &self,
        view: &MultiDeviceView,
        rows: &[Row],
        mut receive: impl FnMut(Range<usize>, Vec<f32>) -> Result<()>,
    ) -> Result<()> {
        let rows_max = GATHERED_BYTES_MAX / (size_of::<f32>() * view.field().dimension as usize);
        self.in_turns(rows.len(), ITEMS_MIN..rows_max.min(ITEMS_MAX), |part| {
            let (pooled, took) = self.admitted(|| view.gather(rows[part.clone()].to_vec(), None)?.wait())?;
            receive(part, pooled.values).map(|()| took)
        })
    }

    /// Runs `count` queries that bring no vectors and ask for `k` hits each, and hands those over in order.
    ///
    /// While no client is searching, the next turn is queued behind the one that runs, so the device never waits.
    pub fn search(
        &self,
        view: &MultiDeviceView,
        (count, k): (usize, u32),
        query: impl Fn(usize) -> Query,
        mut receive: impl FnMut(Range<usize>, Found) -> Result<()>,
    ) -> Result<()> {
        let submit = |part: &Range<usize>| {
            let queries = part.clone().map(|at| Query { k, ..query(at) }).collect();
            view.search(Search {
                vectors: None,
                queries,
                hits_max: usize::MAX,
                deadline: None,
                probing: None,
            })
        };
        let size_max = (TURN_HITS_MAX / k.max(1) as usize).clamp(ITEMS_MIN, ITEMS_MAX);
        let (mut turns, mut queued) = (Turns::new(self, count, ITEMS_MIN..size_max), VecDeque::new());
        loop {
            let depth = if self.clients.is_recent() { 1 } else { 2 };
            while queued.len() < depth
                && let Some(part) = turns.begin()?
            {
                queued.push_back((Instant::now(), submit(&part), part));
            }
            let Some((started, pending, part)) = queued.pop_front() else { return Ok(()) };
            let found = match pending.and_then(Merging::wait) {
                Err(error) if error.code() == Code::QueueFull => self.admitted(|| submit(&part)?.wait())?.0,
                found => found?,
            };
            // The device's own time leaves out the wait behind clients, but adds up over devices.
            let took = started.elapsed().min(found.work.device_time);
            receive(part.clone(), found)?;
            turns.end(part, took)?;
        }
    }

    /// Does `count` items, as many at a time within `sizes` as fill a turn. `turn` says for how long it kept
    /// the device busy.
    pub fn in_turns(
        &self,
        count: usize,
        sizes: Range<usize>,
        mut turn: impl FnMut(Range<usize>) -> Result<Duration>,
    ) -> Result<()> {
        let mut turns = Turns::new(self, count, sizes);
        while let Some(part) = turns.begin()? {
            turns.end(part.clone(), turn(part)?)?;
        }
        Ok(())
    }

    /// A full queue refuses a client, and only delays a job.
    pub fn admitted<T>(&self, request: impl Fn() -> Result<T, DeviceError>) -> Result<(T, Duration)> {
        loop {
            let started = Instant::now();
            match request() {
                Err(error) if error.code() == Code::QueueFull => sleep(RETRY_DELAY),
                answer => return Ok((answer?, started.elapsed())),
            }
            self.job.check()?;
        }
    }
}

/// Divides a stage's items into turns.
struct Turns<'a> {
    pacer: &'a Pacer<'a>,
    /// The items that no turn has taken.
    left: Range<usize>,
    sizes: Range<usize>,
    size: usize,
    shortest: Duration,
}

impl<'a> Turns<'a> {
    fn new(pacer: &'a Pacer<'a>, count: usize, sizes: Range<usize>) -> Self {
        Self { pacer, left: 0..count, size: sizes.start, sizes, shortest: Duration::MAX }
    }

    fn begin(&mut self) -> Result<Option<Range<usize>>> {
        self.pacer.job.check()?;
        let part = self.left.start..self.left.end.min(self.left.start + self.size);
        self.left.start = part.end;
        Ok(Some(part).filter(|part| !part.is_empty()))
    }

    /// Reports progress, sizes the next turn, and rests if clients are active.
    fn end(&mut self, part: Range<usize>, took: Duration) -> Result<()> {
        let Range { start, end } = self.pacer.progress;
        self.pacer.job.advance(start + (end - start) * part.end as f32 / self.left.end as f32)?;
        self.shortest = self.shortest.min(took);
        let is_shared = self.pacer.clients.is_recent();
        self.size =
            next_size(part.len(), took, self.shortest, is_shared).clamp(self.sizes.start, self.sizes.end);
        if is_shared {
            sleep((REST * took).min(REST_MAX));
        }
        Ok(())
    }
}

/// It grows step by step and shrinks at once.
fn next_size(size: usize, took: Duration, shortest: Duration, is_shared: bool) -> usize {
    let (turn, times_shortest) = if is_shared { TURN_SHARED } else { TURN_ALONE };
    let turn = turn.max(shortest.mul_f64(times_shortest));
    (size as f64 * turn.div_duration_f64(took).min(2.0)).round() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of a turn once sizes have stopped changing, on a device that takes `fixed + each * size` microseconds.
    fn steady_turn(fixed: u64, each: u64, phases: &[bool]) -> u128 {
        let time = |size: usize| Duration::from_micros(fixed + each * size as u64);
        let turns = phases.iter().flat_map(|&is_shared| [is_shared; 30]);
        time(turns.fold(ITEMS_MIN, |size, is_shared| next_size(size, time(size), time(ITEMS_MIN), is_shared)))
            .as_micros()
    }

    #[test]
    fn turns_are_long_alone_and_short_beside_clients() {
        assert!((9_900..=10_100).contains(&steady_turn(150, 2, &[false])));
        assert!((390..=410).contains(&steady_turn(150, 2, &[false, true])));
        assert!((9_900..=10_100).contains(&steady_turn(150, 2, &[true, false])));
    }

    #[test]
    fn a_slow_scan_is_still_shared_by_many_queries() {
        assert!((17_000..=18_000).contains(&steady_turn(10_000, 100, &[true])));
    }

    #[test]
    fn clients_are_present_only_after_a_search() {
        let mut clients = ClientActivity::default();
        assert!(!clients.is_recent());
        clients.note();
        assert!(clients.until_millis.load(Ordering::Relaxed) >= ACTIVE_FOR.as_millis() as u64);
        clients.since -= 1000 * ACTIVE_FOR;
        assert!(!clients.is_recent());
    }
}
