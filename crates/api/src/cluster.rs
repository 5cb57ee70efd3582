//! The cluster as one node sees it, for both transports.

use schemars::JsonSchema;
use serde::Serialize;
use truenear_cluster::{ClusterStatus, Member};
use truenear_proto::v1 as pb;

use crate::ErrorReport;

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
}

#[derive(Serialize, JsonSchema)]
struct ClusterNode {
    id: String,
    /// The last slot of the log that it had applied when it last said.
    applied_slot: u64,
}

impl From<ClusterStatus> for ClusterReport {
    fn from(ClusterStatus { node, log, error }: ClusterStatus) -> Self {
        let nodes = log
            .members
            .into_iter()
            .map(|Member { address, applied }| ClusterNode { id: address, applied_slot: applied });
        let error = error.map(|error| ErrorReport::new(error.code(), &error));
        Self { node: Some(node), leader: log.leader, term: log.term, nodes: nodes.collect(), error }
    }
}

impl From<ClusterReport> for pb::Cluster {
    fn from(ClusterReport { node, leader, term, nodes, error }: ClusterReport) -> Self {
        let nodes =
            nodes.into_iter().map(|ClusterNode { id, applied_slot }| pb::ClusterNode { id, applied_slot });
        Self { node, leader, term, nodes: nodes.collect(), error: error.map(Into::into) }
    }
}
