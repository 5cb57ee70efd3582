//! The last few seconds of a sharded collection. A request reads every shard at its own view's sequence, and the
//! other nodes may have gone past that by the time that they are asked.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use truenear_core::{INLINE_COST_MAX, Label, PointId, Sequence, cost_of_ids, work};

use super::State;
use crate::ids::IdTable;
use crate::view::View;
use crate::{EngineError, Result};

/// How long a view is kept once it has been replaced.
const KEPT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Recent {
    views: VecDeque<(Instant, Arc<View>)>,
    /// The id table knows only the current view, so these find an older one's other points.
    deletes: VecDeque<Delete>,
    /// The sequence of the last delete that is no longer kept.
    forgotten: Sequence,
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

    pub fn expire(&mut self) {
        while self.views.pop_front_if(|(time, _)| time.elapsed() > KEPT).is_some() {}
        while let Some(delete) = self.deletes.pop_front_if(|delete| delete.time.elapsed() > 2 * KEPT) {
            self.forgotten = delete.sequence;
        }
    }
}

impl State {
    /// The views with this sequence, oldest first. They differ in the shards that they hold, or in their settings.
    pub fn views_at(&self, sequence: Sequence) -> Result<Vec<Arc<View>>> {
        let (recent, current) = (self.recent.lock(), self.view()?);
        let all = recent.views.iter().map(|(_, view)| view).chain([&current]);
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
