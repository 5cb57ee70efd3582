//! A record with its vectors in memory, to which those that it lacks can be added.

use bytes::Bytes;

use super::*;
use crate::error::{Flaw, Result};
use crate::slices::Slices;

pub(crate) struct OwnedRecord {
    pub origin: Origin<'static>,
    seed: u32,
    bytes: Vec<u8>,
    /// By field: its blocks, and the rows that were added for the entries of `filled`.
    blocks: Vec<Bytes>,
    added: Vec<Bytes>,
    filled: Slices,
}

impl OwnedRecord {
    pub fn new(origin: Origin<'static>, seed: u32, bytes: Vec<u8>, blocks: Vec<Bytes>) -> Self {
        Self { origin, seed, bytes, added: vec![Bytes::new(); blocks.len()], blocks, filled: Slices::NONE }
    }

    /// Adds the absent vectors of these slices. `fetch` gets a field and its points, each with the bytes of its vector.
    pub fn fill(
        &mut self,
        shapes: &[Shape],
        slices: Slices,
        mut fetch: impl FnMut(FieldId, &[(PointId, usize)]) -> Result<Bytes>,
    ) -> Result<()> {
        let mut wanted = vec![Vec::new(); shapes.len()];
        self.visit(shapes, |entry, _| {
            if entry.is_absent() && slices.contains(entry.id.slice()) {
                for &VectorChange { field, rows, .. } in entry.dense_vectors(shapes) {
                    wanted[field].push((entry.id.into(), rows * shapes[field].row_bytes));
                }
            }
            Ok(())
        })?;
        for (field, points) in wanted.iter().enumerate().filter(|(_, points)| !points.is_empty()) {
            self.added[field] = fetch(field, points)?;
            if self.added[field].len() != points.iter().map(|&(_, bytes)| bytes).sum::<usize>() {
                return Err(self
                    .origin
                    .error(Flaw::Malformed("other nodes' vectors do not fit their entries")));
            }
        }
        self.filled = slices;
        Ok(())
    }

    /// Every row that it has, in runs of one field.
    pub fn rows(&self) -> impl Iterator<Item = (FieldId, &Bytes)> {
        self.blocks
            .iter()
            .enumerate()
            .chain(self.added.iter().enumerate())
            .filter(|(_, rows)| !rows.is_empty())
    }

    /// Visits each entry in order, with the rows that it names, by field.
    pub fn visit(
        &self,
        shapes: &[Shape],
        mut visit: impl FnMut(&Entry, &[Bytes]) -> Result<()>,
    ) -> Result<()> {
        let (mut next_rows, mut changes) = (vec![0; shapes.len()], Vec::new());
        Record::parse(&self.bytes, self.seed, shapes, self.origin)?.visit(|entry, _| {
            if !entry.is_absent() || !self.filled.contains(entry.id.slice()) {
                return visit(entry, &self.blocks);
            }
            changes.clear();
            changes.extend_from_slice(entry.vectors);
            for change in changes.iter_mut().filter(|change| change.row == Some(ABSENT)) {
                change.row = Some(next_rows[change.field]);
                next_rows[change.field] += change.rows;
            }
            visit(&Entry { vectors: &changes, ..*entry }, &self.added)
        })
    }
}
