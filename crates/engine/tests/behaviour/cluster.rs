//! Engines in one process that follow one log, with the first as their leader. A follower applies it only when it must.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use truenear_engine::store::{Change, Membership, Replay, Snapshot, Store};
use truenear_engine::{
    Collection, Decision, Engine, EngineConfig, Journal, Peers, Receipt, Replica, Result, StagedRestore,
};

use crate::support::{Rig, device};

#[derive(Default)]
struct World {
    /// Each change, with the snapshot of a restore.
    log: Mutex<Vec<(Change, Vec<u8>)>>,
    /// Each node's replica, and the changes that it has applied.
    nodes: Mutex<Vec<(Arc<Replica>, usize)>>,
    members: Mutex<BTreeSet<usize>>,
    silent: Mutex<BTreeSet<usize>>,
    /// Those that take questions and never answer.
    frozen: Mutex<BTreeSet<usize>>,
    questions: Mutex<usize>,
}

impl World {
    fn catch_up(&self, node: usize) -> Arc<Replica> {
        let (replica, applied) = &mut self.nodes.lock().unwrap()[node];
        let pending = self.log.lock().unwrap()[*applied..].to_vec();
        *applied += pending.len();
        for (change, snapshot) in pending.into_iter().filter(|_| node > 0) {
            match change {
                Change::Catalogue { change, .. } => replica.change_catalogue(change, &snapshot[..]).unwrap(),
                Change::Collection { change, .. } => replica.change_collection("docs", change).unwrap(),
            }
        }
        replica.clone()
    }
}

#[derive(Clone)]
struct Link(Arc<World>, String);

impl Link {
    fn log(&self, change: &Change, snapshot: Vec<u8>) -> Result<Receipt> {
        self.0.log.lock().unwrap().push((change.clone(), snapshot));
        Ok(Box::new(|| ()))
    }
}

impl Journal for Link {
    fn propose(&self, change: &Change, _: Vec<(usize, truenear_cluster_log::Uploaded)>) -> Decision {
        let logged = self.log(change, Vec::new());
        Box::new(|| logged)
    }

    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore> {
        let (link, mut file) = (self.clone(), Vec::new());
        snapshot.write_to(&mut file)?;
        Ok(Box::new(move |change| link.log(change, file)))
    }

    fn confirm(&self) -> Result<()> {
        Ok(())
    }

    fn ready(&self) -> Result<()> {
        Ok(())
    }

    fn job_prefix(&self) -> String {
        self.1.clone()
    }
}

impl Peers for Link {
    fn address(&self) -> &str {
        &self.1
    }

    fn members(&self) -> Vec<String> {
        self.0.members.lock().unwrap().iter().map(ToString::to_string).collect()
    }

    fn ask<'a>(&'a self, node: &'a str, question: Vec<u8>) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        Box::pin(async move {
            // A test can then stop a request between its pin and its questions.
            tokio::task::yield_now().await;
            *self.0.questions.lock().unwrap() += 1;
            let node = node.parse().unwrap();
            if self.0.silent.lock().unwrap().contains(&node) {
                return Err("it does not answer".to_owned());
            }
            if self.0.frozen.lock().unwrap().contains(&node) {
                std::future::pending::<()>().await;
            }
            let answer = self.0.catch_up(node).answer(&question).await.map_err(|error| error.to_string())?;
            Ok(answer.expect("it has caught up"))
        })
    }

    /// No node is ever late unless one is frozen, however busy the machine is.
    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        if self.0.frozen.lock().unwrap().is_empty() {
            return Box::pin(std::future::pending());
        }
        let (done, slept) = tokio::sync::oneshot::channel::<()>();
        std::thread::spawn(move || (std::thread::sleep(time), done));
        Box::pin(async { drop(slept.await) })
    }
}

/// It takes changes to the points and settings of `docs` only.
pub struct Cluster {
    world: Arc<World>,
    pub nodes: Vec<Rig>,
}

impl Cluster {
    pub fn new(nodes: usize, memory_bytes: u64) -> Self {
        let mut cluster = Self { world: Arc::default(), nodes: Vec::new() };
        for _ in 0..nodes {
            cluster.add(memory_bytes);
        }
        cluster
    }

    pub fn add(&mut self, memory_bytes: u64) -> usize {
        self.world.members.lock().unwrap().insert(self.nodes.len());
        self.start(memory_bytes, true)
    }

    /// A follower that knows of no peers, and so holds and searches everything as a lone server does.
    pub fn add_whole(&mut self) -> usize {
        self.start(1 << 30, false)
    }

    fn start(&mut self, memory_bytes: u64, has_peers: bool) -> usize {
        let link = Arc::new(Link(self.world.clone(), self.nodes.len().to_string()));
        let rig = Rig::with(|config: &mut EngineConfig| {
            let joined = Membership { applied: Some((0, 0)), ..Membership::default() };
            let store = Store::open(config.fs.clone(), &config.data_dir, &config.store).unwrap();
            store.change_membership(|membership| *membership = Some(joined)).unwrap();
            config.devices = device(memory_bytes);
            config.peers = has_peers.then(|| link.clone() as _);
            config.journal = Some(link);
        });
        self.world.nodes.lock().unwrap().push((Arc::new(rig.engine.replica().unwrap()), 0));
        self.nodes.push(rig);
        self.nodes.len() - 1
    }

    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart();
        self.world.nodes.lock().unwrap()[node].0 = Arc::new(self.nodes[node].engine.replica().unwrap());
    }

    /// Once it has caught up.
    pub fn engine(&self, node: usize) -> &Engine {
        self.world.catch_up(node);
        &self.nodes[node].engine
    }

    pub fn docs(&self, node: usize) -> Collection {
        self.engine(node).collection("docs").unwrap()
    }

    /// The vectors of `docs` that a node holds.
    pub fn rows(&self, node: usize) -> u64 {
        self.docs(node).info().placement.iter().map(|(_, placed)| placed.rows).sum()
    }

    pub fn set_silent(&self, nodes: &[usize]) {
        *self.world.silent.lock().unwrap() = nodes.iter().copied().collect();
    }

    pub fn set_frozen(&self, nodes: &[usize]) {
        *self.world.frozen.lock().unwrap() = nodes.iter().copied().collect();
    }

    pub fn set_members(&self, nodes: &[usize]) {
        *self.world.members.lock().unwrap() = nodes.iter().copied().collect();
    }

    pub async fn place(&self) {
        let leader = self.world.catch_up(0);
        leader.survey().await;
        leader.place_shards().unwrap();
    }

    pub async fn move_shards(&self, node: usize) {
        let replica = self.world.catch_up(node);
        replica.survey().await;
        tokio::task::spawn_blocking(move || replica.move_shards()).await.unwrap();
    }

    /// Places shards, and lets every member load its own and then drop the others.
    pub async fn settle(&self) {
        self.place().await;
        let members = self.world.members.lock().unwrap().clone();
        for &node in members.iter().chain(&members) {
            self.move_shards(node).await;
        }
    }

    pub fn questions(&self) -> usize {
        *self.world.questions.lock().unwrap()
    }
}

impl Drop for Cluster {
    /// The engines point to the world, and it to their replicas.
    fn drop(&mut self) {
        self.world.nodes.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).clear();
    }
}
