//! Moving a collection's files from one committed state to the next, and back after a failure.

use std::ops::Range;

use truenear_core::Sequence;

use crate::append::{Appended, Appender, ChunkWriter};
use crate::chunk::Chunk;
use crate::entries::Change;
use crate::error::{During, Result};
use crate::fs::FileSystem;
use crate::home::{Home, State};
use crate::mark::{Mark, Place};
use crate::payloads::{PayloadReader, PayloadRef};
use crate::reserve::Claim;

/// A mutation that has become durable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Committed {
    pub sequence: Sequence,
    /// One for each id, if the mutation carries payloads. Otherwise none.
    pub payloads: Vec<PayloadRef>,
}

/// The right to change a collection's files, and what is known to be amiss with them.
#[derive(Default)]
pub(crate) struct Writer {
    /// The open chunk may hold more than the state says, marks included.
    tail_in_doubt: bool,
    /// The manifest on disk may be one that failed to replace the state's.
    manifest_in_doubt: bool,
    /// Chunks that only such a manifest lists.
    limbo: Vec<Chunk>,
}

impl Writer {
    /// Undoes on disk whatever has failed since `state`. Nothing else may be written until this succeeds.
    pub fn settle(&mut self, home: &Home, state: &State) -> Result<()> {
        if self.manifest_in_doubt {
            home.disk().reserve.with_room(Claim::Reclaim, || home.write_manifest(state))?;
            self.limbo.drain(..).for_each(|chunk| chunk.set_doomed(true));
            self.manifest_in_doubt = false;
        }
        if let Some(chunk) = state.open_chunk().filter(|_| self.tail_in_doubt) {
            cut_back(chunk, state.sequence)?;
        }
        self.tail_in_doubt = false;
        Ok(())
    }

    /// Runs `change` on settled files, and tries at once to undo it if it fails.
    fn attempt<T>(
        &mut self,
        home: &Home,
        state: &State,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.settle(home, state)?;
        change(self).inspect_err(|_| {
            if let Err(error) = self.settle(home, state) {
                tracing::warn!(%error, "could not undo a failed write yet; the next write will try again");
            }
        })
    }

    pub fn commit(
        &mut self,
        home: &Home,
        state: &State,
        changes: &[Change],
    ) -> Result<(State, Vec<Committed>)> {
        self.attempt(home, state, |writer| {
            writer.tail_in_doubt = true;
            let open = state.open_chunk().cloned().map(ChunkWriter::resume).transpose()?;
            let mut appender = Appender::new(home, open, state.next_address, home.disk().sizes.chunk_bytes);
            let mut committed = Vec::with_capacity(changes.len());
            for (sequence, change) in (state.sequence + 1..).zip(changes) {
                committed.push(Committed { sequence, payloads: change.append(sequence, &mut appender)? });
            }
            let sequence = state.sequence + changes.len() as u64;
            Ok((writer.adopt(home, state, appender.finish_commit(sequence)?, sequence)?, committed))
        })
    }

    /// The commit point: a mark if the commit fitted in the open chunk, and otherwise a manifest.
    fn adopt(&mut self, home: &Home, state: &State, appended: Appended, sequence: Sequence) -> Result<State> {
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
        };
        let mark = Mark { extent: chunk.extent, sequence };
        if in_place {
            mark.commit(&chunk, &*log)?;
        } else {
            self.switch(home, &next, &next.chunks[state.chunks.len()..])?;
        }
        // The commit stands without the copy, but the next one must not begin with a torn copy.
        self.tail_in_doubt = mark.write(&chunk, &*log, Place::Second).is_err();
        Ok(next)
    }

    /// Puts `new`, which holds all that is live in the closed chunks `old`, in their place.
    pub fn replace(&mut self, home: &Home, state: &State, old: Range<usize>, new: &[Chunk]) -> Result<State> {
        self.attempt(home, state, |writer| {
            let chunks = [&state.chunks[..old.start], new, &state.chunks[old.end..]].concat();
            let next = State {
                payloads: PayloadReader::new(&chunks),
                chunks,
                settings: state.settings.clone(),
                ..*state
            };
            writer.switch(home, &next, new)?;
            state.chunks[old].iter().for_each(Chunk::retire);
            Ok(next)
        })
    }

    /// The manifest is the commit point.
    pub fn set_settings(&mut self, home: &Home, state: &State, settings: &str) -> Result<State> {
        let next = State { settings: settings.into(), ..state.clone() };
        // Recovery syncs a folder only if it finds unfinished work there, and no chunk will show this.
        let sign = home.folder.path.join("settings.new");
        home.disk().fs.create(&sign).during("create", &sign)?;
        self.attempt(home, state, |writer| writer.switch(home, &next, &[]))?;
        home.disk().remove_file(&sign).ok();
        Ok(next)
    }

    /// Replaces the manifest with one that also lists the synced chunks `new`.
    fn switch(&mut self, home: &Home, next: &State, new: &[Chunk]) -> Result<()> {
        let staged = home.stage_manifest(next)?;
        if !new.is_empty() {
            home.folder.sync()?;
        }
        new.iter().for_each(|chunk| chunk.set_doomed(false));
        staged.replace().and_then(|()| home.folder.sync()).inspect_err(|_| {
            self.manifest_in_doubt = true;
            self.limbo.extend_from_slice(new);
        })
    }
}

/// Makes the open chunk's files say just what `chunk` does.
///
/// The files are reopened and the mark is written again, because after a failed sync a retried one can
/// succeed despite lost pages. The tails go only once no mark on disk can point into them.
pub(crate) fn cut_back(chunk: &Chunk, sequence: Sequence) -> Result<()> {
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
