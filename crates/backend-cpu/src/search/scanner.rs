//! One thread of a scan.
//!
//! A block of 32 rows stays in the nearest cache while every query is multiplied by it. With a first pass, its narrow
//! codes are read a level at a time, for the queries that may still want a row of it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use truenear_core::{Label, Metric};
use truenear_device::PassCounts;

use super::allowed::Allowed;
use super::candidates::Candidates;
use super::query::ScanQuery;
use super::scan::Scan;
use super::tasks::{QUERIES_A_READ, Task};
use super::top_k::Key;
use crate::codes::bound::{Encoder, PreparedQuery};
use crate::codes::kernel::{BLOCK_ROWS, BlockTerms, Level, QueryCode, Reader, Survivors, Tests, prefetch};
use crate::codes::narrow::tail_product;
use crate::rows::narrow::Narrow;
use crate::rows::segment::Block;

/// If a block has no more allowed pairs of a query and a row than this, scoring them reads less than its codes.
const DIRECT_PAIRS_MAX: u32 = 3;
/// A stored vector takes about as long to score as this many codes take to read.
const CODES_A_VECTOR: u32 = 6;
/// A thread raises its thresholds at least once in this many blocks.
const STRETCH_BLOCKS: usize = 32;

/// The queries that read one range, coded as its rows are. A [`Reader`] names a place in each of these.
struct Group<'a> {
    queries: &'a [u32],
    prepared: Vec<&'a PreparedQuery>,
    full: Vec<&'a QueryCode>,
    /// Empty without a first pass.
    narrow: Vec<&'a QueryCode>,
}

impl<'a> Group<'a> {
    fn new(queries: &'a [u32], prepared: Vec<&'a PreparedQuery>, narrow: Vec<&'a QueryCode>) -> Self {
        Self { queries, full: prepared.iter().map(|query| &query.code).collect(), prepared, narrow }
    }
}

pub(super) struct Scanner<'a> {
    scan: &'a Scan<'a>,
    queries: &'a [ScanQuery],
    /// The steps of each level, if the scan has a first pass.
    levels: &'a [Range<usize>],
    allowed: Allowed<'a>,
    candidates: Candidates<'a>,
    /// For each query of the current group, the bound that a row must reach.
    thresholds: Vec<f32>,
    /// The queries that are allowed rows of the current block.
    readers: Vec<Reader>,
    /// Those that the latest level kept, and room for those of the next.
    kept: Survivors,
    next: Survivors,
    /// The levels that the last block needed, with its full codes as one more. Neighbours tend to need the same.
    depth: usize,
    counts: PassCounts,
    kept_rows: u64,
}

impl<'a> Scanner<'a> {
    pub fn new(scan: &'a Scan<'a>, queries: &'a [ScanQuery], levels: &'a [Range<usize>]) -> Self {
        Self {
            scan,
            queries,
            levels,
            allowed: Allowed::new(&scan.masks),
            candidates: Candidates::new(scan.rows, scan.cpu.kernel, queries),
            thresholds: Vec::new(),
            readers: Vec::new(),
            kept: Survivors::default(),
            next: Survivors::default(),
            depth: 0,
            counts: PassCounts::default(),
            kept_rows: 0,
        }
    }

    #[inline(always)]
    pub fn take(&mut self, task: &Task) {
        let (Scan { cpu, rows, batch, centres, .. }, all) = (self.scan, self.queries);
        let (mut near, mut recentred) = (Vec::new(), Vec::new());
        if let Some((cell, search)) = task.centred_on.zip(batch.cells.as_ref()) {
            let (encoder, mut spare) =
                (Encoder::around(rows.field.metric, search.cells.centroids.row(cell)), Vec::new());
            for &query in task.queries.iter().filter(|&&query| all[query as usize].may_want(cell)) {
                near.push(query);
                recentred.push(encoder.prepare(&all[query as usize].values, &mut spare, cpu.kernel));
            }
            if near.is_empty() {
                return;
            }
        }
        for range in &task.ranges {
            let group = match &rows.locate(range.start).0.centre {
                Some(centre) => {
                    let at = centres.position(centre);
                    let coded = task.queries.iter().map(|&query| &all[query as usize].coded[at]);
                    let narrow = coded.clone().filter_map(|coded| coded.narrow.as_ref());
                    Group::new(task.queries, coded.map(|coded| &coded.full).collect(), narrow.collect())
                }
                None => Group::new(&near, recentred.iter().collect(), Vec::new()),
            };
            self.read(range, &group);
        }
        self.candidates.raise_thresholds();
    }

