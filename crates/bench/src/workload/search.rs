//! Searches of a collection at rest.

use anyhow::Result;

use super::{CALLS, K, SUSTAINED_CALLS};
use crate::reference::Verdict;
use crate::report::{Row, Table, mebibytes};
use crate::searches::{Case, Exclusion, Searcher};
use crate::session::Session;
use crate::target::{Answers, DeviceFacts};
use crate::timing::{Pace, Run};

const FILTER_BATCH: usize = 64;
const FEW_ROWS: f64 = 1000.0;
const EXCLUDED_IDS: usize = 5000;

/// A case's calls, and the device just before and after them.
struct Measured {
    run: Run<Answers>,
    verdict: Verdict,
    before: DeviceFacts,
    after: DeviceFacts,
}

impl Measured {
    fn new(session: &Session, case: Case, clients: usize) -> Result<Self> {
        let (target, cases) = (session.target, session.cases);
        let searcher = session.searcher(target, session.loaded()?, 0..session.data.rows());
        let prepared = searcher.prepare(case, clients * cases.calls.unwrap_or(CALLS), cases.seconds)?;
        let before = target.device()?;
        let (run, verdict) = searcher.run(prepared, Pace::new(clients, cases.seconds))?;
        Ok(Self { run, verdict, before, after: target.device()? })
    }

    /// Ends `row` with what the device did, for each call or query.
    fn push(self, row: Row, case: Case, table: &mut Table) {
        let Self { run, verdict, before, after } = self;
        let calls = run.calls() as f64;
        let each_query = |total: Option<f64>| total.map(|total| total / calls / case.batch as f64);
        let row = row
            .with(
                "device_ms",
                after.ms_since(&before, |stats| stats.searches.device_time).map(|ms| ms / calls),
            )
            .with("rescored", each_query(after.since(&before, |stats| stats.searches.rows_rescored as f64)))
            .with("fallbacks", each_query(after.since(&before, |stats| stats.searches.fallbacks as f64)))
            .with("device_mib", mebibytes(after.used_bytes))
            .with("recall", verdict.recall());
        table.push(row, verdict);
    }

    /// One pass over the int8 codes for each batch on the device, against the device's bandwidth.
    fn bandwidth_percent(&self, code_bytes: usize) -> Option<f64> {
        let passes = self.after.since(&self.before, |stats| stats.searches.batches as f64)?;
        let bytes_per_s = passes * code_bytes as f64 / self.run.wall.as_secs_f64();
        Some(100.0 * bytes_per_s / self.after.bandwidth_bytes_per_s?)
    }
}

pub fn search(session: &Session, table: &mut Table) -> Result<()> {
    let Session { cases, data, .. } = session;
    for &clients in &cases.clients {
        for case in cases.k.iter().flat_map(|&k| cases.batch.iter().map(move |&batch| Case::plain(batch, k)))
        {
            let measured = Measured::new(session, case, clients)?;
            let run = &measured.run;
            let row = Row::default()
                .with("clients", clients)
                .with("batch", case.batch)
                .with("k", case.k)
                .with("calls", run.calls())
                .with("p50_ms", run.percentile_ms(50))
                .with("p90_ms", run.percentile_ms(90))
                .with("p99_ms", run.percentile_ms(99))
                .with("queries_per_s", run.calls_per_second() * case.batch as f64)
                .with("bandwidth_pct", measured.bandwidth_percent(data.rows() * data.dimension()));
            measured.push(row, case, table);
        }
    }
    Ok(())
}

pub fn qdrant(session: &Session, table: &mut Table) -> Result<()> {
    let Session { cases, data, target, .. } = session;
    for (&clients, &k) in cases.clients.iter().flat_map(|clients| cases.k.iter().map(move |k| (clients, k))) {
        let mut native_rate = None;
        for (protocol, as_qdrant) in [("native", false), ("qdrant", true)] {
            let searcher =
                Searcher { as_qdrant, ..session.searcher(*target, session.loaded()?, 0..data.rows()) };
            let calls = clients * cases.calls.unwrap_or(SUSTAINED_CALLS);
            let prepared = searcher.prepare(Case::plain(1, k), calls, cases.seconds)?;
            let (run, verdict) = searcher.run(prepared, Pace::new(clients, cases.seconds))?;
            let rate = run.calls_per_second();
            let row = Row::default()
                .with("protocol", protocol)
                .with("clients", clients)
                .with("k", k)
                .with("calls", run.calls())
                .with("p50_ms", run.percentile_ms(50))
                .with("p99_ms", run.percentile_ms(99))
                .with("queries_per_s", rate)
                .with("ratio", rate / *native_rate.get_or_insert(rate))
                .with("recall", verdict.recall());
            table.push(row, verdict);
        }
    }
    Ok(())
}

pub fn filters(session: &Session, table: &mut Table) -> Result<()> {
    let passing = |batch, share| Case { passing: Some(share), ..Case::plain(batch, K) };
    let excluding = |best| Case {
        exclusion: Some(Exclusion { ids: EXCLUDED_IDS, best }),
        ..Case::plain(FILTER_BATCH, 1000)
    };
    // The first case of each group is the measure of the others.
    let groups: [&[(&str, Case)]; 2] = [
        &[
            ("unfiltered", Case::plain(FILTER_BATCH, K)),
            ("filter 0.01%", passing(FILTER_BATCH, 0.0001)),
            ("filter 1%", passing(FILTER_BATCH, 0.01)),
            ("filter 50%", passing(FILTER_BATCH, 0.5)),
            ("filter 99%", passing(FILTER_BATCH, 0.99)),
            ("unfiltered", Case::plain(FILTER_BATCH, 100)),
            ("unfiltered", Case::plain(FILTER_BATCH, 1000)),
            ("exclude 5000, best 1000", excluding(1000)),
            ("exclude best 5000", excluding(EXCLUDED_IDS)),
        ],
        &[
            ("unfiltered", Case::plain(1, K)),
            ("filter 1000 rows", passing(1, FEW_ROWS / session.data.rows() as f64)),
            ("unfiltered", Case::plain(1, 50_000)),
        ],
    ];
    for group in groups {
        let mut baseline_ms = None;
        for &(name, case) in group {
            let measured = Measured::new(session, case, 1)?;
            let median_ms = measured.run.percentile_ms(50);
            let row = Row::default()
                .with("case", name)
                .with("batch", case.batch)
                .with("k", case.k)
                .with("passing", measured.verdict.mean_matches())
                .with("calls", measured.run.calls())
                .with("p50_ms", median_ms)
                .with("p99_ms", measured.run.percentile_ms(99))
                .with("ratio", median_ms / *baseline_ms.get_or_insert(median_ms));
            measured.push(row, case, table);
        }
    }
    Ok(())
}
