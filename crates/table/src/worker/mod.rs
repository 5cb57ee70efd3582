//! The thread that owns a device.

mod allowance;
mod batch;
mod cache;
mod first_pass;
mod job_slots;
mod memory;
mod reads;
mod residents;
mod schedule;
mod sessions;
mod writes;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use truenear_device::{Backend, DeviceChoice, DeviceConfig, DeviceError, HostRows, Result};

use self::cache::Cache;
use self::reads::Reads;
use self::residents::Residents;
use self::sessions::Waiters;
use self::writes::Writes;
use crate::queue::{BackendFacts, Command, Queue, Reply, Status};

/// Waking a sleeping thread costs a tenth of a GPU search, so the worker polls this long before it sleeps.
const SPIN_TIME: Duration = Duration::from_millis(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the commands taken at once, so that a flood of them cannot hold up the device.
const COMMANDS_PER_TURN: usize = 4096;

/// Starts a worker, which opens its back end on its own thread.
pub(crate) fn start<B: Backend>(
    id: DeviceChoice,
    config: &DeviceConfig,
    open: impl FnOnce(&DeviceConfig) -> Result<B> + Send + 'static,
) -> Result<Arc<Queue>> {
    let ((commands, inbox), (report, opened)) = (mpsc::channel(), mpsc::channel());
    let status = Arc::new(Status::default());
    let run = {
        let (config, status) = (config.clone(), status.clone());
        move || match open(&config).and_then(|backend| Worker::new(backend, &config)) {
            Ok(mut worker) => {
                let _ = report.send(Ok(facts(&mut worker.backend, &config)));
                worker.run(inbox, &status);
            }
            Err(error) => drop(report.send(Err(error))),
        }
    };
    let unusable = |reason: String| DeviceError::Unusable { device: id, reason };
    let worker = thread::Builder::new().name(format!("device {id}")).spawn(run);
    let worker = worker.map_err(|error| unusable(format!("its thread did not start: {error}")))?;
    let backend = opened.recv().map_err(|_| unusable("its back end panicked".into()))??;
    Ok(Queue::new(backend, config, status, commands, worker))
}

fn facts<B: Backend>(backend: &mut B, config: &DeviceConfig) -> BackendFacts {
    BackendFacts {
        info: backend.info().clone(),
        ledger: backend.ledger().clone(),
        segment_bytes: backend.segment_bytes(&config.tuning),
        is_asynchronous: B::ASYNCHRONOUS,
        split_support: backend.host_vectors().map(|host| host.split_support()),
        reads_cells: B::READS_CELLS,
        centres_cells: backend.centred_codes().is_some(),
        assigns_cells: backend.cell_assignment().is_some(),
        ranged_limits: backend.ranged_search().map(|able| able.ranged_limits()),
        joins_small_tables: B::ASYNCHRONOUS && !config.tuning.always_scan,
        forced_cells: config.tuning.cells,
        first_pass: backend.narrow_codes().map_or(Some(false), |_| config.tuning.first_pass),
    }
}

struct Worker<B: Backend> {
    reads: Reads<B>,
    writes: Writes<B>,
    cache: Cache<B>,
    residents: Residents<B>,
    waiters: Waiters,
    /// The host's part of freed segments. Unpinning takes milliseconds, so each turn does one.
    unpinning: Vec<Rc<HostRows>>,
    awaiting_free: Vec<Reply<()>>,
    trimmed_at: Instant,
    backend: B,
}

impl<B: Backend> Worker<B> {
    fn new(mut backend: B, config: &DeviceConfig) -> Result<Self> {
        Ok(Self {
            reads: Reads::new(&mut backend, config.tuning.first_pass == Some(true))?,
            writes: Writes::new(&mut backend)?,
            cache: Cache::new(&mut backend, config.row_cache_bytes)?,
            residents: Residents(HashMap::new()),
            waiters: Waiters::default(),
            unpinning: Vec::new(),
            awaiting_free: Vec::new(),
            trimmed_at: Instant::now(),
            backend,
        })
    }

    /// Serves until every handle is gone or the device is lost. Then every waiting client hears of it,
    /// because its reply is dropped.
    fn run(mut self, inbox: Receiver<Command>, status: &Status) {
        let device = self.backend.info().id;
        let loss = match catch_unwind(AssertUnwindSafe(|| self.serve(&inbox, status))) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(_) => DeviceError::Lost { device, reason: "its worker panicked".into() },
        };
        tracing::error!("{loss}");
        status.loss.get_or_init(|| loss);
        drop(inbox);
        self.waiters = Waiters::default();
        self.awaiting_free.clear();
        self.writes.abandon();
        self.reads.abandon();
        // Freeing memory waits for the device, which may never answer again.
        std::mem::forget(self);
    }

    fn serve(&mut self, inbox: &Receiver<Command>, status: &Status) -> Result<()> {
        let mut busy_at = Instant::now();
        loop {
            let is_idle = self.reads.is_idle() && self.writes.is_idle() && self.cache.is_idle();
            if !is_idle || !self.awaiting_free.is_empty() || !self.unpinning.is_empty() {
                busy_at = Instant::now();
            } else if !B::ASYNCHRONOUS || busy_at.elapsed() > SPIN_TIME {
                match inbox.recv_timeout(self.waiters.pause().unwrap_or(TRIM_INTERVAL)) {
                    Ok(command) => self.accept(command)?,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
            self.take_commands(inbox, status)?;
            self.waiters.poll(&mut self.backend, &mut self.reads.schedule);
            self.turn(status)?;
            std::hint::spin_loop();
        }
    }

    fn take_commands(&mut self, inbox: &Receiver<Command>, status: &Status) -> Result<()> {
        for _ in 0..COMMANDS_PER_TURN {
            match inbox.try_recv() {
                Ok(command) => self.accept(command)?,
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => break,
            }
        }
        let is_freed = self.unpinning.pop().is_none();
        if is_freed && (!self.awaiting_free.is_empty() || self.trimmed_at.elapsed() >= TRIM_INTERVAL) {
            self.fit_cache()?;
            self.cache.report(status);
            self.backend.trim();
            self.trimmed_at = Instant::now();
            self.awaiting_free.drain(..).for_each(|reply| drop(reply.send(Ok(()))));
        }
        Ok(())
    }

    /// Where searching occupies this thread, writes get up to half as long, so that neither starves.
    fn turn(&mut self, status: &Status) -> Result<()> {
        let Self { reads, writes, cache, residents, backend, .. } = self;
        let start = Instant::now();
        reads.launch(backend, residents, cache, status)?;
        let share = start.elapsed() / 2;
        reads.finish(backend, cache, status)?;
        cache.turn(backend, residents, status)?;
        reads.first_passes.turn(backend, residents)?;
        let start = Instant::now();
        while !writes.is_idle() {
            writes.launch(backend, residents)?;
            writes.finish(backend, residents)?;
            if start.elapsed() >= share {
                break;
            }
        }
        Ok(())
    }

    fn accept(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Run(request) => self.reads.schedule.push(request),
            Command::Create(create, reply) => drop(reply.send(self.create(create)?)),
            Command::Read { id, rows, reply } => drop(reply.send(survivable(self.read(id, &rows))?)),
            Command::Swap(ids) => self.swap(ids)?,
            Command::Fill(fill) => self.writes.queue.push_back(fill),
            Command::Encode(view) if B::MIXES_CENTRES => {
                let centre = view.table.centre.lock().clone();
                self.writes.recoding.extend(view.segments.iter().map(|it| (it.memory.id, centre.clone())));
            }
            Command::Encode(view) => drop(survivable(self.residents.encode_view(&mut self.backend, &view))?),
            Command::Project(view) => self.reads.first_passes.prepare(&self.backend, &self.residents, &view),
            Command::Session(command) => self.waiters.accept(&mut self.backend, command)?,
            Command::Free(id) => self.free(id)?,
            Command::Assign(view, centroids, wanted, reply) => {
                let Self { residents, backend, .. } = self;
                let cells = residents.encode_view(backend, &view).and_then(|centre| {
                    let able = backend.cell_assignment().expect("only a back end that can is asked");
                    able.assign(&residents.rows(&view), &centre, &centroids, &wanted)
                });
                let _ = reply.send(survivable(cells)?);
            }
            Command::WaitUntilFreed(reply) => self.awaiting_free.push(reply),
            Command::Fault => panic!("injected fault"),
        }
        Ok(())
    }
}

/// Separates the errors that fail one job from those that lose the device.
fn survivable<T>(result: Result<T>) -> Result<Result<T>> {
    use DeviceError::{MemoryFull, Misuse, Session};
    match result {
        Err(error) if !matches!(error, MemoryFull { .. } | Misuse(_) | Session(_)) => Err(error),
        survived => Ok(survived),
    }
}
