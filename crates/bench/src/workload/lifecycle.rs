//! Start-up and memory, measured on real server processes with data directories of their own.

use std::time::Duration;

use anyhow::Result;
use rayon::prelude::*;

use super::{CALLS, K};
use crate::host::{Footprint, folder_bytes};
use crate::reference::Verdict;
use crate::report::{Row, Table, mebibytes};
use crate::searches::Case;
use crate::session::Session;
use crate::target::{Server, Target};
use crate::timing::{Pace, percentile, timed};

/// What a device keeps for a row besides its vector and its code.
const TERMS_BYTES: usize = 20;

const COLLECTION: &str = "bench";
const RESTARTS: usize = 3;
const SMALL_COLLECTION_POINTS: usize = 10;

/// A server with the first `rows` rows, and the time that writing them took.
fn filled(session: &Session, rows: usize) -> Result<(Server, Duration)> {
    let server = Server::start(&session.args.target)?;
    server.client.create(COLLECTION, session.data.field)?;
    let load_time = session.loader.load(&server.client, COLLECTION, 0..rows)?;
    Ok((server, load_time))
}

pub fn restart(session: &Session, table: &mut Table) -> Result<()> {
    let rows = session.data.rows();
    let (mut server, _) = filled(session, rows)?;
    let empty_start = server.start_time;
    for _ in 0..RESTARTS {
        server = server.restart()?;
        let searcher = session.searcher(&server.client, COLLECTION, 0..rows);
        let (first_search, verdict) = searcher.search_verified(0..session.cases.check, K)?;
        let row = Row::default()
            .with("points", rows)
            .with("disk_mib", mebibytes(folder_bytes(&server.data_dir())?))
            .with("empty_start_s", empty_start.as_secs_f64())
            .with("restart_s", server.start_time.as_secs_f64())
            .with("first_search_s", first_search.as_secs_f64());
        table.push(row, verdict.and(searcher.check_count()?));
    }
    Ok(())
}

pub fn growth(session: &Session, table: &mut Table) -> Result<()> {
    let Session { data, cases, .. } = *session;
    let mut smallest = None;
    for rows in [10, 2, 1].map(|part| data.rows().div_ceil(part)) {
        let (server, load_time) = filled(session, rows)?;
        let written = server.footprint();
        let server = server.restart()?;
        let (restarted, device) = (server.footprint(), server.client.device()?);
        let searcher = session.searcher(&server.client, COLLECTION, 0..rows);
        let prepared = searcher.prepare(Case::plain(1, K), cases.calls.unwrap_or(CALLS), cases.seconds)?;
        let (run, verdict) = searcher.run(prepared, Pace::new(1, cases.seconds))?;

        // Growth from the smallest size leaves out fixed costs. The CPU device keeps each vector and its
        // int8 code, bound and label in host memory, where a GPU has them on the card.
        let (few, few_written, few_restarted) = *smallest.get_or_insert((rows, written, restarted));
        let vector_bytes =
            if device.is_cpu() { data.field.row_bytes() + data.dimension() + TERMS_BYTES } else { 0 };
        let each_point =
            |large, small| Some(resident_growth(large, small, rows - few)? - vector_bytes as f64);
        let row = Row::default()
            .with("points", rows)
            .with("load_s", load_time.as_secs_f64())
            .with("restart_s", server.start_time.as_secs_f64())
            .with("search_ms", run.percentile_ms(50))
            .with("disk_mib", mebibytes(folder_bytes(&server.data_dir())?))
            .with("device_mib", mebibytes(device.used_bytes))
            .with("written_host_mib", written.map(|it| mebibytes(it.resident_bytes)))
            .with("restarted_host_mib", restarted.map(|it| mebibytes(it.resident_bytes)))
            .with("written_point_bytes", each_point(written, few_written))
            .with("restarted_point_bytes", each_point(restarted, few_restarted));
        table.push(row, verdict.and(searcher.check_count()?));
    }
    Ok(())
}

/// How much more memory `large` holds than `small`, for each of `count` things more.
fn resident_growth(large: Option<Footprint>, small: Option<Footprint>, count: usize) -> Option<f64> {
    let growth = large?.resident_bytes as f64 - small?.resident_bytes as f64;
    (count > 0).then(|| growth / count as f64)
}

pub fn collections(session: &Session, table: &mut Table) -> Result<()> {
    let Session { data, cases, loader, .. } = *session;
    let names: Vec<_> = (0..cases.collections).map(|at| format!("{COLLECTION}-{at}")).collect();
    let ids = |at: usize| at * SMALL_COLLECTION_POINTS..(at + 1) * SMALL_COLLECTION_POINTS;
    let mut server = Server::start(&session.args.target)?;
    let (mut created, mut smallest) = (0, None);
    for count in [1, cases.collections] {
        let create = |at: usize| {
            server.client.create(&names[at], data.field)?;
            loader
                .writes(&server.client, &names[at], ids(at))?
                .into_iter()
                .try_for_each(|write| write().map(drop))
        };
        let (create_time, ()) = timed(|| (created..count).into_par_iter().try_for_each(create))?;
        created = count;
        server = server.restart()?;

        let (mut latencies, mut verdict) = (Vec::new(), Verdict::default());
        for (at, name) in names[..count].iter().enumerate() {
            let searcher = session.searcher(&server.client, name, ids(at));
            let (latency, checked) = searcher.search_verified(at % cases.check..at % cases.check + 1, K)?;
            latencies.push(latency);
            verdict = verdict.and(checked);
        }
        latencies.sort();

        let footprint = server.footprint();
        let each = resident_growth(footprint, *smallest.get_or_insert(footprint), count - 1);
        let row = Row::default()
            .with("collections", count)
            .with("create_s", create_time.as_secs_f64())
            .with("restart_s", server.start_time.as_secs_f64())
            .with("search_p50_ms", 1e3 * percentile(&latencies, 50).as_secs_f64())
            .with("search_p99_ms", 1e3 * percentile(&latencies, 99).as_secs_f64())
            .with("threads", footprint.map(|it| it.threads))
            .with("open_files", footprint.map(|it| it.open_files))
            .with("device_mib", mebibytes(server.client.device()?.used_bytes))
            .with("host_mib", footprint.map(|it| mebibytes(it.resident_bytes)))
            .with("host_kib_each", each.map(|bytes| bytes / 1024.0));
        table.push(row, verdict);
    }
    Ok(())
}
