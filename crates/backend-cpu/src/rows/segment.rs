//! A segment in host memory.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use truenear_core::{DenseField, Label, Storage};
use truenear_device::{Centre, Centroids, Lease, Ledger, Purpose, Result, RowTag, Span, row_overhead_bytes};

use super::narrow::Narrow;
use super::pages::Pages;
use crate::codes::bound::Encoder;
use crate::codes::kernel::{BLOCK_ROWS, BlockTerms, Kernel, Quad, Step, prefetch};
use crate::threads::Threads;

/// Encoding a component takes about as long as scanning this many.
pub(crate) const CODING_WORK: usize = 16;

/// Quads in a code, and so steps in a block.
pub(crate) fn steps(field: &DenseField) -> usize {
    (field.dimension as usize).div_ceil(size_of::<Quad>())
}

pub struct Segment {
    pub(super) field: DenseField,
    /// Stored vectors, in words so that they are aligned.
    vectors: Pages<u32>,
    codes: Pages<Step>,
    terms: Pages<BlockTerms>,
    labels: Pages<Label>,
    ordinals: Pages<u64>,
    /// What its codes are relative to, unless that is the centroids of their cells.
    pub(crate) centre: Option<Centre>,
    pub(crate) narrow: Option<Narrow>,
    _lease: Lease,
}

/// What a scan reads of 32 rows.
pub(crate) struct Block<'a> {
    pub codes: &'a [Step],
    pub terms: &'a BlockTerms,
    pub labels: &'a [Label; BLOCK_ROWS],
}

impl Segment {
    pub(crate) fn new(
        ledger: &Arc<Ledger>,
        field: DenseField,
        capacity: usize,
        purpose: Purpose,
    ) -> Result<Self> {
        let blocks = capacity.div_ceil(BLOCK_ROWS);
        let bytes = (capacity * field.row_bytes() + blocks * BLOCK_ROWS * row_overhead_bytes(&field)) as u64;
        let lease = ledger.lease(bytes, purpose)?;
        let allocate = || {
            Some(Self {
                field,
                vectors: Pages::zeroed((capacity * field.row_bytes()).div_ceil(4))?,
                codes: Pages::zeroed(blocks * steps(&field))?,
                terms: Pages::zeroed(blocks)?,
                labels: Pages::zeroed(blocks * BLOCK_ROWS)?,
                ordinals: Pages::zeroed(capacity)?,
                centre: Some(Centre::default()),
                narrow: None,
                _lease: lease,
            })
        };
        let refusal = ledger.exhausted(bytes);
        allocate().ok_or(refusal)
    }

    pub(crate) fn write(&mut self, first: usize, vectors: &[u8], tags: &[RowTag]) {
        cast_slice_mut(&mut self.vectors)[first * self.field.row_bytes()..][..vectors.len()]
            .copy_from_slice(vectors);
        for (row, tag) in (first..).zip(tags) {
            (self.labels[row], self.ordinals[row]) = (tag.label, tag.ordinal);
        }
    }

    pub(crate) fn label(&self, row: usize) -> Label {
        self.labels[row]
    }

    #[inline]
    pub(crate) fn tag(&self, row: usize) -> RowTag {
        RowTag { label: self.labels[row], ordinal: self.ordinals[row] }
    }

    pub(crate) fn stored(&self, row: usize) -> &[u8] {
        stored(&self.vectors, &self.field, row)
    }

    #[inline]
    pub(crate) fn ordinal(&self, row: usize) -> u64 {
        self.ordinals[row]
    }

    /// Asks for what rescoring a row reads.
    pub(crate) fn prefetch(&self, row: usize) {
        self.stored(row).iter().step_by(64).for_each(|byte| prefetch(byte));
        prefetch(&self.ordinals[row]);
    }

    /// A row as f32, widened into `spare` if need be.
    pub(crate) fn vector<'a>(&'a self, row: usize, spare: &'a mut Vec<f32>) -> &'a [f32] {
        widen(self.stored(row), &self.field, spare)
    }

    /// The blocks that it has room for.
    pub(super) fn blocks(&self) -> usize {
        self.terms.len()
    }

    /// `None` past the segment's capacity.
    #[inline]
    pub(crate) fn block(&self, block: usize) -> Option<Block<'_>> {
        let (terms, steps) = (self.terms.get(block)?, steps(&self.field));
        let labels = &self.labels.as_chunks().0[block];
        Some(Block { codes: &self.codes[block * steps..][..steps], terms, labels })
    }

    /// Encodes `rows`, which must start at the first if `centre` is new to the segment.
    pub(crate) fn encode(&mut self, rows: Range<usize>, centre: &Centre, kernel: Kernel, threads: &Threads) {
        self.centre = Some(centre.clone());
        let encoder = Encoder::new(&self.field, centre);
        self.encode_with(rows, |_| &encoder, kernel, threads);
    }

    /// Returns the radius of each span.
    pub(crate) fn encode_centred(
        &mut self,
        centroids: &Centroids,
        spans: &[Span],
        kernel: Kernel,
        threads: &Threads,
    ) -> Vec<f32> {
        (self.centre, self.narrow) = (None, None);
        let encoders: Vec<_> =
            spans.iter().map(|span| Encoder::around(self.field.metric, centroids.row(span.cell))).collect();
        let end = spans.last().map_or(0, |span| span.end as usize);
        self.encode_with(
            0..end,
            |row| &encoders[spans.partition_point(|span| span.end as usize <= row)],
            kernel,
            threads,
        );
        let distance = |row: u32| {
            let (terms, lane) = (&self.terms[row as usize / BLOCK_ROWS], row as usize % BLOCK_ROWS);
            (terms.code_norm[lane] + terms.error_norm[lane]).next_up()
        };
        spans.iter().map(|span| (span.first..span.end).map(distance).fold(0.0, f32::max)).collect()
    }

    fn encode_with<'e>(
        &mut self,
        rows: Range<usize>,
        encoder_of: impl Fn(usize) -> &'e Encoder + Sync,
        kernel: Kernel,
        threads: &Threads,
    ) {
        let steps = steps(&self.field);
        let (field, vectors) = (&self.field, &*self.vectors);
        let blocks = self.codes.chunks_mut(steps).zip(self.terms.iter_mut()).zip((0..).step_by(BLOCK_ROWS));
        let blocks = blocks.take(rows.end.div_ceil(BLOCK_ROWS)).skip(rows.start / BLOCK_ROWS);
        threads.map(
            blocks,
            rows.len() * field.dimension as usize * CODING_WORK,
            |((codes, terms), first)| {
                let (mut spare, mut centred, mut code) = (Vec::new(), Vec::new(), vec![0; steps]);
                for row in rows.start.max(first)..rows.end.min(first + BLOCK_ROWS) {
                    let vector = widen(stored(vectors, field, row), field, &mut spare);
                    let own = kernel.vectorised(
                        #[inline(always)]
                        || encoder_of(row).encode_row(vector, &mut centred, cast_slice_mut(&mut code)),
                    );
                    terms.set(row % BLOCK_ROWS, own);
                    kernel.store(&code, codes, row % BLOCK_ROWS);
                }
            },
        );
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
