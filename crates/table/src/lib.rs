//! A field's rows on the devices: the worker thread, segments, placement and cells.
//!
//! A [`Table`] appends one field's vectors to a [`Device`]. Its [`TableView`]s are immutable, and any
//! thread may search them. A [`MultiDeviceTable`] does the same over several [`Devices`]. This crate knows rows and
//! labels, not ids or payloads.

mod cells;
mod device;
mod multi_device;
mod placement;
mod queue;
mod search;
mod select;
mod session;
mod stats;
mod table;
mod worker;

pub use cells::{Calibration, Change, MeasuredRecall, Sealer, Urgency, measure_recall, train};
pub use device::{Device, Devices};
pub use multi_device::{Merging, MultiDeviceTable, MultiDeviceView};
pub use placement::{MovableField, Move, Residency};
pub use queue::{Partition, Pending, RowKey, RowSet};
pub use search::{Found, Pooled, Probing, Query, Search, SessionSearch, Source};
pub use select::{Rejected, Selection, probe_all, select};
pub use session::Session;
pub use stats::{BatchHistograms, CacheStats, DeviceStats, FirstPassWork, Placed, Tier, TierStats, Work};
pub use table::{Run, Table, TableView};
pub use truenear_device::{
    Axes, Backing, Bag, Bags, Centroids, DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Exported,
    ForcedCells, Hit, Host, IdMap, Instructions, MemoryUse, QueryFault, Reservation, Row, RowTag, ScanKernel,
    SessionError, SessionLayout, SessionShape, Tuning, WgpuTuning,
};
