//! The CPU back end: the same sieve, on all cores. Each call finishes its work before it returns.

mod bound;
mod exact;
mod ivf;
mod kernel;
mod leaders;
mod pages;
mod scan;
mod search;
mod segment;
mod threads;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::{DenseField, Label};

pub(crate) use self::exact::{ordered, unordered};
use self::kernel::Kernel;
use self::segment::Segment;
use self::threads::Threads;
use crate::backend::{Backend, Batch, Load, Outcome, Rows, TILE_ROWS, code_bytes};
use crate::error::{DeviceError, Result};
use crate::ivf::{Cabinets, Chore};
use crate::memory::{Ledger, Purpose};
use crate::table::Centre;
use crate::{Backing, Bags, DeviceChoice, DeviceConfig, DeviceInfo, Hit, Host};

const QUERIES_MAX: usize = 256;
const HITS_MAX: usize = 1 << 18;
/// Bounds the time that one batch keeps others waiting, to some tens of milliseconds.
const THREAD_MULTIPLIES_MAX: usize = 1 << 32;
/// Bags that a thread takes at a time.
const TASK_BAGS: usize = 16;
/// Reaching a row at random takes about as long as scanning this many bytes.
const ROW_SEEK_WORK: usize = 1024;

pub(crate) struct Cpu {
    info: DeviceInfo,
    ledger: Arc<Ledger>,
    kernel: Kernel,
    threads: Threads,
    cabinets: Cabinets<ivf::Memory>,
    always_sieve: bool,
}

#[derive(Default)]
pub(crate) struct Lane {
    outcomes: Vec<Outcome>,
    hits: Vec<Hit>,
    pooled: Vec<f32>,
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
        let (ledger, always_sieve) =
            (Ledger::new(DeviceChoice::Cpu, budget_bytes, 0), config.tuning.always_sieve);
        Ok(Self { info, ledger, kernel, threads, cabinets: Cabinets::default(), always_sieve })
    }

    /// Takes its memory from a budget that it shares.
    pub fn drawing_on(self, ledger: Arc<Ledger>) -> Self {
        Self { ledger, ..self }
    }

    fn sum_bags(&self, rows: &Rows<Self>, bags: &Bags, part: Range<usize>) -> Vec<f32> {
        let dimension = rows.field.dimension as usize;
        let mut pooled = vec![0.0; part.len() * dimension];
        let work = bags.span(part.clone()).len() * (rows.field.row_bytes() + ROW_SEEK_WORK);
        let tasks = pooled.chunks_mut(TASK_BAGS * dimension).zip(part.step_by(TASK_BAGS));
        self.threads.map(tasks, work, |(sums, first)| {
            let (mut sum, mut spare) = (vec![0.0; dimension], Vec::new());
            for (out, bag) in sums.chunks_mut(dimension).zip(first..) {
                self.kernel.widely(
                    #[inline(always)]
                    || sum_bag(rows, bags, bag, out, &mut sum, &mut spare),
                );
            }
        });
        pooled
    }
}

fn timed(work: impl FnOnce()) -> Result<Duration> {
    let start = Instant::now();
    work();
    Ok(start.elapsed())
}

impl Backend for Cpu {
    type Segment = Segment;
    type Lane = Lane;
    type Vectors = Vec<f32>;
    type Event = Duration;

    const ASYNCHRONOUS: bool = false;
    const MIXES_CENTRES: bool = true;

    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    fn mirrored_bytes(&self) -> u64 {
        0
    }

    fn trim(&mut self) {
        self.cabinets.trim();
    }

    fn search_lane(&mut self) -> Result<Lane> {
        Ok(Lane::default())
    }

    fn write_lane(&mut self) -> Result<Lane> {
        Ok(Lane::default())
    }

    fn poll(&mut self, event: &Duration) -> Result<Option<Duration>> {
        Ok(Some(*event))
    }

    fn create_segment(&mut self, field: DenseField, capacity: u32, purpose: Purpose) -> Result<Segment> {
        Segment::new(&self.ledger, field, capacity as usize, purpose)
    }

