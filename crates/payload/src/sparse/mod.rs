//! Sparse fields: each point's vector by label, and an inverted index over them, in host memory.
//!
//! The writer indexes new vectors when it publishes.

mod segment;

use std::convert::Infallible;

use truenear_core::{Charge, Label, Paged, Predicate, SparseField, SparseVector, Words};
use truenear_device::Hit;

use self::segment::{Product, Values};
use crate::IndexError;
use crate::postings::{Contents, Corpus, Part, QueryTerms, Search, Segment, Segments};

/// Of the memory budget, a term takes 8 bytes in its vector and up to 16 in the index, where a third may be dead.
const TERM_BYTES: usize = 32;
/// A vector takes its slot, its allocation, and its place in a segment.
const VECTOR_BYTES: usize = 96;

fn budget_bytes(vectors: usize, terms: usize) -> usize {
    vectors * VECTOR_BYTES + terms * TERM_BYTES
}

/// Grows a collection's `charge` by vectors that are about to be written.
pub fn reserve_sparse(charge: &mut Charge, vectors: usize, terms: usize) -> Result<(), IndexError> {
    let wanted_bytes = budget_bytes(vectors, terms);
    charge.grow(wanted_bytes, false).map_err(|bytes_max| IndexError::SparseFull { wanted_bytes, bytes_max })
}

#[derive(Clone)]
struct Stored {
    /// Its write ordinal, which breaks ties.
    ordinal: u64,
    vector: SparseVector,
}

#[derive(Clone, Default)]
pub struct SparseView {
    pub idf: bool,
    pub present: Words,
    stored: Paged<Option<Stored>>,
    segments: Segments<Values>,
    /// Written since the last [`SparseView::update_index`], so empty in a published view.
    unindexed: Vec<(u64, Label)>,
    next_ordinal: u64,
    count: usize,
    terms: usize,
}

impl SparseView {
    pub fn new(field: SparseField) -> Self {
        Self { idf: field.idf, ..Self::default() }
    }

    fn stored(&self, label: Label) -> Option<&Stored> {
        self.stored.get(label as usize)?.as_ref()
    }

    pub fn vector(&self, label: Label) -> Option<&SparseVector> {
        self.stored(label).map(|stored| &stored.vector)
    }

    /// The write ordinal of the label's vector, or 0 if it has none.
    pub fn ordinal(&self, label: Label) -> u64 {
        self.stored(label).map_or(0, |stored| stored.ordinal)
    }

    /// What its live vectors take on disk, where each has a header of this size.
    pub fn stored_bytes(&self, header_bytes: usize) -> usize {
        self.count * header_bytes + self.terms * SparseVector::TERM_BYTES
    }

    /// What its live vectors count against the budget.
    pub fn charged_bytes(&self) -> usize {
        budget_bytes(self.count, self.terms)
    }

    pub fn set(&mut self, label: Label, vector: SparseVector) {
        self.clear(label);
        self.next_ordinal += 1;
        (self.count, self.terms) = (self.count + 1, self.terms + vector.len());
        self.unindexed.push((self.next_ordinal, label));
        self.stored.set(label as usize, Some(Stored { ordinal: self.next_ordinal, vector }));
        self.present.set_bit(label as usize, true);
    }

    pub fn clear(&mut self, label: Label) {
        if !self.present.bit(label as usize) {
            return;
        }
        self.present.set_bit(label as usize, false);
        let Stored { ordinal, vector } =
            self.stored.get_mut(label as usize).take().expect("it is marked present");
        (self.count, self.terms) = (self.count - 1, self.terms - vector.len());
        self.segments.remove(ordinal);
    }

