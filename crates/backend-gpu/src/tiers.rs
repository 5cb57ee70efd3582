//! Split segments, whose vectors kernels read across the bus, and the cache's slabs. See `kernels/tiers.cuh`.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use hashbrown::HashMap;
use truenear_core::{DenseField, Label};
use truenear_device::{
    BatchSize, CacheSlot, CachedRow, HostRows, HostVectors, Purpose, Result, Rows, SplitSupport, TILE_ROWS,
    slot_bytes,
};

use super::buffer::{DeviceBuffer, Heap};
use super::driver::{Event, Launch, Stream};
use super::job_slot::{Completion, JobSlot};
use super::{Gpu, Segment, params};

/// Room for the changes to the row cache's pointers that one kernel applies.
const POINTER_BYTES: usize = 64 << 10;
/// Rescored rows that one batch reports.
const TRACED_ROWS_MAX: u32 = 16_384;
/// From this k on, one block would take longer to fetch the best rows than the whole card takes to fetch all.
const WIDE_K_MIN: u32 = 256;

pub(super) struct Tiers {
    /// Copies to and from the host, which should hold up neither searches nor uploads.
    transfers: Stream,
    transferred: Event,
    pointers: DeviceBuffer,
    /// Each with the bytes of one slot.
    slabs: HashMap<u16, (DeviceBuffer, u64)>,
    is_caching: bool,
}

impl Tiers {
    pub fn new(heap: &Heap, is_caching: bool) -> Result<Self> {
        Ok(Self {
            transfers: Stream::new(&heap.context)?,
            transferred: Event::new(&heap.context, false)?,
            pointers: heap.device(POINTER_BYTES, Purpose::Search)?,
            slabs: HashMap::new(),
            is_caching,
        })
    }

    /// Zero for no slot.
    fn address(&self, slot: Option<CacheSlot>) -> u64 {
        slot.map_or(0, |CacheSlot { slab, index }| {
            let (buffer, slot_bytes) = &self.slabs[&slab];
            buffer.address() + u64::from(index) * slot_bytes
        })
    }
}

/// Whether to score every survivor with the whole card, rather than the best of them with a block for each query.
pub(super) fn rescores_widely(rows: &Rows<Gpu>, size: &BatchSize) -> bool {
    size.queries < 24 && (size.k_max >= WIDE_K_MIN || rows.host_bytes == 0)
}

impl Gpu {
    pub(super) fn allocate_segment(
        &mut self,
        field: DenseField,
        capacity: u32,
        purpose: Purpose,
        host: Option<Rc<HostRows>>,
    ) -> Result<Segment> {
        let bytes = Segment::bytes(&field, capacity, host.is_some());
        self.mirrors.begin_job();
        self.heap.ledger.check_growth(bytes, purpose)?;
        self.sketches.make_way(&self.heap, bytes);
        let buffer = self.mirrors.evicting(|| self.heap.device(bytes as usize, purpose))?;
        let padded = capacity.next_multiple_of(TILE_ROWS);
        let segment = Segment { buffer, host, field, padded, sketch: Default::default() };
        if segment.host.is_some() {
            self.run_point(params::Point {
                pointers: 0,
                first: segment.describe(0).cached,
                count: capacity.into(),
            })?;
        }
        Ok(segment)
    }

    pub(super) fn read_back(&self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)> {
        let (mut vectors, mut labels) =
            (vec![0; rows.len() * segment.field.row_bytes()], vec![0; rows.len()]);
        let (buffer, waiting) = (&segment.buffer, (&self.tiers.transfers, &self.tiers.transferred));
        buffer.read(segment.vector_start(rows.start), &mut vectors, waiting)?;
        buffer.read(segment.label_start(rows.start), cast_slice_mut(&mut labels), waiting)?;
        Ok((vectors, labels))
    }

    fn run_point(&self, job: params::Point) -> Result<()> {
        let launch = Launch::new([job.count.div_ceil(256) as u32, 1], 256);
        // SAFETY: every entry is one of a split segment's, whose buffer waits for queued work when dropped.
        unsafe { self.compute.launch(self.kernels.point, launch, &job) }
    }

