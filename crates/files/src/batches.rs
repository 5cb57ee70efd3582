//! Checks rows against a collection's fields, numbers those without ids, and packs them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use truenear_core::{
    DEFAULT_FIELD, DenseField, FieldVectors, Item, Matrix, Metric, PointId, Points, RequestError, Schema,
    SparseVector, SparseVectors, Storage,
};

use crate::limits::{BLOCK_BYTES, BLOCK_ROWS_MAX};
use crate::reader::{Entry, Row};
use crate::{BadRow, FileError, Input, Place, RowFault};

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
    /// For each field, the points that have a vector, and their values as float32.
    fields: BTreeMap<String, (Vec<u32>, Vec<u8>)>,
    sparse: BTreeMap<String, Vec<(u32, SparseVector)>>,
    bytes: usize,
}

impl Batches {
    pub fn new(input: Input, plan: Plan) -> Self {
        let position = Position { rows: 0, next_id: plan.first_id };
        Self {
            input,
            plan,
            position,
            numbered: Vec::new(),
            open: OpenBatch::default(),
            ready: VecDeque::new(),
            ended: false,
        }
    }

    /// Handles one entry. `false` after the last.
    fn step(&mut self) -> Result<bool, ReadError> {
        let reached = self.input.reach_entry()?;
        self.ready.extend(std::iter::from_fn(|| self.input.take_note()).map(|note| Ok(Event::Note(note))));
        if self.plan.schema.is_none() {
            self.plan.schema = self.find_schema(reached);
            self.ready.extend(self.plan.schema.clone().map(|schema| Ok(Event::Schema(schema))));
        }
        if !reached {
            return Ok(false);
        }
        if let to_skip @ 1.. = self.plan.skip_rows.saturating_sub(self.position.rows) {
            let (_, entry) = self.input.take(|_| to_skip.try_into().unwrap_or(usize::MAX));
            self.position.rows += if let Entry::Block(block) = entry { block.rows() as u64 } else { 1 };
            return Ok(true);
        }
        if self.open.batch.is_numbered == self.input.has_ids() {
            self.close();
        }
        let field = self.plan.query_field.as_deref().unwrap_or(self.input.field()).to_owned();
        let (room, next_id) = (self.rows_max() - self.open.batch.points.len(), self.position.next_id);
        let bytes_left = BLOCK_BYTES - self.open.bytes;
        let mut verdict = Ok(());
        let (place, entry) = self.input.take(|block| {
            let ids_left = ((1 << u64::BITS) - next_id).min(room as u128) as usize;
            let rows = block.rows().min(ids_left).min(bytes_left / (4 * block.dimension() as usize)).max(1);
            match check(self.plan.schema.as_ref(), &field, &block.slice(0..rows)) {
                Ok(()) => rows,
                Err((good @ 1.., _)) => good,
                Err((_, fault)) => {
                    verdict = Err(fault);
                    1
                }
            }
        });
        let added = match entry {
            Entry::Block(block) => verdict.and_then(|()| self.add_block(&place, field, block)),
            Entry::Row { row, .. } => row.and_then(|row| self.add_row(&place, row)),
        };
        match added {
            Ok(()) => {}
            Err(fault) if self.plan.skip_bad => {
                // A skipped row uses up its number, so that the other rows' numbers do not depend on it.
                self.pass(1);
                self.ready.push_back(Ok(Event::Skipped(BadRow { place, fault })));
            }
            Err(fault) => return Err(BadRow { place, fault }.into()),
        }
        if self.open.bytes >= BLOCK_BYTES || self.open.batch.points.len() >= self.rows_max() {
            self.close();
        }
        Ok(true)
    }

    fn rows_max(&self) -> usize {
        self.plan.batch_rows_max.unwrap_or(BLOCK_ROWS_MAX).max(1)
    }

    /// An export keeps its collection's metrics and storage, unless the plan has others.
    fn find_schema(&self, has_rows: bool) -> Option<Schema> {
        let exported = self.input.exported_schema();
        let found = if has_rows { self.input.dimensions()? } else { exported.map(|_| BTreeMap::new())? };
        let mut dense = exported.map(|schema| schema.dense.clone()).unwrap_or_default();
        let mut sparse = exported.map(|schema| schema.sparse.clone()).unwrap_or_default();
        for (name, dimension) in found {
            let Some(dimension) = dimension else {
                sparse.entry(name).or_default();
                continue;
            };
            let new = DenseField::new(dimension, Metric::Cosine, Storage::F32);
            dense.entry(name).or_insert(new).dimension = dimension;
        }
        for field in dense.values_mut() {
            field.metric = self.plan.metric.unwrap_or(field.metric);
            field.storage = self.plan.storage.unwrap_or(field.storage);
        }
        sparse.values_mut().for_each(|field| field.idf |= self.plan.idf);
        Some(Schema { dense, sparse, ..Schema::default() })
    }

