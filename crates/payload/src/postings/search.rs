//! The exact top k by a sum over terms, with block-max MaxScore pruning.
//!
//! Once k hits are known, the lowest of their scores is a threshold. The weakest terms, whose bounds together stay below
//! it, cannot make a hit by themselves. So only the other, essential lists are read through, less the blocks that cannot
//! reach the threshold, and the weak terms are looked up for the members that still can. Sums are in float64.

use std::ops::Range;
use std::time::Instant;

use truenear_core::{Predicate, Words};
use truenear_device::Hit;

use super::{BLOCK_LEN, List, Members, Part, Segment, Segments};
use crate::error::{IndexError, check_deadline};
use crate::scan::Passing;
use crate::{TopK, bits};

/// Places whose sums are gathered before the threshold is raised. The first windows are short, to get one soon.
const WINDOW_MIN: usize = 128;
const WINDOW_MAX: usize = 4096;
/// Testing one label by itself takes about as long as a scan takes for this many.
const SCANNED_A_TEST: usize = 256;
/// Looking a member up in a list takes about as long as reading this many postings.
const READ_A_LOOKUP: usize = 8;

/// One term's share of the scores in one segment.
pub trait Scorer {
    /// No posting in these blocks scores more. It is at least zero, and infinite if one may score less than zero.
    fn bound(&self, blocks: Range<usize>) -> f64;
    fn score(&self, posting: usize, place: u16) -> f64;
}

pub struct Search<'a> {
    pub filter: Option<&'a Predicate>,
    pub threshold: Option<f32>,
    pub k: usize,
    pub deadline: Option<Instant>,
}

struct Term<'a, S> {
    list: List<'a>,
    scorer: S,
    cursor: usize,
    bound: f64,
    /// The sum of the bounds of the terms before it, which are the weaker ones, and of those after it.
    weaker: f64,
    stronger: f64,
}

#[derive(Clone, Copy)]
struct Candidate {
    place: u16,
    sum: f64,
    has_term: bool,
}

/// A search while it goes through the segments.
struct Ranking<'a, T, F> {
    search: &'a Search<'a>,
    best: TopK<T>,
    tie: F,
    /// The labels that pass the filter, once it has refused so many that a scan is quicker.
    passing: Option<Passing>,
    refused: usize,
    window: usize,
    sums: Vec<f64>,
    summed: [u32; WINDOW_MAX / 32],
    candidates: Vec<Candidate>,
}

impl Search<'_> {
    /// The best of the live members that are in a list, the best first. `labels` must have those of all live members,
    /// `lists` gives the query's terms in a segment, and of equal scores the lowest `tie` wins.
    pub(crate) fn run<'s, C, S: Scorer, T: Ord, L: Iterator<Item = (List<'s>, S)>>(
        &self,
        segments: &'s Segments<C>,
        labels: &Words,
        lists: impl Fn(&'s Segment<C>) -> L,
        tie: impl Fn(&Members, usize) -> T,
    ) -> Result<Vec<Hit>, IndexError> {
        let mut ranking = Ranking {
            search: self,
            best: TopK::new(self.k, self.threshold),
            tie,
            passing: None,
            refused: 0,
            window: WINDOW_MIN,
            sums: vec![0.0; WINDOW_MAX],
            summed: [0; _],
            candidates: Vec::new(),
        };
        for part in &segments.parts {
            if let Some(filter) = self.filter.filter(|_| ranking.passing.is_none())
                && ranking.refused * SCANNED_A_TEST > 32 * labels.capacity()
            {
                ranking.passing = Some(Passing::of(filter, labels)?);
            }
            ranking.rank(part, &mut weakest_first(lists(&part.segment)))?;
        }
        Ok(ranking.best.finish())
    }
}

fn weakest_first<'a, S: Scorer>(lists: impl Iterator<Item = (List<'a>, S)>) -> Vec<Term<'a, S>> {
    let term = |(list, scorer): (List<'a>, S)| Term {
        bound: scorer.bound(list.blocks()),
        list,
        scorer,
        cursor: 0,
        weaker: 0.0,
        stronger: 0.0,
    };
    let mut terms: Vec<_> = lists.filter(|(list, _)| !list.places.is_empty()).map(term).collect();
    terms.sort_by(|a, b| a.bound.total_cmp(&b.bound));
    let (mut weaker, mut stronger) = (0.0, 0.0);
    terms.iter_mut().for_each(|term| (term.weaker, weaker) = (weaker, weaker + term.bound));
    terms.iter_mut().rev().for_each(|term| (term.stronger, stronger) = (stronger, stronger + term.bound));
    terms
}

