//! Turning a mutation into entries.

use bytes::Bytes;
use truenear_core::limits::{ID_BYTES_MAX, PAYLOAD_BYTES_MAX, SPARSE_TERMS_MAX};
use truenear_core::{
    FieldId, FieldVectors, Mutation, Payload, PointId, Sequence, SparseVector, SparseVectors,
};

use crate::error::{Result, StoreError};

use crate::record::{ENTRY_WEIGHT, Entry, Fields, PayloadRef, VectorChange, put_sparse};
use crate::write::append::Appender;

/// What a mutation does to each of its points, checked so that it cannot make an unreadable record.
pub(crate) struct Change<'a> {
    ids: &'a [PointId],
    clears: bool,
    payloads: Option<&'a [Payload]>,
    /// By field id: the points that get a vector, their vectors, and whether every point loses its own.
    points: Vec<&'a [u32]>,
    sources: Vec<Bytes>,
    dropped: Vec<bool>,
    /// By field id: the sparse vectors, each with its point.
    sparse: Vec<&'a [(u32, SparseVector)]>,
}

/// About the bytes that a mutation takes in a chunk, and seldom fewer.
pub(crate) fn stored_bytes(mutation: &Mutation) -> usize {
    const RECORD_BYTES: usize = 64;
    let (ids, payloads, dense, sparse): (_, &[_], &[_], &[_]) = match mutation {
        Mutation::Upsert(batch) => (&batch.ids, &batch.payloads, &batch.vectors, &batch.sparse),
        Mutation::SetPayloads { ids, payloads } => (ids, payloads, &[], &[]),
        Mutation::SetVectors { ids, vectors, sparse } => (ids, &[], vectors, sparse),
        Mutation::Delete { ids } | Mutation::DeleteVectors { ids, .. } => (ids, &[], &[], &[]),
    };
    let id_bytes =
        |id: &PointId| ENTRY_WEIGHT as usize + if let PointId::Text(text) = id { text.len() } else { 0 };
    let sizes = ids.iter().map(id_bytes).chain(payloads.iter().map(|payload| payload.stored().len()));
    let vectors =
        dense.iter().map(|field| field.matrix.bytes().len()).chain(sparse.iter().map(SparseVectors::bytes));
    RECORD_BYTES + sizes.chain(vectors).sum::<usize>()
}

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(StoreError::Misuse(otherwise)) }
}

fn field_id(fields: &Fields, name: &str) -> Result<FieldId> {
    fields.schema.id_of(name).ok_or(StoreError::Misuse("a mutation names an unknown field"))
}

impl<'a> Change<'a> {
    pub fn of(mutation: &'a Mutation, fields: &Fields) -> Result<Self> {
        let new = |ids, clears| Self::new(ids, clears, fields.shapes.len());
        match mutation {
            Mutation::Upsert(batch) => new(&batch.ids, true)?
                .with_payloads(&batch.payloads)?
                .with_vectors(&batch.vectors, fields)?
                .with_sparse(&batch.sparse, fields),
            Mutation::Delete { ids } => new(ids, true),
            Mutation::SetPayloads { ids, payloads } => new(ids, false)?.with_payloads(payloads),
            Mutation::SetVectors { ids, vectors, sparse } => {
                new(ids, false)?.with_vectors(vectors, fields)?.with_sparse(sparse, fields)
            }
            Mutation::DeleteVectors { ids, fields: names } => new(ids, false)?.without_vectors(names, fields),
        }
    }

    fn new(ids: &'a [PointId], clears: bool, fields: usize) -> Result<Self> {
        let too_long = |id: &PointId| matches!(id, PointId::Text(text) if text.len() > ID_BYTES_MAX);
        require(!ids.iter().any(too_long), "an id is too long")?;
        let (points, sources) = (vec![&[][..]; fields], vec![Bytes::new(); fields]);
        Ok(Self {
            ids,
            clears,
            payloads: None,
            points,
            sources,
            dropped: vec![false; fields],
            sparse: vec![&[]; fields],
        })
    }

