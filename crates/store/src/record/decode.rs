//! Reading records. The bytes are untrusted, even under a good checksum.

use std::path::Path;

use truenear_core::limits;

use super::varint::Cursor;
use super::*;
use crate::config::RECORD_TARGET_BYTES;
use crate::error::{Flaw, Result, StoreError};

// Format 1 allows this much, whatever limits the writer and the API have by now.
const BLOCK_BYTES_MAX: usize = 2 << 20;
const PAYLOAD_BYTES_MAX: usize = 1 << 20;
const SPARSE_TERMS_MAX: usize = 65_536;
const _: () = assert!(RECORD_TARGET_BYTES as usize <= BLOCK_BYTES_MAX);
const _: () =
    assert!(limits::PAYLOAD_BYTES_MAX <= PAYLOAD_BYTES_MAX && limits::SPARSE_TERMS_MAX <= SPARSE_TERMS_MAX);

/// Where a record is, for errors.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// `None` in a snapshot.
    pub file: Option<&'a Path>,
    pub offset: u64,
}

impl Origin<'_> {
    pub fn error(&self, flaw: Flaw) -> StoreError {
        match self.file {
            Some(file) => StoreError::damaged(file, self.offset, flaw),
            None => StoreError::InvalidSnapshot { offset: self.offset, flaw },
        }
    }
}

pub(crate) struct Record<'a> {
    pub origin: Origin<'a>,
    pub crc: u32,
    pub blocks: Vec<Block>,
    pub end: Option<CommitEnd>,
    shapes: &'a [Shape],
    payloads: &'a [u8],
    entries: &'a [u8],
    sparse: &'a [u8],
}

impl<'a> Record<'a> {
    /// The size of the whole record that begins with `header`.
    pub fn size(header: &[u8]) -> Result<usize, Flaw> {
        match Cursor(header).u32()? as usize {
            body_bytes @ 1..=BODY_BYTES_MAX => Ok(HEADER_BYTES + body_bytes),
            _ => Err(Flaw::Malformed("a record's length is impossible")),
        }
    }

    /// `bytes` has the size that [`Record::size`] gave.
    pub fn parse(bytes: &'a [u8], seed: u32, shapes: &'a [Shape], origin: Origin<'a>) -> Result<Self> {
        let crc = checksum(bytes, seed);
        if bytes[4..HEADER_BYTES] != crc.to_le_bytes() {
            return Err(origin.error(Flaw::Checksum));
        }
        let mut record = Self {
            origin,
            crc,
            blocks: Vec::new(),
            end: None,
            shapes,
            payloads: &[],
            entries: &[],
            sparse: &[],
        };
        record.read_sections(Cursor(&bytes[HEADER_BYTES..])).map_err(|flaw| origin.error(flaw))?;
        Ok(record)
    }

    fn read_sections(&mut self, mut body: Cursor<'a>) -> Result<(), Flaw> {
        let mut last_tag = 0;
        while !body.is_empty() {
            let (tag, length) = (body.u8()?, body.u32()?);
            let mut section = Cursor(body.take(length as usize)?);
            match tag {
                _ if tag <= last_tag => return Err(Flaw::Malformed("a record's sections are out of order")),
                PAYLOADS => self.payloads = section.0,
                ENTRIES => self.entries = section.0,
                SPARSE => self.sparse = section.0,
                BLOCKS => self.read_blocks(section)?,
                COMMIT => {
                    self.end = Some(CommitEnd { sequence: section.varint()?, weight: section.varint()? });
                    if !section.is_empty() {
                        return Err(Flaw::Unknown("a longer commit section".into()));
                    }
                }
                _ => return Err(Flaw::Unknown(format!("a section of kind {tag}"))),
            }
            last_tag = tag;
        }
        Ok(())
    }

    fn read_blocks(&mut self, mut list: Cursor) -> Result<(), Flaw> {
        // The last entry of a record may take it past its usual size.
        let entry_bytes = |shape: &Shape| shape.row_bytes * shape.rows_max;
        let mut room = BLOCK_BYTES_MAX + self.shapes.iter().map(entry_bytes).sum::<usize>();
        while !list.is_empty() {
            let (field, rows, crc) = (list.size()?, list.size()?, list.u32()?);
            let ascends = self.blocks.last().is_none_or(|last| last.field < field);
            let bytes = self.shapes.get(field).and_then(|shape| {
                shape
                    .row_bytes
                    .checked_mul(rows)
                    .filter(|&bytes| bytes <= BLOCK_BYTES_MAX + entry_bytes(shape))
            });
            let bytes = bytes.filter(|&bytes| ascends && (1..=room).contains(&bytes));
            let bytes = bytes.ok_or(Flaw::Malformed("a block of vectors has an impossible field or size"))?;
            room -= bytes;
            self.blocks.push(Block { field, rows, bytes, crc });
        }
        Ok(())
    }

