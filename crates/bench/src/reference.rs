//! Float64 brute force, and whether an answer is exact by it.

use std::collections::HashSet;
use std::ops::Range;

use rayon::prelude::*;
use truenear_core::Metric;

use super::data::Dataset;

/// A score's error: absolute under cosine, over the vectors' lengths under dot, and relative under l2.
const TOLERANCE: f64 = 2e-6;
const TOLERANCE_MIN: f64 = 1e-35;
const LANES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize)]
pub struct Hit {
    pub id: u64,
    pub score: f32,
}

/// What a query was searching, and so what its answer must be.
pub struct Expected<'a> {
    pub k: usize,
    /// The points that are certainly there.
    pub present: Range<usize>,
    /// Ids from `present.end` up to this one are being written, and may be found or not.
    pub arriving_end: usize,
    /// Whether points were written in the order of their ids, which then breaks ties.
    pub in_id_order: bool,
    pub passes: &'a (dyn Fn(usize) -> bool + Sync),
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Wrong {
    #[error("{actual} hits where {expected} were due")]
    Count { actual: usize, expected: usize },
    #[error("point {id} is a hit, but is absent, excluded or filtered out")]
    Ineligible { id: u64 },
    #[error("point {id} is a hit twice")]
    Repeated { id: u64 },
    #[error("point {id} scores {actual:e}, and {expected:e} in float64")]
    Score { id: u64, actual: f32, expected: f64 },
    #[error("point {first} comes before point {second}, out of order")]
    Order { first: u64, second: u64 },
    #[error("point {id} (score {score:e}) is missing, and beats the last hit, {last} (score {last_score:e})")]
    Missed { id: usize, score: f64, last: u64, last_score: f64 },
}

/// The outcome of checking one case.
#[derive(Debug, Default)]
pub struct Verdict {
    /// Answers that were compared whole with float64.
    pub checked: usize,
    pub wrong: Vec<String>,
    /// Over the checked searches: the points that passed, the hits, and the hits within the true top k.
    matches: usize,
    hits: usize,
    true_hits: usize,
}

impl Verdict {
    /// One answer, compared whole.
    pub fn of(outcome: Result<(), String>) -> Self {
        Self { checked: 1, wrong: outcome.err().into_iter().collect(), ..Self::default() }
    }

    pub fn and(mut self, other: Self) -> Self {
        self.wrong.extend(other.wrong);
        Self {
            checked: self.checked + other.checked,
            wrong: self.wrong,
            matches: self.matches + other.matches,
            hits: self.hits + other.hits,
            true_hits: self.true_hits + other.true_hits,
        }
    }

    pub fn recall(&self) -> Option<f64> {
        (self.hits > 0).then(|| self.true_hits as f64 / self.hits as f64)
    }

    pub fn mean_matches(&self) -> Option<usize> {
        self.matches.checked_div(self.checked)
    }
}

/// A vector in float64.
#[derive(PartialEq)]
struct Wide {
    values: Vec<f64>,
    length: f64,
}

impl Wide {
    fn new(values: &[f32]) -> Self {
        let values: Vec<_> = values.iter().copied().map(f64::from).collect();
        Self { length: sum(&values, &values, |a, b| a * b).sqrt(), values }
    }

    fn score(&self, other: &Self, metric: Metric) -> f64 {
        let dot = || sum(&self.values, &other.values, |a, b| a * b);
        match metric {
            Metric::Dot => dot(),
            Metric::Cosine if other.length == 0.0 => 0.0,
            Metric::Cosine => dot() / (self.length * other.length),
            Metric::L2 => sum(&self.values, &other.values, |a, b| (a - b) * (a - b)).sqrt(),
            Metric::Manhattan => sum(&self.values, &other.values, |a, b| (a - b).abs()),
        }
    }
}

/// Sums in independent lanes, which the compiler vectorises.
fn sum(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(a[lane], b[lane]));
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b))).sum()
}

/// How many adjacent rows make a point, and how many of the data's queries make one query.
#[derive(Debug, Clone, Copy)]
pub struct Grouping {
    pub point: usize,
    pub query: usize,
}

/// MaxSim, which for single vectors is their own score.
fn score(query: &[Wide], point: &[Wide], metric: Metric) -> f64 {
    let better = if metric.is_distance() { f64::min } else { f64::max };
    let best = |vector: &Wide| point.iter().map(|row| vector.score(row, metric)).fold(f64::NAN, better);
    match metric {
        Metric::L2 => query.iter().map(best).fold(0.0, f64::hypot),
        _ => query.iter().map(best).sum(),
    }
}

/// The true scores of the first few queries, the *verified* ones, against every row.
pub struct Reference<'a> {
    data: &'a Dataset,
    pub verified: usize,
    grouping: Grouping,
    /// `[point][query]`.
    scores: Vec<f64>,
    /// The greatest in each point.
    lengths: Vec<f64>,
}

impl<'a> Reference<'a> {
    pub fn new(data: &'a Dataset, verified: usize) -> Self {
        Self::grouped(data, verified, Grouping { point: 1, query: 1 })
    }

