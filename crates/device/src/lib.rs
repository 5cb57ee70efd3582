//! The seam between a device's worker and a back end, and the code that all back ends share.
//!
//! A back end implements [`Backend`], and a further trait for each optional ability that it has. This crate knows
//! rows and labels, not ids or payloads.

mod axes;
mod backend;
mod batch;
mod cells;
mod codes;
mod config;
mod error;
mod info;
pub mod linear;
mod memory;
mod multi;
mod session;
mod watchdog;

pub use axes::{
    Axes, FIRST_PASS_K_MAX, FIRST_WIDTH, FirstPass, KeptRows, LEVEL_BYTES, NARROW_BYTES_MAX, PassCosts,
    PassCounts, ROUNDS_MAX, TAIL_BYTES,
};
pub use backend::{
    Backend, CachedRow, CellAssignment, CentredCodes, HostVectors, NarrowCodes, RangedLimits, RangedPart,
    RangedSearch, RangedSize, Rows, Sessions, SplitSupport, UPLOAD_BYTES_MAX,
};
pub use batch::{
    BATCH_QUERIES_MAX, Bag, Bags, Batch, BatchQuery, BatchSize, Hit, Input, Mask, Op, Outcome,
    POOLED_BYTES_MAX, Plan, Program, QueryFault, Row, Sample, Step,
};
pub use cells::{
    CellSearch, Cells, CentroidCache, CentroidScorer, CentroidScores, Centroids, Span, Visits, best_cells,
    seed_rows,
};
pub use codes::{
    Centre, ROUNDING, RowTag, SLACK_MIN, SLACK_SHARE, TILE_ROWS, code_bytes, ordered, row_overhead_bytes,
    scan_bytes, score_bound, unordered,
};
pub use config::{DeviceChoice, DeviceConfig, ForcedCells, Instructions, ScanKernel, Tuning, WgpuTuning};
pub use error::{DeviceError, Result, SessionError, require};
pub use info::{DeviceInfo, pci_address};
pub use memory::{
    Backing, CacheMark, CacheSlot, CacheState, DeviceMemory, Host, HostRows, Lease, Ledger, MemoryUse,
    Mirrors, PAGE_BYTES, Pinned, Pinner, Purpose, Reservation, slot_bytes,
};
pub use multi::{Points, Shortlist, first_round, signed_score_of_sum};
pub use session::{Exported, IdMap, IpcHandle, SessionBatch, SessionId, SessionLayout, SessionShape};
pub use watchdog::{Watchdog, wait_until};
