//! Finds the members of a window of places whose sums over some terms can reach a floor.
//!
//! The weakest terms, whose bounds together stay below the floor, cannot make a hit by themselves. So only the other,
//! essential lists are read through, less the blocks that cannot reach the floor, and the weak terms are looked up for
//! the members that still can. Where a hit needs a weak term too, its bitmap rules members out before any is scored.

use std::ops::Range;

use super::{BLOCK_LEN, List, Scorer};
use crate::bits;

pub const WINDOW_MAX: usize = 4096;
/// Looking a member up in a list takes about as long as reading this many postings.
const READ_A_LOOKUP: usize = 8;
const READ_A_BITMAP_LOOKUP: usize = 2;

pub struct Term<'a, S> {
    pub list: List<'a>,
    pub scorer: S,
    pub cursor: usize,
    pub bound: f64,
    /// The sum of the bounds of the terms before it, which are the weaker ones, and of those after it.
    pub weaker: f64,
    pub stronger: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Candidate {
    pub place: u16,
    pub sum: f64,
}

/// The scratch space of a search.
pub struct Window {
    /// It begins at a multiple of 32.
    places: Range<usize>,
    floor: f64,
    /// A bit for each place that may be a hit, or empty if all may.
    mask: Vec<u32>,
    /// By place in the window. Only several essential terms need them.
    sums: Vec<f64>,
    summed: [u32; WINDOW_MAX / 32],
    /// Only the first `count` are in use.
    candidates: Box<[Candidate; WINDOW_MAX]>,
    count: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            places: 0..0,
            floor: 0.0,
            mask: Vec::new(),
            sums: Vec::new(),
            summed: [0; _],
            candidates: Box::new([Candidate::default(); _]),
            count: 0,
        }
    }
}

impl Window {
    /// The members that have an essential term and reach the floor, ascending. It may leave out those that are not
    /// `allowed`, and it moves the cursors of the essential terms past the window.
    pub fn search<S: Scorer>(
        &mut self,
        places: Range<usize>,
        floor: f64,
        (weak, essential): (&mut [Term<S>], &mut [Term<S>]),
        allowed: Option<&[u32]>,
    ) -> &[Candidate] {
        (self.places, self.floor) = (places, floor);
        self.find_mask(weak, allowed);
        let (start, more, mut count) = (self.places.start, essential[0].weaker, 0);
        let (reader, candidates) =
            (Reader { places: &self.places, floor, mask: &self.mask }, &mut *self.candidates);
        // Whether a candidate stays is hard to predict, so it is written either way.
        let mut offer = |place, sum| {
            candidates[count % WINDOW_MAX] = Candidate { place, sum };
            count += usize::from(sum + more >= floor);
        };
        if let [only] = essential {
            reader.read(only, offer);
        } else {
            self.sums.resize(WINDOW_MAX, 0.0);
            for term in essential {
                reader.read(term, |place, score| {
                    self.sums[usize::from(place) - start] += score;
                    bits::set(&mut self.summed, usize::from(place) - start);
                });
            }
            bits::ones(&self.summed)
                .for_each(|at| offer((start + at) as u16, std::mem::take(&mut self.sums[at])));
            self.summed.fill(0);
        }
        self.count = count;
        weak.iter_mut().rev().for_each(|term| self.look_up(term));
        &self.candidates[..self.count]
    }

    /// The same for all the rest of a segment, in which the essential terms have at most `WINDOW_MAX` postings. Their
    /// members lie far apart, so each step takes them all, and its misses of the cache overlap.
    pub fn search_few<S: Scorer>(
        &mut self,
        floor: f64,
        (weak, essential): (&mut [Term<S>], &mut [Term<S>]),
    ) -> &[Candidate] {
        (self.floor, self.count) = (floor, 0);
        for Term { list, scorer, cursor, .. } in &mut *essential {
            let postings = list.places[*cursor..].iter().zip(list.first + *cursor..);
            for ((&place, posting), candidate) in postings.zip(&mut self.candidates[self.count..]) {
                *candidate = Candidate { place, sum: scorer.score(posting, place) };
            }
            self.count += list.places.len() - std::mem::replace(cursor, list.places.len());
        }
        if essential.len() > 1 {
            self.add_up();
        }
        let least = floor - essential[0].weaker;
        self.retain(|candidate| candidate.sum >= least);
        weak.iter_mut().rev().for_each(|term| self.look_up(term));
        &self.candidates[..self.count]
    }

    /// Makes one candidate of those with the same place.
    fn add_up(&mut self) {
        let all = &mut self.candidates[..self.count];
        all.sort_by_key(|candidate| candidate.place);
        let mut last = 0;
        for at in 1..all.len() {
            if all[at].place == all[last].place {
                all[last].sum += all[at].sum;
            } else {
                last += 1;
                all[last] = all[at];
            }
        }
        self.count = self.count.min(last + 1);
    }

