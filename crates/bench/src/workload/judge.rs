//! Measures the recall of approximate searches against the exact one.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use crate::args::CaseArgs;
use crate::reference::{Expected, Hit, Verdict};
use crate::searches::Searcher;
use crate::target::{Answers, Searches};
use crate::timing::Call;

/// The fewest queries that a recall is measured on.
const RECALL_QUERIES: usize = 1024;
/// A score this close to the k-th exact one, relative to it, is a tie. `bench/ivf.py` has the same rule.
const TIE: f32 = 2e-6;

/// What permits a search to be approximate.
#[derive(Clone, Copy, Default)]
pub struct Accuracy {
    pub probes: Option<u32>,
    pub recall: Option<f32>,
}

pub struct Judge<'a> {
    pub searcher: Searcher<'a>,
    k: usize,
    /// The queries that recall is measured on. They follow those that are compared whole with float64.
    pub judged: Range<usize>,
    pub exact: Vec<Vec<Hit>>,
}

impl<'a> Judge<'a> {
    pub fn new(searcher: Searcher<'a>, cases: &CaseArgs, k: usize) -> Result<Self> {
        let judged = cases.check..cases.check + cases.batch.iter().copied().fold(RECALL_QUERIES, usize::max);
        let judge = Self { searcher, k, judged, exact: Vec::new() };
        Ok(Self { exact: judge.answers(RECALL_QUERIES, Accuracy::default())?, ..judge })
    }

    pub fn call(
        &self,
        queries: Range<usize>,
        Accuracy { probes, recall }: Accuracy,
    ) -> Result<Call<Answers>> {
        let searches = Searches {
            probes,
            recall,
            ..Searches::unrestricted(self.searcher.data.queries(queries), self.k)
        };
        self.searcher.target.search(self.searcher.collection, searches)
    }

    /// The hits of the judged queries, in calls of this size.
    pub fn answers(&self, batch: usize, accuracy: Accuracy) -> Result<Vec<Vec<Hit>>> {
        let mut answers = Vec::new();
        for first in self.judged.clone().step_by(batch) {
            answers.extend(self.call(first..first + batch, accuracy)?()?.1.by_query());
        }
        answers.truncate(self.judged.len());
        Ok(answers)
    }

    pub fn recall(&self, found: &[Vec<Hit>]) -> f64 {
        let sign = if self.searcher.data.field.metric.is_distance() { -1.0 } else { 1.0 };
        let right = |(exact, found): (&Vec<Hit>, &Vec<Hit>)| {
            let kth = exact.last().map_or(0.0, |hit| sign * hit.score);
            found.iter().filter(|hit| sign * hit.score >= kth - TIE * kth.abs()).count()
        };
        self.exact.iter().zip(found).map(right).sum::<usize>() as f64
            / self.exact.iter().map(Vec::len).sum::<usize>() as f64
    }

    /// Checks the scores and the order of the judged queries' hits, and the exact search that they are held against.
    pub fn check(&self, found: &[Vec<Hit>]) -> Result<Verdict> {
        let present = 0..self.searcher.data.rows();
        let expected =
            Expected { k: self.k, arriving_end: present.end, present, in_id_order: true, passes: &|_| true };
        let check = |(query, hits): (usize, &Vec<Hit>)| self.searcher.reference.check(query, hits, &expected);
        let own =
            self.judged.clone().into_par_iter().zip(found).map(check).reduce(Verdict::default, Verdict::and);
        Ok(self.searcher.search_verified(0..self.judged.start, self.k)?.1.and(own))
    }
}
