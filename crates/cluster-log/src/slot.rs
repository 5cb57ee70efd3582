//! The slots of the log.

use bytes::Bytes;
use prost::Message;

use crate::{Blob, Env, Key, LogError, Result};

/// A slot, and through its checksum all those before it. Slot 0 is the cluster's beginning.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Position {
    #[prost(uint64, tag = 1)]
    pub slot: u64,
    #[prost(fixed32, tag = 2)]
    pub checksum: u32,
}

/// One change. The log reads neither its label nor its body.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Entry {
    /// Enough to tell whether the body is needed.
    #[prost(bytes = "bytes", tag = 1)]
    pub label: Bytes,
    #[prost(message, repeated, tag = 2)]
    pub body: Vec<Piece>,
}

impl Entry {
    pub fn body_bytes(&self) -> u64 {
        self.body.iter().map(Piece::bytes).sum()
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.body.iter().flat_map(|piece| &piece.blob)
    }
}

/// A part of a body that can be written, and read, without the others.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Piece {
    /// Its bytes, unless they are in `blob`.
    #[prost(bytes = "bytes", tag = 1)]
    pub inline: Bytes,
    #[prost(message, optional, tag = 2)]
    pub blob: Option<Blob>,
}

impl Piece {
    /// Of a blob it reads only the parts whose tags are wanted.
    pub async fn read(&self, env: &impl Env, is_wanted: impl Fn(u32) -> bool) -> Result<Bytes> {
        match &self.blob {
            Some(blob) => blob.read_some(env, is_wanted).await,
            None => Ok(self.inline.clone()),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.blob.as_ref().map_or(self.inline.len() as u64, |blob| blob.bytes)
    }
}

#[derive(Clone, prost::Message)]
pub struct Slot {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    /// The number of its leader's takeover slot.
    #[prost(uint64, tag = 2)]
    pub term: u64,
    /// Never less than that of the slot before.
    #[prost(uint64, tag = 3)]
    pub time_ms: u64,
    /// The checksum of the slot before.
    #[prost(fixed32, tag = 4)]
    pub previous: u32,
    /// The leader's address.
    #[prost(string, tag = 5)]
    pub leader: String,
    /// No leader can still answer a read without the slots up to this one, so any node may apply them.
    #[prost(uint64, tag = 6)]
    pub released: u64,
    /// Makes the bytes differ from those of any other attempt at this slot.
    #[prost(fixed64, tag = 7)]
    pub nonce: u64,
    /// The leader has given up its lease, and this is the last slot of its term.
    #[prost(bool, tag = 8)]
    pub is_handover: bool,
    #[prost(message, repeated, tag = 9)]
    pub entries: Vec<Entry>,
}

impl Slot {
    pub fn is_takeover(&self) -> bool {
        self.number == self.term
    }

    /// Checks and decodes the object of the slot `number`.
    pub fn read(number: u64, bytes: &Bytes) -> Result<Self> {
        let key = Key::Slot(number);
        let slot: Self = unseal(key, bytes)?;
        (slot.number == number).then_some(slot).ok_or(LogError::damaged(key, "it has another slot's number"))
    }
}

/// A slot with the bytes of its object.
pub(crate) struct SealedSlot {
    pub slot: Slot,
    pub bytes: Bytes,
}

impl SealedSlot {
    /// Slot 0, which has no object. It leaves the log to whoever comes first.
    pub fn beginning() -> Self {
        Self { slot: Slot { is_handover: true, ..Slot::default() }, bytes: Bytes::from_static(&[0; 4]) }
    }

    pub fn new(slot: Slot) -> Self {
        Self { bytes: seal(&slot), slot }
    }

    pub fn read(number: u64, bytes: Bytes) -> Result<Self> {
        Ok(Self { slot: Slot::read(number, &bytes)?, bytes })
    }

    pub fn position(&self) -> Position {
        let checksum = self.bytes.first_chunk().expect("a sealed slot begins with its checksum");
        Position { slot: self.slot.number, checksum: u32::from_le_bytes(*checksum) }
    }

    /// An empty slot of the same term that follows this one.
    pub fn next(&self, env: &impl Env, leader: &str) -> Slot {
        Slot {
            number: self.slot.number + 1,
            term: self.slot.term,
            time_ms: self.slot.time_ms.max(env.wall_ms()),
            previous: self.position().checksum,
            leader: leader.to_owned(),
            nonce: env.random(),
            ..Slot::default()
        }
    }
}

/// A message, after its checksum.
pub(crate) fn seal(message: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(4 + message.encoded_len());
    bytes.extend([0; 4]);
    message.encode(&mut bytes).expect("a vector grows");
    let checksum = crc32fast::hash(&bytes[4..]);
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
    bytes.into()
}

pub(crate) fn unseal<T: Message + Default>(key: Key, bytes: &Bytes) -> Result<T> {
    match bytes.split_first_chunk() {
        Some((checksum, rest)) if u32::from_le_bytes(*checksum) == crc32fast::hash(rest) => {
            T::decode(bytes.slice(4..)).or(Err(LogError::damaged(key, "it is malformed")))
        }
        _ => Err(LogError::damaged(key, "its checksum does not match")),
    }
}
