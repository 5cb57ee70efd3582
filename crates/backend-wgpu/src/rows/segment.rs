//! A segment's buffer, and the jobs that fill it.

use std::ops::Range;

use truenear_core::DenseField;
use truenear_device::{Purpose, Result, RowTag, TILE_ROWS};
use wgpu::BindGroup;

use super::narrow::Narrow;
use super::tiers::Split;
use crate::job::heap::{Heap, Source};
use crate::job::script::{Script, ordinal_words};
use crate::kernels::params::{Frame, Shared};
use crate::kernels::{Kernel, TEAM_THREADS, THREADS, params};

/// Codes, terms, labels and write ordinals for whole tiles. Unless it is split, its vectors follow, each padded to
/// whole quads.
pub struct Segment {
    source: Source,
    sink: BindGroup,
    pub(crate) frame: Frame,
    pub(crate) row_bytes: usize,
    pub(crate) split: Option<Split>,
    pub(crate) narrow: Option<Narrow>,
}

impl Segment {
    /// The frame that says where its parts lie, and its size.
    fn lay_out(field: &DenseField, capacity: u32, is_split: bool) -> (Frame, u64) {
        let (frame, padded) = (Frame::from(field), capacity.next_multiple_of(TILE_ROWS));
        let terms_at = padded * frame.chunks;
        let labels_at = 4 * (terms_at + padded);
        let (ordinals_at, vectors_at) = (labels_at + padded, (labels_at + 3 * padded) / 4);
        let quads = u64::from(vectors_at)
            + if is_split { 0 } else { u64::from(capacity) * u64::from(frame.row_quads) };
        (Frame { terms_at, labels_at, ordinals_at, vectors_at, ..frame }, 16 * quads)
    }

    pub(crate) fn bytes(field: &DenseField, capacity: u32, is_split: bool) -> u64 {
        Self::lay_out(field, capacity, is_split).1
    }

    pub(crate) fn new(
        heap: &Heap,
        field: &DenseField,
        capacity: u32,
        purpose: Purpose,
        split: Option<Split>,
    ) -> Result<Self> {
        let (frame, bytes) = Self::lay_out(field, capacity, split.is_some());
        let (source, sink) = heap.source_and_sink(bytes, purpose)?;
        Ok(Self { source, sink, frame, row_bytes: field.row_bytes(), split, narrow: None })
    }

    /// Runs a kernel on this segment, which holds these rows of a table. A kernel's sink is the narrow codes.
    pub(crate) fn run_on<T: Shared>(
        &self,
        script: &mut Script,
        rows: &Range<u32>,
        kernel: Kernel,
        groups: u32,
        task: &T,
    ) {
        let frame = Frame { first_row: rows.start, rows: rows.len() as u32, ..self.frame };
        let narrow = self.narrow.as_ref().filter(|_| kernel.has_sink()).map(|narrow| &narrow.group);
        script.run_on(kernel, groups, (&frame, task), Some(&self.source.group), narrow);
    }

    pub(crate) fn group(&self) -> &BindGroup {
        &self.source.group
    }

    pub(crate) fn buffer(&self) -> &wgpu::Buffer {
        &self.source.block.buffer
    }

    /// The words of its buffer at which a row's label, ordinal and vector start.
    pub(crate) fn starts(&self, place: u32) -> [u32; 3] {
        let Frame { labels_at, ordinals_at, vectors_at, row_quads, .. } = self.frame;
        [labels_at + place, ordinals_at + 2 * place, 4 * (vectors_at + place * row_quads)]
    }

    pub(crate) fn upload(&self, script: &mut Script, first: u32, vectors: &[u8], tags: &[RowTag]) {
        let row_words = 4 * self.frame.row_quads as usize;
        let mut words = vec![0u32; if self.split.is_some() { 0 } else { tags.len() * row_words }];
        for (padded, row) in words.chunks_mut(row_words).zip(vectors.chunks(self.row_bytes)) {
            bytemuck::cast_slice_mut(padded)[..row.len()].copy_from_slice(row);
        }
        let parts = [
            tags.iter().map(|tag| tag.label).collect(),
            tags.iter().flat_map(ordinal_words).collect(),
            words,
        ];
        for (words, start) in parts.into_iter().zip(self.starts(first)).filter(|(words, _)| !words.is_empty())
        {
            script.write(self.buffer(), start, words);
        }
    }

    /// Copies rows of a segment that is not split to the host, and waits for them.
    pub(crate) fn read(&self, heap: &mut Heap, rows: Range<u32>) -> Result<(Vec<u8>, Vec<RowTag>)> {
        let (row_words, starts) = (4 * self.frame.row_quads as usize, self.starts(rows.start));
        let part = |at: usize, words: usize| (self.buffer(), starts[at].into(), (words * rows.len()) as u64);
        let words = heap.read(&[part(0, 1), part(1, 2), part(2, row_words)])?;
        let (tags, padded) = words.split_at(3 * rows.len());
        let (labels, ordinals) = tags.split_at(rows.len());
        let tag = |(&label, words): (_, &[u32])| RowTag {
            label,
            ordinal: u64::from(words[1]) << 32 | u64::from(words[0]),
        };
        let vectors: Vec<&[u8]> =
            padded.chunks(row_words).map(|row| &bytemuck::cast_slice(row)[..self.row_bytes]).collect();
        Ok((vectors.concat(), labels.iter().zip(ordinals.chunks(2)).map(tag).collect()))
    }

    pub(crate) fn repack(&self, script: &mut Script, first: u32, from: &Self, rows: &[u32]) {
        let ([labels_at, ordinals_at, vector_word], count) = (self.starts(first), rows.len() as u32);
        let task = params::Repack {
            rows_at: script.put(rows),
            count,
            vectors_at: vector_word / 4,
            labels_at,
            ordinals_at,
        };
        let groups = (task.count * self.frame.row_quads).div_ceil(THREADS);
        script.run_on(
            Kernel::Repack,
            groups,
            (&from.frame, &task),
            Some(&from.source.group),
            Some(&self.sink),
        );
    }

    /// Takes adjacent stretches of rows, each with the place of its centre among the quads.
    pub(crate) fn encode(&self, script: &mut Script, stretches: &[(Range<u32>, u32)]) {
        let run = |script: &mut Script, piece: &Range<u32>, frame: &Frame, source| {
            for (rows, centre_at) in stretches {
                let (first, end) = (rows.start.max(piece.start), rows.end.min(piece.end));
                let groups = end.saturating_sub(first).div_ceil(TEAM_THREADS / self.frame.lanes);
                let task = params::Encode { first, end, centre_at: *centre_at };
                script.run_on(Kernel::Encode, groups, (frame, &task), source, Some(&self.sink));
            }
        };
        let Some(((first, _), (last, _))) = stretches.first().zip(stretches.last()) else { return };
        let rows = first.start..last.end;
        let Some(split) = &self.split else { return run(script, &rows, &self.frame, None) };
        for piece in split.pieces(&self.frame, rows) {
            let (frame, source) =
                split.staging.fill(script, &self.frame, vec![(split.host.clone(), piece.clone())]);
            // The kernel counts from the segment's first row, and its sums wrap.
            let vectors_at = (piece.start * frame.row_quads).wrapping_neg();
            run(script, &piece, &Frame { vectors_at, ..frame }, Some(source));
        }
    }
}
