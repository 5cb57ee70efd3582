//! Rankings by several examples, exactly: recommendations, discovery and relevance feedback.
//!
//! An average, and a sum under cosine or dot, is one nearest search. Most others are first sought among the nearest
//! points of some guide vectors, which is enough if they beat what any farther point could score. What remains is scored
//! on the host, point by point.

use std::collections::BTreeMap;
use std::sync::Arc;

use truenear_core::limits::{COMPONENT_MAX, HITS_MAX, RANK_MAX};
use truenear_core::{
    ComponentFault, Item, Label, Metric, MultiFault, RequestError, SparseVector, offload, work,
};
use truenear_payload::TopK;
use truenear_table::Hit;

use super::combination::{Combination, squashed};
use crate::query::node::{Method, Node};
use crate::query::run::Run;
use crate::query::vectors::{Field, Scorer, Vector, length, per_task, similarity_of, stored};
use crate::view::View;
use crate::view::vectors::in_steps;
use crate::{EngineError, Result};

/// Bounds one step of a host scan: the points in it, times the bytes of the examples.
const STEP_BYTES: usize = 16 << 20;
const STEP_POINTS_MIN: usize = 64;
const STEP_POINTS_MAX: usize = 16_384;
/// Covers the difference between a device's similarity and the host's.
const ROUNDING: f64 = 4e-6;

pub struct Recommendation {
    field: Field,
    /// At unit length under cosine.
    examples: Vec<Vector>,
    combination: Combination,
}

/// Vectors whose nearest points are likely to score best.
struct Guides {
    vectors: Vec<Vector>,
    /// The most that a point scores if it is no more similar than this to any of them.
    bound: Box<dyn Fn(f64) -> f64 + Send + Sync>,
}

pub fn examples_method(
    field: Field,
    examples: Vec<Vector>,
    combination: Combination,
    query: usize,
) -> Result<Method, RequestError> {
    let (metric, item) = (field.metric(), Item::Query(query));
    examples.iter().try_for_each(|example| check(example, metric, &item))?;
    if let Combination::Average(weights) = &combination {
        let average = match field.is_multi() {
            true => join(field, &examples, weights, item)?,
            false => combine(field, &examples, |at| weights[at], item)?,
        };
        return Ok(Method::nearest(field, field.cut(average)));
    }
    let examples: Vec<_> =
        examples.into_iter().map(|example| field.cut(example).comparable(metric)).collect();
    if let (Combination::Sum(weights), true) = (&combination, field.is_multi() && !metric.is_distance())
        && weights.iter().all(|&weight| weight == 1.0)
        && let Ok(all) = join(field, &examples, weights, item.clone())
    {
        return Ok(Method::nearest(field, all));
    }
    if let (Combination::Sum(weights), Field::Dense(..)) = (&combination, field)
        && !field.is_multi()
        && !metric.is_distance()
    {
        let total = combine(field, &examples, |at| weights[at], item)?;
        return Ok(match &total {
            Vector::Dense(values) if metric == Metric::Cosine && length(values) > 0.0 => {
                Method::Scaled(field, total.clone(), length(values))
            }
            _ => Method::nearest(field, total),
        });
    }
    Ok(Method::Recommend(Arc::new(Recommendation { field, examples, combination })))
}

fn check(example: &Vector, metric: Metric, item: &Item) -> Result<(), RequestError> {
    let fault = |(_, value): (u32, f64)| match value {
        _ if !value.is_finite() => Some(ComponentFault::NotFinite),
        _ if metric != Metric::Cosine && value.abs() > COMPONENT_MAX.into() => Some(ComponentFault::TooLarge),
        _ => None,
    };
    example
        .terms()
        .find_map(fault)
        .map_or(Ok(()), |fault| Err(RequestError::QueryRange { item: item.clone(), fault }))
}

/// One multivector with the vectors of all, negated where the weight is negative. That is Qdrant's average of them.
fn join(field: Field, examples: &[Vector], weights: &[f64], item: Item) -> Result<Vector, RequestError> {
    let Field::Dense(_, dense) = field else { unreachable!("multivectors are dense") };
    let (vectors, limit) = (examples.iter().map(Vector::rows).sum(), dense.vectors_max());
    if vectors > limit {
        return Err(MultiFault::TooLong { vectors, limit }.of(item));
    }
    let signed = examples.iter().zip(weights).flat_map(|(example, weight)| {
        example.dense_values().iter().map(move |value| value * weight.signum() as f32)
    });
    Ok(Vector::Multi(Arc::new(signed.collect()), dense.dimension as usize))
}

