//! An immutable inverted index over some sparse vectors.

use std::ops::Range;

use truenear_core::{Label, SparseVector};

use crate::postings::{BLOCK_LEN, Contents, Lists, Members, Scorer, Segment};

pub struct Values {
    /// The index of each list, ascending.
    indices: Box<[u32]>,
    /// By posting.
    values: Box<[f32]>,
    /// The lowest and the highest value in each block.
    extremes: Box<[(f32, f32)]>,
}

impl Contents for Values {
    const WEIGHT_MAX: usize = 1 << 21;
}

impl Segment<Values> {
    /// From vectors with their ordinals, which ascend.
    pub fn of_vectors<'a>(vectors: impl Iterator<Item = (u64, Label, &'a SparseVector)>) -> Self {
        let (mut members, mut terms) = (Members::default(), Vec::new());
        for (ordinal, label, vector) in vectors {
            let place = members.len() as u16;
            members.push(ordinal, label, vector.len() as u32);
            terms.extend(vector.iter().map(|(index, value)| (index, place, value)));
        }
        terms.sort_by_key(|&(index, ..)| index);
        let mut firsts: Vec<(u32, u32)> = terms.iter().map(|&(index, ..)| index).zip(0..).collect();
        firsts.dedup_by_key(|&mut (index, _)| index);
        let (indices, starts): (Vec<_>, _) = firsts.into_iter().unzip();
        let (places, values): (_, Vec<_>) = terms.iter().map(|&(_, place, value)| (place, value)).unzip();
        let extremes = values.chunks(BLOCK_LEN).map(|block| span(block.iter().map(|&it| (it, it)))).collect();
        let lists = Lists::new(starts, places, members.len());
        Self::new(members, lists, Values { indices: indices.into(), values: values.into(), extremes })
    }

    /// The number of the term with this index.
    pub fn find(&self, index: &u32) -> Option<usize> {
        self.contents.indices.binary_search(index).ok()
    }
}

/// The lowest and the highest of these, and of zero.
fn span(extremes: impl Iterator<Item = (f32, f32)>) -> (f32, f32) {
    extremes.fold((0.0, 0.0), |(low, high), (min, max)| (low.min(min), high.max(max)))
}

/// Multiplies a query's weight by the stored values.
pub struct Product<'a>(pub f64, pub &'a Values);

impl Scorer for Product<'_> {
    fn bound(&self, blocks: Range<usize>) -> f64 {
        let (low, high) = span(self.1.extremes[blocks].iter().copied());
        let [a, b] = [low, high].map(|value| self.0 * f64::from(value));
        if a.min(b) < 0.0 { f64::INFINITY } else { a.max(b) }
    }

    #[inline]
    fn score(&self, posting: usize, _: u16) -> f64 {
        self.0 * f64::from(self.1.values[posting])
    }
}
