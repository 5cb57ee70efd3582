//! A segment's memory: codes, terms, labels and write ordinals, and then its vectors. A split segment has its vectors
//! in host memory, and in their place a pointer for each row to its copy in the row cache.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::{cast_slice, cast_slice_mut};
use truenear_core::{DenseField, Label};
use truenear_device::{HostRows, Purpose, Result, RowTag, TILE_ROWS, row_overhead_bytes, scan_bytes};

use crate::Gpu;
use crate::driver::buffer::{DeviceBuffer, PinnedBuffer};
use crate::driver::{Event, Stream};
use crate::kernels::params;

pub struct Segment {
    /// Dropped first, which waits for the work that reads `host`.
    pub(crate) buffer: DeviceBuffer,
    pub(crate) host: Option<Rc<HostRows>>,
    pub(crate) field: DenseField,
    /// Rows that have room for a code.
    pub(crate) padded: u32,
    /// Its narrow codes and their terms, while a first pass uses them.
    pub(crate) narrow: Option<DeviceBuffer>,
}

impl Segment {
    pub(crate) fn bytes(field: &DenseField, capacity: u32, is_split: bool) -> u64 {
        let tail_bytes = if is_split { size_of::<u64>() } else { field.row_bytes() };
        (capacity.next_multiple_of(TILE_ROWS) as usize * row_overhead_bytes(field)
            + capacity as usize * tail_bytes) as u64
    }

    pub(crate) fn new(
        gpu: &mut Gpu,
        field: DenseField,
        capacity: u32,
        purpose: Purpose,
        host: Option<Rc<HostRows>>,
    ) -> Result<Self> {
        let bytes = Self::bytes(&field, capacity, host.is_some()) as usize;
        gpu.executor.mirrors.begin_job();
        gpu.executor.heap.ledger.check_growth(bytes as u64, purpose)?;
        let buffer = gpu.executor.allocate(bytes, purpose)?;
        Ok(Self { buffer, host, field, padded: capacity.next_multiple_of(TILE_ROWS), narrow: None })
    }

    pub(crate) fn describe(&self, rows: u32) -> params::Segment {
        let (base, padded) = (self.buffer.address(), self.padded);
        let tail = base + self.starts(0)[2] as u64;
        let (vectors, cached) = self.host.as_ref().map_or((tail, 0), |host| (host.address(0), tail));
        params::Segment { base, padded, rows, vectors, cached }
    }

    pub(crate) fn describe_narrow(&self, rows: u32) -> params::Segment {
        let base = self.narrow.as_ref().expect("the segment was projected").address();
        params::Segment { base, padded: self.padded, rows, ..Default::default() }
    }

    /// Where in the buffer a row's label, ordinal and vector are.
    fn starts(&self, place: u32) -> [usize; 3] {
        let (padded, place) = (self.padded as usize, place as usize);
        let (ordinals, vectors) =
            (padded * scan_bytes(&self.field), padded * row_overhead_bytes(&self.field));
        let labels = ordinals - padded * size_of::<Label>();
        [
            labels + place * size_of::<Label>(),
            ordinals + place * size_of::<u64>(),
            vectors + place * self.field.row_bytes(),
        ]
    }

    /// Queues copies of rows from `first` on, through `staging`.
    pub(crate) fn upload(
        &self,
        first: u32,
        vectors: &[u8],
        tags: &[RowTag],
        staging: &mut PinnedBuffer,
        stream: &Stream,
    ) -> Result<()> {
        let (labels, ordinals): (Vec<_>, Vec<_>) = tags.iter().map(|tag| (tag.label, tag.ordinal)).unzip();
        let parts =
            [cast_slice(&labels), cast_slice(&ordinals), if self.host.is_none() { vectors } else { &[] }];
        let mut at = 0;
        for (part, start) in
            parts.into_iter().zip(self.starts(first)).rev().filter(|(part, _)| !part.is_empty())
        {
            staging.fill(at, part);
            staging.send(at..at + part.len(), &self.buffer, start, stream)?;
            at += part.len();
        }
        Ok(())
    }

    /// Copies rows of a segment that is not split to the host, and waits for them.
    pub(crate) fn read(
        &self,
        rows: Range<u32>,
        waiting: (&Stream, &Event),
    ) -> Result<(Vec<u8>, Vec<RowTag>)> {
        let (mut labels, mut ordinals) = (vec![0; rows.len()], vec![0; rows.len()]);
        let mut vectors = vec![0; rows.len() * self.field.row_bytes()];
        let parts = [cast_slice_mut(&mut labels), cast_slice_mut(&mut ordinals), &mut vectors[..]];
        parts
            .into_iter()
            .zip(self.starts(rows.start))
            .try_for_each(|(part, start)| self.buffer.read(start, part, waiting))?;
        Ok((
            vectors,
            labels.into_iter().zip(ordinals).map(|(label, ordinal)| RowTag { label, ordinal }).collect(),
        ))
    }
}
