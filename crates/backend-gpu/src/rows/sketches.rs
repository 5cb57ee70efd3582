//! Decides which segments have a 4-bit sketch of their codes. See `kernels/scan/sketch.cuh`.
//!
//! A sketch pays only where it rules out nearly every row, which depends on the data and on the queries. So a table
//! tries one segment first, and keeps its sketches for as long as the scans report that few rows pass them. A table
//! with narrow codes has none.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use hashbrown::HashMap;
use truenear_core::{Lineage, Metric};
use truenear_device::{Batch, DeviceError, Purpose, Result, Rows, ScanKernel, TILE_ROWS, code_bytes};

use super::segment::Segment;
use crate::Gpu;
use crate::driver::Launch;
use crate::driver::buffer::{DeviceBuffer, Heap};
use crate::job::Executor;
use crate::job::slot::{REPORT_TILES, SketchReport};
use crate::kernels::params;

/// With fewer bytes of codes, a scan is too short for half of it to matter.
const CODE_BYTES_MIN: usize = 64 << 20;
/// A larger k lowers the threshold so far that sketches pass too many rows.
const K_MAX: u32 = 256;
/// A row that passes reads its code in scattered pieces, at four times the cost. At an eighth, nothing is saved.
const PASSING_SHARE_MAX: f32 = 0.08;
/// Reports that a trial takes. Later ones are averaged over about four times as many.
const TRIAL_REPORTS: u32 = 8;
/// Batches before a table's first trial. Each failure makes the next wait sixteen times as long, up to the most.
const FIRST_WAIT: u32 = 8;
const WAIT_MAX: u32 = 1 << 19;

struct Sketch {
    buffer: DeviceBuffer,
    tiles: u32,
}

/// A segment's sketch, if it has one.
#[derive(Default)]
pub(crate) struct SketchSlot(Rc<RefCell<Option<Sketch>>>);

impl SketchSlot {
    /// The codes from this row on are changing.
    pub fn forget_from(&self, row: u32) {
        self.0.borrow_mut().take_if(|sketch| row < sketch.tiles * TILE_ROWS);
    }

    fn describe(&self) -> params::Sketch {
        let describe = |sketch: &Sketch| params::Sketch {
            codes: sketch.buffer.address(),
            tiles: sketch.tiles,
            unused: 0,
        };
        self.0.borrow().as_ref().map(describe).unwrap_or_default()
    }
}

/// What is known of how well sketches serve one table.
#[derive(Debug, Clone, Copy)]
struct Record {
    /// Batches until the next trial.
    wait: u32,
    last_wait: u32,
    reports: u32,
    passing_share: f32,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Wait,
    Try,
    Use,
    Discard,
}

impl Record {
    const NEW: Self = Self { wait: FIRST_WAIT, last_wait: FIRST_WAIT, reports: 0, passing_share: 0.0 };

    fn add(&mut self, passing_share: f32) {
        self.reports = (self.reports + 1).min(4 * TRIAL_REPORTS);
        self.passing_share += (passing_share - self.passing_share) / self.reports as f32;
    }

    fn next_batch(&mut self) -> Verdict {
        if self.wait > 0 {
            (self.wait, self.reports) = (self.wait - 1, 0);
            Verdict::Wait
        } else if self.reports < TRIAL_REPORTS {
            Verdict::Try
        } else if self.passing_share <= PASSING_SHARE_MAX {
            Verdict::Use
        } else {
            self.last_wait = (16 * self.last_wait).min(WAIT_MAX);
            self.wait = self.last_wait;
            Verdict::Discard
        }
    }
}

#[derive(Default)]
pub(crate) struct Sketches {
    /// By the lineage of a table's live rows.
    records: HashMap<usize, (Lineage, Record)>,
    made: Vec<Weak<RefCell<Option<Sketch>>>>,
}

impl Sketches {
    /// Sketches are made within the first half of the budget, and all go once five eighths would be in use.
    pub fn make_way(&mut self, heap: &Heap, wanted_bytes: u64) {
        let usage = heap.ledger.usage();
        if usage.used_bytes + wanted_bytes > usage.budget_bytes / 8 * 5 {
            self.made.drain(..).filter_map(|slot| slot.upgrade()).for_each(|slot| drop(slot.take()));
        }
        self.made.retain(|slot| slot.upgrade().is_some_and(|slot| slot.borrow().is_some()));
        self.records.retain(|_, (lineage, _)| lineage.is_alive());
    }
}

/// The sketches that one batch scans.
pub(crate) struct Sketched {
    pub segments: Vec<params::Sketch>,
    pub report_stride: u32,
}

