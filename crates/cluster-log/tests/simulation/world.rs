//! A bucket that pauses, loses answers and lands changes late, and machines that freeze, lose links and keep bad time.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use truenear_cluster_log::{
    Condition, Env, Folder, Key, LogError, Node, Object, Reply, Request, Result, Rule,
};

use crate::executor::Clock;

pub const MACHINES: usize = 3;
/// The longest that a machine freezes, a link is cut or a change is late.
pub const FAULT_MS_MAX: u64 = 12_000;
const CALL_LIMIT_MS: u64 = 1200;

pub struct World {
    pub clock: Clock,
    pub rng: Mutex<SmallRng>,
    pub bucket: Mutex<Bucket>,
    pub machines: [Machine; MACHINES],
    pub dropped: Option<Rule>,
    /// One request to the bucket in this many meets a fault.
    fault_odds: u64,
    /// No fault begins once this is set, and those that have begun end.
    pub is_healed: AtomicBool,
}

#[derive(Default)]
pub struct Machine {
    pub node: Mutex<Option<Arc<Node<Host>>>>,
    pub frozen_until: AtomicU64,
    pub bucket_cut_until: AtomicU64,
    pub peers_cut_until: AtomicU64,
    /// Its milliseconds in 1,024 true ones.
    rate: u64,
    wall_offset_ms: u64,
}

enum Change {
    Put(Key, Bytes, Condition<u64>),
    Delete(Vec<Key>),
}

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<Key, (Bytes, u64)>,
    /// The true log: the first object that each slot ever had.
    pub log: Vec<Bytes>,
    pub deleted_slots: u64,
    pub late_changes: u64,
    versions: u64,
    /// Each with the time when it lands.
    late: Vec<(u64, Change)>,
}

impl Bucket {
    fn land_late_changes(&mut self, now_ms: u64) {
        while let Some(index) = self.late.iter().position(|&(time_ms, _)| time_ms <= now_ms) {
            let (_, change) = self.late.remove(index);
            self.late_changes += u64::from(self.change(&change));
        }
    }

    fn change(&mut self, change: &Change) -> bool {
        let (key, bytes, condition) = match change {
            Change::Put(key, bytes, condition) => (*key, bytes, condition),
            Change::Delete(keys) => {
                let removed = keys.iter().filter(|key| self.objects.remove(key).is_some());
                self.deleted_slots += removed.filter(|key| matches!(key, Key::Slot(_))).count() as u64;
                return true;
            }
        };
        let version = self.objects.get(&key).map(|&(_, version)| version);
        let holds = match *condition {
            Condition::Always => true,
            Condition::Absent => version.is_none(),
            Condition::Unchanged(expected) => version == Some(expected),
        };
        if holds {
            self.versions += 1;
            self.objects.insert(key, (bytes.clone(), self.versions));
            self.log.extend((key == Key::Slot(self.log.len() as u64 + 1)).then(|| bytes.clone()));
        }
        holds
    }
}

impl World {
    /// Sound clocks differ in rate by less than the lease allows for. Others differ by a factor of up to eight.
    pub fn new(seed: u64, dropped: Option<Rule>, has_sound_clocks: bool) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let rates = if has_sound_clocks { 930..1130 } else { 400..3200 };
        let machines = std::array::from_fn(|_| Machine {
            rate: rng.random_range(rates.clone()),
            wall_offset_ms: rng.random_range(0..3000),
            ..Machine::default()
        });
        let (fault_odds, is_healed) = (8 << rng.random_range(0..4), AtomicBool::new(true));
        Self {
            clock: Clock::default(),
            rng: rng.into(),
            bucket: Mutex::default(),
            machines,
            dropped,
            fault_odds,
            is_healed,
        }
    }

    pub fn below(&self, end: u64) -> u64 {
        self.rng.lock().random_range(0..end)
    }

    /// True one time in `odds`, until the world is healed.
    pub fn strikes(&self, odds: u64) -> bool {
        !self.is_healed.load(Relaxed) && self.below(odds) == 0
    }

    pub fn begin_fault(&self, until: &AtomicU64) {
        until.fetch_max(self.clock.now_ms() + self.below(FAULT_MS_MAX), Relaxed);
    }

    fn is_before(&self, until: &AtomicU64) -> bool {
        self.clock.now_ms() < until.load(Relaxed)
    }

    /// Runs `work` only while the machine is not frozen.
    pub async fn on<T>(&self, machine: usize, work: impl Future<Output = T>) -> T {
        let (until, mut work, mut timer_ms) = (&self.machines[machine].frozen_until, pin!(work), 0);
        poll_fn(|context| {
            if !self.is_before(until) {
                return work.as_mut().poll(context);
            }
            if timer_ms != until.load(Relaxed) {
                timer_ms = until.load(Relaxed);
                self.clock.wake_at(timer_ms, context.waker());
            }
            Poll::Pending
        })
        .await
    }
}

