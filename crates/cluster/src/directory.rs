//! How a data directory joins a cluster, leaves one, or is made from one's history.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use truenear_bucket::Address;
use truenear_cluster_log::{Head, LogError, Position, check_conditions, replay_until};
use truenear_store::{Membership, RealFs, Slices, Store, StoreConfig};

use crate::ClusterError;
use crate::bucket::{Bucket, milliseconds};
use crate::checkpoint::Checkpointed;
use crate::peers::Peers;
use crate::replica::Directory;
use crate::runtime::RUNTIME;

type Result<T> = std::result::Result<T, ClusterError>;

/// Stands for the cluster of a directory that is being restored, so that no server starts on a part of it.
const RESTORING: &str = "an unfinished restore";

pub(crate) fn position(membership: &Membership) -> Option<Position> {
    membership.applied.map(|(slot, checksum)| Position { slot, checksum })
}

fn offline(bucket: &Bucket, store: &Store) -> Checkpointed<Store> {
    let directory = Directory { bucket: bucket.clone(), target: Arc::new(store.clone()) };
    Checkpointed { directory, erase_after: Duration::MAX }
}

/// Makes the directory a member of the bucket's cluster, which it starts if there is none. Blocks.
///
/// Gives `None` if the bucket does not answer and the directory holds a whole copy, which can serve local reads.
pub(crate) fn join(address: &Address, bucket: &Bucket, store: &Store) -> Result<Option<Head>> {
    let own = store.membership();
    let applied_slot = own.as_deref().and_then(position).map(|applied| applied.slot);
    let head = match RUNTIME.block_on(Head::find(bucket)) {
        Ok(Some(head)) => head,
        Ok(None) if own.is_none() || applied_slot == Some(0) => found(address, bucket, store)?,
        Ok(None) => return Err(ClusterError::ClusterGone(address.clone())),
        Err(LogError::Bucket(_)) if applied_slot.is_some() => return Ok(None),
        Err(error) => return Err(ClusterError::in_bucket(address)(error)),
    };
    if store.membership().is_some_and(|own| own.cluster == head.cluster) {
        return Ok(Some(head));
    }
    if own.is_some() && (applied_slot != Some(0) || !store.names().is_empty()) {
        return Err(ClusterError::OtherCluster(address.clone()));
    }
    let joined = store
        .names()
        .is_empty()
        .then(|| Membership { cluster: head.cluster.clone(), ..Membership::default() });
    let is_joined = joined.is_some();
    store.change_membership(|membership| *membership = joined)?;
    if is_joined { Ok(Some(head)) } else { Err(ClusterError::BothHoldData(address.clone())) }
}

/// The directory becomes the first checkpoint. It is marked first, so that after a crash it still knows its cluster.
fn found(address: &Address, bucket: &Bucket, store: &Store) -> Result<Head> {
    let failed = ClusterError::in_bucket(address);
    RUNTIME.block_on(check_conditions(bucket)).map_err(&failed)?;
    let cluster = store
        .membership()
        .map_or_else(|| format!("{:032x}", rand::random::<u128>()), |own| own.cluster.clone());
    let names = store.names();
    tracing::info!(bucket = %address, collections = names.len(), "starting a cluster");
    let (version, ids) = (names.len() as u64, names.into_iter().zip(1..).collect());
    let founder = Membership { cluster: cluster.clone(), applied: Some((0, 0)), version, ids };
    store.change_membership(|membership| *membership = Some(founder))?;
    let first = RUNTIME.block_on(offline(bucket, store).first()).map_err(&failed)?;
    RUNTIME.block_on(Head::create(bucket, &cluster, first)).map_err(&failed)
}

fn open(address: &Address) -> Result<(Bucket, Head)> {
    let failed = ClusterError::in_bucket(address);
    let bucket = Bucket::open(address, Peers::default()).map_err(&failed)?;
    let head = RUNTIME.block_on(Head::find(&bucket)).map_err(&failed)?;
    Ok((bucket, head.ok_or_else(|| ClusterError::NoCluster(address.clone()))?))
}

/// Makes a stopped node's directory that of a lone server, and gives its collections' names. With a bucket, it
/// first takes the writes that it lacks. Nothing is written to the bucket. Blocks.
pub fn detach(dir: &Path, address: Option<&Address>) -> Result<Vec<String>> {
    let not_member = || ClusterError::NotMember(dir.to_owned());
    if !dir.join("format").exists() {
        return Err(not_member());
    }
    let store = Store::open(Arc::new(RealFs), dir, &StoreConfig::default())?;
    let own = store.membership().filter(|own| own.cluster != RESTORING).ok_or_else(not_member)?;
    let lacks_shards = |name: &String| store.collection(name).is_ok_and(|it| it.held() != Slices::ALL);
    let partial = || store.names().into_iter().find(lacks_shards);
    if let Some(address) = address {
        let (bucket, head) = open(address)?;
        if head.cluster != own.cluster {
            return Err(ClusterError::OtherCluster(address.clone()));
        }
        let replica = offline(&bucket, &store);
        let replay = |applied| {
            let replayed = RUNTIME.block_on(replay_until(&bucket, &replica, applied, u64::MAX));
            replayed.map_err(ClusterError::in_bucket(address))
        };
        // This fails if the bucket lacks writes that the directory has, which loading a checkpoint would discard.
        replay(position(&own))?;
        if partial().is_some() {
            // A checkpoint replaces each collection that lacks some shards.
            replay(None)?;
        }
    } else if let Some(collection) = partial() {
        return Err(ClusterError::LacksShards { dir: dir.to_owned(), collection });
    } else if own.applied.is_none() {
        return Err(ClusterError::NotLoaded(dir.to_owned()));
    }
    store.change_membership(|membership| *membership = None)?;
    Ok(store.names())
}

/// Fills an empty directory with the cluster as it was at `time`, for a lone server or to start another cluster.
/// Gives its collections' names, and the time of the last change that it took. Blocks.
pub fn restore(address: &Address, time: Option<SystemTime>, dir: &Path) -> Result<(Vec<String>, SystemTime)> {
    let time_of = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
    let ((bucket, head), time_ms) = (open(address)?, time.map_or(u64::MAX, milliseconds));
    if time_ms < head.kept_since_ms() {
        return Err(ClusterError::BeforeHistory { kept_since: time_of(head.kept_since_ms()) });
    }
    let store = Store::open(Arc::new(RealFs), dir, &StoreConfig::default())?;
    if !store.membership().map_or(store.names().is_empty(), |own| own.cluster == RESTORING) {
        return Err(ClusterError::NotEmpty(dir.to_owned()));
    }
    // With no ids, whatever an earlier attempt left is dropped.
    let restoring = Membership { cluster: RESTORING.into(), ..Membership::default() };
    store.change_membership(|membership| *membership = Some(restoring))?;
    let replayed = RUNTIME.block_on(replay_until(&bucket, &offline(&bucket, &store), None, time_ms));
    let reached_ms = replayed.map_err(ClusterError::in_bucket(address))?;
    store.change_membership(|membership| *membership = None)?;
    Ok((store.names(), time_of(reached_ms)))
}
