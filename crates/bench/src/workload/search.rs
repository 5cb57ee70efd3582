//! Searches of a collection at rest.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::judge::{Accuracy, CALIBRATION_BATCH, CALIBRATION_CHECKS, CALIBRATION_TIME_MAX, Judge};
use super::{CALLS, K, SUSTAINED_CALLS};
use crate::reference::Verdict;
use crate::report::{Row, Table, mebibytes};
use crate::searches::{Case, Exclusion, Searcher};
use crate::session::Session;
use crate::target::{Answers, DeviceFacts, Work};
use crate::timing::{Pace, Run};

const FILTER_BATCH: usize = 64;
const FEW_ROWS: f64 = 1000.0;
const EXCLUDED_IDS: usize = 5000;

/// A case's calls, what the devices did for them, and the devices afterwards.
struct Measured {
    run: Run<Answers>,
    verdict: Verdict,
    work: Option<Work>,
    device: DeviceFacts,
    /// Over more queries than the verdict has, for a search that may be approximate.
    recall: Option<f64>,
}

impl Measured {
    fn new(session: &Session, case: Case, clients: usize, recall: Option<f32>) -> Result<Self> {
        let (searcher, cases) = (Searcher { recall, ..session.loaded_searcher()? }, session.cases);
        let prepared = searcher.prepare(case, clients * cases.calls.unwrap_or(CALLS), cases.seconds)?;
        let before = session.target.device()?;
        let (run, verdict) = searcher.run(prepared, Pace::new(clients, cases.seconds))?;
        let device = session.target.device()?;
        Ok(Self {
            work: device.work_since(&before, run.calls(), case.batch),
            run,
            verdict,
            device,
            recall: None,
        })
    }

    /// Ends `row` with what the devices did.
    fn push(self, row: Row, table: &mut Table) {
        let row = row
            .with("device_ms", self.work.map(|work| work.search_ms))
            .with("rescored", self.work.map(|work| work.rescored))
            .with("fallbacks", self.work.map(|work| work.fallbacks))
            .with("narrowed", self.work.map(|work| work.narrowed))
            .with("device_mib", mebibytes(self.device.used_bytes))
            .with("recall", self.recall.or(self.verdict.recall()));
        table.push(row, self.verdict);
    }

    /// The share of the device's bandwidth that one pass over the int8 codes for each scan takes.
    fn bandwidth_percent(&self, code_bytes: usize) -> Option<f64> {
        let bytes_per_s = self.work?.scans * self.run.calls_per_second() * code_bytes as f64;
        Some(100.0 * bytes_per_s / self.device.bandwidth_bytes_per_s?)
    }
}

/// Sends queries with a recall until the server has sealed the rows and knows how many cells to read. They are not the
/// judged ones. Returns how long the second part took.
fn calibrate(session: &Session, judge: &Judge, accuracy: Accuracy) -> Result<Duration> {
    let mut firsts = (judge.judged.end..).step_by(CALIBRATION_BATCH);
    let mut search =
        || firsts.next().map_or(Ok(()), |at| judge.call(at..at + CALIBRATION_BATCH, accuracy)?().map(drop));
    search()?;
    let checked =
        || Ok::<_, anyhow::Error>(session.sealed(judge.searcher.collection)?.map(|it| it.checked_queries));
    let (wanted, start) = (checked()?.map(|checked| checked + CALIBRATION_CHECKS), Instant::now());
    while checked()? < wanted && start.elapsed() < CALIBRATION_TIME_MAX {
        search()?;
    }
    Ok(start.elapsed())
}

pub fn search(session: &Session, table: &mut Table) -> Result<()> {
    let Session { cases, data, .. } = session;
    let recalls = if cases.recall.is_empty() { &[1.0][..] } else { &cases.recall };
    // By k, since the evidence for one recall serves all.
    let mut calibrations = HashMap::new();
    for &wanted in recalls {
        let accuracy = Accuracy { probes: None, recall: (wanted < 1.0).then_some(wanted as f32) };
        for (&clients, &k) in
            cases.clients.iter().flat_map(|clients| cases.k.iter().map(move |k| (clients, k)))
        {
            if let Entry::Vacant(unknown) = calibrations.entry(k)
                && accuracy.recall.is_some()
            {
                let judge = Judge::new(session.loaded_searcher()?, cases, k)?;
                unknown.insert((calibrate(session, &judge, accuracy)?, judge));
            }
            let calibrated = calibrations.get(&k).filter(|_| accuracy.recall.is_some());
            for &batch in &cases.batch {
                let mut measured = Measured::new(session, Case::plain(batch, k), clients, accuracy.recall)?;
                if let Some((_, judge)) = calibrated {
                    let found = judge.answers(batch, accuracy)?;
                    measured.recall = Some(judge.recall(&found));
                    measured.verdict = measured.verdict.and(judge.check(&found)?);
                }
                let (run, cells) = (&measured.run, session.sealed(session.loaded()?)?);
                let mut row = Row::default().with("clients", clients).with("batch", batch).with("k", k);
                if !cases.recall.is_empty() {
                    row = row
                        .with("wanted", wanted)
                        .with("probed", measured.work.map(|work| work.probed))
                        .with("calibration_s", calibrated.map(|(time, _)| time.as_secs_f64()));
                }
                let row = row
                    .with("calls", run.calls())
                    .with("p50_ms", run.percentile_ms(50))
                    .with("p90_ms", run.percentile_ms(90))
                    .with("p99_ms", run.percentile_ms(99))
                    .with("queries_per_s", run.calls_per_second() * batch as f64)
                    .with("bandwidth_pct", measured.bandwidth_percent(data.rows() * data.dimension()))
                    .with("cells", cells.map(|cells| cells.count))
                    .with("coding", cells.map(|cells| if cells.is_centred { "centred" } else { "plain" }))
                    .with("sealing_s", session.sealing_time.get().as_secs_f64())
                    .with(
                        "kth_scores",
                        calibrated.filter(|_| session.args.json).map(|(_, it)| it.kth_scores()),
                    );
                measured.push(row, table);
            }
        }
    }
    Ok(())
}

pub fn qdrant(session: &Session, table: &mut Table) -> Result<()> {
    let cases = session.cases;
    for (&clients, &k) in cases.clients.iter().flat_map(|clients| cases.k.iter().map(move |k| (clients, k))) {
        let mut native_rate = None;
        for (protocol, as_qdrant) in [("native", false), ("qdrant", true)] {
            let searcher = Searcher { as_qdrant, ..session.loaded_searcher()? };
            let calls = clients * cases.calls.unwrap_or(SUSTAINED_CALLS);
            let prepared = searcher.prepare(Case::plain(1, k), calls, cases.seconds)?;
            let (run, verdict) = searcher.run(prepared, Pace::new(clients, cases.seconds))?;
            let rate = run.calls_per_second();
            let row = Row::default()
                .with("protocol", protocol)
                .with("clients", clients)
                .with("k", k)
                .with_calls(&run)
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
    // The first case of each group is the baseline for the ratios of the others.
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
            let measured = Measured::new(session, case, 1, None)?;
            let median_ms = measured.run.percentile_ms(50);
            let row = Row::default()
                .with("case", name)
                .with("batch", case.batch)
                .with("k", case.k)
                .with("passing", measured.verdict.mean_matches())
                .with_calls(&measured.run)
                .with("ratio", median_ms / *baseline_ms.get_or_insert(median_ms));
            measured.push(row, table);
        }
    }
    Ok(())
}
