//! Searches that arrive on a schedule, far faster than a server can answer them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use truenear_client::has_code;
use truenear_core::Code;

use super::K;
use crate::load::{Demand, Form, Load};
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::target::{Searches, Server, Target};
use crate::timing::percentile;

const COLLECTION: &str = "overload";
/// The arrival rate, in sustainable rates.
const FACTOR: f64 = 5.0;
/// The sustainable rate is the best that any of these numbers of waiting clients gets.
const CLIENTS: [usize; 3] = [16, 64, 256];
const CALIBRATION_MAX: Duration = Duration::from_secs(3);
const PHASE_MIN: Duration = Duration::from_millis(100);
const DISTINCT_QUERIES: usize = 1024;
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
        let row = measure(session, &server, batch)?;
        let searcher = session.searcher(&server.client, COLLECTION, 0..data.rows());
        table.push(row, searcher.search_verified(0..cases.check, K)?.1);
    }
    Ok(())
}

fn measure(session: &Session, server: &Server, batch: usize) -> Result<Row> {
    let Session { cases, data, .. } = *session;
    let time = cases.seconds.max(PHASE_MIN);
    let searches = |at: usize| Searches::unrestricted(data.queries(at * batch..(at + 1) * batch), K);
    // The latency of one call, or `None` if the server was too busy for it.
    let lone_call = || match server.client.search(COLLECTION, searches(0))?() {
        Err(error) if has_code(&*error, Code::QueueFull) => Ok(None),
        answered => Ok(Some(answered?.0)),
    };
    let requests = &Form::GrpcPacked
        .requests(COLLECTION, (0..DISTINCT_QUERIES.div_ceil(batch)).into_par_iter().map(searches))?;
    let (endpoints, threads, connections) =
        (server.client.endpoints()?, rayon::current_num_threads(), cases.connections);
    let load = |time| Load { endpoints, requests, threads, connections, time, kept: 1 };
    let resident = || server.footprint().map(|footprint| footprint.resident_bytes);

    let (before, resident_before) = (lone_median(lone_call)?, resident());
    let mut sustainable = 0.0f64;
    for clients in CLIENTS {
        sustainable = sustainable
            .max(load(time.min(CALIBRATION_MAX)).run(Demand::Waiting { clients })?.answers_per_second());
    }
    ensure!(sustainable > 0.0, "no call was answered");
    // The greatest in each half, so that growth shows.
    let mut peaks = [None; 2];
    let (outcome, recovery) = thread::scope(|scope| {
        let flood = scope.spawn(|| load(time).run(Demand::Overload { per_second: FACTOR * sustainable }));
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            let peak = &mut peaks[usize::from(left < time / 2)];
            *peak = resident().max(*peak);
            thread::sleep(left.min(PHASE_MIN / 4));
        }
        let recovery = recovery_time(lone_call, 2 * before);
        (flood.join().expect("the generator panicked"), recovery)
    });
    let outcome = outcome.context("a call failed, other than with queue_full")?;
    let (answered, refused) = (outcome.answered(), outcome.unanswered());
    ensure!(!answered.is_empty(), "no call was answered");
    let ms = |time: Duration| 1e3 * time.as_secs_f64();
    Ok(Row::default()
        .with("batch", batch)
        .with("sustainable_per_s", sustainable)
        .with("offered_x", (answered.len() + refused) as f64 / time.as_secs_f64() / sustainable)
        .with("answered_per_s", answered.len() as f64 / time.as_secs_f64())
        .with("refused", refused)
        .with("answered_p50_ms", ms(percentile(answered, 50)))
        .with("answered_p99_ms", ms(percentile(answered, 99)))
        .with("before_p50_ms", ms(before))
        .with("recovery_s", recovery?.map(|time| time.as_secs_f64()))
        .with("after_p50_ms", ms(lone_median(lone_call)?))
        .with("before_mib", resident_before.map(mebibytes))
        .with("first_half_mib", peaks[0].map(mebibytes))
        .with("second_half_mib", peaks[1].map(mebibytes)))
}

fn lone_median(call: impl Fn() -> Result<Option<Duration>>) -> Result<Duration> {
    let latencies = (0..LONE_CALLS).map(|_| call()?.context("an idle server refused a search"));
    let mut latencies = latencies.collect::<Result<Vec<_>>>()?;
    latencies.sort();
    Ok(percentile(&latencies, 50))
}

/// The time from now until a run of normal calls began. `None` if there was none.
fn recovery_time(call: impl Fn() -> Result<Option<Duration>>, normal: Duration) -> Result<Option<Duration>> {
    let (start, mut run) = (Instant::now(), Vec::new());
    while run.len() < NORMAL_CALLS && start.elapsed() < RECOVERY_MAX {
        let sent = start.elapsed();
        if call()?.is_some_and(|latency| latency <= normal) {
            run.push(sent);
        } else {
            run.clear();
        }
    }
    Ok((run.len() == NORMAL_CALLS).then(|| run[0]))
}
