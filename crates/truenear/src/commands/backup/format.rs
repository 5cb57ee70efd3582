//! The bytes of a backup, which can be written and read in one pass.
//!
//! ```text
//! backup   = "TNBACKUP" format:u32 length:u32 contents crc:u32 snapshot*
//! snapshot = (length:u32 bytes)* 0:u32
//! ```
//!
//! The contents are JSON, and list a collection for each snapshot. The checksum covers all that is before it, and
//! each snapshot checks itself. One with no bytes stands for a collection that was dropped during the save.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};

use crate::commands::location::{Input, Output};

pub const MAGIC: &[u8; 8] = b"TNBACKUP";
const SNAPSHOT_MAGIC: &[u8; 8] = b"TNSNAPSH";
const FORMAT: u32 = 1;
const CONTENTS_BYTES_MAX: usize = 256 << 20;
const CUT_SHORT: &str = "the backup is cut short";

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

fn number(value: usize) -> Result<[u8; 4]> {
    Ok(u32::try_from(value)?.to_le_bytes())
}

pub async fn write_contents(out: &mut Output, contents: &Contents) -> Result<()> {
    let json = serde_json::to_vec(contents)?;
    ensure!(json.len() <= CONTENTS_BYTES_MAX, "the list of collections is over 256 MiB; save them in parts");
    let mut head = [&MAGIC[..], &FORMAT.to_le_bytes(), &number(json.len())?, &json].concat();
    head.extend(crc32fast::hash(&head).to_le_bytes());
    out.write(head.into()).await
}

/// An empty piece ends a snapshot.
pub async fn write_piece(out: &mut Output, piece: Bytes) -> Result<()> {
    out.write(Bytes::copy_from_slice(&number(piece.len())?)).await?;
    out.write(piece).await
}

async fn read_number(input: &mut Input) -> Result<u32> {
    Ok(u32::from_le_bytes(input.read(4).await?.try_into().ok().context(CUT_SHORT)?))
}

pub async fn read_contents(input: &mut Input) -> Result<Contents> {
    let magic = input.read(MAGIC.len()).await?;
    ensure!(magic != SNAPSHOT_MAGIC, "it is one snapshot; restore it with `truenear snapshot restore`");
    ensure!(magic == MAGIC, "it is not a Truenear backup");
    let (format, length) = (read_number(input).await?, read_number(input).await?);
    ensure!(format == FORMAT, "it has format {format}, and this version reads format {FORMAT}");
    let damaged = "its list of collections is damaged";
    ensure!(length as usize <= CONTENTS_BYTES_MAX, damaged);
    let json = input.read(length as usize).await?;
    let head = [&magic[..], &format.to_le_bytes(), &length.to_le_bytes(), &json].concat();
    ensure!(read_number(input).await? == crc32fast::hash(&head), damaged);
    serde_json::from_slice(&json).context(damaged)
}

/// The pieces of the next snapshot, which must all be read, or `None` if its collection was dropped.
pub async fn read_snapshot(input: &mut Input) -> Result<Option<impl Stream<Item = Result<Bytes>>>> {
    let first = read_number(input).await? as usize;
    let pieces = stream::try_unfold((input, first), |(input, mut left)| async move {
        if left == 0 {
            left = read_number(input).await? as usize;
        }
        if left == 0 {
            return Ok(None);
        }
        let piece = input.read_some(left).await?;
        ensure!(!piece.is_empty(), CUT_SHORT);
        left -= piece.len();
        Ok(Some((piece, (input, left))))
    });
    Ok((first > 0).then_some(pieces))
}

pub async fn read_end(input: &mut Input) -> Result<()> {
    ensure!(input.read_some(1).await?.is_empty(), "more bytes follow the end of the backup");
    Ok(())
}
