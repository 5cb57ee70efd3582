//! A dense search of a sharded collection. Each node gives the top k of some slices, and the node that has the
//! request merges those by score and then by write ordinal. Every other step of a query runs there alone.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures_util::future::try_join;
use hashbrown::HashMap;
use truenear_core::filter::Condition;
use truenear_core::{Dialect, Filter, Label, Matrix, PointId, Predicate, cost_of_ids, offload, work};
use truenear_payload::NamedLabels;
use truenear_table::{Bags, DeviceError, Found, Hit, Query, QueryFault, Row, Search, Source};

use super::run::{HIT_BYTES, Run};
use crate::collection::State;
use crate::shards::wire::{self, Answer, FAULTS, MALFORMED, Task};
use crate::shards::{Shards, Slices};
use crate::view::View;
use crate::{EngineError, Result};

/// All the hits of a search, and each query's range of them.
pub type Spans = (Vec<Hit>, Vec<Result<Range<usize>, QueryFault>>);

/// The filters that a request's predicates came from. A predicate tests labels, so it means nothing to another node.
#[derive(Clone, Default)]
pub struct Origins {
    /// By the predicate's address, which stays its own while it is held here.
    filters: HashMap<usize, (Arc<Predicate>, Arc<Filter>)>,
    /// Lowering adds it to each of those.
    scope: Option<Arc<Filter>>,
}

impl Origins {
    pub fn new(view: &View, scope: Option<&Arc<Filter>>) -> Self {
        let mut origins = Self { scope: scope.cloned(), ..Self::default() };
        view.scope.iter().zip(scope).for_each(|(predicate, filter)| origins.note(predicate, filter));
        origins
    }

    pub fn note(&mut self, predicate: &Arc<Predicate>, filter: &Arc<Filter>) {
        self.filters.insert(Arc::as_ptr(predicate).addr(), (predicate.clone(), filter.clone()));
    }
}

/// Puts a search in terms of ids and filters. What its queries share is sent once.
struct Describer<'a> {
    view: &'a View,
    origins: &'a Origins,
    search: wire::Search,
    /// The place in the message of the filter, predicate or exclusion at each address.
    places: HashMap<usize, usize>,
}

impl Describer<'_> {
    fn ids(&self, labels: &[Label]) -> Vec<PointId> {
        labels.iter().map(|&label| self.view.id(label)).collect()
    }

    fn filter(&mut self, filter: &Arc<Filter>) -> usize {
        *self.places.entry(Arc::as_ptr(filter).addr()).or_insert_with(|| self.search.filters.push(filter))
    }

    /// Adds the places of filters that together pass what `predicate` does.
    fn predicate(&mut self, predicate: &Predicate, all: &mut Vec<usize>) -> Result<()> {
        let (address, origins) = (std::ptr::from_ref(predicate).addr(), self.origins);
        if let Some((_, filter)) = origins.filters.get(&address) {
            all.extend(origins.scope.iter().chain([filter]).map(|filter| self.filter(filter)));
            return Ok(());
        }
        if let Some(&place) = self.places.get(&address) {
            all.push(place);
            return Ok(());
        }
        let listed = |labels: &[Label]| vec![Condition::HasId(self.ids(labels))];
        let filter = match predicate {
            Predicate::Shared(inner) => return self.predicate(inner, all),
            Predicate::All(parts) => return parts.iter().try_for_each(|part| self.predicate(part, all)),
            Predicate::Labels(labels) => Filter { must: listed(labels), ..Filter::default() },
            Predicate::Not(inner) if let Predicate::Labels(labels) = &**inner => {
                Filter { must_not: listed(labels), ..Filter::default() }
            }
            _ => return Err(EngineError::Internal("a predicate has no filter to send to other nodes")),
        };
        all.push(*self.places.entry(address).or_insert(self.search.filters.push(&filter)));
        Ok(())
    }

    fn query(&mut self, query: &Query) -> Result<()> {
        let vectors = match &query.source {
            Source::Vector(row) => *row..row + 1,
            Source::Multi(rows) => rows.clone(),
            Source::Bag(_) => unreachable!("bags have been pooled"),
        };
        let mut filters = Vec::new();
        query.filter.iter().try_for_each(|predicate| self.predicate(predicate, &mut filters))?;
        filters.sort_unstable();
        filters.dedup();
        let exclusion = query.exclude.as_ref().filter(|rows| !rows.is_empty()).map(|rows| {
            let next = self.search.exclusions.len();
            let place = *self.places.entry(rows.as_ptr().addr()).or_insert(next);
            if place == next {
                self.search.exclusions.push(self.ids(bytemuck::cast_slice(rows)));
            }
            place
        });
        let threshold = query.threshold.map(f32::to_bits);
        self.search.queries.push(wire::Query { vectors, k: query.k, threshold, filters, exclusion });
        Ok(())
    }
}

