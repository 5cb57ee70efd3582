//! Holds a sample of live queries against the exact search, on a thread of their own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use truenear_core::{Label, Metric};
use truenear_device::{Bags, Hit, Result};

use super::class::Class;
use super::evidence::Check;
use super::{Calibration, Records};
use crate::cells::assess::Ranker;
use crate::cells::assign::matrix;
use crate::multi_device::MultiDeviceView;
use crate::search::{Query, Search, Source};

/// Queries that are checked together, and how long the first waits for the others.
pub(super) const SAMPLES_MAX: usize = 64;
const GATHER_TIME: Duration = Duration::from_millis(20);
/// Once there is evidence enough, at most one query in this many is checked, and after a check there is none for this
/// many times as long as it took. Until then the rest is only as long as the check.
const QUERY_PARTS: usize = 16;
const REST: u32 = 30;
/// The checks over which the measured recall is a mean.
const RECENT_MAX: usize = 2048;

/// A live query, and the answer that it got.
pub(super) struct Sampled {
    pub view: MultiDeviceView,
    /// Empty if its source is a bag.
    pub vector: Vec<f32>,
    pub query: Query,
    pub class: Class,
    pub recall: f32,
    /// `None` if it was searched exactly.
    pub probes: Option<u32>,
    /// `None` if they stayed on the device.
    pub hits: Option<Vec<Label>>,
}

#[derive(Default)]
pub(super) struct Checker {
    waiting: Vec<Sampled>,
    is_running: bool,
    /// While this is in the future, or a check runs, no query is sampled.
    rests_until: Option<Instant>,
    is_eager: bool,
    /// Queries since the last that was sampled.
    passed: usize,
    pub checked: u64,
    /// The recall of the latest checked answers.
    pub recent: VecDeque<f32>,
}

impl Checker {
    /// How many of `count` queries to sample.
    pub fn wanted(&mut self, count: usize, is_eager: bool) -> usize {
        let is_checking = self.is_running && self.waiting.is_empty();
        if is_checking || self.rests_until.is_some_and(|until| Instant::now() < until) {
            return 0;
        }
        self.passed += count;
        let due = if is_eager { count } else { self.passed / QUERY_PARTS };
        self.passed %= QUERY_PARTS;
        self.is_eager |= is_eager;
        due.min(count).min(SAMPLES_MAX.saturating_sub(self.waiting.len()))
    }

    /// Ends a long rest, since evidence has been lost.
    pub fn hurry(&mut self) {
        self.rests_until = None;
    }
}

/// The signed score of the k-th hit, on a scale that does not depend on the query's length.
pub(super) fn closeness(metric: Metric, vector: &[f32], k: u32, hits: &[Hit]) -> Option<f32> {
    let score = hits.get(k as usize - 1)?.score;
    let scaled = match metric {
        Metric::Dot => score / length(vector),
        Metric::Cosine => score,
        Metric::L2 | Metric::Manhattan => -score,
    };
    scaled.is_finite().then_some(scaled)
}

/// Keeps sixteen sums, so that it compiles to vector instructions.
fn length(vector: &[f32]) -> f32 {
    let ((whole, rest), mut sums) = (vector.as_chunks::<16>(), [0.0; 16]);
    whole.iter().for_each(|part| (0..16).for_each(|at| sums[at] += part[at] * part[at]));
    sums.into_iter().chain(rest.iter().map(|value| value * value)).sum::<f32>().sqrt()
}

impl Calibration {
    pub(super) fn check_later(self: &Arc<Self>, samples: Vec<Sampled>) {
        let checker = &mut self.records.lock().checker;
        if samples.is_empty() || (checker.is_running && checker.waiting.is_empty()) {
            return;
        }
        checker.waiting.extend(samples);
        if !checker.is_running {
            let own = self.clone();
            checker.is_running =
                thread::Builder::new().name("recall".into()).spawn(move || own.check_waiting()).is_ok();
        }
        if !checker.is_running {
            checker.waiting.clear();
        }
    }

