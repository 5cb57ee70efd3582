//! Reading a snapshot. Its bytes are untrusted, so each size is bounded and each value is validated.

use std::io::{self, Read};
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::Bytes;
use truenear_core::limits::SETTINGS_BYTES_MAX;
use truenear_core::{Item, Matrix, Payload, PointId, Schema, Sequence, SparseVector};

use crate::FORMAT;
use crate::disk::document;
use crate::error::{During, Flaw, Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::record::{Block, Entry, Fields, HEADER_BYTES, Origin, Record, padding};
use crate::snapshot::{Description, MAGIC, stream_error};
use crate::write::append::Appender;

const DESCRIPTION_BYTES_MAX: usize = 1 << 20;
/// It leaves a restored collection more sequences than it could ever use.
const SEQUENCE_MAX: Sequence = 1 << 62;
/// Records that are checked at once, while later ones are read and earlier ones written.
const CHECKED_AT_ONCE: usize = 6;

pub(crate) struct SnapshotReader<R> {
    input: R,
    offset: u64,
    seed: u32,
    sequence: Sequence,
    settings: Arc<str>,
    fields: Arc<Fields>,
}

fn invalid(error: impl ToString) -> Flaw {
    Flaw::Invalid(error.to_string())
}

impl<R: Read> SnapshotReader<R> {
    /// Reads as far as the first record.
    pub fn start(input: R) -> Result<Self> {
        let (settings, fields) = Default::default();
        let mut reader = Self { input, offset: 0, seed: 0, sequence: 0, settings, fields };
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
        let fields = Fields::new(schema, Default::default());
        Ok(Self { seed: crc32fast::hash(&header), sequence, settings, fields, ..reader })
    }

    /// Writes all the points to synced chunks, which are marked for removal until a manifest lists them.
    pub fn copy_to(mut self, dir: &CollectionDir) -> Result<State> {
        let (thread, sequence) = (|name: &str| thread::Builder::new().name(name.into()), self.sequence);
        let fields = &*self.fields.clone();
        let chunks = thread::scope(|scope| {
            let (sender, checks) = mpsc::sync_channel::<thread::ScopedJoinHandle<Result<_>>>(CHECKED_AT_ONCE);
            let write = move || {
                let mut appender = Appender::new(dir, fields, None, 0, dir.disk().sizes.chunk_bytes);
                for check in checks {
                    let record: ReadRecord = check.join().expect("a check panicked")?;
                    record
                        .parse(fields)?
                        .visit(|entry, _| appender.push(entry, &record.sources).map(drop))?;
                }
                appender.finish_closed()
            };
            let writing = thread("restore").spawn_scoped(scope, write);
            let writing = writing.during("start a thread to write", &dir.folder.path)?;
            let read = self.read_records(fields, move |record| {
                let checking =
                    thread("restore check").spawn_scoped(scope, move || record.checked(fields, sequence));
                Ok(sender.send(checking.during("start a thread to check", &dir.folder.path)?).is_ok())
            });
            // The writer's fault is the earlier in the snapshot.
            writing.join().expect("the restore panicked").and_then(|chunks| read.map(|()| chunks))
        })?;
        Ok(State { settings: self.settings, fields: self.fields, ..State::new(sequence, chunks, false) })
    }

    /// Reads to the snapshot's end, or until `take` gives false.
    fn read_records(&mut self, fields: &Fields, take: impl Fn(ReadRecord) -> Result<bool>) -> Result<()> {
        loop {
            let (origin, seed, mut bytes) = (self.origin(), self.seed, Vec::new());
            let size =
                Record::size(self.read(&mut bytes, HEADER_BYTES)?).map_err(|flaw| origin.error(flaw))?;
            self.read(&mut bytes, size - HEADER_BYTES)?;
            let Record { crc, blocks, end, .. } = Record::parse(&bytes, seed, &fields.shapes, origin)?;
            self.seed = crc;
            let mut sources = vec![Bytes::new(); fields.shapes.len()];
            for block in &blocks {
                sources[block.field] = self.read_block(block)?;
            }
            if !take(ReadRecord { origin, seed, bytes, sources })? {
                return Ok(());
            }
            match end {
                None => {}
                Some(end) if end.sequence == self.sequence => break,
                Some(_) => {
                    return Err(
                        origin.error(Flaw::Malformed("it ends at another sequence than it describes"))
                    );
                }
            }
        }
        match self.input.by_ref().take(1).read_to_end(&mut Vec::new()).map_err(stream_error)? {
            0 => Ok(()),
            _ => Err(self.origin().error(Flaw::Malformed("more bytes follow its end"))),
        }
    }

    fn read_block(&mut self, block: &Block) -> Result<Bytes> {
        let (origin, mut bytes, zeros) = (self.origin(), Vec::new(), padding(block.bytes));
        let crc = crc32fast::hash(self.read(&mut bytes, block.bytes)?);
        if crc != block.crc || self.read(&mut Vec::new(), zeros.len())? != zeros {
            return Err(origin.error(Flaw::Checksum));
        }
        Ok(bytes.into())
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

/// A record and its vectors, whose checksums hold.
struct ReadRecord {
    origin: Origin<'static>,
    seed: u32,
    bytes: Vec<u8>,
    /// By field.
    sources: Vec<Bytes>,
}

impl ReadRecord {
    fn parse<'a>(&'a self, fields: &'a Fields) -> Result<Record<'a>> {
        Record::parse(&self.bytes, self.seed, &fields.shapes, self.origin)
    }

    /// Holds its values to the rules of any write. `sequence` is the snapshot's.
    fn checked(self, fields: &Fields, sequence: Sequence) -> Result<Self> {
        let (record, mut positions) = (self.parse(fields)?, 0..);
        let refusal = |flaw| self.origin.error(flaw);
        for block in &record.blocks {
            check_block(&self.sources[block.field], block, &fields.schema).map_err(refusal)?;
        }
        record.visit(|entry, _| {
            check_entry(entry, positions.next().unwrap_or(0), fields, sequence).map_err(refusal)
        })?;
        Ok(self)
    }
}

fn check_block(rows: &Bytes, block: &Block, schema: &Schema) -> Result<(), Flaw> {
    let name = schema.name_of(block.field).expect("a parsed block names a dense field");
    let field = schema.field("the snapshot", name).expect("a parsed block names a dense field");
    let dense = field.dense;
    let matrix = Matrix::new(dense.dimension, dense.storage, rows.clone()).expect("blocks hold whole rows");
    field.check_vectors(&matrix, |_| Item::Member("vector")).map_err(invalid)
}

fn check_entry(entry: &Entry, position: usize, fields: &Fields, sequence: Sequence) -> Result<(), Flaw> {
    if entry.clears || entry.is_tombstone() || entry.vectors.iter().any(|change| change.row.is_none()) {
        return Err(Flaw::Malformed("it holds a deletion"));
    }
    if entry.version > sequence {
        return Err(Flaw::Malformed("a point's version is later than the snapshot"));
    }
    let id = PointId::from(entry.id);
    id.check(position).map_err(invalid)?;
    for (field, terms) in entry.sparse_vectors(&fields.shapes) {
        fields.schema.name_of(field).ok_or(Flaw::Malformed("an entry names an impossible field"))?;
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
