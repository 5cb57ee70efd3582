//! The CPU back end: the same sieve, on all cores. Each call finishes its work before it returns.

mod bound;
mod dot;
mod exact;
mod scan;
mod segment;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use truenear_core::{DenseField, Label};

use self::segment::Segment;
use crate::backend::{Backend, Batch, Load, Outcome, Rows, TILE_ROWS, code_bytes};
use crate::error::{DeviceError, Result};
use crate::memory::{Ledger, Purpose};
use crate::table::Centre;
use crate::{Bags, DeviceChoice, DeviceConfig, DeviceInfo, Hit};

const QUERIES_MAX: usize = 256;
const HITS_MAX: usize = 1 << 18;
/// Bounds the time that one batch keeps others waiting.
const MULTIPLIES_MAX: usize = 1 << 36;

pub(crate) struct Cpu {
    info: DeviceInfo,
    ledger: Arc<Ledger>,
    /// Its own, so that searches never queue behind other parallel work.
    threads: rayon::ThreadPool,
}

#[derive(Default)]
pub(crate) struct Lane {
    outcomes: Vec<Outcome>,
    hits: Vec<Hit>,
    pooled: Vec<f32>,
}

impl Cpu {
    pub fn open(config: &DeviceConfig) -> Result<Self> {
        let threads = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("cpu {index}")).build();
        let threads = threads.map_err(|error| DeviceError::Unusable {
            device: DeviceChoice::Cpu,
            reason: error.to_string(),
        })?;
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        let memory_total_bytes =
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        let brand = system.cpus().first().map_or("CPU", |cpu| cpu.brand().trim());
        let info = DeviceInfo {
            id: DeviceChoice::Cpu,
            name: format!("{brand}, {} threads", threads.current_num_threads()),
            pci_bus_id: None,
            memory_total_bytes,
            bandwidth_bytes_per_s: None,
            features: vec![dot::Kernel::best().name().to_owned()],
        };
        let budget_bytes = config.memory_bytes.unwrap_or(memory_total_bytes / 4 * 3);
        Ok(Self { info, ledger: Ledger::new(DeviceChoice::Cpu, budget_bytes, 0), threads })
    }

    fn timed(&self, work: impl FnOnce() + Send) -> Result<Duration> {
        let start = Instant::now();
        self.threads.install(work);
        Ok(start.elapsed())
    }
}

impl Backend for Cpu {
    type Segment = Segment;
    type Lane = Lane;
    type Vectors = Vec<f32>;
    type Event = Duration;

    const ASYNCHRONOUS: bool = false;

    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    fn mirrored_bytes(&self) -> u64 {
        0
    }

    fn trim(&mut self) {}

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
            to.write(at, from.stored(row as usize), &[from.labels[row as usize]]);
        }
        Ok(Duration::ZERO)
    }

    fn encode(&mut self, segment: &mut Segment, rows: Range<u32>, centre: &Centre) -> Result<()> {
        let rows = rows.start as usize..rows.end as usize;
        if rows.len() <= segment::ENCODE_TASK_ROWS {
            segment.encode_here(rows, centre);
        } else {
            self.threads.install(|| segment.encode(rows, centre));
        }
        Ok(())
    }

    fn fits(&self, load: &Load) -> bool {
        let multiplies = load.queries * (load.tiles * TILE_ROWS) as usize * code_bytes(&load.field);
        load.queries <= QUERIES_MAX
            && load.hits <= HITS_MAX
            && (load.queries <= 16 || multiplies <= MULTIPLIES_MAX)
    }

    fn stage(&mut self, _: &mut Lane, _: u32, pieces: &[&[u8]]) -> Result<Vec<f32>> {
        Ok(pieces
            .iter()
            .flat_map(|piece| piece.as_chunks().0)
            .map(|&bytes| f32::from_le_bytes(bytes))
            .collect())
    }

    fn search(&mut self, lane: &mut Lane, rows: &Rows<Self>, batch: &Batch<Self>) -> Result<Duration> {
        self.timed(|| {
            let pooled = pool(rows, &batch.bags, 0..batch.bags.ends.len());
            (lane.outcomes, lane.hits) = scan::search(rows, batch, &pooled);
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
        self.timed(|| lane.pooled = pool(rows, bags, part))
    }

    fn pooled<'a>(&self, lane: &'a Lane) -> &'a [f32] {
        &lane.pooled
    }
}

fn pool(rows: &Rows<Cpu>, bags: &Bags, part: Range<usize>) -> Vec<f32> {
    let dimension = rows.field.dimension as usize;
    let mut pooled = vec![0.0; part.len() * dimension];
    let buffers = || (Vec::new(), vec![0.0; dimension]);
    pooled.par_chunks_mut(dimension).zip(part).with_min_len(16).for_each_init(
        buffers,
        |(spare, sum), (out, bag)| {
            let members = bags.span(bag..bag + 1);
            if members.is_empty() {
                return;
            }
            // Negative zero is the one value that changes nothing it is added to.
            sum.fill(-0.0);
            for member in members {
                let (segment, row) = rows.locate(bags.rows[member].0);
                let weight = bags.weights.as_ref().map_or(1.0, |weights| f64::from(weights[member]));
                sum.iter_mut()
                    .zip(segment.vector(row, spare))
                    .for_each(|(sum, &value)| *sum += weight * f64::from(value));
            }
            let divisor = bags.divisors.as_ref().map_or(1.0, |divisors| f64::from(divisors[bag]));
            out.iter_mut().zip(&*sum).for_each(|(out, sum)| *out = (sum / divisor) as f32);
        },
    );
    pooled
}
