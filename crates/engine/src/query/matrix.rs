//! The nearest neighbours within a random sample of points.

use std::sync::Arc;

use truenear_core::filter::Condition;
use truenear_core::limits::{HITS_MAX, REPLY_BYTES_MAX};
use truenear_core::{Filter, Ids, Query, QueryRequest, Rank, RequestError, cost_of_ids, offload, work};

use super::node::{Node, among, saturated};
use super::plan::{Plan, plan};
use super::vectors::{Field, stored};
use crate::{Collection, Deadline, Result};

#[derive(Debug, Default)]
pub struct DistanceMatrix {
    /// Ascending.
    pub ids: Ids,
    /// The places in `ids` of a point and of its neighbour, and their score. They go by point, and then nearest first.
    pub entries: Vec<(u32, u32, f32)>,
}

impl Collection {
    /// Draws `sample` of the points that pass and have a vector in `field`, and gives each one's `k` nearest among the
    /// others. It follows Qdrant's rules, by which a sample of one is empty.
    pub async fn distance_matrix(
        &self,
        field: String,
        filter: Option<Arc<Filter>>,
        sample: u64,
        k: u64,
        deadline: Deadline,
    ) -> Result<DistanceMatrix> {
        let mut must = vec![Condition::HasVector(field.clone())];
        must.extend(filter.map(|filter| Condition::Filter(Arc::unwrap_or_clone(filter))));
        let filter = Some(Arc::new(Filter { must, ..Filter::default() }));
        let drawing = Query { rank: Rank::Random, k: sample, filter, ..Query::default() };
        let Plan { mut run, nodes, .. } = plan(self, QueryRequest::qdrant(vec![drawing]), deadline).await?;
        let (view, root) = (run.view.clone(), nodes[0].clone());
        let field = Field::named(&self.0, &view, &field)?;
        let mut labels: Vec<_> = run.ranking_of(nodes).await?.hits.iter().map(|hit| hit.label).collect();
        if labels.len() < 2 {
            return Ok(DistanceMatrix::default());
        }
        let (k, cost) = (saturated(k).min(labels.len() - 1), cost_of_ids(8 * labels.len()));
        RequestError::check_limit("`sample` times `limit`", labels.len() * k, HITS_MAX)?;
        offload(cost, || labels.sort_unstable_by_key(|&label| view.id_order(label)));

        let bytes: usize = labels.iter().map(|&label| field.bytes(&view, label)).sum();
        RequestError::check_size("the vectors of the sample", bytes, REPLY_BYTES_MAX)?;
        let _memory = work::hold(bytes + labels.len() * size_of::<Node>())?;
        let vectors = stored(&view, field, &labels, deadline).await?;
        let searches: Vec<_> = offload(cost, || {
            let within = Node { filter: Some(Arc::new(among(labels.clone()))), ..root };
            vectors.iter().map(|vector| within.searching(field, vector, k + 1, None)).collect()
        });
        let answers = run.nearest(&searches).await?;

        work::reserve_reply(labels.len() * k * size_of::<(u32, u32, f32)>())?;
        offload(cost_of_ids(labels.len() * k), || {
            let places: hashbrown::HashMap<_, u32> = labels.iter().copied().zip(0..).collect();
            let mut entries = Vec::with_capacity(labels.len() * k);
            for (answer, own) in answers.into_iter().zip(0..) {
                let hits = run.hits[answer.map_err(|fault| *fault)?].iter();
                let found = hits.map(|hit| (own, places[&hit.label], hit.score));
                entries.extend(found.filter(|&(_, other, _)| other != own).take(k));
            }
            Ok(DistanceMatrix { ids: view.ids(&labels), entries })
        })
    }
}
