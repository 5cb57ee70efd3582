//! The cluster as one node sees it, for both transports.

use schemars::JsonSchema;
use serde::Serialize;
use truenear_cluster::{ClusterStatus, Member};
use truenear_engine::{CollectionInfo, ShardInfo};
use truenear_proto::v1 as pb;

use crate::{Api, ErrorReport, Result};

#[derive(Default, Serialize, JsonSchema)]
pub struct ClusterReport {
    /// The address at which its peers reach the node that answers. It is null on a server without a bucket.
    node: Option<String>,
    /// Null unless that node leads, or is in touch with the one that does.
    leader: Option<String>,
    /// The slot of the log at which the latest leader took over.
    term: u64,
    /// The nodes that are in touch with the leader, and the one that answers.
    nodes: Vec<ClusterNode>,
    /// Why the node that answers cannot follow the log at present.
    error: Option<ErrorReport>,
    /// Those that are sharded.
    collections: Vec<ShardedCollection>,
}

#[derive(Serialize, JsonSchema)]
struct ClusterNode {
    id: String,
    /// The last slot of the log that it had applied when it last said.
    applied_slot: u64,
    /// Whether it is giving its shards to the other nodes.
    draining: bool,
    /// The budgets of its devices. This and `free_bytes` are null if it does not answer.
    memory_bytes: Option<u64>,
    /// The part of those that holds no vectors.
    free_bytes: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct ShardedCollection {
    name: String,
    /// The copies that each shard should have.
    replicas: u32,
    shards: Vec<ShardPlacement>,
}

#[derive(Serialize, JsonSchema)]
struct ShardPlacement {
    points: u64,
    /// The nodes that it is placed on.
    nodes: Vec<String>,
    /// Those that answer and hold it. While it moves, they are others.
    loaded: Vec<String>,
}

impl Api {
    pub(crate) async fn cluster_report(&self) -> Result<ClusterReport> {
        self.engine().check_server_read()?;
        let Some(cluster) = self.cluster() else { return Ok(ClusterReport::default()) };
        let (ClusterStatus { node, log, error }, statuses) =
            (cluster.status()?, self.engine().survey().await?);
        let nodes = log.members.into_iter().map(|Member { address, applied }| {
            let status = statuses.get(&address);
            ClusterNode {
                id: address,
                applied_slot: applied,
                draining: status.is_some_and(|status| status.is_draining),
                memory_bytes: status.map(|status| status.memory_bytes),
                free_bytes: status.map(|status| status.free_bytes),
            }
        });
        let sharded = |CollectionInfo { name, layout, shards, .. }| {
            let shard = |ShardInfo { points, nodes, loaded }| ShardPlacement { points, nodes, loaded };
            Some(ShardedCollection {
                name,
                replicas: layout?.replicas,
                shards: shards.into_iter().map(shard).collect(),
            })
        };
        Ok(ClusterReport {
            node: Some(node),
            leader: log.leader,
            term: log.term,
            nodes: nodes.collect(),
            error: error.map(|error| ErrorReport::new(error.code(), &error)),
            collections: self.engine().collections()?.into_iter().filter_map(sharded).collect(),
        })
    }

    pub(crate) async fn update_node(&self, node: &str, draining: bool) -> Result<ClusterReport> {
        self.engine().drain(node, draining).await?;
        self.cluster_report().await
    }
}

impl From<ClusterReport> for pb::Cluster {
    fn from(ClusterReport { node, leader, term, nodes, error, collections }: ClusterReport) -> Self {
        let nodes =
            nodes.into_iter().map(|ClusterNode { id, applied_slot, draining, memory_bytes, free_bytes }| {
                pb::ClusterNode { id, applied_slot, draining, memory_bytes, free_bytes }
            });
        let collections = collections.into_iter().map(|ShardedCollection { name, replicas, shards }| {
            let shard =
                |ShardPlacement { points, nodes, loaded }| pb::ShardPlacement { points, nodes, loaded };
            pb::ShardedCollection { name, replicas, shards: shards.into_iter().map(shard).collect() }
        });
        let (nodes, collections) = (nodes.collect(), collections.collect());
        Self { node, leader, term, nodes, error: error.map(Into::into), collections }
    }
}
