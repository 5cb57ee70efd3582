//! Searches through an IVF index, at the fewest probes that reach each recall.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::{CALLS, K};
use crate::args::CaseArgs;
use crate::reference::{Expected, Hit, Verdict};
use crate::report::{Row, Table, mebibytes};
use crate::searches::Searcher;
use crate::session::Session;
use crate::target::{Answers, Searches, Work};
use crate::timing::{Call, Pace, drive, timed, warm_up};

/// The fewest queries that a recall is measured on.
const RECALL_QUERIES: usize = 1024;
/// A score this close to the k-th exact one, relative to it, is a tie. `bench/ivf.py` has the same rule.
const TIE: f32 = 2e-6;
/// Bounds the memory of the requests that one case builds ahead.
const PREPARED_QUERIES_MAX: usize = 32_768;

struct Trials<'a> {
    cases: &'a CaseArgs,
    searcher: Searcher<'a>,
    /// The queries that recall is measured on. They follow those that are compared whole with float64.
    judged: Range<usize>,
}

impl Trials<'_> {
    fn call(&self, queries: Range<usize>, probes: Option<u32>) -> Result<Call<Answers>> {
        let searches = Searches { probes, ..Searches::unrestricted(self.searcher.data.queries(queries), K) };
        self.searcher.target.search(self.searcher.collection, searches)
    }

    /// The hits of the judged queries, in calls of this size.
    fn answers(&self, batch: usize, probes: Option<u32>) -> Result<Vec<Vec<Hit>>> {
        let mut answers = Vec::new();
        for first in self.judged.clone().step_by(batch) {
            answers.extend(self.call(first..first + batch, probes)?()?.1.by_query());
        }
        answers.truncate(self.judged.len());
        Ok(answers)
    }

    fn recall(&self, exact: &[Vec<Hit>], found: &[Vec<Hit>]) -> f64 {
        let sign = if self.searcher.data.field.metric.is_distance() { -1.0 } else { 1.0 };
        let right = |(exact, found): (&Vec<Hit>, &Vec<Hit>)| {
            let kth = exact.last().map_or(0.0, |hit| sign * hit.score);
            found.iter().filter(|hit| sign * hit.score >= kth - TIE * kth.abs()).count()
        };
        exact.iter().zip(found).map(right).sum::<usize>() as f64
            / exact.iter().map(Vec::len).sum::<usize>() as f64
    }

    /// Checks the scores and the order of the judged queries' hits.
    fn check(&self, found: &[Vec<Hit>]) -> Verdict {
        let present = 0..self.searcher.data.rows();
        let expected =
            Expected { k: K, arriving_end: present.end, present, in_id_order: true, passes: &|_| true };
        let check = |(query, hits): (usize, &Vec<Hit>)| self.searcher.reference.check(query, hits, &expected);
        self.judged.clone().into_par_iter().zip(found).map(check).reduce(Verdict::default, Verdict::and)
    }

    /// The median time of a call, and what the devices did for it.
    fn time(&self, batch: usize, probes: Option<u32>) -> Result<(f64, Option<Work>)> {
        let (cases, target) = (self.cases, self.searcher.target);
        let count = cases.calls.unwrap_or(CALLS).min(PREPARED_QUERIES_MAX.div_ceil(batch));
        let queries = |call: usize| self.judged.end + call * batch..self.judged.end + (call + 1) * batch;
        let calls =
            (0..count).into_par_iter().map(|call| self.call(queries(call), probes)).collect::<Result<_>>()?;
        warm_up(cases.seconds, || self.call(queries(count), probes))?;
        let before = target.device()?;
        let run = drive(calls, Pace::new(1, cases.seconds), 0)?;
        Ok((run.percentile_ms(50), target.device()?.work_since(&before, run.calls(), batch)))
    }
}

/// The least number up to `most` that is enough, or else `most`.
fn fewest(most: u32, mut is_enough: impl FnMut(u32) -> Result<bool>) -> Result<u32> {
    let (mut short, mut enough) = (0, 1);
    while enough < most && !is_enough(enough)? {
        (short, enough) = (enough, most.min(2 * enough));
    }
    while enough - short > 1 {
        let middle = short.midpoint(enough);
        *if is_enough(middle)? { &mut enough } else { &mut short } = middle;
    }
    Ok(enough)
}

pub fn ivf(session: &Session, table: &mut Table) -> Result<()> {
    let Session { cases, target, .. } = session;
    let searcher = session.loaded_searcher()?;
    let (build_time, lists) =
        timed(|| target.build_index(searcher.collection, cases.lists.map(|lists| lists as u32)))?;
    let judged = cases.check..cases.check + cases.batch.iter().copied().fold(RECALL_QUERIES, usize::max);
    let trials = Trials { cases, searcher, judged };
    let exact = trials.answers(RECALL_QUERIES, None)?;
    let kth_scores: Vec<_> = exact.iter().map(|hits| hits.last().map(|hit| hit.score)).collect();

    for &batch in &cases.batch {
        let (exact_ms, _) = trials.time(batch, None)?;
        let mut recalls = HashMap::new();
        for &wanted in &cases.recall {
            let probes = fewest(lists, |probes| {
                if let Entry::Vacant(unknown) = recalls.entry(probes) {
                    unknown.insert(trials.recall(&exact, &trials.answers(batch, Some(probes))?));
                }
                Ok(recalls[&probes] >= wanted)
            })?;
            let (median_ms, work) = trials.time(batch, Some(probes))?;
            let found = trials.answers(batch, Some(probes))?;
            let row = Row::default()
                .with("batch", batch)
                .with("wanted", wanted)
                .with("probes", probes)
                .with("recall", trials.recall(&exact, &found))
                .with("p50_ms", median_ms)
                .with("exact_ms", exact_ms)
                .with("speedup", exact_ms / median_ms)
                .with("device_ms", work.map(|work| work.search_ms))
                .with("probed", work.map(|work| work.probed))
                .with("rescored", work.map(|work| work.rescored))
                .with("lists", lists)
                .with("build_s", build_time.as_secs_f64())
                .with("device_mib", mebibytes(target.device()?.used_bytes))
                .with("kth_scores", session.args.json.then(|| kth_scores.clone()));
            table.push(row, trials.searcher.search_verified(0..cases.check, K)?.1.and(trials.check(&found)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::fewest;

    #[test]
    fn the_fewest_that_are_enough_are_found() {
        for (most, needed) in [(1, 1), (100, 1), (100, 2), (100, 37), (100, 64), (100, 99), (100, 200)] {
            assert_eq!(fewest(most, |probes| Ok(probes >= needed)).unwrap(), needed.min(most));
        }
    }
}
