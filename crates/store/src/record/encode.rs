//! Building records.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

use super::*;
use crate::slices::Slices;

/// A shorter run of rows is copied: that saves a write, and lets go of the buffer that it came from.
const SHARED_RUN_BYTES_MIN: usize = 64 << 10;

/// One field's block, in pieces. Long runs of rows share the bytes that they came in.
#[derive(Default)]
pub(crate) struct BlockPieces {
    pieces: Vec<Bytes>,
    copied: Vec<u8>,
    run: Option<(Bytes, Range<usize>)>,
    rows: usize,
}

impl BlockPieces {
    fn push(&mut self, source: &Bytes, rows: Range<usize>, row_bytes: usize) {
        self.rows += rows.len();
        let range = rows.start * row_bytes..rows.end * row_bytes;
        match &mut self.run {
            Some((bytes, run)) if std::ptr::eq(&**bytes, &**source) && run.end == range.start => {
                run.end = range.end;
            }
            _ => {
                self.end_run();
                self.run = Some((source.clone(), range));
            }
        }
    }

    fn end_run(&mut self) {
        match self.run.take() {
            Some((bytes, run)) if run.len() < SHARED_RUN_BYTES_MIN => {
                self.copied.extend_from_slice(&bytes[run])
            }
            Some((bytes, run)) => {
                self.end_copy();
                self.pieces.push(bytes.slice(run));
            }
            None => {}
        }
    }

    fn end_copy(&mut self) {
        if !self.copied.is_empty() {
            self.pieces.push(mem::take(&mut self.copied).into());
        }
    }

    /// The block's bytes, then its padding.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let padding = padding(self.pieces.iter().map(Bytes::len).sum());
        self.pieces.iter().map(|piece| &**piece).chain(Some(padding).filter(|zeros| !zeros.is_empty()))
    }

    fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.pieces.iter().for_each(|piece| hasher.update(piece));
        hasher.finalize()
    }
}

pub(crate) struct RecordBuilder<'a> {
    shapes: &'a [Shape],
    /// The slices whose dense vectors it leaves out.
    absent: Slices,
    stripped: Vec<VectorChange>,
    /// The record so far: its header and its payloads, which come first so that their places are known.
    bytes: Vec<u8>,
    entries: Vec<u8>,
    sparse: Vec<u8>,
    blocks: Vec<BlockPieces>,
    block_bytes: usize,
    weight: u64,
}

impl<'a> RecordBuilder<'a> {
    pub fn new(shapes: &'a [Shape], absent: Slices) -> Self {
        Self {
            shapes,
            absent,
            stripped: Vec::new(),
            bytes: vec![0; HEADER_BYTES],
            entries: Vec::new(),
            sparse: Vec::new(),
            blocks: shapes.iter().map(|_| BlockPieces::default()).collect(),
            block_bytes: 0,
            weight: 0,
        }
    }

