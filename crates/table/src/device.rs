//! The devices that an engine searches on, as the rest of the program sees them.

use std::ops::Deref;
use std::sync::Arc;

use truenear_core::Predicate;
use truenear_device::{DeviceError, DeviceInfo, MemoryUse, Reservation, Result};

use crate::placement::{MovableField, Placement};
use crate::queue::{Command, Queue};
use crate::stats::{BatchHistograms, DeviceStats, TierStats};

/// A device and its worker thread, which ends when the last handle, table and view are gone.
#[derive(Debug, Clone)]
pub struct Device {
    pub(crate) queue: Arc<Queue>,
    /// For a card that may use host memory.
    pub(crate) placement: Option<Arc<Placement>>,
}

impl Device {
    pub fn info(&self) -> &DeviceInfo {
        &self.queue.backend.info
    }

    /// Whether its tuning seals even small tables in cells.
    pub fn forces_cells(&self) -> bool {
        self.queue.backend.forces_cells()
    }

    /// Whether its searches go by cells. If not, they are always exact.
    pub fn reads_cells(&self) -> bool {
        self.queue.backend.reads_cells
    }

    pub fn memory(&self) -> MemoryUse {
        self.queue.backend.ledger.usage()
    }

    /// Takes a share of the budget for memory that the caller allocates itself. Blocks.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation> {
        let reservation = self.queue.backend.ledger.lend(bytes)?;
        // The worker shrinks the row cache to fit before it answers.
        self.wait_until_freed().map(|()| reservation)
    }

    /// The host memory that it spills into, which other cards may share. `None` if it never spills.
    pub fn host_memory(&self) -> Option<MemoryUse> {
        Some(self.placement.as_ref()?.host.ledger.usage())
    }

    pub fn tiers(&self) -> TierStats {
        let unspilled =
            || TierStats { device_bytes: [self.memory().row_bytes, 0, 0], ..TierStats::default() };
        let stats = self.placement.as_deref().map_or_else(unspilled, Placement::stats);
        TierStats { cache: *self.queue.status.cache.lock(), ..stats }
    }

    /// Moves one segment's vectors between the card and the host, if that would help the fields in use or fill idle
    /// memory. Returns whether it did. Blocks, while searches and writes go on.
    pub fn balance_step(&self) -> Result<bool> {
        self.placement.as_deref().map_or(Ok(false), Placement::move_vectors)
    }

    /// Whether rows must leave the card, because a search has found no room for its filter columns.
    pub fn is_crowded(&self) -> bool {
        self.placement.as_deref().is_some_and(Placement::is_crowded)
    }

    /// Spills vectors to the host until `bytes` more of rows fit, and returns whether they do. Blocks.
    pub fn make_room(&self, bytes: u64) -> Result<bool> {
        let fits = self.queue.backend.ledger.spare_bytes(bytes) >= bytes;
        self.placement.as_ref().map_or(Ok(fits), |placement| placement.make_room(bytes))
    }

    pub fn stats(&self) -> DeviceStats {
        *self.queue.status.stats.lock()
    }

    pub fn histograms(&self) -> &BatchHistograms {
        &self.queue.status.histograms
    }

    /// Whether testing `rows` with this filter would hold the device for long, so that the caller should make a
    /// bitmap of it first.
    pub fn is_too_costly(&self, filter: &Predicate, rows: usize) -> bool {
        self.queue.admission.costs.is_too_costly(filter, rows)
    }

    /// Queries and bags that are waiting or running.
    pub fn queued(&self) -> usize {
        self.queue.admission.queries()
    }

    /// Fails from the moment that the device, or the CPU that scans its overflow, is lost. It never recovers.
    pub fn health(&self) -> Result<()> {
        self.queue.health()?;
        self.placement.as_ref().and_then(|it| it.host.started_cpu()).map_or(Ok(()), |cpu| cpu.health())
    }

    /// Blocks until the memory of every table and view dropped so far is free.
    pub fn wait_until_freed(&self) -> Result<()> {
        self.placement.as_deref().map_or_else(|| self.queue.wait_until_freed(), Placement::wait_until_freed)
    }

    /// Makes the worker panic, as a driver fault or a bug would, for testing what depends on it.
    pub fn inject_fault(&self) {
        self.queue.send(Command::Fault);
    }
}

/// One or more devices, in order of preference. A clone is cheap.
#[derive(Debug, Clone)]
pub struct Devices(Arc<[Device]>);

impl Devices {
    /// `None` if there is no device.
    pub fn new(devices: impl IntoIterator<Item = Device>) -> Option<Self> {
        Some(Self(devices.into_iter().collect())).filter(|devices| !devices.is_empty())
    }

    /// Fails from the moment that any of them is lost.
    pub fn health(&self) -> Result<()> {
        self.iter().try_for_each(Device::health)
    }

    /// Blocks until the memory of every table and view dropped so far is free.
    pub fn wait_until_freed(&self) -> Result<()> {
        self.iter().try_for_each(Device::wait_until_freed)
    }

    /// Makes up to `steps_max` moves between the tiers of each card, and returns whether more may be due. `fields`
    /// lists every field on these devices. `go_on` is asked after each move, and its error ends the work. Blocks.
    pub fn balance<F: MovableField, E: From<DeviceError>>(
        &self,
        steps_max: usize,
        fields: impl Fn() -> Vec<F>,
        go_on: impl Fn() -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut is_unfinished = false;
        for (at, device) in self.iter().enumerate() {
            let Some(placement) = &device.placement else { continue };
            let (mut steps, mut moves_codes) = (0, true);
            while steps < steps_max && placement.step(at, &fields, &mut moves_codes)? {
                go_on()?;
                steps += 1;
            }
            is_unfinished |= steps == steps_max;
        }
        Ok(is_unfinished)
    }
}

impl From<Device> for Devices {
    fn from(device: Device) -> Self {
        Self(Arc::new([device]))
    }
}

impl Deref for Devices {
    type Target = [Device];

    fn deref(&self) -> &[Device] {
        &self.0
    }
}
