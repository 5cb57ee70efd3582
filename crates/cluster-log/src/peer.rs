//! What a follower asks of the leader.

use bytes::Bytes;

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Member {
    #[prost(string, tag = 1)]
    pub address: String,
    /// The last slot that it has applied.
    #[prost(uint64, tag = 2)]
    pub applied: u64,
}

/// With no `follower`, it asks only for [`Reply::committed`].
#[derive(Clone, prost::Message)]
pub struct Request {
    #[prost(message, optional, tag = 1)]
    pub follower: Option<Member>,
    /// The last slot that the follower has read.
    #[prost(uint64, tag = 2)]
    pub after: u64,
    /// Whether the leader should wait a while for a later slot, if it has none.
    #[prost(bool, tag = 3)]
    pub waits: bool,
}

/// Only a leader that holds its lease gives one.
#[derive(Clone, prost::Message)]
pub struct Reply {
    /// Every acknowledged write is in this slot or before it.
    #[prost(uint64, tag = 1)]
    pub committed: u64,
    /// The leader has applied this slot and all before it.
    #[prost(uint64, tag = 2)]
    pub applied: u64,
    /// The objects of applied slots that follow [`Request::after`], if the leader still has them in memory.
    #[prost(bytes = "bytes", repeated, tag = 3)]
    pub slots: Vec<Bytes>,
    #[prost(message, repeated, tag = 4)]
    pub members: Vec<Member>,
    #[prost(uint64, tag = 5)]
    pub checkpointed_ms: u64,
}