/// The sum of the vectors, each times the weight of its place.
fn combine(
    field: Field,
    vectors: &[Vector],
    weight: impl Fn(usize) -> f64,
    item: Item,
) -> Result<Vector, RequestError> {
    let terms = vectors.iter().enumerate().flat_map(|(at, vector)| {
        let weight = weight(at);
        vector.terms().map(move |(index, value)| (index, weight * value))
    });
    if let Field::Dense(_, dense) = field {
        let mut totals = vec![0.0; dense.dimension as usize];
        terms.for_each(|(index, value)| totals[index as usize] += value);
        return Ok(Vector::Dense(Arc::new(totals.into_iter().map(|total| total as f32).collect())));
    }
    let mut totals = BTreeMap::new();
    terms.for_each(|(index, value)| *totals.entry(index).or_insert(0.0) += value);
    let (indices, values): (Vec<_>, Vec<_>) =
        totals.into_iter().map(|(index, total)| (index, total as f32)).unzip();
    SparseVector::new(&indices, &values).map(Vector::Sparse).map_err(|fault| fault.of(item))
}

impl Recommendation {
    fn scorers(&self, view: &View, node: &Node) -> Result<Vec<Scorer>> {
        let scorer = |example: &Vector| match (self.field, example) {
            (Field::Sparse(at), Vector::Sparse(terms)) => {
                Ok(Scorer::Sparse(view.sparse[at].weighted(terms, node.corpus.as_deref())?))
            }
            _ => Ok(Scorer::new(example, self.field.metric())),
        };
        self.examples.iter().map(scorer).collect()
    }

    fn score(&self, scorers: &[Scorer], vector: &Vector) -> f32 {
        self.combination.score(scorers.iter().map(|scorer| scorer.similarity(vector)))
    }

    fn guides(&self) -> Option<Guides> {
        let Field::Dense(..) = self.field else { return None };
        let (examples, pairs) = (&self.examples, (self.examples.len() / 2) as f64);
        match &self.combination {
            &Combination::Best { positives: count @ 1.. } => {
                Some(Guides { vectors: examples[..count].to_vec(), bound: Box::new(squashed) })
            }
            Combination::Discover => Some(Guides {
                vectors: examples[..1].to_vec(),
                bound: Box::new(move |edge| pairs + squashed(edge)),
            }),
            Combination::Sum(weights) if self.field.metric() == Metric::L2 && !self.field.is_multi() => {
                self.centre(weights)
            }
            _ => None,
        }
    }

    /// A weighted sum of squared distances is the squared distance to the weighted mean, times the total weight, plus
    /// what the mean itself scores.
    fn centre(&self, weights: &[f64]) -> Option<Guides> {
        let total: f64 = weights.iter().sum();
        let size: f64 = weights.iter().map(|weight| weight.abs()).sum();
        if total <= ROUNDING * size {
            return None;
        }
        let centre = combine(self.field, &self.examples, |at| weights[at] / total, Item::Query(0)).ok()?;
        check(&centre, Metric::L2, &Item::Query(0)).ok()?;
        let scorer = Scorer::new(&centre, Metric::L2);
        let parts =
            self.examples.iter().zip(weights).map(|(example, weight)| weight * scorer.similarity(example));
        let peak: f64 = parts.map(|part| part + ROUNDING * part.abs()).sum();
        // The true mean is at most this far from the rounded one.
        let slack = length(centre.dense_values()) * f64::from(f32::EPSILON);
        let bound = move |edge: f64| {
            peak + total * (slack * slack - ((-edge).max(0.0).sqrt() - slack).max(0.0).powi(2))
        };
        Some(Guides { vectors: vec![centre], bound: Box::new(bound) })
    }
}

impl Run {
    pub async fn recommend(&self, recommendation: &Arc<Recommendation>, node: &Node) -> Result<Vec<Hit>> {
        let (field, filter) = (recommendation.field, node.filter.clone());
        let cost = recommendation.examples.iter().map(Vector::bytes).sum();
        if let Some(guides) = offload(cost, || recommendation.guides()) {
            let most = (RANK_MAX as usize).min(HITS_MAX / 4 / guides.vectors.len());
            // A deeper search is tried while it reads far fewer vectors than a scan would.
            let deeper = |&depth: &usize| {
                Some(most.min(8 * depth))
                    .filter(|&next| next > depth && 4 * next * guides.vectors.len() < self.view.count)
            };
            for depth in std::iter::successors(Some(most.min(2 * node.k() + 32)), deeper) {
                if let Some(hits) = self.near_guides(recommendation, &guides, node, depth).await? {
                    return Ok(hits);
                }
            }
        }
        let may_end_early = matches!(recommendation.combination, Combination::Context);
        let listing = self.on_host(move |view, _| {
            let (mut labels, memory) = field.labels(view, filter.as_deref())?;
            if may_end_early {
                labels.sort_by_key(|&label| field.ordinal(view, label));
            }
            Ok((labels, memory))
        });
        let (labels, _memory) = listing.await?;
        self.score_each(recommendation, node, &labels, may_end_early.then_some(0.0)).await
    }

