//! Joins the engine's blocking snapshot I/O to async streams, with a few chunks in memory at most.

use std::io::{self, BufWriter, Read, Write};

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_blocking;
use truenear_engine::CollectionInfo;
use truenear_guard::STALL_LIMIT;

use crate::{Api, ApiError, Result};

/// Well under the 4 MiB that gRPC clients accept by default.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_QUEUED_MAX: usize = 2;

impl Api {
    /// The collection's snapshot file. A failure part-way is the stream's last item.
    pub fn snapshot_chunks(&self, name: &str) -> Result<BoxStream<'static, Result<Bytes>>> {
        let snapshot = self.engine().collection(name)?.snapshot()?;
        let permit = self.snapshot_permit()?;
        let (sender, mut receiver) = mpsc::channel(CHUNKS_QUEUED_MAX);
        let mut chunks = ChunkWriter { sender, runtime: Handle::current(), stalled: false };
        let writing = spawn_blocking(move || {
            let _permit = permit;
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, &mut chunks);
            let written = snapshot.write_to(&mut out).map_err(|error| ApiError::Engine(error.into()));
            let flushed = written.and_then(|()| out.flush().map_err(|_| ApiError::Stalled));
            drop(out.into_parts());
            if chunks.stalled { Err(ApiError::Stalled) } else { flushed }
        });
        let failure = stream::once(writing)
            .filter_map(|joined| async { joined.unwrap_or(Err(ApiError::Bug)).err().map(Err) });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed())
    }

    /// Creates the collection `name` from the pieces of a snapshot file.
    pub async fn restore_from_chunks(
        &self,
        name: String,
        chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<CollectionInfo> {
        let engine = self.engine().for_current_caller()?;
        engine.check_manage(&name)?;
        let permit = self.snapshot_permit()?;
        let mut input = ChunkReader {
            chunks: chunks.fuse().boxed(),
            runtime: Handle::current(),
            rest: Bytes::new(),
            failure: None,
        };
        let restoring = spawn_blocking(move || {
            let _permit = permit;
            let restored = engine.restore(&name, &mut input);
            // The engine sees only that reading failed; the transport knows why.
            restored.map_err(|error| input.failure.unwrap_or(error.into()))
        });
        restoring.await.unwrap_or(Err(ApiError::Bug))
    }

    fn snapshot_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.snapshot_permits().try_acquire_owned().map_err(|_| ApiError::SnapshotsBusy)
    }
}

struct ChunkWriter {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
    stalled: bool,
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !self.stalled {
            let sending = self.sender.send_timeout(Bytes::copy_from_slice(chunk), STALL_LIMIT);
            self.stalled = self.runtime.block_on(sending).is_err();
        }
        if self.stalled { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(chunk.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader {
    chunks: BoxStream<'static, Result<Bytes>>,
    runtime: Handle,
    rest: Bytes,
    failure: Option<ApiError>,
}

impl Read for ChunkReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            if let Some(failure) = &self.failure {
                return Err(io::Error::other(failure.to_string()));
            }
            match self.runtime.block_on(self.chunks.try_next()) {
                Ok(Some(chunk)) => self.rest = chunk,
                Ok(None) => return Ok(0),
                Err(failure) => self.failure = Some(failure),
            }
        }
        let count = self.rest.len().min(into.len());
        self.rest.copy_to_slice(&mut into[..count]);
        Ok(count)
    }
}
