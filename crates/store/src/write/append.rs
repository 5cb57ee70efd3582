//! Writing entries to chunks. Nothing written here is committed until a mark or a manifest covers it.

use std::sync::Arc;

use bytes::Bytes;
use truenear_core::Sequence;

use crate::chunk::mark::{Mark, Place};
use crate::chunk::{Chunk, Extent};
use crate::error::{During, Result};
use crate::fs::File;
use crate::manifest::CollectionDir;
use crate::record::{BlockPieces, CommitEnd, Entry, Fields, PayloadRef, RecordBuilder};

/// Appends to one chunk. It holds the handles that it writes through, so that their syncs see any error.
pub(crate) struct ChunkWriter {
    pub chunk: Chunk,
    pub log: Arc<dyn File>,
    vectors: Arc<dyn File>,
    vectors_written: bool,
}

impl ChunkWriter {
    /// The new chunk is marked for removal until a manifest lists it.
    fn create(dir: &CollectionDir, first_address: u64) -> Result<Self> {
        let chunk = Chunk::new(&dir.folder, dir.next_chunk(), Extent::EMPTY, first_address);
        chunk.remove_on_drop(true);
        let (log, vectors) = (chunk.log.create()?, chunk.vectors.create()?);
        log.write_at(0, &Mark::new_header(&chunk)).during("write", &chunk.log.path)?;
        Ok(Self { chunk, log, vectors, vectors_written: true })
    }

    pub fn resume(chunk: Chunk) -> Result<Self> {
        Ok(Self { log: chunk.log.open()?, vectors: chunk.vectors.open()?, chunk, vectors_written: false })
    }

    /// The vectors go first, so that the disk works on them while their checksums are computed.
    fn append(&mut self, mut record: RecordBuilder, sequence: Option<Sequence>) -> Result<()> {
        let start = self.chunk.extent;
        let mut end = Extent { weight: start.weight + record.weight(), ..start };
        for piece in record.blocks().flat_map(BlockPieces::pieces) {
            self.vectors.write_at(end.vector_bytes, piece).during("write", &self.chunk.vectors.path)?;
            end.vector_bytes += piece.len() as u64;
        }
        if end.vector_bytes > start.vector_bytes {
            self.vectors_written = true;
            self.vectors.start_sync(start.vector_bytes, end.vector_bytes - start.vector_bytes);
        }
        let commit = sequence.map(|sequence| CommitEnd { sequence, weight: end.weight });
        let (bytes, _) = record.finish(commit, self.chunk.seed(start.log_bytes));
        self.log.write_at(start.log_bytes, &bytes).during("write", &self.chunk.log.path)?;
        end.log_bytes += bytes.len() as u64;
        self.chunk.extent = end;
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        if self.vectors_written {
            // With both files on their way, one journal commit can serve the two syncs.
            self.log.start_sync(0, self.chunk.extent.log_bytes);
            self.vectors.sync().during("sync", &self.chunk.vectors.path)?;
        }
        self.log.sync().during("sync", &self.chunk.log.path)
    }
}

/// Packs entries into records, and records into as many chunks as they need.
pub(crate) struct Appender<'a> {
    dir: &'a CollectionDir,
    chunk_bytes: u64,
    record: RecordBuilder<'a>,
    current: Option<ChunkWriter>,
    /// The first address for the next new chunk, while there is no current one.
    next_address: u64,
    /// Whether the current chunk is one that the manifest lists.
    is_listed: bool,
    filled: Vec<Chunk>,
}

/// Synced chunks, oldest first.
pub(crate) struct Appended {
    pub filled: Vec<Chunk>,
    pub last: ChunkWriter,
    /// Whether all of it went into the chunk that was open before.
    pub in_place: bool,
}

impl<'a> Appender<'a> {
    /// Continues `open` if there is such a chunk. Otherwise the first new chunk starts at `next_address`.
    pub fn new(
        dir: &'a CollectionDir,
        fields: &'a Fields,
        open: Option<ChunkWriter>,
        next_address: u64,
        chunk_bytes: u64,
    ) -> Self {
        let (record, is_listed) = (RecordBuilder::new(&fields.shapes, fields.absent), open.is_some());
        Self { dir, chunk_bytes, record, current: open, next_address, is_listed, filled: Vec::new() }
    }

    /// Adds an entry whose rows are in `sources`, by field.
    pub fn push(&mut self, entry: &Entry, sources: &[Bytes]) -> Result<PayloadRef> {
        if self.record.size() >= self.dir.disk().sizes.record_bytes {
            let record = self.record.take();
            self.writer()?.append(record, None)?;
        }
        if self.record.is_empty() {
            self.close_if_full()?;
        }
        let chunk = &self.writer()?.chunk;
        let record_address = chunk.addresses.first + chunk.extent.log_bytes;
        Ok(match (self.record.push(entry, sources), entry.head) {
            (Some(offset), Some(payload)) => PayloadRef::new(record_address + offset as u64, payload.len()),
            _ => PayloadRef::EMPTY,
        })
    }

    fn close_if_full(&mut self) -> Result<()> {
        if let Some(full) = self.current.take_if(|writer| writer.chunk.extent.bytes() >= self.chunk_bytes) {
            full.sync()?;
            self.next_address = full.chunk.addresses.first + full.chunk.extent.log_bytes;
            self.is_listed = false;
            self.filled.push(full.chunk);
        }
        Ok(())
    }

    fn writer(&mut self) -> Result<&mut ChunkWriter> {
        Ok(match &mut self.current {
            Some(writer) => writer,
            none => none.insert(ChunkWriter::create(self.dir, self.next_address)?),
        })
    }

    /// Ends a commit and syncs it. A new last chunk gets its first mark too, as nothing lists it yet.
    pub fn finish_commit(mut self, sequence: Sequence) -> Result<Appended> {
        if self.record.is_empty() {
            self.close_if_full()?;
        }
        let record = self.record.take();
        self.writer()?.append(record, Some(sequence))?;
        let last = self.current.expect("a record has just been appended");
        if !self.is_listed {
            Mark { extent: last.chunk.extent, sequence }.write(&last.chunk, &*last.log, Place::First)?;
        }
        last.sync()?;
        Ok(Appended { filled: self.filled, last, in_place: self.is_listed })
    }

    /// Ends and syncs chunks that will take no commits. There are none if there was no entry.
    pub fn finish_closed(mut self) -> Result<Vec<Chunk>> {
        if let Some(mut last) = self.current {
            last.append(self.record, None)?;
            last.sync()?;
            self.filled.push(last.chunk);
        }
        Ok(self.filled)
    }
}
