//! A segment's buffer, and the jobs that fill it.

use std::ops::Range;

use truenear_core::{DenseField, Label};
use truenear_device::{Purpose, Result, TILE_ROWS};
use wgpu::BindGroup;

use super::heap::{Heap, Source};
use super::kernels::{Kernel, TEAM_THREADS, THREADS};
use super::params::{self, Frame, Shared};
use super::script::{Command, Script};
use super::tiers::Split;

/// Codes, terms and labels for whole tiles, and then vectors, each padded to whole quads, unless it is split.
pub struct Segment {
    source: Source,
    sink: BindGroup,
    pub(super) frame: Frame,
    pub(super) row_bytes: usize,
    pub(super) split: Option<Split>,
}

impl Segment {
    /// The frame that says where its parts lie, and its size.
    fn lay_out(field: &DenseField, capacity: u32, is_split: bool) -> (Frame, u64) {
        let (frame, padded) = (Frame::from(field), capacity.next_multiple_of(TILE_ROWS));
        let terms_at = padded * frame.chunks;
        let (labels_at, vectors_at) = (terms_at + padded, terms_at + padded + padded / 4);
        let quads = u64::from(vectors_at)
            + if is_split { 0 } else { u64::from(capacity) * u64::from(frame.row_quads) };
        (Frame { terms_at, labels_at, vectors_at, ..frame }, 16 * quads)
    }

    pub(super) fn bytes(field: &DenseField, capacity: u32, is_split: bool) -> u64 {
        Self::lay_out(field, capacity, is_split).1
    }

    pub(super) fn new(
        heap: &Heap,
        field: &DenseField,
        capacity: u32,
        purpose: Purpose,
        split: Option<Split>,
    ) -> Result<Self> {
        let (frame, bytes) = Self::lay_out(field, capacity, split.is_some());
        let source = heap.source(bytes, purpose)?;
        let sink = heap.group(&heap.kernels.sink, [source.block.buffer.as_entire_buffer_binding()])?;
        Ok(Self { source, sink, frame, row_bytes: field.row_bytes(), split })
    }

    /// Runs a kernel on this segment, which holds these rows of a table.
    pub(super) fn read<T: Shared>(
        &self,
        script: &mut Script,
        rows: &Range<u32>,
        kernel: Kernel,
        groups: u32,
        task: &T,
    ) {
        let frame = Frame { first_row: rows.start, rows: rows.len() as u32, ..self.frame };
        script.run_on(kernel, groups, (&frame, task), Some(&self.source.group), None);
    }

    pub(super) fn group(&self) -> &BindGroup {
        &self.source.group
    }

    /// The buffer, and the word of it that holds a row's label.
    pub(super) fn label(&self, place: u32) -> (&wgpu::Buffer, u64) {
        (&self.source.block.buffer, 4 * u64::from(self.frame.labels_at) + u64::from(place))
    }

    /// The buffer, and the word of it at which a row's vector starts.
    pub(super) fn vector(&self, place: u32) -> (&wgpu::Buffer, u64) {
        (&self.source.block.buffer, 4 * u64::from(self.frame.vectors_at + place * self.frame.row_quads))
    }

    pub(super) fn upload(&self, script: &mut Script, first: u32, vectors: &[u8], labels: &[Label]) {
        let (buffer, label_word) = self.label(first);
        script.commands.push(Command::Write {
            to: buffer.clone(),
            offset: 4 * label_word,
            words: labels.to_vec(),
        });
        if self.split.is_some() {
            return;
        }
        let row_words = 4 * self.frame.row_quads as usize;
        let mut words = vec![0u32; labels.len() * row_words];
        for (padded, row) in words.chunks_mut(row_words).zip(vectors.chunks(self.row_bytes)) {
            bytemuck::cast_slice_mut(padded)[..row.len()].copy_from_slice(row);
        }
        script.commands.push(Command::Write { to: buffer.clone(), offset: 4 * self.vector(first).1, words });
    }

    pub(super) fn repack(&self, script: &mut Script, first: u32, from: &Self, rows: &[u32]) {
        let task = params::Repack {
            rows_at: script.put(rows),
            count: rows.len() as u32,
            vectors_at: self.frame.vectors_at + first * self.frame.row_quads,
            labels_at: self.label(first).1 as u32,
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

    pub(super) fn encode(&self, script: &mut Script, rows: Range<u32>, centre_at: u32) {
        let run = |script: &mut Script, rows: Range<u32>, frame: &Frame, source| {
            let task = params::Encode { first: rows.start, end: rows.end, centre_at };
            let groups = (rows.len() as u32).div_ceil(TEAM_THREADS / self.frame.lanes);
            script.run_on(Kernel::Encode, groups, (frame, &task), source, Some(&self.sink));
        };
        let Some(split) = &self.split else { return run(script, rows, &self.frame, None) };
        for piece in split.pieces(&self.frame, rows) {
            let (frame, source) =
                split.stage.fill(script, &self.frame, vec![(split.host.clone(), piece.clone())]);
            // The kernel counts from the segment's first row, and its sums wrap.
            let vectors_at = (piece.start * frame.row_quads).wrapping_neg();
            run(script, piece, &Frame { vectors_at, ..frame }, Some(source));
        }
    }
}