impl Run {
    /// Notes the filter that a predicate was lowered from, if other nodes may need it.
    pub(super) fn note_origin(&mut self, predicate: &Arc<Predicate>, filter: &Arc<Filter>) {
        self.origins.iter_mut().for_each(|origins| Arc::make_mut(origins).note(predicate, filter));
    }

    pub(super) async fn search_shards(
        &self,
        shards: &Shards,
        field: usize,
        mut search: Search,
        recalls: &[f32],
    ) -> Result<Spans> {
        let view = &self.view;
        self.pool_bags(shards, field, &mut search).await?;
        let origins = self.origins.as_deref().ok_or(EngineError::Internal("a sharded query has no plan"))?;
        let message = wire::Search {
            field,
            hits_max: search.hits_max,
            recalls: bytemuck::cast_slice(recalls).to_vec(),
            ..wire::Search::default()
        };
        let mut describer = Describer { view, origins, search: message, places: HashMap::new() };
        let is_plain = search.queries.iter().all(|query| query.filter.is_none() && query.exclude.is_none());
        offload(if is_plain { cost_of_ids(search.queries.len()) } else { usize::MAX }, || {
            search.queries.iter().try_for_each(|query| describer.query(query))
        })?;
        let task = Arc::new(Task::Search(describer.search));
        let depths: Vec<_> = search.queries.iter().map(|query| query.k as usize).collect();
        let (hits_max, vectors) = (search.hits_max, search.vectors.clone());
        let values = vectors.as_ref().map_or(&[][..], |matrix| &matrix.bytes()[..]);
        let (started, first_time) = (Instant::now(), OnceLock::new());
        let missing = Slices::ALL - shards.held;
        let others = shards.ask_all(view.sequence, missing, |_| task.clone(), values, &first_time);
        let own = async {
            let found = search_held(view, shards, field, shards.held, search, recalls).await;
            if !shards.held.is_empty() {
                first_time.get_or_init(|| started.elapsed());
            }
            found
        };
        let (answers, own) = try_join(others, own).await?;

        let _memory = work::hold(answers.iter().map(|(_, scores)| scores.len()).sum::<usize>() * HIT_BYTES)?;
        let mut parts = vec![own.into_parts()];
        for (answer, scores) in answers {
            parts.push(self.read_answer(answer, scores, depths.len()).await?);
        }
        let found: usize = parts.iter().map(|(hits, _)| hits.len()).sum();
        let merged = offload(4 * cost_of_ids(found), || merge(view, field, &parts, &depths));
        if merged.0.len() > hits_max { Err(self.too_many_hits()) } else { Ok(merged) }
    }

    /// Turns each bag into a vector, since every node needs the whole of its sum.
    async fn pool_bags(&self, shards: &Shards, field: usize, search: &mut Search) -> Result<()> {
        let (mut bags, listed) = (Bags::default(), search.vectors.as_ref().map_or(0, Matrix::rows));
        for query in &mut search.queries {
            if let Source::Bag(bag) = &query.source {
                bags.push(bag);
                query.source = Source::Vector(listed + bags.ends.len() - 1);
            }
        }
        if !bags.ends.is_empty() {
            let dimension = self.view.fields[field].table.field().dimension;
            work::reserve(2 * bags.ends.len() * dimension as usize * size_of::<f32>())?;
            let mut values = search.vectors.as_ref().map_or_else(Vec::new, Matrix::to_f32);
            values.extend(self.view.pool_shards(shards, field, &bags, self.deadline).await?);
            search.vectors = Matrix::from_f32(dimension, values);
        }
        Ok(())
    }

