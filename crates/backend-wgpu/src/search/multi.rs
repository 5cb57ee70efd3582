//! A batch of multivector searches. The host reads each point's bound, and has every pair of the likely points scored.
//! docs/internals/multivectors.md has the method.
//!
//! The worker waits between the steps, since they all use the workspace that the first one filled.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use bytemuck::cast_slice;
use truenear_core::{Label, Metric};
use truenear_device::{
    Batch, BatchSize, Hit, Outcome, Points, Result, Rows, Shortlist, score_bound, signed_score_of_sum,
    unordered,
};

use super::masks::allowed_words;
use super::staged::QueryState;
use super::take_queries;
use crate::Wgpu;
use crate::job::script::{Script, Space};
use crate::job::slot::{Completion, JobSlot};
use crate::kernels::params::{Frame, NONE};
use crate::kernels::{Kernel, LOOP_TURNS_MAX, TEAM_THREADS, params};
use crate::rows::spans;

/// A workgroup of the scan takes this many rows by as many vectors at a time.
const SCAN_SIDE: u32 = 32;
/// The most that one workgroup scores, which keeps its loops short enough.
const PIECE_ROWS: u32 = 128;
const PIECE_VECTORS: u32 = 8;
/// A piece's results are the best score of each vector, and then the point's label.
const RESULT_WORDS: u32 = PIECE_VECTORS + 1;
/// The pieces that are scored between two waits.
const PIECES_MAX: usize = 16_384;

/// Some rows of a point, and some vectors of the query that is number `query` of the batch.
struct Piece {
    query: usize,
    point: u32,
    rows: Range<u32>,
    vectors: Range<u32>,
    /// Whether no more of this point follow for this query.
    is_last: bool,
}

/// Takes a batch's own arrays. The task's queries are the vectors.
pub(super) fn lay_out(script: &mut Script, size: &BatchSize) -> params::Search {
    let points = u64::from(size.points);
    script.take(Space::Counters, PIECES_MAX as u64 * u64::from(RESULT_WORDS));
    params::Search {
        allowed_words: allowed_words(size.tiles),
        blocks: size.queries as u32,
        ranges: size.points,
        ranges_at: script.take(Space::Words, 2 * points),
        entries_at: script.take(Space::Words, size.queries as u64 * points),
        list_at: script.take(Space::Words, (PIECES_MAX * size_of::<params::MultiPiece>() / 4) as u64),
        ..take_queries(script, &Frame::from(&size.field), size.vectors)
    }
}

