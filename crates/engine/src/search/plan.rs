//! Turns a request into the searches that a device runs: one or two for each field that its queries name.

use std::sync::Arc;

use hashbrown::HashMap;
use rayon::prelude::*;
use truenear_core::limits::EXCLUDED_IN_REQUEST_MAX;
use truenear_core::{
    Bag, BatchOptions, Filter, Item, Matrix, Missing, NamedField, Predicate, Queries, RequestError,
    SearchBatch, SearchOptions, Storage, Target,
};
use truenear_payload::NamedLabels;
use truenear_table::{self as device, Query, Row, Source};

use crate::Result;
use crate::collection::{FILTER_WORK, State};
use crate::ids::IdTable;
use crate::offload::{INLINE_WORK_MAX, work_of_bytes};
use crate::read::rows::{Locator, divisor};
use crate::view::View;

/// The queries for one field that give `probes`, or those that do not.
pub struct Part {
    pub field: usize,
    pub vectors: Option<Matrix>,
    pub queries: Vec<Query>,
    /// One for each query, unless they are exact.
    pub probes: Option<Vec<u32>>,
    /// The listed vectors so far, which become `vectors`.
    values: Vec<f32>,
}

/// Where a query went, as its part and its place there, or why it went nowhere.
pub type Route = Result<(u32, u32), Box<RequestError>>;

pub struct Plan {
    pub view: Arc<View>,
    pub options: BatchOptions,
    pub parts: Vec<Part>,
    pub routes: Vec<Route>,
    /// The distinct filters of the queries that will run.
    pub filters: Vec<Arc<Filter>>,
    pub named: NamedLabels,
    /// For each set of options, its place in `filters`.
    filter_of: Vec<Option<usize>>,
}

/// One set of options, checked and resolved.
struct Shape<'a> {
    field: NamedField<'a>,
    /// With a threshold it is one more than is wanted, to learn whether more rows met it.
    k: u32,
    threshold: Option<f32>,
    exclude: Option<Arc<[Row]>>,
    probes: Option<u32>,
}

impl Shape<'_> {
    fn query(&self, source: Source, exclude: Option<Arc<[Row]>>) -> Query {
        Query { source, k: self.k, threshold: self.threshold, filter: None, exclude }
    }
}

/// What planning a batch takes.
pub struct Cost {
    pub work: usize,
    pub names_ids: bool,
}

impl Cost {
    pub fn of(batch: &SearchBatch) -> Self {
        let (mut ids, mut work, mut names_ids) = (0, batch.queries.len(), false);
        for options in batch.options.as_slice() {
            ids += options.exclude.len();
            // Counting the ids of very many filters is itself too much to do here.
            work += options.filter.as_ref().map_or(0, |_| FILTER_WORK);
            if let Some(filter) = &options.filter {
                ids += if work > INLINE_WORK_MAX { 1 } else { filter.ids().take(INLINE_WORK_MAX).count() };
            }
        }
        match &batch.queries {
            Queries::Packed(matrix) if matrix.storage() == Storage::F32 => {}
            Queries::Packed(matrix) => work += matrix.bytes().len() / 8,
            Queries::Listed(targets) => {
                for (at, target) in targets.iter().enumerate() {
                    match target {
                        Target::Vector(vector) => work += work_of_bytes(size_of_val(&vector[..])),
                        Target::Like(bag) => {
                            names_ids = true;
                            work += bag.ids.len() + batch.options.of(at).exclude.len();
                        }
                    }
                }
            }
        }
        Self { work: work + ids, names_ids: names_ids || ids > 0 }
    }
}

struct Planner<'a> {
    collection: &'a State,
    view: &'a View,
    ids: &'a IdTable,
}

