//! Scripts one batch's kernels. docs/search.md describes the steps.

use truenear_core::Metric;
use truenear_device::{Batch, BatchSize, Centre, Input, Plan, Result, Rows, TILE_ROWS, ordered};
use wgpu::BindGroup;

use super::context::Grants;
use super::kernels::{Kernel, TEAM_THREADS, THREADS};
use super::masks::open_words;
use super::params::{self, COUNT_WORDS, Frame, NONE};
use super::script::{Script, Space};
use super::{LOOP_TURNS_MAX, Wgpu, spans};

/// Up to this many hits are ranked by counting, and more by merging.
const COUNTED_HITS_MAX: u32 = 256;
/// A software device spends as long on idle threads as on busy ones, so it gets workgroups this small wherever their
/// loops stay short enough.
const FEW_THREADS: u32 = 16;
/// With more open rows than this, it is quicker to scan for their bounds than to stage them all.
const STAGED_DIRECT_MAX: u32 = 64;
/// Workgroups that occupy a large card.
const BUSY_GROUPS: u32 = 2048;

impl Wgpu {
    /// Takes a batch's own arrays, and says where they are.
    pub(super) fn lay_out(script: &mut Script, size: &BatchSize, plan: &Plan) -> params::Search {
        let (frame, sample, queries) = (Frame::from(&size.field), plan.sample, size.queries as u64);
        // Spare teams of `prepare` and spare queries of a scan get room too.
        let padded = queries.next_multiple_of(u64::from(TEAM_THREADS / frame.lanes).max(8));
        let (chunks, open_words) = (u64::from(frame.chunks), open_words(size.tiles));
        params::Search {
            queries: size.queries as u32,
            open_words,
            outcomes_at: script.take_output(3 * queries),
            hits_at: script.take_output(2 * size.hits as u64),
            values_at: script.take(Space::Quads, padded * 4 * chunks),
            codes_at: script.take(Space::Quads, padded * chunks),
            probes_at: script.take(Space::Quads, padded * 4),
            entries_at: script.take(Space::Quads, queries * u64::from(plan.capacity)),
            slices_at: script.take(Space::Quads, queries * u64::from(plan.fallback_slices)),
            survivors_at: script.take(Space::Counters, queries * u64::from(COUNT_WORDS)),
            sample_at: script.take(Space::Counters, queries * u64::from(sample.groups)),
            capacity: plan.capacity,
            survivors_max: plan.survivors_max,
            direct_max: plan.direct_max,
            slices: plan.fallback_slices,
            merges: if size.k_max > COUNTED_HITS_MAX { size.k_max.next_power_of_two().ilog2() } else { 0 },
            sample_stride: sample.stride,
            sample_groups: sample.groups,
            sample_thinning: sample.thinning,
            samples_rows: (sample.width == TILE_ROWS).into(),
            sample_doubt: sample.doubt,
            unfetched_at: NONE,
            ..Default::default()
        }
    }

    /// Returns the centre's place among the quads.
    pub(super) fn script_centre(
        &mut self,
        script: &mut Script,
        frame: &Frame,
        centre: &Centre,
    ) -> Result<u32> {
        let at = script.take(Space::Quads, 4 * u64::from(frame.chunks));
        self.mirrors.copy(
            &self.heap,
            script,
            &centre.components,
            (Space::Quads, at),
            16 * frame.chunks as usize,
        )?;
        Ok(at)
    }

    /// The parcel starts with the batch's vectors.
    pub(super) fn script_search(
        &mut self,
        script: &mut Script,
        rows: &Rows<Self>,
        batch: &Batch,
    ) -> Result<()> {
        let task = self.script_opening(script, rows, batch)?;
        let mut steps = Steps::new(script, rows, task, self.heap.context.grants);
        steps.prove();
        steps.close(steps.may_sieve(), batch.size.k_max);
        Ok(())
    }

