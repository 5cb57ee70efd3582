//! Batches of points on their way in: built, checked, and put in the form that a mutation promises.

use std::collections::{BTreeMap, HashSet};
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::limits::{IDS_MAX, SPARSE_TERMS_MAX};
use crate::{
    Dense, FieldVectors, Filter, Item, Matrix, NamedField, Payload, PointBatch, PointId, RequestError,
    Schema, SparseVector, SparseVectors,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriteMode {
    /// Replaces a point that exists. The last of a repeated id wins.
    #[default]
    Upsert,
    /// Refuses an id that exists or is repeated.
    Insert,
}

/// Which points of an upsert are written. The others are passed over.
#[derive(Debug, Clone)]
pub struct WriteCondition {
    /// What a point that exists must pass, as it is before the write.
    pub filter: Option<Arc<Filter>>,
    /// Whether new ids are written.
    pub inserts: bool,
    /// Whether ids that exist are written.
    pub updates: bool,
}

impl FieldVectors {
    /// One row for each point of the batch, in order.
    pub fn for_all(field: impl Into<String>, matrix: Matrix) -> Self {
        Self { field: field.into(), points: (0..matrix.rows() as u32).collect(), matrix }
    }

    /// From the points that have a multivector, and the number of rows of `matrix` that each has.
    pub fn ragged(
        field: String,
        points: &[u32],
        lengths: &[u32],
        matrix: Matrix,
    ) -> Result<Self, RequestError> {
        RequestError::check_count((lengths.len(), "lengths"), (points.len(), "points"))?;
        let rows = lengths.iter().map(|&rows| rows as usize).sum();
        RequestError::check_count((matrix.rows(), "vectors"), (rows, "that `lengths` adds up to"))?;
        if lengths.contains(&0) {
            return Err(RequestError::rule("lengths", "must each be at least 1"));
        }
        if !points.is_sorted_by(|a, b| a < b) {
            return Err(RequestError::rule("vectors", "must name points of the batch, in ascending order"));
        }
        let points = points.iter().zip(lengths).flat_map(|(&point, &rows)| repeat_n(point, rows as usize));
        Ok(Self { field, points: points.collect(), matrix })
    }

    /// Each point, with its rows.
    pub fn runs(&self) -> impl Iterator<Item = (u32, Range<usize>)> + Clone {
        self.points.chunk_by(|a, b| a == b).scan(0, |end, run| {
            *end += run.len();
            Some((run[0], *end - run.len()..*end))
        })
    }

    /// The rows of the point with this index, if it has any.
    pub fn of(&self, point: usize) -> Option<Matrix> {
        let [start, end] =
            [point, point + 1].map(|bound| self.points.partition_point(|&at| (at as usize) < bound));
        (start < end).then(|| self.matrix.slice(start..end))
    }

    /// Drops the rows for which `place` gives `None`, and renumbers the points of the others.
    fn retain(&mut self, place: impl Fn(usize) -> Option<u32>) {
        let (mut points, mut bytes) = (Vec::new(), Vec::new());
        for (row, values) in self.matrix.bytes().chunks_exact(self.matrix.row_bytes()).enumerate() {
            if let Some(point) = place(row) {
                points.push(point);
                bytes.extend_from_slice(values);
            }
        }
        self.points = points;
        self.matrix = Matrix::new(self.matrix.dimension(), self.matrix.storage(), bytes.into())
            .expect("whole rows were copied");
    }
}

impl PointBatch {
    /// Points from a matrix with one row for each id. `payloads` may be empty.
    pub fn packed(
        ids: Vec<PointId>,
        payloads: Vec<Payload>,
        field: impl Into<String>,
        matrix: Matrix,
    ) -> Result<Self, RequestError> {
        RequestError::check_count((matrix.rows(), "vectors"), (ids.len(), "ids"))?;
        Ok(Self { ids, payloads, vectors: vec![FieldVectors::for_all(field, matrix)], sparse: Vec::new() })
    }

    /// Roughly the memory that the batch holds.
    pub fn bytes(&self) -> usize {
        self.ids.iter().map(|id| size_of::<PointId>() + id.text_bytes()).sum::<usize>()
            + self.payloads.iter().map(|p| size_of::<Payload>() + p.stored().len()).sum::<usize>()
            + self.vectors.iter().map(|v| v.matrix.bytes().len() + 4 * v.points.len()).sum::<usize>()
            + self.sparse.iter().map(SparseVectors::bytes).sum::<usize>()
    }

    /// Checks an upsert, and returns it with distinct ids, a payload for each, and vectors as stored.
    pub fn into_upsert(
        mut self,
        collection: &str,
        schema: &Schema,
        mode: WriteMode,
    ) -> Result<Self, RequestError> {
        self.check(collection, schema)?;
        self.payloads.resize(self.ids.len(), Payload::default());
        if let Some(last) = last_occurrences(&self.ids) {
            if mode == WriteMode::Insert {
                let repeated = last.iter().position(|&last| !last).expect("some id is repeated");
                return Err(RequestError::PointRepeated { id: self.ids[repeated].clone() });
            }
            self.keep(&last);
        }
        self.convert(schema);
        Ok(self)
    }

    /// Checks a vector-only update, and returns it with distinct ids and vectors as stored. Of a
    /// point's vectors in one field the last wins.
    pub fn into_vector_update(mut self, collection: &str, schema: &Schema) -> Result<Self, RequestError> {
        self.check(collection, schema)?;
        let refuse =
            |at: usize, rule| Err(RequestError::Rule { item: Item::Point(self.ids[at].clone()), rule });
        if let Some(at) = self.payloads.iter().position(|payload| !payload.is_empty()) {
            return refuse(at, "has a payload, but this request replaces only vectors");
        }
        let mut given = vec![false; self.ids.len()];
        self.vectors.iter().flat_map(|vectors| &vectors.points).for_each(|&at| given[at as usize] = true);
        self.sparse.iter().flat_map(|field| &field.vectors).for_each(|&(at, _)| given[at as usize] = true);
        if let Some(at) = given.iter().position(|&given| !given) {
            return refuse(at, "has no vector to write");
        }
        self.payloads.clear();
        if let Some(last) = last_occurrences(&self.ids) {
            self.merge_repeats(&last);
        }
        self.convert(schema);
        Ok(self)
    }

    fn check(&self, collection: &str, schema: &Schema) -> Result<(), RequestError> {
        RequestError::check_limit("the number of points in the write", self.ids.len(), IDS_MAX)?;
        self.ids.iter().enumerate().try_for_each(|(position, id)| id.check(position))?;
        if !self.payloads.is_empty() {
            RequestError::check_count((self.payloads.len(), "payloads"), (self.ids.len(), "ids"))?;
        }
        for (at, vectors @ FieldVectors { field: name, points, matrix }) in self.vectors.iter().enumerate() {
            let field = schema.field(collection, name)?;
            if self.vectors[..at].iter().any(|earlier| earlier.field == *name) {
                return Err(RequestError::rule("vectors", "names one field twice"));
            }
            RequestError::check_count((matrix.rows(), "vectors"), (points.len(), "points"))?;
            self.check_places(vectors.runs().map(|(point, _)| point))?;
            for (point, rows) in vectors.runs().filter(|(_, rows)| rows.len() > 1) {
                field.check_multi(rows.len(), || Item::Point(self.ids[point as usize].clone()))?;
            }
            field.check_vectors(matrix, |row| Item::Point(self.ids[points[row] as usize].clone()))?;
        }
        self.check_sparse(collection, schema)
    }

    fn check_places(&self, places: impl Iterator<Item = u32> + Clone) -> Result<(), RequestError> {
        let in_range = places.clone().last().is_none_or(|last| (last as usize) < self.ids.len());
        if !in_range || !places.is_sorted_by(|a, b| a < b) {
            return Err(RequestError::rule("vectors", "must name points of the batch, in ascending order"));
        }
        Ok(())
    }

    fn check_sparse(&self, collection: &str, schema: &Schema) -> Result<(), RequestError> {
        let mut terms = vec![0; if self.sparse.is_empty() { 0 } else { self.ids.len() }];
        for (at, SparseVectors { field, vectors }) in self.sparse.iter().enumerate() {
            schema.sparse_field(collection, field)?;
            if self.sparse[..at].iter().any(|earlier| earlier.field == *field) {
                return Err(RequestError::rule("vectors", "names one field twice"));
            }
            self.check_places(vectors.iter().map(|&(point, _)| point))?;
            vectors.iter().for_each(|(point, vector)| terms[*point as usize] += vector.len());
        }
        let most = terms.into_iter().max().unwrap_or(0);
        RequestError::check_limit("the number of terms in one point's sparse vectors", most, SPARSE_TERMS_MAX)
    }

    fn drop_empty_fields(&mut self) {
        self.vectors.retain(|vectors| !vectors.points.is_empty());
        self.sparse.retain(|field| !field.vectors.is_empty());
    }

    fn convert(&mut self, schema: &Schema) {
        self.drop_empty_fields();
        for vectors in &mut self.vectors {
            let field = schema.dense[&vectors.field];
            vectors.matrix = field.convert(&vectors.matrix, field.storage);
        }
    }

    /// Keeps only the marked points of a batch that has been checked.
    pub fn keep(&mut self, kept: &[bool]) {
        let mut next = 0..;
        let places: Vec<Option<u32>> = kept.iter().map(|&kept| kept.then(|| next.next()).flatten()).collect();
        for vectors in &mut self.vectors {
            let points = std::mem::take(&mut vectors.points);
            vectors.retain(|row| places[points[row] as usize]);
        }
        for SparseVectors { vectors, .. } in &mut self.sparse {
            let placed = vectors.drain(..).filter_map(|(at, vector)| Some((places[at as usize]?, vector)));
            *vectors = placed.collect();
        }
        self.drop_empty_fields();
        retain_marked(&mut self.ids, kept);
        retain_marked(&mut self.payloads, kept);
    }

    /// Gives the last occurrence of each id the latest vector that any occurrence has in each field.
    fn merge_repeats(&mut self, last: &[bool]) {
        let mut ids = self.ids.clone();
        retain_marked(&mut ids, last);
        let places: BTreeMap<&PointId, u32> = ids.iter().zip(0..).collect();
        for vectors in &mut self.vectors {
            let mut latest = BTreeMap::new();
            latest.extend(vectors.runs().map(|(at, rows)| (places[&self.ids[at as usize]], rows)));
            let (mut points, mut bytes) = (Vec::new(), Vec::new());
            for (place, rows) in latest {
                points.resize(points.len() + rows.len(), place);
                bytes.extend_from_slice(vectors.matrix.slice(rows).bytes());
            }
            vectors.points = points;
            vectors.matrix = Matrix::new(vectors.matrix.dimension(), vectors.matrix.storage(), bytes.into())
                .expect("whole rows were copied");
        }
        for SparseVectors { vectors, .. } in &mut self.sparse {
            let mut latest = BTreeMap::new();
            latest.extend(vectors.drain(..).map(|(at, vector)| (places[&self.ids[at as usize]], vector)));
            vectors.extend(latest);
        }
        self.ids = ids;
    }
}

fn retain_marked<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}

