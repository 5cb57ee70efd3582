//! A batch of searches, from its queries to its hits.

use bytemuck::Zeroable;
use truenear_device::{Batch, BatchQuery, Centre, Hit, Input, Outcome, Rows};

use super::Cpu;
use super::bound::{Space, fault};
use super::exact::Key;
use super::ivf::Reader;
use super::leaders::Leaders;
use super::scan::{Scan, Seeker};
use super::segment::CODING_WORK;

/// Sorting a row takes about as long as scanning this many components.
pub(super) const SORTING_WORK: usize = 512;

/// `pooled` has a vector for each of the batch's bags.
pub(super) fn run(
    cpu: &Cpu,
    rows: &Rows<Cpu>,
    batch: &Batch,
    vectors: &[f32],
    pooled: &[f32],
) -> (Vec<Outcome>, Vec<Hit>) {
    let dimension = rows.field.dimension as usize;
    let vector = |ask: &BatchQuery| match ask.input {
        Input::Vector(index) => &vectors[index * dimension..][..dimension],
        Input::Bag(index) => &pooled[index * dimension..][..dimension],
    };
    let faults: Vec<_> = batch.queries.iter().map(|ask| fault(rows.field.metric, vector(ask))).collect();
    let leaders: Vec<_> = batch.queries.iter().map(|ask| Leaders::new(ask.k as usize, ask.floor)).collect();

    let sound = (0..faults.len()).filter(|&query| batch.queries[query].k > 0 && faults[query].is_none());
    let reader = |query| Reader { query, vector: vector(&batch.queries[query]), leaders: &leaders[query] };
    let tail_block = cpu.scan_lists(rows, batch, &sound.map(reader).collect::<Vec<_>>());

    // While a new centre spreads from segment to segment, each centre has a pass over its own.
    for centre in centres(rows) {
        let space = Space::new(&rows.field, centre);
        let asking = batch.queries.iter().zip(&leaders).zip(&faults);
        let asking = asking.filter(|((ask, _), fault)| ask.k > 0 && fault.is_none());
        let work = leaders.len() * dimension * 4 * CODING_WORK;
        let seekers = cpu.threads.map(asking, work, |((ask, leaders), _)| {
            let probe = cpu.kernel.widely(
                #[inline(always)]
                || space.probe(vector(ask), cpu.kernel),
            );
            Seeker::new(probe, ask.mask, leaders)
        });
        Scan::new(cpu, rows, batch, centre, &seekers).run(&cpu.threads, tail_block.unwrap_or(0));
    }

    let room = batch.queries.iter().map(|ask| ask.k as usize).sum::<usize>();
    let finish = |mut leaders: Leaders| {
        let rescored = *leaders.rescored.get_mut();
        (rescored, leaders.into_ranking().into_iter().map(|key| hit(rows, key)).collect::<Vec<_>>())
    };
    let rankings = cpu.threads.map(leaders, room * SORTING_WORK, finish);
    let (mut outcomes, mut hits) = (Vec::new(), Vec::with_capacity(room));
    for (((rescored, ranking), ask), fault) in rankings.into_iter().zip(&batch.queries).zip(faults) {
        outcomes.push(Outcome {
            count: ranking.len() as u32,
            route: fault.unwrap_or(tail_block.map_or(Outcome::SCANNED, |_| Outcome::PROBED)),
            rescored,
        });
        hits.extend(ranking.into_iter().chain(std::iter::repeat(Hit::zeroed())).take(ask.k as usize));
    }
    (outcomes, hits)
}

/// The segments' distinct centres. The newest fits the data best, so it comes first and sets the cuts.
fn centres<'a>(rows: &Rows<'a, Cpu>) -> Vec<&'a Centre> {
    let mut centres: Vec<_> = rows.segments.iter().map(|(segment, _)| &segment.centre).collect();
    centres.sort_by_key(|centre| std::cmp::Reverse(centre.version));
    centres.dedup_by_key(|centre| centre.version);
    centres
}

fn hit(rows: &Rows<Cpu>, key: Key) -> Hit {
    let (segment, row) = rows.locate(key.row());
    let score = if rows.field.metric.is_distance() { 0.0 - key.merit() } else { key.merit() };
    Hit { label: segment.label(row), score }
}
