//! The commit marks at the front of a log, which say how much of the open chunk is committed.
//!
//! ```text
//! mark = log_bytes:u64 vector_bytes:u64 weight:u64 sequence:u64 crc:u32      at bytes 0 and 512
//! ```
//!
//! A commit syncs its records and vectors, and only then writes and syncs the first mark. So a fault
//! before the marked length is damage, and whatever lies past it was never acknowledged: no guess is needed.
//!
//! The second mark is a copy, written once the first is durable and synced by the next commit. It stands
//! in when the first is torn, and while it equals the first it shows that the first needs no sync.

use truenear_core::Sequence;

use crate::chunk::{Chunk, Extent};
use crate::error::{During, Result};
use crate::fs::File;

pub(crate) const LOG_HEADER_BYTES: u64 = 1024;
const MARK_BYTES: usize = 36;

/// A mark's offset. Each has a sector of its own.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Place {
    First = 0,
    Second = 512,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    pub extent: Extent,
    pub sequence: Sequence,
}

impl Mark {
    fn encode(&self, chunk: &Chunk, place: Place) -> Vec<u8> {
        let Extent { log_bytes, vector_bytes, weight } = self.extent;
        let mut bytes = [log_bytes, vector_bytes, weight, self.sequence].map(u64::to_le_bytes).concat();
        let mut hasher = crc32fast::Hasher::new_with_initial(chunk.seed(place as u64));
        hasher.update(&bytes);
        bytes.extend(hasher.finalize().to_le_bytes());
        bytes
    }

    pub fn write(&self, chunk: &Chunk, log: &dyn File, place: Place) -> Result<()> {
        log.write_at(place as u64, &self.encode(chunk, place)).during("write", &chunk.log.path)
    }

    /// Makes this the first mark, durably.
    pub fn commit(&self, chunk: &Chunk, log: &dyn File) -> Result<()> {
        self.write(chunk, log, Place::First)?;
        log.sync().during("sync", &chunk.log.path)
    }

    /// The header of a log that has no commit yet.
    pub fn new_header(chunk: &Chunk) -> Vec<u8> {
        let mut header = vec![0; Place::Second as usize];
        header.extend(Self { extent: Extent::EMPTY, sequence: 0 }.encode(chunk, Place::Second));
        header.resize(LOG_HEADER_BYTES as usize, 0);
        header
    }

    /// The first and the second mark, where they are intact.
    pub fn read_both(chunk: &Chunk) -> Result<[Option<Self>; 2]> {
        let mut header = [0; LOG_HEADER_BYTES as usize];
        chunk.log.read(0, &mut header)?;
        Ok([Place::First, Place::Second].map(|place| {
            let bytes = &header[place as usize..][..MARK_BYTES];
            let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
            let extent = Extent { log_bytes: word(0), vector_bytes: word(1), weight: word(2) };
            Some(Self { extent, sequence: word(3) }).filter(|mark| mark.encode(chunk, place) == bytes)
        }))
    }
}
