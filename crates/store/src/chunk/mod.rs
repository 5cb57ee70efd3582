//! A chunk: a log of records, and a file with their vectors.

pub mod mark;
pub mod payloads;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::chunk::mark::LOG_HEADER_BYTES;
use crate::chunk::payloads::Addresses;
use crate::disk::folder::{DataFile, Folder};
use crate::error::{Flaw, Result};
use crate::record::{Block, HEADER_BYTES, Origin, Record, Shape, padding};

const READ_AHEAD_BYTES: u64 = 256 << 10;

/// How much of a chunk is committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extent {
    pub log_bytes: u64,
    pub vector_bytes: u64,
    /// The sum of its entries' weights.
    pub weight: u64,
}

impl Extent {
    pub const EMPTY: Self = Self { log_bytes: LOG_HEADER_BYTES, vector_bytes: 0, weight: 0 };

    pub fn bytes(&self) -> u64 {
        self.log_bytes + self.vector_bytes
    }
}

/// A chunk as it was at one moment. It keeps its files on disk.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub number: u64,
    pub folder_number: u64,
    pub extent: Extent,
    pub addresses: Addresses,
    pub log: Arc<DataFile>,
    pub vectors: Arc<DataFile>,
}

/// A block, and where it starts in its chunk's vector file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlacedBlock {
    pub offset: u64,
    pub block: Block,
}

impl PlacedBlock {
    pub fn end(&self) -> u64 {
        self.offset + (self.block.bytes + padding(self.block.bytes).len()) as u64
    }
}

impl Chunk {
    pub fn new(folder: &Arc<Folder>, number: u64, extent: Extent, first_address: u64) -> Self {
        let [log, vectors] = Self::file_names(number).map(|name| DataFile::new(folder, &name));
        let addresses = Addresses::direct(first_address);
        Self { number, folder_number: folder.number, extent, addresses, log, vectors }
    }

    pub fn file_names(number: u64) -> [String; 2] {
        [format!("{number:08}.log"), format!("{number:08}.vec")]
    }

    /// The chunk that a file belongs to, if it is named like a chunk's.
    pub fn number_of(file_name: &str) -> Option<u64> {
        file_name.strip_suffix(".log").or(file_name.strip_suffix(".vec"))?.parse().ok()
    }

    pub fn remove_on_drop(&self, removes: bool) {
        self.log.remove_on_drop(removes);
        self.vectors.remove_on_drop(removes);
    }

    /// Lets its files go once nothing reads them, or at the next erasure.
    pub fn retire(&self) {
        self.log.retire();
        self.vectors.retire();
    }

    /// The checksum seed for what lies at `offset` in the log. Intact bytes in the wrong place then fail their check.
    pub fn seed(&self, offset: u64) -> u32 {
        crc32fast::hash([self.folder_number, self.number, offset].map(u64::to_le_bytes).as_flattened())
    }

    /// Visits each committed record, with its blocks.
    pub fn visit(
        &self,
        shapes: &[Shape],
        mut visit: impl FnMut(&Record, &[PlacedBlock]) -> Result<()>,
    ) -> Result<()> {
        let end = self.visit_from(Extent::EMPTY, shapes, |record, blocks, _| visit(record, blocks))?;
        if end.vector_bytes != self.extent.vector_bytes {
            return Err(self
                .log
                .damaged(end.log_bytes, Flaw::Malformed("it disagrees with its vector file")));
        }
        Ok(())
    }

    /// Visits the records from `start` on, each with the place where it ends, and gives the last such place.
    pub fn visit_from(
        &self,
        start: Extent,
        shapes: &[Shape],
        mut visit: impl FnMut(&Record, &[PlacedBlock], Extent) -> Result<()>,
    ) -> Result<Extent> {
        let mut window = Window { log: &self.log, end: self.extent.log_bytes, offset: 0, bytes: Vec::new() };
        let mut at = start;
        let mut blocks = Vec::new();
        while at.log_bytes < self.extent.log_bytes {
            let origin = Origin { file: Some(&self.log.path), offset: at.log_bytes };
            let size =
                Record::size(window.get(origin.offset, HEADER_BYTES)?).map_err(|flaw| origin.error(flaw))?;
            let bytes = window.get(origin.offset, size)?;
            let record = Record::parse(bytes, self.seed(origin.offset), shapes, origin)?;
            at.log_bytes += size as u64;
            blocks.clear();
            for &block in &record.blocks {
                let placed = PlacedBlock { offset: at.vector_bytes, block };
                at.vector_bytes = placed.end();
                blocks.push(placed);
            }
            visit(&record, &blocks, at)?;
        }
        Ok(at)
    }

    /// Reads a block into `buffer`, which has its size, and checks it.
    pub fn read_block(&self, placed: &PlacedBlock, buffer: &mut [u8]) -> Result<()> {
        self.vectors.read(placed.offset, buffer)?;
        if crc32fast::hash(buffer) != placed.block.crc {
            return Err(self.vectors.damaged(placed.offset, Flaw::Checksum));
        }
        Ok(())
    }
}

/// Reads a log forwards in large pieces.
struct Window<'a> {
    log: &'a DataFile,
    end: u64,
    offset: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    fn get(&mut self, offset: u64, size: usize) -> Result<&[u8]> {
        let end = offset + size as u64;
        if end > self.end {
            return Err(self.log.damaged(offset, Flaw::Malformed("a record runs past the last commit")));
        }
        if end > self.offset + self.bytes.len() as u64 {
            self.offset = offset;
            self.bytes.resize((end.max(offset + READ_AHEAD_BYTES).min(self.end) - offset) as usize, 0);
            self.log.read(offset, &mut self.bytes)?;
        }
        Ok(&self.bytes[(offset - self.offset) as usize..][..size])
    }
}
