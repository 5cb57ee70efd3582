//! Saving a collection as one self-checking stream.
//!
//! ```text
//! snapshot = "TNSNAPSH" format:u32 length:u32 description (record block*)*
//! ```
//!
//! The description is a document with the schema, the settings and the sequence. Each record's checksum is
//! seeded with the one before, and the first with that of all the bytes before it, so nothing can be left out
//! or moved. The last record, and no other, has a commit section.
//!
//! A [divided](crate::divided) snapshot has no blocks. Each record's rows are in their slices' streams, field by field.

pub mod backup;
pub mod folder;
pub mod restore;
mod writer;

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use truenear_core::{Code, PointId, Schema, Sequence};

use self::writer::{Divided, Output, SnapshotWriter};
use crate::divided::PartSink;
use crate::error::{Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::read::liveness::scan_liveness;
use crate::record::RecordBuilder;
use crate::slices::Slices;

pub(crate) const MAGIC: &[u8; 8] = b"TNSNAPSH";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Description {
    pub schema: Arc<Schema>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub settings: Arc<str>,
    pub sequence: Sequence,
}

/// A stream that is one of the store's own files keeps its cause.
pub fn stream_error(error: io::Error) -> StoreError {
    error.downcast().unwrap_or_else(|error| StoreError::SnapshotStream { source: Arc::new(error) })
}

/// A collection as it was at one commit, whatever has happened to it since.
pub struct Snapshot {
    dir: Arc<CollectionDir>,
    state: Arc<State>,
    source: Option<Box<Source>>,
}

/// Gives the stored rows of some points in a dense field.
type Source = dyn Fn(&str, &[PointId]) -> Result<Bytes> + Send + Sync;

impl Snapshot {
    pub(crate) fn new(dir: Arc<CollectionDir>, state: Arc<State>) -> Self {
        Self { dir, state, source: None }
    }

    /// A collection that lacks some slices gets their dense vectors from `source`, as of this sequence.
    pub fn with_source(
        self,
        source: impl Fn(&str, &[PointId]) -> Result<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self { source: Some(Box::new(source)), ..self }
    }

    pub fn settings(&self) -> &str {
        &self.state.settings
    }

    pub fn sequence(&self) -> Sequence {
        self.state.sequence
    }

    /// Writes the live points, checking all that it reads. What a failure leaves in `out` cannot be restored.
    pub fn write_to(&self, mut out: impl Write) -> Result<()> {
        self.write(&mut out)
    }

    /// The same in parts, of which a node needs only those of its own shards.
    pub fn write_parts(&self, shards: usize, sink: PartSink) -> Result<()> {
        self.write(&mut Divided::new(shards, sink))
    }

    fn write<O: Output>(&self, out: &mut O) -> Result<()> {
        self.state.check_not_dropped()?;
        let (fields, record_bytes) = (&*self.state.fields, self.dir.disk().sizes.record_bytes);
        let scanned = scan_liveness(fields, &self.state.chunks)?;
        let (schema, settings) = (fields.schema.clone(), self.state.settings.clone());
        let description = Description { schema, settings, sequence: self.sequence() };
        let mut writer = SnapshotWriter::start(out, description, &fields.shapes, record_bytes)?;
        // Entries wait here, so that their absent vectors are fetched together.
        let mut waiting = RecordBuilder::new(&fields.shapes, Slices::NONE);
        for live in scanned {
            live.copy_live(fields, |entry, sources, _| {
                if fields.absent.is_empty() {
                    return writer.push(entry, sources);
                }
                if waiting.size() >= record_bytes {
                    self.write_filled(waiting.take(), &mut writer)?;
                }
                waiting.push(entry, sources);
                Ok(())
            })?;
        }
        if !waiting.is_empty() {
            self.write_filled(waiting, &mut writer)?;
        }
        writer.finish()
    }

    fn write_filled<O: Output>(&self, waiting: RecordBuilder, writer: &mut SnapshotWriter<O>) -> Result<()> {
        let (fields, mut record) = (&self.state.fields, waiting.into_owned());
        record.fill(&fields.shapes, Slices::ALL, |field, points| {
            let message =
                "this node lacks some of the collection's shards, and cannot ask for them".to_owned();
            let source =
                self.source.as_ref().ok_or(StoreError::Absent { code: Code::ReplicaBehind, message })?;
            let name = fields.schema.name_of(field).expect("a live vector has a field");
            source(name, &Vec::from_iter(points.iter().map(|(id, _)| id.clone())))
        })?;
        record.visit(&fields.shapes, |entry, sources| writer.push(entry, sources))
    }
}
