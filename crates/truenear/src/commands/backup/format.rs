//! Reading and writing a backup, whose bytes `truenear_store::backup` describes.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, stream};
use truenear_engine::store::backup::{CONTENTS_BYTES_MAX, FORMAT, length_of};
pub use truenear_engine::store::backup::{Contents, Entry, Index, MAGIC};

use crate::commands::location::{Input, Output};

const SNAPSHOT_MAGIC: &[u8; 8] = b"TNSNAPSH";
const CUT_SHORT: &str = "the backup is cut short";

pub async fn write_contents(out: &mut Output, contents: &Contents) -> Result<()> {
    out.write(contents.encode()?.into()).await
}

/// An empty piece ends a snapshot.
pub async fn write_piece(out: &mut Output, piece: Bytes) -> Result<()> {
    out.write(Bytes::copy_from_slice(&length_of(&piece)?)).await?;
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
