//! Reading a snapshot. Its bytes are untrusted, so each size is bounded and each value is validated.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use truenear_core::limits::SETTINGS_BYTES_MAX;
use truenear_core::{Item, Matrix, Payload, PointId, Schema, Sequence, SparseVector};

use crate::FORMAT;
use crate::disk::document;
use crate::error::{Flaw, Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::record::{Block, Entry, HEADER_BYTES, Origin, Record, padding};
use crate::snapshot::{Description, MAGIC, stream_error};
use crate::write::append::Appender;

const DESCRIPTION_BYTES_MAX: usize = 1 << 20;
/// It leaves a restored collection more sequences than it could ever use.
const SEQUENCE_MAX: Sequence = 1 << 62;

pub(crate) struct SnapshotReader<R> {
    input: R,
    offset: u64,
    seed: u32,
    sequence: Sequence,
    settings: Arc<str>,
}

fn invalid(error: impl ToString) -> Flaw {
    Flaw::Invalid(error.to_string())
}

impl<R: Read> SnapshotReader<R> {
    /// Reads as far as the first record.
    pub fn start(input: R) -> Result<(Self, Schema)> {
        let mut reader = Self { input, offset: 0, seed: 0, sequence: 0, settings: Arc::default() };
        let origin = reader.origin();
        let mut header = Vec::new();
        if reader.read(&mut header, MAGIC.len())? != MAGIC {
            return Err(origin.error(Flaw::Malformed("it is not a Truenear snapshot")));
        }
        match reader.read_u32(&mut header)? {
            0 => return Err(origin.error(Flaw::Malformed("it does not name a format"))),
            1..=FORMAT => {}
            found => return Err(StoreError::NewerSnapshot { found }),
        }
        let length = reader.read_u32(&mut header)? as usize;
        if length > DESCRIPTION_BYTES_MAX {
            return Err(origin.error(Flaw::Malformed("its description is longer than 1 MiB")));
        }
        let Description { schema, settings, sequence } =
            document::decode(reader.read(&mut header, length)?).map_err(|flaw| origin.error(flaw))?;
        schema.check().map_err(|error| origin.error(invalid(error)))?;
        if settings.len() > SETTINGS_BYTES_MAX {
            return Err(origin.error(Flaw::Malformed("its settings are longer than 128 KiB")));
        }
        if sequence > SEQUENCE_MAX {
            return Err(origin.error(Flaw::Malformed("its sequence is above 2^62")));
        }
        Ok((Self { seed: crc32fast::hash(&header), sequence, settings, ..reader }, schema))
    }

    /// Writes all the points to synced chunks, which are marked for removal until a manifest lists them.
    pub fn copy_to(mut self, dir: &CollectionDir) -> Result<State> {
        let mut appender = Appender::new(dir, None, 0, dir.disk().sizes.chunk_bytes);
        while !self.copy_record(dir, &mut appender)? {}
        let origin = self.origin();
        if self.input.take(1).read_to_end(&mut Vec::new()).map_err(stream_error)? > 0 {
            return Err(origin.error(Flaw::Malformed("more bytes follow its end")));
        }
        Ok(State { settings: self.settings, ..State::new(self.sequence, appender.finish_closed()?, false) })
    }

    /// Says whether that record was the last.
    fn copy_record(&mut self, dir: &CollectionDir, appender: &mut Appender) -> Result<bool> {
        let origin = self.origin();
        let mut bytes = Vec::new();
        let size = Record::size(self.read(&mut bytes, HEADER_BYTES)?).map_err(|flaw| origin.error(flaw))?;
        self.read(&mut bytes, size - HEADER_BYTES)?;
        let record = Record::parse(&bytes, self.seed, &dir.row_sizes, origin)?;
        self.seed = record.crc;
        let mut sources = vec![Bytes::new(); dir.row_sizes.len()];
        for block in &record.blocks {
            sources[block.field] = self.read_block(block, &dir.schema)?;
        }
        let mut position = 0;
        record.visit(|entry, _| {
            self.check_entry(entry, position, dir).map_err(|flaw| origin.error(flaw))?;
            position += 1;
            appender.push(entry, &sources).map(drop)
        })?;
        match record.end {
            Some(end) if end.sequence != self.sequence => {
                Err(origin.error(Flaw::Malformed("it ends at another sequence than it describes")))
            }
            end => Ok(end.is_some()),
        }
    }

    fn read_block(&mut self, block: &Block, schema: &Schema) -> Result<Bytes> {
        let origin = self.origin();
        let mut bytes = Vec::new();
        let crc = crc32fast::hash(self.read(&mut bytes, block.bytes)?);
        let zeros = padding(block.bytes);
        if crc != block.crc || self.read(&mut Vec::new(), zeros.len())? != zeros {
            return Err(origin.error(Flaw::Checksum));
        }
        let name = schema.name_of(block.field).expect("a parsed block names a dense field");
        let field = schema.field("the snapshot", name).expect("a parsed block names a dense field");
        let dense = field.dense;
        let matrix =
            Matrix::new(dense.dimension, dense.storage, bytes.into()).expect("blocks hold whole rows");
        field
            .check_vectors(&matrix, |_| Item::Member("vector"))
            .map_err(|error| origin.error(invalid(error)))?;
        Ok(matrix.bytes().clone())
    }

    fn check_entry(&self, entry: &Entry, position: usize, dir: &CollectionDir) -> Result<(), Flaw> {
        if entry.clears || entry.is_tombstone() || entry.vectors.iter().any(|change| change.row.is_none()) {
            return Err(Flaw::Malformed("it holds a deletion"));
        }
        if entry.version > self.sequence {
            return Err(Flaw::Malformed("a point's version is later than the snapshot"));
        }
        let id = PointId::from(entry.id);
        id.check(position).map_err(invalid)?;
        for (field, terms) in entry.sparse_vectors(&dir.row_sizes) {
            dir.schema.name_of(field).ok_or(Flaw::Malformed("an entry names an impossible field"))?;
            let vector = SparseVector::from_stored(terms);
            if vector.map_err(|fault| invalid(fault.of(Item::Point(id.clone()))))?.stored() != terms {
                return Err(Flaw::Malformed("a sparse vector's indices do not ascend"));
            }
        }
        let stored = entry.head.unwrap_or_default();
        if Payload::parse(stored).map_err(|fault| invalid(fault.of(Item::Point(id))))?.stored() != stored {
            return Err(Flaw::Malformed("a payload is not in its stored form"));
        }
        Ok(())
    }

    fn origin(&self) -> Origin<'static> {
        Origin { file: None, offset: self.offset }
    }

    /// Appends the next `count` bytes to `bytes`, and gives them.
    fn read<'a>(&mut self, bytes: &'a mut Vec<u8>, count: usize) -> Result<&'a [u8]> {
        let start = bytes.len();
        bytes.resize(start + count, 0);
        self.input.read_exact(&mut bytes[start..]).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.origin().error(Flaw::Truncated),
            _ => stream_error(error),
        })?;
        self.offset += count as u64;
        Ok(&bytes[start..])
    }

    fn read_u32(&mut self, bytes: &mut Vec<u8>) -> Result<u32> {
        Ok(u32::from_le_bytes(self.read(bytes, 4)?.try_into().expect("four bytes were read")))
    }
}
