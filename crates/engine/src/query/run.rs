//! Evaluates the nodes of a plan against its view.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use truenear_core::filter::Number;
use truenear_core::limits::{RANK_MAX, RANKED_MAX};
use truenear_core::{Dialect, Matrix, Outcome, Query, RequestError, cost_of_ids, offload, work};
use truenear_table::Hit;

use super::node::{Method, Node, among};
use super::shards::Origins;
use super::stages::{self, Prefetched};
use crate::collection::State;
use crate::error::check_deadline;
use crate::explain::Trace;
use crate::view::View;
use crate::{Deadline, EngineError, Result};

/// A hit, and its copy in a reply or in the filter of the next stage.
pub const HIT_BYTES: usize = 2 * size_of::<Hit>();

/// One request while it runs.
pub struct Run {
    pub state: Arc<State>,
    pub view: Arc<View>,
    pub deadline: Deadline,
    pub dialect: Dialect,
    pub isolates_faults: bool,
    /// The request's matrix, in f32.
    pub vectors: Option<Matrix>,
    /// The hits that all nodes have found, end to end. A node's result is a range of these.
    pub hits: Vec<Hit>,
    /// The request is refused if it finds more hits than this, or than `RANKED_MAX`.
    pub hits_max: usize,
    /// One for each result. Until the reply is made, their ranges are of `hits`.
    pub outcomes: Vec<Outcome>,
    /// What is left of the queries. Freeing their filters and ids takes time, so it is done while a device is busy.
    pub planned: Vec<Query>,
    /// Set if the collection is sharded.
    pub origins: Option<Arc<Origins>>,
    /// Set if the request is to be explained.
    pub trace: Option<Arc<Trace>>,
}

/// What a stage found on the host, in its order.
#[derive(Default)]
pub struct Ranked {
    pub hits: Vec<Hit>,
    /// One for each hit, or none.
    pub order_values: Vec<Number>,
}

impl From<Vec<Hit>> for Ranked {
    fn from(hits: Vec<Hit>) -> Self {
        Self { hits, order_values: Vec::new() }
    }
}

impl Run {
    pub fn new(state: Arc<State>, view: Arc<View>, dialect: Dialect, deadline: Deadline) -> Self {
        Self {
            state,
            view,
            deadline,
            dialect,
            isolates_faults: false,
            vectors: None,
            hits: Vec::new(),
            hits_max: usize::MAX,
            outcomes: Vec::new(),
            planned: Vec::new(),
            origins: None,
            trace: None,
        }
    }

    /// Ends a step that passes on `kept` hits, if the request is to be explained.
    pub fn lap(&self, step: &'static str, kept: Option<usize>) {
        self.trace.iter().for_each(|trace| trace.lap(step, kept));
    }

