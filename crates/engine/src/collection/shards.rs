//! What takes all the nodes of a cluster: their statuses and their load, and a sharded collection's snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use truenear_core::{Code, Matrix, PointId, Quoted, RequestError, offload, work};
use truenear_store::{Snapshot, StoreError};
use truenear_table::Row;

use super::{Collection, Shared, State};
use crate::shards::wire::{MALFORMED, Survey};
use crate::shards::{Load, Network, NodeStatus, ShardInfo, Shards, Slices};
use crate::{EngineError, Layout, Result};

/// The part of a node's memory that is left for scratch space and for segments that grow.
const HEADROOM_PARTS: u64 = 8;

impl Shared {
    /// Each sharded collection, with its current view's shards and the memory of one copy.
    pub(crate) fn sharded(&self) -> impl Iterator<Item = (Arc<State>, Shards, u64)> {
        self.open_collections().into_iter().filter(|state| state.unloaded.is_none()).filter_map(|state| {
            let view = state.view().ok()?;
            Some((state, view.shards.clone()?, view.dense_bytes(Slices::ALL)))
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
        let host =
            self.devices.iter().filter_map(|device| device.host_memory()).map(|it| it.budget_bytes).max();
        let capacity = memory_bytes + host.unwrap_or(0);
        let (mut whole_bytes, mut held_bytes, mut held) = (0, 0, BTreeMap::new());
        for state in self.open_collections() {
            let Ok(view) = state.view() else { continue };
            let Some(shards @ Shards { id: Some(id), .. }) = &view.shards else {
                whole_bytes += view.dense_bytes(Slices::ALL);
                continue;
            };
            held_bytes += view.dense_bytes(shards.held);
            held.insert(*id, shards.held);
            let kept = survey.keep.iter().filter(|(collection, _)| collection == id);
            kept.for_each(|&(_, sequence)| state.recent.lock().renew(sequence));
        }
        NodeStatus {
            is_draining: network.is_draining.load(Relaxed),
            memory_bytes,
            free_bytes: memory.iter().map(|it| it.budget_bytes.saturating_sub(it.row_bytes)).sum(),
            room_bytes: memory_bytes.saturating_sub(whole_bytes),
            spare_bytes: (capacity - capacity / HEADROOM_PARTS).saturating_sub(whole_bytes + held_bytes),
            held,
        }
    }

    /// The status of each node that answers, and of this one. They all keep the views that are pinned here.
    pub(crate) async fn survey(&self, network: &Network) -> BTreeMap<String, NodeStatus> {
        let mut survey = Survey::default();
        for (state, Shards { id, .. }, _) in self.sharded() {
            survey.keep.extend(state.recent.lock().pinned().filter_map(|sequence| Some((id?, sequence))));
        }
        let mut statuses = network.survey(&survey).await;
        statuses.insert(network.peers.address().to_owned(), self.answer_survey(network, &survey));
        statuses
    }

    /// The slices that a collection with these settings should have here.
    pub(crate) fn slices_for(&self, settings: &str) -> Slices {
        let placed = self.network.as_ref().zip(Layout::of_settings(settings));
        placed.map_or(Slices::ALL, |(network, layout)| layout.slices_on(network.peers.address()))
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
        let (network, survey) =
            (self.network("draining")?, Survey { drain: Some(drain), ..Survey::default() });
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

impl State {
    /// That of a sharded collection fetches other nodes' vectors as it is written. It may wait for a commit.
    pub(crate) fn snapshot(self: &Arc<Self>) -> Result<Snapshot> {
        let (mut view, log) = (self.view()?, self.log()?);
        let mut snapshot = log.snapshot();
        if view.shards.is_none() {
            return Ok(snapshot);
        }
        // Files that a move has just replaced would pass for those of a dropped collection, which a backup leaves out.
        if view.sequence != snapshot.sequence() || log.id_in_cluster(&self.name).is_err() {
            let writer = offload(usize::MAX, || work::idle(|| self.writer()))?;
            (view, snapshot) = (self.view()?, writer.log.snapshot());
        }
        let (state, pin) = (self.clone(), self.recent.lock().pin(view.sequence));
        let fetch = move |field: &str, ids: &[PointId]| -> Result<_> {
            let (field, _pinned) = (view.schema.field(&state.name, field)?, &pin);
            let rows = state.labels_of_live(&view, ids)?.into_iter().map(Row).collect();
            let values = work::idle(|| pollster::block_on(view.gather(field.index, rows, None)))?;
            let matrix = Matrix::from_f32(field.dense.dimension, values).ok_or(MALFORMED)?;
            Ok(matrix.to_storage(field.dense.storage).bytes().clone())
        };
        let absent =
            |error: EngineError| StoreError::Absent { code: error.code(), message: error.to_string() };
        Ok(snapshot.with_source(move |field, ids| fetch(field, ids).map_err(absent)))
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
