//! The handle through which every thread reaches a device's worker.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use truenear_core::DenseField;
use truenear_device::{
    Backend, DeviceChoice, DeviceConfig, DeviceError, DeviceInfo, Ledger, MemoryUse, Reservation, Result,
    SplitSupport, scan_bytes,
};

use crate::pending::{Pending, Reply};
use crate::stats::{BatchHistograms, DeviceStats};
use crate::table::Balance;
use crate::tiers::{CacheStats, HostMemory, TierStats};
use crate::worker::{Admission, Command, Pace, Worker};

/// A device and its worker thread, which ends when the last handle, table and view are gone.
#[derive(Debug, Clone)]
pub struct Device(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    info: DeviceInfo,
    ledger: Arc<Ledger>,
    segment_bytes: u64,
    /// Whether the device works without the host's cores, and there are enough of those to spare one.
    spares_a_core: bool,
    admission: Arc<Admission>,
    status: Arc<Status>,
    split_support: Option<SplitSupport>,
    keeps_lists: bool,
    assigns_lists: bool,
    /// For a card that may use host memory.
    balance: Option<Balance>,
    // Fields drop in order: the worker sees its queue close, and is then joined.
    commands: mpsc::Sender<Command>,
    _worker: Joiner,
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

impl Device {
    /// Opens a device, which must pass a probe. [`DeviceChoice::Auto`] takes the best one that does.
    pub fn open(choice: DeviceChoice, config: &DeviceConfig) -> Result<Self> {
        crate::select(&[choice], config).map(|selection| selection.devices[0].clone())
    }

    /// Starts a worker, which opens its back end on its own thread.
    pub(crate) fn start<B: Backend>(
        id: DeviceChoice,
        config: &DeviceConfig,
        host: Option<&Arc<HostMemory>>,
        open: impl FnOnce(&DeviceConfig) -> Result<B> + Send + 'static,
    ) -> Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let (report, opened) = mpsc::channel();
        let status = Arc::new(Status::default());
        let run = {
            let (config, status) = (config.clone(), status.clone());
            move || match open(&config).and_then(|backend| Worker::new(backend, &config)) {
                Ok(mut worker) => {
                    let backend = worker.backend();
                    let _ = report.send(Ok((
                        backend.info().clone(),
                        backend.ledger().clone(),
                        backend.segment_bytes(&config.tuning),
                        backend.host_vectors().map(|host| host.split_support()),
                        [backend.ivf_lists().is_some(), backend.list_assignment().is_some()],
                    )));
                    worker.run(inbox, &status);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        };
        let unusable = |reason: String| DeviceError::Unusable { device: id, reason };
        let worker = thread::Builder::new().name(format!("device {id}")).spawn(run);
        let worker = worker.map_err(|error| unusable(format!("its thread did not start: {error}")))?;
        let (info, ledger, segment_bytes, split_support, [keeps_lists, assigns_lists]) =
            opened.recv().map_err(|_| unusable("its back end panicked".into()))??;
        let is_card = B::ASYNCHRONOUS && !info.is_software();
        let balance = |(split_support, host): (SplitSupport, &Arc<HostMemory>)| {
            Balance::new(config, ledger.clone(), split_support, host.clone())
        };
        Ok(Self(Arc::new(Handle {
            balance: split_support.clone().zip(host).map(balance),
            split_support,
            keeps_lists,
            assigns_lists,
            spares_a_core: is_card && thread::available_parallelism().is_ok_and(|cores| cores.get() >= 4),
            info,
            ledger,
            segment_bytes,
            admission: Admission::new(id, config, status.clone()),
            status,
            commands,
            _worker: Joiner(Some(worker)),
        })))
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    pub fn memory(&self) -> MemoryUse {
        self.0.ledger.usage()
    }

    /// Takes a share of the budget for memory that the caller allocates itself. Blocks.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation> {
        let reservation = self.0.ledger.lend(bytes)?;
        // The row cache gives way to it.
        self.wait_until_freed().map(|()| reservation)
    }

    /// The host memory that it spills into, which other cards may share. `None` if it never spills.
    pub fn host_memory(&self) -> Option<MemoryUse> {
        Some(self.balance()?.host.ledger.usage())
    }

    pub fn tiers(&self) -> TierStats {
        let unspilled =
            || TierStats { device_bytes: [self.memory().row_bytes, 0, 0], ..TierStats::default() };
        let mut stats = self.balance().map_or_else(unspilled, Balance::stats);
        stats.cache = *self.0.status.cache.lock();
        stats
    }

    /// Moves one segment's vectors between the card and the host, if that would help the fields in use or fill idle
    /// memory. Returns whether it did. Blocks, while searches and writes go on.
    pub fn balance_step(&self) -> Result<bool> {
        self.balance().map_or(Ok(false), |balance| balance.step(self))
    }

    /// Whether rows must leave the card, because a search has found no room for its filter columns.
    pub fn is_crowded(&self) -> bool {
        self.balance().is_some_and(Balance::is_crowded)
    }

    /// Spills vectors to the host until `bytes` more of rows fit, and returns whether they do. Blocks.
    pub fn make_room(&self, bytes: u64) -> Result<bool> {
        self.balance()
            .map_or(Ok(self.0.ledger.spare_bytes(bytes) >= bytes), |balance| balance.make_room(bytes))
    }

    pub fn stats(&self) -> DeviceStats {
        *self.0.status.stats.lock()
    }

    pub fn histograms(&self) -> &BatchHistograms {
        &self.0.status.histograms
    }

    /// Queries and bags that are waiting or running.
    pub fn queued(&self) -> usize {
        self.0.admission.queries()
    }

    /// Fails from the moment the device is lost. It never recovers.
    pub fn health(&self) -> Result<()> {
        self.0.status.loss.get().map_or(Ok(()), |loss| Err(loss.clone()))?;
        self.overflow_device().map_or(Ok(()), |cpu| cpu.health())
    }

    /// Blocks until the memory of every table and view dropped so far is free.
    pub fn wait_until_freed(&self) -> Result<()> {
        self.overflow_device().map_or(Ok(()), |cpu| cpu.wait_until_freed())?;
        self.ask(Command::WaitUntilFreed).wait()
    }

    /// Makes the worker panic, as a driver fault or a bug would, for testing what depends on it.
    pub fn inject_fault(&self) {
        self.send(Command::Fault);
    }

    /// Starts the totals again, so that they leave out the probe.
    pub(crate) fn forget_work(&self) {
        *self.0.status.stats.lock() = DeviceStats::default();
        self.0.status.histograms.latency.clear();
    }

    pub(crate) fn loss(&self) -> DeviceError {
        let stopped = || DeviceError::Lost { device: self.0.info.id, reason: "its worker stopped".into() };
        self.health().err().unwrap_or_else(stopped)
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    pub(crate) fn balance(&self) -> Option<&Balance> {
        self.0.balance.as_ref()
    }

    fn overflow_device(&self) -> Option<Self> {
        self.balance()?.host.started_cpu()
    }

    /// What a segment with room for this many rows takes of the device's budget.
    pub(crate) fn bytes_for(&self, field: &DenseField, capacity: u32, is_split: bool) -> u64 {
        let on_cpu = || u64::from(capacity) * (field.row_bytes() + scan_bytes(field)) as u64;
        self.0.split_support.as_ref().map_or_else(on_cpu, |it| (it.segment_bytes)(field, capacity, is_split))
    }

    pub(crate) fn keeps_lists(&self) -> bool {
        self.0.keeps_lists
    }

    pub(crate) fn assigns_lists(&self) -> bool {
        self.0.assigns_lists
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        self.0.segment_bytes
    }

    /// Whether a client should poll for its answer: see [`Pending::watched`].
    pub(crate) fn is_worth_watching(&self) -> bool {
        self.0.spares_a_core && self.0.admission.requests() <= 1
    }

    pub(crate) fn admission(&self) -> &Arc<Admission> {
        &self.0.admission
    }

    /// A command that a dead worker never gets drops its reply, which reports the loss.
    pub(crate) fn send(&self, command: Command) {
        let _ = self.0.commands.send(command);
    }

    pub(crate) fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Pending<T> {
        let (reply, pending) = Pending::new(self);
        self.send(command(reply));
        pending
    }
}
