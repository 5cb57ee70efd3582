//! A batch of searches of multivectors. docs/internals/multivectors.md has the method.

use std::ops::Range;

use truenear_device::{
    Batch, BatchQuery, Hit, Outcome, Points, Rows, Shortlist, code_bytes, ordered, score_bound,
    signed_score_of_sum, unordered,
};

use super::allowed::{Allowed, PreparedMask};
use super::query::{Centres, ScanQuery};
use crate::Cpu;
use crate::codes::bound::{PreparedQuery, fault};
use crate::codes::exact::similarity;
use crate::codes::kernel::{BLOCK_ROWS, Kernel, Products, QueryCode};
use crate::rows::segment::{CODING_WORK, Segment};

/// The codes of one task, which stay in a core's cache while each query reads them.
const TASK_BYTES: usize = 256 << 10;
/// Scoring keeps the bound of every row of a point for this many of the query's vectors at a time.
const GROUP_VECTORS: usize = 32;

/// An ordered upper bound for each row of a block.
type Bounds = [u32; BLOCK_ROWS];

pub(crate) fn search_points(
    cpu: &Cpu,
    rows: &Rows<Cpu>,
    (batch, points): (&Batch, &Points),
    values: &[f32],
) -> (Vec<Outcome>, Vec<Hit>) {
    let search = PointSearch { cpu, rows, batch, points, centres: Centres::new(rows) };
    let work = values.len() * 4 * CODING_WORK;
    let (routes, queries): (Vec<_>, Vec<_>) =
        cpu.threads.map(&batch.queries, work, |spec| search.prepare(spec, values)).into_iter().unzip();
    let bounds = batch.queries.iter().zip(search.scan(&queries));
    let mut shortlists: Vec<_> = bounds.map(|(spec, bounds)| Shortlist::new(spec, bounds)).collect();
    for _ in 0..Shortlist::ROUNDS {
        let mut due = Vec::new();
        for (query, shortlist) in shortlists.iter_mut().enumerate() {
            due.extend(shortlist.next_round().into_iter().map(|point| (query, point)));
        }
        let pairs: usize =
            due.iter().map(|&(query, point)| queries[query].len() * points.rows_of(point).len()).sum();
        let score = |&(query, point): &(usize, u32)| {
            cpu.kernel.vectorised(
                #[inline(always)]
                || search.score(&queries[query], point),
            )
        };
        let scores = cpu.threads.map(&due, pairs * code_bytes(&rows.field), score);
        due.into_iter()
            .zip(scores)
            .for_each(|((query, point), score)| shortlists[query].record(point, score));
    }

    let hit = |signed_score, point| {
        let (segment, place) = rows.locate(points.rows_of(point).start);
        Hit::new(rows.field.metric, segment.label(place), signed_score)
    };
    let mut hits = Vec::with_capacity(batch.size.hits);
    let outcomes =
        shortlists.iter_mut().zip(routes).map(|(it, route)| it.finish(route, &mut hits, hit)).collect();
    (outcomes, hits)
}

struct PointSearch<'a> {
    cpu: &'a Cpu,
    rows: &'a Rows<'a, Cpu>,
    batch: &'a Batch<'a>,
    points: &'a Points,
    centres: Centres,
}

