//! The CPU back end: the same quantised scan, on all cores. Each call finishes its work before it returns.

mod codes;
mod rows;
mod search;
mod threads;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::DenseField;
use truenear_device::{
    BATCH_QUERIES_MAX, Backend, Backing, Bags, Batch, BatchSize, CellAssignment, Centre, CentredCodes,
    CentroidCache, Centroids, DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Hit, Host, Ledger,
    NarrowCodes, Outcome, PassCounts, Points, Purpose, RangedLimits, RangedPart, RangedSearch, RangedSize,
    Result, RowTag, Rows, TILE_ROWS, code_bytes,
};

use self::codes::centroids::CodedCentroids;
use self::codes::kernel::Kernel;
use self::rows::pool::sum_bags;
use self::rows::segment::Segment;
use self::search::{search_batch, search_points};
use self::threads::Threads;

const QUERIES_MAX: usize = 256;
/// Bounds the memory of a batch's plan, in which each query may name each cell.
const CELL_PAIRS_MAX: usize = 1 << 23;
/// The same for the bounds of multivectors, of which each query has one for each point.
const POINT_PAIRS_MAX: usize = 1 << 22;
const HITS_MAX: usize = 1 << 18;
/// Bounds the time that one batch keeps others waiting, to some tens of milliseconds.
const THREAD_MULTIPLIES_MAX: usize = 1 << 32;

pub struct Cpu {
    info: DeviceInfo,
    ledger: Arc<Ledger>,
    kernel: Kernel,
    threads: Threads,
    /// Centroids as queries rank them, and as rows find their nearest.
    ranked: CentroidCache<CodedCentroids>,
    assigned: CentroidCache<CodedCentroids>,
}

#[derive(Default)]
pub struct JobSlot {
    outcomes: Vec<Outcome>,
    hits: Vec<Hit>,
    pooled: Vec<f32>,
    pass_counts: PassCounts,
    kept_rows: u64,
}

impl Cpu {
    pub fn open(config: &DeviceConfig) -> Result<Self> {
        let unusable = |reason: String| DeviceError::Unusable { device: DeviceChoice::Cpu, reason };
        let forced = |wanted| Kernel::new(wanted).ok_or_else(|| unusable(format!("it lacks {wanted}")));
        let kernel = config.tuning.instructions.map_or(Ok(Kernel::best()), forced)?;
        let threads = Threads::new().map_err(|error| unusable(error.to_string()))?;
        let mut system = sysinfo::System::new().map_err(|error| unusable(error.to_string()))?;
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        let host = Host::read();
        let brand = system.cpus().first().map_or("CPU", |cpu| cpu.brand().trim());
        let info = DeviceInfo {
            id: DeviceChoice::Cpu,
            name: format!("{brand}, {} threads", threads.count()),
            pci_bus_id: None,
            memory_total_bytes: host.limit_bytes,
            memory_backing: Backing::Host,
            bandwidth_bytes_per_s: None,
            features: vec![kernel.instructions().to_string()],
        };
        let budget_bytes = config.memory_bytes.unwrap_or(host.devices_bytes());
        let ledger = Ledger::new(DeviceChoice::Cpu, budget_bytes, 0);
        Ok(Self { info, ledger, kernel, threads, ranked: Default::default(), assigned: Default::default() })
    }

    /// Takes its memory from a budget that it shares.
    pub fn drawing_on(self, ledger: Arc<Ledger>) -> Self {
        Self { ledger, ..self }
    }

    fn answer(
        &self,
        rows: &Rows<Self>,
        batch: &Batch,
        ranges: Option<&[&[Range<u32>]]>,
    ) -> (Vec<Outcome>, Vec<Hit>, (PassCounts, u64)) {
        let pooled = sum_bags(self, rows, &batch.bags, 0..batch.bags.ends.len());
        search_batch(self, rows, batch, &batch.values(), &pooled, ranges)
    }
}

fn timed(work: impl FnOnce()) -> Result<Duration> {
    let start = Instant::now();
    work();
    Ok(start.elapsed())
}

impl RangedSearch<Self> for Cpu {
    fn ranged_limits(&self) -> RangedLimits {
        RangedLimits { rows_max: u32::MAX, k_max: u32::MAX }
    }

