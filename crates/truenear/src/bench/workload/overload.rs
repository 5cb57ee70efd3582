//! Searches that arrive on a schedule, far faster than a server can answer them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::K;
use crate::bench::report::{Row, Table, mebibytes};
use crate::bench::session::Session;
use crate::bench::target::{Server, Target, Volley};
use crate::bench::timing::percentile;

const COLLECTION: &str = "overload";
/// The arrival rate, in sustainable rates.
const FACTOR: f64 = 5.0;
/// The sustainable rate is the best that any of these numbers of waiting clients gets.
const CLIENTS: [usize; 3] = [16, 64, 256];
const CALIBRATION_MAX: Duration = Duration::from_secs(3);
const PHASE_MIN: Duration = Duration::from_millis(100);
/// Past this many unanswered calls an arrival is skipped, which shows as a lower `offered_x`.
const OUTSTANDING_MAX: usize = 32_768;
const DISTINCT_QUERIES: usize = 1024;
const TICK: Duration = Duration::from_millis(1);
const LONE_CALLS: usize = 21;
/// Latency is normal again once this many lone calls in a row take under twice the earlier median.
const NORMAL_CALLS: usize = 5;
const RECOVERY_MAX: Duration = Duration::from_secs(10);

pub fn overload(session: &Session, table: &mut Table) -> Result<()> {
    let Session { args, cases, data, loader, .. } = session;
    let server = Server::start(&args.target)?;
    server.client.create(COLLECTION, data.field)?;
    loader.load(&server.client, COLLECTION, 0..data.rows())?;
    for &batch in &cases.batch {
        let queries =
            (0..DISTINCT_QUERIES.div_ceil(batch)).map(|at| data.queries(at * batch..(at + 1) * batch));
        let volley = Arc::new(server.client.volley(COLLECTION, queries, K));
        let row = server.client.block_on(measure(&server, &volley, cases.seconds.max(PHASE_MIN), batch))?;
        let searcher = session.searcher(&server.client, COLLECTION, 0..data.rows());
        table.push(row, searcher.probe(0..cases.check, K)?.1);
    }
    Ok(())
}

async fn measure(server: &Server, volley: &Arc<Volley>, time: Duration, batch: usize) -> Result<Row> {
    let resident = || server.footprint().map(|footprint| footprint.resident_bytes);
    let (before, resident_before) = (lone_median(volley).await?, resident());
    let mut sustainable = 0.0f64;
    for clients in CLIENTS {
        sustainable = sustainable.max(closed_rate(volley, clients, time.min(CALIBRATION_MAX)).await?);
    }
    // The greatest in each half, so that growth shows.
    let mut peaks = [None; 2];
    let watch = async {
        let start = Instant::now();
        while start.elapsed() < time {
            let peak = &mut peaks[usize::from(start.elapsed() > time / 2)];
            *peak = resident().max(*peak);
            sleep(PHASE_MIN / 4).await;
        }
    };
    let flood = Arc::new(Flood::new(volley.clone()));
    let (offered, ()) = tokio::join!(flood.offer(FACTOR * sustainable, time), watch);
    let recovery = recovery_time(volley, 2 * before).await?;
    let (answered, refused) = flood.finish().await?;
    let ms = |time: Duration| 1e3 * time.as_secs_f64();
    Ok(Row::default()
        .with("batch", batch)
        .with("sustainable_per_s", sustainable)
        .with("offered_x", offered as f64 / time.as_secs_f64() / sustainable)
        .with("answered_per_s", answered.len() as f64 / time.as_secs_f64())
        .with("refused", refused)
        .with("answered_p50_ms", ms(percentile(&answered, 50)))
        .with("answered_p99_ms", ms(percentile(&answered, 99)))
        .with("before_p50_ms", ms(before))
        .with("recovery_s", recovery.map(|time| time.as_secs_f64()))
        .with("after_p50_ms", ms(lone_median(volley).await?))
        .with("before_mib", resident_before.map(mebibytes))
        .with("first_half_mib", peaks[0].map(mebibytes))
        .with("second_half_mib", peaks[1].map(mebibytes)))
}

