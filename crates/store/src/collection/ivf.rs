//! The file of one field's IVF index, which holds only what cannot be worked out again from the vectors.
//!
//! It is replaced whole, and has the CRC-32 of the rest, the length of a JSON header, that header, and then the
//! centroids row by row. Numbers are little-endian, and 32 bits wide.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use truenear_core::{FieldId, IVF, Recall, Sequence};

use super::Collection;
use crate::disk::document::{self, Staged};
use crate::disk::reserve::Claim;
use crate::error::{Flaw, Result, StoreError};
use crate::fs::FileSystem;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct StoredIndex {
    /// One or more rows of the field's dimension, all finite.
    pub centroids: Vec<f32>,
    pub recall: Vec<Recall>,
    /// `None` in a file from before this was recorded.
    pub trained_on: Option<TrainingSet>,
}

/// The vectors that centroids were made from: all `rows` that their field held at `sequence`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainingSet {
    pub sequence: Sequence,
    pub rows: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    kind: String,
    folder: u64,
    field: String,
    /// Probes, each with its recall.
    recall: Vec<(u32, f32)>,
    trained_on: Option<TrainingSet>,
}

impl Collection {
    pub(super) fn index_file(&self, id: FieldId) -> PathBuf {
        self.dir().folder.path.join(format!("index-{id}"))
    }

    fn index_path(&self, field: &str) -> Result<(PathBuf, usize)> {
        let schema = self.schema();
        let known = schema.id_of(field).zip(schema.dense.get(field));
        let (id, dense) = known.ok_or(StoreError::Misuse("an index needs a dense field"))?;
        Ok((self.index_file(id), dense.dimension as usize))
    }

    /// Damage concerns the index alone.
    pub fn index(&self, field: &str) -> Result<Option<StoredIndex>> {
        let (path, dimension) = self.index_path(field)?;
        let bytes = match document::read_bytes(&self.dir().disk().fs, &path) {
            Err(StoreError::Damaged { flaw: Flaw::Missing, .. }) => return Ok(None),
            read => read?,
        };
        let index = StoredIndex::decode(&bytes, (self.dir().folder.number, field), dimension);
        index.map(Some).map_err(|flaw| StoreError::damaged(&path, 0, flaw))
    }

    /// Replaces a field's index durably. After a failure, a restart finds the old one or the new one.
    pub fn set_index(&self, field: &str, index: &StoredIndex) -> Result<()> {
        let ((path, _), dir) = (self.index_path(field)?, self.dir());
        // An erasure must not take the staged file for a leftover.
        let _writer = self.lock_writer()?;
        let bytes = index.encode((dir.folder.number, field));
        // A full disk must not stop an erasure from replacing centroids with as many new ones.
        let disk = dir.disk();
        let old_bytes = disk.fs.open(&path).and_then(|file| file.size());
        let grows = !old_bytes.is_ok_and(|old| old >= size_of_val(&index.centroids[..]) as u64);
        let claim = if grows { Claim::Growth } else { Claim::Delete };
        disk.reserve.with_room(claim, || Staged::write(&disk.fs, &path, &bytes)?.replace())?;
        dir.folder.sync()
    }

    /// Removes a field's index durably, if it has one, even from a full disk.
    pub fn remove_index(&self, field: &str) -> Result<()> {
        let ((path, _), dir) = (self.index_path(field)?, self.dir());
        dir.disk().remove_file(&path)?;
        dir.folder.sync()
    }
}

impl StoredIndex {
    /// The bytes name their owner, a folder and a field.
    pub(crate) fn encode(&self, (folder, field): (u64, &str)) -> Vec<u8> {
        let recall = self.recall.iter().map(|point| (point.probes, point.recall)).collect();
        let header =
            Header { kind: IVF.into(), folder, field: field.into(), recall, trained_on: self.trained_on };
        let header = serde_json::to_vec(&header).expect("a header has only string keys");
        let mut bytes = [&[0; 4][..], &(header.len() as u32).to_le_bytes(), &header].concat();
        bytes.extend(self.centroids.iter().flat_map(|value| value.to_le_bytes()));
        let checksum = crc32fast::hash(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8], owner: (u64, &str), dimension: usize) -> Result<Self, Flaw> {
        let (checksum, rest) = bytes.split_first_chunk().ok_or(Flaw::Truncated)?;
        if u32::from_le_bytes(*checksum) != crc32fast::hash(rest) {
            return Err(Flaw::Checksum);
        }
        let (length, rest) = rest.split_first_chunk().ok_or(Flaw::Truncated)?;
        let (header, values) =
            rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(Flaw::Truncated)?;
        let header = serde_json::from_slice::<Header>(header).ok().filter(|header| header.kind == IVF);
        let header = header.ok_or_else(|| Flaw::Unknown("a kind of index".into()))?;
        if (header.folder, &*header.field) != owner {
            return Err(Flaw::Malformed("it belongs to another collection or field"));
        }
        let centroids: Vec<f32> =
            values.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        let is_whole = !values.is_empty() && values.len().is_multiple_of(4 * dimension);
        if !is_whole || !centroids.iter().all(|value| value.is_finite()) {
            return Err(Flaw::Malformed("its centroids are not whole, finite rows"));
        }
        let recall = header.recall.into_iter().map(|(probes, recall)| Recall { probes, recall }).collect();
        Ok(Self { centroids, recall, trained_on: header.trained_on })
    }
}
