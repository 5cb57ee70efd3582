//! Searches through an IVF index, at the fewest probes that reach each recall.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use rayon::prelude::*;

use super::judge::{Accuracy, Judge};
use super::{CALLS, K};
use crate::args::CaseArgs;
use crate::report::{Row, Table, mebibytes};
use crate::session::Session;
use crate::target::Work;
use crate::timing::{Pace, drive, timed, warm_up};

const RECALLS: [f64; 2] = [0.95, 0.99];
/// Bounds the memory of the requests that one case builds ahead.
const PREPARED_QUERIES_MAX: usize = 32_768;

fn probing(probes: u32) -> Accuracy {
    Accuracy { probes: Some(probes), recall: None }
}

/// The median time of a call, and what the devices did for it.
fn time(judge: &Judge, cases: &CaseArgs, batch: usize, accuracy: Accuracy) -> Result<(f64, Option<Work>)> {
    let (target, count) =
        (judge.searcher.target, cases.calls.unwrap_or(CALLS).min(PREPARED_QUERIES_MAX.div_ceil(batch)));
    let queries = |call: usize| judge.judged.end + call * batch..judge.judged.end + (call + 1) * batch;
    let calls =
        (0..count).into_par_iter().map(|call| judge.call(queries(call), accuracy)).collect::<Result<_>>()?;
    warm_up(cases.seconds, || judge.call(queries(count), accuracy))?;
    let before = target.device()?;
    let run = drive(calls, Pace::new(1, cases.seconds), 0)?;
    Ok((run.percentile_ms(50), target.device()?.work_since(&before, run.calls(), batch)))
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
    session.sealed(searcher.collection)?;
    let judge = Judge::new(searcher, cases, K)?;

    for &batch in &cases.batch {
        let (exact_ms, _) = time(&judge, cases, batch, Accuracy::default())?;
        let mut recalls = HashMap::new();
        for &wanted in if cases.recall.is_empty() { &RECALLS[..] } else { &cases.recall } {
            let probes = fewest(lists, |probes| {
                if let Entry::Vacant(unknown) = recalls.entry(probes) {
                    unknown.insert(judge.recall(&judge.answers(batch, probing(probes))?));
                }
                Ok(recalls[&probes] >= wanted)
            })?;
            let (median_ms, work) = time(&judge, cases, batch, probing(probes))?;
            let found = judge.answers(batch, probing(probes))?;
            let row = Row::default()
                .with("batch", batch)
                .with("wanted", wanted)
                .with("probes", probes)
                .with("recall", judge.recall(&found))
                .with("p50_ms", median_ms)
                .with("exact_ms", exact_ms)
                .with("speedup", exact_ms / median_ms)
                .with("device_ms", work.map(|work| work.search_ms))
                .with("probed", work.map(|work| work.probed))
                .with("rescored", work.map(|work| work.rescored))
                .with("lists", lists)
                .with("build_s", build_time.as_secs_f64())
                .with("device_mib", mebibytes(target.device()?.used_bytes));
            table.push(row, judge.check(&found)?);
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
