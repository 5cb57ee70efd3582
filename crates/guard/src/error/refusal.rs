//! Why the guard turns a request away.

use std::num::NonZeroU32;
use std::time::Duration;

use truenear_core::{Code, Quoted};
use truenear_engine::access::AccessError;

/// A transfer that is slower than this holds memory for too long.
pub(crate) const BYTES_PER_SECOND_MIN: usize = 16 << 10;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Refusal {
    #[error("this server needs an API key; send it as `Authorization: Bearer KEY` or `api-key: KEY`")]
    NoKey,
    #[error("the API key is not one of this server's, nor a token that is signed with one by HS256")]
    WrongKey,
    #[error("the token is refused: {0}")]
    Token(String),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("this key or token is limited to {0} requests a second")]
    Rate(NonZeroU32),
    #[error("a server without API keys takes no requests from the pages of another origin, here {}; see --allow-origin", Quoted(.0))]
    Origin(String),
    #[error("a server without API keys does not answer to the name {}; see --allow-host", Quoted(.0))]
    Host(String),
    #[error("the server has as many connections as --connections-max allows")]
    Connections,
    #[error("{0} requests are in progress, which is the limit (--requests-max)")]
    Requests(usize),
    #[error("bodies in transfer fill the limit of {0} bytes (--body-memory)")]
    Bytes(usize),
    #[error("the request's body paused for {0:?}, or came at under {BYTES_PER_SECOND_MIN} bytes a second")]
    Slow(Duration),
}

impl Refusal {
    /// The label of each kind, in the order of [`Self::kind`].
    pub(crate) const KINDS: [&str; 8] =
        ["key", "read_only", "origin", "connections", "requests", "bytes", "slow_client", "rate"];

    pub(crate) fn kind(&self) -> usize {
        match self {
            Self::NoKey | Self::WrongKey | Self::Token(_) => 0,
            Self::Access(_) => 1,
            Self::Origin(_) | Self::Host(_) => 2,
            Self::Connections => 3,
            Self::Requests(_) => 4,
            Self::Bytes(_) => 5,
            Self::Slow(_) => 6,
            Self::Rate(_) => 7,
        }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::NoKey | Self::WrongKey | Self::Token(_) => Code::Unauthenticated,
            Self::Access(error) => error.code(),
            Self::Rate(_) => Code::RateLimited,
            Self::Origin(_) | Self::Host(_) => Code::ForeignOrigin,
            Self::Connections | Self::Requests(_) | Self::Bytes(_) => Code::QueueFull,
            Self::Slow(_) => Code::DeadlineExceeded,
        }
    }
}
