//! Copies on the device of the host's bitmaps and columns, in pieces that each fit one binding.

use truenear_core::{PAGE_LEN, Words};
use truenear_device::{PAGE_BYTES, Purpose, Result};

use super::heap::{Heap, Source};
use super::script::{Location, Script};

pub(crate) struct Mirrors {
    pub cache: truenear_device::Mirrors<Vec<Source>>,
    piece_pages: usize,
}

/// Words `first` to `first + words` of a version.
pub(crate) struct Piece<'a> {
    pub source: &'a Source,
    pub first: usize,
    pub words: usize,
}

impl Mirrors {
    pub fn new(piece_bytes: u64) -> Self {
        Self {
            cache: truenear_device::Mirrors::default(),
            piece_pages: (piece_bytes as usize / PAGE_BYTES).max(1),
        }
    }

    /// Adds the writes that bring a mirror to this version, and returns its pieces.
    ///
    /// If the script is then not run, the cache must be told.
    pub fn sync(&mut self, heap: &Heap, script: &mut Script, words: &Words) -> Result<Vec<Piece<'_>>> {
        let piece_words = self.piece_pages * PAGE_LEN;
        self.cache.make_room(words, |bytes| {
            let starts = (0..bytes).step_by(4 * piece_words);
            starts.map(|at| heap.source((bytes - at).min(4 * piece_words) as u64, Purpose::Search)).collect()
        })?;
        self.cache.update(words, |pieces, mut at, mut run| {
            while !run.is_empty() {
                let part;
                (part, run) = run.split_at(run.len().min(piece_words - at % piece_words));
                script.write(
                    &pieces[at / piece_words].block.buffer,
                    (at % piece_words) as u32,
                    part.to_vec(),
                );
                at += part.len();
            }
            Ok(())
        })?;
        let pieces =
            self.cache.memory(words).into_iter().flatten().zip((0..words.capacity()).step_by(piece_words));
        Ok(pieces
            .map(|(source, first)| Piece { source, first, words: piece_words.min(words.capacity() - first) })
            .collect())
    }

    /// Fills `length` words of scratch space with the start of `words`, and with zeros beyond its end.
    pub fn copy(
        &mut self,
        heap: &Heap,
        script: &mut Script,
        words: &Words,
        to: Location,
        length: usize,
    ) -> Result<()> {
        for piece in self.sync(heap, script, words)?.iter().filter(|piece| piece.first < length) {
            let count = piece.words.min(length - piece.first);
            script.copy(&piece.source.block.buffer, 0, to.skip(piece.first), count);
        }
        script.clear(to.skip(words.capacity()), length.saturating_sub(words.capacity()));
        Ok(())
    }
}
