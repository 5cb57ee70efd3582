//! From trees of stages to a flat list of nodes, checked and resolved against one view.

use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::limits::{EXAMPLES_MAX, QUERIES_MAX, STAGES_MAX};
use truenear_core::{Filter, Label, PointId, Predicate, RequestError};
use truenear_payload::NamedLabels;

use super::examples::{Examples, Source, own_ids};
use super::run::{Method, Node, Run};
use super::{Rank, Stage, Strategy, saturated};
use crate::collection::State;
use crate::error::check_deadline;
use crate::ids::IdTable;
use crate::view::View;
use crate::{Deadline, Result, offload};

/// A stage without its prefetches. It comes after its parent.
struct Flat {
    stage: Stage,
    query: usize,
    parent: Option<usize>,
}

/// What the stages need from the id table.
struct Pinned {
    view: Arc<View>,
    flats: Vec<Flat>,
    /// The distinct filters, and for each stage the place of its own.
    filters: Vec<Arc<Filter>>,
    filter_of: Vec<Option<usize>>,
    named: NamedLabels,
    /// The examples that are points of this collection.
    labels: HashMap<PointId, Label>,
}

/// Each query's nodes follow those of the one before, and each node follows its parent.
pub async fn plan(state: &Arc<State>, stages: Vec<Stage>, deadline: Deadline) -> Result<(Run, Vec<Node>)> {
    state.shared.clients.note();
    check_deadline(deadline)?;
    let queries = stages.len();
    let Pinned { view, flats, filters, filter_of, named, labels } = pin(state, flatten(stages)?).await?;
    let mut predicates = Vec::new();
    if !filters.is_empty() {
        predicates.extend(state.lower(&view, filters, named, deadline).await?.into_iter().map(Arc::new));
    }
    let mut excluded = vec![Vec::new(); queries];
    for flat in &flats {
        excluded[flat.query].extend(own_ids(state, &flat.stage).filter_map(|id| labels.get(id).copied()));
    }

    let mut examples = Examples::new(state, &view, &labels, deadline);
    let mut nodes: Vec<Node> = Vec::with_capacity(flats.len());
    for (Flat { stage, query, parent }, filter) in flats.into_iter().zip(filter_of) {
        let inherited = match parent {
            Some(parent) => nodes[parent].filter.clone(),
            None => other_than(std::mem::take(&mut excluded[query])),
        };
        let filter = both(inherited, filter.map(|at| predicates[at].clone()));
        let (threshold, limit) = (stage.threshold, saturated(stage.limit));
        let method = Arc::new(method(stage, query, &mut examples).await?);
        nodes.push(Node { query, parent, method, filter, threshold, limit });
    }
    Ok((Run::new(view, deadline), nodes))
}

fn flatten(stages: Vec<Stage>) -> Result<Vec<Flat>, RequestError> {
    RequestError::check_limit("the number of queries", stages.len(), QUERIES_MAX)?;
    let (mut flats, mut waiting) = (Vec::with_capacity(stages.len()), Vec::new());
    for (query, root) in stages.into_iter().enumerate() {
        let (first, mut next) = (flats.len(), Some((root, None)));
        while let Some((mut stage, parent)) = next {
            let count = flats.len() - first + 1 + waiting.len() + stage.prefetch.len();
            RequestError::check_limit(
                "the number of stages in a query, with its prefetches,",
                count,
                STAGES_MAX,
            )?;
            check(&stage)?;
            waiting.extend(stage.prefetch.drain(..).rev().map(|prefetch| (prefetch, Some(flats.len()))));
            flats.push(Flat { stage, query, parent });
            next = waiting.pop();
        }
        RequestError::check_limit("the number of stages in the request", flats.len(), 4 * QUERIES_MAX)?;
    }
    Ok(flats)
}

