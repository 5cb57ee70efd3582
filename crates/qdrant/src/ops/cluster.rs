//! A cluster and a collection's shards, in the terms of Qdrant's peers and its consensus.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};
use truenear_cluster::{Cluster, ClusterStatus};
use truenear_engine::ShardInfo;

use super::Call;
use crate::error::Result;

/// Qdrant numbers its peers.
fn peer_id(address: &str) -> u64 {
    crc32fast::hash(address.as_bytes()).into()
}

#[derive(Default, Serialize)]
pub struct CollectionCluster {
    pub peer_id: u64,
    pub shard_count: u64,
    pub local_shards: Vec<LocalShard>,
    pub remote_shards: Vec<RemoteShard>,
    /// A node loads a shard from the bucket, so no peer ever sends one.
    shard_transfers: [(); 0],
}

#[derive(Serialize)]
pub struct LocalShard {
    pub shard_id: u32,
    pub points_count: u64,
    pub state: ReplicaState,
}

#[derive(Serialize)]
pub struct RemoteShard {
    pub shard_id: u32,
    pub peer_id: u64,
    pub state: ReplicaState,
}

#[derive(Clone, Copy, Serialize)]
pub enum ReplicaState {
    Active,
    /// It is placed on a node that has yet to load it, or that does not answer.
    Recovery,
}

impl Call {
    pub fn cluster(&self, cluster: Option<&Cluster>) -> Result<Value> {
        self.engine.check_server_read()?;
        let Some(cluster) = cluster else { return Ok(json!({"status": "disabled"})) };
        let ClusterStatus { node, log, error } = cluster.status()?;
        let peers =
            log.members.iter().map(|it| (peer_id(&it.address).to_string(), json!({"uri": it.address})));
        let role = if log.leader.as_ref() == Some(&node) { "Leader" } else { "Follower" };
        let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Ok(json!({
            "status": "enabled", "peer_id": peer_id(&node), "peers": Value::from_iter(peers),
            "raft_info": {
                "term": log.term, "commit": log.newest,
                "pending_operations": log.newest.saturating_sub(log.applied.slot),
                "leader": log.leader.as_deref().map(peer_id), "role": role, "is_voter": true,
            },
            "consensus_thread_status": match error {
                None => json!({"consensus_thread_status": "working", "last_update": now}),
                Some(error) => json!({"consensus_thread_status": "stopped_with_err", "err": error.to_string()}),
            },
            "message_send_failures": {},
        }))
    }

    pub async fn collection_cluster(&self) -> Result<CollectionCluster> {
        let (shards, own) = (self.collection()?.shards().await?, self.engine.address()?);
        let (peer_id, shard_count) = (peer_id(own.unwrap_or_default()), shards.len() as u64);
        let mut info = CollectionCluster { peer_id, shard_count, ..CollectionCluster::default() };
        for (ShardInfo { points, nodes, loaded }, shard_id) in shards.into_iter().zip(0..) {
            let waiting = nodes.iter().filter(|node| !loaded.contains(node));
            let copies = (loaded.iter().map(|node| (Some(node.as_str()), ReplicaState::Active)))
                .chain(waiting.map(|node| (Some(node.as_str()), ReplicaState::Recovery)))
                .chain(own.is_none().then_some((None, ReplicaState::Active)));
            for (node, state) in copies {
                match node.filter(|_| node != own) {
                    None => info.local_shards.push(LocalShard { shard_id, points_count: points, state }),
                    Some(node) => {
                        info.remote_shards.push(RemoteShard { shard_id, peer_id: self::peer_id(node), state })
                    }
                }
            }
        }
        Ok(info)
    }
}
