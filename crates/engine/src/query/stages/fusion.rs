//! Merges rankings whose scores cannot be compared.

use std::ops::Range;

use hashbrown::HashMap;
use truenear_core::{Dialect, cost_of_ids, offload};
use truenear_payload::TopK;
use truenear_table::Hit;

use crate::query::node::Node;
use crate::query::run::Run;

/// The result of a prefetch.
#[derive(Clone)]
pub struct Prefetched {
    /// Its range of the request's hits.
    pub hits: Range<usize>,
    /// Whether a lower score is a better one.
    pub are_distances: bool,
}

impl Run {
    /// Reciprocal rank fusion. A prefetch whose weight is not positive adds nothing.
    pub fn fuse_ranks(
        &self,
        node: &Node,
        inputs: &[Prefetched],
        k: u32,
        weights: Option<&[f32]>,
    ) -> Vec<Hit> {
        self.fuse(node, inputs, |at, hits| {
            let weight = f64::from(weights.map_or(1.0, |weights| weights[at]));
            let share = |place: usize| match self.dialect {
                Dialect::Native => weight / (place as f64 + f64::from(k - 1)),
                Dialect::Qdrant => (place as f64 / weight + f64::from(k - 1)).recip(),
            };
            (1..=hits.len()).map(|place| if weight > 0.0 { share(place) } else { 0.0 }).collect()
        })
    }

    /// Distribution-based score fusion. Scores that do not vary all become a half.
    pub fn fuse_scores(&self, node: &Node, inputs: &[Prefetched], weights: Option<&[f32]>) -> Vec<Hit> {
        self.fuse(node, inputs, |at, hits| {
            let sign = if inputs[at].are_distances { -1.0 } else { 1.0 };
            let (scores, count) = (hits.iter().map(|hit| sign * f64::from(hit.score)), hits.len() as f64);
            let mean = scores.clone().sum::<f64>() / count;
            let deviation =
                (scores.clone().map(|score| (score - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
            let weight = f64::from(weights.map_or(1.0, |weights| weights[at]));
            scores
                .map(|score| if deviation > 0.0 { 0.5 + (score - mean) / (6.0 * deviation) } else { 0.5 })
                .map(|share| weight * share + 0.0)
                .collect()
        })
    }

    /// Adds up each point's shares, which `shares` works out from a prefetch's place and hits. Ties keep the order
    /// in which the prefetches first name the points.
    fn fuse(
        &self,
        node: &Node,
        inputs: &[Prefetched],
        shares: impl Fn(usize, &[Hit]) -> Vec<f64>,
    ) -> Vec<Hit> {
        offload(4 * cost_of_ids(inputs.iter().map(|input| input.hits.len()).sum()), || {
            let mut totals = HashMap::new();
            for (at, input) in inputs.iter().enumerate() {
                let hits = &self.hits[input.hits.clone()];
                for (hit, share) in hits.iter().zip(shares(at, hits)) {
                    let place = totals.len() as u64;
                    totals.entry(hit.label).or_insert((0.0, place)).0 += share;
                }
            }
            let mut best = TopK::new(node.k(), node.threshold);
            for (label, (total, place)) in totals {
                best.offer(Hit { label, score: total.clamp(f32::MIN.into(), f32::MAX.into()) as f32 }, place);
            }
            best.finish()
        })
    }
}
