//! A node's duties to sharded collections: it answers for its shards, loads and drops them, and as leader places them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::{Quoted, cost_of_copy, offload};
use truenear_store::CollectionChange;

use super::Replica;
use crate::collection::State;
use crate::query::answer_search;
use crate::shards::wire::{self, Answer, MALFORMED, Question, Task};
use crate::shards::{Shards, Slices};
use crate::view::View;
use crate::{EngineError, Result};

/// How long a node waits before it tries again to load shards that did not fit.
const BACK_OFF: Duration = Duration::from_secs(30);

fn held(view: &View) -> Slices {
    view.shards.as_ref().map_or(Slices::NONE, |shards| shards.held)
}

impl Replica {
    /// Answers another node's [`Peers::ask`](crate::Peers::ask). It gives `None` if this node has yet to apply
    /// something that the other has.
    pub async fn answer(&self, question: &[u8]) -> Result<Option<Vec<u8>>> {
        let (Question { collection, id, sequence, declared, slices, task }, values) =
            offload(question.len(), || wire::decode::<Question>(question))?;
        let state = match self.0.shared.names.read().resolve(&collection) {
            Err(EngineError::CollectionNotFound(_)) => return Ok(None),
            found => found?,
        };
        let current = state.view()?;
        let Some(own) = current.shards.as_ref().filter(|own| own.id == id && current.sequence >= sequence)
        else {
            return Ok(None);
        };
        if let Task::Holds = task {
            return Ok(Some(wire::encode(&Answer { slices: slices & own.held, ..Answer::default() }, &[])));
        }
        let mut views = state.views_at(sequence)?;
        views.retain(|view| declared.is_none() || view.shards.as_ref().map(|own| own.declared) == declared);
        let Some(view) = views.into_iter().max_by_key(|view| (held(view) & slices).len()) else {
            return if current.sequence == sequence {
                Ok(None)
            } else {
                Err(EngineError::ViewGone(sequence))
            };
        };
        let slices = slices & held(&view);
        let (answer, values) = match (task, &view.shards) {
            (Task::Search(search), Some(shards)) if !slices.is_empty() => {
                answer_search(&state, &view, shards, slices, search, values).await?
            }
            (Task::Gather { field, mut ids }, _) if field < view.fields.len() => {
                ids.retain(|id| slices.has_id(id));
                let labels: Option<Vec<_>> = state.labels_in(&view, ids).await?.into_iter().collect();
                let values = view.gather_held(field, &labels.ok_or(MALFORMED)?, None).await?;
                (Answer { slices, ..Answer::default() }, values)
            }
            _ => Default::default(),
        };
        let cost = cost_of_copy(size_of_val(&values[..]))
            + answer.hits.iter().flatten().map(|ids| 16 * ids.len()).sum::<usize>();
        Ok(Some(offload(cost, || wire::encode(&answer, bytemuck::cast_slice(&values)))))
    }

    fn sharded(&self) -> impl Iterator<Item = (Arc<State>, Shards)> {
        let all = self.0.shared.open_collections().into_iter().filter(|state| state.unloaded.is_none());
        all.filter_map(|state| Some((state.clone(), state.view().ok()?.shards.clone()?)))
    }

    /// Moves shards off the nodes that have left, and onto those that have joined. Only a leader can. Blocks.
    pub fn place_shards(&self) -> Result<()> {
        for (state, Shards { layout, .. }) in self.sharded() {
            let load = self.0.shared.load_beside(&state.name);
            if (*layout).clone().balanced(&load) == *layout {
                continue;
            }
            let mut writer = state.writer()?;
            let Some(shards) = &writer.draft.view.shards else { continue };
            let layout = (*shards.layout).clone().balanced(&load);
            let settings = layout.put_in(&writer.log.settings())?;
            writer.change(&state, CollectionChange::Settings(settings))?;
            tracing::info!(collection = %Quoted(&state.name), nodes = ?layout.nodes, "placed shards");
        }
        Ok(())
    }

    /// Lets go of the views that other nodes can no longer need.
    pub fn expire_views(&self) {
        self.sharded().for_each(|(state, _)| state.recent.lock().expire());
    }

    /// Drops the shards that their new nodes have loaded, and loads those that were placed here. Blocks.
    pub fn move_shards(&self) {
        for (state, shards) in self.sharded() {
            if let Err(error) = state.drop_moved(&shards).and_then(|()| state.load_placed()) {
                tracing::warn!(collection = %Quoted(&state.name), %error, "shards could not be loaded");
            }
        }
    }
}

impl State {
    fn drop_moved(&self, shards: &Shards) -> Result<()> {
        let spare = shards.held - shards.layout.slices_on(shards.network.peers.address());
        let mut moved = Slices::NONE;
        for (slices, nodes) in shards.layout.shards().filter(|&(slices, _)| !(slices & spare).is_empty()) {
            let holds = |node: &String| {
                let answer = pollster::block_on(shards.ask(node, 0, slices, &Task::Holds, &[]));
                answer.is_ok_and(|(answer, _)| answer.slices == slices)
            };
            if !nodes.is_empty() && nodes.iter().all(holds) {
                moved = moved | slices;
            }
        }
        if moved.is_empty() { Ok(()) } else { self.drop_slices(moved) }
    }

    /// If they do not all fit, it loads one more shard if it can.
    fn load_placed(&self) -> Result<()> {
        let Some(Shards { layout, held, network, .. }) = self.view()?.shards.clone() else { return Ok(()) };
        let missing = layout.slices_on(network.peers.address()) - held;
        let next = layout.shards().map(|(slices, _)| slices & missing).find(|slices| !slices.is_empty());
        let is_resting = self.load_failed_at.lock().is_some_and(|time| time.elapsed() < BACK_OFF);
        let Some(next) = next.filter(|_| !is_resting) else { return Ok(()) };
        let loaded = match self.load_slices(missing) {
            Err(_) if next != missing => self.load_slices(next),
            outcome => outcome,
        };
        loaded.inspect_err(|_| *self.load_failed_at.lock() = Some(Instant::now()))
    }
}
