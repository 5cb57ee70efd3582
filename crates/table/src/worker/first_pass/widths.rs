//! Chooses the width of a first pass, for one kind of batch, from the rows that earlier passes could not rule out.
//!
//! Every cost is a share of the time of a plain scan, and is estimated from counts, never from a clock.

use truenear_device::{Axes, BatchSize, PassCosts, PassCounts, TILE_ROWS, code_bytes};

/// A tile takes this many times as long when it is scanned again for one query.
const REPEATING: f32 = 3.0;
/// A first pass that saves less than this is not worth its risk.
const COST_MAX: f32 = 0.95;

/// A width is judged after this many batches and queries, or as soon as it has cost as much as their plain scans.
const WINDOW_BATCHES: f32 = 4.0;
const WINDOW_QUERIES: f32 = 32.0;
/// After this many windows, what other widths cost is forgotten, since queries change.
const MEMORY_WINDOWS: u32 = 64;
/// Batches without a first pass after no width has paid. Each failure in a row makes the wait four times as long.
const WAIT_MIN: u32 = 256;
const WAIT_MAX: u32 = 1 << 16;

/// The size of one batch's scan.
#[derive(Debug, Clone, Copy)]
pub(super) struct Load {
    rows: f32,
    queries: f32,
    code_bytes: f32,
    costs: PassCosts,
}

impl Load {
    pub fn new(size: &BatchSize, costs: PassCosts) -> Self {
        let rows = (size.tiles as f32 * costs.read_share).ceil() * TILE_ROWS as f32;
        Self { rows, queries: size.queries as f32, code_bytes: code_bytes(&size.field) as f32, costs }
    }

    fn scan_bytes(&self, width: f32) -> f32 {
        self.rows * self.costs.row_bytes(width, self.queries)
    }

    fn plain_bytes(&self) -> f32 {
        self.scan_bytes(self.code_bytes) * self.costs.plain_share
    }

    /// What a first pass costs if it rules out every row.
    fn least_cost(&self, width: u32) -> f32 {
        (self.scan_bytes(width as f32) + self.costs.launch_bytes) / self.plain_bytes()
    }

    fn survivor_cost(&self, width: u32, counts: PassCounts) -> f32 {
        // Where most rows survive, their codes are no longer scattered.
        let codes_read =
            (self.costs.scattering * counts.full_codes as f32).min(self.rows * (self.queries / 4.0).ceil());
        let repeated = REPEATING * counts.repeated_tiles as f32 * (TILE_ROWS * (width + 16)) as f32;
        let bytes =
            self.costs.candidate_bytes * counts.candidates as f32 + codes_read * self.code_bytes + repeated;
        bytes / self.plain_bytes() + f32::from(counts.abandoned > 0)
    }
}

#[derive(Debug)]
pub(super) struct Widths {
    /// Each width, with what its survivors cost when it was last tried.
    tried: Vec<(u32, Option<f32>)>,
    current: usize,
    /// The batches of the current window, and the sum of what their survivors cost.
    batches: f32,
    survivor_costs: f32,
    windows: u32,
    wait: u32,
    next_wait: u32,
}

impl Widths {
    /// A scan by levels widens itself for each row, so it starts narrow. Any other starts where it is safest.
    pub fn new(stored_width: u32, load: &Load) -> Self {
        let tried: Vec<_> =
            Axes::widths_from(load.costs.least_width, stored_width).map(|width| (width, None)).collect();
        let pays = |&(width, _): &(u32, _)| !load.costs.is_by_levels && load.least_cost(width) < COST_MAX;
        let current = tried.iter().rposition(pays).unwrap_or(0);
        Self { tried, current, batches: 0.0, survivor_costs: 0.0, windows: 0, wait: 0, next_wait: WAIT_MIN }
    }

    /// The width for the next batch, or `None` for a plain scan.
    pub fn next(&mut self, load: &Load) -> Option<u32> {
        let may_pay = self.wait == 0 && load.least_cost(self.tried[0].0) < COST_MAX;
        self.wait = self.wait.saturating_sub(1);
        may_pay.then_some(self.tried[self.current].0)
    }

