//! Compaction: rewriting chunks without their garbage, from the oldest to the newest.
//!
//! Each step keeps only what was live when the compaction began. The order is what lets it drop tombstones:
//! by the time it reaches one, the entries that it hid are gone. So the collection replays to the same
//! points after any step, and a compaction can be abandoned anywhere.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use truenear_core::FieldId;

use super::Collection;
use crate::chunk::Chunk;
use crate::chunk::payloads::{Addresses, Moved};
use crate::disk::reserve::Claim;
use crate::error::{Result, StoreError};
use crate::manifest::State;
use crate::read::liveness::{ChunkLiveness, scan_liveness};
use crate::record::Fields;
use crate::write::append::Appender;

/// An erasure merges small chunks that hold no garbage only when there are more than this many.
const SMALL_CHUNKS_MAX: usize = 16;

/// What a compaction is for. Either removes all garbage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Also merges small chunks with their neighbours.
    Space,
    /// Leaves chunks that hold no garbage as they are.
    Erasure,
}

/// A compaction in progress. Commits go on beside it, and dropping it abandons it.
pub struct Compaction {
    collection: Collection,
    /// Runs of adjacent chunks, each of which is to become one chunk or none.
    steps: VecDeque<Vec<ChunkLiveness>>,
    /// As of its start. A field that is removed later keeps its vectors until the next compaction.
    fields: Arc<Fields>,
    /// The fields that had been removed by then. One last step frees their ids.
    removed: Vec<FieldId>,
    freed_bytes: u64,
}

impl Collection {
    /// Plans the removal of all that is garbage now. It replays the logs, without holding up commits.
    pub fn compaction(&self, goal: Goal) -> Result<Compaction> {
        if self.0.compacting.swap(true, SeqCst) {
            return Err(StoreError::CompactionRunning);
        }
        let (steps, fields, removed, freed_bytes) = Default::default();
        let mut compaction = Compaction { collection: self.clone(), steps, fields, removed, freed_bytes };
        let (dir, state) = (self.dir(), self.close_chunk()?);
        compaction.fields = state.fields.clone();
        compaction.removed.extend(state.fields.removed.keys());
        compaction.steps =
            group(scan_liveness(&state.fields, &state.chunks)?, dir.disk().sizes.chunk_bytes, goal);
        if !compaction.steps.is_empty() {
            tracing::info!(folder = ?dir.folder.path, bytes = self.disk_bytes(), "compacting");
        }
        Ok(compaction)
    }

    /// Sends later commits to a new chunk, and gives the state, all of whose chunks are now final.
    fn close_chunk(&self) -> Result<Arc<State>> {
        let (mut writer, state) = self.lock_writer()?;
        writer.undo_failures(self.dir(), &state)?;
        Ok(self.publish(State { open: false, ..State::clone(&state) }))
    }

    /// Puts `new` in the place of `count` chunks, from the one numbered `first` on.
    fn replace_chunks(&self, first: u64, count: usize, new: &[Chunk]) -> Result<()> {
        let (mut writer, state) = self.lock_writer()?;
        let start = state.chunks.iter().position(|chunk| chunk.number == first);
        let start = start.expect("only the one compaction removes chunks");
        self.publish(writer.replace(self.dir(), &state, start..start + count, new)?);
        Ok(())
    }
}

impl Drop for Compaction {
    fn drop(&mut self) {
        self.collection.0.compacting.store(false, SeqCst);
    }
}

impl Compaction {
    pub fn steps_left(&self) -> usize {
        self.steps.len() + usize::from(!self.removed.is_empty())
    }

    /// By how much the steps so far have shrunk the chunks.
    pub fn freed_bytes(&self) -> u64 {
        self.freed_bytes
    }

    /// Rewrites the next chunk, or merges the next few, atomically. Says whether more steps remain.
    ///
    /// The old logs stay on disk until every [`PayloadReader`](crate::PayloadReader) from before the step
    /// is dropped. A step that failed has changed nothing, and may be tried again.
    pub fn step(&mut self) -> Result<bool> {
        if let Some(run) = self.steps.front() {
            let collection = &self.collection;
            let new_bytes: u64 = collection.dir().disk().reserve.with_room(Claim::Reclaim, || {
                let new = rewrite(collection, &self.fields, run)?;
                collection.replace_chunks(run[0].chunk.number, run.len(), &new)?;
                Ok(new.iter().map(|chunk| chunk.extent.bytes()).sum())
            })?;
            let old_bytes: u64 = run.iter().map(|live| live.chunk.extent.bytes()).sum();
            self.freed_bytes += old_bytes.saturating_sub(new_bytes);
            self.steps.pop_front();
            if self.steps.is_empty() {
                tracing::info!(folder = ?collection.dir().folder.path, bytes = collection.disk_bytes(), "compacted");
            }
        } else if !self.removed.is_empty() {
            self.collection.forget_fields(&self.removed)?;
            self.removed.clear();
        }
        Ok(self.steps_left() > 0)
    }
}

/// Leaves out chunks that hold no garbage, unless they are small and are to be merged with a neighbour.
fn group(scanned: Vec<ChunkLiveness>, chunk_bytes: u64, goal: Goal) -> VecDeque<Vec<ChunkLiveness>> {
    let is_small = |live: &ChunkLiveness| live.live_bytes <= chunk_bytes / 2;
    let small_count = scanned.iter().filter(|live| !live.needs_rewrite && is_small(live)).count();
    let merges = goal == Goal::Space || small_count > SMALL_CHUNKS_MAX;
    let mut runs: VecDeque<Vec<ChunkLiveness>> = VecDeque::new();
    let mut room = None;
    for live in scanned {
        if !(live.needs_rewrite || merges && is_small(&live)) {
            room = None;
        } else if let (Some(run), Some(left)) =
            (runs.back_mut(), room.and_then(|room: u64| room.checked_sub(live.live_bytes)))
        {
            room = Some(left);
            run.push(live);
        } else {
            room = Some(chunk_bytes.saturating_sub(live.live_bytes));
            runs.push_back(vec![live]);
        }
    }
    runs.retain(|run| run.len() > 1 || run[0].needs_rewrite);
    runs
}

/// Writes what is live in `run` to one synced chunk, or to none if nothing is.
fn rewrite(collection: &Collection, fields: &Fields, run: &[ChunkLiveness]) -> Result<Vec<Chunk>> {
    collection.state().check_not_dropped()?;
    let dir = collection.dir();
    // In a single chunk that starts at address zero, addresses are offsets.
    let mut appender = Appender::new(dir, fields, None, 0, u64::MAX);
    let mut moved = Moved::default();
    for live in run {
        live.copy_live(fields, |entry, sources, old| {
            let new = appender.push(entry, sources)?;
            if !old.is_empty() {
                moved.push(old.address(), new.address());
            }
            Ok(())
        })?;
    }
    let mut chunks = appender.finish_closed()?;
    if let [chunk] = &mut chunks[..] {
        chunk.addresses = Addresses::moved(run[0].chunk.addresses.first, moved);
    }
    Ok(chunks)
}