    fn fits_ranged(&self, size: &RangedSize) -> bool {
        // Codes that are read for one query alone come from memory, which is slower than multiplying them.
        size.queries <= QUERIES_MAX
            && size.hits <= HITS_MAX
            && (size.queries <= 16 || 16 * size.code_bytes <= THREAD_MULTIPLIES_MAX * self.threads.count())
    }

    fn search_ranged(
        &mut self,
        slot: &mut JobSlot,
        parts: &[RangedPart<Self>],
        _: &RangedSize,
    ) -> Result<Duration> {
        *slot = JobSlot::default();
        timed(|| {
            for RangedPart { rows, batch, ranges } in parts {
                let (outcomes, hits, _) = self.answer(rows, batch, Some(ranges));
                slot.outcomes.extend(outcomes);
                slot.hits.extend(hits);
            }
        })
    }
}

impl Backend for Cpu {
    type Segment = Segment;
    type JobSlot = JobSlot;
    type Event = Duration;

    const ASYNCHRONOUS: bool = false;
    const MIXES_CENTRES: bool = true;
    const READS_CELLS: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    fn mirrored_bytes(&self) -> u64 {
        0
    }

    fn trim(&mut self) {
        self.ranked.trim();
        self.assigned.trim();
    }

    fn search_slot(&mut self) -> Result<JobSlot> {
        Ok(JobSlot::default())
    }

    fn write_slot(&mut self) -> Result<JobSlot> {
        Ok(JobSlot::default())
    }

    fn poll(&mut self, event: &Duration) -> Result<Option<Duration>> {
        Ok(Some(*event))
    }

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose) -> Result<Segment> {
        Segment::new(&self.ledger, field, capacity as usize, purpose)
    }

    fn read(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<RowTag>)> {
        let vectors: Vec<_> = rows.clone().map(|row| segment.stored(row as usize)).collect();
        Ok((vectors.concat(), rows.map(|row| segment.tag(row as usize)).collect()))
    }

    fn upload(
        &mut self,
        _: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        tags: &[RowTag],
    ) -> Result<Duration> {
        to.write(first as usize, vectors, tags);
        Ok(Duration::ZERO)
    }

    fn repack(
        &mut self,
        _: &mut JobSlot,
        to: &mut Segment,
        first: u32,
        from: &Segment,
        rows: &[u32],
    ) -> Result<Duration> {
        for (at, &row) in (first as usize..).zip(rows) {
            to.write(at, from.stored(row as usize), &[from.tag(row as usize)]);
        }
        Ok(Duration::ZERO)
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        segment.encode(rows.start as usize..rows.end as usize, centre, self.kernel, &self.threads);
        Ok(())
    }

    fn fits(&self, size: &BatchSize) -> bool {
        let rows = ((size.tiles * TILE_ROWS) as f32 * size.read_share) as usize;
        let multiplies = size.vectors * rows * code_bytes(&size.field);
        // Queries that probe read different cells, so it takes more of them to share their codes.
        let queries_max = if size.is_probing { BATCH_QUERIES_MAX } else { QUERIES_MAX };
        size.queries <= queries_max
            && size.queries * size.cells as usize <= CELL_PAIRS_MAX
            && size.queries * size.points as usize <= POINT_PAIRS_MAX
            && size.hits <= HITS_MAX
            && (size.vectors <= 16 || multiplies <= THREAD_MULTIPLIES_MAX * self.threads.count())
    }

    fn search(&mut self, slot: &mut JobSlot, rows: &Rows<Self>, batch: &Batch) -> Result<Duration> {
        timed(|| {
            if let Some(search) = &batch.cells {
                let code = |centroids: &Centroids| {
                    CodedCentroids::new(centroids, centroids.ranking_metric(), self.kernel)
                };
                self.ranked.get_or_make(&search.cells.centroids, code);
            }
            (slot.outcomes, slot.hits, (slot.pass_counts, slot.kept_rows)) = self.answer(rows, batch, None);
        })
    }

    fn search_points(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        points: &Points,
    ) -> Result<Duration> {
        timed(|| (slot.outcomes, slot.hits) = search_points(self, rows, (batch, points), &batch.values()))
    }

    fn results<'a>(&self, slot: &'a JobSlot) -> (&'a [Outcome], &'a [Hit]) {
        (&slot.outcomes, &slot.hits)
    }

    fn pool(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Duration> {
        timed(|| slot.pooled = sum_bags(self, rows, bags, part))
    }

    fn pooled<'a>(&self, slot: &'a JobSlot) -> &'a [f32] {
        &slot.pooled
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
