//! A collection's directory and its manifest, which holds its schema and lists its chunks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use truenear_core::{FieldId, Schema, Sequence, VectorField};

use crate::chunk::payloads::PayloadReader;
use crate::chunk::{Chunk, Extent};
use crate::disk::Disk;
use crate::disk::document::{self, Staged};
use crate::disk::folder::Folder;
use crate::error::{Flaw, Result, StoreError};
use crate::record::Fields;
use crate::slices::Slices;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    folder: u64,
    schema: Arc<Schema>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    removed: BTreeMap<FieldId, VectorField>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    absent: Option<Slices>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    settings: Arc<str>,
    sequence: Sequence,
    /// The highest chunk number so far. No number is used twice.
    last_chunk: u64,
    /// Oldest first.
    chunks: Vec<(u64, Extent)>,
    /// Whether the last chunk takes commits, so that its marks may be ahead of this file.
    open: bool,
}

/// A collection's committed contents at one moment.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub sequence: Sequence,
    pub chunks: Vec<Chunk>,
    /// Whether the last chunk takes commits.
    pub open: bool,
    /// Higher than the address of any payload so far.
    pub next_address: u64,
    pub payloads: PayloadReader,
    pub dropped: bool,
    pub settings: Arc<str>,
    pub fields: Arc<Fields>,
}

impl State {
    /// For chunks that no compaction of this process has rewritten.
    pub fn new(sequence: Sequence, chunks: Vec<Chunk>, open: bool) -> Self {
        let next_address = chunks.last().map_or(0, |last| last.addresses.first + last.extent.log_bytes);
        Self {
            sequence,
            payloads: PayloadReader::new(&chunks),
            chunks,
            open,
            next_address,
            ..Self::default()
        }
    }

    pub fn check_not_dropped(&self) -> Result<()> {
        if self.dropped { Err(StoreError::Dropped) } else { Ok(()) }
    }

    pub fn open_chunk(&self) -> Option<&Chunk> {
        self.chunks.last().filter(|_| self.open)
    }
}

/// The parts of a collection that no commit changes.
pub(crate) struct CollectionDir {
    pub folder: Arc<Folder>,

    manifest_path: PathBuf,
    last_chunk: AtomicU64,
}

impl CollectionDir {
    pub fn new(folder: Arc<Folder>) -> Self {
        let manifest_path = folder.path.join("manifest");
        Self { folder, manifest_path, last_chunk: 0.into() }
    }

    /// The state that the manifest describes.
    pub fn read(folder: Arc<Folder>) -> Result<(Self, State)> {
        let path = folder.path.join("manifest");
        let manifest: Manifest = document::read(&folder.disk.fs, &path)?;
        if manifest.folder != folder.number {
            return Err(StoreError::damaged(&path, 0, Flaw::Malformed("it belongs to another collection")));
        }
        let mut address = 0;
        let chunks = manifest.chunks.iter().map(|&(number, extent)| {
            address += extent.log_bytes;
            Chunk::new(&folder, number, extent, address - extent.log_bytes)
        });
        let state = State {
            settings: manifest.settings,
            fields: Fields::new(manifest.schema, manifest.removed, manifest.absent.unwrap_or_default()),
            ..State::new(manifest.sequence, chunks.collect(), manifest.open)
        };
        Ok((Self { last_chunk: manifest.last_chunk.into(), ..Self::new(folder) }, state))
    }

    pub fn disk(&self) -> &Disk {
        &self.folder.disk
    }

    pub fn next_chunk(&self) -> u64 {
        self.last_chunk.fetch_add(1, Relaxed) + 1
    }

    /// Makes sure that no new chunk gets `number`.
    pub fn note_chunk(&self, number: u64) {
        self.last_chunk.fetch_max(number, Relaxed);
    }

    pub fn stage_manifest(&self, state: &State) -> Result<Staged<'_>> {
        let manifest = Manifest {
            folder: self.folder.number,
            schema: state.fields.schema.clone(),
            removed: state.fields.removed.clone(),
            absent: Some(state.fields.absent).filter(|slices| !slices.is_empty()),
            settings: state.settings.clone(),
            sequence: state.sequence,
            last_chunk: self.last_chunk.load(Relaxed),
            chunks: state.chunks.iter().map(|chunk| (chunk.number, chunk.extent)).collect(),
            open: state.open,
        };
        Staged::write(&self.disk().fs, &self.manifest_path, &document::encode(&manifest))
    }

    /// Replaces the manifest durably. The chunks' own directory entries must be durable already, unless
    /// the catalogue does not list this folder yet.
    pub fn write_manifest(&self, state: &State) -> Result<()> {
        self.stage_manifest(state)?.replace()?;
        self.folder.sync()
    }
}
