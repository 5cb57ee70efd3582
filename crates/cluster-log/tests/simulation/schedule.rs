//! One schedule: three machines and their clients under faults, then a healed world, then a node with an empty disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use truenear_cluster_log::{Config, Head, LogError, NewPiece, Node, Route, Rule, Saved, replay_until};

use crate::executor;
use crate::history::{History, Violation};
use crate::registers::{Disk, REGISTERS, Registers, SHARDS, label, shard_part};
use crate::world::{FAULT_MS_MAX, Host, MACHINES, World};

const FAULTS_MS: u64 = 20_000;
/// Every fault has ended by then, and a slow clock has had time for a few failovers.
const HEALING_MS_MAX: u64 = FAULT_MS_MAX + 120_000;

/// What happened, to show that the schedules reach what they are meant to.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    pub acknowledged: u64,
    pub reads: u64,
    pub terms: u64,
    pub deleted_slots: u64,
    pub late_changes: u64,
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            acknowledged: self.acknowledged + other.acknowledged,
            reads: self.reads + other.reads,
            terms: self.terms + other.terms,
            deleted_slots: self.deleted_slots + other.deleted_slots,
            late_changes: self.late_changes + other.late_changes,
        }
    }
}

struct Schedule {
    world: Arc<World>,
    history: Mutex<History>,
    has_sound_clocks: bool,
}

pub fn run(seed: u64, dropped: Option<Rule>) -> Result<Tally, Violation> {
    let has_sound_clocks = !seed.is_multiple_of(4);
    let world = Arc::new(World::new(seed, dropped, has_sound_clocks));
    let schedule = Schedule { world: world.clone(), history: Mutex::default(), has_sound_clocks };
    let (host, mut outcome) = (Host { world: world.clone(), index: 0 }, Err(Violation::Stuck));
    let create = Head::create(&host, "simulated", Saved { state: Bytes::new(), blobs: Vec::new() });
    executor::run(&world.clock, vec![create.map(|head| drop(head.unwrap())).boxed_local()]);

    let machines = (0..MACHINES).map(|index| schedule.run_machine(index).boxed_local());
    executor::run(
        &world.clock,
        [schedule.inject_faults().boxed_local()].into_iter().chain(machines).collect(),
    );
    world.machines.iter().for_each(|machine| *machine.node.lock() = None);
    executor::run(&world.clock, vec![async { outcome = schedule.check(host).await }.boxed_local()]);
    outcome
}

impl Schedule {
    /// Ends once the healed cluster has taken a write.
    async fn inject_faults(&self) {
        let (world, clock) = (&self.world, &self.world.clock);
        world.is_healed.store(false, Relaxed);
        while clock.now_ms() < FAULTS_MS {
            clock.sleep(world.below(8000)).await;
            let machine = &world.machines[world.below(MACHINES as u64) as usize];
            match world.below(8) {
                0..3 => world.begin_fault(&machine.frozen_until),
                3..6 => world.begin_fault(&machine.peers_cut_until),
                6 => world.begin_fault(&machine.bucket_cut_until),
                _ => world.machines.iter().for_each(|machine| world.begin_fault(&machine.bucket_cut_until)),
            }
        }
        world.is_healed.store(true, Relaxed);
        // A machine that wakes late is what the rules are for.
        clock
            .sleep_until(
                world.machines.iter().map(|machine| machine.frozen_until.load(Relaxed)).max().unwrap(),
            )
            .await;
        let (acknowledged, deadline) = (self.history.lock().acknowledged, clock.now_ms() + HEALING_MS_MAX);
        while self.history.lock().acknowledged == acknowledged {
            clock.sleep(1500).await;
            if clock.now_ms() > deadline {
                self.history.lock().violation.get_or_insert(Violation::Stuck);
                return;
            }
        }
    }

    async fn run_machine(&self, index: usize) {
        let (world, disk) = (&self.world, Arc::<Mutex<Disk>>::default());
        loop {
            let host = Host { world: world.clone(), index };
            let config = Config {
                history: Duration::from_millis(world.below(4).saturating_sub(2) * 5000),
                checkpoint_after: Duration::from_millis(500 + world.below(3000)),
                inline_bytes_max: 1,
                ..Config::new(index.to_string())
            };
            let node = Arc::new(Node::new(host.clone(), config));
            let replica = Registers { host, disk: disk.clone(), writers: Default::default() };
            *world.machines[index].node.lock() = Some(node.clone());
            world.on(index, self.run_process(&node, &replica)).await;
            *world.machines[index].node.lock() = None;
            if world.strikes(3) {
                *disk.lock() = Disk::default();
            }
            world.clock.sleep(world.below(3000)).await;
        }
    }

