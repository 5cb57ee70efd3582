//! The back end for NVIDIA cards, which needs only their driver, and for AMD cards, which needs ROCm.
//!
//! Each module uses only those after it: `search`, `rows`, `job`, `kernels`, `driver`.

mod driver;
mod job;
mod kernels;
mod rows;
mod search;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::cast_slice;
use hashbrown::HashMap;
use truenear_core::DenseField;
use truenear_device::{
    Backend, Bags, Batch, BatchSize, CellAssignment, Centre, CentredCodes, DeviceConfig, DeviceInfo,
    DeviceMemory, Hit, Host, HostVectors, Ledger, NarrowCodes, Outcome, POOLED_BYTES_MAX, Points, Purpose,
    RangedSearch, Result, RowTag, Rows, SessionId, Sessions, UPLOAD_BYTES_MAX,
};

pub use self::driver::api::Vendor;
use self::driver::buffer::Heap;
use self::driver::card::Card;
pub use self::driver::card_count;
use self::driver::{Context, Launch, Stream};
use self::job::Executor;
use self::job::slot::{Completion, JobSlot};
use self::kernels::{Kernels, params};
use self::rows::cache::RowCache;
use self::rows::centroids::CentroidSets;
use self::rows::pool::queue_pool;
use self::rows::segment::Segment;
use self::search::hits_start;
use self::search::rescans::Rescans;
use self::search::session::OpenSession;
use self::search::strips::StripScanner;

pub struct Gpu {
    info: DeviceInfo,
    /// Dropped before the kernels and the stream that it uses.
    strips: Option<StripScanner>,
    executor: Executor,
    /// Copies a batch's queries while the batch before it runs.
    query_copies: Stream,
    uploads: Stream,
    row_cache: RowCache,
    centroids: CentroidSets,
    sessions: HashMap<SessionId, OpenSession>,
    rescans: RefCell<Rescans>,
}

impl Gpu {
    pub fn open(vendor: Vendor, ordinal: u32, config: &DeviceConfig) -> Result<Self> {
        let context = Context::open(vendor, ordinal)?;
        let card = Card::read(&context)?;
        let kernels = Kernels::load(&context, &card.model, &config.tuning)?;
        let (host, (free_bytes, total_bytes)) = (Host::read(), context.memory()?);
        let memory = host.correct(DeviceMemory { backing: card.backing, total_bytes, free_bytes });
        let budget_bytes = config.memory_bytes.unwrap_or(host.default_budget_bytes(memory));
        let (ledger, workspace_bytes) =
            Ledger::for_card(context.id, budget_bytes, Some(memory.free_bytes), u64::MAX)?;
        let features = kernels.features.iter().cloned().chain(kernels.scan_names()).collect::<Vec<_>>();
        let heap = Heap { context: context.clone(), ledger };
        let executor = Executor::new(heap, kernels, &card, workspace_bytes as usize, &config.tuning)?;
        let strips = StripScanner::start(&executor, &card.model)?;
        Ok(Self {
            info: DeviceInfo {
                id: context.id,
                name: context.name()?,
                pci_bus_id: context.pci_bus_id(),
                memory_total_bytes: total_bytes,
                memory_backing: memory.backing,
                bandwidth_bytes_per_s: card.bandwidth_bytes_per_s,
                features: features.into_iter().chain(strips.as_ref().map(|_| "rocblas".into())).collect(),
            },
            query_copies: Stream::new(&context)?,
            uploads: Stream::new(&context)?,
            row_cache: RowCache::new(&executor.heap, config.row_cache_bytes != Some(0))?,
            centroids: CentroidSets::default(),
            sessions: HashMap::new(),
            rescans: RefCell::default(),
            strips,
            executor,
        })
    }
}

impl Backend for Gpu {
    type Segment = Segment;
    type JobSlot = JobSlot;
    type Event = Completion;