/// Marks the last occurrence of each id, or gives `None` if they are all distinct.
fn last_occurrences(ids: &[PointId]) -> Option<Vec<bool>> {
    if ids.is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut seen = HashSet::with_capacity(ids.len());
    let mut last: Vec<bool> = ids.iter().rev().map(|id| seen.insert(id)).collect();
    last.reverse();
    (seen.len() < ids.len()).then_some(last)
}

/// Gathers points given one at a time into columns.
pub struct BatchBuilder<'a> {
    collection: &'a str,
    schema: &'a Schema,
    batch: PointBatch,
    /// For each field of the schema, its points and their values.
    fields: Vec<(Vec<u32>, Vec<f32>)>,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(collection: &'a str, schema: &'a Schema) -> Self {
        let fields = vec![Default::default(); schema.dense.len()];
        Self { collection, schema, batch: PointBatch::default(), fields }
    }

    /// Adds a point with the JSON text of its payload (none if empty) and its vectors by field name.
    /// After an error the builder is of no further use.
    pub fn push<'v>(
        &mut self,
        id: PointId,
        payload: &[u8],
        vectors: impl IntoIterator<Item = (&'v str, &'v [f32])>,
    ) -> Result<(), RequestError> {
        let position = self.batch.ids.len();
        RequestError::check_limit("the number of points in the write", position + 1, IDS_MAX)?;
        id.check(position)?;
        self.batch.ids.push(id.clone());
        for (name, vector) in vectors {
            self.push_rows(self.schema.field(self.collection, name)?, vector.len(), vector)?;
        }
        self.batch.payloads.push(Payload::parse(payload).map_err(|fault| fault.of(Item::Point(id)))?);
        Ok(())
    }

    /// Gives a vector or a multivector to the point that was pushed last.
    pub fn push_dense(&mut self, field: &str, vector: &Dense) -> Result<(), RequestError> {
        let id =
            self.batch.ids.last().ok_or(RequestError::rule("vectors", "has a vector before any point"))?;
        let field = self.schema.field(self.collection, field)?;
        match vector {
            Dense::Single(values) => self.push_rows(field, values.len(), values),
            Dense::Multi(vectors) => {
                field.check_multi(vectors.rows(), || Item::Point(id.clone()))?;
                self.push_rows(field, vectors.dimension() as usize, &vectors.to_f32())
            }
        }
    }

    fn push_rows(&mut self, field: NamedField, dimension: usize, rows: &[f32]) -> Result<(), RequestError> {
        let point = self.batch.ids.len() - 1;
        let item = || Item::Point(self.batch.ids[point].clone());
        field.check_dimension(dimension, item)?;
        let (points, values) = &mut self.fields[field.index];
        if points.last() == Some(&(point as u32)) {
            return Err(RequestError::Rule { item: item(), rule: "has two vectors for one field" });
        }
        points.resize(points.len() + rows.len() / dimension, point as u32);
        values.extend_from_slice(rows);
        Ok(())
    }

    /// Gives a sparse vector to the point that was pushed last.
    pub fn push_sparse(&mut self, field: &str, vector: SparseVector) -> Result<(), RequestError> {
        let PointBatch { ids, sparse, .. } = &mut self.batch;
        let id = ids.last().ok_or(RequestError::rule("vectors", "has a sparse vector before any point"))?;
        self.schema.sparse_field(self.collection, field)?;
        let at = sparse.iter().position(|known| known.field == field).unwrap_or_else(|| {
            sparse.push(SparseVectors { field: field.to_owned(), vectors: Vec::new() });
            sparse.len() - 1
        });
        let point = ids.len() as u32 - 1;
        if sparse[at].vectors.last().is_some_and(|&(last, _)| last == point) {
            return Err(RequestError::Rule {
                item: Item::Point(id.clone()),
                rule: "has two vectors for one field",
            });
        }
        sparse[at].vectors.push((point, vector));
        Ok(())
    }

    pub fn finish(self) -> PointBatch {
        let columns = self.schema.dense.iter().zip(self.fields).filter(|(_, (points, _))| !points.is_empty());
        let vectors = columns.map(|((name, field), (points, values))| {
            let matrix = Matrix::from_f32(field.dimension, values).expect("each vector had the dimension");
            FieldVectors { field: name.clone(), points, matrix }
        });
        PointBatch { vectors: vectors.collect(), ..self.batch }
    }
}
