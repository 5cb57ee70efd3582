//! What every handler shares.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use truenear_cluster::Cluster;
use truenear_engine::Engine;
use truenear_engine::table::Rejected;

use crate::{DeviceReport, RejectedDevice, Result, UsableDevice};

/// A cheap handle on the engine, and on the little that the front ends add to it.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    engine: Engine,
    unrestricted: Engine,
    cluster: Option<Cluster>,
    rejected: OnceLock<Vec<Rejected>>,
    snapshot_saved: Arc<AtomicU64>,
    draining: AtomicBool,
}

impl Api {
    /// The engine may still be starting. A lone server has no cluster.
    pub fn new(engine: Engine, cluster: Option<Cluster>) -> Self {
        Self(Arc::new(Shared {
            engine: engine.for_requests(),
            unrestricted: engine,
            cluster,
            rejected: OnceLock::new(),
            snapshot_saved: Arc::default(),
            draining: AtomicBool::new(false),
        }))
    }

    /// It acts for the caller of the current request.
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// For the server's own work, and never for a request.
    pub fn unrestricted_engine(&self) -> &Engine {
        &self.0.unrestricted
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.0.cluster.as_ref()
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

    /// The Unix time at which a snapshot was last sent whole, or 0.
    pub fn snapshot_saved(&self) -> Arc<AtomicU64> {
        self.0.snapshot_saved.clone()
    }

    pub(crate) fn devices(&self) -> Result<DeviceReport> {
        self.engine().check_server_read()?;
        let devices: Vec<_> = self.engine().devices().iter().map(UsableDevice::from).collect();
        if devices.is_empty() {
            self.engine().ready()?;
        }
        let rejected = self.0.rejected.get().into_iter().flatten().map(RejectedDevice::from).collect();
        Ok(DeviceReport { devices, rejected })
    }
}
