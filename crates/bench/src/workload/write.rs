//! Durable writes, alone and beside searches. Each case has a collection of its own.

use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{K, SUSTAINED_CALLS};
use crate::host::synced_write_time;
use crate::loading::{Loader, Scratch};
use crate::reference::Verdict;
use crate::report::{Row, Table};
use crate::searches::{Case, Searcher};
use crate::session::Session;
use crate::timing::{Pace, drive};

const BULK_WRITERS: [usize; 2] = [1, 4];
const SINGLE_WRITERS: [usize; 2] = [1, 64];

fn writer_counts<'a>(session: &Session<'a>, default: &'a [usize]) -> &'a [usize] {
    if session.cases.writers.is_empty() { default } else { &session.cases.writers }
}

/// Checks that the collection holds just the first `points` points, which were written in any order.
fn check_written(session: &Session, name: &str, points: usize) -> Result<Verdict> {
    let searcher = Searcher { in_id_order: false, ..session.searcher(session.target, name, 0..points) };
    let (_, verdict) = searcher.search_verified(0..session.cases.check, K)?;
    Ok(verdict.and(searcher.check_count()?))
}

pub fn ingest(session: &Session, table: &mut Table) -> Result<()> {
    let Session { target, data, loader, .. } = *session;
    let (rows, row_bytes) = (data.rows(), data.field.row_bytes());
    let megabytes_per_s = |time: Duration| (rows * row_bytes) as f64 / time.as_secs_f64() / 1e6;
    let (folder, vectors) = (session.args.target.scratch_dir(), data.vectors(0..rows));
    let disk_time =
        synced_write_time(&folder, &vectors.bytes()[..rows * row_bytes], loader.batch * row_bytes)
            .with_context(|| format!("cannot measure the disk under {}", folder.display()))?;

    for &writers in writer_counts(session, &BULK_WRITERS) {
        let scratch = Scratch::create(target, data)?;
        let run =
            drive(loader.writes(target, &scratch.name, 0..rows)?, Pace::new(writers, Duration::MAX), 0)?;
        let row = Row::default()
            .with("writers", writers)
            .with("write_batch", loader.batch)
            .with("points", rows)
            .with("seconds", run.wall.as_secs_f64())
            .with("points_per_s", rows as f64 / run.wall.as_secs_f64())
            .with("mb_per_s", megabytes_per_s(run.wall))
            .with("disk_mb_per_s", megabytes_per_s(disk_time))
            .with("disk_pct", 100.0 * disk_time.div_duration_f64(run.wall));
        table.push(row, check_written(session, &scratch.name, rows)?);
    }
    Ok(())
}

pub fn writers(session: &Session, table: &mut Table) -> Result<()> {
    let Session { target, data, cases, .. } = *session;
    let mut first_rate = None;
    for &writers in writer_counts(session, &SINGLE_WRITERS) {
        let scratch = Scratch::create(target, data)?;
        let points = (writers * cases.calls.unwrap_or(SUSTAINED_CALLS)).min(data.rows());
        let writes = Loader::new(data, Some(1)).writes(target, &scratch.name, 0..points)?;
        let run = drive(writes, Pace::new(writers, cases.seconds), 0)?;
        let rate = run.calls_per_second();
        let row = Row::default()
            .with("writers", writers)
            .with("points", run.calls())
            .with("p50_ms", run.percentile_ms(50))
            .with("p99_ms", run.percentile_ms(99))
            .with("points_per_s", rate)
            .with("ratio", rate / *first_rate.get_or_insert(rate));
        table.push(row, check_written(session, &scratch.name, run.calls())?);
    }
    Ok(())
}

pub fn mixed(session: &Session, table: &mut Table) -> Result<()> {
    let Session { target, data, cases, loader, .. } = *session;
    let (scratch, calls) = (session.load_scratch()?, cases.calls.unwrap_or(SUSTAINED_CALLS));
    let mut points = data.rows();
    for case in cases.batch.iter().map(|&batch| Case::plain(batch, K)) {
        let searcher = session.searcher(target, &scratch.name, 0..points);
        let pace = Pace::new(1, cases.seconds);
        let (idle, idle_verdict) = searcher.run(searcher.prepare(case, calls, cases.seconds)?, pace)?;

        // Whichever side runs out first stops the other, so that every timed search meets a writer.
        let searcher = Searcher { arriving_end: points + data.rows(), ..searcher };
        let writes = loader.writes(target, &scratch.name, points..searcher.arriving_end)?;
        let searches = searcher.prepare(case, calls, cases.seconds)?;
        let pace = Pace { stop: Some(&AtomicBool::new(false)), ..pace };
        let (searched, written) = thread::scope(|scope| {
            let writer = scope.spawn(|| drive(writes, pace, 0));
            (searcher.run(searches, pace), writer.join().expect("the writer panicked"))
        });
        let ((busy, busy_verdict), written) = (searched?, written?);
        let added = (written.calls() * loader.batch).min(data.rows());

        let row = Row::default()
            .with("batch", case.batch)
            .with("points", points)
            .with("added", added)
            .with("added_per_s", added as f64 / written.wall.as_secs_f64())
            .with("idle_p50_ms", idle.percentile_ms(50))
            .with("idle_p99_ms", idle.percentile_ms(99))
            .with("busy_calls", busy.calls())
            .with("busy_p50_ms", busy.percentile_ms(50))
            .with("busy_p99_ms", busy.percentile_ms(99))
            .with("p99_ratio", busy.percentile_ms(99) / idle.percentile_ms(99));
        points += added;
        table.push(row, idle_verdict.and(busy_verdict).and(check_written(session, &scratch.name, points)?));
    }
    Ok(())
}
