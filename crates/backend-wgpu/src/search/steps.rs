//! The kernels of a search, in order. docs/internals/search.md describes them.

use truenear_core::Metric;
use truenear_device::{Rows, TILE_ROWS};
use wgpu::BindGroup;

use super::visits::{Writer, scan_queries};
use crate::Wgpu;
use crate::context::Capabilities;
use crate::job::script::Script;
use crate::kernels::params::Frame;
use crate::kernels::{Kernel, LOOP_TURNS_MAX, TEAM_THREADS, THREADS, params};
use crate::rows::narrow::projecting;
use crate::rows::spans;

/// A software device spends as long on idle threads as on busy ones, so it gets workgroups this small wherever their
/// loops stay short enough.
const FEW_THREADS: u32 = 16;
/// Workgroups that occupy a large card.
const BUSY_GROUPS: u32 = 2048;

pub(crate) struct Steps<'a> {
    script: &'a mut Script,
    rows: &'a Rows<'a, Wgpu>,
    frame: Frame,
    task: params::Search,
    capabilities: Capabilities,
}

impl<'a> Steps<'a> {
    pub fn new(
        script: &'a mut Script,
        rows: &'a Rows<'a, Wgpu>,
        task: params::Search,
        capabilities: Capabilities,
    ) -> Self {
        Self { script, rows, frame: Frame::from(&rows.field), task, capabilities }
    }

    pub fn may_scan(&self) -> bool {
        self.rows.tiles * TILE_ROWS > self.task.direct_max
    }

    /// The threads of the kernels that take a workgroup for each query.
    fn threads(&self) -> u32 {
        if self.takes_few_threads() { FEW_THREADS } else { THREADS }
    }

    /// From the queries to the scored survivors.
    pub fn start(&mut self, may_list: bool, cells: Option<Writer>) {
        let task = self.task;
        let groups = task.queries.div_ceil(TEAM_THREADS / self.frame.lanes);
        self.script.run(Kernel::Prepare, groups, &self.frame, &task);
        if may_list {
            self.for_each_query(Kernel::List, task.allowed_words.div_ceil(8 * Kernel::List.threads()), 0);
        }
        if self.may_scan() && self.rows.field.metric != Metric::Manhattan {
            if task.axes_width > 0 {
                let (frame, teams) = projecting(&self.frame, task.axes_width);
                self.script.run(Kernel::ProjectQueries, task.queries.div_ceil(teams), &frame, &task);
            }
            if let Some(cells) = &cells {
                let seeding = cells.scan_seeds(self.script, self.rows, &task);
                self.raise_thresholds(&seeding);
            }
            if !cells.is_some_and(|cells| cells.scan_cells(self.script, self.rows, &task)) {
                self.scan(true);
                self.raise_thresholds(&task);
                self.scan(false);
            }
        }
        self.rescore();
    }

    /// To what the sample of this task suggests.
    fn raise_thresholds(&mut self, task: &params::Search) {
        self.script.run(Kernel::Threshold { threads: self.threads() }, task.queries, &self.frame, task);
    }

    pub fn verify(&mut self) {
        self.for_each_query(Kernel::Verify { threads: self.threads() }, 1, 0);
    }

    /// From the verified survivors to the hits.
    pub fn finish(&mut self, may_fall_back: bool, k_max: u32) {
        let (task, threads) = (self.task, self.threads());
        if may_fall_back {
            self.fall_back();
        }
        self.for_each_query(Kernel::TopK { threads }, 1, 0);
        (0..task.merges).for_each(|turn| self.for_each_query(Kernel::Merge, k_max.div_ceil(THREADS), turn));
    }

    fn takes_few_threads(&self) -> bool {
        let params::Search { capacity, slices, .. } = self.task;
        self.capabilities.software_shapes && capacity <= 1 << 16 && capacity / slices <= 1 << 15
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
        let (queries, is_narrow) = (scan_queries(self.task.queries), self.task.axes_width > 0 && !is_sample);
        let kernel = Kernel::Scan { queries, is_narrow, is_by_cells: false };
        let blocks = self.task.queries.div_ceil(queries);
        let turn_rows = TILE_ROWS * if is_sample { self.task.sample_stride } else { 1 };
        for (segment, span) in spans(self.rows) {
            let turns = span.start / turn_rows..span.end.div_ceil(turn_rows);
            let task =
                params::Search { blocks, first_turn: turns.start, is_sample: is_sample.into(), ..self.task };
            let groups = (turns.len() as u32 * blocks).div_ceil(kernel.threads() / 32);
            segment.run_on(self.script, &span, kernel, groups, &task);
        }
    }

    /// More than the loop turns that a team makes for one row.
    fn row_turns(&self) -> u32 {
        2 * (self.frame.chunks.div_ceil(self.frame.lanes) + self.frame.lanes.ilog2()) + 8
    }

    fn rescore(&mut self) {
        let kernel = self.scorer();
        let rounds = self.task.capacity.div_ceil(self.teams());
        let busy = if self.capabilities.software_shapes {
            1
        } else {
            BUSY_GROUPS.div_ceil(self.task.queries).min(512)
        };
        let blocks = rounds.div_ceil(LOOP_TURNS_MAX / self.row_turns()).max(busy).min(rounds);
        let task = params::Search { blocks, ..self.task };
        for (segment, span) in spans(self.rows).filter(|(segment, _)| segment.split.is_none()) {
            segment.run_on(self.script, &span, kernel, blocks * task.queries, &task);
        }
    }

    /// Scores the rows of the task's list, which lie in this source.
    pub fn score_listed(&mut self, (frame, source): (&Frame, &BindGroup)) {
        let blocks = self.task.listed.div_ceil(self.teams());
        let task = params::Search { blocks, queries: 1, ..self.task };
        self.script.run_on(self.scorer(), blocks, (frame, &task), Some(source), None);
    }

    /// These dispatches end at once unless `verify` has sent a query their way. A split segment passes through the
    /// staging buffer.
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
                    split.staging.fill(self.script, &segment.frame, vec![(split.host.clone(), piece)]);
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
