//! Asks other nodes until every wanted slice has been answered for exactly once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use truenear_core::{Code, Sequence, offload};

use super::wire::{self, Answer, Message, Question, Task};
use super::{Shards, Slices};
use crate::{EngineError, Result};

/// A node is late once it has taken this long, and this many times as long as the first node that finished.
const LATE_MIN: Duration = Duration::from_millis(100);
const LATE_FACTOR: u32 = 4;
/// Stands for the first node's time until one has finished.
const USUAL_TIME: Duration = Duration::from_millis(250);

/// What each node is not to be asked for, since it lacks that or has been asked already.
type Lacking = BTreeMap<String, Slices>;

enum Failure {
    Busy(String),
    Other(String),
}

impl Shards {
    /// Asks one node. `values` are the bytes of float32s.
    async fn ask(
        &self,
        node: &str,
        sequence: Sequence,
        slices: Slices,
        task: &Task,
        values: &[u8],
    ) -> Result<(Answer, Vec<f32>), Failure> {
        let (items, has_filters) = match task {
            Task::Gather { ids, .. } => (ids.len(), false),
            Task::Search(search) => {
                let excluded: usize = search.exclusions.iter().map(Vec::len).sum();
                (search.queries.len() + excluded, !search.filters.is_empty())
            }
        };
        let (collection, declared) = (self.collection.to_string(), has_filters.then_some(self.declared));
        let question = Question { collection, id: self.id, sequence, declared, slices, task };
        let question =
            offload(16 * items + values.len() / 8, || wire::encode(&Message::Question(question), values));
        let answer = self.network.peers.ask(node, question).await.and_then(|bytes| {
            offload(bytes.len(), || wire::decode::<Answer>(&bytes)).map_err(|error| error.to_string())
        });
        match answer {
            Ok((Answer { busy: Some(cause), .. }, _)) => Err(Failure::Busy(format!("{node}: {cause}"))),
            Ok(answer) => Ok(answer),
            Err(cause) => {
                self.network.doubt(node);
                Err(Failure::Other(format!("{node}: {cause}")))
            }
        }
    }

    /// Gives answers whose slices make up `missing`, or fails. `task` gives what to ask about some slices.
    ///
    /// The slices of a node that is late are asked of their other copies too, and the first answer counts.
    /// `first_time` is that of the first node to finish, which may be this one.
    pub async fn ask_all(
        &self,
        sequence: Sequence,
        mut missing: Slices,
        task: impl Fn(Slices) -> Arc<Task>,
        values: &[u8],
        first_time: &OnceLock<Duration>,
    ) -> Result<Vec<(Answer, Vec<f32>)>> {
        let (mut answers, mut failure) = (Vec::new(), None);
        let mut lacking = Lacking::from([(self.network.peers.address().to_owned(), Slices::ALL)]);
        let (mut asking, mut open) = (FuturesUnordered::new(), Vec::<(String, Slices, Instant)>::new());
        while !missing.is_empty() {
            let patience = LATE_MIN.max(LATE_FACTOR * *first_time.get().unwrap_or(&USUAL_TIME));
            let on_time = open.iter().filter(|(.., since)| since.elapsed() < patience);
            let mut chosen =
                self.choose(on_time.fold(missing, |rest, &(_, slices, _)| rest - slices), &lacking);
            if chosen.is_empty() && open.is_empty() {
                let other = self.choose_unplaced(missing, &lacking);
                chosen.push(other.ok_or_else(|| self.unavailable(missing, failure.take()))?);
            }
            for (node, slices) in chosen {
                *lacking.entry(node.clone()).or_default() |= slices;
                open.push((node.clone(), slices, Instant::now()));
                let task = task(slices);
                asking.push(
                    async move { (self.ask(&node, sequence, slices, &task, values).await, node, slices) },
                );
            }
            let waited = select(asking.next(), self.network.peers.sleep(LATE_MIN)).await;
            let Either::Left((Some((answered, node, slices)), _)) = waited else { continue };
            let at = open.iter().position(|asked| (&asked.0, asked.1) == (&node, slices));
            let (.., since) = open.swap_remove(at.expect("it was asked"));
            let lacks = lacking.entry(node).or_default();
            match answered {
                Ok((answer, _)) if answer.slices.is_empty() => {}
                Ok((answer, values)) if missing.covers(answer.slices) => {
                    first_time.get_or_init(|| since.elapsed());
                    missing = missing - answer.slices;
                    answers.push((answer, values));
                }
                // Another copy has answered for some of them, and this one may yet be needed for the rest.
                Ok((answer, _)) => *lacks = *lacks - answer.slices,
                Err(cause) => (*lacks, failure) = (Slices::ALL, Some(cause)),
            }
        }
        let is_late = |(.., since): &&(_, _, Instant)| since.elapsed() >= LATE_MIN;
        open.iter().filter(is_late).for_each(|(node, ..)| self.network.doubt(node));
        Ok(answers)
    }

    /// Divides slices among as few nodes as it can, since a node scans all that it holds whatever it is asked for.
    fn choose(&self, mut missing: Slices, lacking: &Lacking) -> Vec<(String, Slices)> {
        let lacks = |node: &str| lacking.get(node).copied().unwrap_or_default();
        let mut placed = BTreeMap::<&str, Slices>::new();
        for (slices, nodes) in self.layout.shards() {
            for node in nodes {
                *placed.entry(node).or_default() |= slices - lacks(node);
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
        chosen
    }

    /// While a shard moves, it is on a node that the layout no longer names.
    fn choose_unplaced(&self, missing: Slices, lacking: &Lacking) -> Option<(String, Slices)> {
        let holders = self.id.map(|id| self.network.holders(id)).unwrap_or_default();
        let offers = self.network.peers.members().into_iter().map(|node| {
            let slices = missing - lacking.get(&node).copied().unwrap_or_default();
            (node, slices)
        });
        offers.filter(|(_, slices)| !slices.is_empty()).min_by_key(|(node, slices)| {
            let known = holders.get(node).map_or(0, |&held| (held & *slices).len());
            (Reverse(known), self.network.is_doubted(node))
        })
    }

    fn unavailable(&self, missing: Slices, failure: Option<Failure>) -> EngineError {
        let cause = match failure {
            Some(Failure::Busy(message)) => return EngineError::Cluster { code: Code::QueueFull, message },
            Some(Failure::Other(cause)) => cause,
            None => "no node in touch has loaded them".to_owned(),
        };
        let shards =
            self.layout.shards().enumerate().filter(|&(_, (slices, _))| !(slices & missing).is_empty());
        let (collection, shards) = (self.collection.to_string(), shards.map(|(shard, _)| shard).collect());
        EngineError::ShardsUnavailable { collection, shards, cause }
    }
}
