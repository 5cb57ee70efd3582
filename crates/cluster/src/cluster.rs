//! A running node: its start and its stop, and what a request needs from it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, Stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codegen::http::{self, HeaderValue};
use truenear_bucket::Address;
use truenear_cluster_log::{Config, Head, LogError, Node, Reply, Request, Route, Status};
use truenear_core::work::Work;
use truenear_core::{Code, Quoted};
use truenear_engine::{CollectionInfo, Engine, EngineConfig, EngineError, Replica, Result};
use truenear_store::Store;

use crate::bucket::Bucket;
use crate::checkpoint::Checkpointed;
use crate::directory::{join, position};
use crate::error::refusal;
use crate::journal::{LogJournal, job_prefix};
use crate::peers::Peers;
use crate::replica::Directory;
use crate::runtime::RUNTIME;
use crate::shards::{self, Answered, NodePeers, Questions};
use crate::{ClusterError, ForwardError, Operation, RequestCounts};

/// How often the applied slot is stored. A restart reads the slots since then again.
const SAVE_POSITION_EVERY: Duration = Duration::from_secs(5);
/// How often a node that started without its bucket tries it again.
const JOIN_EVERY: Duration = Duration::from_secs(1);
/// How long a handover lets the writes that have been admitted reach the log.
const ADMITTED_WRITES_LIMIT: Duration = Duration::from_millis(300);

pub struct ClusterConfig {
    pub bucket: Address,
    /// Where peers reach this node's gRPC port, as `host:port`. It is also the node's name.
    pub address: String,
    pub history: Duration,
    pub checkpoint_after: Duration,
    /// If the nodes serve TLS, the PEM certificates to trust besides the system's.
    pub trusted: Option<Vec<u8>>,
}

/// The cluster as this node sees it.
pub struct ClusterStatus {
    pub node: String,
    pub log: Status,
    /// Why this node cannot follow the log at present.
    pub error: Option<EngineError>,
}

/// Where a write is to run.
pub enum Destination<'a> {
    /// A handover waits a little for those who hold this.
    Here(RwLockReadGuard<'a, ()>),
    Peer(String),
}

/// A cheap handle to this node. It refuses requests with `starting` until [`Self::start`] has returned.
#[derive(Clone, Default)]
pub struct Cluster(Arc<OnceLock<Running>>);

struct Running {
    node: Arc<Node<Bucket>>,
    replica: Checkpointed<Replica>,
    /// Why the node has yet to read the head, without which it has no key and does not follow.
    unjoined: Mutex<LogError>,
    admitted_writes: RwLock<()>,
    is_stopping: AtomicBool,
}

/// Whether its own files, or an index's, fail their checks.
fn is_damaged(info: &CollectionInfo) -> bool {
    let of_indexes = info.indexes.iter().filter_map(|index| Some(index.error.as_ref()?.0));
    info.error.iter().map(EngineError::code).chain(of_indexes).any(|code| code == Code::Damaged)
}

impl Cluster {
    /// Joins the bucket's cluster or starts one, loads the engine, and follows the log. Blocks.
    ///
    /// Call it within the runtime that serves requests, so that a read asks the leader from its own threads.
    pub fn start(
        &self,
        config: ClusterConfig,
        engine: &Engine,
        mut own: EngineConfig,
    ) -> Result<(), ClusterError> {
        let ClusterConfig { bucket: address, history, checkpoint_after, trusted, .. } = config;
        let bucket =
            Bucket::open(&address, Peers::new(trusted)).map_err(ClusterError::in_bucket(&address))?;
        let head = join(&address, &bucket, &Store::open(own.fs.clone(), &own.data_dir, &own.store)?)?;
        let node = Arc::new(Node::new(
            bucket.clone(),
            Config { history, checkpoint_after, ..Config::new(config.address) },
        ));
        let erase_after = own.erase_after;
        own.journal = Some(Arc::new(LogJournal(node.clone())));
        own.peers = Some(Arc::new(NodePeers::new(node.clone())));
        engine.load(own)?;

        let damaged = engine.collections()?.into_iter().find(is_damaged);
        let running = Running {
            node: node.clone(),
            replica: Checkpointed {
                directory: Directory { bucket, target: Arc::new(engine.replica()?) },
                erase_after,
            },
            unjoined: Mutex::new(if head.is_some() {
                LogError::Behind
            } else {
                LogError::Bucket("it does not answer".into())
            }),
            admitted_writes: RwLock::default(),
            is_stopping: AtomicBool::new(false),
        };
        assert!(self.0.set(running).is_ok(), "a node starts once");
        let cluster = self.clone();
        RUNTIME
            .spawn(async move { cluster.0.wait().run(&address, head, damaged.map(|info| info.name)).await });
        Handle::current().spawn(async move { node.ask_for_reads().await });
        Ok(())
    }

    fn running(&self) -> Result<&Running> {
        self.0.get().ok_or(EngineError::Starting)
    }

    fn node(&self) -> Result<&Node<Bucket>> {
        let Running { node, unjoined, .. } = self.running()?;
        if node.env().peers.has_key() { Ok(node) } else { Err(refusal(unjoined.lock().clone())) }
    }

    /// Returns once this node holds every write that was acknowledged before the call.
    pub async fn catch_up(&self) -> Result<()> {
        self.node()?.catch_up().await.map_err(refusal)
    }

    /// Fails unless this node holds some whole state of the cluster, however old.
    pub fn check_whole(&self) -> Result<()> {
        let Running { node, unjoined, .. } = self.running()?;
        // A node starts without its bucket only if its directory is whole.
        let is_offline = !node.env().peers.has_key() && *unjoined.lock() != LogError::Behind;
        if is_offline { Ok(()) } else { self.node()?.check_whole().map_err(refusal) }
    }

