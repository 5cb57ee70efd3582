//! One pass over the codes for a whole batch.
//!
//! Threads take blocks of 32 rows in turn. A block stays in the nearest cache while every query is
//! multiplied by it. A row whose estimate reaches the query's cut is rescored at once, which raises the cut
//! for all threads. One that only its bound keeps in is put off, since a later cut will mostly rule it out.
//! Nothing can overflow, so the CPU needs no fallback.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use truenear_core::Label;
use truenear_device::{Batch, Centre, Rows, TILE_ROWS, ordered, unordered};

use super::Cpu;
use super::bound::Probe;
use super::exact::{self, Key};
use super::kernel::{BLOCK_ROWS, GROUP_MAX, Kernel, Products, prefetch};
use super::leaders::Leaders;
use super::search::SORTING_WORK;
use super::segment::Block;
use super::threads::Threads;

/// The most blocks that a thread takes at a time.
const TASK_BLOCKS_MAX: usize = 32;
/// With no more open pairs of a query and a row, scoring them reads less than the block's codes.
const DIRECT_PAIRS_MAX: u32 = 3;
/// Rows that one thread puts off for one query.
const DOUBTFUL_MAX: usize = 512;
/// Queries that can be multiplied by a code in the time that it takes to come from memory.
pub(super) const QUERIES_A_READ: usize = 8;

pub(super) struct Seeker<'a> {
    probe: Probe,
    mask: Option<usize>,
    leaders: &'a Leaders,
    /// The bound that a row must reach, as [`ordered`] bits.
    cut: AtomicU32,
}

impl<'a> Seeker<'a> {
    pub fn new(probe: Probe, mask: Option<usize>, leaders: &'a Leaders) -> Self {
        Self { cut: ordered(probe.cut(leaders.bar().merit())).into(), probe, mask, leaders }
    }

    #[inline(always)]
    fn cut(&self) -> f32 {
        unordered(self.cut.load(Relaxed))
    }

    fn publish(&self, found: &mut Vec<Key>) {
        if let Some(bar) = self.leaders.admit(found) {
            self.cut.fetch_max(ordered(self.probe.cut(bar.merit())), Relaxed);
        }
    }
}

/// What one thread holds for one query.
#[derive(Clone, Default)]
struct Notes {
    /// Rows that were put off, keyed by their bounds.
    doubtful: Vec<Key>,
    /// Rescored rows that the leaders have yet to see.
    found: Vec<Key>,
    rescored: u32,
}

/// What one thread holds.
struct Desk {
    notes: Vec<Notes>,
    /// For each mask, its open rows in the current block.
    masks: Vec<u32>,
    /// The seekers that have open rows in the current block, with those rows.
    open: Vec<(usize, u32)>,
    products: [Products; GROUP_MAX],
    spare: Vec<f32>,
}

pub(super) struct Scan<'a> {
    kernel: Kernel,
    rows: &'a Rows<'a, Cpu>,
    batch: &'a Batch<'a>,
    /// Only segments with this centre are scanned.
    centre: &'a Centre,
    seekers: &'a [Seeker<'a>],
    /// One for each mask.
    excluded: Vec<Exclusion>,
    next_block: AtomicU32,
}