    /// Between `prepare` and `prove`, sieves the rows of the queries that have too few to need a scan.
    pub(super) fn bound_listed(&self, search: &params::Search) -> Result<()> {
        let blocks = (8 * self.multiprocessors).div_ceil(search.queries).min(search.direct_max.div_ceil(256));
        // SAFETY: the batch's arrays are as for its other kernels, and this is the grid that the kernel describes.
        unsafe {
            self.compute.launch(self.kernels.bound_listed, Launch::new([blocks, search.queries], 256), search)
        }
    }

    /// After `prove`, has the job slot told of some of the rows that were rescored.
    pub(super) fn trace(&self, slot: &mut JobSlot, search: &params::Search) -> Result<()> {
        if !self.tiers.is_caching {
            return Ok(());
        }
        let each = (TRACED_ROWS_MAX / search.queries).clamp(1, 256);
        self.heap.fit_pinned(&mut slot.trace, 4 * TRACED_ROWS_MAX as usize)?;
        let params::Search { tallies, scored, capacity, queries, .. } = *search;
        let job = params::Trace { tallies, scored, rows: slot.trace.address(), capacity, unused: 0 };
        slot.traced.set((queries * each) as usize);
        // SAFETY: `rows` has room for a block's threads for each query, and no query rescored more than `capacity`.
        unsafe { self.compute.launch(self.kernels.trace_rows, Launch::new([queries, 1], each), &job) }
    }
}

impl HostVectors<Self> for Gpu {
    fn split_support(&self) -> SplitSupport {
        SplitSupport { segment_bytes: Segment::bytes, pinner: Some(Arc::new(self.heap.context.pinner())) }
    }

    fn create_split(
        &mut self,
        field: DenseField,
        capacity: u32,
        purpose: Purpose,
        host: Rc<HostRows>,
    ) -> Result<Segment> {
        self.allocate_segment(field, capacity, purpose, Some(host))
    }

    fn take_rescored(&self, slot: &JobSlot) -> Vec<u32> {
        bytemuck::pod_collect_to_vec(slot.trace.part(0..4 * slot.traced.take()))
    }

    fn open_slab(&mut self, slab: u16, row_bytes: usize, slots: u32) -> Result<()> {
        let buffer = self.heap.device(slots as usize * slot_bytes(row_bytes), Purpose::Search)?;
        self.tiers.slabs.insert(slab, (buffer, slot_bytes(row_bytes) as u64));
        Ok(())
    }

    fn close_slab(&mut self, slab: u16) {
        self.tiers.slabs.remove(&slab);
    }

    fn copy_to_cache(&mut self, slot: &mut JobSlot, rows: &[CachedRow<Self>]) -> Result<Completion> {
        let transfer = |row: &CachedRow<Self>| {
            let host = row.segment.host.as_ref()?;
            let (from, to) = (host.address(row.place), self.tiers.address(row.slot));
            Some(params::Transfer { from, to, bytes: host.row_bytes as u64 })
        };
        let (transfers, stream) =
            (rows.iter().filter_map(transfer).collect::<Vec<_>>(), &self.tiers.transfers);
        slot.vectors.host.fill(0, cast_slice(&transfers));
        self.compute.record(&slot.marks.staged)?;
        stream.wait(&slot.marks.staged)?;
        let job = params::Stock { transfers: slot.vectors.host.address(), count: transfers.len() as u64 };
        // SAFETY: each transfer is from a row of pinned memory to a slot of its size, which no job queued from now on
        // reads. Segments and slabs wait for queued work when dropped.
        unsafe { stream.launch(self.kernels.stock, Launch::warps(job.count as u32), &job) }?;
        slot.deliver(stream, false)
    }

    fn point_to_cache(&mut self, rows: &[CachedRow<Self>]) -> Result<()> {
        for rows in rows.chunks(POINTER_BYTES / size_of::<params::Pointer>()) {
            let pointer = |row: &CachedRow<Self>| params::Pointer {
                entry: row.segment.describe(0).cached + 8 * u64::from(row.place),
                address: self.tiers.address(row.slot),
            };
            let (pointers, list) = (rows.iter().map(pointer).collect::<Vec<_>>(), &self.tiers.pointers);
            self.ring.write(list, 0, cast_slice(&pointers), &self.compute)?;
            self.run_point(params::Point { pointers: list.address(), first: 0, count: rows.len() as u64 })?;
        }
        Ok(())
    }
}
