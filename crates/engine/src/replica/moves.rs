//! Brings the shards that a node holds into line with the layout, while it serves.
//!
//! Tables and files keep rows in the order of writing, so a shard cannot be added to them. A node that gains one reads the
//! collection from the bucket again, into a second copy with the same labels, and then puts that in the place of the first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::{Code, Quoted, Sequence};
use truenear_store::{self as store, CollectionChange};

use super::Replica;
use crate::collection::{KEPT, State};
use crate::shards::wire::Survey;
use crate::shards::{ShardInfo, Shards, Slices};
use crate::write::{recover_with_labels, replay_once};
use crate::{Beginning, EngineError, History, Result};

/// How long a node waits before it tries again to load shards.
pub const BACK_OFF: Duration = Duration::from_secs(30);
/// Writes wait for the copy's last round of catching up. That comes after one which took less than this time, or
/// after this many.
const LAST_ROUND_AFTER: Duration = Duration::from_millis(500);
const ROUNDS_MAX: usize = 16;
/// Ids that are looked up under one lock.
const IDS_AT_ONCE: usize = 1 << 14;

impl Replica {
    /// Drops the shards that their new nodes had loaded at the last survey, and loads those that were placed here.
    /// Blocks.
    pub fn move_shards(&self) {
        for (state, shards, _) in self.0.shared.sharded() {
            if let Err(error) = state.drop_moved(&shards).and_then(|()| self.load_placed(&state)) {
                tracing::warn!(collection = %Quoted(&state.name), %error, "shards could not be loaded");
                state.rest(BACK_OFF);
            }
        }
    }

    /// If they do not all fit beside those that it has, it makes way for them, or else loads one more shard.
    fn load_placed(&self, state: &Arc<State>) -> Result<()> {
        let Some(shards) = state.view()?.shards.clone() else { return Ok(()) };
        let placed = shards.layout.slices_on(shards.network.peers.address());
        let mut missing = shards.layout.shards().map(|(slices, _)| slices & (placed - shards.held));
        let is_resting = state.gaining.lock().rests_until.is_some_and(|time| Instant::now() < time);
        let Some(next) = missing.find(|slices| !slices.is_empty()).filter(|_| !is_resting) else {
            return Ok(());
        };
        match self.reload(state, &shards, shards.held | placed) {
            Err(error) if error.code() == Code::MemoryFull && state.may_make_way(&shards, placed)? => {
                tracing::info!(collection = %Quoted(&state.name), "dropping shards to make way for more");
                state.gaining.lock().made_way_for = placed;
                // The views that hold their memory are kept for that long.
                state.rest(KEPT + Duration::from_secs(3));
                state.drop_slices(shards.held)
            }
            Err(error) if error.code() == Code::MemoryFull && !(shards.held | next).covers(placed) => {
                self.reload(state, &shards, shards.held | next)
            }
            outcome => outcome,
        }
    }

    /// Replaces the collection's files and tables with those of a copy that holds `slices`.
    fn reload(&self, state: &Arc<State>, shards: &Shards, slices: Slices) -> Result<()> {
        let (shared, store) = (&self.0.shared, self.0.store()?.clone());
        let (bytes, spare) = (state.view()?.dense_bytes(slices), state.spare_bytes(shards));
        if bytes > spare {
            let message = format!("they take {bytes} bytes of memory, and this node has {spare} to spare");
            return Err(EngineError::Cluster { code: Code::MemoryFull, message });
        }
        let (journal, id) =
            shared.journal.as_ref().zip(shards.id).ok_or(EngineError::Internal("shards need a log"))?;
        let Beginning { change, snapshot, mut history } = journal.history(id, slices)?;
        let files = store.stage(&change, snapshot, slices)?;
        let copy = state.load_copy(files.collection().clone(), &mut *history)?;

        let _compacting = state.maintenance.compacting.lock();
        for _ in 0..ROUNDS_MAX {
            let started = Instant::now();
            copy.catch_up(&mut *history, state.view()?.sequence)?;
            if started.elapsed() < LAST_ROUND_AFTER {
                break;
            }
        }
        let mut writer = state.writer()?;
        copy.catch_up(&mut *history, writer.draft.view.sequence)?;
        let mut new = copy.writer()?;
        copy_settings(&writer.log, &new.log)?;
        state.replace_log(files.replace(&writer.log)?);
        std::mem::swap(&mut *writer, &mut *new);
        writer.publish(state);
        state.erase_after_move(&writer);
        tracing::info!(collection = %Quoted(&state.name), slices = slices.len(), "loaded shards");
        Ok(())
    }
}

#[expect(clippy::disallowed_methods, reason = "they came from the log")]
fn copy_settings(from: &store::Collection, to: &store::Collection) -> Result<()> {
    Ok(to.set_settings(&from.settings())?)
}

