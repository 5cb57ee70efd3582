//! One pass over the codes for a whole batch.
//!
//! Threads take blocks of 32 rows in turn. A block stays in the nearest cache while every query is multiplied by it. A
//! row whose estimate reaches the query's threshold is rescored at once, which raises the threshold for all threads. A
//! row that passes only by its error margin is deferred, since a later threshold will mostly rule it out. Nothing can
//! overflow, so the CPU needs no fallback.
//!
//! With a first pass, a block's narrow codes are read a level at a time, for the queries that may still want a row of it.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use truenear_core::Label;
use truenear_device::{Batch, Centre, FirstPass, PassCounts, Rows, TILE_ROWS, ordered, unordered};

use super::SORTING_WORK;
use super::top_k::{Key, Scored, TopK};
use crate::Cpu;
use crate::codes::bound::PreparedQuery;
use crate::codes::kernel::{BLOCK_ROWS, GROUP_MAX, Kernel, Products, Quad, Step, prefetch};
use crate::codes::narrow::{NarrowQuery, level_steps, tails};
use crate::rows::narrow::Narrow;
use crate::rows::segment::Block;
use crate::threads::Threads;

/// The most blocks that a thread takes at a time.
const TASK_BLOCKS_MAX: usize = 32;
/// If a block has no more allowed pairs of a query and a row than this, scoring them reads less than its codes.
const DIRECT_PAIRS_MAX: u32 = 3;
/// Rows that one thread defers for one query before it rescores them.
const DEFERRED_MAX: usize = 512;
/// Queries that can be multiplied by a code in the time that it takes to come from memory.
pub(crate) const QUERIES_A_READ: usize = 8;

/// A stored vector takes about as long to score as this many codes take to read.
const CODES_A_VECTOR: u32 = 6;

/// A query during a scan.
pub(crate) struct ScanQuery<'a> {
    prepared: PreparedQuery,
    narrow: Option<NarrowQuery>,
    mask: Option<usize>,
    top: &'a TopK,
    /// The bound that a row must reach, as [`ordered`] bits.
    threshold: AtomicU32,
}

impl<'a> ScanQuery<'a> {
    pub fn new(
        prepared: PreparedQuery,
        narrow: Option<NarrowQuery>,
        mask: Option<usize>,
        top: &'a TopK,
    ) -> Self {
        Self { threshold: ordered(prepared.threshold(top.floor())).into(), prepared, narrow, mask, top }
    }

    #[inline(always)]
    fn threshold(&self) -> f32 {
        unordered(self.threshold.load(Relaxed))
    }

    #[inline(always)]
    fn narrow(&self) -> &NarrowQuery {
        self.narrow.as_ref().expect("the batch has a first pass")
    }

    fn publish(&self, found: &mut Vec<Scored>) {
        if self.top.merge(found) {
            self.threshold.fetch_max(ordered(self.prepared.threshold(self.top.floor())), Relaxed);
        }
    }
}

/// What one thread holds for one query.
#[derive(Clone, Default)]
struct Candidates {
    /// Deferred rows, keyed by their bounds.
    deferred: Vec<Key>,
    /// Rescored rows that are not yet merged into the top k.
    found: Vec<Scored>,
    rescored: u32,
}

/// What one thread holds.
struct ThreadState {
    candidates: Vec<Candidates>,
    /// For each mask, its allowed rows in the current block.
    masks: Vec<u32>,
    /// The queries that are allowed rows of the current block, with those rows.
    allowed: Vec<(usize, u32)>,
    products: [Products; GROUP_MAX],
    /// For each query, its products with the levels of the current block so far, without their tails.
    heads: Vec<Products>,
    counts: PassCounts,
    spare: Vec<f32>,
}

pub(crate) struct Scan<'a> {
    kernel: Kernel,
    rows: &'a Rows<'a, Cpu>,
    batch: &'a Batch<'a>,
    /// Only segments with this centre are scanned.
    centre: &'a Centre,
    queries: &'a [ScanQuery<'a>],
    /// One for each mask.
    excluded: Vec<Exclusion>,
    /// The steps of each level, if the batch has a first pass.
    levels: Vec<Range<usize>>,
    next_block: AtomicU32,
}

