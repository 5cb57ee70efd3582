//! The row cache, which keeps copies on the card of some vectors of split segments. `kernels/rows/tiers.cuh` has its
//! kernels.

use std::rc::Rc;
use std::sync::Arc;

use bytemuck::cast_slice;
use hashbrown::HashMap;
use truenear_core::DenseField;
use truenear_device::{
    CacheSlot, CachedRow, HostRows, HostVectors, Purpose, Result, SplitSupport, slot_bytes,
};

use super::segment::Segment;
use crate::Gpu;
use crate::driver::buffer::{DeviceBuffer, Heap};
use crate::driver::{Event, Launch, Stream};
use crate::job::Executor;
use crate::job::slot::{Completion, JobSlot};
use crate::kernels::params;

/// Room for the changes to the row cache's pointers that one kernel applies.
const POINTER_BYTES: usize = 64 << 10;
/// Rescored rows that one batch reports.
const REPORTED_ROWS_MAX: u32 = 16_384;

pub(crate) struct RowCache {
    /// Copies to and from the host, which should hold up neither searches nor uploads.
    pub transfers: Stream,
    pub transferred: Event,
    pointers: DeviceBuffer,
    /// Each with the bytes of one slot.
    slabs: HashMap<u16, (DeviceBuffer, u64)>,
    is_caching: bool,
}

impl RowCache {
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

    /// Queues the kernel that reports some of the rows that a search rescored, from which rows are chosen for the cache.
    pub fn report_rescored(
        &self,
        executor: &Executor,
        slot: &mut JobSlot,
        search: &params::Search,
    ) -> Result<()> {
        if !self.is_caching {
            return Ok(());
        }
        let each = (REPORTED_ROWS_MAX / search.queries).clamp(1, 256);
        executor.heap.fit_pinned(&mut slot.rescored, 4 * REPORTED_ROWS_MAX as usize)?;
        let params::Search { states, scored, capacity, queries, .. } = *search;
        let job =
            params::RescoredReport { states, scored, rows: slot.rescored.address(), capacity, unused: 0 };
        slot.rescored_count.set((queries * each) as usize);
        // SAFETY: `rows` has room for a block's threads for each query, and no query rescored more than `capacity`.
        unsafe {
            executor.stream.launch(executor.kernels.report_rescored, Launch::new([queries, 1], each), &job)
        }
    }
}

fn set_pointers(executor: &Executor, job: params::CachePointers) -> Result<()> {
    let launch = Launch::new([job.count.div_ceil(256) as u32, 1], 256);
    // SAFETY: every entry is one of a split segment's, whose buffer waits for queued work when dropped.
    unsafe { executor.stream.launch(executor.kernels.set_cache_pointers, launch, &job) }
}

impl HostVectors<Self> for Gpu {
    fn split_support(&self) -> SplitSupport {
        SplitSupport {
            segment_bytes: Segment::bytes,
            pinner: Some(Arc::new(self.executor.heap.context.pinner())),
        }
    }

    fn create_split(
        &mut self,
        field: DenseField,
        capacity: u32,
        purpose: Purpose,
        host: Rc<HostRows>,
    ) -> Result<Segment> {
        let segment = Segment::new(self, field, capacity, purpose, Some(host))?;
        let clear =
            params::CachePointers { pointers: 0, first: segment.describe(0).cached, count: capacity.into() };
        set_pointers(&self.executor, clear).map(|()| segment)
    }

    fn take_rescored(&self, slot: &JobSlot) -> Vec<u32> {
        bytemuck::pod_collect_to_vec(slot.rescored.part(0..4 * slot.rescored_count.take()))
    }

    fn open_slab(&mut self, slab: u16, row_bytes: usize, slots: u32) -> Result<()> {
        let buffer = self.executor.heap.device(slots as usize * slot_bytes(row_bytes), Purpose::Search)?;
        self.row_cache.slabs.insert(slab, (buffer, slot_bytes(row_bytes) as u64));
        Ok(())
    }

    fn close_slab(&mut self, slab: u16) {
        self.row_cache.slabs.remove(&slab);
    }

    fn copy_to_cache(&mut self, slot: &mut JobSlot, rows: &[CachedRow<Self>]) -> Result<Completion> {
        let transfer = |row: &CachedRow<Self>| {
            let host = row.segment.host.as_ref()?;
            let (from, to) = (host.address(row.place), self.row_cache.address(row.slot));
            Some(params::Transfer { from, to, bytes: host.row_bytes as u64 })
        };
        let (transfers, stream) =
            (rows.iter().filter_map(transfer).collect::<Vec<_>>(), &self.row_cache.transfers);
        slot.vectors.host.fill(0, cast_slice(&transfers));
        self.executor.stream.record(&slot.events.staged)?;
        stream.wait(&slot.events.staged)?;
        let job = params::CacheCopy { transfers: slot.vectors.host.address(), count: transfers.len() as u64 };
        // SAFETY: each transfer is from a row of pinned memory to a slot of its size, which no job queued from now on
        // reads. Segments and slabs wait for queued work when dropped.
        unsafe { stream.launch(self.executor.kernels.copy_to_cache, Launch::warps(job.count as u32), &job) }?;
        slot.finish(stream, false)
    }

    fn point_to_cache(&mut self, rows: &[CachedRow<Self>]) -> Result<()> {
        for rows in rows.chunks(POINTER_BYTES / size_of::<params::Pointer>()) {
            let pointer = |row: &CachedRow<Self>| params::Pointer {
                entry: row.segment.describe(0).cached + 8 * u64::from(row.place),
                address: self.row_cache.address(row.slot),
            };
            let (pointers, list) = (rows.iter().map(pointer).collect::<Vec<_>>(), &self.row_cache.pointers);
            self.executor.write(list, cast_slice(&pointers))?;
            set_pointers(
                &self.executor,
                params::CachePointers { pointers: list.address(), first: 0, count: rows.len() as u64 },
            )?;
        }
        Ok(())
    }
}
