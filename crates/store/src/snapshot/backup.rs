//! The bytes of a backup, which can be written and read in one pass.
//!
//! ```text
//! backup   = "TNBACKUP" format:u32 length:u32 contents crc:u32 snapshot*
//! snapshot = (length:u32 bytes)* 0:u32
//! ```
//!
//! The contents are JSON, and list a collection for each snapshot. The checksum covers all that is before it, and
//! each snapshot checks itself. One with no bytes stands for a collection that was dropped during the save.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

pub const MAGIC: &[u8; 8] = b"TNBACKUP";
pub const FORMAT: u32 = 1;
pub const CONTENTS_BYTES_MAX: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub collections: Vec<Entry>,
}

/// What a collection's snapshot does not hold.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub aliases: Vec<String>,
    pub indexes: Vec<Index>,
}

/// It has the members of a request to build it.
#[derive(Serialize, Deserialize)]
pub struct Index {
    pub field: String,
    pub kind: String,
    pub lists: u64,
}

impl Contents {
    /// All that comes before the first snapshot.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        if json.len() > CONTENTS_BYTES_MAX {
            return Err(io::Error::other("the list of collections is over 256 MiB; save them in parts"));
        }
        let mut head = [&MAGIC[..], &FORMAT.to_le_bytes(), &length_of(&json)?, &json].concat();
        head.extend(crc32fast::hash(&head).to_le_bytes());
        Ok(head)
    }
}

/// What comes before a piece. An empty piece ends a snapshot.
pub fn length_of(piece: &[u8]) -> io::Result<[u8; 4]> {
    Ok(u32::try_from(piece.len()).map_err(io::Error::other)?.to_le_bytes())
}

/// Makes each write a piece of a snapshot.
pub struct Pieces<W>(pub W);

impl<W: Write> Pieces<W> {
    pub fn end(mut self) -> io::Result<()> {
        self.0.write_all(&length_of(&[])?)
    }
}

impl<W: Write> Write for Pieces<W> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if !piece.is_empty() {
            self.0.write_all(&length_of(piece)?)?;
            self.0.write_all(piece)?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
