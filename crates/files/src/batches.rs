//! Checks rows against a collection's fields, numbers those without ids, and packs them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use truenear_core::{
    DEFAULT_FIELD, DenseField, FieldVectors, Item, Matrix, Metric, PointId, Points, RequestError, Schema,
    SparseVector, SparseVectors, Storage,
};

use crate::record::Row;
use crate::vector::Vector;
use crate::{BadRow, FileError, Input, Place, RowFault};

const BATCH_BYTES: usize = 16 << 20;
/// This bounds a batch of narrow rows, whose ids take more memory than their values.
const BATCH_ROWS_MAX: usize = 65_536;

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// `None` has the fields found from the files, with the metric and storage below.
    pub schema: Option<Schema>,
    pub metric: Option<Metric>,
    pub storage: Option<Storage>,
    /// Whether all the sparse fields that are found use IDF.
    pub idf: bool,
    /// Set if the rows are queries of this field. Each then has one vector, and its place is kept.
    pub query_field: Option<String>,
    pub skip_bad: bool,
    /// Rows to pass over unchecked and unnumbered.
    pub skip_rows: u64,
    /// The number of the first row that has no id. It may be one past the largest id.
    pub first_id: u128,
    pub batch_rows_max: Option<usize>,
}

/// How far the files have been read: what [`Plan::skip_rows`] and [`Plan::first_id`] must be to go on from here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub rows: u64,
    pub next_id: u128,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub points: Points,
    /// Whether the ids are numbers that the rows were given.
    pub is_numbered: bool,
    /// For each query.
    pub places: Vec<Place>,
    pub end: Position,
}

#[derive(Debug)]
pub enum Event<B = Batch> {
    /// The fields that were found, before any batch.
    Schema(Schema),
    Batch(B),
    Skipped(BadRow),
    Note(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Row(#[from] BadRow),
    /// The first row of a file that seems to have no good one, so that skipping bad rows would not help.
    #[error(transparent)]
    EveryRow(BadRow),
}

/// Every good row before an error is given before that error, which is the last item.
pub struct Batches {
    input: Input,
    plan: Plan,
    position: Position,
    /// The numbers that rows were given, ascending.
    numbered: Vec<Range<u128>>,
    open: OpenBatch,
    ready: VecDeque<Result<Event, ReadError>>,
    ended: bool,
}

#[derive(Default)]
struct OpenBatch {
    batch: Batch,
    /// For each field, the point of each vector, their one type, and their values.
    fields: BTreeMap<String, (Vec<u32>, Storage, Vec<u8>)>,
    sparse: BTreeMap<String, Vec<(u32, SparseVector)>>,
    bytes: usize,
}

impl Batches {
    pub fn new(input: Input, plan: Plan) -> Self {
        let position = Position { rows: 0, next_id: plan.first_id };
        let (numbered, open, ready, ended) = Default::default();
        Self { input, plan, position, numbered, open, ready, ended }
    }

    /// Handles one row. `false` after the last.
    fn step(&mut self) -> Result<bool, ReadError> {
        let reached = self.input.reach_row()?;
        self.ready.extend(self.input.take_notes().into_iter().map(|note| Ok(Event::Note(note))));
        if self.plan.schema.is_none() {
            self.plan.schema = self.find_schema(reached);
            self.ready.extend(self.plan.schema.clone().map(|schema| Ok(Event::Schema(schema))));
        }
        if !reached {
            return Ok(false);
        }
        let (place, row) = self.input.take();
        if self.position.rows < self.plan.skip_rows {
            self.position.rows += 1;
            return Ok(true);
        }
        match row.and_then(|row| self.add(&place, row)) {
            Ok(()) => {}
            Err(fault) if self.plan.skip_bad => {
                // A skipped row uses up its number, so that the other rows' numbers do not depend on it.
                self.pass();
                self.ready.push_back(Ok(Event::Skipped(BadRow { place, fault })));
            }
            Err(fault) if place.row == 1 && !self.input.rows_ahead().any(|row| self.check(row).is_ok()) => {
                return Err(ReadError::EveryRow(BadRow { place, fault }));
            }
            Err(fault) => return Err(BadRow { place, fault }.into()),
        }
        let rows_max = self.plan.batch_rows_max.unwrap_or(BATCH_ROWS_MAX);
        if self.open.bytes >= BATCH_BYTES || self.open.batch.points.len() >= rows_max {
            self.close();
        }
        Ok(true)
    }

    /// An export keeps its collection's metrics and storage, unless the plan has others.
    fn find_schema(&self, has_rows: bool) -> Option<Schema> {
        let exported = self.input.schema();
        let found = if has_rows { self.input.shapes()? } else { exported.map(|_| BTreeMap::new())? };
        let mut dense = exported.map(|schema| schema.dense.clone()).unwrap_or_default();
        let mut sparse = exported.map(|schema| schema.sparse.clone()).unwrap_or_default();
        for (name, shape) in found {
            let Some((dimension, multi)) = shape else {
                sparse.entry(name).or_default();
                continue;
            };
            let new = DenseField { multi, ..DenseField::new(dimension, Metric::Cosine, Storage::F32) };
            dense.entry(name).or_insert(new).dimension = dimension;
        }
        for field in dense.values_mut() {
            field.metric = self.plan.metric.unwrap_or(field.metric);
            field.storage = self.plan.storage.unwrap_or(field.storage);
        }
        sparse.values_mut().for_each(|field| field.idf |= self.plan.idf);
        Some(Schema { dense, sparse, ..Schema::default() })
    }

    fn pass(&mut self) {
        self.position.rows += 1;
        if !self.input.has_ids() {
            let first = self.position.next_id;
            self.position.next_id = (first + 1).min(1 << u64::BITS);
            let start = self.numbered.pop_if(|last| last.end == first).map_or(first, |last| last.start);
            self.numbered.push(start..self.position.next_id);
        }
    }

    /// The vector of a row that is a query.
    fn query<'a>(row: &'a Row, field: &str) -> Result<&'a Matrix, RowFault> {
        let having = |wanted: &str| row.vectors.iter().find(|(name, _)| name == wanted);
        match having(field).or(having(DEFAULT_FIELD)) {
            Some((_, Vector::Dense(query))) => Ok(query),
            _ => Err(RowFault::NoVector),
        }
    }

