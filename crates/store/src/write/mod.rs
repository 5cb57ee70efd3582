//! Moving a collection's files from one committed state to the next, and back after a failure.

pub mod append;
pub mod entries;
pub mod recover;

use std::ops::Range;

use truenear_core::Sequence;

use crate::chunk::Chunk;
use crate::chunk::mark::{Mark, Place};
use crate::chunk::payloads::PayloadReader;
use crate::disk::reserve::Claim;
use crate::error::{During, Result, StoreError};
use crate::fs::FileSystem;
use crate::manifest::{CollectionDir, State};
use crate::record::PayloadRef;
use crate::write::append::{Appended, Appender, ChunkWriter};
use crate::write::entries::Change;

/// A mutation that has become durable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Committed {
    pub sequence: Sequence,
    /// One for each id, if the mutation carries payloads. Otherwise none.
    pub payloads: Vec<PayloadRef>,
}

/// Changes a collection's files, one change at a time, and remembers what a failure has left to undo.
#[derive(Default)]
pub(crate) struct Writer {
    /// The open chunk may hold more than the state says, marks included.
    tail_in_doubt: bool,
    /// The manifest on disk may be one that failed to replace the state's.
    manifest_in_doubt: bool,
    /// Chunks that are kept only because such a manifest lists them.
    maybe_listed: Vec<Chunk>,
}

impl Writer {
    /// Undoes on disk whatever has failed since `state`. Nothing else may be written until this succeeds.
    pub fn undo_failures(&mut self, dir: &CollectionDir, state: &State) -> Result<()> {
        if self.manifest_in_doubt {
            dir.disk().reserve.with_room(Claim::Reclaim, || dir.write_manifest(state))?;
            self.maybe_listed.drain(..).for_each(|chunk| chunk.remove_on_drop(true));
            self.manifest_in_doubt = false;
        }
        if let Some(chunk) = state.open_chunk().filter(|_| self.tail_in_doubt) {
            truncate_to_commit(chunk, state.sequence)?;
        }
        self.tail_in_doubt = false;
        Ok(())
    }

    /// Undoes earlier failures, runs `change`, and tries at once to undo it if it fails.
    fn attempt<T>(
        &mut self,
        dir: &CollectionDir,
        state: &State,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.undo_failures(dir, state)?;
        change(self).inspect_err(|_| {
            if let Err(error) = self.undo_failures(dir, state) {
                tracing::warn!(%error, "could not undo a failed write yet; the next write will try again");
            }
        })
    }

    pub fn commit(
        &mut self,
        dir: &CollectionDir,
        state: &State,
        changes: &[Change],
        is_accepted: &dyn Fn() -> bool,
    ) -> Result<(State, Vec<Committed>)> {
        self.attempt(dir, state, |writer| {
            writer.tail_in_doubt = true;
            let open = state.open_chunk().cloned().map(ChunkWriter::resume).transpose()?;
            let mut appender =
                Appender::new(dir, &state.fields, open, state.next_address, dir.disk().sizes.chunk_bytes);
            let mut committed = Vec::with_capacity(changes.len());
            for (sequence, change) in (state.sequence + 1..).zip(changes) {
                committed.push(Committed { sequence, payloads: change.append(sequence, &mut appender)? });
            }
            // The record that ends the commit comes after this, so not even a rebuilt mark covers a withdrawn one.
            if !is_accepted() {
                return Err(StoreError::Withdrawn);
            }
            let sequence = state.sequence + changes.len() as u64;
            Ok((writer.adopt(dir, state, appender.finish_commit(sequence)?, sequence)?, committed))
        })
    }

