//! One case of searches: building its calls, timing them and checking their answers.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rand::seq::index;
use rayon::prelude::*;
use truenear_core::Matrix;

use super::attributes::Condition;
use super::data::Dataset;
use super::generate::random;
use super::reference::{Expected, Reference, Verdict};
use super::target::{Answers, Restriction, Searches, Target};
use super::timing::{Call, Pace, Run, drive, warm_up};

/// Bounds the memory of the requests that one case builds ahead.
const PREPARED_BYTES_MAX: usize = 512 << 20;
/// Building one of these calls takes a search of its own.
const EXCLUDING_CALLS_MAX: usize = 25;
/// Verified queries are spread over this many calls, or over more if the batch is too small to hold them.
const VERIFIED_CALLS: usize = 3;
const RESTRICTIONS_STREAM: u64 = 1 << 60;

#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub batch: usize,
    pub k: usize,
    /// Gives each query a filter of its own, which passes this share of the rows.
    pub passing: Option<f64>,
    pub exclusion: Option<Exclusion>,
}

impl Case {
    pub fn plain(batch: usize, k: usize) -> Self {
        Self { batch, k, passing: None, exclusion: None }
    }
}

/// Each query excludes `ids` points, or half of them all if that is fewer: its `best` hits, and random others.
#[derive(Debug, Clone, Copy)]
pub struct Exclusion {
    pub ids: usize,
    pub best: usize,
}

/// A query as it was asked.
pub struct Asked {
    number: usize,
    condition: Option<Condition>,
    exclude: Vec<u64>,
}

/// Searches one collection.
pub struct Searcher<'a> {
    pub target: &'a dyn Target,
    pub collection: &'a str,
    pub data: &'a Dataset,
    pub reference: &'a Reference<'a>,
    pub seed: u64,
    /// As in [`Expected`].
    pub present: Range<usize>,
    pub arriving_end: usize,
    pub in_id_order: bool,
    /// Sends each query by Qdrant's protocol. Only for single queries without restrictions.
    pub as_qdrant: bool,
    /// Keeps each query to one tenant, in place of any other filter.
    pub by_tenant: bool,
    /// Permits approximate answers, so a case's calls then hold no query that is compared whole with float64.
    pub recall: Option<f32>,
}

/// A case's calls, and what was asked in those that will be checked.
pub struct Prepared {
    k: usize,
    calls: Vec<Call<Answers>>,
    asked: Vec<Vec<Asked>>,
    /// Outlives the calls, so that giving this memory back is not timed.
    _queries: Vec<Matrix>,
}

