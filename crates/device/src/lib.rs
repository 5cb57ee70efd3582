//! Exact search on one device: the worker thread, the sieve and the back ends.
//!
//! A [`Table`] appends one field's vectors to a [`Device`]. Its [`TableView`]s are immutable, and any
//! thread may search them. A [`Spread`] does the same over several [`Devices`]. This crate knows rows and
//! labels, not ids or payloads.

mod backend;
mod config;
mod cpu;
mod device;
mod devices;
mod error;
mod gpu;
mod host;
mod ivf;
mod memory;
mod mirrors;
mod pending;
mod pool;
mod portable;
mod probe;
mod search;
mod select;
mod session;
mod spread;
mod stats;
mod table;
mod tiers;
mod worker;

pub use config::{DeviceChoice, DeviceConfig, Instructions, ScanKernel, Tuning, WgpuTuning};
pub use device::{Device, DeviceInfo};
pub use devices::Devices;
pub use error::DeviceError;
pub use host::{Backing, Host};
pub use ivf::{Centroids, Ivf, Probing, Reach, sample_vectors, train};
pub use memory::{MemoryUse, Reservation};
pub use pending::Pending;
pub use pool::{Bag, Bags, Pooled};
pub use portable::Compute;
pub use search::{Found, Hit, Query, QueryFault, Search, Source};
pub use select::{Rejected, Selection, select, survey};
pub use session::{Exported, IdMap, Session, SessionError, SessionLayout, SessionSearch, SessionShape};
pub use spread::{Merging, Spread, SpreadView, Tenancy};
pub use stats::{BatchHistograms, DeviceStats, Work};
pub use table::{Row, RowKey, Table, TableView};
pub use tiers::{CacheStats, Placed, Tier, TierStats};
pub use wgpu;