impl Plan {
    /// `ids` must be the view's id table if the batch names any id.
    pub fn new(collection: &State, view: Arc<View>, ids: &IdTable, batch: SearchBatch) -> Result<Self> {
        check_excluded(&batch)?;
        let SearchBatch { mut queries, options } = batch;
        if let Queries::Packed(matrix) = &mut queries {
            *matrix = matrix.to_storage(Storage::F32);
        }
        let planner = Planner { collection, view: &view, ids };
        let shapes = planner.shapes(&options, &queries)?;
        let (parts, routes) = planner.route(&queries, &shapes);

        let (mut filters, mut places) = (Vec::new(), HashMap::new());
        let place = |(options, shape): (&SearchOptions, &Result<Shape, _>)| {
            let filter = options.filter.as_ref().filter(|_| shape.is_ok())?;
            Some(*places.entry(Arc::as_ptr(filter)).or_insert_with(|| {
                filters.push(filter.clone());
                filters.len() - 1
            }))
        };
        let filter_of = options.as_slice().iter().zip(&shapes).map(place).collect();
        let named = NamedLabels::resolve(filters.iter().map(|filter| &**filter), |id| ids.get(id));
        drop(shapes);
        Ok(Self { view, options, parts, routes, filters, named, filter_of })
    }

    /// Gives the queries their filters, lowered in the order of `self.filters`.
    pub fn attach(&mut self, predicates: Vec<Predicate>) {
        let predicates: Vec<_> = predicates.into_iter().map(Arc::new).collect();
        for (route, filter) in self.routes.iter().zip(self.filter_of.iter().cycle()) {
            if let (&Ok((part, at)), &Some(filter)) = (route, filter) {
                self.parts[part as usize].queries[at as usize].filter = Some(predicates[filter].clone());
            }
        }
    }
}

/// Each `like` takes its own copy of the ids to leave out, so a small request could name a great many.
fn check_excluded(batch: &SearchBatch) -> Result<(), RequestError> {
    let mut excluded: usize = batch.options.as_slice().iter().map(|options| options.exclude.len()).sum();
    if let Queries::Listed(targets) = &batch.queries {
        let shared =
            if let BatchOptions::Shared(options) = &batch.options { options.exclude.len() } else { 0 };
        let copied =
            |target: &Target| if let Target::Like(bag) = target { bag.ids.len() + shared } else { 0 };
        excluded += targets.iter().map(copied).sum::<usize>();
    }
    RequestError::check_limit(
        "the number of ids that the queries leave out",
        excluded,
        EXCLUDED_IN_REQUEST_MAX,
    )
}

/// The usual large batch, in which no query can be refused here.
fn route_alike(matrix: &Matrix, shape: &Shape) -> (Vec<Part>, Vec<Route>) {
    let count = matrix.rows();
    let part = Part {
        field: shape.field.index,
        vectors: Some(matrix.clone()),
        queries: (0..count).map(|at| shape.query(Source::Vector(at), shape.exclude.clone())).collect(),
        probes: shape.probes.map(|probes| vec![probes; count]),
        values: Vec::new(),
    };
    (vec![part], (0..count as u32).map(|at| Ok((0, at))).collect())
}

impl<'a> Planner<'a> {
    fn locator(&self, field: NamedField<'a>) -> Locator<'a> {
        Locator { ids: self.ids, view: &self.view.fields[field.index], field }
    }

    /// One for each set of options. A fault in shared options is that of the whole request.
    fn shapes(
        &self,
        options: &BatchOptions,
        queries: &Queries,
    ) -> Result<Vec<Result<Shape<'a>, RequestError>>> {
        let excluded: usize = options.as_slice().iter().map(|options| options.exclude.len()).sum();
        if excluded > INLINE_WORK_MAX {
            for options in options.as_slice() {
                if let Ok(field) = self.collection.field(&options.field) {
                    self.view.fields[field.index].expect_lookups(options.exclude.len());
                }
            }
        }
        match options {
            BatchOptions::Shared(options) => {
                let shape = self.shape(options)?;
                if let Queries::Packed(matrix) = queries
                    && matrix.rows() > 0
                {
                    shape.field.check_dimension(matrix.dimension() as usize, || Item::Query(0))?;
                }
                Ok(vec![Ok(shape)])
            }
            BatchOptions::Each(each) if excluded > INLINE_WORK_MAX => {
                Ok(each.par_iter().map(|options| self.shape(options)).collect())
            }
            BatchOptions::Each(each) => Ok(each.iter().map(|options| self.shape(options)).collect()),
        }
    }

