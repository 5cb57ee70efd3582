//! Saved snapshots, of the call's collection or, if it names none, of the whole server.

use std::io;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use truenear_core::{Quoted, offload, work};
use truenear_engine::store::stream_error;
use truenear_engine::{SavedSnapshots, Sha256, SnapshotInfo};
use truenear_guard::{ApiError, transfer};

use super::Call;
use crate::error::{Error, Result};

/// A piece of a file on its way in or out.
type Chunk = Result<Bytes, ApiError>;

impl Call {
    fn snapshots(&self, is_full: bool) -> Result<SavedSnapshots> {
        Ok(self.engine.saved_snapshots((!is_full).then_some(&self.name))?)
    }

    pub fn list_snapshots(&self, is_full: bool) -> Result<Vec<SnapshotInfo>> {
        Ok(self.snapshots(is_full)?.list()?)
    }

    /// Starts to save one, which goes on whether or not the outcome is waited for.
    pub fn create_snapshot(
        &self,
        is_full: bool,
    ) -> Result<impl Future<Output = Result<SnapshotInfo>> + use<>> {
        let snapshots = self.snapshots(is_full)?;
        snapshots.check_write()?;
        let saving = transfer::start(move || {
            snapshots.save().inspect_err(|error| tracing::warn!(%error, "a snapshot was not saved"))
        })?;
        Ok(async { Ok(saving.await?) })
    }

    pub async fn delete_snapshot(&self, is_full: bool, file: String) -> Result<()> {
        let snapshots = self.snapshots(is_full)?;
        Ok(work::block(move || snapshots.delete(&file)).await?)
    }

    pub fn download_snapshot(
        &self,
        is_full: bool,
        file: String,
    ) -> Result<(SnapshotInfo, BoxStream<'static, Chunk>)> {
        let snapshots = self.snapshots(is_full)?;
        let info = snapshots.find(&file)?;
        let chunks = transfer::send(move |out| {
            Ok(io::copy(&mut snapshots.open(&file)?, out).and_then(|_| out.flush()).map_err(stream_error)?)
        })?;
        Ok((info, chunks))
    }

    /// Creates or replaces the collection, from a file that is being sent.
    pub async fn upload_snapshot(
        &self,
        chunks: impl Stream<Item = Chunk> + Send + 'static,
        checksum: Option<String>,
    ) -> Result<()> {
        let (engine, name) = (self.engine.for_current_caller()?, self.name.clone());
        engine.check_manage(&name)?;
        let chunks = match checksum.map(checked_checksum).transpose()? {
            Some(expected) => verified(chunks.boxed(), expected).boxed(),
            None => chunks.boxed(),
        };
        Ok(transfer::receive(chunks, move |input| engine.restore_over(&name, input).map(drop)).await?)
    }

    /// Creates or replaces the collection, from a snapshot that this server has saved. No other file is ever opened.
    pub async fn recover_snapshot(&self, location: &str, checksum: Option<String>) -> Result<()> {
        let (engine, name) = (self.engine.for_current_caller()?, self.name.clone());
        engine.check_manage(&name)?;
        let Some((_, file)) = location.strip_prefix("file://").and_then(|path| path.rsplit_once('/')) else {
            return Err(Error::unsupported(
                "recovering from a URL; upload the snapshot, or name a saved one as file:///NAME",
            ));
        };
        let (opener, file) = (engine.clone(), file.to_owned());
        let (about, input) = work::block(move || opener.open_saved_snapshot(&file)).await?;
        if let Some(expected) = checksum.map(checked_checksum).transpose()? {
            compare(&expected, &about.checksum)?;
        }
        Ok(transfer::start(move || engine.restore_over(&name, io::BufReader::new(input)).map(drop))?.await?)
    }
}

fn checked_checksum(text: String) -> Result<String> {
    if text.len() != 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Error::invalid("checksum", format_args!("{} is not 64 hex digits", Quoted(&text))));
    }
    Ok(text.to_ascii_lowercase())
}

fn compare(expected: &str, actual: &str) -> Result<(), ApiError> {
    if expected != actual {
        return Err(ApiError::malformed(
            "Checksum mismatch",
            format_args!("expected {expected}, actual {actual}"),
        ));
    }
    Ok(())
}

/// Ends with an error unless the chunks have this checksum. A restore reads to the end before it stores anything.
fn verified(chunks: BoxStream<'static, Chunk>, expected: String) -> impl Stream<Item = Chunk> {
    stream::try_unfold((chunks, Sha256::default(), expected), |(mut chunks, mut sum, expected)| async {
        let Some(chunk) = chunks.try_next().await? else {
            return compare(&expected, &sum.finish()).map(|()| None);
        };
        offload(chunk.len(), || sum.add(&chunk));
        Ok(Some((chunk, (chunks, sum, expected))))
    })
}