    /// Until it crashes or is stopped.
    async fn run_process(&self, node: &Node<Host>, replica: &Registers) {
        let (world, position) = (&self.world, replica.disk.lock().position);
        let life = async {
            while !world.strikes(10) {
                world.clock.sleep(world.below(6000)).await;
                let applied = node.status().applied;
                replica.disk.lock().position.iter_mut().for_each(|stored| *stored = applied);
            }
            if world.below(2) == 0 {
                node.hand_over().await;
            }
        };
        tokio::select! {
            biased;
            never = node.run(replica, position) => match never {},
            () = self.run_client(node, replica) => {}
            () = self.run_client(node, replica) => {}
            never = node.ask_for_reads() => match never {},
            () = life => {}
        }
    }

    async fn run_client(&self, node: &Node<Host>, replica: &Registers) {
        let world = &self.world;
        loop {
            world.clock.sleep(world.below(1800)).await;
            let register = world.below(REGISTERS as u64) as usize;
            let count_min = self.history.lock().count_shown(register);
            if world.below(2) == 0 && node.route().await == Ok(Route::Here) {
                self.write(node, replica, register, count_min).await;
            } else if node.catch_up().await.is_ok() {
                let history = &mut *self.history.lock();
                let count_min = if self.has_sound_clocks { count_min } else { 0 };
                history.show(register, &replica.disk.lock().values[register], count_min);
                history.reads += 1;
            }
        }
    }

    /// Some writes store nothing, and answer from the state. Those must be right under any clock.
    async fn write(&self, node: &Node<Host>, replica: &Registers, register: usize, count_min: usize) {
        let value = if self.world.below(6) == 0 { None } else { self.history.lock().new_value() };
        // A body of two bytes goes into a blob. Some go up before their turn, while garbage is collected and terms end.
        let body = match value.map(|value| (value, self.world.below(6))) {
            None => Vec::new(),
            Some((value, 0)) => match node.upload(NewPiece::Bytes(vec![value].into())).await {
                Ok(uploaded) => vec![NewPiece::Uploaded(uploaded)],
                Err(_) => return self.history.lock().refuse(value),
            },
            // A write that spans shards has a part for each.
            Some((value, 2)) => {
                vec![NewPiece::Parts((1..=SHARDS).map(|tag| (tag, shard_part(value, tag))).collect())]
            }
            Some((value, draw)) => vec![NewPiece::Bytes(vec![value; 1 + usize::from(draw == 1)].into())],
        };
        let _writer = replica.writers[register].lock().await;
        let mut values = replica.disk.lock().values[register].clone();
        if let Some(value) = value {
            let receipt = match node.commit(label(register, values.len(), value), body).await {
                Ok(receipt) => receipt,
                Err(LogError::OutcomeUnknown(_)) => return,
                Err(_) => return self.history.lock().refuse(value),
            };
            if replica.reach_disk().await.is_err() {
                return;
            }
            values.push(value);
            replica.disk.lock().values[register].push(value);
            receipt.applied();
        } else if node.confirm().await.is_err() {
            return;
        }
        let history = &mut *self.history.lock();
        history.show(register, &values, count_min);
        history.acknowledged += 1;
    }

    /// Every disk is gone, and the state must come back from the bucket alone.
    async fn check(&self, host: Host) -> Result<Tally, Violation> {
        self.world.clock.sleep(FAULT_MS_MAX).await;
        let replica = Registers { host: host.clone(), disk: Arc::default(), writers: Default::default() };
        let replayed = replay_until(&host, &replica, None, u64::MAX).await;
        let (history, bucket) = (self.history.lock(), self.world.bucket.lock());
        let (values, terms) = history.check(&bucket.log)?;
        replayed.map_err(|error| Violation::Unrecoverable(error.to_string()))?;
        if replica.disk.lock().values != values {
            return Err(Violation::Lost);
        }
        let History { acknowledged, reads, .. } = *history;
        Ok(Tally {
            acknowledged,
            reads,
            terms,
            deleted_slots: bucket.deleted_slots,
            late_changes: bucket.late_changes,
        })
    }
}
