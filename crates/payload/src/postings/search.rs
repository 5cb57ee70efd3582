//! The exact top k by a sum over terms, with block-max MaxScore pruning. Sums are in float64.
//!
//! Once k hits are known, the lowest of their scores is a floor that rules other members out. The best hits mostly have
//! the rarest terms, so the terms are put in tiers by rarity, and a pass over all segments ranks the members whose rarest
//! term is in one tier. By the time of the long lists, the floor is usually too high for them alone.

use std::time::Instant;

use truenear_core::{Predicate, Words};
use truenear_device::Hit;

use super::window::{Candidate, Term, WINDOW_MAX, Window};
use super::{List, Members, Part, QueryTerms, Scorer, Segment};
use crate::error::{IndexError, check_deadline};
use crate::scan::Passing;
use crate::{TopK, bits};

/// Places that are searched before the floor is raised. The first windows are short, to get one soon.
const WINDOW_MIN: usize = 128;
/// The rest of a segment is searched at once if it has no more than one posting for this many places of a window.
const PLACES_A_FEW: usize = 8;
/// Testing one label by itself takes about as long as a scan takes for this many.
const SCANNED_A_TEST: usize = 256;

pub struct Search<'a> {
    pub filter: Option<&'a Predicate>,
    pub threshold: Option<f32>,
    pub k: usize,
    pub deadline: Option<Instant>,
}

/// A search while it goes through the segments.
struct Ranking<'a, T, F> {
    search: &'a Search<'a>,
    best: TopK<T>,
    tie: F,
    /// The labels that pass the filter, once it has refused so many that a scan is quicker.
    passing: Option<Passing>,
    refused: usize,
    window_len: usize,
    window: Window,
}

impl Search<'_> {
    /// The best of the live members that have one of the terms, the best first. `labels` must have those of all live
    /// members, `scorer` scores a term in a segment, and of equal scores the lowest `tie` wins.
    pub(crate) fn run<'s, C, S: Scorer, T: Ord>(
        &self,
        terms: &QueryTerms<'s, C>,
        labels: &Words,
        scorer: impl Fn(&'s Segment<C>, usize) -> S,
        tie: impl Fn(&Members, usize) -> T,
    ) -> Result<Vec<Hit>, IndexError> {
        let mut ranking = Ranking {
            search: self,
            best: TopK::new(self.k, self.threshold),
            tie,
            passing: None,
            refused: 0,
            window_len: WINDOW_MIN,
            window: Window::default(),
        };
        let (order, ends) = terms.tiers();
        // By part, and then in that order. Each is worked out when it is first needed.
        let mut bounds = vec![None; terms.parts.len() * order.len()];
        let (mut own, mut ranked) = (Vec::new(), Vec::new());
        for (&first, &end) in [0].iter().chain(&ends).zip(&ends) {
            for ((at, part), bounds) in terms.parts.iter().enumerate().zip(bounds.chunks_mut(order.len())) {
                check_deadline(self.deadline)?;
                let mut term = |place: usize| {
                    let (list, scorer) = (terms.list(order[place], at)?, scorer(&part.segment, order[place]));
                    let bound = *bounds[place].get_or_insert_with(|| scorer.bound(list.blocks()));
                    Some(Term { list, scorer, cursor: 0, bound, weaker: 0.0, stronger: 0.0 })
                };
                own.clear();
                own.extend((first..end).filter_map(&mut term));
                let tier_len = own.len();
                if tier_len == 0 {
                    continue;
                }
                own.extend((end..order.len()).filter_map(&mut term));
                let commoner = arrange(&mut own, tier_len);
                if own.last().is_some_and(|term| term.weaker + term.bound < ranking.floor()) {
                    continue;
                }
                ranked.clear();
                ranked.extend(order[..first].iter().filter_map(|&term| Some((terms.list(term, at)?, 0))));
                ranking.scan_filter_if_due(labels)?;
                ranking.rank(part, &mut own, commoner, &mut ranked)?;
            }
        }
        Ok(ranking.best.finish())
    }
}

/// Moves the terms after the first `tier_len` to the front, and returns their number. Each side gets its weakest first.
fn arrange<S>(terms: &mut [Term<S>], tier_len: usize) -> usize {
    terms.reverse();
    let commoner = terms.len() - tier_len;
    terms[..commoner].sort_by(|a, b| a.bound.total_cmp(&b.bound));
    terms[commoner..].sort_by(|a, b| a.bound.total_cmp(&b.bound));
    let (mut weaker, mut stronger) = (0.0, 0.0);
    terms.iter_mut().for_each(|term| (term.weaker, weaker) = (weaker, weaker + term.bound));
    terms.iter_mut().rev().for_each(|term| (term.stronger, stronger) = (stronger, stronger + term.bound));
    commoner
}

impl<T: Ord, F: Fn(&Members, usize) -> T> Ranking<'_, T, F> {
    /// A sum or a bound below this makes no hit, however it was rounded.
    fn floor(&mut self) -> f64 {
        let lowest = f64::from(self.best.lowest());
        lowest - lowest.abs() * 1e-6 - 1e-40
    }

    fn scan_filter_if_due(&mut self, labels: &Words) -> Result<(), IndexError> {
        if let Some(filter) = self.search.filter.filter(|_| self.passing.is_none())
            && self.refused * SCANNED_A_TEST > 32 * labels.capacity()
        {
            self.passing = Some(Passing::of(filter, labels)?);
        }
        Ok(())
    }

    /// Ranks the members that have one of the terms after the first `commoner`. Those in the lists of `ranked`, which come
    /// with their cursors, have had their turn.
    fn rank<C, S: Scorer>(
        &mut self,
        part: &Part<C>,
        terms: &mut [Term<S>],
        commoner: usize,
        ranked: &mut [(List, usize)],
    ) -> Result<(), IndexError> {
        let members = &part.segment.members;
        let allowed = self.passing.as_ref().map(|passing| part.places_among(&passing.0));
        loop {
            let floor = self.floor();
            let weak_count = terms.partition_point(|term| term.weaker + term.bound < floor).max(commoner);
            let (weak, essential) = terms.split_at_mut(weak_count);
            let postings: usize = essential.iter().map(|term| term.list.places.len() - term.cursor).sum();
            if postings == 0 {
                return Ok(());
            }
            check_deadline(self.search.deadline)?;
            let candidates = if postings * PLACES_A_FEW <= self.window_len {
                self.window.search_few(floor, (weak, essential))
            } else {
                let next = essential.iter().filter_map(|term| term.list.places.get(term.cursor)).min();
                let start = next.map_or(0, |&place| usize::from(place) / 32 * 32);
                let places = start..members.len().min(start + self.window_len);
                self.window.search(places, floor, (weak, essential), allowed.as_deref())
            };
            self.window_len = (2 * self.window_len).min(WINDOW_MAX);
            for &Candidate { place, sum } in candidates {
                let score = sum as f32 + 0.0;
                if !self.best.wants(score)
                    || bits::has(&part.dead, place.into())
                    || ranked.iter_mut().any(|(list, cursor)| list.advance_to(cursor, place))
                {
                    continue;
                }
                let label = members.labels[usize::from(place)];
                let passes = match &self.passing {
                    Some(passing) => passing.has(label),
                    None => self.search.filter.is_none_or(|filter| filter.passes(label)),
                };
                if passes {
                    self.best.offer(Hit { label, score }, (self.tie)(members, place.into()));
                }
                self.refused += usize::from(!passes);
            }
        }
    }
}
