//! Opens a device, and checks it with a small search whose answer is known.

use std::sync::Arc;

use truenear_backend_cpu::Cpu;
use truenear_backend_gpu::{Gpu, Vendor};
use truenear_backend_wgpu::Wgpu;
use truenear_core::{DenseField, Label, Matrix, Metric, Storage};
use truenear_device::{DeviceChoice, DeviceConfig, DeviceError, Hit, Result};

use crate::device::Device;
use crate::placement::{HostMemory, Placement};
use crate::queue::{Queue, RowKey};
use crate::search::Search;
use crate::stats::DeviceStats;
use crate::table::Table;
use crate::worker;

/// More than any back end would score without a quantised scan.
const ROWS: usize = 1500;
const DIMENSION: usize = 40;
const K: usize = 3;
/// A lone query and a batch take different scan kernels.
const BATCHES: [usize; 2] = [1, 20];
/// The nearest row to the first query, which must not be found.
const DELETED: usize = 0;

fn start(id: DeviceChoice, config: &DeviceConfig) -> Result<Arc<Queue>> {
    match id {
        DeviceChoice::Cuda(at) => worker::start(id, config, move |it| Gpu::open(Vendor::Nvidia, at, it)),
        DeviceChoice::Hip(at) => worker::start(id, config, move |it| Gpu::open(Vendor::Amd, at, it)),
        DeviceChoice::Wgpu(at) => worker::start(id, config, move |it| Wgpu::open(at, it)),
        DeviceChoice::Cpu | DeviceChoice::Auto => worker::start(id, config, Cpu::open),
    }
}

pub(super) fn open(
    id: DeviceChoice,
    config: &DeviceConfig,
    host: Option<&Arc<HostMemory>>,
) -> Result<Device> {
    let queue = start(id, config)?;
    let placement = host.and_then(|host| Placement::new(&queue, host, config)).map(Arc::new);
    let device = Device { queue, placement };
    let failure = match probe(&device) {
        Ok(None) => return Ok(device),
        Ok(Some(mistake)) => mistake,
        Err(error) => error.reason(),
    };
    Err(DeviceError::Unusable { device: id, reason: format!("its probe failed: {failure}") })
}

/// Allocates, transfers, deletes, searches and reads back. Returns what the device got wrong, if anything.
fn probe(device: &Device) -> Result<Option<String>> {
    let values: Vec<f32> = (0..ROWS * DIMENSION).map(component).collect();
    let rows =
        Matrix::from_f32(DIMENSION as u32, values.clone()).ok_or(DeviceError::Misuse("ragged probe"))?;
    let field = DenseField::new(DIMENSION as u32, Metric::Dot, Storage::F32);
    let mut table = Table::new(device, field);
    let first_key = table.append(&rows, &(0..ROWS as Label).collect::<Vec<_>>())?;
    table.remove(RowKey(first_key.0 + DELETED as u64));
    let view = table.view();

    let expected: Vec<_> =
        values.chunks(DIMENSION).take(BATCHES[1]).map(|query| nearest(&values, query)).collect();
    for queries in BATCHES {
        let found = view.search(Search::nearest(rows.slice(0..queries), K as u32))?.wait()?;
        debug_assert_eq!(found.work.direct, 0, "the probe has too few rows for this back end to scan them");
        if let Some((hits, right)) = found.iter().zip(&expected).find(|(hits, right)| *hits != Ok(&right[..]))
        {
            return Ok(Some(format!("a test search gave {hits:?}, not {right:?}")));
        }
    }
    let last = view.row(RowKey(first_key.0 + ROWS as u64 - 1));
    if view.gather(last.into_iter().collect(), None)?.wait()?.values != values[values.len() - DIMENSION..] {
        return Ok(Some("a vector did not read back as it was written".into()));
    }
    drop((table, view));
    // The totals are to count only the work of clients.
    *device.queue.status.stats.lock() = DeviceStats::default();
    device.histograms().latency.clear();
    device.wait_until_freed().map(|()| None)
}

/// A scattered integer from -128 to 127, so that every score is exact in float32.
fn component(at: usize) -> f32 {
    let mixed = (at as u32 + 1).wrapping_mul(0x9e37_79b9);
    f32::from(((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24) as i8)
}

fn nearest(values: &[f32], query: &[f32]) -> Vec<Hit> {
    let hit =
        |(row, label): (&[f32], Label)| Hit { label, score: row.iter().zip(query).map(|(x, q)| x * q).sum() };
    let mut hits: Vec<_> = values.chunks(DIMENSION).zip(0..).map(hit).collect();
    hits.remove(DELETED);
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits[..K].to_vec()
}