    /// Records a fault of the query at this place and gives `None`, if the request isolates faults.
    pub fn isolate<T>(&mut self, query: usize, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(EngineError::Request(fault)) if self.isolates_faults => {
                self.outcomes[query].error.get_or_insert(Box::new(fault));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn hits_left(&self) -> usize {
        self.hits_max.min(RANKED_MAX).saturating_sub(self.hits.len())
    }

    pub fn too_many_hits(&self) -> EngineError {
        if self.hits_max > RANKED_MAX { EngineError::TooManyRanked } else { EngineError::TooManyHits }
    }

    /// Adds one result's hits to the request's, and returns their range.
    pub fn keep(&mut self, hits: &[Hit]) -> Result<Range<usize>> {
        if hits.len() > self.hits_left() {
            return Err(self.too_many_hits());
        }
        work::reserve(hits.len() * HIT_BYTES)?;
        self.hits.extend_from_slice(hits);
        Ok(self.hits.len() - hits.len()..self.hits.len())
    }

    /// Runs `work`, which may read the disk or take long, in turns on another thread.
    pub async fn on_host<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View, Deadline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (view, deadline) = (self.view.clone(), self.deadline);
        work::run(move || check_deadline(deadline).and_then(|()| work(&view, deadline))).await
    }

    /// Runs the nodes in waves, and leaves the result of each one that has no parent in `outcomes`.
    pub async fn evaluate(&mut self, mut nodes: Vec<Node>) -> Result<()> {
        // By the ids of the parent and the prefetch, so that a node's prefetches are adjacent and in order.
        let mut prefetched = BTreeMap::<(usize, usize), Prefetched>::new();
        for wave in 0.. {
            nodes.retain(|node| node.width() > 0 && self.outcomes[node.query].error.is_none());
            if nodes.is_empty() {
                break;
            }
            self.trace.iter().for_each(|trace| trace.begin_wave(wave));
            let later: Vec<_> = nodes.extract_if(.., |node| node.wave > wave).collect();
            let inputs = |prefetched: &BTreeMap<_, Prefetched>, node: &Node| -> Vec<Prefetched> {
                prefetched.range((node.id, 0)..(node.id + 1, 0)).map(|(_, input)| input.clone()).collect()
            };
            for node in nodes.iter_mut().filter(|node| node.wave > 0 && !node.method.is_fusion()) {
                self.restrict(node, &inputs(&prefetched, node));
            }
            let mut found = self.nearest(&nodes).await?.into_iter();
            for node in &nodes {
                for query in node.query..node.query + node.width() {
                    let answer = if node.method.begins_with_search() { found.next() } else { None };
                    let result = match self.searched(answer) {
                        Ok(hits) if matches!(node.method, Method::Nearest(..) | Method::Text(_)) => {
                            Ok((hits, Vec::new()))
                        }
                        Ok(hits) => Box::pin(self.finish(node, hits, inputs(&prefetched, node))).await,
                        Err(fault) => Err(fault),
                    };
                    let Some((hits, order_values)) = self.isolate(query, result)? else { continue };
                    if let Some(parent) = node.parent {
                        let are_distances = node.method.scores_are_distances();
                        prefetched.insert((parent, node.id), Prefetched { hits, are_distances });
                    } else {
                        (self.outcomes[query].hits, self.outcomes[query].order_values) = (hits, order_values);
                    }
                }
            }
            nodes = later;
        }
        Ok(())
    }

    /// Keeps a node to the points that its prefetches found. They have passed its filter already.
    fn restrict(&self, node: &mut Node, inputs: &[Prefetched]) {
        offload(cost_of_ids(inputs.iter().map(|input| input.hits.len()).sum()), || {
            let hits = inputs.iter().flat_map(|input| &self.hits[input.hits.clone()]);
            node.filter = Some(Arc::new(among(hits.map(|hit| hit.label).collect())));
        });
    }

    /// The hits of the search that a node began with. They are none if it had no search.
    fn searched(&self, answer: Option<stages::Answer>) -> Result<Range<usize>> {
        let hits = answer.unwrap_or(Ok(0..0)).map_err(|fault| *fault)?;
        self.check_rank(hits.len()).map(|()| hits)
    }

    /// A native query was held to the limit when it was planned.
    fn check_rank(&self, hits: usize) -> Result<()> {
        if self.dialect == Dialect::Qdrant {
            let what = "the number of matches within `offset` + `limit`";
            RequestError::check_limit(what, hits, RANK_MAX as usize)?;
        }
        Ok(())
    }

    /// Does a node's work on the host. `searched` is the result of the search that it began with, if any.
    async fn finish(
        &mut self,
        node: &Node,
        searched: Range<usize>,
        inputs: Vec<Prefetched>,
    ) -> Result<(Range<usize>, Vec<Number>)> {
        let (mut searched, owned) = (self.hits[searched].to_vec(), node.clone());
        let Ranked { hits, order_values } = match &node.method {
            Method::Nearest(..) | Method::Text(_) => searched.into(),
            Method::Scaled(.., factor) => {
                searched.iter_mut().for_each(|hit| hit.score = (f64::from(hit.score) * factor) as f32);
                searched.retain(|hit| node.threshold.is_none_or(|threshold| hit.score >= threshold));
                searched.into()
            }
            Method::Mmr { field, target, diversity, .. } => {
                self.diversify(searched, *field, target, *diversity, node.limit).await?.into()
            }
            Method::Recommend(recommendation) => self.recommend(recommendation, node).await?.into(),
            Method::Rrf { k, weights } => self.fuse_ranks(node, &inputs, *k, weights.as_deref()).into(),
            Method::Dbsf { weights } => self.fuse_scores(node, &inputs, weights.as_deref()).into(),
            Method::Formula(formula, conditions) => {
                self.by_formula(node, &inputs, formula, conditions).await?.into()
            }
            Method::ById(lowest) => {
                let lowest = lowest.clone();
                self.on_host(move |view, _| stages::by_id(view, &owned, &lowest)).await?
            }
            Method::Random => self.on_host(move |view, _| stages::at_random(view, &owned)).await?,
            Method::OrderBy(order)
                if let Some(page) = stages::by_value_now(&self.state, &self.view, node, order) =>
            {
                page
            }
            Method::OrderBy(order) => {
                let (state, order) = (self.state.clone(), order.clone());
                self.on_host(move |view, deadline| stages::by_value(&state, view, &owned, &order, deadline))
                    .await?
            }
        };
        self.check_rank(hits.len())?;
        self.lap(node.method.step_name(), Some(hits.len()));
        Ok((self.keep(&hits)?, order_values))
    }
}
