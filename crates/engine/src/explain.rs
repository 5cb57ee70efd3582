//! Where a request's time went, and how many rows each pass of its searches kept.
//!
//! A [`Trace`] is a lap timer, so the steps add up to the whole. Rows are counted after it has stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use truenear_core::{Predicate, work};
use truenear_table::{FirstPassWork, Query, Work};

use crate::error::check_deadline;
use crate::view::View;
use crate::{Deadline, Result};

/// Counting takes a pass over the points for each filter, so a step with more does without.
const COUNTED_FILTERS_MAX: usize = 64;

/// One kind of work, summed over the queries that did it at one depth of their prefetches.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Step {
    pub name: &'static str,
    pub time: Duration,
    /// The hits that it passed on. Planning has none.
    pub kept: Option<u64>,
    pub search: Option<DenseSearch>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct DenseSearch {
    pub field: String,
    pub queries: u64,
    /// The rows of the field that the caller may see, once for each query.
    pub rows: u64,
    pub passes: Vec<Pass>,
    /// Absent wherever the passes of a device are.
    pub queue_time: Option<Duration>,
    pub device_time: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pass {
    pub name: &'static str,
    /// Absent if it was not counted.
    pub kept: Option<u64>,
    pub is_estimated: bool,
}

/// Records the requests of one [`Collection`](crate::Collection) handle.
pub struct Trace(Mutex<Laps>);

struct Laps {
    latest: Instant,
    wave: usize,
    /// The dense search of the lap that is running.
    searching: Option<Searched>,
    steps: Vec<(usize, Step, Option<Searched>)>,
}

struct Searched {
    view: Arc<View>,
    field: usize,
    /// Each with the number of adjacent queries that have it.
    filters: Vec<(Option<Arc<Predicate>>, u64)>,
    /// Other nodes do not report theirs, so a sharded search has none.
    work: Option<Work>,
}

impl Trace {
    pub(crate) fn start() -> Self {
        Self(Mutex::new(Laps { latest: Instant::now(), wave: 0, searching: None, steps: Vec::new() }))
    }

    pub(crate) fn begin_wave(&self, wave: usize) {
        self.0.lock().wave = wave;
    }

    /// Notes that the lap which is running is a dense search with these queries.
    pub(crate) fn begin_search(&self, view: &Arc<View>, field: usize, queries: &[Query]) {
        let address = |query: &Query| query.filter.as_ref().map(Arc::as_ptr);
        let runs = queries.chunk_by(|a, b| address(a) == address(b));
        let filters = runs.map(|run| (run[0].filter.clone(), run.len() as u64)).collect();
        self.0.lock().searching = Some(Searched { view: view.clone(), field, filters, work: None });
    }

    pub(crate) fn note_work(&self, work: Work) {
        self.0.lock().searching.iter_mut().for_each(|searched| searched.work = Some(work));
    }

    /// Gives the time since the last lap to the step with this name.
    pub(crate) fn lap(&self, name: &'static str, kept: Option<usize>) {
        let (laps, now) = (&mut *self.0.lock(), Instant::now());
        let (time, searched) = (now - std::mem::replace(&mut laps.latest, now), laps.searching.take());
        let field = |searched: &Option<Searched>| searched.as_ref().map(|searched| searched.field);
        let kept = kept.map(|kept| kept as u64);
        let earlier = laps
            .steps
            .iter_mut()
            .find(|(wave, step, own)| (*wave, step.name, field(own)) == (laps.wave, name, field(&searched)));
        let Some((_, step, own)) = earlier else {
            return laps.steps.push((laps.wave, Step { name, time, kept, search: None }, searched));
        };
        (step.time, step.kept) = (step.time + time, step.kept.zip(kept).map(|(a, b)| a + b));
        if let Some((own, more)) = own.as_mut().zip(searched) {
            own.filters.extend(more.filters);
            own.work.iter_mut().zip(more.work).for_each(|(own, more)| *own += more);
        }
    }

    /// Takes the steps so far, in the order in which they began.
    pub async fn finish(&self, deadline: Deadline) -> Result<Vec<Step>> {
        let steps = std::mem::take(&mut self.0.lock().steps);
        let counted = move |(_, step, searched): (usize, Step, Option<Searched>)| {
            let search = searched.map(|searched| searched.count(step.kept, deadline)).transpose()?;
            Ok(Step { search, ..step })
        };
        work::run(move || steps.into_iter().map(counted).collect()).await
    }
}

impl Searched {
    /// Blocks.
    fn count(self, hits: Option<u64>, deadline: Deadline) -> Result<DenseSearch> {
        let Self { view, field, filters, work } = self;
        let passing = |filter: Option<&Arc<Predicate>>| {
            check_deadline(deadline)?;
            let Some(filter) = filter else { return Ok(view.fields[field].vector_count()) };
            let present = Predicate::Bit(view.fields[field].present.clone());
            view.count_passing(&Predicate::All(vec![present, Predicate::Shared(filter.clone())]))
        };
        let mut passes = Vec::new();
        let scope = view.scope.as_ref();
        if filters.iter().any(|(filter, _)| filter.as_ref().map(Arc::as_ptr) != scope.map(Arc::as_ptr)) {
            let each = filters.iter().map(|(filter, queries)| Ok(queries * passing(filter.as_ref())?));
            let kept = (filters.len() <= COUNTED_FILTERS_MAX).then(|| each.sum::<Result<u64>>());
            passes.push(Pass::new("filter", kept.transpose()?));
        }
        // How a device goes about a search depends on every tenant's rows.
        let work = work.filter(|_| scope.is_none());
        work.iter().for_each(|work| passes.extend(passes_on_device(work, hits)));
        let queries = filters.iter().map(|(_, queries)| queries).sum();
        Ok(DenseSearch {
            field: view.schema.dense.keys().nth(field).cloned().unwrap_or_default(),
            queries,
            rows: queries * passing(scope)?,
            passes,
            queue_time: work.map(|work| work.queue_time),
            device_time: work.map(|work| work.device_time),
        })
    }
}

impl Pass {
    fn new(name: &'static str, kept: Option<u64>) -> Self {
        Self { name, kept, is_estimated: false }
    }
}

fn passes_on_device(work: &Work, hits: Option<u64>) -> impl Iterator<Item = Pass> {
    let has_scanned = work.direct + work.fallbacks < work.queries;
    let first_pass = match work.first_pass {
        FirstPassWork::Absent => None,
        // A card that reads only some cells may do without the pass that it was offered.
        FirstPassWork::Uncounted if work.probed > 0 => None,
        FirstPassWork::Uncounted => Some(Pass::new("first_pass", None)),
        FirstPassWork::Counted(kept) => {
            Some(Pass { is_estimated: kept.is_estimated, ..Pass::new("first_pass", Some(kept.rows)) })
        }
    };
    let passes = [
        (work.probed > 0).then(|| Pass::new("cells", None)),
        first_pass.filter(|_| has_scanned),
        has_scanned.then(|| Pass::new("scan", Some(work.rows_rescored))),
        (work.fallbacks > 0).then(|| Pass::new("fallback", None)),
        Some(Pass::new("rescore", hits)),
    ];
    passes.into_iter().flatten()
}