    /// Applies the server's rules here, where a fault can be traced to one row.
    fn check(&self, row: &Row) -> Result<(), RowFault> {
        let schema = self.plan.schema.as_ref();
        if let Some(field) = &self.plan.query_field {
            return check_dense(schema, field, Self::query(row, field)?);
        }
        row.vectors.iter().try_for_each(|(field, vector)| match vector {
            Vector::Dense(vector) => check_dense(schema, field, vector),
            Vector::Sparse(_) if schema.is_some_and(|schema| schema.sparse.contains_key(field)) => Ok(()),
            Vector::Sparse(_) => Err(RowFault::UnknownSparseField(field.clone())),
        })
    }

    fn add(&mut self, place: &Place, mut row: Row) -> Result<(), RowFault> {
        self.check(&row)?;
        if let Some(field) = &self.plan.query_field {
            row.vectors = vec![(field.clone(), Vector::Dense(Self::query(&row, field)?.clone()))];
        }
        let id = match row.id.clone() {
            Some(PointId::Int(id)) if self.numbered.iter().any(|numbers| numbers.contains(&id.into())) => {
                return Err(RowFault::NumberedId(id));
            }
            Some(id) => id,
            None => PointId::Int(self.position.next_id.try_into().map_err(|_| RowFault::IdOverflow)?),
        };
        let changes_type = |(field, vector): &(String, Vector)| matches!((vector, self.open.fields.get(field)), (Vector::Dense(new), Some(old)) if new.storage() != old.1);
        if self.open.batch.is_numbered == row.id.is_some() || row.vectors.iter().any(changes_type) {
            self.close();
        }
        self.pass();
        if let (Some(PointId::Int(id)), None) = (&row.id, &self.plan.query_field) {
            self.position.next_id = self.position.next_id.max(u128::from(*id) + 1);
        }
        self.open.bytes += row.bytes();
        let start = self.open.batch.points.len();
        // Room for a whole batch saves copying it as it grows.
        let room = if self.plan.query_field.is_none() && row.vectors.len() == 1 {
            BATCH_BYTES + (64 << 10)
        } else {
            0
        };
        for (field, vector) in row.vectors {
            match vector {
                Vector::Dense(vector) => {
                    let new = || (Vec::new(), vector.storage(), Vec::with_capacity(room));
                    let (points, _, values) = self.open.fields.entry(field).or_insert_with(new);
                    points.resize(points.len() + vector.rows(), start as u32);
                    values.extend_from_slice(vector.bytes());
                }
                Vector::Sparse(vector) => {
                    self.open.sparse.entry(field).or_default().push((start as u32, vector))
                }
            }
        }
        let Batch { points, is_numbered, places, .. } = &mut self.open.batch;
        *is_numbered = row.id.is_none();
        points.ids.push(id);
        if !row.payload.is_empty() {
            points.payloads.resize_with(start, Default::default);
            points.payloads.push(row.payload);
        }
        places.extend(self.plan.query_field.as_ref().map(|_| place.clone()));
        Ok(())
    }

    fn close(&mut self) {
        let OpenBatch { mut batch, fields, sparse, .. } = std::mem::take(&mut self.open);
        if batch.points.is_empty() {
            return;
        }
        if !batch.points.payloads.is_empty() {
            batch.points.payloads.resize_with(batch.points.ids.len(), Default::default);
        }
        batch.points.vectors.extend(fields.into_iter().map(|(field, (points, storage, bytes))| {
            let dimension = (bytes.len() / storage.component_bytes() / points.len()) as u32;
            let matrix = Matrix::new(dimension, storage, bytes.into()).expect("each row had the dimension");
            FieldVectors { field, points, matrix }
        }));
        batch.points.schema = self.plan.schema.clone().map(Into::into);
        batch.points.sparse =
            sparse.into_iter().map(|(field, vectors)| SparseVectors { field, vectors }).collect();
        self.ready.push_back(Ok(Event::Batch(Batch { end: self.position, ..batch })));
    }
}

impl Iterator for Batches {
    type Item = Result<Event, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.ended {
            let stepped = self.step();
            if !matches!(stepped, Ok(true)) {
                self.ended = true;
                self.close();
                self.ready.extend(stepped.err().map(Err));
            }
        }
        self.ready.pop_front()
    }
}

fn check_dense(schema: Option<&Schema>, field: &str, vector: &Matrix) -> Result<(), RowFault> {
    let target = schema.and_then(|schema| schema.field("", field).ok());
    let target = target.ok_or_else(|| RowFault::UnknownField(field.to_owned()))?;
    let (actual, expected) = (vector.dimension() as usize, target.dense.dimension);
    let limit = if target.dense.multi { target.dense.vectors_max() } else { 1 };
    if vector.rows() > limit {
        return Err(RowFault::TooManyVectors { field: field.to_owned(), actual: vector.rows(), limit });
    }
    target.check_vectors(vector, Item::Query).map_err(|error| match error {
        RequestError::Component { field, position, value, fault, .. } => {
            RowFault::Component { field, position: position + 1, value, fault }
        }
        _ => RowFault::Dimension { field: field.to_owned(), actual, expected },
    })
}