    /// Rescores its last candidates, and returns what a first pass could not rule out.
    pub fn finish(self) -> PassCounts {
        // The scan of the seeds has no levels, and a first pass may meet its rows again.
        if !self.levels.is_empty() {
            self.scan.kept_rows.fetch_add(self.kept_rows, Relaxed);
        }
        let codes = self.candidates.finish().saturating_mul(CODES_A_VECTOR);
        PassCounts { full_codes: self.counts.full_codes.saturating_add(codes), ..self.counts }
    }

    #[inline(always)]
    fn read(&mut self, range: &Range<u32>, group: &Group) {
        let (segment, place) = self.scan.rows.locate(range.start);
        let narrow = segment.narrow.as_ref().filter(|_| !self.levels.is_empty());
        let all = self.queries;
        let masks = group.queries.iter().map(|&query| all[query as usize].mask);
        let masks: Vec<_> =
            if masks.clone().any(|mask| mask.is_some()) { masks.collect() } else { Vec::new() };
        self.readers.clear();
        self.readers.extend((0..group.queries.len() as u32).map(|at| Reader { at, rows: u32::MAX }));
        self.take_thresholds(group);
        for (turn, index) in (range.start / 32..range.end.div_ceil(32)).enumerate() {
            if self.candidates.is_due || turn % STRETCH_BLOCKS == STRETCH_BLOCKS - 1 {
                self.candidates.raise_thresholds();
                self.take_thresholds(group);
            }
            let (first_row, own) = (32 * index, place / BLOCK_ROWS + turn);
            let Some(block) = segment.block(own) else { return };
            let in_range = u32::MAX << range.start.saturating_sub(first_row)
                & u32::MAX >> 32u32.saturating_sub(range.end - first_row);
            let (rows, pairs) = self.find_readers((index, &block), in_range, &masks);
            if pairs <= DIRECT_PAIRS_MAX {
                self.kept_rows += u64::from(pairs);
                for reader in self.readers.iter().take(if pairs > 0 { usize::MAX } else { 0 }) {
                    let query = group.queries[reader.at as usize];
                    for lane in lanes(self.allowed.confirm(
                        all[query as usize].mask,
                        block.labels,
                        rows & reader.rows,
                    )) {
                        self.candidates.score(query, first_row + lane);
                    }
                }
            } else if narrow.is_none() {
                (self.depth, self.kept_rows) = (1, self.kept_rows + u64::from(pairs));
                self.read_full(&block, (first_row, rows), group, false);
            } else if let Some(narrow) = narrow
                && self.read_narrow((narrow, own), (first_row, rows), block.labels, group)
            {
                self.read_full(&block, (first_row, rows), group, true);
            }
        }
    }

    #[inline(always)]
    fn take_thresholds(&mut self, group: &Group) {
        self.thresholds.clear();
        for (&query, prepared) in group.queries.iter().zip(&group.prepared) {
            self.thresholds.push(prepared.threshold(self.queries[query as usize].top.floor()));
        }
    }

    /// Returns the rows that any reader may have, and the allowed pairs. Without `masks`, all the readers stay.
    #[inline(always)]
    fn find_readers(
        &mut self,
        (index, block): (u32, &Block),
        in_range: u32,
        masks: &[Option<usize>],
    ) -> (u32, u32) {
        let live = self.scan.batch.live.word(index as usize) & in_range;
        if masks.is_empty() {
            return (live, live.count_ones() * self.readers.len() as u32);
        }
        let mut pairs = 0;
        self.readers.clear();
        for (mask, at) in masks.iter().zip(0..) {
            let rows = match *mask {
                Some(mask) => self.allowed.rows(mask, index, block.labels) & in_range,
                None => live,
            };
            pairs += rows.count_ones();
            self.readers.extend((rows != 0).then_some(Reader { at, rows }));
        }
        (in_range, pairs)
    }