    /// Takes the record so far, and leaves an empty one.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(self.shapes, self.absent))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The size so far, vectors included, even those that are left out.
    pub fn size(&self) -> u64 {
        (self.bytes.len() + self.entries.len() + self.sparse.len() + self.block_bytes) as u64
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// Adds an entry whose rows are in `sources`, by field. Gives its payload's offset in the record.
    pub fn push(&mut self, entry: &Entry, sources: &[Bytes]) -> Option<usize> {
        if self.absent.is_empty() || !self.absent.contains(entry.id.slice()) {
            return self.push_as_it_is(entry, sources);
        }
        let mut stripped = mem::take(&mut self.stripped);
        stripped.clear();
        stripped.extend(entry.vectors.iter().map(|&change| match self.shapes[change.field].is_sparse() {
            true => change,
            false => VectorChange { row: change.row.and(Some(ABSENT)), ..change },
        }));
        let offset = self.push_as_it_is(&Entry { vectors: &stripped, ..*entry }, sources);
        self.stripped = stripped;
        offset
    }

    fn push_as_it_is(&mut self, entry: &Entry, sources: &[Bytes]) -> Option<usize> {
        let payload = entry.head.filter(|payload| !payload.is_empty());
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        self.entries.push(
            flag(matches!(entry.id, Id::Text(_)), TEXT_ID)
                | flag(entry.clears, CLEARS)
                | flag(entry.head.is_some(), HEAD)
                | flag(payload.is_some(), PAYLOAD)
                | flag(entry.is_absent(), ELSEWHERE),
        );
        match entry.id {
            Id::Int(id) => varint::put(&mut self.entries, id),
            Id::Text(id) => {
                varint::put(&mut self.entries, id.len() as u64);
                self.entries.extend_from_slice(id.as_bytes());
            }
        }
        varint::put(&mut self.entries, entry.version);
        varint::put(&mut self.entries, entry.vectors.len() as u64);
        for &VectorChange { field, row, rows } in entry.vectors {
            varint::put(&mut self.entries, 2 * field as u64 + u64::from(row.is_none()));
            match (row, self.shapes[field]) {
                (None, _) => {}
                (Some(offset), shape) if shape.is_sparse() => {
                    self.sparse.extend_from_slice(entry.sparse_item(offset))
                }
                (Some(row), Shape { row_bytes, rows_max, .. }) => {
                    if rows_max > 1 {
                        varint::put(&mut self.entries, rows as u64);
                    }
                    if row != ABSENT {
                        self.blocks[field].push(&sources[field], row..row + rows, row_bytes);
                    }
                    self.block_bytes += rows * row_bytes;
                }
            }
        }
        self.weight += entry.weight(self.shapes);
        payload.map(|payload| self.push_payload(payload))
    }

    fn push_payload(&mut self, payload: &[u8]) -> usize {
        if self.bytes.len() == HEADER_BYTES {
            self.bytes.extend([PAYLOADS, 0, 0, 0, 0]);
        }
        let offset = self.bytes.len();
        self.bytes.extend([0; 4]);
        self.bytes.extend((payload.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(payload);
        let crc = crc32fast::hash(&self.bytes[offset + 4..]);
        set_u32(&mut self.bytes, offset, crc);
        offset
    }

    /// The blocks that hold rows, in the order in which they are to be written.
    pub fn blocks(&mut self) -> impl Iterator<Item = &BlockPieces> {
        for block in &mut self.blocks {
            block.end_run();
            block.end_copy();
        }
        self.blocks.iter().filter(|block| block.rows > 0)
    }

    /// The record's bytes and checksum. Call it once. The blocks stay available.
    pub fn finish(&mut self, end: Option<CommitEnd>, seed: u32) -> (Vec<u8>, u32) {
        let mut bytes = mem::take(&mut self.bytes);
        if let Some(payload_bytes) = bytes.len().checked_sub(HEADER_BYTES + SECTION_HEADER_BYTES) {
            set_u32(&mut bytes, HEADER_BYTES + 1, payload_bytes as u32);
        }
        put_section(&mut bytes, ENTRIES, &self.entries);
        put_section(&mut bytes, BLOCKS, &self.block_list());
        if let Some(end) = end {
            let mut section = Vec::new();
            varint::put(&mut section, end.sequence);
            varint::put(&mut section, end.weight);
            put_section(&mut bytes, COMMIT, &section);
        }
        put_section(&mut bytes, SPARSE, &self.sparse);
        let body_bytes = bytes.len() - HEADER_BYTES;
        assert!(body_bytes <= BODY_BYTES_MAX, "each part of an entry is checked against its limit");
        set_u32(&mut bytes, 0, body_bytes as u32);
        let crc = checksum(&bytes, seed);
        set_u32(&mut bytes, 4, crc);
        (bytes, crc)
    }

    /// Finishes it for reading, instead of for writing.
    pub fn into_owned(mut self) -> OwnedRecord {
        let bytes = self.finish(None, 0).0;
        let sources = self.blocks.iter().map(|block| block.pieces.concat().into()).collect();
        OwnedRecord::new(Origin { file: None, offset: 0 }, 0, bytes, sources)
    }

    fn block_list(&mut self) -> Vec<u8> {
        let mut list = Vec::new();
        for (field, block) in self.blocks.iter_mut().enumerate().filter(|(_, block)| block.rows > 0) {
            block.end_run();
            block.end_copy();
            varint::put(&mut list, field as u64);
            varint::put(&mut list, block.rows as u64);
            list.extend(block.checksum().to_le_bytes());
        }
        list
    }
}

fn set_u32(bytes: &mut [u8], offset: usize, value: u32) {
    bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
}

fn put_section(out: &mut Vec<u8>, tag: u8, section: &[u8]) {
    if !section.is_empty() {
        out.push(tag);
        out.extend((section.len() as u32).to_le_bytes());
        out.extend_from_slice(section);
    }
}
