//! The back end for NVIDIA cards, which needs only their driver, and for AMD cards, which needs ROCm.

mod api;
mod buffer;
mod card;
mod copy;
mod driver;
mod hip;
mod ipc;
mod ivf;
mod kernels;
mod lane;
mod masks;
mod mirrors;
mod params;
mod parcel;
mod pin;
pub(crate) mod plan;
pub(crate) mod program;
mod replay;
mod rescans;
mod scanner;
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
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::cast_slice;
use truenear_core::{DenseField, Label};

pub(crate) use self::api::Vendor;
use self::buffer::{DeviceBuffer, Heap, StagingRing};
use self::card::Card;
pub(crate) use self::driver::card_count;
use self::driver::{Context, Launch, Stream};
use self::ivf::Ivf;
use self::kernels::Kernels;
use self::lane::{Completion, Lane};
use self::mirrors::Mirrors;
use self::plan::{Plan, Scratch};
use self::rescans::Rescans;
use self::segment::Segment;
use self::session::OpenSessions;
use self::sketches::Sketches;
use self::slabs::SlabScanner;
use self::staging::Vectors;
use self::tiers::Tiers;
use crate::backend::{
    Backend, Batch, Cached, Load, Outcome, POOLED_BYTES_MAX, Rows, TILE_ROWS, UPLOAD_BYTES_MAX,
};
use crate::error::{DeviceError, Result};
use crate::host::{DeviceMemory, Host};
use crate::ivf::Chore;
use crate::memory::{Ledger, Purpose};
use crate::session::{Sessions, Share};
use crate::table::Centre;
use crate::tiers::{HostRows, Splitting};
use crate::{Bags, DeviceChoice, DeviceConfig, DeviceInfo, Hit, Tuning};

const BUDGET_BYTES_MIN: u64 = 32 << 20;

pub(crate) struct Gpu {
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
        let (budget_bytes, free_bytes) =
            (config.memory_bytes.unwrap_or(host.default_budget_bytes(memory)), memory.free_bytes);
        if !(BUDGET_BYTES_MIN..=free_bytes).contains(&budget_bytes) {
            let reason = format!(
                "a memory budget of {budget_bytes} bytes is outside the range from {BUDGET_BYTES_MIN} to the {free_bytes} free"
            );
            return Err(DeviceError::Unusable { device: context.id, reason });
        }
        let info = DeviceInfo {
            id: context.id,
            name: context.name()?,
            pci_bus_id: context.pci_bus_id(),
            memory_total_bytes: total_bytes,
            memory_backing: memory.backing,
            bandwidth_bytes_per_s: card.bandwidth_bytes_per_s,
            features: kernels.features.iter().cloned().chain(kernels.scan_names()).collect(),
        };
        let workspace_bytes = (budget_bytes / 8).clamp(12 << 20, 256 << 20) as usize;
        let ledger = Ledger::new(context.id, budget_bytes, (workspace_bytes + workspace_bytes / 8) as u64);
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

    /// The size of each of a search lane's two inlets. Those of both lanes add an eighth to the workspace.
    fn inlet_bytes(&self) -> usize {
        self.workspace_bytes / 32
    }

    /// HIP counts a grid's threads in 32 bits, and a scan has one for each row and tile of queries.
    fn has_threads_for(&self, load: &Load) -> bool {
        let query_tiles = load.queries.div_ceil(self.kernels.scanner_of(load).query_tile as usize);
        let threads = u64::from(load.tiles) * u64::from(TILE_ROWS) * query_tiles as u64;
        matches!(self.info.id, DeviceChoice::Cuda(_)) || threads <= u32::MAX.into()
    }

    fn centre(&self, centre: &Centre) -> params::Centre {
        params::Centre { components: self.mirrors.address(&centre.components), norm: centre.norm }
    }
}

impl Backend for Gpu {
    type Segment = Segment;
    type Lane = Lane;
    type Vectors = Vectors;
    type Event = Completion;

    const ASYNCHRONOUS: bool = true;

