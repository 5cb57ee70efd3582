//! A node's duties to sharded collections: it answers for its shards, and as leader places them.

use truenear_core::{Code, Quoted, cost_of_copy, offload};
use truenear_store::CollectionChange;

use super::Replica;
use crate::query::answer_search;
use crate::shards::wire::{self, Answer, MALFORMED, Message, Question, Task};
use crate::shards::{Shards, Slices};
use crate::view::View;
use crate::{EngineError, Result};

fn held(view: &View) -> Slices {
    view.shards.as_ref().map_or(Slices::NONE, |shards| shards.held)
}

impl Replica {
    /// Answers another node's [`Peers::ask`](crate::Peers::ask). It gives `None` if this node has yet to apply
    /// something that the other has.
    pub async fn answer(&self, message: &[u8]) -> Result<Option<Vec<u8>>> {
        let shared = &self.0.shared;
        let (answer, values) = match offload(message.len(), || wire::decode::<Message>(message))? {
            (Message::Survey(survey), _) => {
                return Ok(Some(wire::encode(
                    &shared.answer_survey(shared.network("shards")?, &survey),
                    &[],
                )));
            }
            (Message::Question(question), values) => match self.answer_question(question, values).await {
                Ok(Some(answer)) => answer,
                Err(error) if error.code() == Code::QueueFull => {
                    (Answer { busy: Some(error.to_string()), ..Answer::default() }, Vec::new())
                }
                other => return other.map(|_| None),
            },
        };
        let cost = cost_of_copy(size_of_val(&values[..]))
            + answer.hits.iter().flatten().map(|ids| 16 * ids.len()).sum::<usize>();
        Ok(Some(offload(cost, || wire::encode(&answer, bytemuck::cast_slice(&values)))))
    }

    async fn answer_question(
        &self,
        Question { collection, id, sequence, declared, slices, task }: Question,
        values: Vec<f32>,
    ) -> Result<Option<(Answer, Vec<f32>)>> {
        let state = match self.0.shared.names.read().resolve(&collection) {
            Err(EngineError::CollectionNotFound(_)) => return Ok(None),
            found => found?,
        };
        let current = state.view()?;
        if !current.shards.as_ref().is_some_and(|own| own.id == id && current.sequence >= sequence) {
            return Ok(None);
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
        Ok(Some(match (task, &view.shards) {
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
        }))
    }

    /// Hears what the other nodes hold, and lets go of the views that they can no longer need.
    pub async fn survey(&self) {
        let shared = &self.0.shared;
        if let Some(network) = shared.network.as_ref().filter(|_| shared.sharded().next().is_some()) {
            shared.survey(network).await;
            shared.sharded().for_each(|(state, ..)| state.recent.lock().expire());
        }
    }

    /// Moves shards off the nodes that have left or are draining, and onto those with more free memory, by the last
    /// survey. Only a leader can. Blocks.
    pub fn place_shards(&self) -> Result<()> {
        let (shared, network) = (&self.0.shared, self.0.shared.network("shards")?);
        let mut load = shared.load(network, network.last_statuses());
        for (state, Shards { layout, .. }, bytes) in shared.sharded() {
            let placed = load.rebalance(&layout, bytes);
            if placed == *layout {
                continue;
            }
            let mut writer = state.writer()?;
            if writer.draft.view.shards.as_ref().is_some_and(|shards| shards.layout == layout) {
                let settings = placed.put_in(&writer.log.settings())?;
                writer.change(&state, CollectionChange::Settings(settings))?;
                tracing::info!(collection = %Quoted(&state.name), nodes = ?placed.nodes, "placed shards");
            }
        }
        Ok(())
    }
}