impl PointSearch<'_> {
    /// A query's route and its vectors. One that is at fault has none.
    fn prepare(&self, spec: &BatchQuery, values: &[f32]) -> (u32, Vec<ScanQuery>) {
        let (field, kernel, own) = (self.rows.field, self.cpu.kernel, spec.vector_range());
        let vectors = || values.chunks(field.dimension as usize).skip(own.start).take(own.len());
        let route = Outcome::route_of_multi(vectors().filter_map(|vector| fault(field.metric, vector)));
        let prepare = |vector| {
            kernel.vectorised(
                #[inline(always)]
                || ScanQuery::new((0, spec), vector, (self.rows, &self.centres), None, kernel),
            )
        };
        (route, if route == Outcome::SCANNED { vectors().map(prepare).collect() } else { Vec::new() })
    }

    /// For each query, its allowed points, each after a signed score that it does not exceed.
    fn scan(&self, queries: &[Vec<ScanQuery>]) -> Vec<Vec<(f32, u32)>> {
        let (masks, count) = (PreparedMask::all(&self.cpu.threads, self.batch), self.points.count);
        let bytes = self.points.rows as usize * code_bytes(&self.rows.field);
        let step = (TASK_BYTES * count as usize / bytes.max(1)).max(1);
        let tasks = (0..count).step_by(step).map(|first| first..count.min(first + step as u32));
        let found = self.cpu.threads.map(tasks, bytes * self.batch.size.vectors.div_ceil(8), |task| {
            let (mut allowed, mut found) = (Allowed::new(&masks), Vec::new());
            for (spec, vectors) in self.batch.queries.iter().zip(queries) {
                let is_wanted =
                    |&point: &u32| !vectors.is_empty() && self.is_allowed(&mut allowed, spec, point);
                let wanted: Vec<_> = task.clone().filter(is_wanted).collect();
                found.push(self.cpu.kernel.vectorised(
                    #[inline(always)]
                    || self.bound(vectors, &wanted),
                ));
            }
            found
        });
        (0..queries.len())
            .map(|query| found.iter().flat_map(|task| &task[query]).copied().collect())
            .collect()
    }

    fn is_allowed(&self, allowed: &mut Allowed, spec: &BatchQuery, point: u32) -> bool {
        let row = self.points.rows_of(point).start;
        let Some(mask) = spec.mask else { return self.batch.live.bit(row as usize) };
        let (segment, place) = self.rows.locate(row);
        let labels = segment.block(place / BLOCK_ROWS).expect("a point lies in its segment").labels;
        allowed.rows(mask, row / BLOCK_ROWS as u32, labels) >> (place % BLOCK_ROWS) & 1 == 1
    }

    #[inline(always)]
    fn bound(&self, vectors: &[ScanQuery], points: &[u32]) -> Vec<(f32, u32)> {
        let mut found = Vec::with_capacity(points.len());
        let segment_of = |&point: &u32| self.points.rows_of(point).start >> self.rows.shift;
        for near in points.chunk_by(|a, b| segment_of(a) == segment_of(b)) {
            let (mut blocks, mut best) = (self.blocks(vectors, near[0]), vec![0; vectors.len()]);
            for &point in near {
                best.fill(0);
                for (block, lanes) in self.blocks_of(point) {
                    for (best, bounds) in best.iter_mut().zip(blocks.bounds(block)) {
                        *best = greatest(bounds, &lanes).max(*best);
                    }
                }
                let each = blocks.vectors.iter().zip(&best);
                let sum = each.map(|(vector, &best)| vector.shifted(unordered(best))).sum();
                found.push((score_bound(self.rows.field.metric, sum), point));
            }
        }
        found
    }

    /// A point's signed score. Each vector scores the row with its best bound, and then those that may still beat that.
    #[inline(always)]
    fn score(&self, vectors: &[ScanQuery], point: u32) -> f32 {
        let (metric, mut sum, mut spare) = (self.rows.field.metric, 0.0, Vec::new());
        let (segment, first) = self.rows.locate(self.points.rows_of(point).start);
        for group in vectors.chunks(GROUP_VECTORS) {
            let (mut blocks, mut bounds) = (self.blocks(group, point), vec![Vec::new(); group.len()]);
            for (block, lanes) in self.blocks_of(point) {
                for (own, more) in bounds.iter_mut().zip(blocks.bounds(block)) {
                    own.extend_from_slice(&more[lanes.clone()]);
                }
            }
            for ((vector, prepared), bounds) in group.iter().zip(&blocks.vectors).zip(&bounds) {
                let highest = bounds.iter().copied().max();
                let likeliest = bounds.iter().position(|&bound| Some(bound) == highest).unwrap_or(0);
                let mut best = f64::NEG_INFINITY;
                for row in (likeliest..bounds.len()).chain(0..likeliest) {
                    if prepared.may_exceed(unordered(bounds[row]), best) {
                        best = best.max(similarity(
                            metric,
                            &vector.values,
                            segment.vector(first + row, &mut spare),
                        ));
                    }
                }
                sum += best;
            }
        }
        signed_score_of_sum(metric, sum)
    }

    /// For the segment that has this point.
    fn blocks<'a>(&'a self, vectors: &'a [ScanQuery], point: u32) -> Blocks<'a> {
        let (segment, _) = self.rows.locate(self.points.rows_of(point).start);
        let centre = self.centres.position(segment.centre.as_ref().expect("multivectors have no cells"));
        let vectors: Vec<_> = vectors.iter().map(|vector| &vector.coded[centre].full).collect();
        Blocks {
            kernel: self.cpu.kernel,
            segment,
            codes: vectors.iter().map(|vector| &vector.code).collect(),
            products: vec![Products::default(); vectors.len()],
            bounds: vec![Bounds::default(); vectors.len()],
            block: None,
            vectors,
        }
    }

    /// The blocks of its segment that hold a point, each with the point's lanes.
    #[inline(always)]
    fn blocks_of(&self, point: u32) -> impl Iterator<Item = (usize, Range<usize>)> {
        let rows = self.points.rows_of(point);
        let first = self.rows.locate(rows.start).1;
        let end = first + rows.len();
        (first / BLOCK_ROWS..end.div_ceil(BLOCK_ROWS)).map(move |block| {
            let start = block * BLOCK_ROWS;
            (block, first.saturating_sub(start)..BLOCK_ROWS.min(end - start))
        })
    }
}

/// Bounds the blocks of one segment for some vectors. It remembers the last block, which short points share.
struct Blocks<'a> {
    kernel: Kernel,
    segment: &'a Segment,
    vectors: Vec<&'a PreparedQuery>,
    codes: Vec<&'a QueryCode>,
    products: Vec<Products>,
    bounds: Vec<Bounds>,
    block: Option<usize>,
}

impl Blocks<'_> {
    /// For each vector.
    #[inline(always)]
    fn bounds(&mut self, at: usize) -> &[Bounds] {
        if self.block.replace(at) != Some(at) {
            let block = self.segment.block(at).expect("a point lies in its segment");
            self.kernel.products(block.codes, &self.codes, &mut self.products);
            for ((bounds, products), code) in self.bounds.iter_mut().zip(&self.products).zip(&self.codes) {
                for lane in 0..BLOCK_ROWS {
                    let (estimate, margin) = code.factors.estimate(products[lane], block.terms, lane);
                    bounds[lane] = ordered(estimate + margin);
                }
            }
        }
        &self.bounds
    }
}

/// It reads every lane, so that it vectorises.
#[inline(always)]
fn greatest(bounds: &Bounds, lanes: &Range<usize>) -> u32 {
    let (first, count, mut best) = (lanes.start as u32, lanes.len() as u32, 0);
    for (lane, &bound) in (0u32..).zip(bounds) {
        best = best.max(if lane.wrapping_sub(first) < count { bound } else { 0 });
    }
    best
}
