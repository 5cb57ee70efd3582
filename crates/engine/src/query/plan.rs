//! From a request to a plan: its queries as a flat list of nodes, checked and resolved against one view.
//!
//! Everything that needs the id table is done in one step, which does not wait. Filters are lowered and stored
//! examples are read after it, since those may have to.

use std::sync::Arc;

use hashbrown::HashMap;
use rayon::prelude::*;
use truenear_core::limits::{EXCLUDED_IN_REQUEST_MAX, HITS_MAX, QUERIES_MAX, STAGES_MAX};
use truenear_core::{
    Bag, Detail, Dialect, Example, Filter, INLINE_COST_MAX, Item, Label, Missing, NamedField, Outcome,
    PointId, Predicate, Query, QueryRequest, Rank, RequestError, Storage, cost_of_copy, cost_of_ids, offload,
    work,
};
use truenear_payload::NamedLabels;
use truenear_table::{self as table, Row};

use super::examples::{ExampleReader, Unresolved};
use super::node::{Method, Node, Target, other_than, saturated};
use super::reply::Page;
use super::run::Run;
use super::shards::Origins;
use super::vectors::{Field, Vector};
use crate::collection::{FILTER_COST, State};
use crate::error::check_deadline;
use crate::ids::{IdTable, ScopedIds};
use crate::read::rows::{Locator, SERIAL_IDS_MAX, divisor};
use crate::read::scroll::look_ahead;
use crate::view::View;
use crate::{Collection, Deadline, Result};

/// A node, with the predicate that joins its filter to its parent's, or a result with its query to the device.
const NODE_BYTES: usize = size_of::<Node>() + 4 * size_of::<Predicate>();

pub struct Plan {
    pub run: Run,
    /// Each query's nodes follow those of the query before, and each node follows its parent.
    pub nodes: Vec<Node>,
    pub pages: Vec<Page>,
}

/// What the first step of planning leaves to be done.
#[derive(Default)]
struct Remaining {
    /// The distinct filters, with the labels of the ids that they name.
    filters: Vec<Arc<Filter>>,
    named: NamedLabels,
    /// For each node, the places in `filters` of its own filter and of its corpus.
    filter_of: Vec<[Option<usize>; 2]>,
    /// For each formula, its node and the places in `filters` of its conditions.
    conditions_of: Vec<(usize, Vec<usize>)>,
    /// By node.
    unresolved: Vec<(usize, Unresolved)>,
}

pub async fn plan(collection: &Collection, request: QueryRequest, deadline: Deadline) -> Result<Plan> {
    let state = &collection.0;
    state.shared.clients.note();
    check_deadline(deadline)?;
    let (cost, names_ids) = planning_cost(&request);
    let (Plan { mut run, mut nodes, pages }, remaining) = if names_ids {
        let owner = collection.clone();
        collection.with_ids(cost, move |_, view, ids| resolve(&owner, view, ids, request, deadline)).await?
    } else {
        let view = collection.view(deadline).await?;
        offload(cost, || resolve(collection, view, IdTable::default().within(None), request, deadline))?
    };
    let Remaining { filters, named, filter_of, conditions_of, unresolved } = remaining;

    let mut predicates = Vec::new();
    if run.view.shards.is_some() {
        let scope = collection.scope().map(|scope| scope.readable());
        run.origins = Some(Arc::new(Origins::new(&run.view, scope)));
    }
    if !filters.is_empty() {
        let origins = if run.origins.is_some() { filters.clone() } else { Vec::new() };
        let lowered = state.lower(&run.view, filters, named, deadline).await?;
        predicates.extend(run.precompute_costly(lowered).await?.into_iter().map(Arc::new));
        predicates.iter().zip(&origins).for_each(|(predicate, filter)| run.note_origin(predicate, filter));
    }
    for (id, [filter, corpus]) in filter_of.into_iter().enumerate() {
        let inherited = nodes[id].parent.and_then(|parent| nodes[parent].filter.clone());
        nodes[id].narrow(inherited);
        // A lowered filter includes the scope, and a prefetch has inherited it.
        let scope = || run.view.scope.clone().filter(|_| nodes[id].parent.is_none());
        let own = filter.map(|at| predicates[at].clone()).or_else(scope);
        nodes[id].narrow(own);
        nodes[id].corpus = corpus.map(|at| predicates[at].clone()).or_else(|| run.view.scope.clone());
    }
    for (id, places) in conditions_of {
        if let Method::Formula(_, conditions) = &mut nodes[id].method {
            conditions.extend(places.into_iter().map(|at| predicates[at].clone()));
        }
    }

    let mut reader = ExampleReader::new(state, run.view.clone(), deadline);
    for (id, stage) in unresolved {
        let method = Box::pin(reader.method(stage, nodes[id].query)).await;
        nodes[id].method = run.isolate(nodes[id].query, method)?.unwrap_or_default();
        // The recall of a search says nothing of a ranking that is made from its hits.
        let is_search = matches!(nodes[id].method, Method::Nearest(..) | Method::Scaled(..));
        nodes[id].recall.take_if(|_| !is_search);
    }

    if run.dialect == Dialect::Qdrant {
        // A strict threshold is an inclusive one at the next float.
        for node in nodes.iter_mut().filter(|node| !node.method.is_fusion()) {
            let next = if node.method.scores_are_distances() { f32::next_down } else { f32::next_up };
            node.threshold = node.threshold.map(next);
        }
    }
    if nodes.iter().all(|node| node.wave == 0 && matches!(node.method, Method::Nearest(..))) {
        // Every hit goes in the reply, or just outside its page, so the search can stop at the reply's limit.
        run.hits_max = pages.iter().map(Page::hits_outside).fold(HITS_MAX, usize::saturating_add);
    }
    run.trace = collection.trace();
    run.lap("plan", None);
    Ok(Plan { run, nodes, pages })
}