    async fn read_answer(&self, answer: Answer, scores: Vec<f32>, queries: usize) -> Result<Spans> {
        if answer.has_too_many_hits {
            return Err(self.too_many_hits());
        }
        let (mut ids, mut spans) = (Vec::with_capacity(scores.len()), Vec::with_capacity(queries));
        for found in answer.hits {
            spans.push(match found {
                Ok(own) => {
                    let start = ids.len();
                    ids.extend(own);
                    Ok(start..ids.len())
                }
                Err(fault) => Err(*FAULTS.get(fault).ok_or(MALFORMED)?),
            });
        }
        if spans.len() != queries || ids.len() != scores.len() {
            return Err(MALFORMED);
        }
        let labels = self.state.labels_in(&self.view, ids).await?;
        let hits = labels.into_iter().zip(scores).map(|(label, score)| Some(Hit { label: label?, score }));
        let hits =
            hits.collect::<Option<_>>().ok_or(EngineError::Internal("a shard found an unknown point"))?;
        Ok((hits, spans))
    }
}

fn merge(view: &View, field: usize, parts: &[Spans], depths: &[usize]) -> Spans {
    let field = &view.fields[field];
    let sign = if field.table.field().metric.is_distance() { -1.0 } else { 1.0 };
    // Adding zero makes the two zeros equal.
    let signed = |hit: &Hit| -> f32 { sign * hit.score + 0.0 };
    let (mut merged, mut spans) = (Vec::new(), Vec::with_capacity(depths.len()));
    for (query, &k) in depths.iter().enumerate() {
        let start = merged.len();
        let found = parts.iter().try_for_each(|(hits, spans)| {
            spans[query].clone().map(|span| merged.extend_from_slice(&hits[span]))
        });
        // The parts are sorted runs, which a stable sort merges.
        merged[start..].sort_by(|a: &Hit, b| {
            signed(b).total_cmp(&signed(a)).then_with(|| field.ordinal(a.label).cmp(&field.ordinal(b.label)))
        });
        merged.truncate(start + found.map_or(0, |()| k));
        spans.push(found.map(|()| start..merged.len()));
    }
    (merged, spans)
}

/// Searches this node's rows of `slices`, all of which it holds. Each node meets a recall in its own cells.
async fn search_held(
    view: &View,
    shards: &Shards,
    field: usize,
    slices: Slices,
    mut search: Search,
    recalls: &[f32],
) -> Result<Found> {
    let field = &view.fields[field];
    let asked = (slices != shards.held).then(|| Arc::new(shards.predicate(slices)));
    // Queries that shared a filter or an exclusion go on sharing it. The old ones are kept, and so are their addresses.
    let (mut filters, mut exclusions) = (HashMap::new(), HashMap::new());
    let excluded: usize = search.queries.iter().filter_map(|query| Some(query.exclude.as_ref()?.len())).sum();
    let narrow = |query: &Query| {
        let filter = match (&query.filter, &asked) {
            (Some(own), Some(asked)) => {
                let both =
                    || Arc::new(Predicate::All([asked.clone(), own.clone()].map(Predicate::Shared).into()));
                Some(filters.entry(Arc::as_ptr(own).addr()).or_insert_with(both).clone())
            }
            (own, asked) => own.clone().or_else(|| asked.clone()),
        };
        let exclude = query.exclude.as_ref().map(|labels| {
            let rows =
                || -> Arc<[Row]> { labels.iter().filter_map(|label| field.held_row(label.0)).collect() };
            exclusions.entry(labels.as_ptr().addr()).or_insert_with(rows).clone()
        });
        Query { filter, exclude, ..query.clone() }
    };
    let cost = cost_of_ids(search.queries.len() + excluded);
    search.queries = offload(cost, || search.queries.iter().map(narrow).collect());
    Ok(match recalls {
        [] => field.table.search(search)?.await?,
        _ => field.calibration.search(&field.table, search, recalls).await?,
    })
}