/// The world as one machine sees it.
#[derive(Clone)]
pub struct Host {
    pub world: Arc<World>,
    pub index: usize,
}

fn lost<T>() -> Result<T> {
    Err(LogError::Bucket(String::new()))
}

impl Host {
    fn machine(&self) -> &Machine {
        &self.world.machines[self.index]
    }

    /// One way of a request to the bucket. The machine may freeze just here.
    async fn travel(&self, usual_ms: u64) -> Result<()> {
        let (world, machine) = (&self.world, self.machine());
        if world.is_before(&machine.bucket_cut_until) {
            world.clock.sleep(500).await;
            return lost();
        }
        match if world.strikes(2 * world.fault_odds) { world.below(6) } else { u64::MAX } {
            0 | 1 => return lost(),
            2 | 3 => world.clock.sleep(world.below(4000)).await,
            4 => {
                world.begin_fault(&machine.frozen_until);
                world.clock.sleep(1).await;
            }
            _ => world.clock.sleep(usual_ms).await,
        }
        Ok(())
    }

    async fn request<T>(&self, serve: impl FnOnce(&mut Bucket) -> Result<T>) -> Result<T> {
        self.travel(1 + self.world.below(60)).await?;
        let answer = {
            let bucket = &mut *self.world.bucket.lock();
            bucket.land_late_changes(self.world.clock.now_ms());
            serve(bucket)
        };
        self.travel(0).await.and(answer)
    }

    async fn change(&self, change: Change) -> Result<bool> {
        let world = &self.world;
        self.request(|bucket| match if world.strikes(world.fault_odds) { world.below(2) } else { 2 } {
            0 => {
                bucket.late.push((world.clock.now_ms() + world.below(FAULT_MS_MAX), change));
                lost()
            }
            // The client repeats a request whose answer it lost, and reports only the second.
            1 => Ok(bucket.change(&change) & bucket.change(&change)),
            _ => Ok(bucket.change(&change)),
        })
        .await
    }

    async fn call_unbounded(&self, target: usize, request: Request) -> Result<Reply> {
        let (world, other) = (&self.world, &self.world.machines[target]);
        let is_cut =
            || world.is_before(&self.machine().peers_cut_until) || world.is_before(&other.peers_cut_until);
        world.clock.sleep(if is_cut() { CALL_LIMIT_MS + 1 } else { 1 }).await;
        let node = other.node.lock().clone().ok_or(LogError::NoLeader)?;
        let reply = world.on(target, node.answer(request)).await;
        let is_alive = other.node.lock().as_ref().is_some_and(|running| Arc::ptr_eq(running, &node));
        if world.strikes(world.fault_odds) {
            world.clock.sleep(world.below(2 * CALL_LIMIT_MS)).await;
        }
        if is_alive && !is_cut() { reply } else { Err(LogError::NoLeader) }
    }
}

impl Env for Host {
    type Version = u64;

    async fn get(&self, key: Key) -> Result<Option<Object<u64>>> {
        self.request(|bucket| {
            Ok(bucket.objects.get(&key).cloned().map(|(bytes, version)| Object { bytes, version }))
        })
        .await
    }

    async fn put(&self, key: Key, bytes: Bytes, condition: Condition<u64>) -> Result<bool> {
        self.change(Change::Put(key, bytes, condition)).await
    }

    async fn list(&self, folder: Folder, _: Key) -> Result<Vec<Key>> {
        let is_inside = |key: &Key| {
            matches!(
                (folder, key),
                (Folder::Log, Key::Slot(_)) | (Folder::Data, Key::Data(..)) | (Folder::Beat, Key::Beat(_))
            )
        };
        self.request(|bucket| Ok(bucket.objects.keys().copied().filter(is_inside).collect())).await
    }

    async fn delete(&self, keys: Vec<Key>) -> Result<()> {
        self.change(Change::Delete(keys)).await.map(drop)
    }

    async fn call(&self, address: &str, request: Request) -> Result<Reply> {
        tokio::select! {
            biased;
            reply = self.call_unbounded(address.parse().unwrap(), request) => reply,
            () = self.world.clock.sleep(CALL_LIMIT_MS) => Err(LogError::NoLeader),
        }
    }

    fn now(&self) -> Duration {
        Duration::from_millis(self.world.clock.now_ms() * self.machine().rate / 1024)
    }

    async fn sleep_until(&self, time: Duration) {
        self.world.clock.sleep_until((time.as_millis() as u64 * 1024).div_ceil(self.machine().rate)).await;
    }

    fn wall_ms(&self) -> u64 {
        self.world.clock.now_ms() + self.machine().wall_offset_ms
    }

    fn random(&self) -> u64 {
        self.world.rng.lock().random()
    }

    fn keeps(&self, rule: Rule) -> bool {
        self.world.dropped != Some(rule)
    }
}
