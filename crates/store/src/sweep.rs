//! Compaction: a sweep from the oldest chunk to the newest.
//!
//! Each step keeps only what was live when the sweep began. The order is what lets it drop tombstones:
//! by the time it reaches one, the entries that it hid are gone. So the collection replays to the same
//! points after any step, and a sweep can be abandoned anywhere.

use std::collections::VecDeque;

use crate::append::Appender;
use crate::chunk::Chunk;
use crate::collection::{Collection, SweepPermit};
use crate::error::Result;
use crate::payloads::{Addresses, Moved};
use crate::reserve::Claim;
use crate::survey::{ChunkSurvey, survey};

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
pub struct Sweep {
    permit: SweepPermit,
    /// Runs of adjacent chunks, each of which is to become one chunk or none.
    steps: VecDeque<Vec<ChunkSurvey>>,
    freed_bytes: u64,
}

impl Sweep {
    pub(crate) fn plan(permit: SweepPermit, goal: Goal) -> Result<Self> {
        let collection = permit.collection();
        let state = collection.close_chunk()?;
        let home = collection.home();
        let steps = group(survey(home, &state.chunks)?, home.disk().sizes.chunk_bytes, goal);
        if !steps.is_empty() {
            tracing::info!(folder = ?home.folder.path, bytes = collection.disk_bytes(), "compacting");
        }
        Ok(Self { permit, steps, freed_bytes: 0 })
    }

    pub fn steps_left(&self) -> usize {
        self.steps.len()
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
            let collection = self.permit.collection();
            let new_bytes: u64 = collection.home().disk().reserve.with_room(Claim::Reclaim, || {
                let new = rewrite(collection, run)?;
                collection.replace_chunks(run[0].chunk.number, run.len(), &new)?;
                Ok(new.iter().map(|chunk| chunk.extent.bytes()).sum())
            })?;
            let old_bytes: u64 = run.iter().map(|survey| survey.chunk.extent.bytes()).sum();
            self.freed_bytes += old_bytes.saturating_sub(new_bytes);
            self.steps.pop_front();
            if self.steps.is_empty() {
                tracing::info!(folder = ?collection.home().folder.path, bytes = collection.disk_bytes(), "compacted");
            }
        }
        Ok(!self.steps.is_empty())
    }
}

/// Leaves out chunks that hold no garbage, unless they are small and are to be merged with a neighbour.
fn group(surveys: Vec<ChunkSurvey>, chunk_bytes: u64, goal: Goal) -> VecDeque<Vec<ChunkSurvey>> {
    let is_small = |survey: &ChunkSurvey| survey.live_bytes <= chunk_bytes / 2;
    let small_count = surveys.iter().filter(|survey| !survey.is_stale && is_small(survey)).count();
    let merges = goal == Goal::Space || small_count > SMALL_CHUNKS_MAX;
    let mut runs: VecDeque<Vec<ChunkSurvey>> = VecDeque::new();
    let mut room = None;
    for survey in surveys {
        if !(survey.is_stale || merges && is_small(&survey)) {
            room = None;
        } else if let (Some(run), Some(left)) =
            (runs.back_mut(), room.and_then(|room: u64| room.checked_sub(survey.live_bytes)))
        {
            room = Some(left);
            run.push(survey);
        } else {
            room = Some(chunk_bytes.saturating_sub(survey.live_bytes));
            runs.push_back(vec![survey]);
        }
    }
    runs.retain(|run| run.len() > 1 || run[0].is_stale);
    runs
}

/// Writes what is live in `run` to one synced chunk, or to none if nothing is.
fn rewrite(collection: &Collection, run: &[ChunkSurvey]) -> Result<Vec<Chunk>> {
    collection.check_not_dropped()?;
    let home = collection.home();
    // In a single chunk that starts at address zero, addresses are offsets.
    let mut appender = Appender::new(home, None, 0, u64::MAX);
    let mut moved = Moved::default();
    for survey in run {
        survey.copy_live(home, |entry, sources, old| {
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
