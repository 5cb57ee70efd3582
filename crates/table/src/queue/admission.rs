//! The bound on work waiting for a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use truenear_device::{DeviceChoice, DeviceConfig, DeviceError, Result};

use super::{Class, Costs, Status};

/// This many single queries may always wait, however slow the device: they would share a batch or two.
const SINGLES_MIN: usize = 64;
/// The same for larger requests, so that a few bulk clients are slowed rather than refused.
const REQUESTS_MIN: usize = 8;
/// A large request gives way after each batch, so a newcomer waits for about this many of its queries.
const QUERIES_PER_TURN: usize = 256;

#[derive(Debug)]
pub(crate) struct Admission {
    device: DeviceChoice,
    queries_max: usize,
    bytes_max: usize,
    wait_max: Option<Duration>,
    status: Arc<Status>,
    pub costs: Costs,
    /// With the number of each class's requests.
    held: Mutex<(Backlog, HashMap<Class, usize>)>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Backlog {
    requests: usize,
    queries: usize,
    /// The queries that would run before those of a new request.
    ahead: usize,
    bytes: usize,
}

/// A request's place in the queue, given up when dropped.
#[derive(Debug, Default)]
pub(crate) struct Ticket {
    place: Option<(Arc<Admission>, Backlog)>,
    pub class: Class,
    pub is_alone_in_class: bool,
    pub met_others: bool,
}

impl Admission {
    pub fn new(device: DeviceChoice, config: &DeviceConfig, status: Arc<Status>) -> Arc<Self> {
        let (queries_max, bytes_max) = (config.queue_queries_max, config.queue_bytes_max);
        let (wait_max, costs) = (config.queue_wait_max, Costs::of(device));
        Arc::new(Self { device, queries_max, bytes_max, wait_max, status, costs, held: Mutex::default() })
    }

    /// A long wait refuses only the classes that cause it, since the others' requests will pass theirs.
    pub fn admit(self: &Arc<Self>, class: Class, queries: usize, bytes: usize) -> Result<Ticket> {
        let Self { device, queries_max, bytes_max, wait_max, .. } = **self;
        let (held, classes) = &mut *self.held.lock();
        let own = classes.get(&class).copied().unwrap_or(0);
        let is_newcomer =
            || !class.is_bulk && own == 0 && !classes.contains_key(&Class { is_bulk: true, ..class });
        let is_full = held.queries + queries > queries_max || held.bytes + bytes > bytes_max;
        // Refusing a request for its size alone would be refusing it for ever.
        if is_full && held.queries > 0 && !is_newcomer() {
            return Err(DeviceError::QueueFull { device, queries_max, bytes_max });
        }
        if let Some(wait_max) = wait_max
            && held.requests >= REQUESTS_MIN.max(SINGLES_MIN / queries.max(1))
            && 2 * own * classes.len() >= held.requests
            && self.status.pace.time_for(held.ahead) > wait_max
        {
            return Err(DeviceError::QueueSlow { device, wait_max });
        }
        let added = Backlog { requests: 1, queries, ahead: queries.min(QUERIES_PER_TURN), bytes };
        let met_others = !class.is_bulk && held.requests > own;
        held.apply(added, usize::wrapping_add);
        classes.insert(class, own + 1);
        Ok(Ticket { place: Some((self.clone(), added)), class, is_alone_in_class: own == 0, met_others })
    }

    pub fn requests(&self) -> usize {
        self.held.lock().0.requests
    }

    pub fn queries(&self) -> usize {
        self.held.lock().0.queries
    }
}

impl Backlog {
    fn apply(&mut self, other: Self, operation: impl Fn(usize, usize) -> usize) {
        self.requests = operation(self.requests, other.requests);
        self.queries = operation(self.queries, other.queries);
        self.ahead = operation(self.ahead, other.ahead);
        self.bytes = operation(self.bytes, other.bytes);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some((admission, added)) = &self.place {
            let (held, classes) = &mut *admission.held.lock();
            held.apply(*added, usize::wrapping_sub);
            if let Some(count @ 2..) = classes.remove(&self.class) {
                classes.insert(self.class, count - 1);
            }
        }
    }
}

/// The device's time for one query, over its last few batches. Only the worker records.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    nanoseconds: AtomicU64,
    /// In sixteenths, so that small batches fade smoothly too.
    queries: AtomicU64,
}