    fn with_payloads(self, payloads: &'a [Payload]) -> Result<Self> {
        require(payloads.len() == self.ids.len(), "ids and payloads differ in number")?;
        let fits = |payload: &Payload| payload.stored().len() <= PAYLOAD_BYTES_MAX;
        require(payloads.iter().all(fits), "a payload is too large")?;
        Ok(Self { payloads: Some(payloads), ..self })
    }

    fn with_vectors(mut self, vectors: &'a [FieldVectors], fields: &Fields) -> Result<Self> {
        for FieldVectors { field, points, matrix } in vectors {
            let id = field_id(fields, field)?;
            let shape =
                fields.schema.dense.get(field).ok_or(StoreError::Misuse("a matrix names a sparse field"))?;
            let fits = (matrix.dimension(), matrix.storage()) == (shape.dimension, shape.storage);
            require(fits && self.points[id].is_empty(), "a matrix does not fit its field")?;
            let in_range = points.last().is_none_or(|&last| (last as usize) < self.ids.len());
            let named = points.len() == matrix.rows() && points.is_sorted() && in_range;
            require(named, "a matrix's rows do not name ascending points")?;
            let fits = points.chunk_by(|a, b| a == b).all(|run| run.len() <= shape.vectors_max());
            require(fits, "a point has more vectors than its field takes")?;
            (self.points[id], self.sources[id]) = (points, matrix.bytes().clone());
        }
        Ok(self)
    }

    fn with_sparse(mut self, given: &'a [SparseVectors], fields: &Fields) -> Result<Self> {
        let mut terms = vec![0; if given.is_empty() { 0 } else { self.ids.len() }];
        for SparseVectors { field, vectors } in given {
            let id = field_id(fields, field)?;
            let fits = fields.shapes[id].is_sparse() && self.sparse[id].is_empty();
            require(fits, "sparse vectors do not fit their field")?;
            let in_range = vectors.last().is_none_or(|&(last, _)| (last as usize) < self.ids.len());
            let named = in_range && vectors.is_sorted_by(|a, b| a.0 < b.0);
            require(named, "sparse vectors do not name ascending points")?;
            vectors.iter().for_each(|(point, vector)| terms[*point as usize] += vector.len());
            self.sparse[id] = vectors;
        }
        require(terms.iter().all(|&terms| terms <= SPARSE_TERMS_MAX), "a point has too many terms")?;
        Ok(self)
    }

    fn without_vectors(mut self, names: &[String], fields: &Fields) -> Result<Self> {
        for field in names {
            self.dropped[field_id(fields, field)?] = true;
        }
        Ok(self)
    }

    /// Gives a reference for each payload.
    pub fn append(&self, sequence: Sequence, appender: &mut Appender) -> Result<Vec<PayloadRef>> {
        let mut references = Vec::with_capacity(self.payloads.map_or(0, <[_]>::len));
        let mut next_rows = vec![0; self.points.len()];
        let (mut vectors, mut sparse) = (Vec::new(), Vec::new());
        // A deleted point has no version, and a zero keeps its tombstone short.
        let version = if self.clears && self.payloads.is_none() { 0 } else { sequence };
        for (index, id) in self.ids.iter().enumerate() {
            vectors.clear();
            sparse.clear();
            for (field, row) in next_rows.iter_mut().enumerate() {
                let rows = self.points[field]
                    .iter()
                    .skip(*row)
                    .take_while(|&&point| point as usize == index)
                    .count();
                if rows > 0 {
                    vectors.push(VectorChange { field, row: Some(*row), rows });
                    *row += rows;
                } else if let Some((_, vector)) =
                    self.sparse[field].get(*row).filter(|next| next.0 as usize == index)
                {
                    vectors.push(VectorChange { field, row: Some(put_sparse(&mut sparse, vector)), rows: 1 });
                    *row += 1;
                } else if self.dropped[field] {
                    vectors.push(VectorChange { field, row: None, rows: 1 });
                }
            }
            let head = self.payloads.map(|payloads| payloads[index].stored());
            let entry = Entry {
                id: id.into(),
                version,
                clears: self.clears,
                head,
                vectors: &vectors,
                sparse: &sparse,
            };
            let reference = appender.push(&entry, &self.sources)?;
            references.extend(head.map(|_| reference));
        }
        Ok(references)
    }
}
