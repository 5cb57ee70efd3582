//! What a node needs from the world: the bucket, its peers, clocks and randomness.

use std::time::Duration;

use bytes::Bytes;

use crate::{Folder, Key, Reply, Request, Result};

pub struct Object<V> {
    pub bytes: Bytes,
    pub version: V,
}

pub enum Condition<V> {
    Always,
    Absent,
    Unchanged(V),
}

/// The four rules that keep failover safe through any pause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Never delete a takeover slot.
    KeepTakeovers,
    /// Raise the floor before deleting slots below it.
    RaiseFloorFirst,
    /// After creating a takeover slot, lead only if the floor has not passed it.
    CheckOwnTakeover,
    /// After reading a 404 or a takeover slot, believe it only if the floor has not passed it.
    CheckWhatIsRead,
}

/// Every call ends within a limit of the implementation's own. A change that fails may still take effect, at any
/// later time.
pub trait Env: Send + Sync + 'static {
    /// Tells one content of an object from another.
    type Version: Clone + Send + Sync;

    fn get(&self, key: Key) -> impl Future<Output = Result<Option<Object<Self::Version>>>> + Send;

    /// Gives false if the condition did not hold. The call's own earlier attempt may be the reason.
    fn put(
        &self,
        key: Key,
        bytes: Bytes,
        condition: Condition<Self::Version>,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// The folder's keys. It may leave out those from `end` on.
    fn list(&self, folder: Folder, end: Key) -> impl Future<Output = Result<Vec<Key>>> + Send;

    fn delete(&self, keys: Vec<Key>) -> impl Future<Output = Result<()>> + Send;

    /// Has the node at `address` run [`Node::answer`](crate::Node::answer).
    fn call(&self, address: &str, request: Request) -> impl Future<Output = Result<Reply>> + Send;

    /// A clock that never goes back, from any origin.
    fn now(&self) -> Duration;

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Send;

    /// Milliseconds since 1970. It only dates history.
    fn wall_ms(&self) -> u64;

    fn random(&self) -> u64;

    /// The simulation drops each rule in turn, to show that it finds the fault.
    fn keeps(&self, _: Rule) -> bool {
        true
    }
}

pub(crate) async fn sleep(env: &impl Env, time: Duration) {
    env.sleep_until(env.now() + time).await;
}

/// Gives `None` if `work` takes longer than `limit`.
pub(crate) async fn within<T>(env: &impl Env, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(env, limit) => None,
    }
}
