//! The memory of a device: its budget, its copies of the host's columns, and the vectors that it keeps on the host.

mod host;
mod host_rows;
mod ledger;
mod mirrors;

pub use self::host::{Backing, DeviceMemory, Host};
pub use self::host_rows::{CacheMark, CacheSlot, CacheState, HostRows, Pinned, Pinner, slot_bytes};
pub use self::ledger::{Lease, Ledger, MemoryUse, Purpose, Reservation};
pub use self::mirrors::{Mirrors, PAGE_BYTES};
