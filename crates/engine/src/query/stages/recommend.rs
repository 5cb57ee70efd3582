//! Recommendations from positive and negative examples, exactly.
//!
//! An average, and a sum under cosine or dot, is one nearest search. A best score is first sought among
//! each positive's nearest points, which is enough if it beats what any farther point could score. Any
//! other recommendation is scored on the host, point by point.

use std::collections::BTreeMap;
use std::sync::Arc;

use truenear_core::limits::{COMPONENT_MAX, HITS_MAX, RANK_MAX};
use truenear_core::{ComponentFault, Item, Label, Metric, RequestError, SparseVector, Strategy, work};
use truenear_payload::TopK;
use truenear_table::Hit;

use crate::query::node::{Method, Node};
use crate::query::run::Run;
use crate::query::vectors::{Field, Scorer, Vector, length, per_task, similarity_of, stored};
use crate::view::View;
use crate::{EngineError, Result};

/// Bounds one step of a host scan: the points in it, times the bytes of the examples.
const STEP_BYTES: usize = 16 << 20;
const STEP_POINTS_MAX: usize = 16_384;
/// Covers the difference between a device's similarity and the host's.
const ROUNDING: f64 = 4e-6;

pub struct Recommendation {
    field: Field,
    /// At unit length under cosine, with the positive ones first.
    examples: Vec<Vector>,
    positives: usize,
    sums: bool,
}

/// The first `positives` of the examples are positive.
pub fn recommend_method(
    field: Field,
    examples: Vec<Vector>,
    positives: usize,
    strategy: Strategy,
    query: usize,
) -> Result<Method, RequestError> {
    let (metric, negatives, item) = (field.metric(), examples.len() - positives, Item::Query(query));
    examples.iter().try_for_each(|example| check(example, metric, &item))?;
    if strategy == Strategy::AverageVector {
        let positive = if negatives == 0 { 1.0 } else { 2.0 } / positives as f64;
        let weight = |at| if at < positives { positive } else { -1.0 / negatives as f64 };
        return Ok(Method::nearest(field, combine(field, &examples, weight, item)?));
    }
    let examples: Vec<_> = examples.iter().map(|example| example.comparable(metric)).collect();
    let sums = strategy == Strategy::SumScores;
    if sums && matches!(field, Field::Dense(..)) && !metric.is_distance() {
        let total = combine(field, &examples, |at| if at < positives { 1.0 } else { -1.0 }, item)?;
        return Ok(match &total {
            Vector::Dense(values) if metric == Metric::Cosine && length(values) > 0.0 => {
                Method::Scaled(field, total.clone(), length(values))
            }
            _ => Method::nearest(field, total),
        });
    }
    Ok(Method::Recommend(Arc::new(Recommendation { field, examples, positives, sums })))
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

/// Maps every similarity to between 0 and 1, in order.
fn squashed(similarity: f64) -> f64 {
    (1.0 + similarity / (1.0 + similarity.abs())) / 2.0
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
        let (positive, negative) = scorers.split_at(self.positives);
        let [positive, negative] =
            [positive, negative].map(|side| side.iter().map(|scorer| scorer.similarity(vector)));
        let score = if self.sums {
            (positive.sum::<f64>() - negative.sum::<f64>()).clamp(f32::MIN.into(), f32::MAX.into())
        } else {
            let [positive, negative] =
                [positive, negative].map(|side| side.fold(f64::NEG_INFINITY, f64::max));
            if positive > negative { squashed(positive) } else { -squashed(negative) }
        };
        score as f32 + 0.0
    }
}

impl Run {
    pub async fn recommend(&self, recommendation: &Arc<Recommendation>, node: &Node) -> Result<Vec<Hit>> {
        let &Recommendation { field, positives, sums, .. } = &**recommendation;
        if !sums && positives > 0 && matches!(field, Field::Dense(..)) {
            let first = 2 * node.k() + 32;
            for depth in
                [first, 16 * first].map(|depth| depth.min(RANK_MAX as usize).min(HITS_MAX / 4 / positives))
            {
                if let Some(hits) = self.near_positives(recommendation, node, depth).await? {
                    return Ok(hits);
                }
            }
        }
        let filter = node.filter.clone();
        let (labels, _memory) = self.on_host(move |view, _| field.labels(view, filter.as_deref())).await?;
        self.score_each(recommendation, node, &labels).await
    }

    /// The best scores, if they are surely among the `depth` nearest of some positive.
    async fn near_positives(
        &self,
        recommendation: &Arc<Recommendation>,
        node: &Node,
        depth: usize,
    ) -> Result<Option<Vec<Hit>>> {
        let field = recommendation.field;
        let positives = &recommendation.examples[..recommendation.positives];
        let searches: Vec<_> =
            positives.iter().map(|vector| node.searching(field, vector, depth, None)).collect();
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
        let others_at_most = squashed(edge + ROUNDING * (1.0 + edge.abs())) as f32;
        let distinct = self.on_host(move |_, _| {
            let mut labels: Vec<_> = hits.iter().map(|hit| hit.label).collect();
            labels.sort_unstable();
            labels.dedup();
            Ok(labels)
        });
        let hits = self.score_each(recommendation, node, &distinct.await?).await?;
        let is_full = hits.len() == node.k() && hits.last().is_none_or(|last| last.score > others_at_most);
        let excludes_others = node.threshold.is_some_and(|threshold| threshold > others_at_most);
        Ok((is_whole || is_full || excludes_others).then_some(hits))
    }

    async fn score_each(
        &self,
        recommendation: &Arc<Recommendation>,
        node: &Node,
        labels: &[Label],
    ) -> Result<Vec<Hit>> {
        let (field, shared, owned) = (recommendation.field, recommendation.clone(), node.clone());
        let scorers = Arc::new(self.on_host(move |view, _| shared.scorers(view, &owned)).await?);
        let example_bytes: usize = recommendation.examples.iter().map(Vector::bytes).sum();
        let step = (STEP_BYTES / example_bytes.max(1)).clamp(64, STEP_POINTS_MAX);
        let mut best = TopK::new(node.k(), node.threshold);
        for labels in labels.chunks(step) {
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
