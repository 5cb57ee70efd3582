//! What sealing needs: the cell of each row, and codes that are relative to its centroid.

use std::sync::Arc;

use truenear_core::Metric;
use truenear_device::{CellAssignment, Centre, CentredCodes, Centroids, Result, Row, Rows, Span, ordered};

use super::segment::{CODING_WORK, Segment};
use crate::Cpu;
use crate::codes::bound::query_values;
use crate::codes::centroids::{CodedCentroids, GROUP_VECTORS};

impl CellAssignment<Self> for Cpu {
    /// It codes the rows afresh, since segments may have different centres.
    fn assign(
        &mut self,
        rows: &Rows<Self>,
        _: &Centre,
        centroids: &Arc<Centroids>,
        wanted: &[Row],
    ) -> Result<Vec<u32>> {
        self.assigned.trim();
        let coded = self
            .assigned
            .get_or_make(centroids, |centroids| CodedCentroids::new(centroids, Metric::L2, self.kernel));
        let work = wanted.len()
            * (centroids.values().len() / GROUP_VECTORS + rows.field.dimension as usize * CODING_WORK);
        let groups = self.threads.map(wanted.chunks(GROUP_VECTORS), work, |group| {
            self.kernel.vectorised(
                #[inline(always)]
                || nearest(coded, rows, group),
            )
        });
        Ok(groups.concat())
    }
}

#[inline(always)]
fn nearest(centroids: &CodedCentroids, rows: &Rows<Cpu>, group: &[Row]) -> Vec<u32> {
    let (mut spare, mut vectors, mut cells) = (Vec::new(), Vec::new(), Vec::with_capacity(group.len()));
    for &Row(row) in group {
        let (segment, place) = rows.locate(row);
        vectors.push(query_values(rows.field.metric, segment.vector(place, &mut spare)));
    }
    for compared in centroids.compare(&vectors.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
        let mut best = 0;
        for (estimate, cell) in compared.estimates(0.0).into_iter().zip(0u32..) {
            best = best.max(u64::from(ordered(estimate)) << 32 | u64::from(!cell));
        }
        cells.push(!(best as u32));
    }
    cells
}

impl CentredCodes<Self> for Cpu {
    fn encode_centred(
        &mut self,
        segment: &mut Segment,
        centroids: &Arc<Centroids>,
        spans: &[Span],
    ) -> Result<Vec<f32>> {
        Ok(segment.encode_centred(centroids, spans, self.kernel, &self.threads))
    }
}
