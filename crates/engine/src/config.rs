//! What an engine runs on.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use truenear_store::{FileSystem, RealFs, StoreConfig};
use truenear_table::Devices;

use crate::{Journal, Peers, Quota};

#[derive(Clone)]
pub struct EngineConfig {
    pub data_dir: PathBuf,
    pub fs: Arc<dyn FileSystem>,
    pub store: StoreConfig,
    pub devices: Devices,
    /// Writes waiting or running, over all collections. An empty queue takes a write of any size.
    pub write_queue_bytes_max: usize,
    /// Host memory for filter columns, over all collections.
    pub filter_bytes_max: usize,
    /// Host memory for sparse vectors and their indexes, over all collections.
    pub sparse_bytes_max: usize,
    /// For each collection that has no limits of its own.
    pub quota: Quota,
    /// What is deleted or replaced leaves the data directory within this time.
    pub erase_after: Duration,
    /// An absolute path outside the data directory, where saved snapshots stay until they are deleted.
    pub snapshot_dir: Option<PathBuf>,
    /// If false, collections load one after another and only [`crate::Engine::maintain`] compacts or erases
    /// unasked, so that the same calls always make the same file operations.
    pub background_maintenance: bool,
    /// The log of the cluster that the data directory belongs to, if it belongs to one.
    pub journal: Option<Arc<dyn Journal>>,
    /// That cluster's nodes. Without them a collection has all its vectors here, whatever its shards.
    pub peers: Option<Arc<dyn Peers>>,
}

impl EngineConfig {
    /// Real files, and the default budgets.
    pub fn new(data_dir: impl Into<PathBuf>, devices: impl Into<Devices>) -> Self {
        Self {
            data_dir: data_dir.into(),
            fs: Arc::new(RealFs),
            store: StoreConfig::default(),
            devices: devices.into(),
            write_queue_bytes_max: 1 << 30,
            filter_bytes_max: 1 << 30,
            sparse_bytes_max: 8 << 30,
            quota: Quota::default(),
            erase_after: Duration::from_secs(24 * 60 * 60),
            snapshot_dir: None,
            background_maintenance: true,
            journal: None,
            peers: None,
        }
    }
}
