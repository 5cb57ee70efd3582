//! A search of some cells, and the exact one that follows for the queries that they leave short.

use std::sync::Arc;

use truenear_device::{Centroids, DeviceError, Result, require};

use crate::multi_device::MultiDeviceView;
use crate::search::{Found, Probing, Query, Search};

impl MultiDeviceView {
    /// Query `i` reads at least the cells of its best `probes[i]` centroids and the rows that are not sealed on those
    /// centroids, and is exact within what it reads.
    pub async fn search_cells(
        &self,
        centroids: &Arc<Centroids>,
        search: Search,
        probes: Vec<u32>,
    ) -> Result<Found> {
        let found = self.probe(centroids, search.clone(), probes).await?;
        self.complete(&search, found, Vec::new()).await
    }

    pub(super) async fn probe(
        &self,
        centroids: &Arc<Centroids>,
        search: Search,
        mut probes: Vec<u32>,
    ) -> Result<Found> {
        require(probes.len() == search.queries.len() && !probes.contains(&0), "each query needs probes")?;
        probes.iter_mut().for_each(|probes| *probes = centroids.count().min(*probes));
        let probing = Some(Arc::new(Probing { centroids: centroids.clone(), probes }));
        self.search(Search { probing, ..search })?.await
    }

    /// Searches exactly for the queries in `again`, and for those that the cells left short or unsure.
    pub(super) async fn complete(
        &self,
        search: &Search,
        found: Found,
        mut again: Vec<usize>,
    ) -> Result<Found> {
        again.extend(&found.unsure);
        if found.work.probed > 0 {
            let rows = self.live_rows();
            let is_short = |&at: &usize| {
                let query = &search.queries[at];
                // A threshold alone is expected to leave few hits.
                (query.threshold.is_none() || query.filter.is_some())
                    && found.get(at).is_ok_and(|hits| hits.len() < query.k.min(rows) as usize)
            };
            again.extend((0..search.queries.len()).filter(is_short));
        }
        if again.is_empty() {
            return Ok(found);
        }
        again.sort_unstable();
        again.dedup();
        let queries: Vec<Query> = again.iter().map(|&at| search.queries[at].clone()).collect();
        let hits_max = search.hits_max;
        splice(
            &found,
            &again,
            &self
                .search(Search { queries, vectors: search.vectors.clone(), probing: None, ..*search })?
                .await?,
            hits_max,
        )
    }
}

/// `first`, with the answers to the queries in `again` taken from `second`.
fn splice(first: &Found, again: &[usize], second: &Found, hits_max: usize) -> Result<Found> {
    let mut whole = Found { work: first.work, repeated: again.len(), ..Found::default() };
    whole.work += second.work;
    let mut replacements = again.iter().zip(second.iter()).peekable();
    for (at, hits) in first.iter().enumerate() {
        let hits = replacements.next_if(|&(&query, _)| query == at).map_or(hits, |(_, hits)| hits);
        let start = whole.hits.len();
        whole.hits.extend(hits.unwrap_or_default());
        whole.spans.push(hits.map(|_| start..whole.hits.len()));
    }
    if whole.hits.len() > hits_max { Err(DeviceError::TooManyHits { hits_max }) } else { Ok(whole) }
}
