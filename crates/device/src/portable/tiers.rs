//! Split segments. Kernels here cannot read host memory, so the host stages the vectors that a job needs.

use std::ops::Range;

use bytemuck::cast_slice;
use truenear_core::Label;

use super::lane::Lane;
use super::script::Space;
use super::{Portable, Segment};
use crate::error::Result;

impl Portable {
    pub(super) fn read_back(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)> {
        let (mut lane, row_words) = (Lane::default(), 4 * segment.frame.row_quads as usize);
        let done = self.launch(&mut lane, |_, script| {
            let parts = [
                (segment.label(rows.start), rows.len()),
                (segment.vector(rows.start), rows.len() * row_words),
            ];
            for ((buffer, first), words) in parts {
                let at = script.take_output(words as u64);
                script.copy(buffer, first, (Space::Words, at, 0), words as u64);
            }
            Ok(())
        })?;
        self.heap.context.drain()?;
        done.poll(&self.heap.context)?.ok_or_else(|| self.heap.context.lost("a read did not end"))?;
        let (labels, padded) = lane.output().split_at(rows.len());
        let vectors: Vec<&[u8]> =
            padded.chunks(row_words).map(|row| &cast_slice(row)[..segment.row_bytes]).collect();
        Ok((vectors.concat(), labels.to_vec()))
    }
}