    pub fn learn(&mut self, width: u32, load: &Load, counts: PassCounts) {
        if width != self.tried[self.current].0 || self.wait > 0 {
            return;
        }
        self.batches += 1.0;
        self.survivor_costs += load.survivor_cost(width, counts);
        let window = WINDOW_BATCHES.max(WINDOW_QUERIES / load.queries);
        if self.batches >= window || self.survivor_costs + self.batches * load.least_cost(width) >= window {
            let cost = std::mem::take(&mut self.survivor_costs) / std::mem::take(&mut self.batches);
            self.end_window(cost, load);
        }
    }

    /// Takes the width that is cheapest, as far as is known. An untried one is taken at its best: a wider one may keep
    /// no survivors, and each narrower one has at least four times as many.
    fn end_window(&mut self, survivor_cost: f32, load: &Load) {
        self.windows += 1;
        if self.windows.is_multiple_of(MEMORY_WINDOWS) {
            self.forget();
            self.next_wait = WAIT_MIN;
        }
        self.tried[self.current].1 = Some(survivor_cost);
        let cost = |at: usize| {
            let (width, known) = self.tried[at];
            let hoped =
                if at > self.current { 0.0 } else { survivor_cost * (1 << (2 * (self.current - at))) as f32 };
            let known = known.map(|known| if at < self.current { known.max(survivor_cost) } else { known });
            load.least_cost(width) + known.unwrap_or(hoped)
        };
        // It narrows a level at a time, since survivors can grow very quickly.
        let choices = (self.current.saturating_sub(1)..self.tried.len()).map(|at| (at, cost(at)));
        match choices.filter(|&(_, cost)| cost < COST_MAX).min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((at, _)) => self.current = at,
            None => {
                (self.wait, self.next_wait) = (self.next_wait, (4 * self.next_wait).min(WAIT_MAX));
                self.forget();
            }
        }
    }

    fn forget(&mut self) {
        self.tried.iter_mut().for_each(|(_, cost)| *cost = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: PassCosts = PassCosts {
        is_by_levels: false,
        balanced_queries: 270.0,
        epilogue_bytes: 185.0,
        launch_bytes: 150e6,
        candidate_bytes: 96.0,
        scattering: 4.0,
        plain_share: 1.0,
        read_share: 1.0,
        least_width: 128,
    };
    const LOAD: Load = Load { rows: 8e6, queries: 64.0, code_bytes: 768.0, costs: COSTS };

    /// The widths that batches take when each query reads so many full codes, with the length of each run.
    fn runs(
        widths: &mut Widths,
        batches: usize,
        survivors: impl Fn(u32) -> u32,
    ) -> Vec<(Option<u32>, usize)> {
        let mut run = |_| {
            let width = widths.next(&LOAD)?;
            widths.learn(
                width,
                &LOAD,
                PassCounts { full_codes: 64 * survivors(width), ..Default::default() },
            );
            Some(width)
        };
        let taken: Vec<_> = (0..batches).map(&mut run).collect();
        taken.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect()
    }

    #[test]
    fn the_width_follows_the_survivors() {
        let widths = &mut Widths::new(384, &LOAD);
        let near = |width: u32| 6000u32 >> (3 * (width - 128) / 64);
        let settling = [384, 320, 256, 192, 128].map(|width| (Some(width), 4));
        assert_eq!(runs(widths, 100, near), [&settling[..], &[(Some(192), 80)]].concat());
        assert_eq!(
            runs(widths, 100, |width| 30 * near(width)),
            [(Some(192), 4), (Some(256), 4), (Some(320), 4), (Some(256), 88)]
        );
        assert_eq!(runs(widths, 1000, |_| 20).last().unwrap().0, Some(128));
    }

    #[test]
    fn a_pass_that_rules_out_too_little_is_tried_ever_more_seldom() {
        let widths = &mut Widths::new(384, &LOAD);
        let trial = (Some(384), 1);
        assert_eq!(
            runs(widths, 2000, |_| 1 << 20),
            [trial, (None, 256), trial, (None, 1024), trial, (None, 717)]
        );
        assert_eq!(runs(widths, 4000, |_| 20).last().unwrap().0, Some(128));
    }

    #[test]
    fn a_short_scan_takes_no_first_pass() {
        let load = Load { rows: 1e5, ..LOAD };
        assert_eq!(Widths::new(384, &load).next(&load), None);
    }
}
