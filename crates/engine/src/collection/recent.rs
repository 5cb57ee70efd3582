//! The last few seconds of a sharded collection. A request reads every shard at its own view's sequence, and the
//! other nodes may have gone past that by the time that they are asked.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use truenear_core::{INLINE_COST_MAX, Label, PointId, Sequence, cost_of_ids, work};

use super::State;
use crate::ids::IdTable;
use crate::view::View;
use crate::{EngineError, Result};

/// How long a view is kept once it has been replaced.
pub const KEPT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Recent {
    views: VecDeque<(Instant, Arc<View>)>,
    /// Those that some node has pinned, each with the time when it last said so.
    renewed: Vec<(Instant, Arc<View>)>,
    /// The id table knows only the current view, so these find an older one's other points.
    deletes: VecDeque<Delete>,
    /// The sequence of the last delete that is no longer kept.
    forgotten: Sequence,
    pins: Vec<Weak<Sequence>>,
}

struct Delete {
    time: Instant,
    sequence: Sequence,
    points: Arc<HashMap<PointId, Label>>,
}

impl Recent {
    pub fn keep(&mut self, view: Arc<View>) {
        self.expire();
        self.views.push_back((Instant::now(), view));
    }

    /// Call it before the delete is published.
    pub fn note_delete(&mut self, sequence: Sequence, ids: &[PointId], labels: &[Label]) {
        let points = Arc::new(ids.iter().cloned().zip(labels.iter().copied()).collect());
        self.deletes.push_back(Delete { time: Instant::now(), sequence, points });
    }

    /// While the result is held, each survey has every node keep its views with this sequence.
    pub fn pin(&mut self, sequence: Sequence) -> Arc<Sequence> {
        let pin = Arc::new(sequence);
        self.pins.push(Arc::downgrade(&pin));
        pin
    }

    pub fn pinned(&mut self) -> impl Iterator<Item = Sequence> {
        self.pins.retain(|pin| pin.strong_count() > 0);
        self.pins.iter().filter_map(|pin| Some(*pin.upgrade()?))
    }

    /// Keeps the views with this sequence as if they had just been replaced.
    pub fn renew(&mut self, sequence: Sequence) {
        let renewed = self.views.iter().filter(|(_, view)| view.sequence == sequence);
        self.renewed.extend(renewed.map(|(_, view)| (Instant::now(), view.clone())));
        let again = self.renewed.iter_mut().filter(|(_, view)| view.sequence == sequence);
        again.for_each(|(time, _)| *time = Instant::now());
        self.views.retain(|(_, view)| view.sequence != sequence);
    }

    pub fn expire(&mut self) {
        while self.views.pop_front_if(|(time, _)| time.elapsed() > KEPT).is_some() {}
        self.renewed.retain(|(time, _)| time.elapsed() <= KEPT);
        let renewed = self.renewed.iter().map(|(_, view)| view.sequence).min();
        let oldest = self.pinned().chain(renewed).min().unwrap_or(Sequence::MAX);
        let is_over = |delete: &mut Delete| delete.time.elapsed() > 2 * KEPT && delete.sequence <= oldest;
        while let Some(delete) = self.deletes.pop_front_if(is_over) {
            self.forgotten = delete.sequence;
        }
    }
}

impl State {
    /// The views with this sequence, oldest first. They differ in the shards that they hold, or in their settings.
    pub fn views_at(&self, sequence: Sequence) -> Result<Vec<Arc<View>>> {
        let (recent, current) = (self.recent.lock(), self.view()?);
        let all = recent.renewed.iter().chain(&recent.views).map(|(_, view)| view).chain([&current]);
        Ok(all.filter(|view| view.sequence == sequence).cloned().collect())
    }

    /// The label that each id has in `view`, which need not be the current one.
    pub async fn labels_in(
        self: &Arc<Self>,
        view: &Arc<View>,
        ids: Vec<PointId>,
    ) -> Result<Vec<Option<Label>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        if cost_of_ids(ids.len()) <= INLINE_COST_MAX
            && let Some(table) = self.ids.try_read()
        {
            return self.look_up(&table, view, &ids);
        }
        let (state, view) = (self.clone(), view.clone());
        work::run(move || state.look_up(&work::idle(|| state.ids.read()), &view, &ids)).await
    }

    /// The same for ids that `view` has. Blocks.
    pub fn labels_of_live(&self, view: &View, ids: &[PointId]) -> Result<Vec<Label>> {
        let labels: Option<_> =
            self.look_up(&work::idle(|| self.ids.read()), view, ids)?.into_iter().collect();
        labels.ok_or(EngineError::Internal("the disk has a point that memory lacks"))
    }

    fn look_up(&self, table: &IdTable, view: &View, ids: &[PointId]) -> Result<Vec<Option<Label>>> {
        // A collection that has been closed has an empty table.
        self.view()?;
        let recent = self.recent.lock();
        if recent.forgotten > view.sequence {
            return Err(EngineError::ViewGone(view.sequence));
        }
        let later = recent.deletes.iter().rev().take_while(|delete| delete.sequence > view.sequence);
        let deleted: Vec<_> = later.map(|delete| delete.points.clone()).collect();
        drop(recent);
        let label = |id: &PointId| {
            let mut once =
                table.get(id).into_iter().chain(deleted.iter().filter_map(|points| points.get(id).copied()));
            once.find(|&label| view.live.bit(label as usize) && view.id(label) == *id)
        };
        Ok(ids.iter().map(label).collect())
    }
}