    fn shape(&self, options: &SearchOptions) -> Result<Shape<'a>, RequestError> {
        let k = options.check()? + u32::from(options.threshold.is_some());
        let field = self.collection.field(&options.field)?;
        if options.probes.is_some() && self.view.fields[field.index].index.is_none() {
            let rule =
                "needs an index, and this field has none; build one, or leave it out for an exact search";
            return Err(RequestError::rule("probes", rule));
        }
        let probes = options.probes.map(|probes| probes.try_into().unwrap_or(u32::MAX));
        let rows = || self.locator(field).locate(&options.exclude).rows.into();
        let exclude = (!options.exclude.is_empty()).then(rows);
        Ok(Shape { field, k, threshold: options.threshold, exclude, probes })
    }

    fn route(
        &self,
        queries: &Queries,
        shapes: &[Result<Shape<'a>, RequestError>],
    ) -> (Vec<Part>, Vec<Route>) {
        if let (Queries::Packed(matrix), [Ok(shape)]) = (queries, shapes)
            && matrix.dimension() == self.view.fields[shape.field.index].table.field().dimension
        {
            return route_alike(matrix, shape);
        }
        let mut parts: Vec<Part> = Vec::new();
        let route = |(at, shape): (usize, &Result<Shape<'a>, RequestError>)| {
            let shape = shape.as_ref().map_err(|error| Box::new(error.clone()))?;
            let field = shape.field.index;
            let suits = |part: &Part| part.field == field && part.probes.is_some() == shape.probes.is_some();
            let part = parts.iter().position(suits).unwrap_or_else(|| {
                let expected = if parts.is_empty() { queries.len() } else { 0 };
                parts.push(Part {
                    field,
                    vectors: None,
                    queries: Vec::with_capacity(expected),
                    probes: shape.probes.map(|_| Vec::with_capacity(expected)),
                    values: Vec::new(),
                });
                parts.len() - 1
            });
            let query = self.query(queries, at, shape, &mut parts[part].values)?;
            parts[part].queries.push(query);
            parts[part].probes.iter_mut().for_each(|probes| probes.extend(shape.probes));
            Ok((part as u32, parts[part].queries.len() as u32 - 1))
        };
        let routes = (0..queries.len()).zip(shapes.iter().cycle()).map(route).collect();
        for part in &mut parts {
            let dimension = self.view.fields[part.field].table.field().dimension;
            part.vectors = match queries {
                Queries::Packed(matrix) => Some(matrix.clone()),
                Queries::Listed(_) => Matrix::from_f32(dimension, std::mem::take(&mut part.values)),
            };
        }
        (parts, routes)
    }

    /// Adds a listed vector to `values`, which are those of the query's part.
    fn query(
        &self,
        queries: &Queries,
        at: usize,
        shape: &Shape<'a>,
        values: &mut Vec<f32>,
    ) -> Result<Query, RequestError> {
        let row = match queries {
            Queries::Packed(matrix) => {
                shape.field.check_dimension(matrix.dimension() as usize, || Item::Query(at))?;
                at
            }
            Queries::Listed(targets) => match &targets[at] {
                Target::Vector(vector) => {
                    shape.field.check_dimension(vector.len(), || Item::Query(at))?;
                    values.extend_from_slice(vector);
                    values.len() / vector.len() - 1
                }
                Target::Like(bag) => {
                    let bag = self.bag(bag, at, shape.field)?;
                    let exclude =
                        shape.exclude.iter().flat_map(|rows| rows.iter()).chain(&bag.rows).copied().collect();
                    return Ok(shape.query(Source::Bag(Box::new(bag)), Some(exclude)));
                }
            },
        };
        Ok(shape.query(Source::Vector(row), shape.exclude.clone()))
    }

    fn bag(&self, bag: &Bag, query: usize, field: NamedField<'a>) -> Result<device::Bag, RequestError> {
        bag.check_as_query(query)?;
        let locator = self.locator(field);
        let located = locator.locate(&bag.ids);
        if let (Some(&at), Missing::Error) = (located.absent.first(), bag.missing) {
            return Err(locator.not_found(bag.ids.at(at)));
        }
        let mut weights = bag.weights.clone();
        weights.iter_mut().for_each(|weights| located.keep_found(weights));
        let rows = located.rows;
        let divisor = divisor(bag.mode, rows.len(), weights.as_deref(), Item::Query(query))?;
        Ok(device::Bag { rows, weights, divisor })
    }
}
