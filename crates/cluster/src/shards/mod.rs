//! What sharded collections need of a running node: a way to its peers, and the loops that place and move shards.

mod calls;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};
use truenear_cluster_log::{LogError, Node};
use truenear_engine::{EngineError, Peers, Replica, Result};

use self::calls::Calls;
pub use self::calls::{Answered, Questions};
use crate::bucket::Bucket;
use crate::error::refusal;
use crate::runtime::blocking;

const TEND_EVERY: Duration = Duration::from_secs(1);
/// A new leader moves no shard for this long, since the other nodes have yet to find it.
const NEW_LEADER: Duration = Duration::from_secs(10);
/// How long a node tries to reach the sequence that another asks about. The other then turns to the next copy.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(4);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(2);

pub(crate) struct NodePeers(Arc<Node<Bucket>>, Calls);

impl NodePeers {
    /// Call it within the runtime that serves requests.
    pub fn new(node: Arc<Node<Bucket>>) -> Self {
        let calls = Calls::new(node.env().clone());
        Self(node, calls)
    }
}

impl Peers for NodePeers {
    fn address(&self) -> &str {
        self.0.address()
    }

    fn members(&self) -> Vec<String> {
        self.0.status().members.into_iter().map(|member| member.address).collect()
    }

    fn ask<'a>(&'a self, node: &'a str, question: Vec<u8>) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        Box::pin(self.1.ask(node, question))
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        let _entered = self.1.runtime.enter();
        Box::pin(sleep(time))
    }
}

pub(crate) async fn answer(node: &Node<Bucket>, replica: &Replica, question: &[u8]) -> Result<Vec<u8>> {
    node.check_whole().map_err(refusal)?;
    let started = Instant::now();
    for attempt in 0.. {
        if let Some(answer) = replica.answer(question).await? {
            return Ok(answer);
        }
        let Some(left) = CATCH_UP_LIMIT.checked_sub(started.elapsed()) else { break };
        if attempt > 0 {
            sleep(ASK_AGAIN_AFTER).await;
        }
        let Ok(caught_up) = timeout(left, node.catch_up()).await else { break };
        caught_up.map_err(refusal)?;
    }
    Err(refusal(LogError::Behind))
}

/// Loading a shard takes long, so it has a loop of its own.
pub(crate) async fn tend(node: &Node<Bucket>, replica: &Arc<Replica>) -> Infallible {
    let placing = async {
        let mut followed_at = Instant::now();
        loop {
            sleep(TEND_EVERY).await;
            if node.status().leader.as_deref() != Some(node.address()) {
                followed_at = Instant::now();
            }
            replica.survey().await;
            let (replica, leads) = (replica.clone(), followed_at.elapsed() >= NEW_LEADER);
            let placed = blocking(move || if leads { replica.place_shards() } else { Ok(()) });
            if let Err(error) = placed.await {
                tracing::warn!(%error, "shards could not be placed");
            }
        }
    };
    let moving = async {
        loop {
            sleep(TEND_EVERY).await;
            // A node that is catching up has only an old layout to go by.
            if node.ready().is_ok() {
                let replica = replica.clone();
                let moved = blocking(move || {
                    replica.move_shards();
                    Ok::<_, EngineError>(())
                });
                drop(moved.await);
            }
        }
    };
    tokio::select! {
        never = placing => never,
        never = moving => never,
    }
}