fn check(stage: &Stage) -> Result<(), RequestError> {
    let refuse = |member, rule| Err(RequestError::rule(member, rule));
    match &stage.rank {
        _ if stage.threshold.is_some_and(|threshold| !threshold.is_finite()) => {
            refuse("score_threshold", "must be a finite float32")
        }
        Rank::ById if !stage.prefetch.is_empty() => {
            refuse("prefetch", "needs a query to merge or rescore it")
        }
        Rank::Rrf { .. } | Rank::Dbsf if stage.prefetch.is_empty() => refuse("fusion", "needs prefetches"),
        Rank::Rrf { k: 0, .. } => refuse("k", "must be at least 1"),
        Rank::Rrf { weights: Some(weights), .. } if weights.iter().any(|weight| !weight.is_finite()) => {
            refuse("weights", "must be finite")
        }
        Rank::Rrf { weights: Some(weights), .. } => {
            RequestError::check_count((weights.len(), "weights"), (stage.prefetch.len(), "prefetches"))
        }
        Rank::Mmr { diversity, .. } if !(0.0..=1.0).contains(diversity) => {
            refuse("diversity", "must be from 0 to 1")
        }
        Rank::Recommend { positive, strategy: Strategy::AverageVector, .. } if positive.is_empty() => {
            refuse("positive", "needs an example under the strategy `average_vector`")
        }
        Rank::Recommend { positive, negative, .. } => match positive.len() + negative.len() {
            0 => refuse("positive", "or `negative` needs an example"),
            count => RequestError::check_limit("the number of examples", count, EXAMPLES_MAX),
        },
        _ => Ok(()),
    }
}

/// A request that names no id does not wait for the id table.
async fn pin(state: &Arc<State>, flats: Vec<Flat>) -> Result<Pinned> {
    let (mut filters, mut places) = (Vec::new(), HashMap::new());
    let place = |flat: &Flat| {
        let filter = flat.stage.filter.as_ref()?;
        Some(*places.entry(Arc::as_ptr(filter).addr()).or_insert_with(|| {
            filters.push(filter.clone());
            filters.len() - 1
        }))
    };
    let filter_of = flats.iter().map(place).collect();
    let examples = flats.iter().flat_map(|flat| own_ids(state, &flat.stage));
    let named = filters.iter().flat_map(|filter| filter.ids()).chain(examples);
    let id_count = named.take(offload::INLINE_WORK_MAX + 1).count();
    let resolve = move |state: &State, view, ids: &IdTable| {
        let named = NamedLabels::resolve(filters.iter().map(|filter| &**filter), |id| ids.get(id));
        let examples = flats.iter().flat_map(|flat| own_ids(state, &flat.stage));
        let labels = examples.filter_map(|id| Some((id.clone(), ids.get(id)?))).collect();
        Ok(Pinned { view, flats, filters, filter_of, named, labels })
    };
    match id_count {
        0 => resolve(state, state.view()?, &IdTable::default()),
        _ => state.with_ids(id_count, resolve).await,
    }
}

async fn method(stage: Stage, query: usize, examples: &mut Examples<'_>) -> Result<Method> {
    let Stage { rank, using, lookup_from, .. } = stage;
    let source = Source { using: &using, lookup: lookup_from.as_ref(), query };
    Ok(match rank {
        Rank::ById => Method::ById,
        Rank::Random => Method::Random,
        Rank::OrderBy(order) => Method::OrderBy(order),
        Rank::Rrf { k, weights } => Method::Rrf { k, weights },
        Rank::Dbsf => Method::Dbsf,
        Rank::Nearest(target) => {
            let (field, mut vectors) = examples.resolve(vec![target], source).await?;
            Method::Nearest(field, vectors.remove(0))
        }
        Rank::Mmr { target, diversity, candidates } => {
            let (field, mut vectors) = examples.resolve(vec![target], source).await?;
            Method::Mmr { field, target: vectors.remove(0), diversity, candidates: candidates.map(saturated) }
        }
        Rank::Recommend { mut positive, negative, strategy } => {
            let positives = positive.len();
            positive.extend(negative);
            let (field, vectors) = examples.resolve(positive, source).await?;
            let work = offload::work_of_bytes(vectors.iter().map(|vector| vector.bytes()).sum()) * 4;
            offload::sized(work, move || {
                Ok(super::recommend::method(field, vectors, positives, strategy, query)?)
            })
            .await?
        }
    })
}

pub fn among(mut labels: Vec<Label>) -> Predicate {
    labels.sort_unstable();
    labels.dedup();
    Predicate::Labels(labels.into())
}

pub fn other_than(labels: Vec<Label>) -> Option<Arc<Predicate>> {
    (!labels.is_empty()).then(|| Arc::new(Predicate::Not(Box::new(among(labels)))))
}

pub fn both(a: Option<Arc<Predicate>>, b: Option<Arc<Predicate>>) -> Option<Arc<Predicate>> {
    match (a, b) {
        (Some(a), Some(b)) => Some(Arc::new(Predicate::All([a, b].map(Arc::unwrap_or_clone).into()))),
        (a, b) => a.or(b),
    }
}
