//! A search over split segments. The host reads the survivors' bounds, and stages only the vectors that may be in the
//! top k: the best bounds first, and then those that still reach the k-th exact score.
//!
//! The worker waits between the steps, since they all use the workspace that the first one filled.

use std::time::Instant;

use bytemuck::{Pod, Zeroable, cast_slice};
use truenear_device::{Batch, Outcome, Result, Rows, first_round, ordered, unordered};

use super::cells::CellPlan;
use super::steps::Steps;
use crate::Wgpu;
use crate::job::script::{Script, Space, ordinal_words};
use crate::job::slot::{Completion, JobSlot};
use crate::kernels::params;
use crate::kernels::params::{COUNT_WORDS, Frame};

/// Rows that one list for the scoring kernel has room for.
const LISTED_ROWS_MAX: usize = 8192;
/// As in `kernels/wgsl/search/score.wgsl`.
const LISTED_WORDS: usize = 6;

/// What is known about one query, as `kernels/wgsl/search/scratch.wgsl` lays it out.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct QueryState {
    _terms: [f32; 4],
    /// The one in use, and the one that its floor alone gives.
    pub thresholds: [f32; 2],
    offset: f32,
    slack: f32,
    pub route: u32,
    _rest: [u32; 7],
}

/// Once it is scored, only its first word keeps this meaning.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// Zero until it is scored.
    signed_score: u32,
    inverted_row: u32,
    _unused: u32,
    /// Zero for a row that was listed rather than scanned.
    bound: u32,
}

/// One query's survivors in split segments that have not been fetched: their ordered bounds, entries and rows.
type Unfetched = Vec<(u32, u32, u32)>;

impl QueryState {
    /// What its bounds leave out, at the most.
    pub fn shift(&self) -> f64 {
        f64::from(self.offset) + f64::from(self.slack)
    }

    /// The least ordered bound of a row that could still join the best `k` of these entries. It is `threshold_for` in
    /// `kernels/wgsl/rows/bound.wgsl`, with no rounding of its own.
    fn threshold(&self, entries: &[Entry], k: usize, is_distance: bool) -> u32 {
        let mut signed_scores: Vec<u32> = entries
            .iter()
            .map(|entry| entry.signed_score)
            .filter(|&signed_score| signed_score != 0)
            .collect();
        let Some(rank) = signed_scores.len().checked_sub(k).filter(|_| k > 0) else { return 0 };
        let signed_score = f64::from(unordered(*signed_scores.select_nth_unstable(rank).1));
        let score = if is_distance { 0.5 * signed_score * signed_score.abs() } else { signed_score };
        let threshold = ((score - self.shift()) as f32).next_down();
        if threshold.is_finite() { ordered(threshold) } else { 0 }
    }
}

impl Wgpu {
    pub(crate) fn search_staged(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        vectors: Vec<u32>,
        cells: Option<&CellPlan>,
    ) -> Result<Completion> {
        let (started, capabilities) = (Instant::now(), self.heap.context.capabilities);
        let (mut task, mut finishing) = (params::Search::default(), Script::default());
        let scanning = |backend: &mut Self, script: &mut Script| {
            script.arguments = vectors;
            task = backend.script_scan(script, rows, batch, cells)?;
            task.list_at = script.take(Space::Words, (LISTED_ROWS_MAX * LISTED_WORDS) as u64);
            task.unfetched_at = script.take(Space::Words, task.queries.into());
            finishing.output_words = script.output_words;
            Ok(())
        };
        self.run(scanning, |heap, workspace, script| workspace.submit(heap, script))?;

        let states = self.read_states(&task)?;
        let counts = self.read_survivor_counts(&task, &states)?;
        let mut unfetched = vec![Unfetched::new(); states.len()];
        for is_first in [true, false] {
            let (words, mut chosen) = (self.read_entries(&task, &counts)?, Vec::new());
            let mut rest: &[Entry] = cast_slice(&words);
            for (query, (state, left)) in states.iter().zip(&mut unfetched).enumerate() {
                let (entries, k) =
                    (rest.split_off(..counts[query]).unwrap_or_default(), batch.queries[query].k as usize);
                if is_first {
                    *left = survivors_on_host(rows, entries);
                }
                let threshold = state.threshold(entries, k, rows.field.metric.is_distance());
                let reaching = left.len() - left.partition_point(|&(bound, ..)| bound < threshold);
                let count = if is_first { reaching.min(first_round(k)) } else { reaching };
                chosen.extend(
                    left.drain(left.len() - count..).map(|(_, entry, row)| [row, query as u32, entry]),
                );
            }
            slot.rescored.get_mut().extend(chosen.iter().map(|&[row, ..]| row));
            self.score_listed(rows, &task, chosen)?;
            if unfetched.iter().all(Vec::is_empty) {
                break;
            }
        }

        let mut verifying = Script::default();
        let counts = unfetched.iter().map(|left| left.len() as u32).collect();
        verifying.write(self.workspace.space(Space::Words), task.unfetched_at, counts);
        Steps::new(&mut verifying, rows, task, capabilities).verify();
        self.workspace.submit(&mut self.heap, verifying)?;
        let falls_back = self.read_states(&task)?.iter().any(|state| state.route == Outcome::FALLBACK);
        Steps::new(&mut finishing, rows, task, capabilities).finish(falls_back, batch.size.k_max);
        slot.spent += started.elapsed();
        slot.launch(&mut self.heap, &self.workspace, finishing)
    }