/// Another node's search of `slices`, which `view` holds. Gives the hits and their scores.
pub async fn answer_search(
    state: &Arc<State>,
    view: &Arc<View>,
    shards: &Shards,
    slices: Slices,
    wire::Search { field, hits_max, filters, exclusions, queries, recalls }: wire::Search,
    values: Vec<f32>,
) -> Result<(Answer, Vec<f32>)> {
    state.shared.clients.note();
    let dimension = view.fields.get(field).ok_or(MALFORMED)?.table.field().dimension;
    let (filters, mut predicates) = (filters.read().ok_or(MALFORMED)?, Vec::new());
    if !filters.is_empty() {
        let ids = filters.iter().flat_map(Filter::ids).cloned().collect::<Vec<_>>();
        let labels = state.labels_in(view, ids.clone()).await?;
        let named = offload(cost_of_ids(4 * ids.len()), || {
            let labels: HashMap<_, _> = ids.into_iter().zip(labels).collect();
            NamedLabels::resolve(&filters, |id| labels[id])
        });
        let lowered = state.lower(view, filters.into_iter().map(Arc::new).collect(), named, None).await?;
        let run = Run::new(state.clone(), view.clone(), Dialect::Native, None);
        predicates.extend(run.precompute_costly(lowered).await?.into_iter().map(Arc::new));
    }
    let mut excluded = Vec::<Arc<[Row]>>::new();
    for ids in exclusions {
        excluded.push(state.labels_in(view, ids).await?.into_iter().flatten().map(Row).collect());
    }
    let mut joined = HashMap::new();
    let read = |wire::Query { vectors, k, threshold, filters, exclusion }| {
        let join = |places: &Vec<usize>| match places[..] {
            [] => None,
            [only] => Some(predicates[only].clone()),
            _ => Some(Arc::new(Predicate::All(
                places.iter().map(|&at| Predicate::Shared(predicates[at].clone())).collect(),
            ))),
        };
        Query {
            source: if vectors.len() == 1 { Source::Vector(vectors.start) } else { Source::Multi(vectors) },
            k,
            threshold: threshold.map(f32::from_bits),
            filter: joined.entry(filters).or_insert_with_key(join).clone(),
            exclude: exclusion.map(|at| excluded[at].clone()),
        }
    };
    let queries: Vec<_> = queries.into_iter().map(read).collect();
    let most: usize = queries.iter().map(|query| view.count.min(query.k as usize)).sum();
    let _memory = work::hold(most.min(hits_max) * (HIT_BYTES + 2 * size_of::<PointId>()))?;
    let search = Search {
        vectors: Matrix::from_f32(dimension, values),
        queries,
        hits_max,
        deadline: None,
        probing: None,
    };
    let found = match search_held(view, shards, field, slices, search, bytemuck::cast_slice(&recalls)).await {
        Err(EngineError::Device(DeviceError::TooManyHits { .. })) => {
            return Ok((Answer { slices, has_too_many_hits: true, ..Answer::default() }, Vec::new()));
        }
        found => found?,
    };
    Ok(offload(cost_of_ids(found.hit_count()), || {
        let ids = |hits: &[Hit]| hits.iter().map(|hit| view.id(hit.label)).collect();
        let place = |fault| FAULTS.iter().position(|&known| known == fault).expect("every fault is listed");
        let hits = found.iter().map(|hits| hits.map(ids).map_err(place)).collect();
        let scores = found.iter().flatten().flatten().map(|hit| hit.score).collect();
        (Answer { slices, hits, ..Answer::default() }, scores)
    }))
}