impl<T: Ord, F: Fn(&Members, usize) -> T> Ranking<'_, T, F> {
    /// A sum or a bound below this makes no hit, however it was rounded.
    fn floor(&mut self) -> f64 {
        let lowest = f64::from(self.best.lowest());
        lowest - lowest.abs() * 1e-6 - 1e-40
    }

    fn rank<C, S: Scorer>(&mut self, part: &Part<C>, terms: &mut [Term<S>]) -> Result<(), IndexError> {
        let weak_count =
            |terms: &[Term<S>], floor: f64| terms.partition_point(|term| term.weaker + term.bound < floor);
        let floor = self.floor();
        if let Some(allowed) = self.passing.as_ref().map(|passing| part.places_among(&passing.0)) {
            let essential = &terms[weak_count(terms, floor)..];
            let postings: usize = essential.iter().map(|term| term.list.places.len()).sum();
            if bits::count(&allowed) * essential.len() * READ_A_LOOKUP < postings {
                let candidate = |place| Candidate { place: place as u16, sum: 0.0, has_term: false };
                self.candidates.extend(bits::ones(&allowed).map(candidate));
                return self.finish(part, terms, floor);
            }
        }
        loop {
            let floor = self.floor();
            let (weak, essential) = terms.split_at_mut(weak_count(terms, floor));
            let next = essential.iter().filter_map(|term| term.list.places.get(term.cursor)).min();
            let Some(start) = next.map(|&place| usize::from(place)) else { return Ok(()) };
            essential.iter_mut().for_each(|term| self.add_window(term, start, floor));
            self.window = (2 * self.window).min(WINDOW_MAX);
            let more = essential[0].weaker;
            for at in bits::ones(&self.summed) {
                let sum = std::mem::take(&mut self.sums[at]);
                if sum + more >= floor {
                    self.candidates.push(Candidate { place: (start + at) as u16, sum, has_term: true });
                }
            }
            self.summed.fill(0);
            self.finish(part, weak, floor)?;
        }
    }

    /// Adds an essential term's postings in the window to the sums. A member in a block that is passed over may get
    /// too low a sum, but its true one makes no hit either.
    fn add_window<S: Scorer>(&mut self, term: &mut Term<S>, start: usize, floor: f64) {
        let Term { list, scorer, cursor, weaker, stronger, .. } = term;
        let end = list.seek(*cursor, start + self.window);
        while *cursor < end {
            let block = (list.first + *cursor) / BLOCK_LEN;
            let stop = end.min((block + 1) * BLOCK_LEN - list.first);
            if scorer.bound(block..block + 1) + *weaker + *stronger >= floor {
                for (&place, posting) in list.places[*cursor..stop].iter().zip(list.first + *cursor..) {
                    let at = usize::from(place) - start;
                    self.sums[at] += scorer.score(posting, place);
                    bits::set(&mut self.summed, at);
                }
            }
            *cursor = stop;
        }
    }

    /// Looks the candidates up in the lists of these terms, the strongest first, and offers those that remain.
    fn finish<C, S: Scorer>(
        &mut self,
        part: &Part<C>,
        terms: &mut [Term<S>],
        floor: f64,
    ) -> Result<(), IndexError> {
        check_deadline(self.search.deadline)?;
        for Term { list, scorer, cursor, weaker, .. } in terms.iter_mut().rev() {
            self.candidates.retain_mut(|candidate| {
                if list.advance_to(cursor, candidate.place) {
                    candidate.sum += scorer.score(list.first + *cursor, candidate.place);
                    candidate.has_term = true;
                }
                candidate.sum + *weaker >= floor
            });
        }
        let members = &part.segment.members;
        for Candidate { place, sum, has_term } in self.candidates.drain(..) {
            let (place, score) = (usize::from(place), sum as f32 + 0.0);
            if !has_term || !self.best.wants(score) || bits::has(&part.dead, place) {
                continue;
            }
            let label = members.labels[place];
            let passes = match &self.passing {
                Some(passing) => passing.has(label),
                None => self.search.filter.is_none_or(|filter| filter.passes(label)),
            };
            if passes {
                self.best.offer(Hit { label, score }, (self.tie)(members, place));
            }
            self.refused += usize::from(!passes);
        }
        Ok(())
    }
}
