//! Decides when a table's axes are trained, replaced or dropped. Any axes are correct, and good ones are fast.

mod sample;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use truenear_core::Metric;
use truenear_device::{Axes, Bags, LEVEL_BYTES, NARROW_BYTES_MAX, Result, code_bytes, require};

use self::sample::Sample;
use super::{Table, TableView};
use crate::queue::{Command, TableState, TrainedAxes};

/// With fewer bytes of codes, a scan is too short for a first pass to save anything.
const CODE_BYTES_MIN: usize = 64 << 20;
/// Shorter codes leave too little to skip, and longer ones take too long to train on.
const ROW_BYTES_MIN: usize = 256;
const ROW_BYTES_MAX: usize = 4096;
const SMALL_ROWS_MAX: usize = 2_000_000;
const SAMPLE_ROWS: usize = 8192;
/// Axes are trained again once they leave out this much more of the rows than they did when they were new.
const DRIFT_MAX: f32 = 1.1;

impl Table {
    /// Replaces the axes with these rows, as [`Axes::new`] takes them, until the table next trains its own. No choice
    /// of rows changes a result.
    pub fn set_axes(&mut self, width: u32, rows: &[f32]) -> Result<()> {
        let field = self.shared.field;
        require(width as usize <= code_bytes(&field), "the axes are wider than a code")?;
        let axes = Arc::new(Axes::new(width, field.dimension as usize, rows));
        *self.shared.axes.current.lock() = Some(TrainedAxes { axes, rows: rows.into(), tail_share: 0.0 });
        Ok(())
    }

    /// Call it after appending `count` rows. For each segment's worth, a card is asked for their narrow codes, so
    /// that the first search finds them ready. The CPU would be slowed in its writes, so there a search asks.
    pub(super) fn follow_axes(&mut self, count: usize) {
        let state = &self.shared.axes;
        state.appended.fetch_add(count as u64, Relaxed);
        if is_due(&self.shared, self.live_count) {
            self.view().consider_axes();
        }
        let ends_segment = self.used().last().is_some_and(|last| last.rows as usize <= count);
        if ends_segment && self.shared.queue.backend.is_asynchronous && state.current.lock().is_some() {
            self.shared.queue.send(Command::Project(self.view().rows));
        }
    }
}

/// Narrow codes add half to the memory of the full ones. In a small table, the threshold lets through a greater share of
/// the rows, so 192 bytes would be too few, and one more level costs little.
fn width_max(code_bytes: u32, rows: usize) -> u32 {
    let least = if code_bytes >= 384 && rows <= SMALL_ROWS_MAX { 256 } else { LEVEL_BYTES };
    (code_bytes / 2 / LEVEL_BYTES * LEVEL_BYTES).clamp(least, NARROW_BYTES_MAX)
}

/// Axes are checked each time that a quarter of the rows are new. A table without any tries again at a half.
fn is_due(table: &TableState, live_rows: u32) -> bool {
    let (backend, state, row_bytes) = (&table.queue.backend, &table.axes, code_bytes(&table.field));
    let appended = state.appended.load(Relaxed);
    let is_large = live_rows as usize * row_bytes >= CODE_BYTES_MIN && row_bytes >= ROW_BYTES_MIN;
    backend.first_pass.unwrap_or(is_large)
        && table.field.metric != Metric::Manhattan
        && !table.field.multi
        && row_bytes <= ROW_BYTES_MAX
        && live_rows > 0
        && appended > u64::from(live_rows / 4)
        && (appended > u64::from(live_rows / 2) || state.current.lock().is_some())
}

impl TableView {
    /// Checks the axes against a sample, on a thread of their own, if that is due. Searches call it too, since the last
    /// write may have come during a check.
    pub(super) fn consider_axes(&self) {
        let state = &self.table.axes;
        if !is_due(&self.table, self.live_count) || state.is_training.swap(true, Relaxed) {
            return;
        }
        state.appended.store(0, Relaxed);
        let view = self.clone();
        if self.table.queue.backend.first_pass.is_some() {
            view.retrain();
        } else if thread::Builder::new().name("axes".into()).spawn(|| view.retrain()).is_err() {
            state.is_training.store(false, Relaxed);
        }
    }

    /// It lets go of the rows as soon as it has a sample. If there is no memory to read one, the axes stay as they are.
    fn retrain(self) {
        let (field, state, centre) =
            (self.field(), self.table.axes.clone(), self.table.centre.lock().clone());
        let (live, is_forced) = (self.live_count as usize, self.table.queue.backend.first_pass.is_some());
        let count = live.min(SAMPLE_ROWS);
        let values = self.pool_now(Bags::singles(self.nth_live((0..count).map(|at| at * live / count))));
        drop(self);
        if let Ok(values) = values {
            let sample = Sample::new(&field, &centre, &values);
            let width = width_max(code_bytes(&field) as u32, live);
            let current = state.current.lock().clone();
            let still_fits = |old: &TrainedAxes| {
                old.axes.width <= width
                    && sample.tail_share(&old.rows, old.axes.width) <= DRIFT_MAX * old.tail_share
            };
            if !current.as_ref().is_some_and(still_fits) {
                let trained = sample.train(width, is_forced);
                tracing::debug!(width = trained.as_ref().map(|trained| trained.axes.width), "trained axes");
                *state.current.lock() = trained;
            }
        }
        state.is_training.store(false, Relaxed);
    }
}