/// The cost of [`resolve`], and whether it needs the id table. Without ids, a search never waits for a writer.
fn planning_cost(request: &QueryRequest) -> (usize, bool) {
    let mut cost = request.vectors.as_ref().map_or(0, |matrix| {
        cost_of_ids(matrix.rows()) + if matrix.storage() == Storage::F32 { 0 } else { matrix.bytes().len() }
    });
    let mut ids = 0;
    for stage in request.queries.iter().flat_map(Query::stages) {
        ids += stage.exclude.len() + copied_exclusions(stage) + listed_ids(request.queries.len(), stage);
        for rank in stage.rank.parts() {
            cost += cost_of_ids(1)
                + if let Rank::Nearest(Example::Multi(rows)) = rank {
                    cost_of_copy(rows.bytes().len())
                } else {
                    0
                };
            ids +=
                rank.examples().filter_map(Example::id).count() + usize::from(matches!(rank, Rank::Like(_)));
        }
        for filter in stage.filter.iter().chain(&stage.corpus).chain(stage.rank.filters()) {
            cost += FILTER_COST;
            // Counting the ids of very many filters would itself take too long here.
            ids += if cost > INLINE_COST_MAX { 1 } else { filter.ids().take(SERIAL_IDS_MAX).count() };
        }
    }
    (cost + cost_of_ids(ids), ids > 0)
}

/// The lowest ids that a query with no rank reads ahead. The queries of a request share what one may read.
fn listed_ids(queries: usize, stage: &Query) -> usize {
    let wanted =
        || look_ahead(saturated(stage.offset.saturating_add(stage.k))).min(look_ahead(usize::MAX) / queries);
    if let Rank::ById = stage.rank { wanted() } else { 0 }
}

/// Each `like` leaves out its own points, and takes its own copy of an `exclude` that it shares.
fn copied_exclusions(stage: &Query) -> usize {
    let shared = if matches!(stage.rank, Rank::Each(_)) { stage.exclude.len() } else { 0 };
    let copied = |rank: &Rank| if let Rank::Like(bag) = rank { bag.ids.len() + shared } else { 0 };
    stage.rank.parts().iter().map(copied).sum()
}

