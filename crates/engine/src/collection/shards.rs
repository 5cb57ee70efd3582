//! What a node knows of all its sharded collections together: its own status, and every node's load.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use truenear_core::{Code, Quoted, RequestError};

use super::{Collection, Shared, State};
use crate::shards::wire::Survey;
use crate::shards::{Load, Network, NodeStatus, ShardInfo, Shards};
use crate::view::View;
use crate::{EngineError, Result};

impl View {
    /// About the memory of one copy of its dense vectors, with their codes.
    pub(crate) fn dense_bytes(&self) -> u64 {
        let shapes = self.fields.iter().map(|field| (field.vector_count(), field.table.field()));
        shapes.map(|(rows, shape)| rows * (shape.row_bytes() as u64 + u64::from(shape.dimension))).sum()
    }
}

impl Shared {
    /// Each sharded collection, with its current view's shards and [`View::dense_bytes`].
    pub(crate) fn sharded(&self) -> impl Iterator<Item = (Arc<State>, Shards, u64)> {
        self.open_collections().into_iter().filter(|state| state.unloaded.is_none()).filter_map(|state| {
            let view = state.view().ok()?;
            Some((state, view.shards.clone()?, view.dense_bytes()))
        })
    }

    pub(crate) fn network(&self, member: &'static str) -> Result<&Network> {
        let lone = || RequestError::rule(member, "needs a cluster, and this server has no --bucket");
        Ok(self.network.as_deref().ok_or_else(lone)?)
    }

    /// Does what a survey asks, and gives this node's status.
    pub(crate) fn answer_survey(&self, network: &Network, survey: &Survey) -> NodeStatus {
        survey.drain.into_iter().for_each(|drain| network.is_draining.store(drain, Relaxed));
        let memory = Vec::from_iter(self.devices.iter().map(|device| device.memory()));
        let memory_bytes = memory.iter().map(|memory| memory.budget_bytes).sum();
        let (mut room_bytes, mut held) = (memory_bytes, BTreeMap::new());
        for view in self.open_collections().iter().filter_map(|state| state.view().ok()) {
            match &view.shards {
                Some(shards) => held.extend(shards.id.map(|id| (id, shards.held))),
                None => room_bytes = u64::saturating_sub(room_bytes, view.dense_bytes()),
            }
        }
        let free_bytes = memory.iter().map(|it| it.budget_bytes.saturating_sub(it.row_bytes)).sum();
        NodeStatus {
            is_draining: network.is_draining.load(Relaxed),
            memory_bytes,
            free_bytes,
            room_bytes,
            held,
        }
    }

    /// The status of each node that answers, and of this one.
    pub(crate) async fn survey(&self, network: &Network) -> BTreeMap<String, NodeStatus> {
        let mut statuses = network.survey(&Survey::default()).await;
        statuses.insert(network.peers.address().to_owned(), self.answer_survey(network, &Survey::default()));
        statuses
    }

    /// The load of this node and of these others, but for those that are draining.
    pub(crate) fn load(&self, network: &Network, mut others: BTreeMap<String, NodeStatus>) -> Load {
        others.insert(network.peers.address().to_owned(), self.answer_survey(network, &Survey::default()));
        // Shards must be somewhere.
        if others.values().any(|status| !status.is_draining) {
            others.retain(|_, status| !status.is_draining);
        }
        let mut load = Load::new(others.into_iter().map(|(node, status)| (node, status.room_bytes)));
        self.sharded().for_each(|(_, shards, bytes)| load.add(&shards.layout, bytes));
        load
    }

    pub(crate) async fn drain(&self, node: &str, drain: bool) -> Result<()> {
        let (network, survey) = (self.network("draining")?, Survey { drain: Some(drain) });
        let refusal =
            |code, problem| EngineError::Cluster { code, message: format!("{} {problem}", Quoted(node)) };
        let (members, mut statuses) = (network.peers.members(), self.survey(network).await);
        if !members.iter().any(|member| member == node) {
            return Err(refusal(Code::InvalidRequest, format!("is not one of the nodes {members:?}")));
        }
        statuses.remove(node);
        if drain && statuses.values().all(|other| other.is_draining) {
            return Err(refusal(Code::InvalidRequest, "has no other node to give its shards to".to_owned()));
        }
        if node == network.peers.address() {
            self.answer_survey(network, &survey);
            return Ok(());
        }
        let asked = network.ask_status(node, &survey).await;
        asked.map(drop).map_err(|cause| refusal(Code::ReplicaBehind, format!("cannot be reached: {cause}")))
    }
}

impl Collection {
    /// Asks the nodes what they hold. A collection without shards has one, which every node holds.
    pub async fn shards(&self) -> Result<Vec<ShardInfo>> {
        self.rights().check_read_whole()?;
        let (view, shared) = (self.0.view()?, &self.0.shared);
        if let Some(shards) = &view.shards {
            shared.survey(&shards.network).await;
            return Ok(shards.describe());
        }
        let nodes = shared.network.as_ref().map(|network| network.peers.members()).unwrap_or_default();
        Ok(vec![ShardInfo { points: view.count as u64, loaded: nodes.clone(), nodes }])
    }
}