    pub fn grouped(data: &'a Dataset, verified: usize, grouping: Grouping) -> Self {
        let empty = Self { data, verified, grouping, scores: Vec::new(), lengths: Vec::new() };
        let queries: Vec<_> = (0..verified).map(|query| empty.query(query)).collect();
        let mut scores = vec![0.0; data.rows() / grouping.point * verified];
        let score_point = |(id, scores): (usize, &mut [f64])| {
            let point = empty.point(id);
            scores
                .iter_mut()
                .zip(&queries)
                .for_each(|(out, query)| *out = score(query, &point, data.field.metric));
            point.iter().map(|row| row.length).fold(0.0, f64::max)
        };
        let lengths = scores.par_chunks_mut(verified).enumerate().map(score_point).collect();
        Self { scores, lengths, ..empty }
    }

    fn query(&self, number: usize) -> Vec<Wide> {
        let count = self.grouping.query;
        (number * count..(number + 1) * count).map(|at| Wide::new(&self.data.query(at))).collect()
    }

    fn point(&self, id: usize) -> Vec<Wide> {
        let count = self.grouping.point;
        (id * count..(id + 1) * count).map(|row| Wide::new(&self.data.vector(row))).collect()
    }

    /// Checks the hits of query number `query`. Only for a verified query can it tell that no better row was missed.
    pub fn check(&self, query: usize, hits: &[Hit], expected: &Expected) -> Verdict {
        let vector = self.query(query);
        let outcome = self.true_scores(&vector, hits, expected).and_then(|scores| {
            self.check_order(hits, expected)?;
            if query >= self.verified {
                return Ok(Verdict::default());
            }
            self.check_complete(query, &vector, hits, &scores, expected)
        });
        outcome.unwrap_or_else(|wrong| Verdict::of(Err(format!("query {query}: {wrong}"))))
    }

    /// The nearest `k` of the first `rows` rows to a verified query, the nearest first.
    pub fn best(&self, query: usize, rows: usize, k: usize) -> Vec<usize> {
        let signed = |row: &usize| self.signed(self.scores[row * self.verified + query]);
        let (mut best, order) =
            (Vec::from_iter(0..rows), |a: &usize, b: &usize| signed(b).total_cmp(&signed(a)));
        if k < rows {
            best.select_nth_unstable_by(k, order);
            best.truncate(k);
        }
        best.sort_by(order);
        best
    }

    /// Turns a score into a number that is higher for a better row.
    fn signed(&self, score: f64) -> f64 {
        if self.data.field.metric.is_distance() { -score } else { score }
    }

    fn tolerance(&self, query: &[Wide], id: usize, score: f64) -> f64 {
        let scale = match self.data.field.metric {
            Metric::Cosine => query.len() as f64,
            Metric::Dot => query.iter().map(|it| it.length).sum::<f64>() * self.lengths[self.data.row_of(id)],
            Metric::L2 | Metric::Manhattan => score,
        };
        (TOLERANCE * scale).max(TOLERANCE_MIN)
    }

    /// The float64 score of each hit, provided that it may be a hit and that its own score is close.
    fn true_scores(&self, query: &[Wide], hits: &[Hit], expected: &Expected) -> Result<Vec<f64>, Wrong> {
        let mut seen = HashSet::new();
        let true_score = |&Hit { id, score: actual }| {
            let point = id as usize;
            if !(expected.present.start..expected.arriving_end).contains(&point) || !(expected.passes)(point)
            {
                return Err(Wrong::Ineligible { id });
            }
            if !seen.insert(id) {
                return Err(Wrong::Repeated { id });
            }
            let score = score(query, &self.point(point), self.data.field.metric);
            let close = (f64::from(actual) - score).abs() <= self.tolerance(query, point, score);
            if close { Ok(score) } else { Err(Wrong::Score { id, actual, expected: score }) }
        };
        hits.iter().map(true_score).collect()
    }

    fn check_order(&self, hits: &[Hit], expected: &Expected) -> Result<(), Wrong> {
        let misplaced = |[first, second]: &&[Hit; 2]| {
            self.signed(first.score.into()) < self.signed(second.score.into())
                || expected.in_id_order && first.score == second.score && first.id > second.id
        };
        let pair = hits.array_windows().find(misplaced);
        pair.map_or(Ok(()), |[first, second]| Err(Wrong::Order { first: first.id, second: second.id }))
    }

