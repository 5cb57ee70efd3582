//! Codes that are relative to the centroid of their row's cell.

use std::sync::Arc;

use bytemuck::cast_slice;
use truenear_core::Metric;
use truenear_device::{CentredCodes, Centroids, Result, Span};

use super::segment::Segment;
use crate::Wgpu;
use crate::job::script::Script;
use crate::kernels::params::Frame;

/// More than the float32 roundings of a final score or of a unit row can add up to, as a share of their size.
pub(crate) const ROUNDING: f64 = 1e-5;

/// Puts centres among the quads, each followed by its length, and returns their places.
pub(crate) fn put_centres<'a>(
    script: &mut Script,
    frame: &Frame,
    centres: impl Iterator<Item = &'a [f32]>,
) -> Vec<u32> {
    let (quads, mut values) = (4 * frame.chunks + 1, Vec::new());
    for centre in centres {
        let (start, square) =
            (values.len(), centre.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>());
        values.extend(centre);
        values.resize(start + 16 * frame.chunks as usize, 0.0);
        values.extend([square.sqrt() as f32; 4]);
    }
    (script.put_quads(&values)..).step_by(quads as usize).take(values.len() / 4 / quads as usize).collect()
}

impl CentredCodes<Self> for Wgpu {
    fn encode_centred(
        &mut self,
        segment: &mut Segment,
        centroids: &Arc<Centroids>,
        spans: &[Span],
    ) -> Result<Vec<f32>> {
        segment.narrow = None;
        let write = |_: &mut Self, script: &mut Script| {
            let centres =
                put_centres(script, &segment.frame, spans.iter().map(|span| centroids.row(span.cell)));
            let stretches: Vec<_> = spans.iter().map(|span| span.first..span.end).zip(centres).collect();
            segment.encode(script, &stretches);
            Ok(())
        };
        self.run(write, |heap, workspace, script| workspace.submit(heap, script))?;

        let rows = spans.last().map_or(0, |span| span.end);
        let terms = self.heap.read(&[(
            segment.buffer(),
            4 * u64::from(segment.frame.terms_at),
            4 * u64::from(rows),
        )])?;
        let terms: &[[f32; 4]] = cast_slice(&terms);
        let normalising = if centroids.field.metric == Metric::Cosine { ROUNDING as f32 } else { 0.0 };
        let radius = |span: &Span| {
            let own = terms[span.first as usize..span.end as usize].iter();
            let farthest = own.map(|[.., error_norm, code_norm]| error_norm + code_norm).fold(0.0, f32::max);
            (farthest.next_up() + normalising).next_up()
        };
        Ok(spans.iter().map(radius).collect())
    }
}
