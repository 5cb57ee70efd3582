//! The segments in device memory, and how far each one's codes are current.

use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;
use truenear_device::{Backend, Centre, HostRows, Result, Rows};

use crate::queue::{RowSet, Segment, SegmentId};

pub(super) struct Resident<B: Backend> {
    pub segment: B::Segment,
    /// The vectors of a split segment. Dropped after `segment`, which waits for the work that reads them.
    pub host: Option<Rc<HostRows>>,
    pub row_bytes: usize,
    /// Rows whose vectors have arrived.
    pub filled: u32,
    /// Rows coded relative to centre number `centre_version`.
    encoded: u32,
    centre_version: u64,
}

impl<B: Backend> Resident<B> {
    pub fn new(segment: B::Segment, host: Option<Rc<HostRows>>, row_bytes: usize) -> Self {
        Self { segment, host, row_bytes, filled: 0, encoded: 0, centre_version: 0 }
    }

    /// Codes the rows that are new, or all of them if the centre is.
    pub fn encode(&mut self, backend: &mut B, centre: &Centre) -> Result<()> {
        if self.centre_version != centre.version {
            (self.centre_version, self.encoded) = (centre.version, 0);
        }
        if self.encoded < self.filled {
            backend.encode(&mut self.segment, self.encoded..self.filled, centre)?;
            self.encoded = self.filled;
        }
        Ok(())
    }
}

/// Whoever names a segment holds its allocation, so a lookup cannot miss.
pub(super) struct Residents<B: Backend>(pub HashMap<SegmentId, Resident<B>>);

impl<B: Backend> Residents<B> {
    pub fn get(&mut self, id: SegmentId) -> &mut Resident<B> {
        self.0.get_mut(&id).expect("a held segment is resident")
    }

    /// Brings a view's codes up to its table's centre, and returns that centre.
    pub fn encode_view(&mut self, backend: &mut B, view: &RowSet) -> Result<Arc<Centre>> {
        let centre = view.table.centre.lock().clone();
        if !B::MIXES_CENTRES {
            view.segments.iter().try_for_each(|it| self.get(it.memory.id).encode(backend, &centre))?;
        }
        Ok(centre)
    }

    /// Brings one segment's codes up to `centre`, unless it is gone or has a later one.
    pub fn recode(&mut self, backend: &mut B, id: SegmentId, centre: &Centre) -> Result<()> {
        let behind = self.0.get_mut(&id).filter(|resident| resident.centre_version < centre.version);
        behind.map_or(Ok(()), |resident| resident.encode(backend, centre))
    }

    pub fn rows(&self, view: &RowSet) -> Rows<'_, B> {
        let mut host_bytes = 0;
        let segments = view.segments.iter().map(|&Segment { ref memory, rows, .. }| {
            let resident = &self.0[&memory.id];
            host_bytes += resident.host.as_ref().map_or(0, |host| u64::from(rows) * host.row_bytes as u64);
            (&resident.segment, rows)
        });
        let segments = segments.collect();
        Rows { field: view.field(), shift: view.table.shift, segments, tiles: view.tiles(), host_bytes }
    }
}
