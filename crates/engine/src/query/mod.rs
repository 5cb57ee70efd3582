//! Ranked queries: trees of stages that search, recommend, fuse, diversify, order and group.
//!
//! A request pins one view and runs its stages in waves, leaves first. The dense searches of a wave go to
//! the device together, through the same queue as any other search. A stage that rescores is a search
//! whose filter is its candidates.

mod column;
mod examples;
mod facet;
mod fusion;
mod groups;
mod listing;
mod mmr;
mod nearest;
mod plan;
mod recommend;
mod request;
mod run;
mod values;
mod vectors;

use truenear_core::Detail;
use truenear_core::limits::{HITS_MAX, REPLY_BYTES_MAX};
use truenear_core::{Label, RequestError};

pub use self::column::ValueColumn;
pub use self::request::{
    Example, Facet, Grouping, Groups, Lookup, OrderBy, Query, Rank, Ranking, Stage, Strategy,
};
use self::run::{List, Run};
use crate::read::fetch::{Wanted, fetch, point_bytes};
use crate::{Collection, Deadline, EngineError, Result, offload};

impl Collection {
    pub async fn query(&self, query: Query, deadline: Deadline) -> Result<Ranking> {
        Ok(self.query_batch(vec![query], deadline).await?.remove(0))
    }

    /// Every query sees the same version of the collection. A fault in one refuses them all.
    pub async fn query_batch(&self, queries: Vec<Query>, deadline: Deadline) -> Result<Vec<Ranking>> {
        let pages: Vec<_> = queries.iter().map(|query| (query.offset, query.detail)).collect();
        let stages = queries
            .into_iter()
            .map(|Query { stage, offset, .. }| Stage { limit: stage.limit.saturating_add(offset), ..stage });
        let (mut run, nodes) = plan::plan(&self.0, stages.collect(), deadline).await?;
        let page = |(mut list, (offset, detail)): (List, (u64, Detail))| {
            list.skip(saturated(offset));
            (list, detail)
        };
        let lists = run.evaluate(&nodes).await?;
        run.reply(lists.into_iter().zip(pages).map(page).collect()).await
    }
}

fn saturated(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}

impl Run {
    /// Refuses a reply past its limits before it reads any of it.
    async fn reply(&self, lists: Vec<(List, Detail)>) -> Result<Vec<Ranking>> {
        let hits: usize = lists.iter().map(|(list, _)| list.hits.len()).sum();
        if hits > HITS_MAX {
            return Err(EngineError::TooManyHits);
        }
        let view = self.view.clone();
        let split = offload::sized(hits, move || {
            let mut bytes = 0;
            let split = lists.into_iter().map(|(List { hits, order_values }, detail)| {
                let (labels, scores): (Vec<Label>, _) = hits.iter().map(|hit| (hit.label, hit.score)).unzip();
                bytes += labels.iter().map(|&label| point_bytes(&view, label, detail)).sum::<usize>();
                let versions: Vec<_> = labels.iter().map(|&label| view.slot(label).version).collect();
                (Wanted::all(labels, detail), versions, scores, order_values)
            });
            let split: Vec<_> = split.collect();
            RequestError::check_size(
                "the payloads, vectors and string ids of the reply",
                bytes,
                REPLY_BYTES_MAX,
            )?;
            Ok(split)
        });
        let mut rankings = Vec::new();
        for (wanted, versions, scores, order_values) in split.await? {
            let mut points = fetch(&self.view, wanted, self.deadline).await?;
            points.versions = versions;
            rankings.push(Ranking { points, scores, order_values });
        }
        Ok(rankings)
    }
}
