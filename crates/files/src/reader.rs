//! What the reader of every format gives.

use truenear_core::{Matrix, Payload, PointId, Schema, SparseVector};

use crate::{FileFault, RowFault};

/// What a sparse vector takes besides its terms. It also bounds their number in a request.
const SPARSE_HEAD_BYTES: usize = 64;

#[derive(Debug, Default)]
pub struct Row {
    pub id: Option<PointId>,
    /// By field, each a matrix of one row.
    pub vectors: Vec<(String, Matrix)>,
    pub sparse: Vec<(String, SparseVector)>,
    pub payload: Payload,
    /// Whether other rows of its file may have vectors in other fields.
    pub fields_vary: bool,
    /// Whether an infinity was read as null, since a payload cannot hold one.
    pub lost_infinity: bool,
}

impl Row {
    /// About what it adds to a request.
    pub fn bytes(&self) -> usize {
        let id = if let Some(PointId::Text(id)) = &self.id { id.len() } else { 0 };
        let vectors = self.vectors.iter().map(|(_, vector)| vector.bytes().len());
        let sparse = self.sparse.iter().map(|(_, vector)| SPARSE_HEAD_BYTES + vector.stored().len());
        size_of::<PointId>() + id + vectors.chain(sparse).sum::<usize>() + self.payload.stored().len()
    }
}

pub enum Entry {
    Row {
        line: Option<u64>,
        row: Result<Row, RowFault>,
    },
    /// Rows that are vectors alone.
    Block(Matrix),
}

impl Entry {
    pub fn good_row(&self) -> Option<&Row> {
        if let Self::Row { row: Ok(row), .. } = self { Some(row) } else { None }
    }
}

pub trait Reader: Send {
    /// Must not be called again after an error.
    fn next(&mut self) -> Result<Option<Entry>, FileFault>;

    /// The fields of the collection that the file was exported from.
    fn schema(&self) -> Option<Schema> {
        None
    }

    /// Choices made on opening the file that the user may not expect.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}
