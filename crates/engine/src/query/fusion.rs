//! Merges rankings whose scores cannot be compared.

use hashbrown::HashMap;
use truenear_payload::TopK;
use truenear_table::Hit;

use super::run::{List, Node, Run};
use crate::{Result, offload};

impl Run {
    /// Adds up each point's shares. `shares` gets a source's place and hits. Ties keep the order in which
    /// the sources first name the points.
    pub async fn fuse(
        &self,
        node: Node,
        sources: Vec<Vec<Hit>>,
        shares: impl Fn(usize, &[Hit]) -> Vec<f64> + Send + 'static,
    ) -> Result<List> {
        offload::sized(4 * sources.iter().map(Vec::len).sum::<usize>(), move || {
            let mut totals = HashMap::new();
            for (at, hits) in sources.iter().enumerate() {
                for (hit, share) in hits.iter().zip(shares(at, hits)) {
                    let place = totals.len() as u64;
                    totals.entry(hit.label).or_insert((0.0, place)).0 += share;
                }
            }
            let mut best = TopK::new(node.k(), node.threshold.map(f32::next_down));
            for (label, (total, place)) in totals {
                best.offer(Hit { label, score: total.min(f32::MAX.into()) as f32 }, place);
            }
            Ok(best.finish().into())
        })
        .await
    }
}

/// A weight that is not positive gives nothing.
pub fn reciprocal_ranks(hits: &[Hit], k: u32, weight: f32) -> Vec<f64> {
    let share = |place: usize| (place as f64 / f64::from(weight) + f64::from(k - 1)).recip();
    (1..=hits.len()).map(|place| if weight > 0.0 { share(place) } else { 0.0 }).collect()
}

/// Scores that do not vary all become a half. Distances are taken as they are, as Qdrant takes them.
pub fn standardised(hits: &[Hit]) -> Vec<f64> {
    let (scores, count) = (hits.iter().map(|hit| f64::from(hit.score)), hits.len() as f64);
    let mean = scores.clone().sum::<f64>() / count;
    let deviation = (scores.clone().map(|score| (score - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    scores.map(|score| if deviation > 0.0 { 0.5 + (score - mean) / (6.0 * deviation) } else { 0.5 }).collect()
}
