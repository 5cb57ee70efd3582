//! Reading from a location.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use truenear_bucket::object_store::ObjectStoreExt;
use truenear_bucket::{Address, read_parts};

use super::{Location, as_file, open_bucket};

const READ_BYTES: usize = 1 << 20;

type Pieces = BoxStream<'static, Result<Bytes>>;

pub struct Input {
    pieces: Pieces,
    /// What has been fetched and not yet read.
    rest: Bytes,
}

impl Location {
    pub async fn open(&self) -> Result<Input> {
        let failure = self.cannot("read");
        let pieces = match self {
            Self::Standard => {
                ensure!(!io::stdin().is_terminal(), "standard input is a terminal; pipe the file in");
                pieces_of(as_file(io::stdin())?)
            }
            Self::File(path) => {
                let file = File::open(path).await.context(failure.clone())?;
                ensure!(!file.metadata().await.context(failure.clone())?.is_dir(), "{self} is a folder");
                pieces_of(file)
            }
            Self::Object(address) => parts_of(address).await.context(failure.clone())?,
            Self::Prefix(_) => return Err(self.names_no_object()),
        };
        let pieces = pieces.map_err(move |error| error.context(failure.clone()));
        Ok(Input { pieces: pieces.fuse().boxed(), rest: Bytes::new() })
    }
}

fn pieces_of(reader: File) -> Pieces {
    let pieces = stream::try_unfold(reader, |mut reader| async {
        let mut piece = BytesMut::with_capacity(READ_BYTES);
        anyhow::Ok((reader.read_buf(&mut piece).await? > 0).then(|| (piece.freeze(), reader)))
    });
    pieces.boxed()
}

async fn parts_of(address: &Address) -> Result<Pieces> {
    let bucket = open_bucket(address)?;
    let object = bucket.head(&address.path).await?;
    Ok(read_parts(bucket, object).err_into().boxed())
}

impl Input {
    /// From 1 to `count` bytes, or none at the end.
    pub async fn read_some(&mut self, count: usize) -> Result<Bytes> {
        while self.rest.is_empty()
            && let Some(piece) = self.pieces.try_next().await?
        {
            self.rest = piece;
        }
        Ok(self.rest.split_to(count.min(self.rest.len())))
    }

    /// `count` bytes, or fewer at the end.
    pub async fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < count
            && let piece @ [_, ..] = &self.read_some(count - bytes.len()).await?[..]
        {
            bytes.extend_from_slice(piece);
        }
        Ok(bytes)
    }

    /// It leaves the bytes to be read.
    pub async fn starts_with(&mut self, prefix: &[u8]) -> Result<bool> {
        let first = self.read(prefix.len()).await?;
        self.rest = [&first[..], &self.rest].concat().into();
        Ok(first == prefix)
    }

    pub fn into_pieces(self) -> impl Stream<Item = Result<Bytes>> {
        stream::iter([Ok(self.rest)]).chain(self.pieces)
    }
}