    pub(super) fn read_states(&mut self, task: &params::Search) -> Result<Vec<QueryState>> {
        let words = u64::from(task.queries) * size_of::<QueryState>() as u64 / 4;
        let part = (self.workspace.space(Space::Quads), 4 * u64::from(task.queries_at), words);
        Ok(cast_slice(&self.heap.read(&[part])?).to_vec())
    }

    /// None for a query that is at fault or has overflowed.
    fn read_survivor_counts(&mut self, task: &params::Search, states: &[QueryState]) -> Result<Vec<usize>> {
        let words = u64::from(task.queries * COUNT_WORDS);
        let part = (self.workspace.space(Space::Counters), task.survivors_at.into(), words);
        let counts = self.heap.read(&[part])?.into_iter().step_by(COUNT_WORDS as usize);
        let count = |(count, state): (u32, &QueryState)| match state.route {
            Outcome::SCANNED if count <= task.survivors_max => count as usize,
            Outcome::DIRECT => count as usize,
            _ => 0,
        };
        Ok(counts.zip(states).map(count).collect())
    }

    fn read_entries(&mut self, task: &params::Search, counts: &[usize]) -> Result<Vec<u32>> {
        let quads = self.workspace.space(Space::Quads);
        let part = |(&count, query): (&usize, u32)| {
            (quads, 4 * u64::from(task.entries_at + query * task.capacity), 4 * count as u64)
        };
        self.heap.read(&counts.iter().zip(0..).map(part).collect::<Vec<_>>())
    }

    /// Completes entries, each given as its row, its query and its place among that query's.
    fn score_listed(
        &mut self,
        rows: &Rows<Self>,
        task: &params::Search,
        mut chosen: Vec<[u32; 3]>,
    ) -> Result<()> {
        chosen.sort_unstable();
        let (frame, capabilities) = (Frame::from(&rows.field), self.heap.context.capabilities);
        for chosen in chosen.chunks(LISTED_ROWS_MAX) {
            let locate = |&[row, query, entry]: &[u32; 3]| {
                let (segment, place) = rows.locate(row);
                let split = segment.split.as_ref()?;
                Some((split, place as u32, (query, entry, split.host.tag(place as u32))))
            };
            let (mut script, mut list) = (Script::default(), Vec::new());
            let located: Vec<_> = chosen.iter().filter_map(locate).collect();
            self.tiers.fetch(&mut script, &frame, &located, |script, source, places| {
                let task = params::Search {
                    list_at: task.list_at + list.len() as u32,
                    listed: places.len() as u32,
                    ..*task
                };
                for &(place, (query, entry, tag)) in places {
                    list.extend([query, entry, place, tag.label].into_iter().chain(ordinal_words(&tag)));
                }
                Steps::new(script, rows, task, capabilities).score_listed(source);
            });
            script.write_first(self.workspace.space(Space::Words), task.list_at, list);
            self.workspace.submit(&mut self.heap, script)?;
        }
        Ok(())
    }
}

/// Ascending.
fn survivors_on_host(rows: &Rows<Wgpu>, entries: &[Entry]) -> Unfetched {
    let bounded = |(entry, at): (&Entry, u32)| {
        (if entry.bound == 0 { u32::MAX } else { entry.bound }, at, !entry.inverted_row)
    };
    let mut left: Unfetched =
        entries.iter().zip(0..).filter(|(entry, _)| entry.signed_score == 0).map(bounded).collect();
    left.retain(|&(.., row)| rows.locate(row).0.split.is_some());
    left.sort_unstable();
    left
}