    /// The steps up to the rescoring of the survivors whose vectors are on the device.
    pub(super) fn script_opening(
        &mut self,
        script: &mut Script,
        rows: &Rows<Self>,
        batch: &Batch,
    ) -> Result<params::Search> {
        let (frame, size) = (Frame::from(&rows.field), batch.size);
        let plan = Plan::new(&size, &self.tuning);
        let mut task = Self::lay_out(script, &size, &plan);
        if rows.host_bytes > 0 {
            task.direct_max = task.direct_max.min(STAGED_DIRECT_MAX);
        }
        task.centre_at = self.script_centre(script, &frame, batch.centre)?;
        (task.centre_norm, task.live_count) = (batch.centre.norm as f32, batch.live_count);
        let live_at = script.take(Space::Words, task.open_words.into());
        self.mirrors.copy(
            &self.heap,
            script,
            batch.live,
            (Space::Words, live_at),
            task.open_words as usize,
        )?;
        let masks = self.script_masks(script, rows, &batch.masks)?;
        let bags = batch.bags.ends.len();
        let pooled_at = script.take(Space::Words, bags as u64 * u64::from(frame.dimension));
        self.script_pool(script, rows, &batch.bags, 0..bags, pooled_at);

        // Beyond any score, and small enough for `cut_for`, which squares a distance.
        let merit_max = if rows.field.metric.is_distance() { 1e19 } else { 1e37 };
        let mut hits = 0;
        let asks = batch.queries.iter().map(|ask| {
            let (start, index) = match ask.input {
                Input::Vector(index) => (0, index),
                Input::Bag(index) => (pooled_at, index),
            };
            hits += ask.k;
            params::Ask {
                vector_at: start + index as u32 * frame.dimension,
                is_pooled: matches!(ask.input, Input::Bag(_)).into(),
                open_at: ask.mask.map_or(live_at, |mask| masks.open_at(mask)),
                open_count_at: ask.mask.map_or(NONE, |mask| masks.open_count_at(mask)),
                k: ask.k,
                sample_rank: plan.sample.rank(ask.k),
                floor: ask.floor.clamp(-merit_max, merit_max),
                // Adding zero turns negative zero into zero.
                least: ordered(ask.floor + 0.0),
                first_hit: hits - ask.k,
            }
        });
        task.asks_at = script.put(&asks.collect::<Vec<_>>());
        let may_list = size.masks > 0 || batch.live_count <= task.direct_max;
        Steps::new(script, rows, task, self.heap.context.grants).open(may_list);
        Ok(task)
    }
}

pub(super) struct Steps<'a> {
    script: &'a mut Script,
    rows: &'a Rows<'a, Wgpu>,
    frame: Frame,
    task: params::Search,
    grants: Grants,
}

impl<'a> Steps<'a> {
    pub fn new(
        script: &'a mut Script,
        rows: &'a Rows<'a, Wgpu>,
        task: params::Search,
        grants: Grants,
    ) -> Self {
        Self { script, rows, frame: Frame::from(&rows.field), task, grants }
    }

    fn may_sieve(&self) -> bool {
        self.rows.tiles * TILE_ROWS > self.task.direct_max
    }

    /// The threads of the kernels that take a workgroup for each query.
    fn threads(&self) -> u32 {
        if self.takes_few_threads() { FEW_THREADS } else { THREADS }
    }

    fn open(&mut self, may_list: bool) {
        let (task, threads) = (self.task, self.threads());
        self.script.run(
            Kernel::Prepare,
            task.queries.div_ceil(TEAM_THREADS / self.frame.lanes),
            &self.frame,
            &task,
        );
        if may_list {
            self.for_each_query(Kernel::List, task.open_words.div_ceil(8 * Kernel::List.threads()), 0);
        }
        if self.may_sieve() && self.rows.field.metric != Metric::Manhattan {
            self.scan(true);
            self.for_each_query(Kernel::Guess { threads }, 1, 0);
            self.scan(false);
        }
        self.rescore();
    }

    pub fn prove(&mut self) {
        self.for_each_query(Kernel::Prove { threads: self.threads() }, 1, 0);
    }

    pub fn close(&mut self, may_fall_back: bool, k_max: u32) {
        let (task, threads) = (self.task, self.threads());
        if may_fall_back {
            self.fall_back();
        }
        self.for_each_query(Kernel::Choose { threads }, 1, 0);
        (0..task.merges).for_each(|turn| self.for_each_query(Kernel::Merge, k_max.div_ceil(THREADS), turn));
    }

    fn takes_few_threads(&self) -> bool {
        let params::Search { capacity, slices, .. } = self.task;
        self.grants.software_shapes && capacity <= 1 << 16 && capacity / slices <= 1 << 15
    }

