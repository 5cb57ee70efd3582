//! Pairs in compressed sparse rows, listed at both ends, so that each point sums its own gradient.

use std::ops::Range;

use rayon::prelude::*;

use crate::NONE;
use crate::pairs::{KINDS, Pairs};

/// Of the pairs of one kind that others made with a point, the most that move it. Without a bound, one
/// point with very many could hold up every step. The pairs left out still move their other end.
pub const CHOSEN_MAX: u32 = 1024;

pub struct Graph {
    /// Where the list of each point and kind starts in `partners`, and then where the last ends.
    pub starts: Vec<u32>,
    pub partners: Vec<u32>,
}

impl Graph {
    /// A list has the point's own choices, and then those who chose it, ascending. Each thread reads all
    /// the pairs and keeps those of its own points, which needs no atomics and gives one order.
    pub fn new(points: usize, pairs: &[Pairs; KINDS]) -> Self {
        let run = points.div_ceil(rayon::current_num_threads()).max(1);
        let runs: Vec<_> = (0..points).step_by(run).map(|first| first..points.min(first + run)).collect();
        let count = |run: &Range<usize>| {
            let mut chosen = vec![0_u32; KINDS * run.len()];
            each_choice_of(run, pairs, |list, _| chosen[list] += 1);
            chosen
        };
        let chosen: Vec<_> = runs.par_iter().map(count).collect();

        let own = |list: usize| pairs[list % KINDS].of(list / KINDS).iter().copied().filter(|&to| to != NONE);
        let mut starts = vec![0];
        for (list, chosen) in chosen.iter().flatten().enumerate() {
            starts.push(starts[list] + own(list).count() as u32 + CHOSEN_MAX.min(*chosen));
        }
        let mut graph = Self { partners: vec![0; starts[KINDS * points] as usize], starts };
        let spans: Vec<_> = runs.iter().map(|run| graph.span(run.clone())).collect();
        let mut rest = &mut graph.partners[..];
        let shares: Vec<_> = spans.iter().filter_map(|span| rest.split_off_mut(..span.len())).collect();

        runs.par_iter().zip(shares).zip(chosen).for_each(|((run, partners), chosen)| {
            let starts = &graph.starts[KINDS * run.start..];
            let start_with_own = |(list, chosen): (usize, u32)| {
                let mut end = starts[list] - starts[0];
                for partner in own(KINDS * run.start + list) {
                    partners[end as usize] = partner;
                    end += 1;
                }
                Tail { start: end, chosen, seen: 0 }
            };
            let mut tails: Vec<_> = chosen.into_iter().enumerate().map(start_with_own).collect();
            each_choice_of(run, pairs, |list, chooser| partners[tails[list].next_slot()] = chooser);
        });
        graph
    }

    /// The part of `partners` that belongs to these points.
    pub fn span(&self, points: Range<usize>) -> Range<usize> {
        self.starts[KINDS * points.start] as usize..self.starts[KINDS * points.end] as usize
    }

    pub fn list(&self, point: usize, kind: usize) -> &[u32] {
        let list = KINDS * point + kind;
        &self.partners[self.starts[list] as usize..self.starts[list + 1] as usize]
    }
}

/// The part of a list that holds those who chose its point.
struct Tail {
    start: u32,
    chosen: u32,
    seen: u32,
}

impl Tail {
    /// If there are too many, several share one entry, so that those which remain are an even sample.
    fn next_slot(&mut self) -> usize {
        let seen = self.seen as usize;
        self.seen += 1;
        let is_thinned = self.chosen > CHOSEN_MAX;
        self.start as usize
            + if is_thinned { seen * CHOSEN_MAX as usize / self.chosen as usize } else { seen }
    }
}

/// Visits each pair that chose one of `points`, with the number of its list among theirs, and the chooser.
fn each_choice_of(points: &Range<usize>, pairs: &[Pairs; KINDS], mut visit: impl FnMut(usize, u32)) {
    let (first, count) = (points.start as u32, points.len() as u32);
    for (kind, pairs) in pairs.iter().enumerate() {
        for (partners, chooser) in pairs.partners.chunks(pairs.width.max(1)).zip(0..) {
            for offset in partners.iter().map(|partner| partner.wrapping_sub(first)).filter(|&at| at < count)
            {
                visit(KINDS * offset as usize + kind, chooser);
            }
        }
    }
}
