//! The real world of a node: an object store, its peers and the system's clocks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::time::{Instant, timeout};
use truenear_bucket::Address;
use truenear_bucket::object_store::path::Path;
use truenear_bucket::object_store::prefix::PrefixStore;
use truenear_bucket::object_store::{
    self, BackoffConfig, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};
use truenear_cluster_log::{Condition, Env, Folder, Key, LogError, Object, Reply, Request, Result};

use crate::error::last_cause;
use crate::peers::Peers;
use crate::runtime::RUNTIME;

/// For a slot, a beat or the head, on which failover waits.
const SMALL_LIMIT: Duration = Duration::from_secs(5);
const PART_LIMIT: Duration = Duration::from_secs(60);
/// For listing or deleting any number of objects.
const GARBAGE_LIMIT: Duration = Duration::from_mins(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Get,
    PutSlot,
    PutData,
    /// A beat or the head.
    PutOther,
    List,
    Delete,
}

impl Operation {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Get, "get"),
        (Self::PutSlot, "put_slot"),
        (Self::PutData, "put_data"),
        (Self::PutOther, "put_other"),
        (Self::List, "list"),
        (Self::Delete, "delete"),
    ];
}

/// Totals for one [`Operation`]. The store's client may have retried a request that counts once here.
#[derive(Default)]
pub struct RequestCounts {
    pub requests: AtomicU64,
    pub errors: AtomicU64,
    pub bytes: AtomicU64,
}

/// A cheap handle.
#[derive(Clone)]
pub(crate) struct Bucket {
    store: Arc<dyn ObjectStore>,
    counts: Arc<[RequestCounts; Operation::ALL.len()]>,
    pub peers: Arc<Peers>,
    started: Instant,
}

pub(crate) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn path(key: Key) -> Path {
    key.to_string().into()
}

/// The store's own words if it answered, and else the client's with their last cause, such as a refused connection.
fn failed(error: Error) -> LogError {
    let message = error.to_string();
    let element = |name| Some(message.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim());
    if let Some((code, said)) = element("Code").zip(element("Message")) {
        return LogError::Bucket(format!("{code}: {}", said.lines().next().unwrap_or_default()));
    }
    let cause = last_cause(&error);
    LogError::Bucket(if message.contains(&cause) { message } else { format!("{message}: {cause}") })
}

impl Bucket {
    pub fn open(address: &Address, peers: Peers) -> Result<Self> {
        // The log has its own ways on after a failure, so the client gives up soon.
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(25),
            max_backoff: Duration::from_millis(400),
            base: 3.0,
        };
        let store = address
            .open(RetryConfig { backoff, max_retries: 4, retry_timeout: PART_LIMIT })
            .map_err(failed)?;
        let store = Arc::new(PrefixStore::new(store, address.path.clone()));
        Ok(Self { store, counts: Arc::default(), peers: Arc::new(peers), started: Instant::now() })
    }

    pub fn counts(&self, operation: Operation) -> &RequestCounts {
        &self.counts[operation as usize]
    }

    /// Runs a request as a task of its own, so that parts go over several cores, and go on while nobody waits.
    async fn request<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        operation: Operation,
        limit: Duration,
        send: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> Result<T> {
        let (counts, sent) = (self.counts(operation), send(self.store.clone()));
        counts.requests.fetch_add(1, Relaxed);
        let outcome = match RUNTIME.spawn(async move { timeout(limit, sent).await }).await {
            Ok(Ok(answer)) => answer.map_err(failed),
            Ok(Err(_)) => Err(LogError::Bucket(format!("it gave no answer in {} seconds", limit.as_secs()))),
            Err(panic) => Err(LogError::Bucket(panic.to_string())),
        };
        counts.errors.fetch_add(outcome.is_err().into(), Relaxed);
        outcome
    }
}

fn limit_for(key: Key) -> Duration {
    if matches!(key, Key::Data(..)) { PART_LIMIT } else { SMALL_LIMIT }
}

impl Env for Bucket {
    type Version = UpdateVersion;

    async fn get(&self, key: Key) -> Result<Option<Object<UpdateVersion>>> {
        let get = |store: Arc<dyn ObjectStore>| async move {
            let found = match store.get(&path(key)).await {
                Err(Error::NotFound { .. }) => return Ok(None),
                found => found?,
            };
            let version =
                UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok(Some(Object { bytes: found.bytes().await?, version }))
        };
        let object = self.request(Operation::Get, limit_for(key), get).await?;
        let bytes = object.as_ref().map_or(0, |object| object.bytes.len());
        self.counts(Operation::Get).bytes.fetch_add(bytes as u64, Relaxed);
        Ok(object)
    }

    async fn put(&self, key: Key, bytes: Bytes, condition: Condition<UpdateVersion>) -> Result<bool> {
        let operation = match key {
            Key::Slot(_) => Operation::PutSlot,
            Key::Data(..) => Operation::PutData,
            Key::Head | Key::Beat(_) => Operation::PutOther,
        };
        let mode = match condition {
            Condition::Always => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Unchanged(version) => PutMode::Update(version),
        };
        self.counts(operation).bytes.fetch_add(bytes.len() as u64, Relaxed);
        let put = |store: Arc<dyn ObjectStore>| async move {
            match store.put_opts(&path(key), bytes.into(), mode.into()).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                other => other.map(|_| true),
            }
        };
        self.request(operation, limit_for(key), put).await
    }

    async fn list(&self, folder: Folder, end: Key) -> Result<Vec<Key>> {
        // Stores list in the order of names. One that does not only leaves some garbage for the next time.
        let list = |store: Arc<dyn ObjectStore>| {
            let objects = store.list(Some(&folder.name().into()));
            let keys = objects
                .try_filter_map(|object| std::future::ready(Ok(object.location.as_ref().parse().ok())));
            keys.try_take_while(move |&key: &Key| std::future::ready(Ok(key < end))).try_collect()
        };
        self.request(Operation::List, GARBAGE_LIMIT, list).await
    }

    async fn delete(&self, keys: Vec<Key>) -> Result<()> {
        let delete = |store: Arc<dyn ObjectStore>| async move {
            let mut deleted = store.delete_stream(stream::iter(keys).map(|key| Ok(path(key))).boxed());
            while let Some(outcome) = deleted.next().await {
                outcome
                    .map(drop)
                    .or_else(|error| if let Error::NotFound { .. } = error { Ok(()) } else { Err(error) })?;
            }
            Ok(())
        };
        self.request(Operation::Delete, GARBAGE_LIMIT, delete).await
    }

    async fn call(&self, address: &str, request: Request) -> Result<Reply> {
        self.peers.ask(address, request).await
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    async fn sleep_until(&self, time: Duration) {
        tokio::time::sleep_until(self.started + time).await;
    }

    fn wall_ms(&self) -> u64 {
        milliseconds(SystemTime::now())
    }

    fn random(&self) -> u64 {
        rand::random()
    }
}
