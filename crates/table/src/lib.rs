//! A field's rows on the devices: the worker thread, segments, placement and the IVF index.
//!
//! A [`Table`] appends one field's vectors to a [`Device`]. Its [`TableView`]s are immutable, and any
//! thread may search them. A [`MultiDeviceTable`] does the same over several [`Devices`]. This crate knows rows and
//! labels, not ids or payloads.

mod device;
mod devices;
mod ivf;
mod pending;
mod probe;
mod search;
mod select;
mod session;
mod spread;
mod stats;
mod table;
mod tiers;
mod worker;

pub use device::Device;
pub use devices::Devices;
pub use ivf::{Ivf, Probing, sample_vectors, train};
pub use pending::Pending;
pub use search::{Found, Pooled, Query, Search, Source};
pub use select::{Rejected, Selection, probe_all, select};
pub use session::{Session, SessionSearch};
pub use spread::{Merging, MultiDeviceTable, MultiDeviceView, Residency};
pub use stats::{BatchHistograms, DeviceStats, Work};
pub use table::{RowKey, Table, TableView};
pub use tiers::{CacheStats, Placed, Tier, TierStats};
pub use truenear_device::{
    Backing, Bag, Bags, Centroids, DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Exported, Hit, Host,
    IdMap, Instructions, ListUse, MemoryUse, QueryFault, Reservation, Row, ScanKernel, SessionError,
    SessionLayout, SessionShape, Tuning, WgpuTuning,
};
