//! A batch of searches, from its queries to its hits.

mod scan;
mod top_k;

use bytemuck::Zeroable;
use truenear_device::{Batch, BatchQuery, Centre, Hit, Input, Outcome, PassCounts, Rows};

use self::scan::{Scan, ScanQuery};
use self::top_k::TopK;
use crate::Cpu;
use crate::codes::bound::{Encoder, fault};
use crate::codes::narrow::NarrowQuery;
use crate::rows::segment::CODING_WORK;

/// Sorting a row takes about as long as scanning this many components.
pub(crate) const SORTING_WORK: usize = 512;

/// `pooled` has a vector for each of the batch's bags.
pub(crate) fn search_batch(
    cpu: &Cpu,
    rows: &Rows<Cpu>,
    batch: &Batch,
    vectors: &[f32],
    pooled: &[f32],
) -> (Vec<Outcome>, Vec<Hit>, PassCounts) {
    let dimension = rows.field.dimension as usize;
    let vector = |spec: &BatchQuery| match spec.input {
        Input::Vector(index) => &vectors[index * dimension..][..dimension],
        Input::Bag(index) => &pooled[index * dimension..][..dimension],
    };
    let faults: Vec<_> = batch.queries.iter().map(|spec| fault(rows.field.metric, vector(spec))).collect();
    let top: Vec<_> = batch.queries.iter().map(|spec| TopK::new(spec.k as usize, spec.floor)).collect();

    let mut counts = PassCounts::default();
    // While segments are being encoded for a new centre, each centre gets a pass over the segments that use it.
    for centre in centres(rows) {
        let encoder = Encoder::new(&rows.field, centre);
        let wanted = batch.queries.iter().zip(&top).zip(&faults);
        let wanted = wanted.filter(|((spec, _), fault)| spec.k > 0 && fault.is_none());
        let width = batch.first_pass.map_or(0, |pass| pass.axes.width as usize);
        let work = top.len() * dimension * (4 * CODING_WORK + width);
        let queries = cpu.threads.map(wanted, work, |((spec, top), _)| {
            cpu.kernel.vectorised(
                #[inline(always)]
                || {
                    let prepared = encoder.prepare(vector(spec), cpu.kernel);
                    let Some(pass) = batch.first_pass else {
                        return ScanQuery::new(prepared, None, spec.mask, top);
                    };
                    let narrow = NarrowQuery::new(&prepared, pass, cpu.kernel);
                    ScanQuery::new(prepared, Some(narrow), spec.mask, top)
                },
            )
        });
        for own in Scan::new(cpu, rows, batch, centre, &queries).run(&cpu.threads, 0) {
            counts.candidates = counts.candidates.saturating_add(own.candidates);
            counts.full_codes = counts.full_codes.saturating_add(own.full_codes);
        }
    }

    let room = batch.queries.iter().map(|spec| spec.k as usize).sum::<usize>();
    let finish = |mut top: TopK| {
        let rescored = *top.rescored.get_mut();
        (rescored, top.into_hits(rows))
    };
    let rankings = cpu.threads.map(top, room * SORTING_WORK, finish);
    let (mut outcomes, mut hits) = (Vec::new(), Vec::with_capacity(room));
    for (((rescored, ranking), spec), fault) in rankings.into_iter().zip(&batch.queries).zip(faults) {
        outcomes.push(Outcome {
            count: ranking.len() as u32,
            route: fault.unwrap_or(Outcome::SCANNED),
            rescored,
        });
        hits.extend(ranking.into_iter().chain(std::iter::repeat(Hit::zeroed())).take(spec.k as usize));
    }
    (outcomes, hits, counts)
}

/// The segments' distinct centres. The newest fits the data best, so it comes first and sets the thresholds.
fn centres<'a>(rows: &Rows<'a, Cpu>) -> Vec<&'a Centre> {
    let mut centres: Vec<_> = rows.segments.iter().map(|(segment, _)| &segment.centre).collect();
    centres.sort_by_key(|centre| std::cmp::Reverse(centre.version));
    centres.dedup_by_key(|centre| centre.version);
    centres
}
