//! Scores the hits of the prefetches by a formula.

use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::filter::Json;
use truenear_core::formula::{Formula, Inputs};
use truenear_core::{Filter, Label, Predicate, RequestError, work};
use truenear_payload::TopK;
use truenear_table::Hit;

use super::Prefetched;
use crate::error::check_deadline;
use crate::query::node::Node;
use crate::query::run::Run;
use crate::view::View;
use crate::{EngineError, Result};

/// Points whose payloads one thread holds at a time.
const STEP: usize = 64;

struct Scoring {
    formula: Arc<Formula>,
    /// By the address of each condition's filter.
    conditions: HashMap<usize, Arc<Predicate>>,
}

impl Run {
    /// Ties keep the order in which the prefetches first name the points.
    pub async fn by_formula(
        &self,
        node: &Node,
        inputs: &[Prefetched],
        formula: &Arc<Formula>,
        conditions: &[Arc<Predicate>],
    ) -> Result<Vec<Hit>> {
        let (width, found) = (inputs.len(), inputs.iter().map(|input| input.hits.len()).sum::<usize>());
        let _memory = work::hold(found * (width * size_of::<Option<f32>>() + 6 * size_of::<Hit>()))?;
        let rankings: Vec<_> = inputs.iter().map(|input| self.hits[input.hits.clone()].to_vec()).collect();
        let addresses = formula.conditions().iter().map(|filter| Arc::as_ptr(filter).addr());
        let scoring =
            Scoring { formula: formula.clone(), conditions: addresses.zip(conditions.to_vec()).collect() };
        let mut best = TopK::new(node.k(), node.threshold);
        self.on_host(move |view, deadline| {
            let (labels, scores) = join(&rankings);
            let steps = labels.chunks(STEP).zip(scores.chunks(STEP * width));
            let totals = work::map(steps, |(labels, scores)| {
                check_deadline(deadline)?;
                scoring.score(view, labels, scores)
            })?;
            for ((label, score), place) in labels.into_iter().zip(totals.into_iter().flatten()).zip(0..) {
                best.offer(Hit { label, score }, place);
            }
            Ok(best.finish())
        })
        .await
    }
}

/// The distinct points, and for each of them its score in each ranking.
fn join(rankings: &[Vec<Hit>]) -> (Vec<Label>, Vec<Option<f32>>) {
    let (mut places, mut labels, mut scores) = (HashMap::new(), Vec::new(), Vec::new());
    for (ranking, hits) in rankings.iter().enumerate() {
        for hit in hits {
            let place = *places.entry(hit.label).or_insert_with(|| {
                labels.push(hit.label);
                scores.resize(labels.len() * rankings.len(), None);
                labels.len() - 1
            });
            scores[place * rankings.len() + ranking] = Some(hit.score);
        }
    }
    (labels, scores)
}

impl Scoring {
    fn score(&self, view: &View, labels: &[Label], scores: &[Option<f32>]) -> Result<Vec<f32>> {
        let score = |(&label, scores): (&Label, _)| {
            let stored = self.formula.reads_payloads().then(|| view.payloads.read(view.slot(label).payload));
            let stored = stored.transpose()?;
            let payload = stored.as_ref().map_or(Json::Null, |stored| self.formula.read(stored.json()));
            let passes = |filter: &Arc<Filter>| self.conditions[&Arc::as_ptr(filter).addr()].passes(label);
            self.formula.score(&Inputs { scores, payload: &payload, passes: &passes }).map_err(|fault| {
                let problem = format!("for the point {}, {fault}", view.id(label));
                EngineError::from(RequestError::Unusable { what: "the formula", problem })
            })
        };
        labels.iter().zip(scores.chunks(scores.len() / labels.len())).map(score).collect()
    }
}
