//! Joins the store's blocking snapshot I/O to blobs, with a bounded number of parts in memory.

use std::io::{self, Read, Write};
use std::pin::pin;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, StreamExt};
use tokio::sync::mpsc;
use truenear_cluster_log::{Blob, BlobId, PART_BYTES, Result};
use truenear_engine::Layout;
use truenear_store::{PartSink, Slices, Snapshot};

use crate::bucket::Bucket;
use crate::runtime::blocking;

/// A sharded collection's snapshot is divided.
pub async fn upload(bucket: &Bucket, id: BlobId, snapshot: Snapshot) -> Result<Blob> {
    let (sink, uploading) = upload_parts(bucket.clone(), id);
    let writing = blocking(move || match Layout::of_settings(snapshot.settings()) {
        Some(layout) => snapshot.write_parts(layout.nodes.len(), sink),
        None => snapshot.write_to(PartWriter { sink, part: Vec::new() }),
    });
    // If the upload fails, the writer only hears that its pipe broke.
    let (uploaded, written) = tokio::join!(uploading, writing);
    uploaded.and_then(|blob| written.map(|()| blob))
}

/// A sink that blocks, and the upload of what it gets, which ends once it is dropped.
pub fn upload_parts(bucket: Bucket, id: BlobId) -> (PartSink<'static>, impl Future<Output = Result<Blob>>) {
    let (sender, mut receiver) = mpsc::channel(1);
    let sink = move |part| sender.blocking_send(part).or(Err(io::ErrorKind::BrokenPipe.into()));
    let parts = stream::poll_fn(move |context| receiver.poll_recv(context));
    (Box::new(sink), async move { Blob::write_parts(&bucket, id, parts).await })
}

/// Runs `read` on a blocking thread, over the parts of the blob that `slices` need, or over no bytes.
pub async fn download<E: ToString>(
    bucket: &Bucket,
    blob: Option<&Blob>,
    slices: Slices,
    read: impl FnOnce(PartReader) -> Result<(), E> + Send + 'static,
) -> Result<()> {
    let (reader, downloading) = download_parts(bucket.clone(), blob.cloned(), slices);
    // If the download fails, the reader only sees a snapshot that ends too soon.
    let (downloaded, read) = tokio::join!(downloading, blocking(move || read(reader)));
    downloaded.and(read)
}

/// A reader that blocks, and the download that feeds it.
pub fn download_parts(
    bucket: Bucket,
    blob: Option<Blob>,
    slices: Slices,
) -> (PartReader, impl Future<Output = Result<()>>) {
    let (sender, receiver) = mpsc::channel(1);
    let downloading = async move {
        let Some(blob) = blob else { return Ok(()) };
        let parts = blob.read_parts(&bucket, &|tag| slices.needs_part(tag));
        let mut parts = pin!(parts);
        while let Some(part) = parts.next().await
            && sender.send(part?).await.is_ok()
        {}
        Ok(())
    };
    (PartReader { receiver, part: Bytes::new() }, downloading)
}

struct PartWriter {
    sink: PartSink<'static>,
    part: Vec<u8>,
}

impl Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES {
            self.flush()?;
            self.part.reserve_exact(PART_BYTES);
        }
        let count = bytes.len().min(PART_BYTES - self.part.len());
        self.part.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        (self.sink)((0, std::mem::take(&mut self.part).into()))
    }
}

pub struct PartReader {
    receiver: mpsc::Receiver<Bytes>,
    part: Bytes,
}

impl Read for PartReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty() {
            let Some(part) = self.receiver.blocking_recv() else { return Ok(0) };
            self.part = part;
        }
        let count = self.part.len().min(into.len());
        self.part.copy_to_slice(&mut into[..count]);
        Ok(count)
    }
}