    /// The best scores, if they are surely among the `depth` nearest of some guide.
    async fn near_guides(
        &self,
        recommendation: &Arc<Recommendation>,
        guides: &Guides,
        node: &Node,
        depth: usize,
    ) -> Result<Option<Vec<Hit>>> {
        let field = recommendation.field;
        let searches: Vec<_> =
            guides.vectors.iter().map(|vector| node.searching(field, vector, depth, None)).collect();
        // These hits are not kept, so they do not count against the request's.
        let mut scratch = Run::new(self.state.clone(), self.view.clone(), self.dialect, self.deadline);
        scratch.origins.clone_from(&self.origins);
        let found: Vec<_> = scratch
            .nearest(&searches)
            .await?
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|fault| *fault)?;
        let (hits, is_whole) = (scratch.hits, found[0].len() < depth);
        let edges = found
            .into_iter()
            .filter_map(|found| Some(similarity_of(hits[found].last()?.score, field.metric())));
        let edge = edges.fold(f64::MIN, f64::max);
        let others_at_most = (guides.bound)(edge + ROUNDING * (1.0 + edge.abs())) as f32;
        let distinct = self.on_host(move |_, _| {
            let mut labels: Vec<_> = hits.iter().map(|hit| hit.label).collect();
            labels.sort_unstable();
            labels.dedup();
            Ok(labels)
        });
        let hits = self.score_each(recommendation, node, &distinct.await?, None).await?;
        let is_full = hits.len() == node.k() && hits.last().is_none_or(|last| last.score > others_at_most);
        let excludes_others = node.threshold.is_some_and(|threshold| threshold > others_at_most);
        Ok((is_whole || is_full || excludes_others).then_some(hits))
    }

    /// It stops once all the hits have the `highest` score that there can be, which needs labels in the order of writing.
    async fn score_each(
        &self,
        recommendation: &Arc<Recommendation>,
        node: &Node,
        mut labels: &[Label],
        highest: Option<f32>,
    ) -> Result<Vec<Hit>> {
        let (field, shared, owned) = (recommendation.field, recommendation.clone(), node.clone());
        let scorers = Arc::new(self.on_host(move |view, _| shared.scorers(view, &owned)).await?);
        let example_bytes: usize = recommendation.examples.iter().map(Vector::bytes).sum();
        let step_max = (STEP_BYTES / example_bytes.max(1)).clamp(STEP_POINTS_MIN, STEP_POINTS_MAX);
        let mut step = if highest.is_some() { STEP_POINTS_MIN } else { step_max };
        let mut best = TopK::new(node.k(), node.threshold);
        while !labels.is_empty() && highest.is_none_or(|highest| !best.is_full_of(highest)) {
            // A point may have many more vectors than the examples do.
            let mut steps = in_steps(&labels[..step.min(labels.len())], STEP_BYTES, |label| {
                field.bytes(&self.view, label)
            });
            let labels = labels.split_off(..steps.next().map_or(0, <[_]>::len)).unwrap_or_default();
            step = step_max.min(4 * step);
            let _memory = work::hold(labels.iter().map(|&label| field.bytes(&self.view, label)).sum())?;
            let vectors = stored(&self.view, field, labels, self.deadline).await?;
            let (labels, recommendation, scorers) =
                (labels.to_vec(), recommendation.clone(), scorers.clone());
            let scoring = self.on_host(move |view, _| {
                let scores = work::map(vectors.chunks(per_task(example_bytes)), |vectors| {
                    Ok::<Vec<_>, EngineError>(
                        vectors.iter().map(|it| recommendation.score(&scorers, it)).collect(),
                    )
                })?;
                for (label, score) in labels.into_iter().zip(scores.into_iter().flatten()) {
                    best.offer(Hit { label, score }, field.ordinal(view, label));
                }
                Ok(best)
            });
            best = scoring.await?;
        }
        self.on_host(move |_, _| Ok(best.finish())).await
    }
}
