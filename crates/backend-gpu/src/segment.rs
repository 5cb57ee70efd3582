//! A segment's memory: codes, terms and labels, and then either its vectors or the cache's pointers to them.

use std::rc::Rc;

use truenear_core::{DenseField, Label};
use truenear_device::{HostRows, TILE_ROWS, scan_bytes};

use super::buffer::DeviceBuffer;
use super::params;
use super::sketches::SketchSlot;

pub struct Segment {
    /// Dropped first, which waits for the work that reads `host`.
    pub(super) buffer: DeviceBuffer,
    pub(super) host: Option<Rc<HostRows>>,
    pub(super) field: DenseField,
    /// Rows that have room for a code.
    pub(super) padded: u32,
    pub(super) sketch: SketchSlot,
}

impl Segment {
    pub(super) fn bytes(field: &DenseField, capacity: u32, is_split: bool) -> u64 {
        let tail_bytes = if is_split { size_of::<u64>() } else { field.row_bytes() };
        (capacity.next_multiple_of(TILE_ROWS) as usize * scan_bytes(field) + capacity as usize * tail_bytes)
            as u64
    }

    pub(super) fn describe(&self, rows: u32) -> params::Segment {
        let (base, padded) = (self.buffer.address(), self.padded);
        let tail = base + self.tail_start() as u64;
        let (vectors, cached) = self.host.as_ref().map_or((tail, 0), |host| (host.address(0), tail));
        params::Segment { base, padded, rows, vectors, cached }
    }

    pub(super) fn label_start(&self, place: u32) -> usize {
        self.tail_start() - size_of::<Label>() * (self.padded - place) as usize
    }

    /// In a whole segment.
    pub(super) fn vector_start(&self, place: u32) -> usize {
        self.tail_start() + place as usize * self.field.row_bytes()
    }

    fn tail_start(&self) -> usize {
        self.padded as usize * scan_bytes(&self.field)
    }
}
