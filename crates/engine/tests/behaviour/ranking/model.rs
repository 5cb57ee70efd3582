//! Ranking by brute force: every point scored, and then sorted.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use truenear_core::filter::{Number, Term};
use truenear_core::{Example, Query, Rank, Strategy};

use super::explore;

/// A vector of either kind, by index.
pub type Terms = BTreeMap<u32, f64>;
pub type Hits = Vec<(u64, f32)>;

pub struct Point {
    /// `g` is a group key, `n` a number, and `even` a boolean.
    pub payload: Value,
    /// Each with when it was written.
    pub vectors: BTreeMap<&'static str, (u64, Terms)>,
    pub version: u64,
}

#[derive(Default)]
pub struct Model {
    pub points: BTreeMap<u64, Point>,
}

pub fn terms(example: &Example) -> Terms {
    match example {
        Example::Multi(_) => unreachable!("this model has no multivector field"),
        Example::Dense(values) => (0..).zip(values.iter().map(|&value| value.into())).collect(),
        Example::Sparse(vector) => vector.iter().map(|(index, value)| (index, value.into())).collect(),
        Example::Id(id) => panic!("{id} is no vector"),
    }
}

fn dot(a: &Terms, b: &Terms) -> f64 {
    a.iter().map(|(index, value)| value * b.get(index).unwrap_or(&0.0)).sum()
}

pub fn similarity(using: &str, a: &Terms, b: &Terms) -> f64 {
    let gaps = a.values().zip(b.values()).map(|(a, b)| a - b);
    match using {
        "cosine" => dot(a, b) / (dot(a, a) * dot(b, b)).sqrt(),
        "l2" => -gaps.map(|gap| gap * gap).sum::<f64>(),
        "manhattan" => -gaps.map(f64::abs).sum::<f64>(),
        _ => dot(a, b),
    }
}

fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn term(value: &Value) -> Option<Term> {
    let keyword = value.as_str().map(|text| Term::Keyword(text.into()));
    keyword.or(value.as_i64().map(|int| Term::Int(int.into()))).or(value.as_bool().map(Term::Bool))
}

fn example_ids(stage: &Query) -> Vec<u64> {
    let id =
        |example: &Example| if let Example::Id(id) = example { id.to_string().parse().ok() } else { None };
    stage.rank.examples().filter_map(id).chain(stage.prefetch.iter().flat_map(example_ids)).collect()
}

impl Model {
    pub fn rank(&self, stage: &Query) -> Hits {
        let examples = example_ids(stage);
        self.stage(stage, &self.points.keys().copied().filter(|id| !examples.contains(id)).collect())
    }

    /// Every filter in these tests asks for `even`.
    fn stage(&self, stage: &Query, open: &BTreeSet<u64>) -> Hits {
        let mut open = open.clone();
        open.retain(|id| stage.filter.is_none() || self.points[id].payload["even"] == true);
        let sources: Vec<Hits> = stage.prefetch.iter().map(|prefetch| self.stage(prefetch, &open)).collect();
        if !sources.is_empty() {
            open = sources.iter().flatten().map(|hit| hit.0).collect();
        }
        let mut hits = match &stage.rank {
            Rank::ById => open.iter().map(|&id| (id, 1.0)).collect(),
            Rank::OrderBy(order) => {
                let values = open.iter().flat_map(|&id| {
                    elements(&self.points[&id].payload["n"])
                        .iter()
                        .filter_map(move |n| Some((Number::Float(n.as_f64()?), id)))
                });
                let mut values: Vec<_> = values.collect::<BTreeSet<_>>().into_iter().collect();
                values.retain(|(n, _)| {
                    order
                        .start_from
                        .is_none_or(|start| if order.descending { *n <= start } else { *n >= start })
                });
                if order.descending {
                    values.reverse();
                }
                values.into_iter().map(|(_, id)| (id, 1.0)).collect()
            }
            Rank::Nearest(target) => self.nearest(stage, &self.vector(stage, target), &open),
            Rank::Mmr { target, diversity, candidates } => {
                let target = self.vector(stage, target);
                let mut left = self.nearest(stage, &target, &open);
                left.truncate(candidates.unwrap_or(stage.k) as usize);
                self.diversify(stage, &target, left, f64::from(*diversity))
            }
            Rank::Recommend { positive, negative, strategy } => {
                let [positive, negative] =
                    [positive, negative].map(|side| side.iter().map(|one| self.vector(stage, one)).collect());
                self.recommend(stage, [positive, negative], *strategy, &open)
            }
            Rank::Discover { .. } | Rank::Context(_) | Rank::Feedback(_) => {
                let vector = |one| self.weighted(&stage.field, &self.vector(stage, one));
                let examples: Vec<_> = stage.rank.examples().map(vector).collect();
                self.sorted(stage, &open, 1.0, |row| Some(explore::score(stage, &examples, row)))
            }
            Rank::Formula(_) => explore::boosted(self, stage, &sources),
            Rank::Rrf { .. } | Rank::Dbsf { .. } => fuse(stage, &sources),
            other => panic!("{other:?} has no model"),
        };
        hits.truncate(stage.k as usize);
        hits
    }

