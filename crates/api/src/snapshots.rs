//! Joins the engine's blocking snapshot I/O to async streams, with a few chunks in memory at most.

use std::io::{self, BufWriter, Read, Write};
use std::sync::atomic::Ordering;
use std::time::{Instant, UNIX_EPOCH};

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use truenear_core::work::Work;
use truenear_engine::CollectionInfo;
use truenear_guard::STALL_LIMIT;

use crate::snapshot_places::Place;
use crate::{Api, ApiError, Result, offload};

/// Well under the 4 MiB that gRPC clients accept by default.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_QUEUED_MAX: usize = 2;

impl Api {
    /// The collection's snapshot file. A failure part-way is the stream's last item.
    pub fn snapshot_chunks(&self, name: &str) -> Result<BoxStream<'static, Result<Bytes>>> {
        let snapshot = self.engine().collection_or_unloaded(name)?.snapshot()?;
        let (place, work) = self.begin_transfer()?;
        let (sender, mut receiver) = mpsc::channel(CHUNKS_QUEUED_MAX);
        let mut chunks = ChunkWriter { sender, runtime: Handle::current(), place, failure: None };
        let saved = self.snapshot_saved();
        let writing = in_turns(work, move || {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, &mut chunks);
            let written = snapshot.write_to(&mut out).map_err(|error| ApiError::Engine(error.into()));
            let flushed = written.and_then(|()| out.flush().map_err(|_| ApiError::Stalled));
            drop(out.into_parts());
            chunks.failure.map_or(flushed, Err)?;
            saved.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), Ordering::Relaxed);
            Ok(())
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
        let (place, work) = self.begin_transfer()?;
        let mut input = ChunkReader {
            chunks: chunks.fuse().boxed(),
            runtime: Handle::current(),
            place,
            rest: Bytes::new(),
            failure: None,
        };
        let restoring = in_turns(work, move || {
            let restored = engine.restore(&name, &mut input);
            // The engine sees only that reading failed; the transport knows why.
            restored.map_err(|error| input.failure.unwrap_or(error.into()))
        });
        restoring.await.unwrap_or(Err(ApiError::Bug))
    }

    /// A transfer outlasts its handler, so it is work of its own.
    fn begin_transfer(&self) -> Result<(Place, Work)> {
        let work = Work::current().fork();
        Ok((self.snapshot_places().take(work.flow().caller, Instant::now())?, work))
    }
}

/// Starts a transfer, which gives up its turn whenever it waits for the client.
fn in_turns<T: Send + 'static>(work: Work, transfer: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn_blocking(move || work.enter(|| offload(usize::MAX, transfer)))
}

struct ChunkWriter {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
    place: Place,
    failure: Option<ApiError>,
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if self.failure.is_none() {
            let sending = self.sender.send_timeout(Bytes::copy_from_slice(chunk), STALL_LIMIT);
            let sent = self.place.wait_for(&self.runtime, sending);
            self.failure = sent.and_then(|sent| sent.map_err(|_| ApiError::Stalled)).err();
        }
        if self.failure.is_some() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(chunk.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader {
    chunks: BoxStream<'static, Result<Bytes>>,
    runtime: Handle,
    place: Place,
    rest: Bytes,
    failure: Option<ApiError>,
}

impl Read for ChunkReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            if let Some(failure) = &self.failure {
                return Err(io::Error::other(failure.to_string()));
            }
            // What decoding a piece reserves is given back before the next.
            let next = Work::current().fork().scope(self.chunks.try_next());
            match self.place.wait_for(&self.runtime, next).flatten() {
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
