//! Finding a collection's committed state at the start, and clearing away what a crash left unfinished.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use crate::chunk::mark::Mark;
use crate::chunk::{Chunk, Extent};
use crate::disk::folder::{DataFile, Folder};
use crate::error::{During, Flaw, Result, StoreError};
use crate::fs::FileSystem;
use crate::manifest::{CollectionDir, State};
use crate::record::Fields;
use crate::write::truncate_to_commit;

/// The length of each file in a folder, by name.
type Listing = BTreeMap<String, u64>;

/// Changes nothing unless the manifest and a mark are intact and every file is long enough. It never
/// removes committed bytes, whose checksums are left to those who read them.
pub(crate) fn recover(folder: Arc<Folder>) -> Result<(CollectionDir, State)> {
    let (dir, mut state) = CollectionDir::read(folder)?;
    let entries = dir.disk().fs.list(&dir.folder.path).during("list", &dir.folder.path)?;
    let listing: Listing = entries.into_iter().filter_map(|entry| Some((entry.name, entry.bytes?))).collect();
    let mut is_clean = true;
    if let Some(chunk) = state.chunks.last_mut().filter(|_| state.open) {
        let lengths = lengths(chunk, &listing)?;
        let listed = Mark { extent: chunk.extent, sequence: state.sequence };
        let (mark, marks_agree) = last_commit(&state.fields, chunk, listed, lengths)?;
        is_clean = marks_agree && lengths == [mark.extent.log_bytes, mark.extent.vector_bytes];
        chunk.extent = mark.extent;
        let State { settings, fields, chunks, .. } = state;
        state = State { settings, fields, ..State::new(mark.sequence, chunks, true) };
    }
    state.chunks.iter().try_for_each(|chunk| lengths(chunk, &listing).map(drop))?;
    let strays = strays(&dir, &state, &listing);
    if !is_clean || !strays.is_empty() {
        // A killed server may have replaced the manifest and not synced the folder.
        dir.folder.sync()?;
        for name in strays {
            match Chunk::number_of(name) {
                Some(_) => DataFile::new(&dir.folder, name).remove_on_drop(true),
                None => drop(dir.disk().remove_file(&dir.folder.path.join(name))),
            }
        }
    }
    if let Some(chunk) = state.open_chunk().filter(|_| !is_clean) {
        set_tails_aside(&dir, chunk, lengths(chunk, &listing)?);
        truncate_to_commit(chunk, state.sequence)?;
    }
    Ok((dir, state))
}

/// The lengths of a chunk's log and vector file, which must cover its extent.
fn lengths(chunk: &Chunk, listing: &Listing) -> Result<[u64; 2]> {
    let check = |name: &String, file: &DataFile, committed: u64| match listing.get(name) {
        None => Err(file.damaged(0, Flaw::Missing)),
        Some(&bytes) if bytes < committed => Err(file.damaged(bytes, Flaw::Truncated)),
        Some(&bytes) => Ok(bytes),
    };
    let [log, vectors] = &Chunk::file_names(chunk.number);
    let Extent { log_bytes, vector_bytes, .. } = chunk.extent;
    Ok([check(log, &chunk.log, log_bytes)?, check(vectors, &chunk.vectors, vector_bytes)?])
}

/// Where the open chunk's last commit ends, and whether both marks say so.
fn last_commit(fields: &Fields, chunk: &Chunk, listed: Mark, lengths: [u64; 2]) -> Result<(Mark, bool)> {
    let later = |mark: Mark| if mark.sequence > listed.sequence { mark } else { listed };
    match Mark::read_both(chunk)? {
        [Some(first), second] => Ok((later(first), second == Some(later(first)))),
        [None, Some(second)] => {
            tracing::warn!(file = ?chunk.log.path, "the commit mark is torn or damaged; using its copy");
            Ok((roll_forward(fields, chunk, later(second), lengths[0])?, false))
        }
        [None, None] => Err(chunk.log.damaged(0, Flaw::Malformed("neither commit mark is sound"))),
    }
}

/// The copy of the mark may lag, so every whole commit that follows it counts.
fn roll_forward(fields: &Fields, chunk: &Chunk, from: Mark, log_bytes: u64) -> Result<Mark> {
    let whole = Chunk { extent: Extent { log_bytes, ..from.extent }, ..chunk.clone() };
    let mut mark = from;
    let outcome = whole.visit_from(from.extent, &fields.shapes, |record, blocks, end| {
        blocks.iter().try_for_each(|placed| whole.read_block(placed, &mut vec![0; placed.block.bytes]))?;
        if let Some(commit) = record.end {
            mark = Mark { extent: Extent { weight: commit.weight, ..end }, sequence: commit.sequence };
        }
        Ok(())
    });
    match outcome {
        // It has a good checksum, so a later version wrote it whole.
        Err(error @ StoreError::Damaged { flaw: Flaw::Unknown(_), .. }) => Err(error),
        Ok(_) | Err(StoreError::Damaged { .. }) => Ok(mark),
        Err(error) => Err(error),
    }
}

/// Files of ours that the manifest does not list: the remains of a commit or a compaction.
fn strays<'a>(dir: &CollectionDir, state: &State, listing: &'a Listing) -> Vec<&'a String> {
    let listed: BTreeSet<u64> = state.chunks.iter().map(|chunk| chunk.number).collect();
    let is_stray = |name: &&String| match Chunk::number_of(name) {
        Some(number) => {
            dir.note_chunk(number);
            !listed.contains(&number)
        }
        None => name.ends_with(".new"),
    };
    listing.keys().filter(is_stray).collect()
}

/// Keeps the latest torn tails for a person to look at, until the next erasure. They were never acknowledged,
/// so they may go at once if there is no room for them.
fn set_tails_aside(dir: &CollectionDir, chunk: &Chunk, [log_bytes, vector_bytes]: [u64; 2]) {
    let tails = [
        (&chunk.log, chunk.extent.log_bytes..log_bytes, "torn.log"),
        (&chunk.vectors, chunk.extent.vector_bytes..vector_bytes, "torn.vec"),
    ];
    for (file, tail, name) in tails.into_iter().filter(|(_, tail, _)| !tail.is_empty()) {
        let (aside, bytes) = (dir.folder.path.join(name), tail.end - tail.start);
        match copy(dir, file, tail, &aside) {
            Ok(()) => tracing::warn!(file = ?file.path, bytes, to = ?aside, "set aside a torn tail"),
            Err(error) => {
                tracing::warn!(file = ?file.path, bytes, %error, "discarding a torn tail");
                dir.disk().remove_file(&aside).ok();
            }
        }
    }
}

fn copy(dir: &CollectionDir, from: &DataFile, range: std::ops::Range<u64>, to: &Path) -> Result<()> {
    const PIECE_BYTES: u64 = 1 << 20;
    let out = dir.disk().fs.create(to).during("create", to)?;
    range.clone().step_by(PIECE_BYTES as usize).try_for_each(|offset| {
        let mut piece = vec![0; PIECE_BYTES.min(range.end - offset) as usize];
        from.read(offset, &mut piece)?;
        out.write_at(offset - range.start, &piece).during("write", to)
    })
}
