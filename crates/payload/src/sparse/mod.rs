//! Sparse fields: each point's vector by label, and an inverted index over them, in host memory.
//!
//! The index is a list of immutable segments in the order of writing. A view shares them with the views
//! before it, and marks its own dead vectors. The writer indexes new vectors when it publishes, merges
//! small neighbours, and rebuilds a segment once a third of it is dead.

mod search;
mod segment;

use std::sync::Arc;

use truenear_core::{Charge, Label, Paged, Predicate, SparseField, SparseVector, Words};

use self::segment::{Member, Segment};
use crate::IndexError;

/// The weight at which segments stop growing. It bounds the time that one merge takes from a write.
const SEGMENT_WEIGHT_MAX: usize = 1 << 20;
/// A vector's weight is its terms and this.
const VECTOR_WEIGHT: usize = 4;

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

fn weight(vector: &SparseVector) -> usize {
    VECTOR_WEIGHT + vector.len()
}

#[derive(Clone)]
struct Stored {
    /// Its write ordinal, which breaks ties.
    ordinal: u64,
    vector: SparseVector,
}

/// A segment, and which of its members this view has lost.
#[derive(Clone)]
struct SegmentView {
    segment: Arc<Segment>,
    dead: Words,
    dead_weight: usize,
}

impl SegmentView {
    fn live_weight(&self) -> usize {
        self.segment.weight - self.dead_weight
    }
}

#[derive(Clone, Default)]
pub struct SparseView {
    pub idf: bool,
    /// The vectors over which IDF is counted, unless that is all.
    pub corpus: Option<Arc<Predicate>>,
    pub present: Words,
    stored: Paged<Option<Stored>>,
    parts: Vec<SegmentView>,
    /// Written since the last [`SparseView::update_index`], so empty in a published view.
    unindexed: Vec<Member>,
    next_ordinal: u64,
    count: usize,
    /// Those of `count` that have a term. As in Qdrant, IDF counts no others.
    documents: usize,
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
        self.documents += usize::from(!vector.is_empty());
        self.unindexed.push(Member { ordinal: self.next_ordinal, label });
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
        self.documents -= usize::from(!vector.is_empty());
        let after = self.parts.partition_point(|part| part.segment.members[0].ordinal <= ordinal);
        if let Some(part) = self.parts[..after].last_mut()
            && let Ok(place) = part.segment.members.binary_search_by_key(&ordinal, |member| member.ordinal)
        {
            part.dead.set_bit(place, true);
            part.dead_weight += weight(&vector);
        }
    }

    /// Brings the index up to date. It must come between a change and a search.
    pub fn update_index(&mut self) {
        self.parts.retain(|part| part.live_weight() > 0);
        let is_stale = |part: &SegmentView| 3 * part.dead_weight > part.segment.weight;
        if self.unindexed.is_empty() && !self.parts.iter().any(is_stale) {
            return;
        }
        let mut runs = Runs::default();
        for part in std::mem::take(&mut self.parts) {
            runs.push(part.live_weight(), part);
        }
        let unindexed = std::mem::take(&mut self.unindexed);
        for part in self.index(unindexed.iter()) {
            runs.push(part.live_weight(), part);
        }
        for (_, run) in runs.0 {
            let parts = match &run[..] {
                [only] if !is_stale(only) => run,
                _ => self.index(run.iter().flat_map(|part| &part.segment.members)),
            };
            self.parts.extend(parts);
        }
    }

    /// Segments for those of `members` that are live.
    fn index<'a>(&self, members: impl Iterator<Item = &'a Member>) -> Vec<SegmentView> {
        let current =
            |member: &Member| self.stored(member.label).filter(|stored| stored.ordinal == member.ordinal);
        let mut live = members.filter_map(|member| Some((*member, &current(member)?.vector))).peekable();
        let mut parts = Vec::new();
        while live.peek().is_some() {
            let mut room = Some(SEGMENT_WEIGHT_MAX);
            let taken = std::iter::from_fn(|| {
                live.next_if(|(_, vector)| {
                    room = room.and_then(|room| room.checked_sub(weight(vector)));
                    room.is_some()
                })
            });
            parts.push(SegmentView {
                segment: Arc::new(Segment::of(taken)),
                dead: Words::default(),
                dead_weight: 0,
            });
        }
        parts
    }

    /// Gives back the pages of labels that are not among `pages`.
    pub fn trim(&mut self, pages: &[usize]) {
        self.stored.keep_pages(pages);
    }
}

/// Neighbours that are to become one segment, each run with its live weight. A run joins the one before
/// it unless that is over twice its size, so a vector is rewritten a logarithmic number of times.
#[derive(Default)]
struct Runs(Vec<(usize, Vec<SegmentView>)>);

impl Runs {
    fn push(&mut self, mut weight: usize, part: SegmentView) {
        let mut run = vec![part];
        while let Some((before, mut parts)) =
            self.0.pop_if(|(before, _)| *before <= 2 * weight && *before + weight <= SEGMENT_WEIGHT_MAX)
        {
            parts.append(&mut run);
            (weight, run) = (before + weight, parts);
        }
        self.0.push((weight, run));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(first: u32, terms: usize) -> SparseVector {
        SparseVector::new(&(first..).take(terms).collect::<Vec<_>>(), &vec![1.0; terms]).unwrap()
    }

    #[test]
    fn overwrites_leave_few_segments_and_little_garbage_and_older_views_alone() {
        let (mut view, mut early) = (SparseView::default(), SparseView::default());
        for step in 0..3000 {
            view.set(step * 7 % 500, vector(step / 500, 3));
            view.update_index();
            let indexed: usize = view.parts.iter().map(|part| part.segment.weight).sum();
            assert!(view.parts.len() <= 12 && 2 * indexed <= 3 * 500 * 7, "step {step}");
            if step == 499 {
                early = view.clone();
            }
        }
        let found = |view: &SparseView| view.search(&vector(0, 1), &Predicate::Const(true), None, 999, None);
        assert_eq!((found(&early).unwrap().len(), found(&view).unwrap().len()), (500, 0));
    }

    #[test]
    fn a_large_write_is_split_into_full_segments_whose_ties_keep_the_order_of_writing() {
        let (mut view, long) = (SparseView::default(), vector(0, 60_000));
        (0..20).rev().for_each(|label| view.set(label, long.clone()));
        view.update_index();
        assert_eq!(view.parts.iter().map(|part| part.segment.members.len()).collect::<Vec<_>>(), [17, 3]);
        let hits = view.search(&vector(5, 2), &Predicate::Const(true), None, 19, None).unwrap();
        assert!(hits.iter().map(|hit| (hit.label, hit.score)).eq((1..20).rev().map(|label| (label, 2.0))));
    }
}
