//! Measures the recall of approximate searches against the exact one.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rayon::prelude::*;
use truenear_core::Metric;

use crate::args::CaseArgs;
use crate::reference::{Expected, Hit, Verdict};
use crate::searches::Searcher;
use crate::target::{Answers, Searches};
use crate::timing::Call;

/// The fewest queries that a recall is measured on.
const RECALL_QUERIES: usize = 1024;
/// A score this close to the k-th exact one, relative to it, is a tie. `bench/indexes.py` has the same rule.
const TIE: f32 = 2e-6;
/// Before a recall is timed, queries in batches of this size run until the server has checked so many, or for so long.
pub const CALIBRATION_BATCH: usize = 64;
pub const CALIBRATION_CHECKS: u64 = 1024;
pub const CALIBRATION_TIME_MAX: Duration = Duration::from_secs(60);

/// What permits a search to be approximate.
#[derive(Clone, Copy, Default)]
pub struct Accuracy {
    pub probes: Option<u32>,
    pub recall: Option<f32>,
}

pub struct Judge<'a> {
    pub searcher: Searcher<'a>,
    k: usize,
    pub judged: Range<usize>,
    exact: Vec<Vec<Hit>>,
}

/// The queries that recall is measured on. They follow those that are compared whole with float64.
pub fn judged_queries(cases: &CaseArgs) -> Range<usize> {
    cases.check..cases.check + cases.batch.iter().copied().fold(RECALL_QUERIES, usize::max)
}

/// The share of the exact hits that were found. Any of several tied rows counts.
pub fn recall(metric: Metric, exact: &[Vec<Hit>], found: &[Vec<Hit>]) -> f64 {
    let sign = if metric.is_distance() { -1.0 } else { 1.0 };
    let right = |(exact, found): (&Vec<Hit>, &Vec<Hit>)| {
        let kth = exact.last().map_or(0.0, |hit| sign * hit.score);
        found.iter().filter(|hit| sign * hit.score >= kth - TIE * kth.abs()).count()
    };
    exact.iter().zip(found).map(right).sum::<usize>() as f64
        / exact.iter().map(Vec::len).sum::<usize>() as f64
}

impl<'a> Judge<'a> {
    pub fn new(searcher: Searcher<'a>, cases: &CaseArgs, k: usize) -> Result<Self> {
        let judge = Self { searcher, k, judged: judged_queries(cases), exact: Vec::new() };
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
        recall(self.searcher.data.field.metric, &self.exact, found)
    }

    /// The last exact score of each judged query, by which a peer is judged alike.
    pub fn kth_scores(&self) -> Vec<Option<f32>> {
        self.exact.iter().map(|hits| hits.last().map(|hit| hit.score)).collect()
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
