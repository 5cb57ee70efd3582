//! Nearest-neighbour searches: dense ones on the device, batched by field, while the host runs the others.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join;
use truenear_core::{
    ComponentFault, Dialect, Item, Matrix, Metric, RequestError, Storage, cost_of_copy, cost_of_ids, offload,
    work,
};
use truenear_table::{self as table, DeviceError, QueryFault, Search, Source};

use crate::query::node::{Method, Node, Target};
use crate::query::run::{HIT_BYTES, Run};
use crate::query::shards::Spans;
use crate::query::vectors::Field;
use crate::{EngineError, Result};

/// One query's range of the request's hits, or why it has none.
pub type Answer = Result<Range<usize>, Box<RequestError>>;

impl Method {
    pub fn begins_with_search(&self) -> bool {
        matches!(self, Self::Nearest(..) | Self::Text(_) | Self::Scaled(..) | Self::Mmr { .. })
    }
}

impl Node {
    /// The plain search that it begins with, if any.
    fn first_search(&self) -> Option<Cow<'_, Self>> {
        Some(match &self.method {
            Method::Nearest(..) | Method::Text(_) => Cow::Borrowed(self),
            Method::Scaled(field, vector, factor) => {
                // Slightly low, so that rounding loses no hit. The scaled scores are tested afterwards.
                let lowered = |threshold| (f64::from(threshold) / factor).clamp(-2.0, 2.0) as f32 - 1e-6;
                Cow::Owned(self.searching(*field, vector, self.limit, self.threshold.map(lowered)))
            }
            Method::Mmr { field, target, candidates, .. } => {
                Cow::Owned(self.searching(*field, target, candidates.unwrap_or(self.limit), self.threshold))
            }
            _ => return None,
        })
    }

    pub fn device_query(&self, source: Source) -> table::Query {
        let (filter, exclude) = (self.filter.clone(), self.exclude.clone());
        table::Query { source, k: self.k() as u32, threshold: self.threshold, filter, exclude }
    }
}

/// Queries that go to a device as one search.
#[derive(Default)]
struct DeviceBatch {
    kind: BatchKind,
    /// The query vectors, unless they are rows of the request's matrix.
    values: Vec<f32>,
    queries: Vec<table::Query>,
    probes: Vec<u32>,
    recalls: Vec<f32>,
    /// For each run of queries: their places among the wave's answers, and the first one's place in the request.
    places: Vec<(Range<usize>, usize)>,
}

/// What the queries of one batch have in common.
#[derive(Clone, Copy, Default, PartialEq)]
struct BatchKind {
    field: usize,
    dimension: u32,
    uses_matrix: bool,
    uses_index: bool,
    has_recall: bool,
}

/// The searches of a wave, divided by where they run.
#[derive(Default)]
struct Wave {
    batches: Vec<DeviceBatch>,
    /// Each with its place among the answers.
    on_host: Vec<(usize, Node)>,
    answers: usize,
}

impl Wave {
    fn add(&mut self, node: &Node, dialect: Dialect) {
        let places = self.answers..self.answers + node.width();
        self.answers = places.end;
        let Method::Nearest(field, target) = &node.method else {
            return self.on_host.push((places.start, node.clone()));
        };
        let (at, dense) = match (*field, target) {
            (Field::Dense(_, dense), Target::Vector(vector))
                if dialect == Dialect::Qdrant && dense.metric == Metric::Cosine && vector.is_zero() =>
            {
                return self.on_host.push((places.start, node.clone()));
            }
            (Field::Sparse(_), _) => return self.on_host.push((places.start, node.clone())),
            (Field::Dense(at, dense), _) => (at, dense),
        };
        let (uses_matrix, uses_index) = (matches!(target, Target::Rows(_)), node.probes.is_some());
        let kind = BatchKind {
            field: at,
            dimension: dense.dimension,
            uses_matrix,
            uses_index,
            has_recall: node.recall.is_some(),
        };
        let batch = match self.batches.iter().position(|batch| batch.kind == kind) {
            Some(at) => &mut self.batches[at],
            None => self.batches.push_mut(DeviceBatch { kind, ..DeviceBatch::default() }),
        };
        match target {
            Target::Rows(rows) => {
                batch.queries.extend(rows.clone().map(|row| node.device_query(Source::Vector(row))))
            }
            Target::Bag(bag) => batch.queries.push(node.device_query(Source::Bag(bag.clone()))),
            Target::Vector(vector) => {
                let row = batch.values.len() / dense.dimension as usize;
                let source =
                    if dense.multi { Source::Multi(row..row + vector.rows()) } else { Source::Vector(row) };
                batch.queries.push(node.device_query(source));
                batch.values.extend_from_slice(vector.dense_values());
            }
        }
        node.probes.into_iter().for_each(|probes| batch.probes.resize(batch.queries.len(), probes));
        node.recall.into_iter().for_each(|recall| batch.recalls.resize(batch.queries.len(), recall));
        batch.places.push((places, node.query));
    }
}

