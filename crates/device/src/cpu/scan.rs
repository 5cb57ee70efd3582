//! One pass over the codes for a whole batch.
//!
//! Each thread keeps the best rows that it has seen for each query, and rescores a row as soon as its
//! bound reaches the k-th of them. Nothing can overflow, so the CPU needs no fallback.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;
use truenear_core::Label;

use super::bound::{Probe, Space};
use super::dot::Kernel;
use super::exact::{self, Key, ordered, unordered};
use super::{Cpu, Segment};
use crate::Hit;
use crate::backend::{Ask, Batch, Input, Outcome, Rows, code_bytes};

/// Rows in one word of a bitmap.
const WORD_ROWS: usize = 32;
/// Words that a thread takes at a time.
const TASK_WORDS: u32 = 32;

struct Seeker {
    ask: Ask,
    probe: Probe,
    /// The highest cut that any thread has earned, as [`ordered`] bits.
    cut: AtomicU32,
}

/// One thread's best rows for one query.
#[derive(Clone, Default)]
struct Shortlist {
    keys: Vec<Key>,
    rescored: u32,
}

struct Scan<'a> {
    rows: &'a Rows<'a, Cpu>,
    batch: &'a Batch<'a, Cpu>,
    seekers: Vec<&'a Seeker>,
    /// For each mask, its excluded rows, ascending.
    excluded: Vec<Vec<u32>>,
    kernel: Kernel,
    next_word: AtomicU32,
}

pub(super) fn search(rows: &Rows<Cpu>, batch: &Batch<Cpu>, pooled: &[f32]) -> (Vec<Outcome>, Vec<Hit>) {
    let (space, dimension) = (Space::new(&rows.field, batch.centre), rows.field.dimension as usize);
    let prepare = |&ask: &Ask| {
        let vector = match ask.input {
            Input::Vector(index) => &batch.vectors[index * dimension..],
            Input::Bag(index) => &pooled[index * dimension..],
        };
        let probe = space.probe(&vector[..dimension], code_bytes(&rows.field))?;
        Ok(Seeker { ask, cut: ordered(probe.cut(ask.floor)).into(), probe })
    };
    let prepared: Vec<Result<Seeker, u32>> = batch.queries.par_iter().with_min_len(8).map(prepare).collect();
    let sorted = |mut rows: Vec<u32>| {
        rows.sort_unstable();
        rows
    };
    let scan = Scan {
        rows,
        batch,
        seekers: prepared.iter().flatten().filter(|seeker| seeker.ask.k > 0).collect(),
        excluded: batch
            .masks
            .iter()
            .map(|mask| sorted(bytemuck::cast_slice(mask.exclude).to_vec()))
            .collect(),
        kernel: Kernel::best(),
        next_word: 0.into(),
    };
    let threads = (scan.words().div_ceil(TASK_WORDS) as usize).clamp(1, rayon::current_num_threads());
    let merged = (0..threads).into_par_iter().map(|_| scan.run()).reduce_with(merge);
    let mut shortlists = merged.into_iter().flatten();

    let (mut outcomes, mut hits) = (Vec::new(), Vec::new());
    for (seeker, ask) in prepared.iter().zip(&batch.queries) {
        let end = hits.len() + ask.k as usize;
        let list = if seeker.is_ok() && ask.k > 0 { shortlists.next() } else { None };
        let Shortlist { mut keys, rescored } = list.unwrap_or_default();
        keys.sort_unstable_by(|a, b| b.cmp(a));
        keys.truncate(ask.k as usize);
        hits.extend(keys.iter().map(|&key| hit(rows, key)));
        hits.resize(end, bytemuck::Zeroable::zeroed());
        let route = seeker.as_ref().err().copied().unwrap_or(Outcome::SIEVE);
        outcomes.push(Outcome { count: keys.len() as u32, route, rescored });
    }
    (outcomes, hits)
}

fn merge(mut lists: Vec<Shortlist>, others: Vec<Shortlist>) -> Vec<Shortlist> {
    for (list, other) in lists.iter_mut().zip(others) {
        list.keys.extend(other.keys);
        list.rescored += other.rescored;
    }
    lists
}

fn hit(rows: &Rows<Cpu>, key: Key) -> Hit {
    let (segment, row) = rows.locate(key.row());
    let score = if rows.field.metric.is_distance() { 0.0 - key.merit() } else { key.merit() };
    Hit { label: segment.labels[row], score }
}

impl Scan<'_> {
    fn words(&self) -> u32 {
        self.rows.tiles * (crate::backend::TILE_ROWS / WORD_ROWS as u32)
    }

    fn run(&self) -> Vec<Shortlist> {
        let mut lists = vec![Shortlist::default(); self.seekers.len()];
        let (mut open, mut spare) = (vec![0; self.batch.masks.len()], Vec::new());
        loop {
            let start = self.next_word.fetch_add(TASK_WORDS, Relaxed);
            if start >= self.words() {
                return lists;
            }
            for word in start..self.words().min(start + TASK_WORDS) {
                let first_row = word * WORD_ROWS as u32;
                let (segment, offset) = self.rows.locate(first_row);
                let Some(labels) = segment.labels.get(offset..).and_then(<[_]>::first_chunk) else {
                    continue;
                };
                self.open_rows(word, labels, &mut open);
                let live = self.batch.live.word(word as usize);
                for (seeker, list) in self.seekers.iter().zip(&mut lists) {
                    let bits = seeker.ask.mask.map_or(live, |mask| open[mask]);
                    self.sieve(seeker, list, (segment, offset, first_row), bits, &mut spare);
                }
            }
        }
    }

    /// Evaluates every mask on one word's rows.
    fn open_rows(&self, word: u32, labels: &[Label; WORD_ROWS], open: &mut [u32]) {
        for ((open, mask), excluded) in open.iter_mut().zip(&self.batch.masks).zip(&self.excluded) {
            let later = &excluded[excluded.partition_point(|row| row / 32 < word)..];
            let here = later.iter().take_while(|&row| row / 32 == word);
            let bits = here.fold(mask.live.word(word as usize), |bits, row| bits & !(1 << (row % 32)));
            *open = mask.filter.map_or(bits, |filter| filter.passing(labels, bits));
        }
    }

    fn sieve(
        &self,
        seeker: &Seeker,
        list: &mut Shortlist,
        (segment, offset, first_row): (&Segment, usize, u32),
        mut bits: u32,
        spare: &mut Vec<f32>,
    ) {
        let (probe, width) = (&seeker.probe, seeker.probe.code.len());
        while bits != 0 {
            let (row, at) = (first_row + bits.trailing_zeros(), offset + bits.trailing_zeros() as usize);
            bits &= bits - 1;
            let product = self.kernel.product(&probe.code, &segment.codes[at * width..][..width]);
            if probe.upper_bound(product, &segment.terms[at]) >= unordered(seeker.cut.load(Relaxed)) {
                let merit = exact::merit(self.rows.field.metric, &probe.values, segment.vector(at, spare));
                list.offer(seeker, merit, row);
            }
        }
    }
}

impl Shortlist {
    fn offer(&mut self, seeker: &Seeker, merit: f32, row: u32) {
        self.rescored += 1;
        if merit < seeker.ask.floor {
            return;
        }
        self.keys.push(Key::new(merit, row));
        let k = seeker.ask.k as usize;
        if self.keys.len() > k + k / 2 {
            let (_, kth, _) = self.keys.select_nth_unstable_by(k - 1, |a, b| b.cmp(a));
            seeker.cut.fetch_max(ordered(seeker.probe.cut(kth.merit())), Relaxed);
            self.keys.truncate(k);
        }
    }
}