    fn next_id(&self) -> Result<u64, RowFault> {
        self.position.next_id.try_into().map_err(|_| RowFault::IdOverflow)
    }

    fn pass(&mut self, rows: usize) {
        self.position.rows += rows as u64;
        if !self.input.has_ids() {
            let first = self.position.next_id;
            self.position.next_id = (first + rows as u128).min(1 << u64::BITS);
            let start = self.numbered.pop_if(|last| last.end == first).map_or(first, |last| last.start);
            self.numbered.push(start..self.position.next_id);
        }
    }

    fn add_block(&mut self, first: &Place, field: String, block: Matrix) -> Result<(), RowFault> {
        let (first_id, rows) = (self.next_id()?, block.rows());
        let OpenBatch { batch, .. } = &mut self.open;
        let start = batch.points.len();
        batch.is_numbered = true;
        batch.points.ids.extend((0..rows as u64).map(|row| first_id + row));
        if self.plan.query_field.is_some() {
            batch.places.extend((0..rows as u64).map(|row| Place { row: first.row + row, ..first.clone() }));
        }
        self.pass(rows);
        if start == 0 && block.bytes().len() >= BLOCK_BYTES / 4 {
            // Large enough to be a batch as it is, uncopied.
            self.open.batch.points.vectors.push(FieldVectors::for_all(field, block));
            self.close();
        } else {
            self.open.add_vectors(field, start, &block);
            self.open.bytes += 4 * rows * block.dimension() as usize;
        }
        Ok(())
    }

    fn add_row(&mut self, place: &Place, mut row: Row) -> Result<(), RowFault> {
        if let Some(field) = &self.plan.query_field {
            let having = |wanted: &str| row.vectors.iter().find(|(name, _)| name == wanted);
            let (_, query) = having(field).or(having(DEFAULT_FIELD)).ok_or(RowFault::NoVector)?;
            row = Row { vectors: vec![(field.clone(), query.clone())], sparse: Vec::new(), ..row };
        }
        for (field, vector) in &row.vectors {
            check(self.plan.schema.as_ref(), field, vector).map_err(|(_, fault)| fault)?;
        }
        let is_known =
            |field| self.plan.schema.as_ref().is_some_and(|schema| schema.sparse.contains_key(field));
        if let Some((field, _)) = row.sparse.iter().find(|(field, _)| !is_known(field)) {
            return Err(RowFault::UnknownSparseField(field.clone()));
        }
        if let Some(PointId::Int(id)) = row.id
            && self.numbered.iter().any(|numbers| numbers.contains(&id.into()))
        {
            return Err(RowFault::NumberedId(id));
        }
        let id = row.id.clone().map_or_else(|| self.next_id().map(PointId::Int), Ok)?;
        self.pass(1);
        if let (Some(PointId::Int(id)), None) = (&row.id, &self.plan.query_field) {
            self.position.next_id = self.position.next_id.max(u128::from(*id) + 1);
        }
        self.open.bytes += row.bytes();
        let start = self.open.batch.points.len();
        for (field, vector) in row.vectors {
            self.open.add_vectors(field, start, &vector);
        }
        for (field, vector) in row.sparse {
            self.open.sparse.entry(field).or_default().push((start as u32, vector));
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
        batch.points.vectors.extend(fields.into_iter().map(|(field, (points, bytes))| {
            let dimension = (bytes.len() / size_of::<f32>() / points.len()) as u32;
            let matrix =
                Matrix::new(dimension, Storage::F32, bytes.into()).expect("each row had the dimension");
            FieldVectors { field, points, matrix }
        }));
        batch
            .points
            .sparse
            .extend(sparse.into_iter().map(|(field, vectors)| SparseVectors { field, vectors }));
        self.ready.push_back(Ok(Event::Batch(Batch { end: self.position, ..batch })));
    }
}

impl OpenBatch {
    fn add_vectors(&mut self, field: String, first_point: usize, vectors: &Matrix) {
        let (points, bytes) = self.fields.entry(field).or_default();
        points.extend((first_point..first_point + vectors.rows()).map(|point| point as u32));
        bytes.extend_from_slice(vectors.to_storage(Storage::F32).bytes());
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

/// Applies the server's rules here, where a fault can be traced to one row. Gives that row with it.
fn check(schema: Option<&Schema>, field: &str, vectors: &Matrix) -> Result<(), (usize, RowFault)> {
    let target = schema.and_then(|schema| schema.field("", field).ok());
    let target = target.ok_or_else(|| (0, RowFault::UnknownField(field.to_owned())))?;
    target.check_vectors(vectors, Item::Query).map_err(|error| match error {
        RequestError::Component { item: Item::Query(row), field, position, value, fault } => {
            (row, RowFault::Component { field, position: position + 1, value, fault })
        }
        _ => {
            let (actual, expected) = (vectors.dimension() as usize, target.dense.dimension);
            (0, RowFault::Dimension { field: field.to_owned(), actual, expected })
        }
    })
}