    fn check_waiting(&self) {
        thread::sleep(GATHER_TIME);
        let (samples, start) = (std::mem::take(&mut self.records.lock().checker.waiting), Instant::now());
        // A check that fails, as for lack of memory, only leaves less evidence.
        samples.chunk_by(|a, b| a.view.is_same(&b.view)).for_each(|samples| drop(self.check(samples)));
        drop(samples);
        let checker = &mut self.records.lock().checker;
        let rest = start.elapsed() * if std::mem::take(&mut checker.is_eager) { 1 } else { REST };
        (checker.is_running, checker.rests_until) = (false, Some(Instant::now() + rest));
    }

    /// The samples are of one view.
    fn check(&self, samples: &[Sampled]) -> Result<()> {
        let (view, field) = (&samples[0].view, samples[0].view.field());
        let Some(partition) = view.partition() else { return Ok(()) };
        let vectors = samples.iter().map(Sampled::values).collect::<Result<Vec<_>>>()?;
        let query = |(at, it): (usize, &Sampled)| Query { source: Source::Vector(at), ..it.query.clone() };
        let (queries, values) = (samples.iter().enumerate().map(query).collect(), vectors.concat());
        let exact =
            view.search_now(Search { queries, ..Search::nearest(matrix(field, values.clone())?, 1) })?;
        let exact: Vec<&[Hit]> = exact.iter().map(Result::unwrap_or_default).collect();
        let sealed =
            |hits: &&[Hit]| hits.iter().filter_map(|hit| Some((hit.label, view.cell_of(hit.label)?))).unzip();
        let (labels, cells): (Vec<Vec<Label>>, Vec<Vec<u32>>) = exact.iter().map(sealed).unzip();
        let needed = Ranker::new(&partition.centroids).probes_needed(&values, &cells);

        let mut records = self.records.lock();
        if !records.follows(partition) {
            return Ok(());
        }
        let mut checks = Vec::new();
        for (at, (sample, mut needed)) in
            samples.iter().zip(needed).enumerate().filter(|(at, _)| !exact[*at].is_empty())
        {
            let missed = sample.count_missed(&labels[at], &mut needed);
            let closeness = closeness(field.metric, &vectors[at], sample.query.k, exact[at]);
            records.note_answer(sample, 1.0 - missed as f32 / exact[at].len() as f32, closeness);
            checks.extend(
                (!needed.is_empty())
                    .then(|| (sample.class, Check { needed, closeness, changes: view.changes() })),
            );
        }
        while let Some(&(class, _)) = checks.first() {
            let own = checks.extract_if(.., |(other, _)| *other == class).map(|(_, check)| check).collect();
            records.evidence(class).add(own, view.live_rows());
        }
        Ok(())
    }
}

impl Records {
    fn note_answer(&mut self, sample: &Sampled, recall: f32, closeness: Option<f32>) {
        self.checker.checked += 1;
        self.checker.recent.push_back(recall);
        self.checker.recent.drain(..self.checker.recent.len().saturating_sub(RECENT_MAX));
        if sample.probes.is_some() {
            let evidence = self.evidence(sample.class);
            // The closeness of an answer that came to the host was noted then.
            let is_far =
                closeness.filter(|_| sample.hits.is_none()).is_some_and(|it| evidence.note_closeness(it));
            self.checker.is_eager |= is_far || evidence.note_recall(recall, sample.recall);
        }
    }
}

impl Sampled {
    fn values(&self) -> Result<Vec<f32>> {
        let Source::Bag(bag) = &self.query.source else { return Ok(self.vector.clone()) };
        let mut bags = Bags::default();
        bags.push(bag);
        Ok(self.view.pool(bags, None)?.wait()?.values)
    }

    /// How many of the true hits in cells its answer lacks. A back end only estimates the order of cells, so a hit that
    /// it missed needs more probes than it had, whatever the true order says.
    fn count_missed(&self, labels: &[Label], needed: &mut [u32]) -> usize {
        let Some(probes) = self.probes else { return 0 };
        let mut missed = 0;
        for (label, needed) in labels.iter().zip(needed) {
            if self.hits.as_ref().map_or(*needed > probes, |hits| !hits.contains(label)) {
                (missed, *needed) = (missed + 1, (probes + 1).max(*needed));
            }
        }
        missed
    }
}