impl Run {
    /// Runs the searches that these nodes begin with. Hits come best first, with ties in the order of writing.
    pub async fn nearest(&mut self, nodes: &[Node]) -> Result<Vec<Answer>> {
        let cost = |node: &Node| match &node.method {
            Method::Nearest(_, Target::Vector(vector)) => cost_of_ids(1) + cost_of_copy(vector.bytes()),
            Method::Nearest(_, Target::Bag(bag)) => cost_of_ids(1) + cost_of_copy(size_of_val(&bag.rows[..])),
            _ => cost_of_ids(node.width()),
        };
        let (mut wave, cost) = (Wave::default(), nodes.iter().map(cost).sum());
        // The vectors and bags are copied, at a cost of one for each eight bytes.
        let memory = work::hold(8 * cost)?;
        offload(cost, || {
            nodes.iter().filter_map(Node::first_search).for_each(|node| wave.add(&node, self.dialect));
        });
        let mut answers = vec![Ok(0..0); wave.answers];
        if wave.on_host.is_empty() {
            return self.search_batches(wave.batches, memory, &mut answers).await.map(|()| answers);
        }
        let step = |(place, node): (usize, Node)| ((place, node.method.step_name()), node);
        let (steps, nodes): (Vec<_>, _) = wave.on_host.into_iter().map(step).unzip();
        // The host's come first, since a lone request may poll its device without yielding.
        let both =
            try_join(self.search_on_host(nodes), self.search_batches(wave.batches, memory, &mut answers));
        let ((searched, _memory), ()) = Box::pin(both).await?;
        for ((place, name), searched) in steps.into_iter().zip(searched) {
            answers[place] = match searched {
                Ok(hits) => Ok(self.keep(&hits)?),
                Err(fault) => Err(fault),
            };
            self.lap(name, answers[place].as_ref().ok().map(Range::len));
        }
        Ok(answers)
    }

    /// The batches run one after another, so that each knows how many hits it may still find. `memory` is theirs.
    async fn search_batches(
        &mut self,
        batches: Vec<DeviceBatch>,
        mut memory: work::Held,
        answers: &mut [Answer],
    ) -> Result<()> {
        let hits_before = self.hits.len();
        for mut batch in batches {
            let places = std::mem::take(&mut batch.places);
            let most: usize = batch.queries.iter().map(|query| self.view.count.min(query.k as usize)).sum();
            memory.grow(most.min(self.hits_left()) * HIT_BYTES)?;
            let (hits, spans) = match self.search_on_device(batch).await {
                Err(EngineError::Device(DeviceError::TooManyHits { .. })) => return Err(self.too_many_hits()),
                found => found?,
            };
            self.lap("dense", Some(hits.len()));
            let base = self.hits.len();
            if base == 0 {
                self.hits = hits;
            } else {
                offload(cost_of_copy(size_of_val(&hits[..])), || self.hits.extend(hits));
            }
            let places = places.into_iter().flat_map(|(places, first)| places.zip(first..));
            for (span, (place, query)) in spans.into_iter().zip(places) {
                answers[place] = match span {
                    Ok(span) => Ok(base + span.start..base + span.end),
                    Err(fault) => Err(Box::new(explain(fault, query))),
                };
            }
        }
        drop(memory);
        Ok(work::reserve((self.hits.len() - hits_before) * HIT_BYTES)?)
    }

    async fn search_on_device(&mut self, batch: DeviceBatch) -> Result<Spans> {
        let DeviceBatch { kind, values, queries, probes, recalls, .. } = batch;
        let vectors = match self.vectors.as_ref().filter(|_| kind.uses_matrix) {
            Some(matrix) => Some(self.view.fields[kind.field].table.field().convert(matrix, Storage::F32)),
            None => Matrix::from_f32(kind.dimension, values),
        };
        let search =
            Search { vectors, queries, hits_max: self.hits_left(), deadline: self.deadline, probing: None };
        self.trace.iter().for_each(|trace| trace.begin_search(&self.view, kind.field, &search.queries));
        let counts = &self.state.shared.probe_counts;
        if kind.has_recall {
            counts.with_recall.fetch_add(recalls.len() as u64, Relaxed);
        }
        if let Some(shards) = &self.view.shards {
            return Box::pin(self.search_shards(shards, kind.field, search, &recalls)).await;
        }
        let field = &self.view.fields[kind.field];
        if kind.has_recall {
            return Ok(self.spans_of(field.calibration.search(&field.table, search, &recalls).await?));
        }
        if kind.uses_index {
            counts.asked.fetch_add(probes.len() as u64, Relaxed);
            if let Some(centroids) = field.centroids() {
                let found = field.table.search_cells(centroids, search, probes).await?;
                counts.repeated.fetch_add(found.repeated as u64, Relaxed);
                return Ok(self.spans_of(found));
            }
        }
        let pending = field.table.search(search)?;
        self.planned.clear();
        Ok(self.spans_of(pending.await?))
    }

    fn spans_of(&self, found: table::Found) -> Spans {
        self.trace.iter().for_each(|trace| trace.note_work(found.work));
        found.into_parts()
    }
}

fn explain(fault: QueryFault, query: usize) -> RequestError {
    let item = Item::Query(query);
    match fault {
        QueryFault::NotFinite => RequestError::QueryRange { item, fault: ComponentFault::NotFinite },
        QueryFault::TooLarge => RequestError::QueryRange { item, fault: ComponentFault::TooLarge },
        QueryFault::Zero => RequestError::ZeroQuery { item },
    }
}