/// Checks the limits on the request as a whole, reserves its plan's memory, and returns the number of its results.
fn check_size(request: &QueryRequest) -> Result<usize> {
    let (mut results, mut stages, mut excluded) = (0, 0, 0);
    for query in &request.queries {
        results += width(query, request.vectors.as_ref().map_or(0, |matrix| matrix.rows()));
        let count = query.stages().count();
        RequestError::check_limit(
            "the number of stages in a query, with its prefetches,",
            count,
            STAGES_MAX,
        )?;
        stages += count;
        excluded += query.stages().map(|stage| stage.exclude.len() + copied_exclusions(stage)).sum::<usize>();
    }
    RequestError::check_limit("the number of queries", results, QUERIES_MAX)?;
    RequestError::check_limit("the number of stages in the request", stages, 4 * QUERIES_MAX)?;
    RequestError::check_limit(
        "the number of ids that the queries leave out",
        excluded,
        EXCLUDED_IN_REQUEST_MAX,
    )?;
    let widened = request.vectors.as_ref().filter(|matrix| matrix.storage() != Storage::F32);
    let vector_bytes = widened.map_or(0, |matrix| 2 * matrix.bytes().len());
    work::reserve((stages + results) * NODE_BYTES + excluded * 3 * size_of::<Label>() + vector_bytes)?;
    Ok(results)
}

/// The number of results that a query stands for, in a request with this many rows of vectors.
fn width(query: &Query, rows: usize) -> usize {
    if let Rank::EachRow = query.rank { rows } else { query.rank.parts().len() }
}

/// The first step. `ids` must be the view's id table if the request names any id.
fn resolve(
    collection: &Collection,
    view: Arc<View>,
    ids: ScopedIds,
    request: QueryRequest,
    deadline: Deadline,
) -> Result<(Plan, Remaining)> {
    let (state, results) = (&collection.0, check_size(&request)?);
    let QueryRequest { mut queries, vectors, dialect, isolates_faults } = request;
    let run = Run {
        vectors: vectors.map(|matrix| matrix.to_storage(Storage::F32)),
        outcomes: vec![Outcome::default(); results],
        isolates_faults,
        ..Run::new(state.clone(), view.clone(), dialect, deadline)
    };
    let rows = run.vectors.as_ref().map_or(0, |matrix| matrix.rows());
    let plan =
        Plan { run, nodes: Vec::with_capacity(queries.len()), pages: Vec::with_capacity(queries.len()) };
    let mut planner = Planner {
        collection,
        state,
        view: &view,
        ids,
        queries: queries.len(),
        plan,
        remaining: Remaining::default(),
        filter_places: HashMap::new(),
        examples: Vec::new(),
    };
    let (mut first, exclusions) = (0, planner.excluded_rows(&queries));
    for (query, exclude) in queries.iter_mut().zip(exclusions) {
        let results = width(query, rows);
        planner.add_query(query, first, results, exclude)?;
        first += results;
    }
    let Planner { mut plan, mut remaining, .. } = planner;
    remaining.named =
        NamedLabels::resolve(remaining.filters.iter().map(|filter| &**filter), |id| ids.get(id));
    plan.run.planned = queries;
    Ok((plan, remaining))
}

/// Whether the rank is a dense search whose vector needs no reading on the host.
fn is_plain(rank: &Rank) -> bool {
    matches!(
        rank,
        Rank::Nearest(Example::Dense(_) | Example::Multi(_))
            | Rank::Like(_)
            | Rank::Row(_)
            | Rank::EachRow
            | Rank::Each(_)
    )
}

struct Planner<'a> {
    collection: &'a Collection,
    state: &'a Arc<State>,
    view: &'a View,
    ids: ScopedIds<'a>,
    /// The number of queries in the request.
    queries: usize,
    plan: Plan,
    remaining: Remaining,
    /// The place in `remaining.filters` of the filter at each address.
    filter_places: HashMap<usize, usize>,
    /// The points that the current query names as examples.
    examples: Vec<Label>,
}