/// Rows to leave out: each block that has any, ascending, with their bits.
pub(crate) struct Exclusion(Vec<(u32, u32)>);

impl Exclusion {
    pub fn of_masks(cpu: &Cpu, batch: &Batch) -> Vec<Self> {
        let lists = batch.masks.iter().map(|mask| bytemuck::cast_slice(mask.exclude));
        let work = lists.clone().map(<[u32]>::len).sum::<usize>() * SORTING_WORK;
        cpu.threads.map(lists, work, Self::new)
    }

    fn new(rows: &[u32]) -> Self {
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        let word = |rows: &[u32]| (rows[0] / 32, rows.iter().fold(0, |bits, row| bits | 1 << (row % 32)));
        Self(rows.chunk_by(|a, b| a / 32 == b / 32).map(word).collect())
    }

    pub fn word(&self, block: u32) -> u32 {
        self.0.binary_search_by_key(&block, |&(block, _)| block).map_or(0, |at| self.0[at].1)
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        cpu: &Cpu,
        rows: &'a Rows<'a, Cpu>,
        batch: &'a Batch<'a>,
        centre: &'a Centre,
        queries: &'a [ScanQuery<'a>],
    ) -> Self {
        let excluded = Exclusion::of_masks(cpu, batch);
        let levels = batch.first_pass.iter().flat_map(|pass| level_steps(pass.axes.width)).collect();
        Self { kernel: cpu.kernel, rows, batch, centre, queries, excluded, levels, next_block: 0.into() }
    }

    /// Returns what each thread's first pass could not rule out.
    pub fn run(&self, threads: &Threads, first_block: u32) -> Vec<PassCounts> {
        let end = self.rows.tiles * TILE_ROWS / BLOCK_ROWS as u32;
        let blocks = (end - first_block) as usize;
        self.next_block.store(first_block, Relaxed);
        // Even a row of one component has its terms to read and its bound to work out.
        let row_work = self.rows.field.dimension as usize + 32;
        let work = blocks * BLOCK_ROWS * row_work * self.queries.len().div_ceil(QUERIES_A_READ);
        let count = threads.worth(work);
        let task_blocks = (blocks / (8 * count)).clamp(1, TASK_BLOCKS_MAX);
        threads.map(0..count, work, |_| {
            self.kernel.vectorised(
                #[inline(always)]
                || self.work(end, task_blocks as u32),
            )
        })
    }

    #[inline(always)]
    fn work(&self, blocks: u32, task_blocks: u32) -> PassCounts {
        let mut state = ThreadState {
            candidates: vec![Candidates::default(); self.queries.len()],
            masks: vec![0; self.batch.masks.len()],
            allowed: Vec::with_capacity(self.queries.len()),
            products: [[0; BLOCK_ROWS]; GROUP_MAX],
            heads: vec![[0; BLOCK_ROWS]; self.batch.first_pass.map_or(0, |_| self.queries.len())],
            counts: PassCounts::default(),
            spare: Vec::new(),
        };
        while let Some(start) =
            Some(self.next_block.fetch_add(task_blocks, Relaxed)).filter(|&at| at < blocks)
        {
            for block in start..blocks.min(start + task_blocks) {
                self.visit(block, &mut state);
            }
        }
        for (query, candidates) in self.queries.iter().zip(&mut state.candidates) {
            self.rescore_deferred(query, candidates, &mut state.spare);
            query.publish(&mut candidates.found);
            query.top.rescored.fetch_add(candidates.rescored, Relaxed);
            let codes = candidates.rescored.saturating_mul(CODES_A_VECTOR);
            state.counts.full_codes = state.counts.full_codes.saturating_add(codes);
        }
        state.counts
    }

    #[inline(always)]
    fn visit(&self, index: u32, state: &mut ThreadState) {
        let first_row = index * BLOCK_ROWS as u32;
        let (segment, offset) = self.rows.locate(first_row);
        let is_ours = segment.centre.version == self.centre.version;
        let Some(block) = segment.block(offset / BLOCK_ROWS).filter(|_| is_ours) else { return };
        self.find_allowed(index, block.labels, state);
        let mut pairs = state.allowed.iter().scan(0, |pairs, (_, bits)| {
            *pairs += bits.count_ones();
            Some(*pairs)
        });
        if pairs.any(|pairs| pairs > DIRECT_PAIRS_MAX) {
            if let Some((pass, narrow)) = self.batch.first_pass.zip(segment.narrow.as_ref()) {
                self.scan_narrow(pass, (narrow, offset / BLOCK_ROWS), first_row, state);
            }
            if !state.allowed.is_empty() {
                self.scan_block(&block, first_row, state);
            }
            return;
        }
        for &(at, bits) in &state.allowed {
            for lane in lanes(bits) {
                self.rescore(
                    &self.queries[at],
                    &mut state.candidates[at],
                    first_row + lane,
                    &mut state.spare,
                );
            }
        }
    }

    /// Evaluates every mask on one block.
    #[inline(always)]
    fn find_allowed(&self, block: u32, labels: &[Label; BLOCK_ROWS], state: &mut ThreadState) {
        for ((allowed, mask), excluded) in state.masks.iter_mut().zip(&self.batch.masks).zip(&self.excluded) {
            let bits = mask.live.word(block as usize) & !excluded.word(block);
            *allowed = mask.filter.map_or(bits, |filter| filter.passing(labels, bits));
        }
        let live = self.batch.live.word(block as usize);
        let allowed = self.queries.iter().map(|query| query.mask.map_or(live, |mask| state.masks[mask]));
        state.allowed.clear();
        state.allowed.extend(allowed.enumerate().filter(|&(_, bits)| bits != 0));
    }

    /// Multiplies `steps` by the code of each query in `group`, which is one of `groups` and number `turn` of them. A large
    /// batch keeps the memory busy by asking for a part of the next block with each group.
    #[inline(always)]
    fn multiply<'q>(
        &self,
        steps: &[Step],
        (turn, groups): (usize, usize),
        group: impl ExactSizeIterator<Item = &'q [Quad]>,
        products: &mut [Products; GROUP_MAX],
    ) {
        let share = if groups > 1 { steps.len().div_ceil(groups) } else { 0 };
        (turn * share..(turn + 1) * share).for_each(|at| prefetch(steps.as_ptr_range().end.wrapping_add(at)));
        let (mut codes, count) = ([&[][..]; GROUP_MAX], group.len());
        codes.iter_mut().zip(group).for_each(|(code, own)| *code = own);
        self.kernel.products(steps, &codes[..count], products);
    }

    /// Rules out rows by their narrow codes. If few are left it takes them too, and otherwise leaves them allowed.
    #[inline(always)]
    fn scan_narrow(
        &self,
        pass: FirstPass,
        (narrow, block): (&Narrow, usize),
        first_row: u32,
        state: &mut ThreadState,
    ) {
        let ThreadState { candidates, allowed, products, heads, counts, spare, .. } = state;
        let terms = &narrow.terms[block];
        for (level, steps) in self.levels.iter().enumerate() {
            let (codes, groups, mut kept) =
                (narrow.level(block, steps), allowed.len().div_ceil(GROUP_MAX), 0);
            let (tails, is_tested) = (tails(codes), steps.end * size_of::<Quad>() >= pass.width as usize);
            for turn in 0..groups {
                let group = turn * GROUP_MAX..allowed.len().min((turn + 1) * GROUP_MAX);
                let own = |&(at, _): &(usize, u32)| &self.queries[at].narrow().prepared.code[steps.clone()];
                self.multiply(codes, (turn, groups), allowed[group.clone()].iter().map(own), products);
                for (place, products) in group.zip(&*products) {
                    let (at, mut bits) = allowed[place];
                    let (query, mut sums) =
                        (self.queries[at].narrow(), if level > 0 { heads[at] } else { [0; BLOCK_ROWS] });
                    let excess = query.excesses[level];
                    for lane in 0..BLOCK_ROWS {
                        sums[lane] = sums[lane].wrapping_add(products[lane]).wrapping_sub(excess);
                    }
                    if is_tested {
                        bits &= query.prepared.reaching(&sums, terms, self.queries[at].threshold());
                    }
                    if bits != 0 {
                        let factor = query.tail_factor(steps.end - 1);
                        for lane in 0..BLOCK_ROWS {
                            sums[lane] = sums[lane].wrapping_sub(factor.wrapping_mul(tails[lane]));
                        }
                        heads[at] = sums;
                        (allowed[kept], kept) = ((at, bits), kept + 1);
                    }
                }
            }
            allowed.truncate(kept);
            if kept == 0 {
                return;
            }
            counts.candidates = counts.candidates.saturating_add(if is_tested { kept as u32 } else { 0 });
        }
        let pairs: u32 = allowed.iter().map(|(_, bits)| bits.count_ones()).sum();
        if pairs > DIRECT_PAIRS_MAX + (self.queries.len() / (2 * QUERIES_A_READ)) as u32 {
            let codes = BLOCK_ROWS * allowed.len().div_ceil(2 * QUERIES_A_READ);
            counts.full_codes = counts.full_codes.saturating_add(codes as u32);
            return;
        }
        let last = &self.levels[self.levels.len() - 1];
        let tails = tails(narrow.level(block, last));
        for (at, bits) in allowed.drain(..) {
            let query = self.queries[at].narrow();
            for lane in lanes(bits).map(|lane| lane as usize) {
                let (estimate, _) = query.prepared.estimate(&heads[at], terms, lane);
                heads[at][lane] += query.tail_factor(last.end - 1) * tails[lane];
                let (with_tail, margin) = query.prepared.estimate(&heads[at], terms, lane);
                let row = first_row + lane as u32;
                self.consider(
                    &self.queries[at],
                    &mut candidates[at],
                    row,
                    (estimate, with_tail + margin),
                    spare,
                );
            }
        }
    }

    #[inline(always)]
    fn scan_block(&self, block: &Block, first_row: u32, state: &mut ThreadState) {
        let ThreadState { candidates, allowed, products, spare, .. } = state;
        let groups = allowed.len().div_ceil(GROUP_MAX);
        for (turn, group) in allowed.chunks(GROUP_MAX).enumerate() {
            let codes = group.iter().map(|&(at, _)| &self.queries[at].prepared.code[..]);
            self.multiply(block.codes, (turn, groups), codes, products);
            for (&(at, bits), products) in group.iter().zip(&*products) {
                let query = &self.queries[at];
                for lane in lanes(bits & query.prepared.reaching(products, block.terms, query.threshold())) {
                    let (estimate, margin) = query.prepared.estimate(products, block.terms, lane as usize);
                    self.consider(
                        query,
                        &mut candidates[at],
                        first_row + lane,
                        (estimate, estimate + margin),
                        spare,
                    );
                }
            }
        }
    }

    fn consider(
        &self,
        query: &ScanQuery,
        candidates: &mut Candidates,
        row: u32,
        (estimate, bound): (f32, f32),
        spare: &mut Vec<f32>,
    ) {
        if estimate >= query.threshold() {
            return self.rescore(query, candidates, row, spare);
        }
        candidates.deferred.push(Key::new(bound, row));
        if candidates.deferred.len() == DEFERRED_MAX {
            self.rescore_deferred(query, candidates, spare);
        }
    }

    /// Rescores the deferred rows that can still matter, best bound first.
    fn rescore_deferred(&self, query: &ScanQuery, candidates: &mut Candidates, spare: &mut Vec<f32>) {
        candidates.deferred.retain(|bound| bound.value() >= query.threshold());
        candidates.deferred.sort_unstable();
        while let Some(bound) = candidates.deferred.pop() {
            if bound.value() >= query.threshold() {
                self.rescore(query, candidates, bound.row(), spare);
            }
        }
    }

    fn rescore(&self, query: &ScanQuery, candidates: &mut Candidates, row: u32, spare: &mut Vec<f32>) {
        candidates.rescored += 1;
        if query.top.score(
            (self.rows, self.kernel),
            &query.prepared.values,
            row,
            &mut candidates.found,
            spare,
        ) {
            query.publish(&mut candidates.found);
        }
    }
}

/// The bits that are set, lowest first.
#[inline(always)]
pub(crate) fn lanes(mut bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lane)
    })
}
