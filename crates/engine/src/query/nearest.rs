//! Nearest-neighbour searches: dense ones on the device, one search a field, and sparse ones on the host.

use std::sync::Arc;

use truenear_core::{DenseField, Matrix, Metric, Predicate};
use truenear_payload::TopK;
use truenear_table::{self as device, DeviceError, Hit, Search};

use super::run::Run;
use super::vectors::{Field, Vector};
use crate::search::{HITS_A_UNIT, explain};
use crate::view::View;
use crate::{Deadline, EngineError, Result, offload};

pub struct Ask {
    /// Its query's place in the request, for errors.
    pub query: usize,
    pub field: Field,
    pub vector: Vector,
    pub k: usize,
    /// Strict.
    pub threshold: Option<f32>,
    pub filter: Option<Arc<Predicate>>,
}

impl Ask {
    /// Its field and its values, unless it is sparse or has no direction for a device to compare.
    fn for_device(&self) -> Option<(usize, DenseField, &[f32])> {
        let (Field::Dense(at, dense), Vector::Dense(values)) = (self.field, &self.vector) else {
            return None;
        };
        let is_blind = dense.metric == Metric::Cosine && values.iter().all(|&value| value == 0.0);
        (!is_blind).then_some((at, dense, values))
    }

    fn on_host(&self, view: &View, deadline: Deadline) -> Result<Vec<Hit>> {
        if let (Field::Sparse(at), Vector::Sparse(terms)) = (self.field, &self.vector) {
            let filter = self.filter.as_deref().unwrap_or(&Predicate::Const(true));
            return Ok(view.sparse[at].search(terms, filter, self.threshold, self.k, deadline)?);
        }
        let mut best = TopK::new(self.k, self.threshold);
        for label in self.field.labels(view, self.filter.as_deref()) {
            best.offer(Hit { label, score: 0.0 }, self.field.key(view, label));
        }
        Ok(best.finish())
    }
}

/// The asks for one dense field.
struct Part {
    field: usize,
    dimension: u32,
    values: Vec<f32>,
    queries: Vec<device::Query>,
    /// For each query, its ask's place, and its own in the request.
    places: Vec<(usize, usize)>,
}

/// Also gives the asks that are left for the host, with their places.
fn divide(asks: Vec<Ask>) -> (Vec<Part>, Vec<(usize, Ask)>) {
    let (mut parts, mut others) = (Vec::<Part>::new(), Vec::new());
    for (place, ask) in asks.into_iter().enumerate() {
        let Some((field, DenseField { dimension, metric, .. }, values)) = ask.for_device() else {
            others.push((place, ask));
            continue;
        };
        let at = parts.iter().position(|part| part.field == field).unwrap_or_else(|| {
            parts.push(Part {
                field,
                dimension,
                values: Vec::new(),
                queries: Vec::new(),
                places: Vec::new(),
            });
            parts.len() - 1
        });
        let part = &mut parts[at];
        part.values.extend_from_slice(values);
        let threshold = ask.threshold.map(if metric.is_distance() { f32::next_down } else { f32::next_up });
        let nearest = device::Query::nearest(part.queries.len(), ask.k as u32);
        part.queries.push(device::Query { threshold, filter: ask.filter, ..nearest });
        part.places.push((place, ask.query));
    }
    (parts, others)
}

impl Run {
    /// The hits of each ask, best first, with ties in the order of writing.
    pub async fn nearest(&mut self, asks: Vec<Ask>) -> Result<Vec<Vec<Hit>>> {
        let mut answers = vec![Vec::new(); asks.len()];
        let work = asks.len() + offload::work_of_bytes(asks.iter().map(|ask| ask.vector.bytes()).sum());
        let (parts, others) = offload::sized(work, move || Ok(divide(asks))).await?;
        for Part { field, dimension, values, queries, places } in parts {
            let vectors = Matrix::from_f32(dimension, values);
            let search =
                Search { vectors, queries, hits_max: self.hits_left, deadline: self.deadline, probing: None };
            let found = match self.view.fields[field].table.search(search)?.await {
                Err(DeviceError::TooManyHits { .. }) => return Err(EngineError::TooManyRanked),
                found => found?,
            };
            self.spend(found.hit_count())?;
            let sorting = offload::sized(places.len() + found.hit_count() / HITS_A_UNIT, move || {
                for (hits, (place, query)) in found.iter().zip(places) {
                    answers[place] = hits.map_err(|fault| explain(fault, query))?.to_vec();
                }
                Ok(answers)
            });
            answers = sorting.await?;
        }
        for (place, ask) in others {
            answers[place] = self.blocking(move |view, deadline| ask.on_host(view, deadline)).await?;
            self.spend(answers[place].len())?;
        }
        Ok(answers)
    }
}
