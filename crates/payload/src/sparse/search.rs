//! Exact search of a sparse field: every posting of every query term is added up, in float64.

use std::time::Instant;

use rayon::prelude::*;
use truenear_core::{Predicate, SparseVector};
use truenear_device::Hit;

use super::{SegmentView, SparseView};
use crate::error::check_deadline;
use crate::{IndexError, TopK};

impl SparseView {
    /// The terms of a query, weighted by their rarity among the live vectors if the field asks for that.
    pub fn weighted(&self, query: &SparseVector) -> Vec<(u32, f64)> {
        let corpus = self.corpus.as_deref().filter(|_| self.idf);
        let documents = corpus.map_or(self.documents, |corpus| {
            let stored = self.stored.iter().zip(0..);
            let has_terms =
                stored.filter(|(stored, _)| stored.as_ref().is_some_and(|it| !it.vector.is_empty()));
            has_terms.filter(|&(_, label)| corpus.passes(label)).count()
        });
        let rarity = |index: u32| {
            let having = self.parts.iter().map(|part| part.having(index, corpus)).sum::<usize>() as f64;
            ((documents as f64 - having + 0.5) / (having + 0.5)).ln_1p()
        };
        let weigh = |(index, value)| (index, f64::from(value) * if self.idf { rarity(index) } else { 1.0 });
        query.iter().map(weigh).collect()
    }

    /// The best `k` of the vectors that share an index with the query and reach the `threshold`. Equal
    /// scores come in the order of writing. Blocks.
    pub fn search(
        &self,
        query: &SparseVector,
        filter: &Predicate,
        threshold: Option<f32>,
        k: usize,
        deadline: Option<Instant>,
    ) -> Result<Vec<Hit>, IndexError> {
        let terms = self.weighted(query);
        let search = |mut best: TopK, part: &SegmentView| -> Result<TopK, IndexError> {
            check_deadline(deadline)?;
            for (place, (member, sum)) in part.segment.members.iter().zip(part.sums(&terms)).enumerate() {
                let hit = Hit { label: member.label, score: sum as f32 + 0.0 };
                if !sum.is_nan() && best.wants(hit.score) && !part.dead.bit(place) && filter.passes(hit.label)
                {
                    best.offer(hit, member.ordinal);
                }
            }
            Ok(best)
        };
        let each = self.parts.par_iter().try_fold(|| TopK::new(k, threshold), search);
        Ok(each.try_reduce(|| TopK::new(k, threshold), |a, b| Ok(a.merge(b)))?.finish())
    }
}

impl SegmentView {
    /// How many live vectors have this index.
    fn having(&self, index: u32, corpus: Option<&Predicate>) -> usize {
        let postings = self.segment.postings(index);
        if self.dead_weight == 0 && corpus.is_none() {
            return postings.len();
        }
        let live =
            postings.iter().map(|posting| posting.place as usize).filter(|&place| !self.dead.bit(place));
        live.filter(|&place| corpus.is_none_or(|corpus| corpus.passes(self.segment.members[place].label)))
            .count()
    }

    /// Each member's dot product, or NaN if it shares no index. Nothing at all if none does.
    fn sums(&self, terms: &[(u32, f64)]) -> Vec<f64> {
        let mut sums = Vec::new();
        for &(index, weight) in terms {
            let postings = self.segment.postings(index);
            if !postings.is_empty() {
                sums.resize(self.segment.members.len(), f64::NAN);
            }
            for posting in postings {
                let sum = &mut sums[posting.place as usize];
                *sum = if sum.is_nan() { 0.0 } else { *sum } + weight * f64::from(posting.value);
            }
        }
        sums
    }
}