    /// Rules out rows by their narrow codes. If few are left it takes them too, and otherwise returns true.
    #[inline(always)]
    fn read_narrow(
        &mut self,
        (narrow, block): (&Narrow, usize),
        (first_row, rows): (u32, u32),
        labels: &[Label; BLOCK_ROWS],
        group: &Group,
    ) -> bool {
        let (terms, mut earlier_tail) = (&narrow.terms[block], None);
        let tests = Tests { codes: &group.narrow, thresholds: &self.thresholds, rows };
        prefetch(std::ptr::from_ref(terms).wrapping_add(1));
        for (number, own) in self.levels.iter().enumerate() {
            let (steps, reads_ahead) = (narrow.level(block, own), number < self.depth.max(1));
            let level = Level { number, steps, first_step: own.start, earlier_tail, terms, reads_ahead };
            let readers = if number == 0 { &self.readers } else { self.kept.readers() };
            self.scan.cpu.kernel.test(level, tests, (readers, self.kept.products()), &mut self.next);
            std::mem::swap(&mut self.kept, &mut self.next);
            if self.kept.readers().is_empty() {
                self.depth = number + 1;
                return false;
            }
            self.counts.candidates = self.counts.candidates.saturating_add(self.kept.readers().len() as u32);
            earlier_tail = steps.last();
        }
        let pairs: u32 = self.kept.readers().iter().map(|reader| reader.rows.count_ones()).sum();
        self.kept_rows += u64::from(pairs);
        if pairs > DIRECT_PAIRS_MAX {
            let codes = BLOCK_ROWS * self.kept.readers().len().div_ceil(2 * QUERIES_A_READ);
            self.counts.full_codes = self.counts.full_codes.saturating_add(codes as u32);
            return true;
        }
        self.depth = self.levels.len();
        let tails = earlier_tail.expect("a narrow code has a level");
        self.offer((first_row, labels), group, (&group.narrow, terms), |code, lane| {
            tail_product(tails.0[lane], code)
        });
        false
    }

    /// Tests the full codes for the block's readers, or for those that its narrow codes have left.
    #[inline(always)]
    fn read_full(&mut self, block: &Block, (first_row, rows): (u32, u32), group: &Group, is_narrowed: bool) {
        let (steps, terms) = (block.codes, block.terms);
        let (readers, reads_ahead) = match is_narrowed {
            true => (self.kept.readers(), self.depth > self.levels.len()),
            false => (&self.readers[..], true),
        };
        if reads_ahead {
            prefetch(std::ptr::from_ref(terms).wrapping_add(1));
        }
        let level = Level { number: 0, steps, first_step: 0, earlier_tail: None, terms, reads_ahead };
        let tests = Tests { codes: &group.full, thresholds: &self.thresholds, rows };
        self.scan.cpu.kernel.test(level, tests, (readers, &[]), &mut self.next);
        std::mem::swap(&mut self.kept, &mut self.next);
        self.depth = self.levels.len() + 1;
        self.offer((first_row, block.labels), group, (&group.full, terms), |_, _| 0);
    }

    /// Makes candidates of the rows that were kept. `tail` is the part of a product that only bounds the score.
    #[inline(always)]
    fn offer(
        &mut self,
        (first_row, labels): (u32, &[Label; BLOCK_ROWS]),
        group: &Group,
        (codes, terms): (&[&QueryCode], &BlockTerms),
        tail: impl Fn(&QueryCode, usize) -> i32,
    ) {
        // Its bound is so loose that most rows are rescored, which is quickest while their block is in the cache.
        let is_manhattan = self.scan.rows.field.metric == Metric::Manhattan;
        for (reader, products) in self.kept.readers().iter().zip(self.kept.products()) {
            let (at, query) = (reader.at as usize, group.queries[reader.at as usize]);
            for lane in lanes(self.allowed.confirm(self.queries[query as usize].mask, labels, reader.rows)) {
                let (row, lane, factors) = (first_row + lane, lane as usize, &codes[at].factors);
                if is_manhattan {
                    self.candidates.score(query, row);
                    continue;
                }
                let (with_tail, margin) = factors.estimate(products.0[lane], terms, lane);
                let (estimate, _) = factors.estimate(products.0[lane] - tail(codes[at], lane), terms, lane);
                let key = Key::new(group.prepared[at].score_bound(with_tail + margin), row);
                self.candidates.add(query, key, estimate >= self.thresholds[at]);
            }
        }
    }
}

/// The bits that are set, lowest first.
#[inline(always)]
fn lanes(mut bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lane)
    })
}
