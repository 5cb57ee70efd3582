//! A segment in host memory.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;
use truenear_core::{DenseField, Label, Storage};

use super::bound::{RowTerms, Space};
use crate::backend::{code_bytes, sieve_bytes};
use crate::error::Result;
use crate::memory::{Lease, Ledger, Purpose};
use crate::table::Centre;

pub(super) const ENCODE_TASK_ROWS: usize = 64;

pub(crate) struct Segment {
    field: DenseField,
    /// Stored vectors, in words so that they are aligned.
    vectors: Vec<u32>,
    pub(super) codes: Vec<i8>,
    pub(super) terms: Vec<RowTerms>,
    /// Padded to whole words of a bitmap.
    pub(super) labels: Vec<Label>,
    _lease: Lease,
}

impl Segment {
    pub(super) fn new(
        ledger: &Arc<Ledger>,
        field: DenseField,
        capacity: usize,
        purpose: Purpose,
    ) -> Result<Self> {
        fn zeroed<T: Zeroable>(len: usize) -> Option<Vec<T>> {
            bytemuck::try_zeroed_vec(len).ok()
        }
        let bytes = (capacity * (field.row_bytes() + sieve_bytes(&field))) as u64;
        let lease = ledger.lease(bytes, purpose)?;
        let parts = zeroed((capacity * field.row_bytes()).div_ceil(4))
            .zip(zeroed(capacity * code_bytes(&field)))
            .zip(zeroed(capacity).zip(zeroed(capacity.next_multiple_of(32))));
        let ((vectors, codes), (terms, labels)) = parts.ok_or_else(|| ledger.exhausted(bytes))?;
        Ok(Self { field, vectors, codes, terms, labels, _lease: lease })
    }

    pub(super) fn write(&mut self, first: usize, vectors: &[u8], labels: &[Label]) {
        cast_slice_mut(&mut self.vectors)[first * self.field.row_bytes()..][..vectors.len()]
            .copy_from_slice(vectors);
        self.labels[first..][..labels.len()].copy_from_slice(labels);
    }

    pub(super) fn stored(&self, row: usize) -> &[u8] {
        stored(&self.vectors, &self.field, row)
    }

    /// A row as f32, widened into `spare` if need be.
    pub(super) fn vector<'a>(&'a self, row: usize, spare: &'a mut Vec<f32>) -> &'a [f32] {
        widen(self.stored(row), &self.field, spare)
    }

    /// Codes rows on the current thread pool.
    pub(super) fn encode(&mut self, rows: Range<usize>, centre: &Centre) {
        let (space, width) = (Space::new(&self.field, centre), code_bytes(&self.field));
        let codes = self.codes[rows.start * width..rows.end * width].par_chunks_mut(ENCODE_TASK_ROWS * width);
        let terms = self.terms[rows.clone()].par_chunks_mut(ENCODE_TASK_ROWS);
        codes.zip(terms).enumerate().for_each(|(task, (codes, terms))| {
            encode(&self.vectors, &self.field, &space, rows.start + task * ENCODE_TASK_ROWS, codes, terms);
        });
    }

    /// Codes rows on this thread.
    pub(super) fn encode_here(&mut self, rows: Range<usize>, centre: &Centre) {
        let (space, first) = (Space::new(&self.field, centre), rows.start);
        let codes = &mut self.codes[first * code_bytes(&self.field)..];
        encode(&self.vectors, &self.field, &space, first, codes, &mut self.terms[rows]);
    }
}

fn encode(
    vectors: &[u32],
    field: &DenseField,
    space: &Space,
    first: usize,
    codes: &mut [i8],
    terms: &mut [RowTerms],
) {
    let (mut spare, mut centred) = (Vec::new(), Vec::new());
    for ((row, code), terms) in (first..).zip(codes.chunks_mut(code_bytes(field))).zip(terms) {
        *terms = space.encode_row(widen(stored(vectors, field, row), field, &mut spare), &mut centred, code);
    }
}

fn stored<'a>(vectors: &'a [u32], field: &DenseField, row: usize) -> &'a [u8] {
    &cast_slice(vectors)[row * field.row_bytes()..][..field.row_bytes()]
}

fn widen<'a>(stored: &'a [u8], field: &DenseField, spare: &'a mut Vec<f32>) -> &'a [f32] {
    match field.storage {
        Storage::F32 => cast_slice(stored),
        Storage::F16 => {
            spare.resize(field.dimension as usize, 0.0);
            cast_slice::<_, half::f16>(stored).convert_to_f32_slice(spare);
            spare
        }
    }
}
