//! The segments in device memory, and how far each one's codes are current.

use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use truenear_device::{Axes, Backend, Centre, HostRows, NarrowCodes, Result, Rows, TILE_ROWS};

use crate::queue::{Coding, RowSet, Segment, SegmentId};

pub(super) struct Resident<B: Backend> {
    pub segment: B::Segment,
    /// The vectors of a split segment. Dropped after `segment`, which waits for the work that reads them.
    pub host: Option<Rc<HostRows>>,
    pub row_bytes: usize,
    /// Rows whose vectors have arrived.
    pub filled: u32,
    pub coding: Coding,
    /// Rows that are coded. If that is plainly, it is relative to centre number `centre_version`.
    encoded: u32,
    centre_version: u64,
    capacity: u32,
    /// Rows that have narrow codes on `axes`, and the memory that the segment has for those.
    projected: u32,
    axes: Weak<Axes>,
    narrow_bytes: u64,
}

pub(super) fn narrow_codes<B: Backend>(backend: &mut B) -> &mut dyn NarrowCodes<B> {
    backend.narrow_codes().expect("a table has axes only on a back end that keeps narrow codes")
}

impl<B: Backend> Resident<B> {
    pub fn new(segment: B::Segment, host: Option<Rc<HostRows>>, row_bytes: usize, capacity: u32) -> Self {
        Self {
            segment,
            host,
            row_bytes,
            filled: 0,
            coding: Coding::Plain,
            encoded: 0,
            centre_version: 0,
            capacity,
            projected: 0,
            axes: Weak::new(),
            narrow_bytes: 0,
        }
    }

    /// Codes the rows that are new, or all of them if the centre is.
    pub fn encode(&mut self, backend: &mut B, centre: &Centre) -> Result<()> {
        match &self.coding {
            Coding::Plain => self.encode_plainly(backend, centre),
            Coding::Centred(sealed) if self.encoded == 0 && self.filled == sealed.rows() => {
                let able = backend.centred_codes().expect("only a back end that can is asked");
                let partition = sealed.partition.as_ref().expect("centred rows have cells");
                let radii = able.encode_centred(&mut self.segment, &partition.centroids, &sealed.spans)?;
                sealed.radii.get_or_init(|| radii);
                self.encoded = self.filled;
                Ok(())
            }
            Coding::Centred(_) | Coding::Staging => Ok(()),
        }
    }

    fn encode_plainly(&mut self, backend: &mut B, centre: &Centre) -> Result<()> {
        if self.centre_version != centre.version {
            (self.centre_version, self.encoded, self.projected) = (centre.version, 0, 0);
        }
        if self.encoded < self.filled {
            backend.encode(&mut self.segment, self.encoded..self.filled, centre)?;
            self.encoded = self.filled;
        }
        Ok(())
    }

    /// The coded rows that have no narrow code on these axes.
    pub fn unprojected(&self, axes: &Arc<Axes>) -> Range<u32> {
        (if self.axes.as_ptr() == Arc::as_ptr(axes) { self.projected } else { 0 })..self.encoded
    }

    fn narrow_bytes_for(&self, axes: &Axes) -> u64 {
        u64::from(self.capacity.next_multiple_of(TILE_ROWS)) * axes.row_bytes() as u64
    }

    /// The memory that projecting on these axes would add.
    pub fn narrow_growth(&self, axes: &Axes) -> u64 {
        self.narrow_bytes_for(axes).saturating_sub(self.narrow_bytes)
    }

    /// Gives every coded row a narrow code on these axes. If that fails, no row has one.
    pub fn project(&mut self, backend: &mut B, axes: &Arc<Axes>) -> Result<()> {
        let rows = self.unprojected(axes);
        if !rows.is_empty() {
            narrow_codes(backend)
                .project(&mut self.segment, rows, axes)
                .inspect_err(|_| self.free_narrow(backend))?;
            (self.projected, self.axes, self.narrow_bytes) =
                (self.encoded, Arc::downgrade(axes), self.narrow_bytes_for(axes));
        }
        Ok(())
    }

    fn free_narrow(&mut self, backend: &mut B) {
        narrow_codes(backend).free_narrow(&mut self.segment);
        (self.projected, self.narrow_bytes) = (0, 0);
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
        self.encode_on(backend, view, &centre).map(|()| centre)
    }

    /// The same for a centre that its table has had since the last job.
    pub fn encode_on(&mut self, backend: &mut B, view: &RowSet, centre: &Centre) -> Result<()> {
        if !B::MIXES_CENTRES {
            view.segments.iter().try_for_each(|it| self.get(it.memory.id).encode(backend, centre))?;
        }
        Ok(())
    }

    /// Brings one segment's codes up to `centre`, unless it is gone or has a later one.
    pub fn recode(&mut self, backend: &mut B, id: SegmentId, centre: &Centre) -> Result<()> {
        let behind = self.0.get_mut(&id).filter(|resident| resident.centre_version < centre.version);
        behind.map_or(Ok(()), |resident| resident.encode(backend, centre))
    }

    pub fn narrow_bytes(&self) -> u64 {
        self.0.values().map(|resident| resident.narrow_bytes).sum()
    }

    /// Frees the narrow codes whose axes are chosen.
    pub fn free_narrow(&mut self, backend: &mut B, is_chosen: impl Fn(&Weak<Axes>) -> bool) {
        let chosen = self.0.values_mut().filter(|it| it.narrow_bytes > 0 && is_chosen(&it.axes));
        chosen.for_each(|resident| resident.free_narrow(backend));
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
