//! From what the device found to each query's page of hits, in columns.

use truenear_core::limits::HITS_MAX;
use truenear_core::{BatchOptions, ComponentFault, Detail, Item, Outcome, RequestError, SearchOptions};
use truenear_table::{Found, Hit, QueryFault};

use super::plan::Route;
use crate::read::fetch::Wanted;
use crate::{EngineError, Result};

pub struct Ranked {
    pub outcomes: Vec<Outcome>,
    pub scores: Vec<f32>,
    pub wanted: Wanted,
}

/// Rows that the device may find for a query, beyond those of the reply.
pub fn surplus(options: &SearchOptions) -> usize {
    options.offset as usize + usize::from(options.threshold.is_some())
}

/// `found` has one entry for each part that `routes` names.
pub fn rank(routes: Vec<Route>, options: &BatchOptions, found: &[Found]) -> Result<Ranked> {
    let mut pages = Vec::with_capacity(routes.len());
    let mut outcomes = Vec::with_capacity(routes.len());
    let (mut total, mut details) = (0, Vec::new());
    for (query, route) in routes.into_iter().enumerate() {
        let hits = route.and_then(|(part, at)| {
            found[part as usize].get(at as usize).map_err(|fault| Box::new(explain(fault, query)))
        });
        let outcome = match hits {
            Ok(hits) => {
                let options = options.of(query);
                let (page, truncated) = page(hits, options);
                pages.push(page);
                let detail = Detail { payload: options.with_payload, vectors: options.with_vector };
                Outcome { hits: total..total + page.len(), truncated, detail, error: None }
            }
            Err(error) => Outcome { hits: total..total, error: Some(error), ..Outcome::default() },
        };
        if outcome.detail != Detail::default() {
            details.push((outcome.hits.clone(), outcome.detail));
        }
        total = outcome.hits.end;
        outcomes.push(outcome);
    }
    if total > HITS_MAX {
        return Err(EngineError::TooManyHits);
    }
    let (mut labels, mut scores) = (Vec::with_capacity(total), Vec::with_capacity(total));
    for page in pages {
        labels.extend(page.iter().map(|hit| hit.label));
        scores.extend(page.iter().map(|hit| hit.score));
    }
    Ok(Ranked { outcomes, scores, wanted: Wanted { labels, details } })
}

fn page<'a>(hits: &'a [Hit], options: &SearchOptions) -> (&'a [Hit], Option<bool>) {
    let (start, end) = (options.offset as usize, (options.offset + options.k) as usize);
    (&hits[start.min(hits.len())..end.min(hits.len())], options.threshold.map(|_| hits.len() > end))
}

pub fn explain(fault: QueryFault, query: usize) -> RequestError {
    let item = Item::Query(query);
    match fault {
        QueryFault::NotFinite => RequestError::QueryRange { item, fault: ComponentFault::NotFinite },
        QueryFault::TooLarge => RequestError::QueryRange { item, fault: ComponentFault::TooLarge },
        QueryFault::Zero => RequestError::ZeroQuery { item },
    }
}
