//! What maps draw on: host memory, cards and threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use truenear_core::limits::MAP_POINTS_MAX;
use truenear_map::{Gpu, Problem};
use truenear_table::{Device, DeviceChoice, Reservation};

use crate::jobs::Job;
use crate::{EngineError, Result};

const WAIT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct MapResources {
    /// In all the maps that are at work.
    points: AtomicUsize,
    /// By the device whose card it is. Each stays open for the next map.
    gpus: Mutex<Vec<(DeviceChoice, Arc<Gpu>)>>,
}

/// One map's host memory, given back when dropped.
pub struct MemoryShare<'a> {
    total: &'a AtomicUsize,
    points: usize,
    _memory: Option<Reservation>,
}

impl MapResources {
    /// Waits until all the maps at work, with this one, hold no more points than one may. The memory of the
    /// device `cpu` is the host's, so there it is also taken from the budget.
    pub fn admit(&self, job: &Job, device: &Device, points: usize) -> Result<MemoryShare<'_>> {
        let add = |total: usize| Some(total + points).filter(|&total| total <= MAP_POINTS_MAX);
        while self.points.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            job.check()?;
            std::thread::sleep(WAIT);
        }
        let mut share = MemoryShare { total: &self.points, points, _memory: None };
        if device.info().id == DeviceChoice::Cpu {
            share._memory = Some(device.reserve(points as u64 * Problem::HOST_BYTES_A_POINT)?);
        }
        Ok(share)
    }

    /// The device's own card, if wgpu can drive it. One that has failed is opened afresh. Blocks.
    pub fn gpu(&self, device: &Device) -> Option<Arc<Gpu>> {
        let id = Some(device.info().id).filter(|&id| id != DeviceChoice::Cpu)?;
        let mut gpus = self.gpus.lock();
        gpus.retain(|(_, gpu)| gpu.health().is_ok());
        if let Some((_, gpu)) = gpus.iter().find(|(of, _)| *of == id) {
            return Some(gpu.clone());
        }
        let opened = Gpu::beside(device.info());
        let gpu = Arc::new(
            opened.inspect_err(|error| tracing::info!(%error, "maps are laid out on the CPU")).ok()?,
        );
        gpus.push((id, gpu.clone()));
        Some(gpu)
    }
}

impl Drop for MemoryShare<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.points, Ordering::Relaxed);
    }
}

/// A pool for one map, so that no request queues behind its work.
pub fn threads() -> Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().thread_name(|index| format!("map {index}"));
    let built = pool.start_handler(|_| lower_priority()).build();
    built.map_err(|_| EngineError::Internal("the map's threads did not start"))
}

/// Only on Linux does each thread have a priority of its own.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    {
        /// A third of the weight of other threads: they come first, and a busy server still ends its maps.
        const NICENESS: i32 = 5;
        // SAFETY: the call takes no pointer. If it fails, the priority stays as it was.
        unsafe { libc::nice(NICENESS) };
    }
}
