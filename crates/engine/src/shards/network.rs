//! Asks other nodes until every wanted slice has been answered for exactly once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use truenear_core::{Sequence, offload};

use super::wire::{self, Answer, Question, Task};
use super::{Shards, Slices};
use crate::{EngineError, Result};

/// A node that has failed is asked last for this long.
const DOUBT: Duration = Duration::from_secs(30);

/// The other nodes of a cluster.
pub trait Peers: Send + Sync {
    /// This node's.
    fn address(&self) -> &str;

    /// The nodes that are in touch with the leader, and this one.
    fn members(&self) -> Vec<String>;

    /// Gives what that node's [`Replica::answer`](crate::Replica::answer) gives, or says why it cannot.
    fn ask<'a>(&'a self, node: &'a str, question: Vec<u8>) -> BoxFuture<'a, Result<Vec<u8>, String>>;
}

pub struct Network {
    pub peers: Arc<dyn Peers>,
    failed_at: Mutex<HashMap<String, Instant>>,
}

impl Network {
    pub fn new(peers: Arc<dyn Peers>) -> Arc<Self> {
        Arc::new(Self { peers, failed_at: Mutex::default() })
    }

    fn is_doubted(&self, node: &str) -> bool {
        self.failed_at.lock().get(node).is_some_and(|time| time.elapsed() < DOUBT)
    }

    fn doubt(&self, node: &str) {
        let mut failed_at = self.failed_at.lock();
        failed_at.retain(|_, time| time.elapsed() < DOUBT);
        failed_at.insert(node.to_owned(), Instant::now());
    }
}

impl Shards {
    /// Asks one node. `values` are the bytes of float32s.
    pub async fn ask(
        &self,
        node: &str,
        sequence: Sequence,
        slices: Slices,
        task: &Task,
        values: &[u8],
    ) -> Result<(Answer, Vec<f32>), String> {
        let (items, has_filters) = match task {
            Task::Holds => (0, false),
            Task::Gather { ids, .. } => (ids.len(), false),
            Task::Search(search) => {
                let excluded: usize = search.exclusions.iter().map(Vec::len).sum();
                (search.queries.len() + excluded, !search.filters.is_empty())
            }
        };
        let (collection, declared) = (self.collection.to_string(), has_filters.then_some(self.declared));
        let question = Question { collection, id: self.id, sequence, declared, slices, task };
        let question = offload(16 * items + values.len() / 8, || wire::encode(&question, values));
        let answer = self.network.peers.ask(node, question).await.and_then(|bytes| {
            offload(bytes.len(), || wire::decode::<Answer>(&bytes)).map_err(|error| error.to_string())
        });
        answer.inspect_err(|_| self.network.doubt(node)).map_err(|cause| format!("{node}: {cause}"))
    }

    /// Gives answers whose slices make up `missing`, or fails. `task` gives what to ask about some slices.
    pub async fn ask_all(
        &self,
        sequence: Sequence,
        mut missing: Slices,
        task: impl Fn(Slices) -> Arc<Task>,
        values: &[u8],
    ) -> Result<Vec<(Answer, Vec<f32>)>> {
        let (mut answers, mut cause) = (Vec::new(), None);
        // What each node has been found not to give.
        let mut lacking = BTreeMap::from([(self.network.peers.address().to_owned(), Slices::ALL)]);
        while !missing.is_empty() {
            let chosen = self.choose(missing, &lacking);
            if chosen.is_empty() {
                return Err(self.unavailable(missing, cause));
            }
            let asking = chosen.into_iter().map(|(node, slices)| {
                let task = task(slices);
                async move { (self.ask(&node, sequence, slices, &task, values).await, node, slices) }
            });
            for (answered, node, slices) in join_all(asking).await {
                let lacks = lacking.entry(node).or_default();
                match answered {
                    Ok((answer, values)) => {
                        (missing, *lacks) = (missing - answer.slices, *lacks | (slices - answer.slices));
                        answers.extend((!answer.slices.is_empty()).then_some((answer, values)));
                    }
                    Err(problem) => (*lacks, cause) = (Slices::ALL, Some(problem)),
                }
            }
        }
        Ok(answers)
    }

    /// Divides slices among as few nodes as it can, since a node scans all that it holds whatever it is asked for.
    fn choose(&self, mut missing: Slices, lacking: &BTreeMap<String, Slices>) -> Vec<(String, Slices)> {
        let lacks = |node: &str| lacking.get(node).copied().unwrap_or_default();
        let mut placed = BTreeMap::<&str, Slices>::new();
        for (slices, nodes) in self.layout.shards() {
            for node in nodes {
                let own = placed.entry(node).or_default();
                *own = *own | (slices - lacks(node));
            }
        }
        // Each node prefers other peers, so that the copies of a shard share the load.
        let (mut offers, own) = (Vec::from_iter(placed), self.network.peers.address());
        let before = offers.partition_point(|&(node, _)| node < own);
        offers.rotate_left(before);
        let mut chosen = Vec::new();
        while let Some((node, slices)) = offers
            .iter()
            .map(|&(node, slices)| (node, slices & missing))
            .filter(|(_, slices)| !slices.is_empty())
            .min_by_key(|&(node, slices)| (self.network.is_doubted(node), Reverse(slices.len())))
        {
            chosen.push((node.to_owned(), slices));
            missing = missing - slices;
        }
        if chosen.is_empty() {
            // While a shard moves, it is on a node that the layout no longer names.
            let others = self.network.peers.members().into_iter().map(|node| (missing - lacks(&node), node));
            let others = others.filter(|(slices, _)| !slices.is_empty());
            let next = others.min_by_key(|(_, node)| self.network.is_doubted(node));
            chosen.extend(next.map(|(slices, node)| (node, slices)));
        }
        chosen
    }

    fn unavailable(&self, missing: Slices, cause: Option<String>) -> EngineError {
        let shards =
            self.layout.shards().enumerate().filter(|&(_, (slices, _))| !(slices & missing).is_empty());
        EngineError::ShardsUnavailable {
            collection: self.collection.to_string(),
            shards: shards.map(|(shard, _)| shard).collect(),
            cause: cause.unwrap_or_else(|| "no node in touch has loaded them".to_owned()),
        }
    }
}
