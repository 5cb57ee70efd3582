//! Reads the codes of some rows for some queries, on all threads. Nothing can overflow, so the CPU needs no fallback.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use truenear_device::{Batch, PassCounts, Rows};

use super::allowed::PreparedMask;
use super::query::{Centres, ScanQuery};
use super::scanner::Scanner;
use super::tasks::{Task, cut};
use crate::Cpu;
use crate::codes::narrow::level_steps;

/// What all the scans of one batch share.
pub(super) struct Scan<'a> {
    pub cpu: &'a Cpu,
    pub rows: &'a Rows<'a, Cpu>,
    pub batch: &'a Batch<'a>,
    pub centres: &'a Centres,
    pub masks: Vec<PreparedMask<'a>>,
    /// What first passes could not rule out.
    pub counts: Mutex<PassCounts>,
    /// Pairs of a query and an allowed row that no narrow code ruled out.
    pub kept_rows: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Codes {
    /// Where the batch has a first pass.
    Narrow,
    Full,
}

impl<'a> Scan<'a> {
    pub fn new(
        cpu: &'a Cpu,
        rows: &'a Rows<'a, Cpu>,
        batch: &'a Batch<'a>,
        centres: &'a Centres,
        is_ranged: bool,
    ) -> Self {
        let masks = match is_ranged {
            true => PreparedMask::all(&cpu.threads, batch),
            false => PreparedMask::for_scan(cpu, rows, batch),
        };
        Self { cpu, rows, batch, centres, masks, counts: Mutex::default(), kept_rows: 0.into() }
    }

    /// Adds the best rows of the tasks to each query's top k.
    pub fn run(&self, queries: &[ScanQuery], tasks: Vec<Task>, codes: Codes) {
        // Even a row of one component has its terms to read and its bound to work out.
        let work = tasks.iter().map(Task::work).sum::<usize>() * (self.rows.field.dimension as usize + 32);
        let count = self.cpu.threads.worth(work);
        let (tasks, next) = (cut(tasks, count), AtomicUsize::new(0));
        let pass = self.batch.first_pass.filter(|_| codes == Codes::Narrow);
        let levels: Vec<_> = pass.iter().flat_map(|pass| level_steps(pass.axes.width)).collect();
        self.cpu.threads.run(count.min(tasks.len()), || {
            let mut scanner = Scanner::new(self, queries, &levels);
            while let Some(task) = tasks.get(next.fetch_add(1, Relaxed)) {
                self.cpu.kernel.vectorised(
                    #[inline(always)]
                    || scanner.take(task),
                );
            }
            let own = scanner.finish();
            if pass.is_some() {
                let mut counts = self.counts.lock();
                counts.candidates = counts.candidates.saturating_add(own.candidates);
                counts.full_codes = counts.full_codes.saturating_add(own.full_codes);
            }
        });
    }
}
