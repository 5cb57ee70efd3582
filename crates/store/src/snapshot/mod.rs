//! Saving a collection as one self-checking stream.
//!
//! ```text
//! snapshot = "TNSNAPSH" format:u32 length:u32 description (record block*)*
//! ```
//!
//! The description is a document with the schema, the settings and the sequence. Each record's checksum is
//! seeded with the one before, and the first with that of all the bytes before it, so nothing can be left out
//! or moved. The last record, and no other, has a commit section.

pub mod backup;
pub mod folder;
pub mod restore;

use std::io::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use truenear_core::{Schema, Sequence};

use crate::FORMAT;
use crate::disk::document;
use crate::error::{Result, StoreError};
use crate::manifest::{CollectionDir, State};
use crate::read::liveness::scan_liveness;
use crate::record::{BlockPieces, CommitEnd, RecordBuilder};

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
}

impl Snapshot {
    pub(crate) fn new(dir: Arc<CollectionDir>, state: Arc<State>) -> Self {
        Self { dir, state }
    }

    pub fn sequence(&self) -> Sequence {
        self.state.sequence
    }

    /// Writes the live points, checking all that it reads. What a failure leaves in `out` cannot be restored.
    pub fn write_to(&self, mut out: impl Write) -> Result<()> {
        self.state.check_not_dropped()?;
        let (dir, fields, sequence) = (&*self.dir, &*self.state.fields, self.sequence());
        let scanned = scan_liveness(fields, &self.state.chunks)?;
        let (schema, settings) = (fields.schema.clone(), self.state.settings.clone());
        let description = document::encode(&Description { schema, settings, sequence });
        let length = description.len() as u32;
        let header = [&MAGIC[..], &FORMAT.to_le_bytes(), &length.to_le_bytes(), &description].concat();
        out.write_all(&header).map_err(stream_error)?;
        let mut seed = crc32fast::hash(&header);
        let mut record = RecordBuilder::new(&fields.shapes);
        for live in scanned {
            live.copy_live(fields, |entry, sources, _| {
                if record.size() >= dir.disk().sizes.record_bytes {
                    seed = write_record(&mut out, record.take(), None, seed)?;
                }
                record.push(entry, sources);
                Ok(())
            })?;
        }
        write_record(&mut out, record, Some(CommitEnd { sequence, weight: 0 }), seed)?;
        out.flush().map_err(stream_error)
    }
}

/// Gives the seed for the next record.
fn write_record(
    out: &mut impl Write,
    mut record: RecordBuilder,
    end: Option<CommitEnd>,
    seed: u32,
) -> Result<u32> {
    let (bytes, crc) = record.finish(end, seed);
    let mut pieces = [&bytes[..]].into_iter().chain(record.blocks().flat_map(BlockPieces::pieces));
    pieces.try_for_each(|piece| out.write_all(piece)).map_err(stream_error)?;
    Ok(crc)
}