    /// The commit point: a mark if the commit fitted in the open chunk, and otherwise a manifest.
    fn adopt(
        &mut self,
        dir: &CollectionDir,
        state: &State,
        appended: Appended,
        sequence: Sequence,
    ) -> Result<State> {
        let Appended { filled, last: ChunkWriter { chunk, log, .. }, in_place } = appended;
        let closed = &state.chunks[..state.chunks.len() - usize::from(state.open)];
        let chunks = [closed, &filled, std::slice::from_ref(&chunk)].concat();
        let payloads = if in_place { state.payloads.clone() } else { PayloadReader::new(&chunks) };
        let next_address = chunk.addresses.first + chunk.extent.log_bytes;
        let next = State {
            sequence,
            chunks,
            open: true,
            next_address,
            payloads,
            dropped: false,
            settings: state.settings.clone(),
            fields: state.fields.clone(),
        };
        let mark = Mark { extent: chunk.extent, sequence };
        if in_place {
            mark.commit(&chunk, &*log)?;
        } else {
            self.switch(dir, &next, &next.chunks[state.chunks.len()..])?;
        }
        // The commit stands without the copy, but the next one must not begin with a torn copy.
        self.tail_in_doubt = mark.write(&chunk, &*log, Place::Second).is_err();
        Ok(next)
    }

    /// Puts `new`, which holds all that is live in the closed chunks `old`, in their place.
    pub fn replace(
        &mut self,
        dir: &CollectionDir,
        state: &State,
        old: Range<usize>,
        new: &[Chunk],
    ) -> Result<State> {
        self.attempt(dir, state, |writer| {
            let chunks = [&state.chunks[..old.start], new, &state.chunks[old.end..]].concat();
            let next = State {
                payloads: PayloadReader::new(&chunks),
                chunks,
                settings: state.settings.clone(),
                fields: state.fields.clone(),
                ..*state
            };
            writer.switch(dir, &next, new)?;
            state.chunks[old].iter().for_each(Chunk::retire);
            Ok(next)
        })
    }

    /// Moves to a state with the same chunks. The manifest is the commit point.
    pub fn amend(&mut self, dir: &CollectionDir, state: &State, next: State) -> Result<State> {
        // Recovery syncs a folder only if it finds unfinished work there, and no chunk will show this.
        let sign = dir.folder.path.join("settings.new");
        dir.disk().fs.create(&sign).during("create", &sign)?;
        self.attempt(dir, state, |writer| writer.switch(dir, &next, &[]))?;
        dir.disk().remove_file(&sign).ok();
        Ok(next)
    }

    /// Replaces the manifest with one that also lists the synced chunks `new`.
    fn switch(&mut self, dir: &CollectionDir, next: &State, new: &[Chunk]) -> Result<()> {
        let staged = dir.stage_manifest(next)?;
        if !new.is_empty() {
            dir.folder.sync()?;
        }
        new.iter().for_each(|chunk| chunk.remove_on_drop(false));
        staged.replace().and_then(|()| dir.folder.sync()).inspect_err(|_| {
            self.manifest_in_doubt = true;
            self.maybe_listed.extend_from_slice(new);
        })
    }
}

/// Cuts the open chunk's files back to its committed extent, and rewrites its marks.
///
/// The files are reopened and the mark is written again, because after a failed sync a retried one can
/// succeed despite lost pages. The tails go only once no mark on disk can point into them.
pub(crate) fn truncate_to_commit(chunk: &Chunk, sequence: Sequence) -> Result<()> {
    let (log, vectors) = (chunk.log.reopen()?, chunk.vectors.reopen()?);
    let mark = Mark { extent: chunk.extent, sequence };
    mark.commit(chunk, &*log)?;
    let tails =
        [(&log, &chunk.log, mark.extent.log_bytes), (&vectors, &chunk.vectors, mark.extent.vector_bytes)];
    for (file, data, bytes) in tails {
        if file.size().during("read", &data.path)? > bytes {
            file.truncate(bytes).during("truncate", &data.path)?;
            // Once the chunk is closed, nothing would find a tail that a power cut brought back.
            file.sync().during("sync", &data.path)?;
        }
    }
    mark.write(chunk, &*log, Place::Second)
}
