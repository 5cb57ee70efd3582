//! A field's rows on the devices: the worker thread, segments, placement and the IVF index.
//!
//! A [`Table`] appends one field's vectors to a [`Device`]. Its [`TableView`]s are immutable, and any
//! thread may search them. A [`MultiDeviceTable`] does the same over several [`Devices`]. This crate knows rows and
//! labels, not ids or payloads.

mod device;
mod ivf;
mod multi_device;
mod placement;
mod queue;
mod search;
mod select;
mod session;
mod stats;
mod table;
mod worker;

pub use device::{Device, Devices};
pub use ivf::{Ivf, sample_vectors, train};
pub use multi_device::{Merging, MultiDeviceTable, MultiDeviceView};
pub use placement::{MovableField, Move, Residency};
pub use queue::{Pending, RowKey, RowSet};
pub use search::{Found, Pooled, Probing, Query, Search, SessionSearch, Source};
pub use select::{Rejected, Selection, probe_all, select};
pub use session::Session;
pub use stats::{BatchHistograms, CacheStats, DeviceStats, Placed, Tier, TierStats, Work};
pub use table::{Table, TableView};
pub use truenear_device::{
    Axes, Backing, Bag, Bags, Centroids, DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Exported, Hit,
    Host, IdMap, Instructions, ListUse, MemoryUse, QueryFault, Reservation, Row, RowTag, ScanKernel,
    SessionError, SessionLayout, SessionShape, Tuning, WgpuTuning,
};