impl Sketches {
    /// Takes in the job slot's last report, makes a sketch if one is due, and gives those that the batch should scan.
    pub fn choose(
        &mut self,
        executor: &Executor,
        report: &mut SketchReport,
        rows: &Rows<Gpu>,
        batch: &Batch,
    ) -> Result<Option<Sketched>> {
        if let Some((table, share)) = report.take()
            && let Some((_, record)) = self.records.get_mut(&table)
        {
            record.add(share);
        }
        let suits = executor.kernels.sketching.is_some()
            && executor.kernels.scanner_of(&batch.size).kind == ScanKernel::Dp4a
            && rows.field.metric != Metric::Manhattan
            && rows.segments.iter().all(|(segment, _)| segment.narrow.is_none());
        let is_large = batch.live_count as usize * code_bytes(&rows.field) >= CODE_BYTES_MIN;
        if !suits || !executor.tuning.sketches.unwrap_or(is_large && batch.size.k_max <= K_MAX) {
            return Ok(None);
        }

        let lineage = batch.live.lineage();
        let table = lineage.key();
        let (_, record) = self.records.entry(table).or_insert((lineage, Record::NEW));
        // Each sketch holds up a batch, so they come one at a time.
        let (considered, made_max) = match record.next_batch() {
            _ if executor.tuning.sketches.is_some() => (usize::MAX, usize::MAX),
            Verdict::Wait => return Ok(None),
            Verdict::Try => (1, 1),
            Verdict::Use => (usize::MAX, 1),
            Verdict::Discard => {
                rows.segments.iter().for_each(|(segment, _)| segment.sketch.forget_from(0));
                return Ok(None);
            }
        };
        let is_due = |&&(segment, count): &&(&Segment, u32)| {
            let (tiles, sketched) = (count / TILE_ROWS, segment.sketch.describe().tiles);
            tiles > sketched && (tiles > sketched + sketched / 4 || count == segment.padded)
        };
        for &(segment, count) in rows.segments.iter().take(considered).filter(is_due).take(made_max) {
            self.encode(executor, segment, count / TILE_ROWS)?;
        }

        let segments: Vec<_> = rows.segments.iter().map(|(segment, _)| segment.sketch.describe()).collect();
        let Some(last) = segments.iter().rposition(|sketch| sketch.tiles > 0) else { return Ok(None) };
        let end_tile = ((last as u32) << rows.shift) / TILE_ROWS + segments[last].tiles;
        report.expect(table);
        Ok(Some(Sketched { segments, report_stride: end_tile.div_ceil(REPORT_TILES) }))
    }

    /// Does nothing where memory is short.
    fn encode(&mut self, executor: &Executor, segment: &Segment, tiles: u32) -> Result<()> {
        let bytes = (tiles * TILE_ROWS) as usize * (code_bytes(&segment.field) / 2 + 16);
        let usage = executor.heap.ledger.usage();
        let has_room = usage.used_bytes + bytes as u64 <= usage.budget_bytes / 2;
        let Some(kernels) = executor.kernels.sketching.filter(|_| has_room) else { return Ok(()) };
        let buffer = match executor.heap.device(bytes, Purpose::Search) {
            Err(DeviceError::MemoryFull { .. }) => return Ok(()),
            buffer => buffer?,
        };
        let job = params::EncodeSketch {
            shape: (&segment.field).into(),
            segment: segment.describe(tiles * TILE_ROWS),
            sketch: params::Sketch { codes: buffer.address(), tiles, unused: 0 },
        };
        // SAFETY: the batch's view has these rows, so their codes are written, and the buffer has room for each.
        unsafe { executor.stream.launch(kernels.encode, Launch::new([tiles, 1], TILE_ROWS), &job) }?;
        if segment.sketch.0.replace(Some(Sketch { buffer, tiles })).is_none() {
            self.made.push(Rc::downgrade(&segment.sketch.0));
        }
        Ok(())
    }
}

pub(crate) fn scan_sketches(executor: &Executor, job: &params::SketchScan) -> Result<()> {
    let scans = executor.kernels.sketching.expect("the batch was sketched").scans;
    let blocks = job.search.table.tiles * job.search.queries.div_ceil(job.search.query_tile);
    let launch = Launch::new([blocks, 1], TILE_ROWS);
    // SAFETY: `choose` listed every segment, and a sketch waits for queued work when dropped.
    unsafe { executor.stream.launch(scans[usize::from(job.search.query_tile > 1)], launch, job) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts for batches whose scans report these shares, with the length of each run of equal ones.
    fn runs(record: &mut Record, share: f32, batches: usize) -> Vec<(Verdict, usize)> {
        let mut runs = Vec::new();
        for _ in 0..batches {
            let verdict = record.next_batch();
            if matches!(verdict, Verdict::Try | Verdict::Use) {
                record.add(share);
            }
            match runs.last_mut() {
                Some((last, count)) if *last == verdict => *count += 1,
                _ => runs.push((verdict, 1)),
            }
        }
        runs
    }

    #[test]
    fn sketches_stay_while_they_prune_and_are_tried_ever_more_seldom_when_they_do_not() {
        use Verdict::{Discard, Try, Use, Wait};
        let mut record = Record::NEW;
        assert_eq!(runs(&mut record, 0.01, 100), [(Wait, 8), (Try, 8), (Use, 84)]);
        assert_eq!(runs(&mut record, 1.0, 1), [(Use, 1)], "one poor query changes nothing");
        assert_eq!(
            runs(&mut record, 1.0, 1000),
            [(Use, 2), (Discard, 1), (Wait, 128), (Try, 8), (Discard, 1), (Wait, 860)]
        );
        assert_eq!(runs(&mut record, 0.01, 1200), [(Wait, 1188), (Try, 8), (Use, 4)]);
    }
}
