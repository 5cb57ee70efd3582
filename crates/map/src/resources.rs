//! What all of a server's maps draw on: host memory and cards.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use truenear_core::limits::MAP_POINTS_MAX;
use truenear_device::{DeviceChoice, DeviceInfo};

use crate::Gpu;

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
}

impl MapResources {
    /// Waits until all the maps at work, with this one, hold no more points than one may. An error from `go_on` ends
    /// the wait.
    pub fn admit<E>(&self, points: usize, go_on: impl Fn() -> Result<(), E>) -> Result<MemoryShare<'_>, E> {
        let add = |total: usize| Some(total + points).filter(|&total| total <= MAP_POINTS_MAX);
        while self.points.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            go_on()?;
            std::thread::sleep(WAIT);
        }
        Ok(MemoryShare { total: &self.points, points })
    }

    /// The device's own card, if wgpu can drive it. One that has failed is opened afresh. Blocks.
    pub fn gpu(&self, device: &DeviceInfo) -> Option<Arc<Gpu>> {
        let id = Some(device.id).filter(|&id| id != DeviceChoice::Cpu)?;
        let mut gpus = self.gpus.lock();
        gpus.retain(|(_, gpu)| gpu.health().is_ok());
        if let Some((_, gpu)) = gpus.iter().find(|(of, _)| *of == id) {
            return Some(gpu.clone());
        }
        let opened = Gpu::beside(device);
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