    fn info(&self) -> DeviceInfo {
        self.info.clone()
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

    fn search_lane(&mut self) -> Result<Lane> {
        Lane::new(&self.heap, [self.inlet_bytes(); 2], self.inlet_bytes(), POOLED_BYTES_MAX)
    }

    fn write_lane(&mut self) -> Result<Lane> {
        Lane::new(&self.heap, [UPLOAD_BYTES_MAX, 0], 0, 0)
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
        lane: &mut Lane,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        labels: &[Label],
    ) -> Result<Completion> {
        let (host, split) = (&mut lane.vectors.host, vectors.len());
        if to.host.is_none() {
            host.fill(0, vectors);
            host.send(0..split, &to.buffer, to.vector_start(first), &self.uploads)?;
        }
        host.fill(split, cast_slice(labels));
        host.send(split..split + size_of_val(labels), &to.buffer, to.label_start(first), &self.uploads)?;
        lane.deliver(&self.uploads, false)
    }

    fn repack(
        &mut self,
        lane: &mut Lane,
        to: &mut Segment,
        first: u32,
        from: &Segment,
        rows: &[u32],
    ) -> Result<Completion> {
        lane.vectors.host.fill(0, cast_slice(rows));
        let (shape, count) = ((&to.field).into(), rows.len() as u32);
        let job = params::Repack {
            shape,
            to: to.describe(0),
            from: from.describe(0),
            rows: lane.vectors.host.address(),
            count,
            first,
        };
        // SAFETY: the table names rows that `from` holds and gave `to` room for them, and holds both until the end.
        unsafe { self.uploads.launch(self.kernels.repack, Launch::warps(count), &job) }?;
        lane.deliver(&self.uploads, false)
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

    fn fits(&self, load: &Load) -> bool {
        load.queries * 4 * load.field.dimension as usize <= self.inlet_bytes()
            && load.list_bytes <= self.inlet_bytes() / 2
            && load.hits * size_of::<Hit>() <= POOLED_BYTES_MAX - (load.queries + 1) * size_of::<Outcome>()
            && Scratch::new(load, &Plan::new(load, &self.tuning)).total_bytes
                <= self.workspace_bytes - self.slab_reserve_bytes()
            && self.has_threads_for(load)
            && self.fits_lists(load)
    }

    fn stage(&mut self, lane: &mut Lane, dimension: u32, pieces: &[&[u8]]) -> Result<Vectors> {
        self.stage_queries(lane, dimension, pieces)
    }

    fn sessions(&mut self) -> Option<&mut dyn Sessions> {
        Some(self)
    }

    fn stage_shared(&mut self, lane: &mut Lane, share: &Share, part: Range<usize>) -> Result<Vectors> {
        self.take_queries(lane, share, part)
    }

    fn search(&mut self, lane: &mut Lane, rows: &Rows<Self>, batch: &Batch<Self>) -> Result<Completion> {
        // A failed job's lane is used again at once, so nothing queued may still be reading it.
        match self.queue_search(lane, rows, batch).inspect_err(|_| self.heap.context.drain()) {
            Err(error) if self.slabs.take_if(|slabs| slabs.has_failed()).is_some() => {
                tracing::warn!(%error, "going on without rocBLAS");
                self.search(lane, rows, batch)
            }
            queued => queued,
        }
    }

    fn results<'a>(&self, lane: &'a Lane) -> (&'a [Outcome], &'a [Hit]) {
        let hits_start = lane.output_split.next_multiple_of(size_of::<Hit>());
        let outcomes = cast_slice(lane.output.part(0..lane.output_split));
        if let Some(table) = &lane.table {
            self.rescans.borrow_mut().learn_from(table, outcomes);
        }
        (outcomes, cast_slice(lane.output.part(hits_start..lane.output_end)))
    }

    fn pool(
        &mut self,
        lane: &mut Lane,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Completion> {
        self.queue_pool(lane, rows, bags, part)
    }

    fn keep_lists(&mut self, rows: &Rows<Self>, centre: &Centre, chore: &Chore) -> Result<Vec<u32>> {
        self.do_chore(rows, centre, chore)
    }

    fn pooled<'a>(&self, lane: &'a Lane) -> &'a [f32] {
        cast_slice(lane.output.part(0..lane.output_end))
    }

    fn splitting(&self) -> Option<Splitting> {
        Some(Splitting { segment_bytes: Segment::bytes, pinner: Some(Arc::new(self.heap.context.pinner())) })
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

    fn host(segment: &Segment) -> Option<&Rc<HostRows>> {
        segment.host.as_ref()
    }

    fn take_trace(&self, lane: &Lane) -> Vec<u32> {
        bytemuck::pod_collect_to_vec(lane.trace.part(0..4 * lane.traced.take()))
    }

    fn open_shelf(&mut self, shelf: u16, row_bytes: usize, slots: u32) -> Result<()> {
        self.tiers.open_shelf(&self.heap, shelf, row_bytes, slots)
    }

    fn close_shelf(&mut self, shelf: u16) {
        self.tiers.close_shelf(shelf);
    }

    fn stock(&mut self, lane: &mut Lane, rows: &[Cached<Self>]) -> Result<Completion> {
        self.queue_stock(lane, rows)
    }

    fn point(&mut self, rows: &[Cached<Self>]) -> Result<()> {
        self.queue_pointers(rows)
    }
}