    /// A hit has each weak term without which the others fall short, and one of any weak terms without which they do.
    fn find_mask<S>(&mut self, weak: &[Term<S>], allowed: Option<&[u32]>) {
        let (words, floor) = (self.places.start / 32..self.places.end.div_ceil(32), self.floor);
        self.mask.clear();
        let essential = weak.last().map_or(f64::INFINITY, |strongest| strongest.stronger);
        let wanted = &weak[weak.partition_point(|term| term.weaker + essential < floor).saturating_sub(1)..];
        if essential < floor && wanted.len() > 1 && wanted.iter().all(|term| term.list.bits.is_some()) {
            self.mask.resize(words.len(), 0);
            for bits in wanted.iter().filter_map(|term| term.list.bits) {
                self.mask.iter_mut().zip(&bits[words.clone()]).for_each(|(word, other)| *word |= other);
            }
        }
        let required = weak.iter().filter(|term| term.weaker + term.stronger < floor);
        for bits in required.filter_map(|term| term.list.bits).chain(allowed) {
            self.mask.resize(words.len(), !0);
            self.mask.iter_mut().zip(&bits[words.clone()]).for_each(|(word, other)| *word &= other);
        }
    }

    /// Adds a weak term to the candidates, and drops those that can no longer reach the floor.
    fn look_up<S: Scorer>(&mut self, Term { list, scorer, cursor, bound, weaker, .. }: &mut Term<S>) {
        let (least, bound) = (self.floor - *weaker, *bound);
        let Some(bits) = list.bits else {
            return self.retain(|Candidate { place, sum }| {
                if list.advance_to(cursor, *place) {
                    *sum += scorer.score(list.first + *cursor, *place);
                }
                *sum >= least
            });
        };
        self.retain(|it| (it.sum >= least) | (bits::has(bits, it.place.into()) & (it.sum + bound >= least)));
        self.retain(|Candidate { place, sum }| {
            if bits::has(bits, (*place).into()) {
                *sum += scorer.score(list.first + list.rank(bits, (*place).into()), *place);
            }
            *sum >= least
        });
    }

    #[inline]
    fn retain(&mut self, mut stays: impl FnMut(&mut Candidate) -> bool) {
        let mut count = 0;
        for at in 0..self.count {
            let mut candidate = self.candidates[at % WINDOW_MAX];
            let stays = stays(&mut candidate);
            self.candidates[count % WINDOW_MAX] = candidate;
            count += usize::from(stays);
        }
        self.count = count;
    }
}

/// Reads the essential lists in one window.
struct Reader<'a> {
    places: &'a Range<usize>,
    floor: f64,
    mask: &'a [u32],
}

impl Reader<'_> {
    /// Visits the places and scores of a term's postings. A member that is passed over may get too low a sum, but its
    /// true one makes no hit either.
    #[inline]
    fn read<S: Scorer>(&self, term: &mut Term<S>, mut visit: impl FnMut(u16, f64)) {
        let Term { list, scorer, weaker, stronger, .. } = term;
        let (start, mut cursor) = (self.places.start, term.cursor);
        let end = list.seek(cursor, self.places.end);
        term.cursor = end;
        let masked = if self.mask.is_empty() { self.places.len() } else { bits::count(self.mask) };
        match list.bits {
            Some(own) if masked * READ_A_BITMAP_LOOKUP < self.places.len() => {
                let mut both = [0; WINDOW_MAX / 32];
                both.iter_mut()
                    .zip(self.mask)
                    .zip(&own[start / 32..])
                    .for_each(|((both, a), b)| *both = a & b);
                bits::ones(&both[..self.mask.len()]).map(|at| start + at).for_each(|place| {
                    visit(place as u16, scorer.score(list.first + list.rank(own, place), place as u16));
                });
            }
            None if masked * READ_A_LOOKUP < end - cursor => {
                for place in bits::ones(self.mask).map(|at| (start + at) as u16) {
                    if list.advance_to(&mut cursor, place) {
                        visit(place, scorer.score(list.first + cursor, place));
                    }
                }
            }
            _ => {
                while cursor < end {
                    let block = (list.first + cursor) / BLOCK_LEN;
                    let stop = end.min((block + 1) * BLOCK_LEN - list.first);
                    if scorer.bound(block..block + 1) + *weaker + *stronger >= self.floor {
                        for (&place, posting) in list.places[cursor..stop].iter().zip(list.first + cursor..) {
                            visit(place, scorer.score(posting, place));
                        }
                    }
                    cursor = stop;
                }
            }
        }
    }
}
