//! Runs planned nodes against their view.

use std::sync::Arc;

use truenear_core::filter::Number;
use truenear_core::limits::{RANK_MAX, RANKED_MAX};
use truenear_core::{Predicate, RequestError};
use truenear_table::Hit;

use super::nearest::Ask;
use super::plan::among;
use super::recommend::Recommendation;
use super::vectors::{Field, Vector};
use super::{OrderBy, fusion, listing};
use crate::error::check_deadline;
use crate::view::View;
use crate::{Deadline, EngineError, Result, offload};

/// A rank, with its examples resolved.
pub enum Method {
    ById,
    Random,
    OrderBy(OrderBy),
    Rrf {
        k: u32,
        weights: Option<Vec<f32>>,
    },
    Dbsf,
    Nearest(Field, Vector),
    /// The nearest under cosine, with scores multiplied by a positive factor.
    Scaled(Field, Vector, f64),
    Mmr {
        field: Field,
        target: Vector,
        diversity: f32,
        candidates: Option<usize>,
    },
    Recommend(Arc<Recommendation>),
}

#[derive(Clone)]
pub struct Node {
    /// Its query's place in the request.
    pub query: usize,
    pub parent: Option<usize>,
    pub method: Arc<Method>,
    /// With those of its ancestors, and without its query's examples.
    pub filter: Option<Arc<Predicate>>,
    pub threshold: Option<f32>,
    pub limit: usize,
}

impl Node {
    /// Hits to look for. One past the limit on a rank shows that there are too many.
    pub fn k(&self) -> usize {
        clamped(self.limit)
    }

    /// The search that it begins with, if it does.
    fn ask(&self) -> Option<Ask> {
        let (field, vector, k, threshold) = match &*self.method {
            Method::Nearest(field, vector) => (field, vector, self.k(), self.threshold),
            Method::Scaled(field, vector, factor) => {
                // A little low, since the scaled scores have the last word.
                let lowered = |threshold| (f64::from(threshold) / factor).clamp(-2.0, 2.0) as f32 - 1e-6;
                (field, vector, self.k(), self.threshold.map(lowered))
            }
            Method::Mmr { field, target, candidates, .. } => {
                (field, target, clamped(candidates.unwrap_or(self.limit)), self.threshold)
            }
            _ => return None,
        };
        Some(Ask {
            query: self.query,
            field: *field,
            vector: vector.clone(),
            k,
            threshold,
            filter: self.filter.clone(),
        })
    }
}

fn clamped(limit: usize) -> usize {
    limit.min(RANK_MAX as usize + 1)
}

fn check_rank(hits: usize) -> Result<(), RequestError> {
    RequestError::check_limit("the number of matches within `offset` + `limit`", hits, RANK_MAX as usize)
}

/// What a node found, in its order.
#[derive(Default)]
pub struct List {
    pub hits: Vec<Hit>,
    /// One for each hit, or none.
    pub order_values: Vec<Number>,
}

impl From<Vec<Hit>> for List {
    fn from(hits: Vec<Hit>) -> Self {
        Self { hits, order_values: Vec::new() }
    }
}

impl List {
    pub fn skip(&mut self, count: usize) {
        self.hits.drain(..count.min(self.hits.len()));
        self.order_values.drain(..count.min(self.order_values.len()));
    }
}

pub struct Run {
    pub view: Arc<View>,
    pub deadline: Deadline,
    /// Hits that the request's stages may still find.
    pub hits_left: usize,
}

impl Run {
    pub fn new(view: Arc<View>, deadline: Deadline) -> Self {
        Self { view, deadline, hits_left: RANKED_MAX }
    }

    pub fn spend(&mut self, hits: usize) -> Result<()> {
        self.hits_left = self.hits_left.checked_sub(hits).ok_or(EngineError::TooManyRanked)?;
        Ok(())
    }