    fn read(&mut self, segment: &Segment, rows: Range<u32>) -> Result<(Vec<u8>, Vec<Label>)> {
        let vectors: Vec<_> = rows.clone().map(|row| segment.stored(row as usize)).collect();
        Ok((vectors.concat(), rows.map(|row| segment.label(row as usize)).collect()))
    }

    fn upload(
        &mut self,
        _: &mut Lane,
        to: &mut Segment,
        first: u32,
        vectors: &[u8],
        labels: &[Label],
    ) -> Result<Duration> {
        to.write(first as usize, vectors, labels);
        Ok(Duration::ZERO)
    }

    fn repack(
        &mut self,
        _: &mut Lane,
        to: &mut Segment,
        first: u32,
        from: &Segment,
        rows: &[u32],
    ) -> Result<Duration> {
        for (at, &row) in (first as usize..).zip(rows) {
            to.write(at, from.stored(row as usize), &[from.label(row as usize)]);
        }
        Ok(Duration::ZERO)
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        segment.encode(rows.start as usize..rows.end as usize, centre, self.kernel, &self.threads);
        Ok(())
    }

    fn fits(&self, load: &Load) -> bool {
        let multiplies = load.queries * (load.tiles * TILE_ROWS) as usize * code_bytes(&load.field);
        load.queries <= QUERIES_MAX
            && load.hits <= HITS_MAX
            && (load.queries <= 16 || multiplies <= THREAD_MULTIPLIES_MAX * self.threads.count())
    }

    fn stage(&mut self, _: &mut Lane, _: u32, pieces: &[&[u8]]) -> Result<Vec<f32>> {
        let mut vectors = Vec::with_capacity(pieces.iter().map(|piece| piece.len() / 4).sum());
        for piece in pieces {
            vectors.extend(piece.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        }
        Ok(vectors)
    }

    fn search(&mut self, lane: &mut Lane, rows: &Rows<Self>, batch: &Batch<Self>) -> Result<Duration> {
        timed(|| {
            let pooled = self.sum_bags(rows, &batch.bags, 0..batch.bags.ends.len());
            (lane.outcomes, lane.hits) = search::run(self, rows, batch, &pooled);
        })
    }

    fn results<'a>(&self, lane: &'a Lane) -> (&'a [Outcome], &'a [Hit]) {
        (&lane.outcomes, &lane.hits)
    }

    fn pool(
        &mut self,
        lane: &mut Lane,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Duration> {
        timed(|| lane.pooled = self.sum_bags(rows, bags, part))
    }

    fn pooled<'a>(&self, lane: &'a Lane) -> &'a [f32] {
        &lane.pooled
    }

    fn keep_lists(&mut self, rows: &Rows<Self>, _: &Centre, chore: &Chore) -> Result<Vec<u32>> {
        self.do_chore(rows, chore)
    }
}

/// Leaves `out` alone if the bag is empty.
#[inline(always)]
fn sum_bag(
    rows: &Rows<Cpu>,
    bags: &Bags,
    bag: usize,
    out: &mut [f32],
    sum: &mut [f64],
    spare: &mut Vec<f32>,
) {
    let members = bags.span(bag..bag + 1);
    if members.is_empty() {
        return;
    }
    // Negative zero is the one value that changes nothing it is added to.
    sum.fill(-0.0);
    for member in members {
        let (segment, row) = rows.locate(bags.rows[member].0);
        let weight = bags.weights.as_ref().map_or(1.0, |weights| f64::from(weights[member]));
        for (sum, &value) in sum.iter_mut().zip(segment.vector(row, spare)) {
            *sum += weight * f64::from(value);
        }
    }
    let divisor = bags.divisors.as_ref().map_or(1.0, |divisors| f64::from(divisors[bag]));
    out.iter_mut().zip(&*sum).for_each(|(out, sum)| *out = (sum / divisor) as f32);
}
