//! The terms of a query, each looked up once in every segment.

use std::ops::Range;

use truenear_core::work::{self, Held, Stop};

use super::{List, Part, Segment, Segments};

/// The number of a term that a segment lacks.
const ABSENT: u32 = u32::MAX;

/// One term's share of the scores in one segment.
pub trait Scorer {
    /// No posting in these blocks scores more. It is at least zero, and infinite if one may score less than zero.
    fn bound(&self, blocks: Range<usize>) -> f64;
    fn score(&self, posting: usize, place: u16) -> f64;
}

/// A term is known by its place in the query, and a part by its place in the index.
pub struct QueryTerms<'a, C> {
    pub parts: &'a [Part<C>],
    /// For each term, its number in each part.
    numbers: Vec<u32>,
    /// For each term, its postings in all the parts.
    postings: Vec<usize>,
    _memory: Held,
}

impl<'a, C> QueryTerms<'a, C> {
    /// `find` gives a term's number in a segment.
    pub fn find<T>(
        segments: &'a Segments<C>,
        terms: &[T],
        find: impl Fn(&Segment<C>, &T) -> Option<usize>,
    ) -> Result<Self, Stop> {
        let parts = &segments.parts[..];
        // A search keeps a bound beside each number.
        let _memory = work::hold(terms.len() * parts.len() * size_of::<(u32, f64)>())?;
        let (mut numbers, mut postings) = (Vec::with_capacity(terms.len() * parts.len()), Vec::new());
        for term in terms {
            work::check()?;
            let first = numbers.len();
            numbers.extend(parts.iter().map(|part| find(&part.segment, term).map_or(ABSENT, |it| it as u32)));
            let found = parts.iter().zip(&numbers[first..]).filter(|&(_, &number)| number != ABSENT);
            postings
                .push(found.map(|(part, &number)| part.segment.lists.postings(number as usize).len()).sum());
        }
        Ok(Self { parts, numbers, postings, _memory })
    }

    pub fn len(&self) -> usize {
        self.postings.len()
    }

    pub fn list(&self, term: usize, part: usize) -> Option<List<'a>> {
        let number = self.numbers[term * self.parts.len() + part];
        (number != ABSENT).then(|| self.parts[part].segment.lists.get(number as usize))
    }

    /// The terms that have postings, the rarest first, and where each tier of them ends.
    ///
    /// A tier ends where looking its members up in the later lists is less work than reading those.
    pub fn tiers(&self) -> (Vec<usize>, Vec<usize>) {
        let mut order: Vec<_> = (0..self.len()).filter(|&term| self.postings[term] > 0).collect();
        order.sort_by_key(|&term| self.postings[term]);
        let (mut ends, mut earlier, mut later) = (Vec::new(), 0, self.postings.iter().sum::<usize>());
        for (at, &term) in order.iter().enumerate() {
            (earlier, later) = (earlier + self.postings[term], later - self.postings[term]);
            let is_last = |&next: &usize| {
                2 * earlier <= self.postings[next] && 2 * earlier * (order.len() - at - 1) <= later
            };
            if order.get(at + 1).is_none_or(is_last) {
                ends.push(at + 1);
            }
        }
        (order, ends)
    }
}
