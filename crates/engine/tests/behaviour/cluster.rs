//! Engines in one process that follow one log, with the first as their leader. A follower applies it only when it must.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use truenear_cluster_log::Uploaded;
use truenear_core::Sequence;
use truenear_engine::store::{
    CatalogueChange, Change, CollectionChange, CollectionId, Membership, Part, PartSink, Replay, Slices,
    Snapshot, Store, divide_mutations,
};
use truenear_engine::table::Devices;
use truenear_engine::{
    Beginning, Collection, Decision, Engine, EngineConfig, History, Journal, Peers, Receipt, Replica, Result,
    StagedRestore, Staging,
};

use crate::support::{Rig, device};

/// A change, with the parts of a restore's snapshot or of a sharded collection's mutations.
#[derive(Clone)]
struct Entry(Change, Vec<Part>);

impl Entry {
    fn download(&self, slices: Slices) -> Vec<u8> {
        Vec::from_iter(self.1.iter().filter(|(tag, _)| slices.needs_part(*tag)).map(|part| &part.1[..]))
            .concat()
    }

    fn read(&self, slices: Slices) -> Option<CollectionChange> {
        let Change::Collection { mut change, .. } = self.0.clone() else { return None };
        if let (CollectionChange::Points { mutations, .. }, [_, ..]) = (&mut change, &self.1[..]) {
            mutations.clear();
            change.read_body(self.download(slices).into(), slices).unwrap();
        }
        Some(change)
    }
}

#[derive(Default)]
struct World {
    log: Mutex<Vec<Entry>>,
    /// The latest snapshot of `docs`, as a restore whose version is its id.
    checkpoint: Mutex<Option<Entry>>,
    /// While it is set, a node that reads a history says so there, and waits for the answer.
    pauses: Mutex<Option<mpsc::UnboundedSender<oneshot::Sender<()>>>>,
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
        for entry in pending.into_iter().filter(|_| node > 0) {
            if let Change::Catalogue { change, .. } = &entry.0 {
                let slices = match change {
                    CatalogueChange::Restore { settings, .. } => replica.slices_for(settings),
                    _ => Slices::NONE,
                };
                replica.change_catalogue(change.clone(), &entry.download(slices)[..]).unwrap();
            } else {
                let held = replica.with_store(|store| Ok(store.collection("docs")?.held())).unwrap();
                replica.change_collection("docs", entry.read(held).unwrap()).unwrap();
            }
        }
        replica.clone()
    }
}

#[derive(Clone)]
struct Link(Arc<World>, String);

impl Link {
    fn log(&self, change: &Change, parts: Vec<Part>) -> Result<Receipt> {
        self.0.log.lock().unwrap().push(Entry(change.clone(), parts));
        Ok(Box::new(|| ()))
    }
}

fn part_sink() -> (PartSink<'static>, std::sync::mpsc::Receiver<Part>) {
    let (sender, parts) = std::sync::mpsc::channel();
    (Box::new(move |part| sender.send(part).map_err(std::io::Error::other)), parts)
}

struct Past(Arc<World>, CollectionId, Slices);

impl History for Past {
    fn changes(&mut self, after: Sequence, until: Sequence) -> Result<Vec<CollectionChange>> {
        let (resume, resumed) = oneshot::channel();
        self.0.pauses.lock().unwrap().as_ref().map(move |pauses| pauses.send(resume));
        let _ = resumed.blocking_recv();
        let is_wanted = |entry: &&Entry| {
            matches!(&entry.0, Change::Collection { id, change }
                if *id == self.1 && change.sequence().is_some_and(|it| it > after && it <= until))
        };
        Ok(self
            .0
            .log
            .lock()
            .unwrap()
            .iter()
            .filter(is_wanted)
            .filter_map(|entry| entry.read(self.2))
            .collect())
    }
}

