//! The cluster's other nodes: the way to them, what they last said of themselves, and which have failed lately.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, Either, join_all, select};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use truenear_store::CollectionId;

use super::Slices;
use super::wire::{self, Message, Survey};

/// A node that has failed, or was slow, is asked last for this long.
const DOUBT: Duration = Duration::from_secs(30);
/// How long a node has to give its status.
const STATUS_LIMIT: Duration = Duration::from_secs(1);

/// The other nodes of a cluster.
pub trait Peers: Send + Sync {
    /// This node's.
    fn address(&self) -> &str;

    /// The nodes that are in touch with the leader, and this one.
    fn members(&self) -> Vec<String>;

    /// Gives what that node's [`Replica::answer`](crate::Replica::answer) gives, or says why it cannot.
    fn ask<'a>(&'a self, node: &'a str, question: Vec<u8>) -> BoxFuture<'a, Result<Vec<u8>, String>>;

    /// Like `ask`, it works on any thread.
    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()>;
}

/// What a node says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeStatus {
    pub is_draining: bool,
    /// The budgets of its devices.
    pub memory_bytes: u64,
    /// The part of those that holds no vectors.
    pub free_bytes: u64,
    /// The part that collections without shards leave.
    pub(crate) room_bytes: u64,
    /// What it can still take for vectors, with the host memory that its cards spill into.
    pub(crate) spare_bytes: u64,
    pub(crate) held: BTreeMap<CollectionId, Slices>,
}

struct Heard {
    status: NodeStatus,
    /// Whether it answered when it was last asked.
    answers: bool,
}

pub struct Network {
    pub peers: Arc<dyn Peers>,
    /// Whether this node is giving its shards away.
    pub is_draining: AtomicBool,
    failed_at: Mutex<HashMap<String, Instant>>,
    heard: Mutex<BTreeMap<String, Heard>>,
}

impl Network {
    pub fn new(peers: Arc<dyn Peers>) -> Arc<Self> {
        let (is_draining, failed_at, heard) = Default::default();
        Arc::new(Self { peers, is_draining, failed_at, heard })
    }

    pub(super) fn is_doubted(&self, node: &str) -> bool {
        self.failed_at.lock().get(node).is_some_and(|time| time.elapsed() < DOUBT)
    }

    pub(super) fn doubt(&self, node: &str) {
        let mut failed_at = self.failed_at.lock();
        failed_at.retain(|_, time| time.elapsed() < DOUBT);
        failed_at.insert(node.to_owned(), Instant::now());
    }

    pub async fn ask_status(&self, node: &str, survey: &Survey) -> Result<NodeStatus, String> {
        let asking = self.peers.ask(node, wire::encode(&Message::<()>::Survey(survey.clone()), &[]));
        let status = match select(asking, pin!(self.peers.sleep(STATUS_LIMIT))).await {
            Either::Left((answer, _)) => answer.and_then(|bytes| {
                wire::decode::<NodeStatus>(&bytes)
                    .map(|(status, _)| status)
                    .map_err(|error| error.to_string())
            }),
            Either::Right(_) => Err("it did not answer in time".to_owned()),
        };
        let mut heard = self.heard.lock();
        match &status {
            Ok(status) => {
                drop(heard.insert(node.to_owned(), Heard { status: status.clone(), answers: true }))
            }
            Err(_) => heard.get_mut(node).into_iter().for_each(|last| last.answers = false),
        }
        status
    }

    /// Asks every other member for its status, and gives those that come.
    pub async fn survey(&self, survey: &Survey) -> BTreeMap<String, NodeStatus> {
        let mut others = self.peers.members();
        others.retain(|node| node != self.peers.address());
        self.heard.lock().retain(|node, _| others.contains(node));
        let statuses = join_all(others.iter().map(|node| self.ask_status(node, survey))).await;
        others.into_iter().zip(statuses).filter_map(|(node, status)| Some((node, status.ok()?))).collect()
    }

    /// The last status of each other member that has ever given one.
    pub fn last_statuses(&self) -> BTreeMap<String, NodeStatus> {
        self.heard.lock().iter().map(|(node, heard)| (node.clone(), heard.status.clone())).collect()
    }

    /// Takes the bytes that each other node is to get from what it last had to spare, or gives one that has too few.
    pub fn take_room(&self, wanted: impl Fn(&str) -> u64) -> Option<String> {
        let mut heard = self.heard.lock();
        let full = heard.iter().find(|(node, last)| last.answers && wanted(node) > last.status.spare_bytes);
        if let Some((node, _)) = full {
            return Some(node.clone());
        }
        for (node, last) in &mut *heard {
            last.status.spare_bytes = last.status.spare_bytes.saturating_sub(wanted(node));
        }
        None
    }

    /// What the other members may hold of a collection, by their last statuses. One that has given none may hold all of it.
    pub fn may_hold(&self, collection: CollectionId) -> Slices {
        let (members, heard) = (self.peers.members(), self.heard.lock());
        let last_held = |last: &Heard| last.status.held.get(&collection).copied().unwrap_or_default();
        let others = members.iter().filter(|node| node.as_str() != self.peers.address());
        others.fold(Slices::NONE, |all, node| all | heard.get(node).map_or(Slices::ALL, last_held))
    }

    /// What the other nodes that answer hold of a collection.
    pub fn holders(&self, collection: CollectionId) -> BTreeMap<String, Slices> {
        let heard = self.heard.lock();
        let live = heard.iter().filter(|(_, heard)| heard.answers);
        live.filter_map(|(node, heard)| Some((node.clone(), *heard.status.held.get(&collection)?))).collect()
    }
}
