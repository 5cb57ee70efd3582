//! Writing to a location. A file or an object appears only once it is whole.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use truenear_bucket::object_store::{ObjectStoreExt, WriteMultipart};
use truenear_bucket::{PART_BYTES, PARTS_IN_FLIGHT};

use super::{Location, as_file, open_bucket};
use crate::commands::atomic_file::AtomicFile;
use crate::commands::until_stopped;
use crate::signals::StopSignals;

/// S3 takes 10,000 parts, so an object may grow to twice the size that was expected.
const PARTS_EXPECTED_MAX: u64 = 5000;
const ABORT_LIMIT: Duration = Duration::from_secs(10);

pub struct Output {
    sink: Sink,
    bytes: u64,
    failure: String,
}

enum Sink {
    Standard(File),
    File(AtomicFile),
    Object(WriteMultipart),
}

impl Location {
    /// Keeps what `write` writes only if it succeeds before a signal comes. Gives the size.
    pub async fn write(
        &self,
        expected_bytes: u64,
        signals: &mut StopSignals,
        write: impl AsyncFnOnce(&mut Output) -> Result<()>,
    ) -> Result<u64> {
        let sink = until_stopped(signals, self.create(expected_bytes)).await?;
        let mut out = Output { sink, bytes: 0, failure: self.cannot("write") };
        let Err(error) = until_stopped(signals, write(&mut out)).await else {
            return until_stopped(signals, out.commit()).await;
        };
        if let Sink::Object(upload) = out.sink {
            // The bucket would keep the parts, unseen and charged for. The first error is the one to report.
            let _ = timeout(ABORT_LIMIT, upload.abort()).await;
        }
        Err(error)
    }

    async fn create(&self, expected_bytes: u64) -> Result<Sink> {
        Ok(match self {
            Self::Standard => {
                ensure!(!io::stdout().is_terminal(), "standard output is a terminal; pipe it or redirect it");
                Sink::Standard(as_file(io::stdout())?)
            }
            Self::File(path) => Sink::File(AtomicFile::create_private(path)?),
            Self::Object(address) => {
                let upload = open_bucket(address)?.put_multipart(&address.path).await;
                let part_bytes = PART_BYTES.max((expected_bytes / PARTS_EXPECTED_MAX) as usize);
                Sink::Object(WriteMultipart::new_with_chunk_size(
                    upload.context(self.cannot("write"))?,
                    part_bytes,
                ))
            }
            Self::Prefix(_) => return Err(self.names_no_object()),
        })
    }
}

impl Output {
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.bytes += bytes.len() as u64;
        let written = match &mut self.sink {
            Sink::Standard(out) => out.write_all(&bytes).await.map_err(anyhow::Error::from),
            Sink::File(out) => out.file().write_all(&bytes).map_err(Into::into),
            Sink::Object(upload) => {
                upload.write(&bytes);
                upload.wait_for_capacity(PARTS_IN_FLIGHT + 1).await.map_err(Into::into)
            }
        };
        written.with_context(|| self.failure.clone())
    }

    async fn commit(self) -> Result<u64> {
        match self.sink {
            Sink::Standard(mut out) => out.flush().await.context(self.failure)?,
            Sink::File(out) => drop(out.commit()?),
            Sink::Object(upload) => drop(upload.finish().await.context(self.failure)?),
        }
        Ok(self.bytes)
    }
}