    fn vector(&self, stage: &Query, example: &Example) -> Terms {
        let Example::Id(id) = example else { return terms(example) };
        let stored = &self.points[&id.to_string().parse().unwrap()].vectors[&*stage.field].1;
        let length = if stage.field == "cosine" { dot(stored, stored).sqrt() } else { 1.0 };
        stored.iter().map(|(&index, value)| (index, value / length)).collect()
    }

    fn weighted(&self, using: &str, query: &Terms) -> Terms {
        let all = self.points.values().filter_map(|point| point.vectors.get(using));
        let all: Vec<_> = all.filter(|(_, terms)| !terms.is_empty()).collect();
        let idf = |index| {
            let having = all.iter().filter(|(_, terms)| terms.contains_key(index)).count() as f64;
            if using == "idf" { ((all.len() as f64 + 1.0) / (having + 0.5)).ln() } else { 1.0 }
        };
        query.iter().map(|(index, value)| (*index, value * idf(index))).collect()
    }

    /// `sign` is negative where lower scores are better.
    fn sorted(
        &self,
        stage: &Query,
        open: &BTreeSet<u64>,
        sign: f32,
        score: impl Fn(&Terms) -> Option<f64>,
    ) -> Hits {
        let scored = open.iter().filter_map(|&id| {
            let (written, vector) = self.points[&id].vectors.get(&*stage.field)?;
            Some((id, score(vector)? as f32, *written))
        });
        let mut hits: Vec<_> =
            scored.filter(|hit| stage.threshold.is_none_or(|least| sign * hit.1 > sign * least)).collect();
        hits.sort_by(|a, b| (sign * b.1, a.2).partial_cmp(&(sign * a.1, b.2)).unwrap());
        hits.into_iter().map(|(id, score, _)| (id, score)).collect()
    }

    fn nearest(&self, stage: &Query, target: &Terms, open: &BTreeSet<u64>) -> Hits {
        let (using, target) = (&*stage.field, self.weighted(&stage.field, target));
        match using {
            "l2" => self.sorted(stage, open, -1.0, |row| Some((-similarity(using, &target, row)).sqrt())),
            "manhattan" => self.sorted(stage, open, -1.0, |row| Some(-similarity(using, &target, row))),
            _ => self.sorted(stage, open, 1.0, |row| {
                row.keys().any(|index| target.contains_key(index)).then(|| similarity(using, &target, row))
            }),
        }
    }

    fn recommend(
        &self,
        stage: &Query,
        sides: [Vec<Terms>; 2],
        strategy: Strategy,
        open: &BTreeSet<u64>,
    ) -> Hits {
        if strategy == Strategy::AverageVector {
            let mut target = Terms::new();
            for (side, factor) in sides.iter().zip([if sides[1].is_empty() { 1.0 } else { 2.0 }, -1.0]) {
                for (&index, value) in side.iter().flatten() {
                    *target.entry(index).or_default() += factor * value / side.len() as f64;
                }
            }
            return self.nearest(stage, &target, open);
        }
        let sides =
            sides.map(|side| side.iter().map(|one| self.weighted(&stage.field, one)).collect::<Vec<_>>());
        self.sorted(stage, open, 1.0, |row| {
            let [positive, negative] =
                sides.each_ref().map(|side| side.iter().map(|one| similarity(&stage.field, one, row)));
            if strategy == Strategy::SumScores {
                return Some(positive.sum::<f64>() - negative.sum::<f64>());
            }
            let [positive, negative] = [positive, negative].map(|side| side.fold(f64::MIN, f64::max));
            let sigmoid = |x: f64| 0.5 * (x / (1.0 + x.abs()) + 1.0);
            Some(if positive > negative { sigmoid(positive) } else { -sigmoid(negative) })
        })
    }