    /// Brings the index up to date. It must come between a change and a search.
    pub fn update_index(&mut self) {
        let current = |(ordinal, label): (u64, Label)| {
            let stored = self.stored.get(label as usize)?.as_ref()?;
            (stored.ordinal == ordinal).then_some((ordinal, label, &stored.vector))
        };
        let mut new = std::mem::take(&mut self.unindexed).into_iter().filter_map(current).peekable();
        while new.peek().is_some() {
            let mut room = Some(Values::WEIGHT_MAX);
            self.segments.push(Segment::of_vectors(std::iter::from_fn(|| {
                new.next_if(|(.., vector)| {
                    room = room.and_then(|room| room.checked_sub(Values::MEMBER_WEIGHT + vector.len()));
                    room.is_some()
                })
            })));
        }
        let merge = |run: &&[Part<Values>]| {
            let all = run.iter().map(|part| &part.segment.members);
            let members = all.flat_map(|it| it.ordinals.iter().copied().zip(it.labels.iter().copied()));
            Segment::of_vectors(members.filter_map(current))
        };
        let Ok(()) = self.segments.compact::<Infallible>(|runs| Ok(runs.iter().map(merge).collect()));
    }

    /// The terms of a query, weighted by their rarity in the corpus if the field asks for that. Blocks.
    pub fn weighted(
        &self,
        query: &SparseVector,
        corpus: Option<&Predicate>,
    ) -> Result<Vec<(u32, f64)>, IndexError> {
        Ok(query.indices().zip(self.look_up(query, corpus)?.1).collect())
    }

    /// A query's terms, and the weight of each.
    fn look_up(
        &self,
        query: &SparseVector,
        corpus: Option<&Predicate>,
    ) -> Result<(QueryTerms<'_, Values>, Vec<f64>), IndexError> {
        let terms =
            QueryTerms::find(&self.segments, &Vec::from_iter(query.indices()), Segment::<Values>::find)?;
        let mut weights: Vec<f64> = query.iter().map(|(_, value)| value.into()).collect();
        if self.idf {
            let idfs = Corpus::new(&self.segments, corpus, &self.present)?.idfs(&terms)?;
            weights.iter_mut().zip(idfs).for_each(|(weight, idf)| *weight *= idf);
        }
        Ok((terms, weights))
    }

    /// The best of the vectors that share an index with the query. Equal scores come in the order of writing. Blocks.
    pub fn search<'a>(
        &'a self,
        query: &SparseVector,
        corpus: Option<&Predicate>,
        search: &Search,
    ) -> Result<Vec<Hit>, IndexError> {
        let (terms, weights) = self.look_up(query, corpus)?;
        let scorer = |segment: &'a Segment<Values>, term: usize| Product(weights[term], &segment.contents);
        search.run(&terms, &self.present, scorer, |members, place| members.ordinals[place])
    }

    /// Gives back the pages of labels that are not among `pages`.
    pub fn trim(&mut self, pages: &[usize]) {
        self.stored.keep_pages(pages);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(first: u32, terms: usize) -> SparseVector {
        SparseVector::new(&(first..).take(terms).collect::<Vec<_>>(), &vec![1.0; terms]).unwrap()
    }

    fn best(view: &SparseView, query: &SparseVector, k: usize) -> Vec<Hit> {
        view.search(query, None, &Search { filter: None, threshold: None, k, deadline: None }).unwrap()
    }

    fn sizes(view: &SparseView) -> Vec<usize> {
        view.segments.parts.iter().map(|part| part.segment.members.len()).collect()
    }

    #[test]
    fn overwrites_leave_few_segments_and_little_garbage_and_older_views_alone() {
        let (mut view, mut early) = (SparseView::default(), SparseView::default());
        for step in 0..3000 {
            view.set(step * 7 % 500, vector(step / 500, 3));
            view.update_index();
            let sizes = sizes(&view);
            assert!(sizes.len() <= 24 && sizes.iter().sum::<usize>() <= 750, "step {step}: {sizes:?}");
            if step == 499 {
                early = view.clone();
            }
        }
        assert_eq!([&early, &view].map(|view| best(view, &vector(0, 1), 999).len()), [500, 0]);
    }

    #[test]
    fn a_large_write_is_split_into_full_segments_whose_ties_keep_the_order_of_writing() {
        let (mut view, long) = (SparseView::default(), vector(0, 60_000));
        (0..37).rev().for_each(|label| view.set(label, long.clone()));
        view.update_index();
        assert_eq!(sizes(&view), [34, 3]);
        let hits = best(&view, &vector(5, 2), 36);
        assert!(hits.iter().map(|hit| (hit.label, hit.score)).eq((1..37).rev().map(|label| (label, 2.0))));
    }
}