impl Pace {
    pub fn record(&self, queries: usize, time: Duration) {
        let latest = [(&self.nanoseconds, time.as_nanos() as u64), (&self.queries, 16 * queries as u64)];
        for (total, value) in latest {
            total.store(total.load(Ordering::Relaxed) * 3 / 4 + value, Ordering::Relaxed);
        }
    }

    fn time_for(&self, queries: usize) -> Duration {
        let each =
            16 * self.nanoseconds.load(Ordering::Relaxed) / self.queries.load(Ordering::Relaxed).max(1);
        Duration::from_nanos(each.saturating_mul(queries as u64))
    }
}

#[cfg(test)]
mod tests {
    use truenear_core::work::Caller;

    use super::*;

    /// How many single queries join a request of `first` queries, on a device that takes `each` for one.
    fn admitted(each: Duration, first: usize) -> usize {
        let config = DeviceConfig { queue_wait_max: Some(Duration::from_secs(1)), ..DeviceConfig::default() };
        let admission = Admission::new(DeviceChoice::Cpu, &config, Arc::default());
        admission.status.pace.record(10, 10 * each);
        let fill = || {
            let _first = admission.admit(Class::default(), first, 0).unwrap();
            std::iter::from_fn(|| admission.admit(Class::default(), 1, 0).ok()).collect::<Vec<_>>().len()
        };
        let count = fill();
        assert_eq!((fill(), admission.queries()), (count, 0));
        count
    }

    #[test]
    fn the_queue_holds_what_the_device_can_do_within_the_wait() {
        assert_eq!(admitted(Duration::from_millis(1), 1), 1000);
        assert_eq!(admitted(Duration::from_millis(5), 1), 200);
    }

    #[test]
    fn neither_a_giant_request_nor_a_slow_device_shuts_single_queries_out() {
        assert_eq!(admitted(Duration::from_millis(1), 65_536), 1001 - QUERIES_PER_TURN);
        assert_eq!(admitted(Duration::from_secs(9), 65_536), SINGLES_MIN - 1);
    }

    #[test]
    fn a_caller_that_fills_the_queue_is_refused_and_another_is_not() {
        let (queue_wait_max, queue_queries_max) = (Some(Duration::from_secs(1)), 1000);
        let config = DeviceConfig { queue_wait_max, queue_queries_max, ..DeviceConfig::default() };
        let [flooder, other] = ["a", "b"].map(|key| Class { caller: Caller::of(key), is_bulk: false });
        for (each, held) in [(Duration::from_millis(5), 200), (Duration::ZERO, queue_queries_max)] {
            let admission = Admission::new(DeviceChoice::Cpu, &config, Arc::default());
            admission.status.pace.record(10, 10 * each);
            let flood: Vec<_> = std::iter::from_fn(|| admission.admit(flooder, 1, 0).ok()).collect();
            assert!((held..=held + 1).contains(&flood.len()));
            assert!(admission.admit(other, 1, 0).unwrap().met_others);
        }
    }

    #[test]
    fn a_slow_device_queues_only_a_few_batches() {
        let config = DeviceConfig { queue_wait_max: Some(Duration::from_secs(1)), ..DeviceConfig::default() };
        let admission = Admission::new(DeviceChoice::Cpu, &config, Arc::default());
        admission.status.pace.record(1, Duration::from_secs(1));
        let held: Vec<_> = std::iter::from_fn(|| admission.admit(Class::default(), 16, 0).ok()).collect();
        assert_eq!(held.len(), REQUESTS_MIN);
        assert!(admission.admit(Class::default(), 1, 0).is_ok());
    }
}
