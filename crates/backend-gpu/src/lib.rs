//! The back end for NVIDIA cards, which needs only their driver, and for AMD cards, which needs ROCm.

mod api;
mod buffer;
mod card;
mod copy;
mod driver;
mod hip;
mod ipc;
mod ivf;
mod job_slot;
mod kernels;
mod masks;
mod mirrors;
mod params;
mod parcel;
mod pin;
mod replay;
mod rescans;
mod scanner;
mod scratch;
mod search;
mod segment;
mod session;
mod sketches;
mod slabs;
mod staging;
mod steps;
mod tiers;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::cast_slice;
use truenear_core::{DenseField, Label};
use truenear_device::{
    Backend, Bags, Batch, BatchSize, Centre, DeviceChoice, DeviceConfig, DeviceInfo, DeviceMemory, Hit, Host,
    HostVectors, IvfLists, Ledger, ListAssignment, Outcome, POOLED_BYTES_MAX, Plan, Purpose, Result, Rows,
    Sessions, TILE_ROWS, Tuning, UPLOAD_BYTES_MAX,
};

pub use self::api::Vendor;
use self::buffer::{DeviceBuffer, Heap, StagingRing};
use self::card::Card;
pub use self::driver::card_count;
use self::driver::{Context, Launch, Stream};
use self::ivf::Ivf;
use self::job_slot::{Completion, JobSlot};
use self::kernels::Kernels;
use self::mirrors::Mirrors;
use self::rescans::Rescans;
use self::scratch::Scratch;
use self::segment::Segment;
use self::session::OpenSessions;
use self::sketches::Sketches;
use self::slabs::SlabScanner;
use self::staging::Vectors;
use self::tiers::Tiers;

pub struct Gpu {
    info: DeviceInfo,
    tuning: Tuning,
    multiprocessors: u32,
    heap: Heap,
    /// Dropped before the kernels and the stream that it uses.
    slabs: Option<SlabScanner>,
    kernels: Kernels,
    ivf: Ivf,
    /// Runs every search, so they can share one workspace.
    compute: Stream,
    /// For copies on `compute`.
    ring: StagingRing,
    staging: Stream,
    uploads: Stream,
    tiers: Tiers,
    workspace: DeviceBuffer,
    workspace_bytes: usize,
    mirrors: Mirrors,
    sessions: OpenSessions,
    sketches: Sketches,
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
        let info = DeviceInfo {
            id: context.id,
            name: context.name()?,
            pci_bus_id: context.pci_bus_id(),
            memory_total_bytes: total_bytes,
            memory_backing: memory.backing,
            bandwidth_bytes_per_s: card.bandwidth_bytes_per_s,
            features: kernels.features.iter().cloned().chain(kernels.scan_names()).collect(),
        };
        let workspace_bytes = workspace_bytes as usize;
        let heap = Heap { context: context.clone(), ledger };
        let mut gpu = Self {
            info,
            tuning: config.tuning.clone(),
            multiprocessors: config.tuning.multiprocessors.unwrap_or(card.multiprocessors),
            slabs: None,
            ivf: Ivf::new(&kernels)?,
            kernels,
            compute: Stream::new(&context)?,
            ring: StagingRing::new(&heap)?,
            staging: Stream::new(&context)?,
            uploads: Stream::new(&context)?,
            tiers: Tiers::new(&heap, config.row_cache_bytes != Some(0))?,
            workspace: heap.device(workspace_bytes, Purpose::Search)?,
            workspace_bytes,
            mirrors: Mirrors::default(),
            sessions: OpenSessions::default(),
            sketches: Sketches::default(),
            rescans: RefCell::default(),
            heap,
        };
        gpu.start_rocblas(&card.model)?;
        Ok(gpu)
    }

    /// The size of each of a search job slot's two inlets. Those of both job slots add an eighth to the workspace.
    fn inlet_bytes(&self) -> usize {
        self.workspace_bytes / 32
    }

    /// HIP counts a grid's threads in 32 bits, and a scan has one for each row and tile of queries.
    fn has_threads_for(&self, size: &BatchSize) -> bool {
        let query_tiles = size.queries.div_ceil(self.kernels.scanner_of(size).query_tile as usize);
        let threads = u64::from(size.tiles) * u64::from(TILE_ROWS) * query_tiles as u64;
        matches!(self.info.id, DeviceChoice::Cuda(_)) || threads <= u32::MAX.into()
    }

    fn centre(&self, centre: &Centre) -> params::Centre {
        params::Centre { components: self.mirrors.address(&centre.components), norm: centre.norm }
    }
}

impl Backend for Gpu {
    type Segment = Segment;
    type JobSlot = JobSlot;
    type Event = Completion;