async fn lone_median(volley: &Volley) -> Result<Duration> {
    let mut latencies = Vec::new();
    for _ in 0..LONE_CALLS {
        let start = Instant::now();
        ensure!(volley.send().await?, "an idle server refused a search");
        latencies.push(start.elapsed());
    }
    latencies.sort();
    Ok(percentile(&latencies, 50))
}

/// Answers a second, for clients that each wait for one before they ask again.
async fn closed_rate(volley: &Arc<Volley>, clients: usize, time: Duration) -> Result<f64> {
    let (start, answered) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
    let client = |_| {
        let (volley, answered) = (volley.clone(), answered.clone());
        tokio::spawn(async move {
            while answered.load(Ordering::Relaxed) == 0 || start.elapsed() < time {
                match volley.send().await? {
                    true => drop(answered.fetch_add(1, Ordering::Relaxed)),
                    false => sleep(PHASE_MIN).await,
                }
            }
            anyhow::Ok(())
        })
    };
    for client in (0..clients).map(client).collect::<Vec<_>>() {
        client.await??;
    }
    Ok(answered.load(Ordering::Relaxed) as f64 / start.elapsed().as_secs_f64())
}

/// From now until a run of normal calls began. `None` if there was none.
async fn recovery_time(volley: &Volley, normal: Duration) -> Result<Option<Duration>> {
    let (start, mut run) = (Instant::now(), Vec::new());
    while run.len() < NORMAL_CALLS && start.elapsed() < RECOVERY_MAX {
        let sent = Instant::now();
        if volley.send().await? && sent.elapsed() <= normal {
            run.push(sent - start);
        } else {
            run.clear();
        }
    }
    Ok((run.len() == NORMAL_CALLS).then(|| run[0]))
}

struct Flood {
    volley: Arc<Volley>,
    outstanding: Arc<Semaphore>,
    outcomes: Mutex<Outcomes>,
}

#[derive(Default)]
struct Outcomes {
    /// From the moment that each was due, so that a late start counts against it.
    answered: Vec<Duration>,
    refused: usize,
    failure: Option<anyhow::Error>,
}

impl Flood {
    fn new(volley: Arc<Volley>) -> Self {
        Self { volley, outstanding: Arc::new(Semaphore::new(OUTSTANDING_MAX)), outcomes: Mutex::default() }
    }

    /// Starts calls on schedule, whatever becomes of them, and gives how many it started.
    async fn offer(self: &Arc<Self>, per_second: f64, time: Duration) -> usize {
        let (start, mut offered) = (Instant::now(), 0);
        for due in (0u64..).map(|nth| start + Duration::from_secs_f64(nth as f64 / per_second)) {
            // Behind schedule nothing else here would let the memory be watched.
            tokio::task::coop::consume_budget().await;
            while Instant::now() < due.min(start + time) {
                sleep(TICK).await;
            }
            if start.elapsed() >= time && offered > 0 {
                break;
            }
            let Ok(place) = self.outstanding.clone().try_acquire_owned() else { continue };
            let flood = self.clone();
            tokio::spawn(async move {
                let outcome = flood.volley.send().await;
                let mut outcomes = flood.outcomes.lock();
                match outcome {
                    Ok(true) => outcomes.answered.push(due.elapsed()),
                    Ok(false) => outcomes.refused += 1,
                    Err(failure) => drop(outcomes.failure.get_or_insert(failure)),
                }
                drop(place);
            });
            offered += 1;
        }
        offered
    }

    /// The ascending latencies of the answered calls, and the count of the refused. Any other end fails.
    async fn finish(&self) -> Result<(Vec<Duration>, usize)> {
        drop(self.outstanding.acquire_many(OUTSTANDING_MAX as u32).await?);
        let Outcomes { mut answered, refused, failure } = std::mem::take(&mut *self.outcomes.lock());
        failure
            .map_or(Ok(()), |failure| Err(failure.context("a call failed, other than with queue_full")))?;
        ensure!(!answered.is_empty(), "no call was answered");
        answered.sort();
        Ok((answered, refused))
    }
}