    fn diversify(&self, stage: &Query, target: &Terms, mut left: Hits, diversity: f64) -> Hits {
        let (mut chosen, using) = (Hits::new(), &*stage.field);
        let vector = |hit: &(u64, f32)| &self.points[&hit.0].vectors[using].1;
        while !left.is_empty() && chosen.len() < stage.k as usize {
            let cost = |hit: &(u64, f32)| {
                let relevance = similarity(using, target, vector(hit));
                let nearest =
                    chosen.iter().map(|other| similarity(using, vector(other), vector(hit))).reduce(f64::max);
                nearest.map_or(-relevance, |nearest| diversity * nearest - (1.0 - diversity) * relevance)
            };
            let costs: Vec<f64> = left.iter().map(cost).collect();
            let best = (0..left.len()).min_by(|&a, &b| costs[a].partial_cmp(&costs[b]).unwrap());
            chosen.push(left.remove(best.unwrap()));
        }
        chosen
    }

    /// Groups the whole ranking of a stage that has no prefetch.
    pub fn groups(&self, stage: &Query, groups_max: usize, size: usize) -> Vec<(Term, Hits)> {
        let mut groups: Vec<(Term, Hits)> = Vec::new();
        for hit in self.rank(&Query { k: u64::MAX, ..stage.clone() }) {
            let values = elements(&self.points[&hit.0].payload["g"]).iter();
            let keys: Option<Vec<_>> =
                values.map(|value| term(value).filter(|_| !value.is_boolean())).collect();
            for key in keys.unwrap_or_default() {
                match groups.iter_mut().find(|group| group.0 == key) {
                    Some((_, hits)) if hits.len() == size || hits.contains(&hit) => {}
                    Some((_, hits)) => hits.push(hit),
                    None => groups.push((key, vec![hit])),
                }
            }
        }
        groups.truncate(groups_max);
        groups
    }

    pub fn facet(&self, only_even: bool) -> Vec<(Term, u64)> {
        let mut counts = BTreeMap::new();
        for point in self.points.values().filter(|point| !only_even || point.payload["even"] == true) {
            let distinct: BTreeSet<_> = elements(&point.payload["g"]).iter().filter_map(term).collect();
            distinct.into_iter().for_each(|term| *counts.entry(term).or_insert(0) += 1);
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        counts
    }
}

fn fuse(stage: &Query, sources: &[Hits]) -> Hits {
    let mut totals: Vec<(u64, f64)> = Vec::new();
    for (at, hits) in sources.iter().enumerate() {
        let source = &stage.prefetch[at];
        let is_search = matches!(
            source.rank,
            Rank::Nearest(_) | Rank::Mmr { .. } | Rank::Recommend { strategy: Strategy::AverageVector, .. }
        );
        let sign = if is_search && ["l2", "manhattan"].contains(&&*source.field) { -1.0 } else { 1.0 };
        let (scores, count) = (hits.iter().map(|hit| sign * f64::from(hit.1)), hits.len() as f64);
        let mean = scores.clone().sum::<f64>() / count;
        let deviation = (scores.map(|score| (score - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
        for (rank, &(id, score)) in hits.iter().enumerate() {
            let share = match &stage.rank {
                Rank::Rrf { k, weights } => {
                    let weight = weights.as_ref().map_or(1.0, |weights| f64::from(weights[at]));
                    weight / (rank as f64 + 1.0 + weight * f64::from(k - 1))
                }
                _ if deviation > 0.0 => {
                    (sign * f64::from(score) - (mean - 3.0 * deviation)) / (6.0 * deviation)
                }
                _ => 0.5,
            };
            let weights = if let Rank::Dbsf { weights } = &stage.rank { weights.as_ref() } else { None };
            let share = share * weights.map_or(1.0, |weights| f64::from(weights[at])) + 0.0;
            match totals.iter_mut().find(|total| total.0 == id) {
                Some(total) => total.1 += share,
                None => totals.push((id, share)),
            }
        }
    }
    let mut hits: Hits = totals.into_iter().map(|(id, total)| (id, total as f32)).collect();
    hits.retain(|hit| stage.threshold.is_none_or(|least| hit.1 >= least));
    hits.sort_by(|a, b| b.1.total_cmp(&a.1));
    hits
}