    const ASYNCHRONOUS: bool = true;
    const READS_CELLS: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.executor.heap.ledger
    }

    fn mirrored_bytes(&self) -> u64 {
        self.executor.mirrors.copied_bytes
    }

    fn trim(&mut self) {
        self.centroids.trim();
        self.rescans.get_mut().trim();
        self.executor.trim();
    }

    fn search_slot(&mut self) -> Result<JobSlot> {
        JobSlot::new(
            &self.executor.heap,
            [self.executor.staging_bytes(); 2],
            self.executor.staging_bytes(),
            POOLED_BYTES_MAX,
        )
    }

    fn write_slot(&mut self) -> Result<JobSlot> {
        JobSlot::new(&self.executor.heap, [UPLOAD_BYTES_MAX, 0], 0, 0)
    }

    fn poll(&mut self, event: &Completion) -> Result<Option<Duration>> {
        event.poll()
    }

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose) -> Result<Segment> {
        Segment::new(self, field, capacity, purpose, None)
    }

    fn read(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<RowTag>)> {
        segment.read(rows, (&self.row_cache.transfers, &self.row_cache.transferred))
    }

    fn upload(
        &mut self,
        slot: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        tags: &[RowTag],
    ) -> Result<Completion> {
        to.upload(first, vectors, tags, &mut slot.vectors.host, &self.uploads)?;
        slot.finish(&self.uploads, false)
    }

    fn repack(
        &mut self,
        slot: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        from: &Segment,
        rows: &[u32],
    ) -> Result<Completion> {
        slot.vectors.host.fill(0, cast_slice(rows));
        let (shape, count) = ((&to.field).into(), rows.len() as u32);
        let job = params::Repack {
            shape,
            to: to.describe(0),
            from: from.describe(0),
            rows: slot.vectors.host.address(),
            count,
            first,
        };
        // SAFETY: the table names rows that `from` holds and gave `to` room for them, and holds both until the end.
        unsafe { self.uploads.launch(self.executor.kernels.repack, Launch::warps(count), &job) }?;
        slot.finish(&self.uploads, false)
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        let (shape, centre) = ((&segment.field).into(), self.executor.begin_with_centre(centre)?);
        let job = params::Encode {
            shape,
            segment: segment.describe(rows.end),
            centre,
            first: rows.start,
            unused: [0; 3],
        };
        // SAFETY: these rows have arrived in the segment, and the centre's mirror covers a whole code.
        unsafe {
            self.executor.stream.launch(self.executor.kernels.encode, Launch::warps(rows.len() as u32), &job)
        }
    }

    fn fits(&self, size: &BatchSize) -> bool {
        self.has_room_for(size)
    }

    fn search(&mut self, slot: &mut JobSlot, rows: &Rows<Self>, batch: &Batch) -> Result<Completion> {
        // A failed job's slot is used again at once, so nothing queued may still be reading it.
        match self.queue_search(slot, rows, batch).inspect_err(|_| self.executor.heap.context.drain()) {
            Err(error) if self.strips.take_if(|strips| strips.has_failed()).is_some() => {
                tracing::warn!(%error, "going on without rocBLAS");
                self.search(slot, rows, batch)
            }
            queued => queued,
        }
    }

    fn search_points(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<Completion> {
        self.queue_points(slot, rows, batch, points).inspect_err(|_| self.executor.heap.context.drain())
    }

    fn results<'a>(&self, slot: &'a JobSlot) -> (&'a [Outcome], &'a [Hit]) {
        let outcomes = cast_slice(slot.output.part(0..slot.output_split));
        if let Some(table) = &slot.table {
            self.rescans.borrow_mut().learn_from(table, outcomes);
        }
        (outcomes, cast_slice(slot.output.part(hits_start(outcomes.len())..slot.output_end)))
    }

    fn pool(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Completion> {
        queue_pool(&mut self.executor, slot, rows, bags, part)
    }

    fn pooled<'a>(&self, slot: &'a JobSlot) -> &'a [f32] {
        cast_slice(slot.output.part(0..slot.output_end))
    }

    fn sessions(&mut self) -> Option<&mut dyn Sessions> {
        Some(self)
    }

    fn host_vectors(&mut self) -> Option<&mut dyn HostVectors<Self>> {
        Some(self)
    }

    fn narrow_codes(&mut self) -> Option<&mut dyn NarrowCodes<Self>> {
        Some(self)
    }

    fn centred_codes(&mut self) -> Option<&mut dyn CentredCodes<Self>> {
        Some(self)
    }

    fn ranged_search(&mut self) -> Option<&mut dyn RangedSearch<Self>> {
        Some(self)
    }

    fn cell_assignment(&mut self) -> Option<&mut dyn CellAssignment<Self>> {
        Some(self)
    }
}