    fn check_complete(
        &self,
        number: usize,
        query: &[Wide],
        hits: &[Hit],
        hit_scores: &[f64],
        expected: &Expected,
    ) -> Result<Verdict, Wrong> {
        let passing = || expected.present.clone().filter(|&id| (expected.passes)(id));
        let matches = passing().count();
        let arrived = hits.iter().filter(|hit| hit.id as usize >= expected.present.end).count();
        let due = expected.k.min(matches + arrived);
        if hits.len() != due {
            return Err(Wrong::Count { actual: hits.len(), expected: due });
        }
        let verdict = Verdict { checked: 1, matches, hits: due, ..Verdict::default() };
        let (Some(last), Some(&last_score)) = (hits.last(), hit_scores.last()) else { return Ok(verdict) };

        let found: HashSet<_> = hits.iter().map(|hit| hit.id as usize).collect();
        let mut signed_scores: Vec<_> = hit_scores.iter().map(|&score| self.signed(score)).collect();
        let lowest = signed_scores.iter().copied().fold(f64::INFINITY, f64::min);
        for id in passing() {
            let score = self.scores[self.data.row_of(id) * self.verified + number];
            if self.signed(score) < lowest || found.contains(&id) {
                continue;
            }
            let last_id = last.id as usize;
            let slack = self.tolerance(query, id, score) + self.tolerance(query, last_id, last_score);
            let earlier_twin = expected.in_id_order && id < last_id && self.point(id) == self.point(last_id);
            if self.signed(score) - self.signed(last_score) > slack || earlier_twin {
                return Err(Wrong::Missed { id, score, last: last.id, last_score });
            }
            signed_scores.push(self.signed(score));
        }
        signed_scores.sort_by(|a, b| b.total_cmp(a));
        let true_hits =
            hit_scores.iter().filter(|&&score| self.signed(score) >= signed_scores[due - 1]).count();
        Ok(Verdict { true_hits, ..verdict })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against the query (1, 0), every metric ranks these 0, 1, 2 (a twin of 1), 3, 4.
    const ROWS: [f32; 10] = [1.0, 0.0, 0.8, 0.6, 0.8, 0.6, 0.0, 1.0, -1.0, 0.0];

    fn among(present: Range<usize>, k: usize) -> Expected<'static> {
        Expected { k, arriving_end: present.end, present, in_id_order: true, passes: &|_| true }
    }

    fn scores(metric: Metric) -> [f32; 5] {
        match metric {
            Metric::Cosine | Metric::Dot => [1.0, 0.8, 0.8, 0.0, -1.0],
            Metric::L2 => [0.0, 0.4f32.sqrt(), 0.4f32.sqrt(), 2f32.sqrt(), 2.0],
            Metric::Manhattan => [0.0, 0.8, 0.8, 2.0, 2.0],
        }
    }

    fn check(metric: Metric, hits: &[Hit], expected: &Expected) -> Verdict {
        Reference::new(&Dataset::literal(metric, 2, &ROWS, &[1.0, 0.0]), 1).check(0, hits, expected)
    }

    fn hits(metric: Metric, ids: &[u64]) -> Vec<Hit> {
        ids.iter().map(|&id| Hit { id, score: scores(metric)[id as usize % 5] }).collect()
    }

    #[test]
    fn the_true_top_k_passes() {
        for metric in [Metric::Cosine, Metric::Dot, Metric::L2, Metric::Manhattan] {
            let verdict = check(metric, &hits(metric, &[0, 1, 2, 3, 4]), &among(0..5, 9));
            assert_eq!((verdict.checked, verdict.recall(), verdict.wrong), (1, Some(1.0), vec![]));
        }
    }

    #[test]
    fn each_kind_of_wrong_answer_is_caught() {
        let cases: [(&[u64], usize, &str); 8] = [
            (&[0], 2, "1 hits where 2 were due"),
            (&[0, 0], 2, "point 0 is a hit twice"),
            (&[0, 5], 2, "point 5 is a hit, but is absent"),
            (&[1, 0], 2, "point 1 comes before point 0"),
            (&[0, 2, 1], 3, "point 2 comes before point 1"),
            (&[1, 2], 2, "point 0 (score"),
            (&[0, 2], 2, "point 1 (score"),
            (&[0, 1, 2, 4], 4, "point 3 (score"),
        ];
        for metric in [Metric::Cosine, Metric::Dot, Metric::L2] {
            for (ids, k, complaint) in cases {
                let wrong = check(metric, &hits(metric, ids), &among(0..5, k)).wrong.concat();
                assert!(wrong.contains(complaint), "{metric:?} {ids:?}: {wrong:?}");
            }
            for error in [3e-6, f32::NAN] {
                let mut hits = hits(metric, &[0, 1]);
                hits[1].score += error;
                assert!(check(metric, &hits, &among(0..5, 2)).wrong.concat().contains("point 1 scores"));
            }
        }
    }

    #[test]
    fn a_filter_decides_what_may_and_must_be_found() {
        let odd = Expected { passes: &|id| id % 2 == 1, ..among(0..5, 3) };
        assert_eq!(check(Metric::Dot, &hits(Metric::Dot, &[1, 3]), &odd).wrong, [""; 0]);
        assert!(
            check(Metric::Dot, &hits(Metric::Dot, &[0, 1]), &odd).wrong.concat().contains("filtered out")
        );
    }

    #[test]
    fn rows_within_the_tolerance_may_trade_places_at_a_cost_in_recall() {
        let data = Dataset::literal(Metric::Dot, 1, &[1.0, 1.000_001], &[1.0]);
        let verdict = Reference::new(&data, 1).check(0, &[Hit { id: 0, score: 1.0 }], &among(0..2, 1));
        assert_eq!((verdict.recall(), verdict.wrong), (Some(0.0), vec![]));
    }
}
