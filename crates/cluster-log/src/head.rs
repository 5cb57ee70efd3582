//! The object that says which cluster this is, and what history it keeps.

use bytes::Bytes;
use prost::Message;

use crate::slot::{seal, unseal};
use crate::{Blob, BlobId, Condition, Env, Key, LogError, Position, Result};

/// The version of everything in the bucket.
const FORMAT: u32 = 1;

/// It has no `Debug`, since it holds a key.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub struct Head {
    #[prost(uint32, tag = 1)]
    format: u32,
    #[prost(string, tag = 2)]
    pub cluster: String,
    /// What nodes show one another.
    #[prost(string, tag = 3)]
    pub peer_key: String,
    /// Rises with each change, so that no version of this object comes twice.
    #[prost(uint64, tag = 4)]
    pub(crate) generation: u64,
    /// When a leader last brought the checkpoints up to date.
    #[prost(uint64, tag = 5)]
    pub(crate) checked_ms: u64,
    /// The takeover slots up to the latest checkpoint.
    #[prost(uint64, repeated, tag = 6)]
    pub(crate) terms: Vec<u64>,
    /// Oldest first. There is always one.
    #[prost(message, repeated, tag = 7)]
    pub(crate) checkpoints: Vec<Checkpoint>,
}

#[derive(Clone, prost::Message)]
pub(crate) struct Checkpoint {
    /// It holds every change up to here, and may hold later ones.
    #[prost(message, required, tag = 1)]
    pub position: Position,
    /// It holds no change from after this time.
    #[prost(uint64, tag = 2)]
    pub time_ms: u64,
    /// The replica's own bytes.
    #[prost(message, required, tag = 3)]
    pub state: Blob,
    /// Its [`Names`].
    #[prost(message, required, tag = 4)]
    pub names: Blob,
}

/// A checkpoint's state.
pub struct Saved {
    pub state: Bytes,
    /// Every blob that the state names.
    pub blobs: Vec<BlobId>,
}

/// The blobs that must be kept for a checkpoint's sake.
#[derive(prost::Message)]
pub(crate) struct Names {
    #[prost(message, repeated, tag = 1)]
    pub by_state: Vec<BlobId>,
    /// Those of the slots between the checkpoint before and this one.
    #[prost(message, repeated, tag = 2)]
    pub by_slots: Vec<BlobId>,
}

impl Checkpoint {
    /// Uploads it. Its time is left for the caller to set.
    pub async fn write(
        env: &impl Env,
        term: u64,
        position: Position,
        Saved { state, blobs }: Saved,
        by_slots: Vec<BlobId>,
    ) -> Result<Self> {
        let names = Names { by_state: blobs, by_slots }.encode_to_vec().into();
        let state = Blob::write(env, BlobId::new(env, term), state).await?;
        let names = Blob::write(env, BlobId::new(env, term), names).await?;
        Ok(Self { position, time_ms: 0, state, names })
    }

    pub async fn names(&self, env: &impl Env) -> Result<Names> {
        let malformed = LogError::damaged(Key::Data(self.names.id, 0), "it is malformed");
        Names::decode(self.names.read(env).await?).or(Err(malformed))
    }
}

impl Head {
    /// Gives `None` if the bucket holds no cluster.
    pub async fn find(env: &impl Env) -> Result<Option<Self>> {
        env.get(Key::Head).await?.map(|object| Self::decode_checked(&object.bytes)).transpose()
    }

    /// Starts a cluster whose first checkpoint is `saved`, with blobs of term 0. Gives the head of whichever
    /// cluster the bucket then holds, since another node may have come first.
    pub async fn create(env: &impl Env, cluster: &str, saved: Saved) -> Result<Self> {
        let first = Checkpoint::write(env, 0, Position::default(), saved, Vec::new()).await?;
        let head = Self {
            format: FORMAT,
            cluster: cluster.to_owned(),
            peer_key: format!("{:016x}{:016x}", env.random(), env.random()),
            generation: 0,
            checked_ms: env.wall_ms(),
            terms: Vec::new(),
            checkpoints: vec![Checkpoint { time_ms: env.wall_ms(), ..first }],
        };
        env.put(Key::Head, seal(&head), Condition::Absent).await?;
        Self::read(env).await
    }

    /// The earliest time that can be restored.
    pub fn kept_since_ms(&self) -> u64 {
        self.checkpoints[0].time_ms
    }

    pub(crate) async fn read(env: &impl Env) -> Result<Self> {
        Ok(Self::read_with_version(env).await?.0)
    }

    pub(crate) async fn read_with_version<E: Env>(env: &E) -> Result<(Self, E::Version)> {
        let object = env.get(Key::Head).await?.ok_or(LogError::damaged(Key::Head, "it is missing"))?;
        Ok((Self::decode_checked(&object.bytes)?, object.version))
    }

    fn decode_checked(bytes: &Bytes) -> Result<Self> {
        match unseal::<Self>(Key::Head, bytes)? {
            Self { format, .. } if format > FORMAT => Err(LogError::NewerFormat(format)),
            head if head.checkpoints.is_empty() => {
                Err(LogError::damaged(Key::Head, "it lists no checkpoint"))
            }
            head => Ok(head),
        }
    }

    /// Replaces the head that had this version, or fails.
    pub(crate) async fn replace<E: Env>(&mut self, env: &E, version: E::Version) -> Result<()> {
        self.generation += 1;
        let is_replaced = env.put(Key::Head, seal(self), Condition::Unchanged(version)).await?;
        is_replaced.then_some(()).ok_or_else(|| LogError::Bucket("the head changed meanwhile".into()))
    }

    /// The first slot that is kept.
    pub(crate) fn floor(&self) -> u64 {
        self.checkpoints[0].position.slot
    }

    pub(crate) fn latest(&self) -> &Checkpoint {
        self.checkpoints.last().expect("a head lists a checkpoint")
    }

    /// Fails with [`LogError::Expired`] if the floor has passed the slot.
    pub(crate) async fn check_kept(env: &impl Env, slot: u64) -> Result<()> {
        if Self::read(env).await?.floor() > slot { Err(LogError::Expired) } else { Ok(()) }
    }
}
