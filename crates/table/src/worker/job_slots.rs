//! Jobs in flight, each in a job slot of its own.

use std::collections::VecDeque;
use std::time::Duration;

use truenear_device::{Backend, Result, Watchdog};

pub(super) struct JobSlots<B: Backend, T> {
    free: Vec<B::JobSlot>,
    busy: VecDeque<RunningJob<B, T>>,
}

struct RunningJob<B: Backend, T> {
    slot: B::JobSlot,
    event: B::Event,
    watchdog: Watchdog,
    job: T,
}

impl<B: Backend, T> JobSlots<B, T> {
    pub fn new(count: usize, mut open: impl FnMut() -> Result<B::JobSlot>) -> Result<Self> {
        Ok(Self { free: (0..count).map(|_| open()).collect::<Result<_>>()?, busy: VecDeque::new() })
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// Drops the jobs in flight. Their job slots are leaked, since the device may still write to them.
    pub fn abandon(&mut self) {
        self.busy.drain(..).for_each(|running| std::mem::forget(running.slot));
    }

    /// The job slot that [`Self::start`] will take.
    pub fn next_free(&mut self) -> Option<&mut B::JobSlot> {
        self.free.last_mut()
    }

    /// Records a job that was launched in the next free slot, and that may rightly take `longer` than any other.
    pub fn start(&mut self, event: B::Event, job: T, longer: Duration) {
        let watchdog = Watchdog::start(longer, self.busy.iter().map(|running| &running.watchdog));
        let slot = self.free.pop().expect("the job was launched in a free slot");
        self.busy.push_back(RunningJob { slot, event, watchdog, job });
    }

    /// The oldest job, if it is done, with the job slot that holds its output and its time on the device.
    pub fn take_finished(&mut self, backend: &mut B) -> Result<Option<(T, &B::JobSlot, Duration)>> {
        let Some(oldest) = self.busy.front() else { return Ok(None) };
        let Some(device_time) = backend.poll(&oldest.event)? else {
            return oldest.watchdog.check(backend.info().id).map(|()| None);
        };
        let running = self.busy.pop_front().expect("just seen");
        // The next job has only been waiting for this one.
        self.busy.iter_mut().for_each(|next| next.watchdog.restart());
        Ok(Some((running.job, self.free.push_mut(running.slot), device_time)))
    }
}