impl State {
    pub(super) fn rest(&self, time: Duration) {
        self.gaining.lock().rests_until = Some(Instant::now() + time);
    }

    fn spare_bytes(&self, shards: &Shards) -> u64 {
        self.shared.answer_survey(&shards.network, &Survey::default()).spare_bytes
    }

    fn drop_moved(&self, shards: &Shards) -> Result<()> {
        let (own, mut moved) = (shards.network.peers.address(), Slices::NONE);
        for ((slices, _), ShardInfo { nodes, loaded, .. }) in shards.layout.shards().zip(shards.describe()) {
            if !nodes.is_empty() && nodes.iter().all(|node| node != own && loaded.contains(node)) {
                moved |= slices & shards.held;
            }
        }
        if moved.is_empty() { Ok(()) } else { self.drop_slices(moved) }
    }

    /// Whether `placed` would fit in the place of what it holds, and other nodes can answer for that meanwhile. Of two
    /// nodes that both lack shards, only the first may count on the second. If no node holds one of `placed`, every search
    /// fails as it is, and it needs no others.
    fn may_make_way(&self, shards: &Shards, placed: Slices) -> Result<bool> {
        let (view, own) = (self.view()?, shards.network.peers.address());
        let holders = shards.id.map(|id| shards.network.holders(id)).unwrap_or_default();
        let steady = holders
            .iter()
            .filter(|&(node, held)| own < node.as_str() || held.covers(shards.layout.slices_on(node)));
        // A node that is giving a shard away keeps it only while one of its new nodes lacks it.
        let mut awaited = Slices::NONE;
        for ((slices, _), ShardInfo { nodes, loaded, .. }) in shards.layout.shards().zip(shards.describe()) {
            if !nodes.iter().all(|node| loaded.contains(node)) {
                awaited |= slices;
            }
        }
        let kept = |(node, &held): (&String, &Slices)| held & (shards.layout.slices_on(node) | awaited);
        let elsewhere = steady.map(kept).fold(Slices::NONE, |all, slices| all | slices);
        let fits = view.dense_bytes(placed) <= self.spare_bytes(shards) + view.dense_bytes(shards.held);
        let is_new = self.gaining.lock().made_way_for != placed;
        let is_lost = shards.id.is_some_and(|id| !(shards.held | shards.network.may_hold(id)).covers(placed));
        Ok(fits && is_new && !shards.held.is_empty() && (is_lost || elsewhere.covers(shards.held)))
    }

    /// Brings a second copy's files to one of this collection's views, and loads them with that view's labels. The same
    /// groups of mutations then give new points the same labels in both, since each takes the lowest that is free.
    fn load_copy(&self, log: store::Collection, history: &mut dyn History) -> Result<Arc<Self>> {
        self.advance(&log, history, self.view()?.sequence)?;
        let view = self.view()?;
        let _pinned = self.recent.lock().pin(view.sequence);
        self.advance(&log, history, view.sequence)?;
        if log.sequence() != view.sequence {
            return Err(EngineError::Internal("the latest checkpoint is ahead of this node"));
        }
        copy_settings(&self.log()?, &log)?;
        let live = log.load()?;
        let (mut ids, mut labels) = (live.points().map(|point| point.id), Vec::with_capacity(view.count));
        while ids.len() > 0 {
            labels.extend(self.labels_of_live(&view, &Vec::from_iter(ids.by_ref().take(IDS_AT_ONCE)))?);
        }
        drop((ids, view, _pinned));
        recover_with_labels(&self.shared, &self.name, log, live, labels)
    }

    /// Stores the changes up to a sequence in a copy's files, with few syncs.
    #[expect(clippy::disallowed_methods, reason = "they came from the log")]
    fn advance(&self, log: &store::Collection, history: &mut dyn History, until: Sequence) -> Result<()> {
        while log.sequence() < until {
            self.shared.check_running().and(self.view().map(drop))?;
            let mut group = Vec::new();
            for change in history.changes(log.sequence(), until)? {
                match change {
                    CollectionChange::Points { mutations, .. } => group.extend(mutations),
                    other => log.commit(&std::mem::take(&mut group)).and_then(|_| other.store(log))?,
                }
            }
            log.commit(&group)?;
        }
        Ok(())
    }

    /// Applies the changes up to a sequence to a copy that is loaded.
    fn catch_up(&self, history: &mut dyn History, until: Sequence) -> Result<()> {
        while let Some(reached) = Some(self.view()?.sequence).filter(|&reached| reached < until) {
            self.shared.check_running()?;
            for change in history.changes(reached, until)? {
                match change {
                    CollectionChange::Points { mutations, unread, .. } => {
                        replay_once(self, &mutations, unread)?
                    }
                    other => self.writer()?.apply_change(self, other)?,
                }
            }
        }
        Ok(())
    }
}