impl<'a> Planner<'a> {
    fn field(&self, name: &str) -> Result<NamedField<'a>, RequestError> {
        self.view.schema.field(&self.state.name, name)
    }

    fn locator(&self, field: NamedField<'a>) -> Locator<'a> {
        Locator { ids: self.ids, view: &self.view.fields[field.index], field }
    }

    /// For each query that is one plain search, the rows of its `exclude`.
    fn excluded_rows(&self, queries: &[Query]) -> Vec<Option<Arc<[Row]>>> {
        // Under Qdrant's rules a zero query is answered on the host, which knows labels and not rows.
        let is_native = self.plan.run.dialect == Dialect::Native;
        let field = |query: &Query| {
            let applies =
                is_native && !query.exclude.is_empty() && query.prefetch.is_empty() && is_plain(&query.rank);
            applies.then(|| self.field(&query.field).ok())?
        };
        let rows = |query: &Query| Some(self.locator(field(query)?).locate(&query.exclude).rows.into());
        if queries.iter().map(|query| query.exclude.len()).sum::<usize>() <= SERIAL_IDS_MAX {
            return queries.iter().map(rows).collect();
        }
        for (query, field) in queries.iter().filter_map(|query| Some((query, field(query)?))) {
            self.view.fields[field.index].expect_lookups(query.exclude.len());
        }
        queries.par_iter().map(rows).collect()
    }

    /// Adds the nodes and the page of a query that has `results` results, from place `first` on.
    fn add_query(
        &mut self,
        query: &mut Query,
        first: usize,
        results: usize,
        exclude: Option<Arc<[Row]>>,
    ) -> Result<()> {
        let page = Page {
            results,
            offset: saturated(query.offset),
            k: saturated(query.k),
            reports_truncation: self.plan.run.dialect == Dialect::Native && query.threshold.is_some(),
            detail: Detail { payload: query.with_payload, vectors: query.with_vector },
            projection: query.projection.take(),
        };
        let root = Node { query: first, limit: page.depth(), exclude, ..Node::default() };
        self.plan.pages.push(page);
        let (id, is_shared) = (self.plan.nodes.len(), matches!(query.rank, Rank::Each(_) | Rank::EachRow));
        let added = self.add_stage(query, root);
        if is_shared {
            return added.map(drop);
        }
        let examples = other_than(std::mem::take(&mut self.examples));
        match self.plan.run.isolate(first, added)? {
            Some(_) => self.plan.nodes[id].narrow(examples),
            // The `offset` of a refused query must not raise the limit on the hits of the others.
            None => *self.plan.pages.last_mut().expect("just pushed") = Page { results, ..Page::default() },
        }
        Ok(())
    }

    /// Adds a stage and its prefetches, and returns its wave. It takes the ranks, and leaves the rest in place.
    fn add_stage(&mut self, stage: &mut Query, mut node: Node) -> Result<usize> {
        stage.check(self.plan.run.dialect)?;
        node.threshold = stage.threshold;
        if node.exclude.is_none() {
            node.filter = other_than(stage.exclude.iter().filter_map(|id| self.ids.get(&id)).collect());
        }
        if let Some(probes) = stage.probes {
            if self.view.fields[self.field(&stage.field)?.index].index.is_none() {
                let rule =
                    "needs an index, and this field has none; build one, or leave it out for an exact search";
                return Err(RequestError::rule("probes", rule).into());
            }
            // What the cells miss depends on every tenant's points, so a tenant's search is exact.
            node.probes = self.view.scope.is_none().then(|| probes.try_into().unwrap_or(u32::MAX));
        }
        // A hit that is missed shifts every later page, so only the first may be approximate.
        let recall = stage.recall.or(self.view.recall).filter(|_| self.view.scope.is_none());
        node.recall = recall.filter(|&recall| recall < 1.0 && stage.probes.is_none() && stage.offset == 0);
        let (id, query) = (self.plan.nodes.len(), node.query);
        let lookup = stage
            .lookup_from
            .as_ref()
            .map(|lookup| self.collection.sibling(&lookup.collection))
            .transpose()?;
        let listed = if node.parent.is_none() { listed_ids(self.queries, stage) } else { 0 };
        match std::mem::take(&mut stage.rank) {
            Rank::ById => {
                let lowest = self.ids.candidates_from(&PointId::Int(0)).take(listed).collect();
                self.push(Node { method: Method::ById(lowest), ..node }, stage);
            }
            Rank::Formula(formula) => {
                let places = formula.conditions().iter().map(|filter| self.place_of(filter)).collect();
                self.remaining.conditions_of.push((id, places));
                self.push(Node { method: Method::Formula(formula, Vec::new()), ..node }, stage);
            }
            Rank::Each(ranks) => {
                let field = self.field(&stage.field)?;
                for (rank, query) in ranks.into_iter().zip(query..) {
                    let search = self.plain_search(rank, field, Node { query, ..node.clone() });
                    if let Some(search) = self.plan.run.isolate(query, search)? {
                        self.push(search, stage);
                    }
                }
            }
            rank if is_plain(&rank) => {
                let search = self.plain_search(rank, self.field(&stage.field)?, node)?;
                self.push(search, stage);
            }
            rank => {
                let unresolved = Unresolved::new(rank, stage, lookup, self.collection, self.ids);
                self.examples.extend(unresolved.own_examples());
                self.remaining.unresolved.push((id, unresolved));
                self.push(node, stage);
            }
        }
        let mut wave = 0;
        for prefetch in &mut stage.prefetch {
            let child = Node { parent: Some(id), query, limit: saturated(prefetch.k), ..Node::default() };
            wave = wave.max(self.add_stage(prefetch, child)? + 1);
            self.plan.nodes[id].wave = wave;
        }
        Ok(wave)
    }

    fn place_of(&mut self, filter: &Arc<Filter>) -> usize {
        let filters = &mut self.remaining.filters;
        *self.filter_places.entry(Arc::as_ptr(filter).addr()).or_insert_with(|| {
            filters.push(filter.clone());
            filters.len() - 1
        })
    }

    fn push(&mut self, node: Node, stage: &Query) {
        let places = [&stage.filter, &stage.corpus].map(|it| it.as_ref().map(|filter| self.place_of(filter)));
        self.remaining.filter_of.push(places);
        self.plan.nodes.push(Node { id: self.plan.nodes.len(), ..node });
    }

    /// Gives `node` the method of a rank that [`is_plain`].
    fn plain_search(&self, rank: Rank, field: NamedField<'a>, mut node: Node) -> Result<Node> {
        let (matrix, query) = (self.plan.run.vectors.as_ref(), node.query);
        let rows = |rows: std::ops::Range<usize>| match matrix.filter(|matrix| rows.end <= matrix.rows()) {
            Some(_) if rows.is_empty() => Ok(Target::Rows(rows)),
            Some(matrix) => field
                .check_dimension(matrix.dimension() as usize, || Item::Query(query))
                .map(|()| Target::Rows(rows)),
            None => Err(RequestError::rule("vectors", "needs a row for each query")),
        };
        if !matches!(rank, Rank::Nearest(_)) {
            field.check_single()?;
        }
        let own = Field::Dense(field.index, field.dense);
        let target = match rank {
            Rank::Nearest(example @ (Example::Dense(_) | Example::Multi(_))) => {
                Target::Vector(own.cut(Vector::given(example).expect("it is no id").fitted(field, query)?))
            }
            Rank::Row(row) => rows(row..row + 1)?,
            Rank::EachRow => rows(0..matrix.map_or(0, |matrix| matrix.rows()))?,
            Rank::Like(bag) => {
                let bag = self.bag(bag, query, field)?;
                let excluded = node.exclude.iter().flat_map(|rows| rows.iter());
                node.exclude = Some(excluded.chain(&bag.rows).copied().collect());
                Target::Bag(Box::new(bag))
            }
            _ => return Err(RequestError::rule("vector", "or `like` is needed").into()),
        };
        Ok(Node { method: Method::Nearest(own, target), ..node })
    }

    fn bag(&self, mut bag: Bag, query: usize, field: NamedField<'a>) -> Result<table::Bag, RequestError> {
        bag.check_as_query(query)?;
        let locator = self.locator(field);
        let located = locator.locate(&bag.ids);
        if let (Some(&at), Missing::Error) = (located.absent.first(), bag.missing) {
            return Err(locator.not_found(bag.ids.at(at)));
        }
        bag.weights.iter_mut().for_each(|weights| located.keep_found(weights));
        let divisor = divisor(bag.mode, located.rows.len(), bag.weights.as_deref(), Item::Query(query))?;
        Ok(table::Bag { rows: located.rows, weights: bag.weights, divisor })
    }
}