    /// Visits each entry in order, with the offset that its payload has from [`Record::origin`].
    pub fn visit(&self, mut visit: impl FnMut(&Entry, usize) -> Result<()>) -> Result<()> {
        let mut reader = EntryReader {
            entries: Cursor(self.entries),
            payloads: Cursor(self.payloads),
            shapes: self.shapes,
            sparse: self.sparse,
            sparse_offset: 0,
            rows: vec![0..0; self.shapes.len()],
        };
        self.blocks.iter().for_each(|block| reader.rows[block.field].end = block.rows);
        let mut changes = Vec::new();
        while !reader.entries.is_empty() {
            let offset = HEADER_BYTES + SECTION_HEADER_BYTES + self.payloads.len() - reader.payloads.0.len();
            visit(&reader.next(&mut changes).map_err(|flaw| self.origin.error(flaw))?, offset)?;
        }
        let sparse_remains = reader.sparse_offset < self.sparse.len();
        if !reader.payloads.is_empty() || sparse_remains || reader.rows.iter().any(|rows| !rows.is_empty()) {
            return Err(self.origin.error(Flaw::Malformed("a payload or a vector belongs to no entry")));
        }
        Ok(())
    }
}

struct EntryReader<'a> {
    entries: Cursor<'a>,
    payloads: Cursor<'a>,
    shapes: &'a [Shape],
    sparse: &'a [u8],
    /// Where the next sparse vector begins.
    sparse_offset: usize,
    /// For each field, the rows that no entry has taken yet.
    rows: Vec<std::ops::Range<usize>>,
}

impl<'a> EntryReader<'a> {
    fn next<'b>(&mut self, changes: &'b mut Vec<VectorChange>) -> Result<Entry<'b>, Flaw>
    where
        'a: 'b,
    {
        let flags = self.entries.u8()?;
        if flags & !(TEXT_ID | CLEARS | HEAD | PAYLOAD | ELSEWHERE) != 0
            || flags & (HEAD | PAYLOAD) == PAYLOAD
        {
            return Err(Flaw::Unknown(format!("an entry of kind {flags}")));
        }
        let id = self.id(flags)?;
        let version = self.entries.varint()?;
        self.read_changes(changes, flags & ELSEWHERE != 0)?;
        let payload = if flags & PAYLOAD != 0 { self.payload()? } else { &[] };
        let head = (flags & HEAD != 0).then_some(payload);
        Ok(Entry { id, version, clears: flags & CLEARS != 0, head, vectors: changes, sparse: self.sparse })
    }

    fn id(&mut self, flags: u8) -> Result<Id<'a>, Flaw> {
        if flags & TEXT_ID == 0 {
            return self.entries.varint().map(Id::Int);
        }
        let length = self.entries.size()?;
        str::from_utf8(self.entries.take(length)?)
            .map(Id::Text)
            .or(Err(Flaw::Malformed("an id is not UTF-8")))
    }

    fn read_changes(&mut self, changes: &mut Vec<VectorChange>, is_absent: bool) -> Result<(), Flaw> {
        changes.clear();
        let mut terms_left = SPARSE_TERMS_MAX;
        for _ in 0..self.entries.size()? {
            let change = self.entries.size()?;
            let field = change / 2;
            let ascends = changes.last().is_none_or(|last| last.field < field);
            let shape = self.shapes.get(field).filter(|_| ascends);
            let shape = shape.ok_or(Flaw::Malformed("an entry names an impossible field"))?;
            let (row, rows) = match change % 2 {
                1 => (None, 1),
                _ if shape.is_sparse() => (Some(self.sparse_item(&mut terms_left)?), 1),
                _ => {
                    let rows = if shape.rows_max > 1 { self.entries.size()? } else { 1 };
                    let left = &mut self.rows[field];
                    let rows_left = if is_absent { usize::MAX } else { left.len() };
                    if !(1..=shape.rows_max.min(rows_left)).contains(&rows) {
                        return Err(Flaw::Malformed("an entry lacks its vector"));
                    }
                    let row = if is_absent { ABSENT } else { left.start };
                    left.start += if is_absent { 0 } else { rows };
                    (Some(row), rows)
                }
            };
            changes.push(VectorChange { field, row, rows });
        }
        Ok(())
    }

    /// Passes over the next sparse vector, and gives its offset.
    fn sparse_item(&mut self, terms_left: &mut usize) -> Result<usize, Flaw> {
        let mut rest = Cursor(&self.sparse[self.sparse_offset..]);
        let terms = rest.u32()? as usize;
        *terms_left = terms_left.checked_sub(terms).ok_or(Flaw::Malformed("an entry has too many terms"))?;
        rest.take(terms * SparseVector::TERM_BYTES)?;
        Ok(std::mem::replace(&mut self.sparse_offset, self.sparse.len() - rest.0.len()))
    }

    /// The record's checksum has covered it already.
    fn payload(&mut self) -> Result<&'a [u8], Flaw> {
        self.payloads.u32()?;
        let length = self.payloads.u32()? as usize;
        if !(1..=PAYLOAD_BYTES_MAX).contains(&length) {
            return Err(Flaw::Malformed("a payload's length is impossible"));
        }
        self.payloads.take(length)
    }
}

/// The payload at the front of `bytes`, checked against its own checksum.
pub(crate) fn payload_item(bytes: &[u8]) -> Result<&[u8], Flaw> {
    let mut item = Cursor(bytes);
    let (crc, length) = (item.u32().or(Err(Flaw::Truncated))?, item.u32().or(Err(Flaw::Truncated))?);
    let payload = item.take(length as usize).or(Err(Flaw::Malformed("a payload is cut short")))?;
    if crc32fast::hash(&bytes[4..PAYLOAD_HEADER_BYTES + payload.len()]) != crc {
        return Err(Flaw::Checksum);
    }
    Ok(payload)
}
