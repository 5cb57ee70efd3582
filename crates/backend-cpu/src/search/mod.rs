//! A batch of searches, from its queries to its hits.

mod allowed;
mod candidates;
mod cells;
mod listed;
mod multi;
mod query;
mod scan;
mod scanner;
mod tasks;
mod top_k;

use std::ops::Range;

use bytemuck::Zeroable;
use truenear_device::{Batch, BatchQuery, Hit, Input, Outcome, PassCounts, Rows};

use self::cells::CellPlan;
pub(crate) use self::multi::search_points;
use self::query::{Centres, ScanQuery};
use self::scan::{Codes, Scan};
use self::tasks::Task;
use crate::Cpu;
use crate::codes::bound::fault;
use crate::codes::centroids::GROUP_VECTORS;
use crate::rows::segment::CODING_WORK;

/// Sorting a row takes about as long as scanning this many components.
pub(crate) const SORTING_WORK: usize = 512;

/// `pooled` has a vector for each of the batch's bags. With `ranges`, each query reads only its own.
pub(crate) fn search_batch(
    cpu: &Cpu,
    rows: &Rows<Cpu>,
    batch: &Batch,
    vectors: &[f32],
    pooled: &[f32],
    ranges: Option<&[&[Range<u32>]]>,
) -> (Vec<Outcome>, Vec<Hit>, (PassCounts, u64)) {
    let dimension = rows.field.dimension as usize;
    let vector = |spec: &BatchQuery| match spec.input {
        Input::Vector(index) => &vectors[index * dimension..][..dimension],
        Input::Bag(index) => &pooled[index * dimension..][..dimension],
    };
    let (centres, axes) = (Centres::new(rows), batch.first_pass.map(|pass| pass.axes));
    let plan = CellPlan::new(cpu, batch);
    let mut outcomes = vec![Outcome::default(); batch.queries.len()];

    let group = batch.queries.len().div_ceil(cpu.threads.count()).clamp(1, GROUP_VECTORS);
    let width = axes.map_or(0, |axes| axes.width) + plan.as_ref().map_or(0, |_| batch.size.cells / 4);
    let work = batch.queries.len() * dimension * (4 * CODING_WORK + width as usize);
    let prepared =
        cpu.threads.map(outcomes.chunks_mut(group).zip((0..).step_by(group)), work, |(outcomes, first)| {
            cpu.kernel.vectorised(
                #[inline(always)]
                || {
                    let mut queries = Vec::with_capacity(outcomes.len());
                    for (outcome, index) in outcomes.iter_mut().zip(first..) {
                        let spec: &BatchQuery = &batch.queries[index];
                        outcome.route = fault(rows.field.metric, vector(spec)).unwrap_or(Outcome::SCANNED);
                        if spec.k > 0 && outcome.route == Outcome::SCANNED {
                            queries.push(ScanQuery::new(
                                (index, spec),
                                vector(spec),
                                (rows, &centres),
                                axes,
                                cpu.kernel,
                            ));
                        }
                    }
                    match &plan {
                        Some(plan) => (plan.rank(&mut queries), queries),
                        None => (Vec::new(), queries),
                    }
                },
            )
        });
    let (rankings, queries): (Vec<_>, Vec<_>) = prepared.into_iter().unzip();
    let mut queries: Vec<_> = queries.into_iter().flatten().collect();

    let scan = Scan::new(cpu, rows, batch, &centres, ranges.is_some());
    if let Some(plan) = &plan {
        plan.search(&scan, &mut queries, rankings.into_iter().flatten().collect());
        for query in queries.iter().filter(|query| plan.leaves_cells(query)) {
            outcomes[query.index].route = Outcome::PROBED;
        }
    } else if let Some(ranges) = ranges {
        // Queries with the same ranges share a task, which reads the rows once.
        let own = |&query: &u32| ranges[queries[query as usize].index];
        let mut order: Vec<_> = (0..queries.len() as u32).collect();
        order.sort_by_key(|query| own(query).first().map(|range| (range.start, range.end, own(query).len())));
        let alike = order.chunk_by(|a, b| own(a) == own(b));
        let tasks =
            alike.map(|queries| Task { ranges: own(&queries[0]).to_vec(), queries, centred_on: None });
        scan.run(&queries, tasks.collect(), Codes::Full);
    } else {
        let all: Vec<_> = (0..queries.len() as u32).collect();
        scan.run(&queries, vec![Task::of_every_row(rows, &all)], Codes::Narrow);
    }

    let (mut hits, mut first_hits) = (Vec::with_capacity(batch.size.hits), Vec::new());
    for spec in &batch.queries {
        first_hits.push(hits.len());
        hits.resize(hits.len() + spec.k as usize, Hit::zeroed());
    }
    let finish =
        |mut query: ScanQuery| (query.index, *query.top.rescored.get_mut(), query.top.into_hits(rows));
    for (index, rescored, ranking) in cpu.threads.map(queries, hits.len() * SORTING_WORK, finish) {
        (outcomes[index].count, outcomes[index].rescored) = (ranking.len() as u32, rescored);
        hits[first_hits[index]..][..ranking.len()].copy_from_slice(&ranking);
    }
    (outcomes, hits, (scan.counts.into_inner(), scan.kept_rows.into_inner()))
}
