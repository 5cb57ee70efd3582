//! Jobs in flight, each on a lane of its own.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::DeviceChoice;
use crate::backend::Backend;
use crate::error::{DeviceError, Result};

/// Work that takes this long has hung the device.
const PATIENCE: Duration = Duration::from_secs(120);

thread_local! {
    /// Until when this worker's slow jobs may run. Any other work may be queued behind them.
    static SLOW_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

fn is_overdue(since: Instant, patience: Duration) -> bool {
    since.elapsed() >= patience && SLOW_UNTIL.get().is_none_or(|until| until <= Instant::now())
}

fn hung(device: DeviceChoice, patience: Duration) -> DeviceError {
    DeviceError::Lost { device, reason: format!("it gave no answer for {} s", patience.as_secs()) }
}

/// Holds up the worker until some short work is done.
pub(crate) fn wait_until(device: DeviceChoice, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let since = Instant::now();
    while !is_done()? {
        if is_overdue(since, PATIENCE) {
            return Err(hung(device, PATIENCE));
        }
        std::thread::yield_now();
    }
    Ok(())
}

pub(super) struct Lanes<B: Backend, T> {
    free: Vec<B::Lane>,
    busy: VecDeque<Flight<B, T>>,
}

struct Flight<B: Backend, T> {
    lane: B::Lane,
    event: B::Event,
    since: Instant,
    patience: Duration,
    job: T,
}

impl<B: Backend, T> Lanes<B, T> {
    pub fn new(count: usize, mut open: impl FnMut() -> Result<B::Lane>) -> Result<Self> {
        Ok(Self { free: (0..count).map(|_| open()).collect::<Result<_>>()?, busy: VecDeque::new() })
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// Drops the jobs in flight. Their lanes are leaked, since the device may still write to them.
    pub fn abandon(&mut self) {
        self.busy.drain(..).for_each(|flight| std::mem::forget(flight.lane));
    }

    /// The lane that [`Self::depart`] will take.
    pub fn next_free(&mut self) -> Option<&mut B::Lane> {
        self.free.last_mut()
    }

    pub fn depart(&mut self, event: B::Event, job: T) {
        self.depart_slowly(event, job, Duration::ZERO);
    }

    /// For a job that may rightly take `longer` than any other.
    pub fn depart_slowly(&mut self, event: B::Event, job: T, longer: Duration) {
        if !longer.is_zero() {
            let ahead: Duration = self.busy.iter().map(|flight| flight.patience).sum();
            SLOW_UNTIL.set(SLOW_UNTIL.get().max(Some(Instant::now() + ahead + PATIENCE + longer)));
        }
        let lane = self.free.pop().expect("the job was launched on a free lane");
        self.busy.push_back(Flight { lane, event, since: Instant::now(), patience: PATIENCE + longer, job });
    }

    /// The oldest job, if it is done, with the lane that holds its output and its time on the device.
    pub fn arrive(&mut self, backend: &mut B) -> Result<Option<(T, &B::Lane, Duration)>> {
        let Some(oldest) = self.busy.front() else { return Ok(None) };
        let Some(device_time) = backend.poll(&oldest.event)? else {
            if !is_overdue(oldest.since, oldest.patience) {
                return Ok(None);
            }
            return Err(hung(backend.info().id, oldest.patience));
        };
        let flight = self.busy.pop_front().expect("just seen");
        // The next job has only been waiting for this one.
        self.busy.iter_mut().for_each(|next| next.since = Instant::now());
        Ok(Some((flight.job, self.free.push_mut(flight.lane), device_time)))
    }
}