impl Searcher<'_> {
    /// Builds up to `calls` calls, no two of which share a query or a filter, and warms up on another.
    pub fn prepare(&self, case: Case, calls: usize, limit: Duration) -> Result<Prepared> {
        let call_bytes = case.batch * (size_of::<Asked>() + size_of::<f32>() * self.data.dimension());
        let calls = calls.min(PREPARED_BYTES_MAX.div_ceil(call_bytes));
        let calls = if case.exclusion.is_some() { calls.min(EXCLUDING_CALLS_MAX) } else { calls };
        let checked = self.verified_calls(case);
        // Choosing the exclusions runs searches, and a search must not block the threads that the CPU device computes on.
        let mut asked = (0..calls).map(|call| self.ask(case, call)).collect::<Result<Vec<_>>>()?;
        let queries: Vec<_> = asked.par_iter().map(|asked| self.vectors(asked)).collect();
        let build = |(asked, vectors): (&Vec<_>, &Matrix)| self.call_with(case.k, asked, vectors.clone());
        let built = asked.par_iter().zip(&queries).map(build).collect::<Result<_>>()?;
        asked.truncate(checked);
        let spare = self.ask(case, calls.max(checked))?;
        warm_up(limit, || self.call(case.k, &spare))?;
        Ok(Prepared { k: case.k, calls: built, asked, _queries: queries })
    }

    /// Makes the calls, and then checks every answer of those that hold verified queries.
    pub fn run(&self, prepared: Prepared, pace: Pace) -> Result<(Run<Answers>, Verdict)> {
        let run = drive(prepared.calls, pace, prepared.asked.len())?;
        let check = |(asked, answers): (&Vec<_>, _)| self.check(prepared.k, asked, answers);
        let verdict =
            prepared.asked.par_iter().zip(&run.replies).map(check).reduce(Verdict::default, Verdict::and);
        Ok((run, verdict))
    }

    /// One checked search with each of these verified queries, in one call.
    pub fn search_verified(&self, numbers: Range<usize>, k: usize) -> Result<(Duration, Verdict)> {
        let asked: Vec<_> =
            numbers.map(|number| Asked { number, condition: None, exclude: Vec::new() }).collect();
        let (latency, answers) = self.call(k, &asked)?()?;
        Ok((latency, self.check(k, &asked, &answers)))
    }

    /// Checks that the collection has as many points as are present.
    pub fn check_count(&self) -> Result<Verdict> {
        let (count, expected) =
            (self.target.size(self.collection)?.unwrap_or_default().points, self.present.len());
        let wrong = (count != expected).then(|| format!("{count} points are there, of {expected} written"));
        Ok(Verdict::of(wrong.map_or(Ok(()), Err)))
    }

    fn excluded(&self, case: Case) -> Exclusion {
        let Exclusion { ids, best } = case.exclusion.unwrap_or(Exclusion { ids: 0, best: 0 });
        let ids = ids.min(self.present.len() / 2);
        Exclusion { ids, best: best.min(ids) }
    }

    /// How many of a case's first calls hold verified queries.
    pub fn verified_calls(&self, case: Case) -> usize {
        self.reference.verified.div_ceil(self.verified_in_call(case))
    }

    fn verified_in_call(&self, case: Case) -> usize {
        self.reference.verified.div_ceil(VERIFIED_CALLS).min(case.batch)
    }

    /// The queries of one call: the next verified ones, spread among queries that no other call has.
    fn numbers(&self, case: Case, call: usize) -> Vec<usize> {
        let (verified, in_call) = (self.reference.verified, self.verified_in_call(case));
        let mut numbers: Vec<_> = (0..case.batch).map(|at| verified + call * case.batch + at).collect();
        for (nth, number) in
            (call * in_call..verified).take(in_call).enumerate().filter(|_| self.recall.is_none())
        {
            numbers[((nth + 1) * case.batch / in_call - 1 + call) % case.batch] = number;
        }
        numbers
    }

    pub fn ask(&self, case: Case, call: usize) -> Result<Vec<Asked>> {
        let mut random = random(self.seed, RESTRICTIONS_STREAM + call as u64);
        let ask = |number| {
            let condition = match self.by_tenant {
                true => self.data.attributes.tenant(&mut random),
                false => case.passing.map(|share| self.data.attributes.condition(share, &mut random)),
            };
            Asked { number, condition, exclude: Vec::new() }
        };
        let mut asked: Vec<_> = self.numbers(case, call).into_iter().map(ask).collect();
        let Exclusion { ids, best } = self.excluded(case);
        if best > 0 {
            let (_, answers) = self.call(best, &asked)?()?;
            for (query, hits) in asked.iter_mut().zip(answers.by_query()) {
                let best: HashSet<_> = hits.iter().map(|hit| hit.id).collect();
                let others = index::sample(&mut random, self.present.len(), ids).into_iter();
                let others =
                    others.map(|at| (self.present.start + at) as u64).filter(|id| !best.contains(id));
                query.exclude = hits.iter().map(|hit| hit.id).chain(others).take(ids).collect();
            }
        }
        Ok(asked)
    }

    pub fn vectors(&self, asked: &[Asked]) -> Matrix {
        self.data.queries(asked.iter().map(|query| query.number))
    }

    fn call(&self, k: usize, asked: &[Asked]) -> Result<Call<Answers>> {
        self.call_with(k, asked, self.vectors(asked))
    }

    fn call_with(&self, k: usize, asked: &[Asked], queries: Matrix) -> Result<Call<Answers>> {
        if self.as_qdrant {
            return self.target.query_as_qdrant(self.collection, queries.to_f32(), k);
        }
        self.target.search(self.collection, self.searches(k, asked, queries))
    }

    pub fn searches(&self, k: usize, asked: &[Asked], queries: Matrix) -> Searches {
        let restriction = |query: &Asked| Restriction {
            filter: query.condition.as_ref().map(Condition::json),
            exclude: query.exclude.clone(),
        };
        let restricted = asked.iter().any(|query| query.condition.is_some() || !query.exclude.is_empty());
        let restrictions = if restricted { asked.iter().map(restriction).collect() } else { Vec::new() };
        Searches { queries, k, restrictions, probes: None, recall: self.recall }
    }

    pub fn check(&self, k: usize, asked: &[Asked], answers: &Answers) -> Verdict {
        let answers = answers.by_query();
        if answers.len() != asked.len() {
            return Verdict::of(Err(format!("{} queries got {} answers", asked.len(), answers.len())));
        }
        let check = |(query, hits): (&Asked, &Vec<_>)| {
            let excluded: HashSet<_> = query.exclude.iter().map(|&id| id as usize).collect();
            let matches = |id, condition| self.data.attributes.passes(self.data.row_of(id), condition);
            let passes = |id| query.condition.iter().all(|it| matches(id, it)) && !excluded.contains(&id);
            let Self { arriving_end, in_id_order, .. } = *self;
            let expected =
                Expected { k, present: self.present.clone(), arriving_end, in_id_order, passes: &passes };
            self.reference.check(query.number, hits, &expected)
        };
        asked.par_iter().zip(&answers).map(check).reduce(Verdict::default, Verdict::and)
    }
}