    const ASYNCHRONOUS: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.heap.ledger
    }

    fn mirrored_bytes(&self) -> u64 {
        self.mirrors.copied_bytes
    }

    fn trim(&mut self) {
        self.ivf.trim();
        self.rescans.get_mut().trim();
        self.mirrors.trim();
        self.sketches.make_way(&self.heap, 0);
        if self.workspace.len() > self.workspace_bytes
            && let Ok(usual) = self.heap.device(self.workspace_bytes, Purpose::Search)
        {
            self.workspace = usual;
        }
    }

    fn search_slot(&mut self) -> Result<JobSlot> {
        JobSlot::new(&self.heap, [self.inlet_bytes(); 2], self.inlet_bytes(), POOLED_BYTES_MAX)
    }

    fn write_slot(&mut self) -> Result<JobSlot> {
        JobSlot::new(&self.heap, [UPLOAD_BYTES_MAX, 0], 0, 0)
    }

    fn poll(&mut self, event: &Completion) -> Result<Option<Duration>> {
        event.poll()
    }

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose) -> Result<Segment> {
        self.allocate_segment(field, capacity, purpose, None)
    }

    fn read(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)> {
        self.read_back(segment, rows)
    }

    fn upload(
        &mut self,
        slot: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        labels: &[Label],
    ) -> Result<Completion> {
        let (host, split) = (&mut slot.vectors.host, vectors.len());
        if to.host.is_none() {
            host.fill(0, vectors);
            host.send(0..split, &to.buffer, to.vector_start(first), &self.uploads)?;
        }
        host.fill(split, cast_slice(labels));
        host.send(split..split + size_of_val(labels), &to.buffer, to.label_start(first), &self.uploads)?;
        slot.deliver(&self.uploads, false)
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
        unsafe { self.uploads.launch(self.kernels.repack, Launch::warps(count), &job) }?;
        slot.deliver(&self.uploads, false)
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        segment.sketch.forget_from(rows.start);
        self.mirrors.begin_job();
        self.mirrors.reserve(&self.heap, &centre.components)?;
        self.mirrors.sync(&centre.components, &self.ring, &self.compute)?;
        let (shape, centre) = ((&segment.field).into(), self.centre(centre));
        let job = params::Encode {
            shape,
            segment: segment.describe(rows.end),
            centre,
            first: rows.start,
            unused: [0; 3],
        };
        // SAFETY: these rows have arrived in the segment, and the centre's mirror covers a whole code.
        unsafe { self.compute.launch(self.kernels.encode, Launch::warps(rows.len() as u32), &job) }
    }

    fn fits(&self, size: &BatchSize) -> bool {
        size.queries * 4 * size.field.dimension as usize <= self.inlet_bytes()
            && size.list_bytes <= self.inlet_bytes() / 2
            && size.hits * size_of::<Hit>() <= POOLED_BYTES_MAX - (size.queries + 1) * size_of::<Outcome>()
            && Scratch::new(size, &Plan::new(size, &self.tuning)).total_bytes
                <= self.workspace_bytes - self.slab_reserve_bytes()
            && self.has_threads_for(size)
            && self.fits_lists(size)
    }

    fn search(&mut self, slot: &mut JobSlot, rows: &Rows<Self>, batch: &Batch) -> Result<Completion> {
        let vectors = match &batch.session {
            Some(session) => self.take_queries(slot, session),
            None => self.stage_queries(slot, rows.field.dimension, &batch.vectors),
        }?;
        // A failed job's job slot is used again at once, so nothing queued may still be reading it.
        match self.queue_search(slot, rows, batch, vectors).inspect_err(|_| self.heap.context.drain()) {
            Err(error) if self.slabs.take_if(|slabs| slabs.has_failed()).is_some() => {
                tracing::warn!(%error, "going on without rocBLAS");
                self.search(slot, rows, batch)
            }
            queued => queued,
        }
    }

    fn results<'a>(&self, slot: &'a JobSlot) -> (&'a [Outcome], &'a [Hit]) {
        let hits_start = slot.output_split.next_multiple_of(size_of::<Hit>());
        let outcomes = cast_slice(slot.output.part(0..slot.output_split));
        if let Some(table) = &slot.table {
            self.rescans.borrow_mut().learn_from(table, outcomes);
        }
        (outcomes, cast_slice(slot.output.part(hits_start..slot.output_end)))
    }

    fn pool(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Completion> {
        self.queue_pool(slot, rows, bags, part)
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

    fn ivf_lists(&mut self) -> Option<&mut dyn IvfLists<Self>> {
        Some(self)
    }

    fn list_assignment(&mut self) -> Option<&mut dyn ListAssignment<Self>> {
        Some(self)
    }
}
