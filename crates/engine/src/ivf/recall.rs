//! Measures an index's recall against the exact search, with stored vectors for queries.

use std::ops::Range;

use pollster::block_on;
use truenear_core::{Matrix, RECALL_K, Recall};
use truenear_table::{DeviceError, Found, Ivf, ListUse, MultiDeviceView, Search, sample_vectors};

use crate::Result;
use crate::jobs::Pacer;

const QUERIES: usize = 256;
const QUERIES_AT_ONCE: Range<usize> = 64..QUERIES;
/// Past this, more probes are not worth reporting.
const RECALL_ENOUGH: f32 = 0.999;

/// Doubles the probes from one until the recall is all but whole.
pub fn measure(ivf: &Ivf, table: &MultiDeviceView, pacer: &Pacer) -> Result<Vec<Recall>> {
    let (queries, lists) = (sample_vectors(table, QUERIES)?, ivf.centroids().count());
    let sign = if table.field().metric.is_distance() { -1.0 } else { 1.0 };
    let search = |queries: Matrix| {
        let mut search = Search::nearest(queries, RECALL_K + 1);
        // With a threshold, a query that its lists leave short is not searched again, which would flatter them.
        search.queries.iter_mut().for_each(|query| query.threshold = Some(sign * f32::NEG_INFINITY));
        search
    };
    let step = |at: usize| {
        let Range { start, end } = pacer.progress;
        let edge = |at: usize| start + (end - start) * at as f32 / (lists.ilog2() + 3) as f32;
        Pacer { progress: edge(at)..edge(at + 1), ..*pacer }
    };
    let exact = run(&step(0), &queries, |part| table.search(search(part))?.wait())?;
    let (mut points, mut probes) = (Vec::new(), 1);
    loop {
        let probing = |part: Matrix| {
            let probes = vec![probes; part.rows()];
            block_on(ivf.search(table, search(part), probes, ListUse::ListsOnly))
        };
        let found = run(&step(1 + points.len()), &queries, probing)?;
        let (mut right, mut wanted) = (0, 0);
        for pair in exact.iter().flat_map(Found::iter).zip(found.iter().flat_map(Found::iter)) {
            // A zero vector is no query under cosine. Any of several rows that tie is right.
            // The best hit is nearly always the query's own row, and is not counted.
            let (Ok([own, exact @ ..]), Ok(found)) = pair else { continue };
            let Some(last) = exact.last() else { continue };
            right += found
                .iter()
                .filter(|hit| hit.label != own.label && sign * hit.score >= sign * last.score)
                .take(exact.len())
                .count();
            wanted += exact.len();
        }
        let recall = if wanted == 0 { 1.0 } else { right as f32 / wanted as f32 };
        points.push(Recall { probes, recall });
        if recall >= RECALL_ENOUGH || probes == lists {
            return Ok(points);
        }
        probes = lists.min(2 * probes);
    }
}

fn run(
    pacer: &Pacer,
    queries: &Matrix,
    search: impl Fn(Matrix) -> Result<Found, DeviceError>,
) -> Result<Vec<Found>> {
    let mut all = Vec::new();
    pacer.in_turns(queries.rows(), QUERIES_AT_ONCE, |part| {
        let (found, took) = pacer.admitted(|| search(queries.slice(part.clone())))?;
        all.push(found);
        Ok(took)
    })?;
    Ok(all)
}
