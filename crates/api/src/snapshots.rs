//! A collection's snapshot file, as a stream in each direction.

use std::sync::atomic::Ordering;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream};
use truenear_engine::CollectionInfo;
use truenear_guard::transfer;

use crate::{Api, Result};

impl Api {
    /// The collection's snapshot file. A failure part-way is the stream's last item.
    pub fn snapshot_chunks(&self, name: &str) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (snapshot, saved) =
            (self.engine().collection_or_unloaded(name)?.snapshot()?, self.snapshot_saved());
        transfer::send(move |out| {
            snapshot.write_to(out)?;
            saved.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), Ordering::Relaxed);
            Ok(())
        })
    }

    /// Creates the collection `name` from the pieces of a snapshot file.
    pub async fn restore_from_chunks(
        &self,
        name: String,
        chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<CollectionInfo> {
        let engine = self.engine().for_current_caller()?;
        engine.check_manage(&name)?;
        transfer::receive(chunks, move |input| engine.restore(&name, input)).await
    }
}