impl Wgpu {
    pub(crate) fn search_multi(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<Completion> {
        let (started, mut task) = (Instant::now(), params::Search::default());
        let scanning = |backend: &mut Self, script: &mut Script| {
            backend.script_bounds(script, rows, batch, points).map(|own| task = own)
        };
        self.run(scanning, |heap, workspace, script| workspace.submit(heap, script))?;
        let states = self.read_states(&task)?;
        let bounds = u64::from(task.blocks) * u64::from(task.ranges);
        let bounds =
            self.heap.read(&[(self.workspace.space(Space::Words), task.entries_at.into(), bounds)])?;

        let (mut routes, mut shortlists) = (Vec::new(), Vec::new());
        for (query, spec) in batch.queries.iter().enumerate() {
            let own = &states[spec.vector_range()];
            let route = Outcome::route_of_multi(own.iter().map(|state| state.route));
            let shift: f64 = own.iter().map(QueryState::shift).sum();
            let each = bounds[query * points.count as usize..].iter().zip(0..points.count);
            let allowed = each.filter(|&(&bound, _)| bound != 0 && route == Outcome::SCANNED);
            let score_bound = |bound| score_bound(rows.field.metric, f64::from(unordered(bound)) + shift);
            shortlists.push(Shortlist::new(
                spec,
                allowed.map(|(&bound, point)| (score_bound(bound), point)).collect(),
            ));
            routes.push(route);
        }
        let mut scoring =
            Scoring { rows, batch, states: &states, shortlists, bests: Vec::new(), labels: HashMap::new() };
        let staged_rows =
            rows.segments.iter().find_map(|(it, _)| Some(it.split.as_ref()?.staging.rows_max(&it.frame)));
        let piece_rows = PIECE_ROWS.min(staged_rows.unwrap_or(u32::MAX));
        for _ in 0..Shortlist::ROUNDS {
            let mut due = Vec::new();
            for (query, shortlist) in scoring.shortlists.iter_mut().enumerate() {
                due.extend(shortlist.next_round().into_iter().map(|point| (point, query)));
            }
            due.sort_unstable();
            let of_point = |(point, query)| pieces(batch, (query, point), points.rows_of(point), piece_rows);
            let mut left = due.into_iter().flat_map(of_point).peekable();
            while left.peek().is_some() {
                let pieces: Vec<_> = left.by_ref().take(PIECES_MAX).collect();
                let results = self.score_pieces(rows, &task, &pieces)?;
                pieces
                    .iter()
                    .zip(results.chunks(RESULT_WORDS as usize))
                    .for_each(|(piece, own)| scoring.take(piece, own));
            }
        }

        let output = scoring.into_output(routes);
        (slot.queries, slot.spent) = (batch.queries.len(), started.elapsed());
        self.launch(slot, |_, script| {
            script.take_output(2 * batch.queries.len() as u64);
            let at = script.take_output(output.len() as u64);
            script.put_at(&output, Space::Words.at(at));
            Ok(())
        })
    }

    /// Codes the vectors, and bounds each point for each query.
    fn script_bounds(
        &mut self,
        script: &mut Script,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<params::Search> {
        script.arguments = bytemuck::cast_vec(batch.values());
        let (frame, mut task) = (Frame::from(&rows.field), lay_out(script, &batch.size));
        (task.centre_at, task.centre_norm) =
            (self.script_centre(script, &frame, batch.centre)?, batch.centre.norm as f32);
        let (live_at, masks) = self.script_allowed(script, rows, batch)?;
        let ranges_at = Space::Words.at(task.ranges_at);
        self.mirrors.copy(&self.heap, script, &points.ranges, ranges_at, 2 * points.count as usize)?;
        let of_vector = |at| params::QuerySpec {
            vector_at: at * frame.dimension,
            allowed_count_at: NONE,
            ..Default::default()
        };
        task.specs_at = script.put(&(0..task.queries).map(of_vector).collect::<Vec<_>>());
        let queries = batch.queries.iter().map(|spec| params::MultiQuery {
            first_vector: spec.vector_range().start as u32,
            end_vector: spec.vector_range().end as u32,
            allowed_at: spec.mask.map_or(live_at, |mask| masks.allowed_at(mask)),
        });
        task.readers_at = script.put(&queries.collect::<Vec<_>>());
        script.run(Kernel::Prepare, task.queries.div_ceil(TEAM_THREADS / frame.lanes), &frame, &task);

        let loop_turns =
            (rows.field.vectors_max() as u32).div_ceil(SCAN_SIDE) * (frame.chunks + 2) + 2 * SCAN_SIDE;
        let step = LOOP_TURNS_MAX / loop_turns * SCAN_SIDE;
        let longest = batch.queries.iter().map(|spec| spec.vectors).max().unwrap_or(0);
        for (segment, span) in spans(rows) {
            let own = points.before(span.start)..points.before(span.end);
            for first_turn in (0..longest).step_by(step as usize) {
                let task = params::Search {
                    first_reader: own.start,
                    first_turn,
                    end_turn: first_turn + step,
                    ..task
                };
                segment.run_on(script, &span, Kernel::ScanPoints, own.len() as u32 * task.blocks, &task);
            }
        }
        Ok(task)
    }

    /// Waits for the results of pieces whose rows ascend.
    fn score_pieces(
        &mut self,
        rows: &Rows<Self>,
        task: &params::Search,
        pieces: &[Piece],
    ) -> Result<Vec<u32>> {
        let (mut script, mut list) = (Script::default(), Vec::new());
        let result_words = pieces.len() as u64 * u64::from(RESULT_WORDS);
        script.take(Space::Counters, result_words);
        let mut run = |script: &mut Script, (frame, source): (&Frame, _), own: &[Piece], places: Vec<u32>| {
            let task = params::Search { list_at: task.list_at + size_of_val(&list[..]) as u32 / 4, ..*task };
            script.run_on(Kernel::ScorePoints, own.len() as u32, (frame, &task), Some(source), None);
            for (piece, first_place) in own.iter().zip(places) {
                list.push(params::MultiPiece {
                    first_place,
                    rows: piece.rows.len() as u32,
                    first_vector: piece.vectors.start,
                    vectors: piece.vectors.len() as u32,
                    results_at: list.len() as u32 * RESULT_WORDS,
                });
            }
        };
        let place = |piece: &Piece| rows.locate(piece.rows.start).1 as u32;
        for mut near in pieces.chunk_by(|a, b| a.rows.start >> rows.shift == b.rows.start >> rows.shift) {
            let (segment, _) = rows.locate(near[0].rows.start);
            let Some(split) = &segment.split else {
                run(&mut script, (&segment.frame, segment.group()), near, near.iter().map(place).collect());
                continue;
            };
            while !near.is_empty() {
                let (mut runs, mut places, mut staged) = (Vec::new(), Vec::new(), 0);
                for same in near.chunk_by(|a, b| a.rows == b.rows) {
                    let (first, count) = (place(&same[0]), same[0].rows.len() as u32);
                    if staged + count > split.staging.rows_max(&segment.frame) {
                        break;
                    }
                    runs.push((split.host.clone(), first..first + count));
                    places.resize(places.len() + same.len(), staged);
                    staged += count;
                }
                let (frame, source) = split.staging.fill(&mut script, &segment.frame, runs);
                let own = near.split_off(..places.len()).unwrap_or_default();
                run(&mut script, (&frame, source), own, places);
            }
        }
        script.write_first(self.workspace.space(Space::Words), task.list_at, cast_slice(&list).to_vec());
        self.workspace.submit(&mut self.heap, script)?;
        self.heap.read(&[(self.workspace.space(Space::Counters), 0, result_words)])
    }
}

fn pieces(
    batch: &Batch,
    (query, point): (usize, u32),
    rows: Range<u32>,
    piece_rows: u32,
) -> impl Iterator<Item = Piece> + use<> {
    let cut = |Range { start, end }: Range<u32>, step: u32| {
        (start..end).step_by(step as usize).map(move |first| first..end.min(first + step))
    };
    let (Range { start, end }, rows_end) = (batch.queries[query].vector_range(), rows.end);
    cut(rows, piece_rows).flat_map(move |rows| {
        cut(start as u32..end as u32, PIECE_VECTORS).map(move |vectors| {
            let is_last = rows.end == rows_end && vectors.end == end as u32;
            Piece { query, point, rows: rows.clone(), vectors, is_last }
        })
    })
}

/// Puts the results of pieces together.
struct Scoring<'a> {
    rows: &'a Rows<'a, Wgpu>,
    batch: &'a Batch<'a>,
    states: &'a [QueryState],
    shortlists: Vec<Shortlist>,
    /// For the point in hand, the best ordered signed score so far of each vector.
    bests: Vec<u32>,
    labels: HashMap<u32, Label>,
}

impl Scoring<'_> {
    fn take(&mut self, piece: &Piece, results: &[u32]) {
        let (metric, vectors) = (self.rows.field.metric, self.batch.queries[piece.query].vector_range());
        self.bests.resize(vectors.len(), 0);
        for (vector, &result) in piece.vectors.clone().zip(results) {
            let best = &mut self.bests[vector as usize - vectors.start];
            *best = result.max(*best);
        }
        if piece.is_last {
            let similarity = |(best, state): (u32, &QueryState)| match f64::from(unordered(best)) {
                _ if state.route == Outcome::ZERO => 0.0,
                signed_score if metric == Metric::L2 => -signed_score * signed_score,
                signed_score => signed_score,
            };
            let sum = self.bests.drain(..).zip(&self.states[vectors]).map(similarity).sum();
            self.shortlists[piece.query].record(piece.point, signed_score_of_sum(metric, sum));
            self.labels.insert(piece.point, results[PIECE_VECTORS as usize]);
        }
    }

    /// The words of the outcomes, and then those of the hits.
    fn into_output(mut self, routes: Vec<u32>) -> Vec<u32> {
        let hit = |signed_score, point| Hit::new(self.rows.field.metric, self.labels[&point], signed_score);
        let mut hits = Vec::new();
        let each = self.shortlists.iter_mut().zip(routes);
        let outcomes: Vec<_> = each.map(|(it, route)| it.finish(route, &mut hits, hit)).collect();
        [cast_slice(&outcomes), cast_slice(&hits)].concat()
    }
}