    /// Waits through a change of leader.
    pub async fn route_write(&self) -> Result<Destination<'_>> {
        let (node, Running { admitted_writes, is_stopping, .. }) = (self.node()?, self.running()?);
        loop {
            if let Route::Peer(address) = node.route().await.map_err(refusal)? {
                return Ok(Destination::Peer(address));
            }
            let admitted = admitted_writes.read().await;
            if !is_stopping.load(Ordering::Acquire) {
                return Ok(Destination::Here(admitted));
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// The other node that runs or remembers the job, if there is one.
    pub fn node_of_job(&self, id: &str) -> Option<String> {
        let node = self.node().ok()?;
        let mut others = node.status().members.into_iter().map(|member| member.address);
        others.find(|address| address != node.address() && id.starts_with(&job_prefix(address)))
    }

    pub async fn forward(
        &self,
        address: &str,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, ForwardError> {
        let node = self.node().map_err(|error| ForwardError::Unsent(error.to_string()))?;
        node.env().peers.forward(address, request).await
    }

    pub fn is_peer_key(&self, given: &HeaderValue) -> bool {
        self.node().is_ok_and(|node| node.env().peers.is_key(given))
    }

    /// Answers a peer, whose key the caller has checked.
    pub async fn answer(&self, request: Request) -> Result<Reply> {
        self.node()?.answer(request).await.map_err(refusal)
    }

    /// The same for questions about shards. Each is work of its own, and is answered when it is done.
    pub fn answer_about_shards(&self, asked: Questions) -> impl Stream<Item = Answered> + Send + use<> {
        let answer = |(bytes, question): (Vec<u8>, u32)| {
            let cluster = self.clone();
            Work::current().fork().scope(async move {
                let answering = async {
                    shards::answer(cluster.node()?, &cluster.running()?.replica.directory.target, &bytes)
                        .await
                };
                match answering.await {
                    Ok(answer) => Answered { question, answer, refusal: None },
                    Err(error) => Answered { question, answer: Vec::new(), refusal: Some(error.to_string()) },
                }
            })
        };
        asked.questions.into_iter().zip(0..).map(answer).collect::<FuturesUnordered<_>>()
    }

    pub fn status(&self) -> Result<ClusterStatus> {
        let node = &self.running()?.node;
        let log = node.status();
        let error = self.node().err().or_else(|| log.fault.clone().map(refusal));
        Ok(ClusterStatus { node: node.address().to_owned(), log, error })
    }

    pub fn checkpoint_after(&self) -> Result<Duration> {
        Ok(self.running()?.node.config().checkpoint_after)
    }

    pub fn request_counts(&self, operation: Operation) -> Result<&RequestCounts> {
        Ok(self.running()?.node.env().counts(operation))
    }

    /// Stops leading, for good, so that another node can take over at once. Writes are forwarded from then on.
    pub async fn hand_over(&self) {
        let Ok(running) = self.running() else { return };
        running.is_stopping.store(true, Ordering::Release);
        drop(timeout(ADMITTED_WRITES_LIMIT, running.admitted_writes.write()).await);
        running.node.hand_over().await;
    }

    /// Stores how far this node has come, so that a restart need not read those slots again.
    pub async fn save_position(&self) {
        if let Ok(running) = self.running() {
            running.save_position().await;
        }
    }
}

impl Running {
    async fn run(&self, address: &Address, head: Option<Head>, damaged: Option<String>) {
        let (node, directory) = (&self.node, &self.replica.directory);
        let Ok(membership) = directory.membership().await else { return };
        let head = match head {
            Some(head) => head,
            None => self.wait_for_head(address, &membership.cluster).await,
        };
        // The directory is a cache, so a checkpoint can replace what is damaged in it.
        let applied = position(&membership).filter(|_| damaged.is_none());
        if let Some(name) = damaged {
            tracing::warn!(collection = %Quoted(&name), "fetching damaged collections from the bucket");
        }
        let following = node.run(&self.replica, applied);
        node.env().peers.set_key(&head.peer_key);
        let saving = async {
            loop {
                sleep(SAVE_POSITION_EVERY).await;
                self.save_position().await;
            }
        };
        tokio::select! {
            never = following => match never {},
            never = shards::tend(node, &directory.target) => match never {},
            () = saving => {}
        }
    }

    async fn wait_for_head(&self, address: &Address, cluster: &str) -> Head {
        loop {
            let refused = |error: ClusterError| LogError::Bucket(error.to_string());
            let error = match Head::find(self.node.env()).await {
                Ok(Some(head)) if head.cluster == cluster => return head,
                Ok(Some(_)) => refused(ClusterError::OtherCluster(address.clone())),
                Ok(None) => refused(ClusterError::ClusterGone(address.clone())),
                Err(error) => error,
            };
            tracing::error!(%error, "serving only local reads");
            *self.unjoined.lock() = error;
            sleep(JOIN_EVERY).await;
        }
    }

    /// A checkpoint that is being loaded stores its own position, which is never behind the one read here.
    async fn save_position(&self) {
        if self.node.check_whole().is_err() {
            return;
        }
        let (directory, applied) = (&self.replica.directory, self.node.status().applied);
        let saved = directory.with_store(move |store| {
            if store.membership().and_then(|own| own.applied).is_none_or(|(slot, _)| slot >= applied.slot) {
                return Ok(());
            }
            store.change_membership(|own| {
                own.iter_mut().for_each(|own| own.applied = Some((applied.slot, applied.checksum)))
            })
        });
        if let Err(error) = saved.await {
            tracing::debug!(%error, "the applied slot was not stored");
        }
    }
}
