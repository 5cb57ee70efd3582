//! Maximal marginal relevance: hits that are near the target and far from one another.

use truenear_core::limits::{MMR_WORK_MAX, REPLY_BYTES_MAX};
use truenear_core::{Metric, RequestError, work};
use truenear_table::Hit;

use crate::error::check_deadline;
use crate::query::run::Run;
use crate::query::vectors::{Field, Scorer, Vector, per_task, stored};
use crate::{Deadline, EngineError, Result};

struct Candidate {
    hit: Hit,
    vector: Vector,
    relevance: f64,
    /// Its highest similarity to a hit that has been chosen.
    redundancy: f64,
}

impl Run {
    /// Chooses `limit` of the nearest `hits`.
    pub async fn diversify(
        &self,
        hits: Vec<Hit>,
        field: Field,
        target: &Vector,
        diversity: f32,
        limit: usize,
    ) -> Result<Vec<Hit>> {
        let labels: Vec<_> = hits.iter().map(|hit| hit.label).collect();
        let bytes: usize = labels.iter().map(|&label| field.bytes(&self.view, label)).sum();
        RequestError::check_size("the vectors of the MMR candidates", bytes, REPLY_BYTES_MAX)?;
        // Each vector of a chosen multivector is compared with all the others.
        let rows =
            |&label: &_| if let Field::Dense(at, _) = field { self.view.fields[at].length(label) } else { 1 };
        let longest = labels.iter().map(rows).fold(target.rows(), usize::max);
        let products = limit.min(hits.len()) * longest * (bytes / size_of::<f32>() + hits.len());
        RequestError::check_limit(
            "the MMR limit times the components of its candidates",
            products,
            MMR_WORK_MAX,
        )?;
        let _memory = work::hold(bytes + hits.len() * size_of::<Candidate>())?;
        let vectors = stored(&self.view, field, &labels, self.deadline).await?;
        let (metric, target) = (field.metric(), target.clone());
        self.on_host(move |_, deadline| {
            let target = Scorer::new(&target.comparable(metric), metric);
            let candidate = |(hit, vector)| {
                let relevance = target.similarity(&vector);
                work::check().map(|()| Candidate { hit, vector, relevance, redundancy: f64::NEG_INFINITY })
            };
            let candidates = hits.into_iter().zip(vectors).map(candidate).collect::<Result<_, _>>()?;
            choose(candidates, metric, diversity.into(), limit, deadline)
        })
        .await
    }
}

/// Of equally good candidates the nearer is taken.
fn choose(
    mut left: Vec<Candidate>,
    metric: Metric,
    diversity: f64,
    limit: usize,
    deadline: Deadline,
) -> Result<Vec<Hit>> {
    let mut chosen = Vec::new();
    while chosen.len() < limit && !left.is_empty() {
        check_deadline(deadline)?;
        let marginal = |at: usize| match &left[at] {
            candidate if chosen.is_empty() => candidate.relevance,
            candidate => (1.0 - diversity) * candidate.relevance - diversity * candidate.redundancy,
        };
        let best = (1..left.len()).fold(0, |best, at| if marginal(at) > marginal(best) { at } else { best });
        let Candidate { hit, vector, .. } = left.remove(best);
        chosen.push(hit);
        let latest = Scorer::new(&vector, metric);
        work::map(left.chunks_mut(per_task(vector.bytes())), |candidates| {
            for candidate in candidates {
                candidate.redundancy = candidate.redundancy.max(latest.similarity_from(&candidate.vector));
            }
            Ok::<_, EngineError>(())
        })?;
    }
    Ok(chosen)
}
