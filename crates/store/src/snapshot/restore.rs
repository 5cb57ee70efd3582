//! Reading a snapshot. Its bytes are untrusted, so each size is bounded and each value is validated.

use std::io::{self, Read};
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::Bytes;
use truenear_core::limits::SETTINGS_BYTES_MAX;
use truenear_core::{FieldId, Item, Matrix, Payload, PointId, Schema, Sequence, SparseVector};

use crate::FORMAT;
use crate::disk::document;
use crate::divided::{Joiner, PartSink};
use crate::error::{During, Flaw, Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::record::{Block, Entry, Fields, HEADER_BYTES, Origin, OwnedRecord, Record, padding};
use crate::slices::{Slices, slice_of};
use crate::snapshot::writer::{Divided, SnapshotWriter};
use crate::snapshot::{Description, MAGIC, stream_error};
use crate::write::append::Appender;

const DESCRIPTION_BYTES_MAX: usize = 1 << 20;
/// It leaves a restored collection more sequences than it could ever use.
const SEQUENCE_MAX: Sequence = 1 << 62;
/// Records that are checked at once, while later ones are read and earlier ones written.
const CHECKED_AT_ONCE: usize = 6;

/// A snapshot that has been read as far as its first record.
pub struct SnapshotReader<R> {
    input: Joiner<R>,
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
    pub fn start(input: R) -> Result<Self> {
        Self::start_joined(Joiner::plain(input))
    }

    /// For one from a cluster's bucket, which may be divided, and then needs only the parts for `held`.
    pub(crate) fn start_from_log(input: R, settings: &str, held: Slices) -> Result<Self> {
        Ok(Self::start_joined(Joiner::new(input, held).map_err(stream_error)?)?.placed(settings, held))
    }

    pub fn settings(&self) -> &str {
        &self.settings
    }

    /// The restored collection gets these settings, and stores the dense vectors of these slices alone.
    pub fn placed(self, settings: &str, held: Slices) -> Self {
        let fields = Fields::new(self.fields.schema.clone(), Default::default(), Slices::ALL - held);
        Self { settings: settings.into(), fields, ..self }
    }

    fn start_joined(input: Joiner<R>) -> Result<Self> {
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
        let fields = Fields::new(schema, Default::default(), Slices::NONE);
        Ok(Self { seed: crc32fast::hash(&header), sequence, settings, fields, ..reader })
    }

    /// Writes all the points to synced chunks, which are marked for removal until a manifest lists them.
    /// `divided` gets a whole copy, for this many shards.
    pub(crate) fn copy_to(
        mut self,
        dir: &CollectionDir,
        divided: Option<(usize, PartSink)>,
    ) -> Result<State> {
        let (thread, sequence) = (|name: &str| thread::Builder::new().name(name.into()), self.sequence);
        let (fields, sizes) = (&*self.fields.clone(), &dir.disk().sizes);
        let description =
            Description { schema: fields.schema.clone(), settings: self.settings.clone(), sequence };
        let may_lack = self.input.slices.map_or(Slices::NONE, |held| Slices::ALL - held);
        let chunks = thread::scope(|scope| {
            let (sender, checks) = mpsc::sync_channel::<thread::ScopedJoinHandle<Result<_>>>(CHECKED_AT_ONCE);
            let write = move || {
                let mut appender = Appender::new(dir, fields, None, 0, sizes.chunk_bytes);
                let mut out = divided.map(|(shards, sink)| Divided::new(shards, sink));
                let start = |out| SnapshotWriter::start(out, description, &fields.shapes, sizes.record_bytes);
                let mut copy = out.as_mut().map(start).transpose()?;
                for check in checks {
                    let record: OwnedRecord = check.join().expect("a check panicked")?;
                    record.visit(&fields.shapes, |entry, sources| {
                        appender.push(entry, sources)?;
                        copy.as_mut().map_or(Ok(()), |copy| copy.push(entry, sources))
                    })?;
                }
                copy.map_or(Ok(()), SnapshotWriter::finish)?;
                appender.finish_closed()
            };
            let writing = thread("restore").spawn_scoped(scope, write);
            let writing = writing.during("start a thread to write", &dir.folder.path)?;
            let read = self.read_records(fields, move |record| {
                let check = move || check_record(&record, fields, sequence, may_lack).map(|()| record);
                let checking = thread("restore check").spawn_scoped(scope, check);
                Ok(sender.send(checking.during("start a thread to check", &dir.folder.path)?).is_ok())
            });
            // The writer's fault is the earlier in the snapshot.
            writing.join().expect("the restore panicked").and_then(|chunks| read.map(|()| chunks))
        })?;
        Ok(State { settings: self.settings, fields: self.fields, ..State::new(sequence, chunks, false) })
    }

    /// Reads to the snapshot's end, or until `take` gives false.
    fn read_records(&mut self, fields: &Fields, take: impl Fn(OwnedRecord) -> Result<bool>) -> Result<()> {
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
            let mut record = OwnedRecord::new(origin, seed, bytes, sources);
            if let Some(held) = self.input.slices {
                record.fill(&fields.shapes, held, |_, points| self.read_rows(points))?;
            }
            if !take(record)? {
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

    /// The vectors of these points, from their slices' streams.
    fn read_rows(&mut self, points: &[(PointId, usize)]) -> Result<Bytes> {
        let mut rows = vec![0; points.iter().map(|&(_, bytes)| bytes).sum()];
        let mut rest = &mut rows[..];
        for (id, bytes) in points {
            let own = rest.split_off_mut(..*bytes).expect("their sizes were summed");
            self.input.read_rows(slice_of(id), own).map_err(stream_error)?;
        }
        Ok(rows.into())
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

/// Holds its values to the rules of any write. `sequence` is the snapshot's.
fn check_record(record: &OwnedRecord, fields: &Fields, sequence: Sequence, may_lack: Slices) -> Result<()> {
    let (refusal, mut positions) = (|flaw| record.origin.error(flaw), 0..);
    record.rows().try_for_each(|(field, rows)| check_rows(rows, field, &fields.schema)).map_err(refusal)?;
    record.visit(&fields.shapes, |entry, _| {
        if entry.is_absent() && !may_lack.contains(entry.id.slice()) {
            return Err(refusal(Flaw::Malformed("an entry lacks its vector")));
        }
        check_entry(entry, positions.next().unwrap_or(0), fields, sequence).map_err(refusal)
    })
}

fn check_rows(rows: &Bytes, field: FieldId, schema: &Schema) -> Result<(), Flaw> {
    let name = schema.name_of(field).expect("a parsed block names a dense field");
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
