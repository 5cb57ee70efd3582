//! From what the nodes found to each query's page of hits, in columns.

use std::iter::repeat_n;

use truenear_core::limits::HITS_MAX;
use truenear_core::{Detail, Dialect, Hits, Outcome, Projection, cost_of_copy, cost_of_ids, offload};

use super::run::Run;
use crate::read::fetch::{Wanted, fetch};
use crate::{EngineError, Result};

/// The part of a ranking that a query asks for.
#[derive(Clone, Default)]
pub struct Page {
    /// The number of results, one after another, that have this page.
    pub results: usize,
    pub offset: usize,
    pub k: usize,
    /// Whether the reply says if more points met the threshold. That takes one more hit.
    pub reports_truncation: bool,
    pub detail: Detail,
    pub projection: Option<Projection>,
}

impl Page {
    /// The number of hits to look for.
    pub fn depth(&self) -> usize {
        self.offset.saturating_add(self.k).saturating_add(self.reports_truncation.into())
    }

    /// The most hits that its results find outside the page.
    pub fn hits_outside(&self) -> usize {
        self.depth().saturating_sub(self.k).saturating_mul(self.results)
    }

    /// Narrows an outcome from its whole ranking to this page.
    fn narrow(&self, outcome: &mut Outcome) {
        let (first, found) = (outcome.hits.start, outcome.hits.len());
        let (start, end) = (self.offset.min(found), self.offset.saturating_add(self.k).min(found));
        outcome.hits = first + start..first + end;
        outcome.truncated = self.reports_truncation.then_some(found > end);
        outcome.detail = self.detail;
        outcome.order_values.drain(..start.min(outcome.order_values.len()));
        outcome.order_values.truncate(end - start);
    }
}

impl Run {
    /// Refuses a reply past its limits before it reads any of it.
    pub async fn reply(mut self, pages: &[Page]) -> Result<Hits> {
        let cost = cost_of_ids(self.outcomes.len()) + cost_of_copy(size_of_val(&self.hits[..]));
        let (wanted, scores) = offload(cost, || self.collect(pages))?;
        let mut points = fetch(&self.view, wanted, self.deadline).await?;
        let mut rest = &self.outcomes[..];
        for page in pages {
            let outcomes = rest.split_off(..page.results).unwrap_or_default();
            if let (Some(projection), Some(first), Some(last)) =
                (&page.projection, outcomes.first(), outcomes.last())
            {
                projection
                    .apply(points.payloads.get_mut(first.hits.start..last.hits.end).unwrap_or_default());
            }
        }
        self.lap("fetch", Some(scores.len()));
        Ok(Hits { points, scores, queries: self.outcomes })
    }

    /// Lays the pages end to end, and points each outcome at its own.
    fn collect(&mut self, pages: &[Page]) -> Result<(Wanted, Vec<f32>)> {
        let pages = pages.iter().flat_map(|page| repeat_n(page, page.results));
        for (outcome, page) in
            self.outcomes.iter_mut().zip(pages).filter(|(outcome, _)| outcome.error.is_none())
        {
            page.narrow(outcome);
        }
        let total = self.outcomes.iter().map(|outcome| outcome.hits.len()).sum();
        if total > HITS_MAX {
            return Err(EngineError::TooManyHits);
        }
        let (mut labels, mut scores, mut details) =
            (Vec::with_capacity(total), Vec::with_capacity(total), Vec::new());
        for outcome in &mut self.outcomes {
            let hits = &self.hits[outcome.hits.clone()];
            outcome.hits = labels.len()..labels.len() + hits.len();
            labels.extend(hits.iter().map(|hit| hit.label));
            scores.extend(hits.iter().map(|hit| hit.score));
            if outcome.detail != Detail::default() {
                details.push((outcome.hits.clone(), outcome.detail));
            }
        }
        Ok((Wanted { labels, details, all_versions: self.dialect == Dialect::Qdrant }, scores))
    }
}
