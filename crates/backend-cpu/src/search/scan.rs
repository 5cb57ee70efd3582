//! One pass over the codes for a whole batch.
//!
//! Threads take blocks of 32 rows in turn. A block stays in the nearest cache while every query is multiplied by it. A
//! row whose estimate reaches the query's threshold is rescored at once, which raises the threshold for all threads. A
//! row that passes only by its error margin is deferred, since a later threshold will mostly rule it out. Nothing can
//! overflow, so the CPU needs no fallback.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use truenear_core::Label;
use truenear_device::{Batch, Centre, Rows, TILE_ROWS, ordered, unordered};

use super::SORTING_WORK;
use super::top_k::{Key, Scored, TopK};
use crate::Cpu;
use crate::codes::bound::PreparedQuery;
use crate::codes::kernel::{BLOCK_ROWS, GROUP_MAX, Kernel, Products, prefetch};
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

/// A query during a scan.
pub(crate) struct ScanQuery<'a> {
    prepared: PreparedQuery,
    mask: Option<usize>,
    top: &'a TopK,
    /// The bound that a row must reach, as [`ordered`] bits.
    threshold: AtomicU32,
}

impl<'a> ScanQuery<'a> {
    pub fn new(prepared: PreparedQuery, mask: Option<usize>, top: &'a TopK) -> Self {
        Self { threshold: ordered(prepared.threshold(top.floor())).into(), prepared, mask, top }
    }

    #[inline(always)]
    fn threshold(&self) -> f32 {
        unordered(self.threshold.load(Relaxed))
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
        Self { kernel: cpu.kernel, rows, batch, centre, queries, excluded, next_block: 0.into() }
    }

    pub fn run(&self, threads: &Threads, first_block: u32) {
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
            );
        });
    }

    #[inline(always)]
    fn work(&self, blocks: u32, task_blocks: u32) {
        let mut state = ThreadState {
            candidates: vec![Candidates::default(); self.queries.len()],
            masks: vec![0; self.batch.masks.len()],
            allowed: Vec::with_capacity(self.queries.len()),
            products: [[0; BLOCK_ROWS]; GROUP_MAX],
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
        }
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
            return self.scan_block(&block, first_row, state);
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

    #[inline(always)]
    fn scan_block(&self, block: &Block, first_row: u32, state: &mut ThreadState) {
        let ThreadState { candidates, allowed, products, spare, .. } = state;
        // A large batch keeps the memory busy by asking for a part of the next block with each group.
        let groups = allowed.len().div_ceil(GROUP_MAX);
        let (mut ahead, share) = (block.codes.as_ptr_range().end, block.codes.len().div_ceil(groups));
        for group in allowed.chunks(GROUP_MAX) {
            for _ in 0..if groups > 1 { share } else { 0 } {
                prefetch(ahead);
                ahead = ahead.wrapping_add(1);
            }
            let mut codes = [&[][..]; GROUP_MAX];
            for (code, &(at, _)) in codes.iter_mut().zip(group) {
                *code = &self.queries[at].prepared.code;
            }
            self.kernel.products(block.codes, &codes[..group.len()], products);
            for (&(at, bits), products) in group.iter().zip(&*products) {
                let query = &self.queries[at];
                for lane in lanes(bits & query.prepared.reaching(products, block.terms, query.threshold())) {
                    let (estimate, margin) = query.prepared.estimate(products, block.terms, lane as usize);
                    self.consider(query, &mut candidates[at], first_row + lane, (estimate, margin), spare);
                }
            }
        }
    }

    fn consider(
        &self,
        query: &ScanQuery,
        candidates: &mut Candidates,
        row: u32,
        (estimate, margin): (f32, f32),
        spare: &mut Vec<f32>,
    ) {
        if estimate >= query.threshold() {
            return self.rescore(query, candidates, row, spare);
        }
        candidates.deferred.push(Key::new(estimate + margin, row));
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
