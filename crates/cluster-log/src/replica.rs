//! The state that the log describes.

use bytes::Bytes;

use crate::reader::Reader;
use crate::{Entry, Env, Head, LogError, Position, Result, Saved};

/// A node's copy of the state.
///
/// Entries come in the log's order, but some may come again, after a failure or a restart, and a checkpoint may
/// hold entries from after its position. A replica must pass over those that it has.
pub trait Replica: Send + Sync {
    /// Becomes the checkpoint that has this state and position.
    fn load(&self, state: Bytes, position: Position) -> impl Future<Output = Result<()>> + Send;

    /// Once this succeeds, reads see the entries.
    fn apply(&self, entries: Vec<Entry>) -> impl Future<Output = Result<()>> + Send;

    /// Makes a checkpoint that holds at least the `previous` one's state and the `entries` that follow it.
    /// New blobs must be of this `term`. It may give `None` only if there are no entries.
    fn checkpoint(
        &self,
        term: u64,
        previous: Bytes,
        entries: Vec<Entry>,
    ) -> impl Future<Output = Result<Option<Saved>>> + Send;
}

/// Brings `replica` to the state at `time_ms`, from a checkpoint or from what it has `applied`, which must be
/// earlier. Gives the time of the last slot or checkpoint that it took. It writes nothing to the bucket.
pub async fn replay_until(
    env: &impl Env,
    replica: &impl Replica,
    applied: Option<Position>,
    time_ms: u64,
) -> Result<u64> {
    let head = Head::read(env).await?;
    let (position, mut reached_ms) = match applied.filter(|applied| applied.slot >= head.floor()) {
        Some(applied) => (applied, 0),
        None => {
            let checkpoint =
                head.checkpoints.iter().rfind(|one| one.time_ms <= time_ms).ok_or(LogError::Expired)?;
            replica.load(checkpoint.state.read(env).await?, checkpoint.position).await?;
            (checkpoint.position, checkpoint.time_ms)
        }
    };
    let mut reader = Reader::open(env, position).await?;
    loop {
        let batch = reader.read(env, u64::MAX).await?;
        let wanted = &batch.slots[..batch.slots.partition_point(|sealed| sealed.slot.time_ms <= time_ms)];
        reached_ms = wanted.last().map_or(0, |sealed| sealed.slot.time_ms).max(reached_ms);
        let entries = wanted.iter().flat_map(|sealed| sealed.slot.entries.clone()).collect();
        replica.apply(entries).await?;
        if batch.is_end || wanted.len() < batch.slots.len() {
            return Ok(reached_ms);
        }
    }
}

/// Reads the log's entries again, from its latest checkpoint on.
pub struct Tail(Reader);

impl Tail {
    /// Also gives that checkpoint's state.
    pub async fn open(env: &impl Env) -> Result<(Bytes, Self)> {
        let head = Head::read(env).await?;
        let checkpoint = head.latest();
        Ok((checkpoint.state.read(env).await?, Self(Reader::open(env, checkpoint.position).await?)))
    }

    /// The entries of the next few slots, or `None` while there are no more slots.
    pub async fn next(&mut self, env: &impl Env) -> Result<Option<Vec<Entry>>> {
        let slots = self.0.read(env, u64::MAX).await?.slots;
        Ok((!slots.is_empty()).then(|| slots.iter().flat_map(|sealed| sealed.slot.entries.clone()).collect()))
    }
}