    fn scorer(&self) -> Kernel {
        let threads = if self.takes_few_threads() { FEW_THREADS.max(self.frame.lanes) } else { TEAM_THREADS };
        Kernel::Score { threads }
    }

    /// Rows that a workgroup scores at once.
    fn teams(&self) -> u32 {
        self.scorer().threads() / self.frame.lanes
    }

    fn for_each_query(&mut self, kernel: Kernel, blocks: u32, first_turn: u32) {
        let task = params::Search { blocks, first_turn, ..self.task };
        self.script.run(kernel, blocks * task.queries, &self.frame, &task);
    }

    fn scan(&mut self, is_sample: bool) {
        let queries = match self.task.queries {
            1 => 1,
            2..=4 => 4,
            _ => 8,
        };
        let (kernel, blocks) = (Kernel::Scan { queries }, self.task.queries.div_ceil(queries));
        let turn_rows = TILE_ROWS * if is_sample { self.task.sample_stride } else { 1 };
        for (segment, span) in spans(self.rows) {
            let turns = span.start / turn_rows..span.end.div_ceil(turn_rows);
            let task =
                params::Search { blocks, first_turn: turns.start, is_sample: is_sample.into(), ..self.task };
            let groups = (turns.len() as u32 * blocks).div_ceil(kernel.threads() / 32);
            segment.read(self.script, &span, kernel, groups, &task);
        }
    }

    /// More than the loop turns that a team makes for one row.
    fn row_turns(&self) -> u32 {
        2 * (self.frame.chunks.div_ceil(self.frame.lanes) + self.frame.lanes.ilog2()) + 8
    }

    fn rescore(&mut self) {
        let kernel = self.scorer();
        let handfuls = self.task.capacity.div_ceil(self.teams());
        let busy =
            if self.grants.software_shapes { 1 } else { BUSY_GROUPS.div_ceil(self.task.queries).min(512) };
        let blocks = handfuls.div_ceil(LOOP_TURNS_MAX / self.row_turns()).max(busy).min(handfuls);
        let task = params::Search { blocks, ..self.task };
        for (segment, span) in spans(self.rows).filter(|(segment, _)| segment.split.is_none()) {
            segment.read(self.script, &span, kernel, blocks * task.queries, &task);
        }
    }

    /// Scores the rows of the task's list, which lie in this source.
    pub fn score_listed(&mut self, (frame, source): (&Frame, &BindGroup)) {
        let blocks = self.task.listed.div_ceil(self.teams());
        let task = params::Search { blocks, queries: 1, ..self.task };
        self.script.run_on(self.scorer(), blocks, (frame, &task), Some(source), None);
    }

    /// These dispatches end at once unless `prove` has sent a query their way. A split segment passes through the stage.
    fn fall_back(&mut self) {
        for (segment, span) in spans(self.rows) {
            let Some(split) = &segment.split else {
                let frame = Frame { first_row: span.start, rows: span.len() as u32, ..segment.frame };
                self.score_all(&frame, segment.group());
                continue;
            };
            for piece in split.pieces(&segment.frame, 0..span.len() as u32) {
                let first_row = span.start + piece.start;
                let (frame, source) =
                    split.stage.fill(self.script, &segment.frame, vec![(split.host.clone(), piece)]);
                self.score_all(&Frame { first_row, ..frame }, source);
            }
        }
    }

    fn score_all(&mut self, frame: &Frame, source: &BindGroup) {
        // Pruning a slice takes some hundreds of turns a tile, and the rest of the allowance once.
        let (kernel, tile_turns) = (self.scorer(), TILE_ROWS / self.teams() * self.row_turns() + 800);
        let stretch = self.task.slices * (LOOP_TURNS_MAX / 2 / tile_turns);
        let end = (frame.first_row + frame.rows).div_ceil(TILE_ROWS);
        for first_turn in (frame.first_row / TILE_ROWS..end).step_by(stretch as usize) {
            let (blocks, end_turn) = (self.task.slices, end.min(first_turn + stretch));
            let task = params::Search { blocks, first_turn, end_turn, is_fallback: 1, ..self.task };
            let groups = blocks.min(end_turn - first_turn) * task.queries;
            self.script.run_on(kernel, groups, (frame, &task), Some(source), None);
        }
    }
}