/// Rows to leave out: each block that has any, ascending, with their bits.
pub(super) struct Exclusion(Vec<(u32, u32)>);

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
        seekers: &'a [Seeker<'a>],
    ) -> Self {
        let excluded = Exclusion::of_masks(cpu, batch);
        Self { kernel: cpu.kernel, rows, batch, centre, seekers, excluded, next_block: 0.into() }
    }

    pub fn run(&self, threads: &Threads, first_block: u32) {
        let end = self.rows.tiles * TILE_ROWS / BLOCK_ROWS as u32;
        let blocks = (end - first_block) as usize;
        self.next_block.store(first_block, Relaxed);
        // Even a row of one component has its terms to read and its bound to work out.
        let row_work = self.rows.field.dimension as usize + 32;
        let work = blocks * BLOCK_ROWS * row_work * self.seekers.len().div_ceil(QUERIES_A_READ);
        let count = threads.worth(work);
        let task_blocks = (blocks / (8 * count)).clamp(1, TASK_BLOCKS_MAX);
        threads.map(0..count, work, |_| {
            self.kernel.widely(
                #[inline(always)]
                || self.work(end, task_blocks as u32),
            );
        });
    }

    #[inline(always)]
    fn work(&self, blocks: u32, task_blocks: u32) {
        let mut desk = Desk {
            notes: vec![Notes::default(); self.seekers.len()],
            masks: vec![0; self.batch.masks.len()],
            open: Vec::with_capacity(self.seekers.len()),
            products: [[0; BLOCK_ROWS]; GROUP_MAX],
            spare: Vec::new(),
        };
        while let Some(start) =
            Some(self.next_block.fetch_add(task_blocks, Relaxed)).filter(|&at| at < blocks)
        {
            for block in start..blocks.min(start + task_blocks) {
                self.visit(block, &mut desk);
            }
        }
        for (seeker, notes) in self.seekers.iter().zip(&mut desk.notes) {
            self.settle(seeker, notes, &mut desk.spare);
            seeker.publish(&mut notes.found);
            seeker.leaders.rescored.fetch_add(notes.rescored, Relaxed);
        }
    }

    #[inline(always)]
    fn visit(&self, index: u32, desk: &mut Desk) {
        let first_row = index * BLOCK_ROWS as u32;
        let (segment, offset) = self.rows.locate(first_row);
        let is_ours = segment.centre.version == self.centre.version;
        let Some(block) = segment.block(offset / BLOCK_ROWS).filter(|_| is_ours) else { return };
        self.find_open(index, block.labels, desk);
        let mut pairs = desk.open.iter().scan(0, |pairs, (_, bits)| {
            *pairs += bits.count_ones();
            Some(*pairs)
        });
        if pairs.any(|pairs| pairs > DIRECT_PAIRS_MAX) {
            return self.sieve(&block, first_row, desk);
        }
        for &(at, bits) in &desk.open {
            for lane in lanes(bits) {
                self.rescore(&self.seekers[at], &mut desk.notes[at], first_row + lane, &mut desk.spare);
            }
        }
    }

    /// Evaluates every mask on one block.
    #[inline(always)]
    fn find_open(&self, block: u32, labels: &[Label; BLOCK_ROWS], desk: &mut Desk) {
        for ((open, mask), excluded) in desk.masks.iter_mut().zip(&self.batch.masks).zip(&self.excluded) {
            let bits = mask.live.word(block as usize) & !excluded.word(block);
            *open = mask.filter.map_or(bits, |filter| filter.passing(labels, bits));
        }
        let live = self.batch.live.word(block as usize);
        let open = self.seekers.iter().map(|seeker| seeker.mask.map_or(live, |mask| desk.masks[mask]));
        desk.open.clear();
        desk.open.extend(open.enumerate().filter(|&(_, bits)| bits != 0));
    }

    #[inline(always)]
    fn sieve(&self, block: &Block, first_row: u32, desk: &mut Desk) {
        let Desk { notes, open, products, spare, .. } = desk;
        // A large batch keeps the memory busy by asking for a part of the next block with each group.
        let groups = open.len().div_ceil(GROUP_MAX);
        let (mut ahead, share) = (block.codes.as_ptr_range().end, block.codes.len().div_ceil(groups));
        for group in open.chunks(GROUP_MAX) {
            for _ in 0..if groups > 1 { share } else { 0 } {
                prefetch(ahead);
                ahead = ahead.wrapping_add(1);
            }
            let mut codes = [&[][..]; GROUP_MAX];
            for (code, &(at, _)) in codes.iter_mut().zip(group) {
                *code = &self.seekers[at].probe.code;
            }
            self.kernel.products(block.codes, &codes[..group.len()], products);
            for (&(at, bits), products) in group.iter().zip(&*products) {
                let seeker = &self.seekers[at];
                for lane in lanes(bits & seeker.probe.reaching(products, block.terms, seeker.cut())) {
                    let (estimate, margin) = seeker.probe.estimate(products, block.terms, lane as usize);
                    self.consider(seeker, &mut notes[at], first_row + lane, (estimate, margin), spare);
                }
            }
        }
    }

    fn consider(
        &self,
        seeker: &Seeker,
        notes: &mut Notes,
        row: u32,
        (estimate, margin): (f32, f32),
        spare: &mut Vec<f32>,
    ) {
        if estimate >= seeker.cut() {
            return self.rescore(seeker, notes, row, spare);
        }
        notes.doubtful.push(Key::new(estimate + margin, row));
        if notes.doubtful.len() == DOUBTFUL_MAX {
            self.settle(seeker, notes, spare);
        }
    }

    /// Rescores the rows that were put off and can still matter, best bound first.
    fn settle(&self, seeker: &Seeker, notes: &mut Notes, spare: &mut Vec<f32>) {
        notes.doubtful.retain(|bound| bound.merit() >= seeker.cut());
        notes.doubtful.sort_unstable();
        while let Some(bound) = notes.doubtful.pop() {
            if bound.merit() >= seeker.cut() {
                self.rescore(seeker, notes, bound.row(), spare);
            }
        }
    }

    fn rescore(&self, seeker: &Seeker, notes: &mut Notes, row: u32, spare: &mut Vec<f32>) {
        let (segment, offset) = self.rows.locate(row);
        let vector = segment.vector(offset, spare);
        let merit = self.kernel.widely(
            #[inline(always)]
            || exact::merit(self.rows.field.metric, &seeker.probe.values, vector),
        );
        notes.rescored += 1;
        let key = Key::new(merit, row);
        if key > seeker.leaders.bar() {
            notes.found.push(key);
            if notes.found.len() >= seeker.leaders.batch_len() {
                seeker.publish(&mut notes.found);
            }
        }
    }
}

/// The bits that are set, lowest first.
#[inline(always)]
pub(super) fn lanes(mut bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lane)
    })
}
