//! What every handler shares.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::Semaphore;
use truenear_core::limits::SNAPSHOTS_MAX;
use truenear_engine::Engine;
use truenear_engine::table::{Device, Rejected};

use crate::{Activity, Result};

/// A cheap handle on the engine, and on the little that the front ends add to it.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    engine: Engine,
    rejected: OnceLock<Vec<Rejected>>,
    snapshots: Arc<Semaphore>,
    draining: AtomicBool,
}

impl Api {
    /// The engine may still be starting.
    pub fn new(engine: Engine) -> Self {
        let snapshots = Arc::new(Semaphore::new(SNAPSHOTS_MAX));
        Self(Arc::new(Shared {
            engine,
            rejected: OnceLock::new(),
            snapshots,
            draining: AtomicBool::new(false),
        }))
    }

    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Records the devices that were passed over at start. Only the first call counts.
    pub fn set_rejected(&self, rejected: Vec<Rejected>) {
        self.0.rejected.get_or_init(|| rejected);
    }

    /// Tells health checks that the server is stopping. Requests are still answered.
    pub fn begin_drain(&self) {
        self.0.draining.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.0.draining.load(Ordering::Relaxed)
    }

    pub(crate) fn snapshot_permits(&self) -> Arc<Semaphore> {
        self.0.snapshots.clone()
    }

    pub(crate) fn devices(&self) -> Result<DeviceReport> {
        let devices: Vec<_> = self.engine().devices().iter().map(UsableDevice::from).collect();
        if devices.is_empty() {
            self.engine().ready()?;
        }
        let rejected = self.0.rejected.get().into_iter().flatten().map(RejectedDevice::from).collect();
        Ok(DeviceReport { devices, rejected })
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct DeviceReport {
    pub devices: Vec<UsableDevice>,
    pub rejected: Vec<RejectedDevice>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct UsableDevice {
    pub id: String,
    pub name: String,
    /// In bytes.
    pub memory_used: u64,
    /// In bytes.
    pub memory_budget: u64,
    /// In bytes.
    pub memory_total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_bus_id: Option<String>,
    /// The instructions and kernels in use.
    pub features: Vec<String>,
    pub activity: Activity,
    /// Why it no longer works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<String>,
}

impl From<&Device> for UsableDevice {
    fn from(device: &Device) -> Self {
        let (info, memory) = (device.info(), device.memory());
        Self {
            id: info.id.to_string(),
            name: info.name.clone(),
            memory_used: memory.used_bytes,
            memory_budget: memory.budget_bytes,
            memory_total: info.memory_total_bytes,
            pci_bus_id: info.pci_bus_id.clone(),
            features: info.features.clone(),
            activity: device.into(),
            lost: device.health().err().map(|loss| loss.to_string()),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RejectedDevice {
    pub id: String,
    pub reason: String,
}

impl From<&Rejected> for RejectedDevice {
    fn from(Rejected { id, reason }: &Rejected) -> Self {
        Self { id: id.to_string(), reason: reason.clone() }
    }
}
