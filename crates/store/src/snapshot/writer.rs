//! Packs entries into a snapshot's records, as one stream or divided by shard.

use std::io::{self, Write};

use bytes::Bytes;
use truenear_core::{FieldId, Sequence};

use super::{Description, MAGIC, stream_error};
use crate::FORMAT;
use crate::disk::document;
use crate::divided::{Divider, PartSink};
use crate::error::Result;
use crate::record::{BlockPieces, CommitEnd, Entry, RecordBuilder, Shape};
use crate::slices::Slices;

pub(super) trait Output {
    /// The slices whose rows it takes apart from their records.
    const APART: Slices = Slices::NONE;

    /// Takes rows of the record that is being built.
    fn take_rows(&mut self, _field: FieldId, _slice: u32, _rows: Bytes) {}

    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    fn finish(&mut self) -> io::Result<()>;
}

impl<W: Write> Output for W {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

pub(super) struct Divided<'a> {
    divider: Divider<'a>,
    rows: Vec<(FieldId, u32, Bytes)>,
}

impl<'a> Divided<'a> {
    pub fn new(shards: usize, sink: PartSink<'a>) -> Self {
        Self { divider: Divider::new(shards, sink), rows: Vec::new() }
    }
}

impl Output for Divided<'_> {
    const APART: Slices = Slices::ALL;

    fn take_rows(&mut self, field: FieldId, slice: u32, rows: Bytes) {
        self.rows.push((field, slice, rows));
    }

    fn write(&mut self, record: &[u8]) -> io::Result<()> {
        self.divider.push_common(record);
        self.rows.sort_by_key(|&(field, ..)| field);
        self.rows.drain(..).for_each(|(_, slice, rows)| self.divider.push_rows(slice, &rows));
        if self.divider.is_full() { self.divider.flush() } else { Ok(()) }
    }

    fn finish(&mut self) -> io::Result<()> {
        self.divider.flush()
    }
}

pub(super) struct SnapshotWriter<'a, O> {
    out: &'a mut O,
    shapes: &'a [Shape],
    record: RecordBuilder<'a>,
    record_bytes: u64,
    /// The checksum of what came last.
    seed: u32,
    sequence: Sequence,
}

impl<'a, O: Output> SnapshotWriter<'a, O> {
    pub fn start(
        out: &'a mut O,
        described: Description,
        shapes: &'a [Shape],
        record_bytes: u64,
    ) -> Result<Self> {
        let description = document::encode(&described);
        let length = description.len() as u32;
        let header = [&MAGIC[..], &FORMAT.to_le_bytes(), &length.to_le_bytes(), &description].concat();
        out.write(&header).map_err(stream_error)?;
        let (record, seed) = (RecordBuilder::new(shapes, O::APART), crc32fast::hash(&header));
        Ok(Self { out, shapes, record, record_bytes, seed, sequence: described.sequence })
    }

    /// Adds an entry, all of whose rows are in `sources`, by field.
    pub fn push(&mut self, entry: &Entry, sources: &[Bytes]) -> Result<()> {
        if self.record.size() >= self.record_bytes {
            self.write_record(None)?;
        }
        for change in entry.dense_vectors(self.shapes).filter(|_| !O::APART.is_empty()) {
            let (first, row_bytes) =
                (change.row.expect("it sets a vector"), self.shapes[change.field].row_bytes);
            let rows = sources[change.field].slice(first * row_bytes..(first + change.rows) * row_bytes);
            self.out.take_rows(change.field, entry.id.slice(), rows);
        }
        self.record.push(entry, sources);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_record(Some(CommitEnd { sequence: self.sequence, weight: 0 }))?;
        self.out.finish().map_err(stream_error)
    }

    fn write_record(&mut self, end: Option<CommitEnd>) -> Result<()> {
        let mut record = self.record.take();
        let (bytes, crc) = record.finish(end, self.seed);
        self.seed = crc;
        let mut pieces = [&bytes[..]].into_iter().chain(record.blocks().flat_map(BlockPieces::pieces));
        pieces.try_for_each(|piece| self.out.write(piece)).map_err(stream_error)
    }
}