impl Journal for Link {
    fn propose(&self, change: &Change, _: Vec<(usize, Uploaded)>, shards: Option<usize>) -> Decision {
        let parts = match (change, shards) {
            (Change::Collection { change: CollectionChange::Points { mutations, .. }, .. }, Some(shards)) => {
                divide_mutations(mutations, shards)
            }
            _ => Vec::new(),
        };
        let logged = self.log(change, parts);
        Box::new(|| logged)
    }

    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore> {
        let (link, mut file) = (self.clone(), Vec::new());
        snapshot.write_to(&mut file)?;
        Ok(Box::new(move |change| link.log(change, vec![(0, file.into())])))
    }

    fn stage_parts(&self) -> Result<(PartSink<'static>, Staging)> {
        let (link, (sink, parts)) = (self.clone(), part_sink());
        let staged: StagedRestore = Box::new(move |change| link.log(change, parts.iter().collect()));
        Ok((sink, Box::new(|| Ok(staged))))
    }

    fn history(&self, id: CollectionId, slices: Slices) -> Result<Beginning> {
        let (checkpoint, log) = (self.0.checkpoint.lock().unwrap(), self.0.log.lock().unwrap());
        let beginning = checkpoint.iter().chain(&*log).find_map(|entry| match &entry.0 {
            Change::Catalogue { version, change } if *version == id => Some(Beginning {
                change: change.clone(),
                snapshot: Box::new(std::io::Cursor::new(entry.download(slices))),
                history: Box::new(Past(self.0.clone(), id, slices)),
            }),
            _ => None,
        });
        Ok(beginning.unwrap())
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
            let mut has_yielded = false;
            std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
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
        let (done, slept) = oneshot::channel::<()>();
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
        self.add_with(device(memory_bytes))
    }

    pub fn add_with(&mut self, devices: Devices) -> usize {
        self.world.members.lock().unwrap().insert(self.nodes.len());
        self.start(devices, true)
    }

    /// A follower that knows of no peers, and so holds and searches everything as a lone server does.
    pub fn add_whole(&mut self) -> usize {
        self.start(device(1 << 30), false)
    }

    fn start(&mut self, devices: Devices, has_peers: bool) -> usize {
        let link = Arc::new(Link(self.world.clone(), self.nodes.len().to_string()));
        let rig = Rig::with(|config: &mut EngineConfig| {
            let joined = Membership { applied: Some((0, 0)), ..Membership::default() };
            let store = Store::open(config.fs.clone(), &config.data_dir, &config.store).unwrap();
            store.change_membership(|membership| *membership = Some(joined)).unwrap();
            config.devices = devices;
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

    /// The same, with `write` before each of its first three reads of the log, none of which holds its writer.
    pub async fn move_shards_beside(&self, node: usize, mut write: impl AsyncFnMut()) {
        let (sender, mut pauses) = mpsc::unbounded_channel();
        *self.world.pauses.lock().unwrap() = Some(sender);
        let moving = async {
            self.move_shards(node).await;
            self.world.pauses.lock().unwrap().take();
        };
        let writing = async move {
            for _ in 0..3 {
                let _resume = pauses.recv().await.expect("the node loads some shard");
                write().await;
                self.world.catch_up(node);
            }
            while pauses.recv().await.is_some() {}
        };
        tokio::join!(moving, writing);
    }

    /// Later moves begin with a snapshot of `docs` as it is now.
    pub fn checkpoint(&self, shards: usize) {
        let (snapshot, (sink, parts)) = (self.docs(0).snapshot().unwrap(), part_sink());
        snapshot.write_parts(shards, sink).unwrap();
        let version =
            self.world.catch_up(0).with_store(|store| Ok(store.membership().unwrap().ids["docs"])).unwrap();
        let change = CatalogueChange::Restore { name: "docs".into(), settings: snapshot.settings().into() };
        *self.world.checkpoint.lock().unwrap() =
            Some(Entry(Change::Catalogue { version, change }, parts.iter().collect()));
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