    /// Runs `work` off the async threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View, Deadline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (view, deadline) = (self.view.clone(), self.deadline);
        offload::blocking(move || check_deadline(deadline).and_then(|()| work(&view, deadline))).await
    }

    /// The lists of the nodes that have no parent.
    pub async fn evaluate(&mut self, nodes: &[Node]) -> Result<Vec<List>> {
        let (mut heights, mut children) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
        for (at, parent) in nodes.iter().enumerate().rev().filter_map(|(at, node)| Some((at, node.parent?))) {
            heights[parent] = heights[parent].max(heights[at] + 1);
            children[parent].insert(0, at);
        }
        let mut lists: Vec<List> = nodes.iter().map(|_| List::default()).collect();
        for height in 0..=heights.iter().copied().max().unwrap_or(0) {
            let mut wave = Vec::new();
            for at in (0..nodes.len()).filter(|&at| heights[at] == height) {
                let sources =
                    children[at].iter().map(|&child| std::mem::take(&mut lists[child].hits)).collect();
                wave.push((at, Task::new(nodes[at].clone(), sources).await?));
            }
            let asks = wave.iter().filter_map(|(_, task)| task.node.ask()).collect();
            let mut found = self.nearest(asks).await?.into_iter();
            for (at, task) in wave {
                lists[at] = self.finish(task, &mut found).await?;
            }
        }
        Ok(lists
            .into_iter()
            .zip(nodes)
            .filter(|(_, node)| node.parent.is_none())
            .map(|(list, _)| list)
            .collect())
    }

    /// Takes the next of `found` if the node asked for a search.
    async fn finish(&mut self, task: Task, found: &mut std::vec::IntoIter<Vec<Hit>>) -> Result<List> {
        let Task { node, sources } = task;
        let mut searched = || {
            let hits = found.next().expect("each search has an answer");
            check_rank(hits.len()).map(|()| hits)
        };
        let method = node.method.clone();
        let list: List = match &*method {
            Method::Nearest(..) => return Ok(searched()?.into()),
            Method::Scaled(.., factor) => {
                let mut hits = searched()?;
                hits.iter_mut().for_each(|hit| hit.score = (f64::from(hit.score) * factor) as f32);
                hits.retain(|hit| node.threshold.is_none_or(|threshold| hit.score > threshold));
                return Ok(hits.into());
            }
            Method::Mmr { field, target, diversity, .. } => {
                return Ok(self.diversify(searched()?, *field, target, *diversity, node.limit).await?.into());
            }
            Method::Recommend(recommendation) => self.recommend(recommendation, &node).await?.into(),
            Method::Rrf { k, weights } => {
                let (k, weights) = (*k, weights.clone());
                self.fuse(node, sources, move |at, hits| {
                    fusion::reciprocal_ranks(hits, k, weights.as_ref().map_or(1.0, |all| all[at]))
                })
                .await?
            }
            Method::Dbsf => self.fuse(node, sources, |_, hits| fusion::standardised(hits)).await?,
            Method::ById => self.blocking(move |view, _| Ok(listing::by_id(view, &node))).await?,
            Method::Random => self.blocking(move |view, _| Ok(listing::at_random(view, &node))).await?,
            Method::OrderBy(order) => {
                let order = order.clone();
                self.blocking(move |view, deadline| listing::by_value(view, &node, &order, deadline)).await?
            }
        };
        check_rank(list.hits.len())?;
        self.spend(list.hits.len()).map(|()| list)
    }
}

/// A node whose prefetches are done.
struct Task {
    node: Node,
    /// Their hits, if it fuses them. Otherwise they have become its filter.
    sources: Vec<Vec<Hit>>,
}

impl Task {
    async fn new(mut node: Node, sources: Vec<Vec<Hit>>) -> Result<Self> {
        if sources.is_empty() || matches!(*node.method, Method::Rrf { .. } | Method::Dbsf) {
            return Ok(Self { node, sources });
        }
        offload::sized(sources.iter().map(Vec::len).sum(), move || {
            let candidates: Vec<_> = sources.iter().flatten().map(|hit| hit.label).collect();
            node.filter = Some(Arc::new(among(candidates)));
            Ok(Self { node, sources: Vec::new() })
        })
        .await
    }
}
