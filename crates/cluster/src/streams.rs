//! Joins the store's blocking snapshot I/O to blobs, with a bounded number of parts in memory.

use std::io::{self, Read, Write};
use std::pin::pin;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, StreamExt};
use tokio::sync::mpsc;
use truenear_cluster_log::{Blob, BlobId, PART_BYTES, Result};
use truenear_store::Snapshot;

use crate::bucket::Bucket;
use crate::runtime::blocking;

pub async fn upload(bucket: &Bucket, id: BlobId, snapshot: Snapshot) -> Result<Blob> {
    let (sender, mut receiver) = mpsc::channel(1);
    let writing = blocking(move || snapshot.write_to(PartWriter { sender, part: Vec::new() }));
    let uploading =
        Blob::write_parts(bucket, id, stream::poll_fn(move |context| receiver.poll_recv(context)));
    // If the upload fails, the writer only hears that its pipe broke.
    let (uploaded, written) = tokio::join!(uploading, writing);
    uploaded.and_then(|blob| written.map(|()| blob))
}

/// Runs `read` on a blocking thread, over the blob's bytes or over none.
pub async fn download<E: ToString>(
    bucket: &Bucket,
    blob: Option<&Blob>,
    read: impl FnOnce(PartReader) -> Result<(), E> + Send + 'static,
) -> Result<()> {
    let (sender, receiver) = mpsc::channel(1);
    let reading = blocking(move || read(PartReader { receiver, part: Bytes::new() }));
    let downloading = async move {
        let Some(blob) = blob else { return Ok(()) };
        let mut parts = pin!(blob.read_parts(bucket));
        while let Some(part) = parts.next().await
            && sender.send(part?).await.is_ok()
        {}
        Ok(())
    };
    // If the download fails, the reader only sees a snapshot that ends too soon.
    let (downloaded, read) = tokio::join!(downloading, reading);
    downloaded.and(read)
}

struct PartWriter {
    sender: mpsc::Sender<Bytes>,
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
        self.sender
            .blocking_send(std::mem::take(&mut self.part).into())
            .or(Err(io::ErrorKind::BrokenPipe.into()))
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
