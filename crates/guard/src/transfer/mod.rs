//! Joins the engine's blocking snapshot I/O to async streams, with a few chunks in memory at most.

mod places;

use std::io::{self, BufWriter, Read, Write};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use truenear_core::offload;
use truenear_core::work::Work;

use self::places::{Place, Places};
use crate::{ApiError, Result, STALL_LIMIT};

/// Well under the 4 MiB that gRPC clients accept by default.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_QUEUED_MAX: usize = 2;

/// Like the cores, they are shared by all the front ends of the process.
static PLACES: LazyLock<Arc<Places>> = LazyLock::new(Arc::default);

/// What `write` writes, which must end with a flush. A failure part-way is the stream's last item.
pub fn send(
    write: impl FnOnce(&mut dyn Write) -> truenear_engine::Result<()> + Send + 'static,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let (place, work) = begin()?;
    let (sender, mut receiver) = mpsc::channel(CHUNKS_QUEUED_MAX);
    let mut chunks = ChunkWriter { sender, runtime: Handle::current(), place, failure: None };
    let writing = in_turns(work, move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, &mut chunks);
        let written = write(&mut out);
        drop(out.into_parts());
        chunks.failure.map_or(written.map_err(ApiError::from), Err)
    });
    let failure = stream::once(writing)
        .filter_map(|joined| async { joined.unwrap_or(Err(ApiError::Bug)).err().map(Err) });
    Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed())
}

/// Gives `read` the pieces of a file.
pub async fn receive<T: Send + 'static>(
    chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
    read: impl FnOnce(&mut dyn Read) -> truenear_engine::Result<T> + Send + 'static,
) -> Result<T> {
    let (place, work) = begin()?;
    let (chunks, runtime) = (chunks.fuse().boxed(), Handle::current());
    let mut input = ChunkReader { chunks, runtime, place, rest: Bytes::new(), failure: None };
    // The engine sees only that reading failed; the transport knows why.
    let reading =
        in_turns(work, move || read(&mut input).map_err(|error| input.failure.unwrap_or(error.into())));
    reading.await.unwrap_or(Err(ApiError::Bug))
}

/// Starts to save or restore a file of the server's own. That goes on even if its outcome is not waited for.
pub fn start<T: Send + 'static, F: FnOnce() -> truenear_engine::Result<T> + Send + 'static>(
    copy: F,
) -> Result<impl Future<Output = Result<T>> + use<T, F>> {
    let (place, work) = begin()?;
    let copying = in_turns(work, move || (copy(), place).0);
    Ok(async { Ok(copying.await.map_err(|_| ApiError::Bug)??) })
}

/// A transfer outlasts its handler, so it is work of its own.
fn begin() -> Result<(Place, Work)> {
    let work = Work::current().fork();
    Ok((PLACES.take(work.flow().caller, Instant::now())?, work))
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
