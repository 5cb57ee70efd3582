//! What other threads share with a device's worker: its queue of commands, and the segments and rows that they name.

mod admission;
mod allocation;
mod command;
mod cost;
mod lengths;
mod pending;
mod positions;
mod ranges;
mod request;
mod row_set;
mod sealed;
mod segment;
mod tenants;

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use truenear_core::DenseField;
use truenear_device::{
    DeviceConfig, DeviceError, DeviceInfo, ForcedCells, Ledger, RangedLimits, Result, SplitSupport,
    row_overhead_bytes,
};

pub(crate) use self::admission::Ticket;
use self::admission::{Admission, Pace};
pub(crate) use self::allocation::{Allocation, SegmentId};
pub(crate) use self::command::{Command, Create, Fill, OpenSession, SessionCommand, SessionRequest, Write};
pub(crate) use self::cost::{Class, Costs, LIGHT_TESTS_MAX, READ_COST};
pub(crate) use self::lengths::Lengths;
pub use self::pending::Pending;
pub(crate) use self::pending::Reply;
pub(crate) use self::positions::{Permutation, Positions};
pub(crate) use self::ranges::{RowRanges, SearchRanges};
pub(crate) use self::request::{Answer, Job, Request};
pub use self::row_set::RowSet;
pub(crate) use self::row_set::{TableState, TrainedAxes};
pub use self::sealed::Partition;
pub(crate) use self::sealed::{Coding, Sealed};
pub use self::segment::RowKey;
pub(crate) use self::segment::{Segment, find_row};
pub(crate) use self::tenants::{SHARED, Tenants};
use crate::stats::{BatchHistograms, CacheStats, DeviceStats};

/// The sending end of a worker's queue. The worker ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Queue {
    pub backend: BackendFacts,
    pub admission: Arc<Admission>,
    pub status: Arc<Status>,
    /// Whether the device works without the host's cores, and there are enough of those to spare one.
    spares_a_core: bool,
    // Fields drop in order: the worker sees its queue close, and is then joined.
    commands: mpsc::Sender<Command>,
    _worker: Joiner,
}

/// What other threads know of a back end, which only its worker may call.
#[derive(Debug)]
pub(crate) struct BackendFacts {
    pub info: DeviceInfo,
    pub ledger: Arc<Ledger>,
    pub segment_bytes: u64,
    pub is_asynchronous: bool,
    pub split_support: Option<SplitSupport>,
    pub reads_cells: bool,
    pub centres_cells: bool,
    pub assigns_cells: bool,
    /// Absent if it runs no ranged batches.
    pub ranged_limits: Option<RangedLimits>,
    /// Whether searches of different small tables share those. That saves launches, which only a card has.
    pub joins_small_tables: bool,
    pub forced_cells: Option<ForcedCells>,
    /// As in `Tuning`, but off for a back end that keeps no narrow codes.
    pub first_pass: Option<bool>,
}

impl BackendFacts {
    pub fn groups_tenants(&self, field: &DenseField) -> bool {
        self.ranged_limits.is_some() && !field.multi
    }

    pub fn forces_cells(&self) -> bool {
        self.forced_cells.is_some_and(|forced| forced != ForcedCells::Off)
    }
}

/// What the worker publishes.
#[derive(Debug, Default)]
pub(crate) struct Status {
    pub stats: Mutex<DeviceStats>,
    pub histograms: BatchHistograms,
    pub pace: Pace,
    pub cache: Mutex<CacheStats>,
    pub loss: OnceLock<DeviceError>,
}

#[derive(Debug)]
struct Joiner(Option<JoinHandle<()>>);

impl Drop for Joiner {
    fn drop(&mut self) {
        // The worker itself drops the last handle when a cancelled request held it.
        if let Some(worker) = self.0.take().filter(|worker| worker.thread().id() != thread::current().id()) {
            let _ = worker.join();
        }
    }
}

impl Queue {
    pub fn new(
        backend: BackendFacts,
        config: &DeviceConfig,
        status: Arc<Status>,
        commands: mpsc::Sender<Command>,
        worker: JoinHandle<()>,
    ) -> Arc<Self> {
        let is_card = backend.is_asynchronous && !backend.info.is_software();
        Arc::new(Self {
            spares_a_core: is_card && thread::available_parallelism().is_ok_and(|cores| cores.get() >= 4),
            admission: Admission::new(backend.info.id, config, status.clone()),
            backend,
            status,
            commands,
            _worker: Joiner(Some(worker)),
        })
    }

    /// A command that a dead worker never gets drops its reply, which reports the loss.
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub fn ask<T>(self: &Arc<Self>, command: impl FnOnce(Reply<T>) -> Command) -> Pending<T> {
        let (reply, pending) = Pending::new(self);
        self.send(command(reply));
        pending
    }

    pub fn health(&self) -> Result<()> {
        self.status.loss.get().map_or(Ok(()), |loss| Err(loss.clone()))
    }

    /// Blocks until the memory of every segment dropped so far is free.
    pub fn wait_until_freed(self: &Arc<Self>) -> Result<()> {
        self.ask(Command::WaitUntilFreed).wait()
    }

    /// What a segment with room for this many rows takes of the device's budget.
    pub fn segment_bytes(&self, field: &DenseField, capacity: u32, is_split: bool) -> u64 {
        let on_cpu = || u64::from(capacity) * (field.row_bytes() + row_overhead_bytes(field)) as u64;
        self.backend
            .split_support
            .as_ref()
            .map_or_else(on_cpu, |it| (it.segment_bytes)(field, capacity, is_split))
    }

    fn loss(&self) -> DeviceError {
        let stopped =
            || DeviceError::Lost { device: self.backend.info.id, reason: "its worker stopped".into() };
        self.health().err().unwrap_or_else(stopped)
    }

    /// Whether a client should spin until its answer comes: see [`Pending::spinning`].
    fn is_worth_spinning(&self) -> bool {
        self.spares_a_core && self.admission.requests() <= 1
    }
}
