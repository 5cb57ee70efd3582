//! Why a request failed, in the same terms for both protocols.

use std::error::Error as StdError;
use std::{io, iter};

use serde::Deserialize;
use tonic::Status;
use truenear_core::{Class, Code, RequestError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn StdError + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("{place}")]
    Setting { place: String, source: io::Error },
    #[error("cannot reach a server at {url}")]
    Unreachable { url: String, source: Cause },
    /// The connection failed, or something other than a Truenear server answered.
    #[error("the request failed")]
    Transport(#[source] Cause),
    /// An insert was sent again, and may have been refused only because its first try had committed.
    #[error("the reply to a write was lost, and its second try was refused: {0}")]
    Unsure(Box<Error>),
    #[error("the server did not answer")]
    TimedOut,
    #[error("the reply is not one that Truenear gives")]
    BadReply(#[source] Cause),
}

/// The server's own account of why it did not do something.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

impl Error {
    /// `None` unless the server refused with a code that this version knows.
    pub fn code(&self) -> Option<Code> {
        let Self::Refused(refusal) = self else { return None };
        Code::ALL.iter().copied().find(|code| code.as_str() == refusal.code)
    }

    /// Whether a write that failed in this way may have committed all the same.
    pub fn is_ambiguous(&self) -> bool {
        let class = self.code().map(Code::class);
        let is_unstored = matches!(self, Self::Unreachable { .. })
            || matches!(self.code(), Some(Code::Starting | Code::NoLeader | Code::BucketUnavailable));
        !is_unstored && matches!(class, None | Some(Class::Unavailable | Class::Deadline | Class::Internal))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // This is how tonic refuses a reply that is larger than the client's limit.
        let too_large = || (status.code() == tonic::Code::OutOfRange).then(|| Code::TooLarge.as_str().into());
        match (truenear_proto::error_code(&status).or_else(too_large), status.source()) {
            (Some(code), _) => Refusal { code, message: status.message().to_owned() }.into(),
            (None, Some(cause)) => Self::Transport(one_line(cause).into()),
            (None, None) => Self::Transport(format!("{} ({:?})", status.message(), status.code()).into()),
        }
    }
}

fn chain<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// Whether `error`, or one of its causes, is the server's refusal with this code.
pub fn has_code(error: &(dyn StdError + 'static), code: Code) -> bool {
    chain(error).any(|cause| cause.downcast_ref().and_then(Error::code) == Some(code))
}

/// An error and its causes, without those that it already quotes.
pub fn one_line(error: &(dyn StdError + 'static)) -> String {
    let join =
        |line: String, cause: String| if line.contains(&cause) { line } else { format!("{line}: {cause}") };
    chain(error).skip(1).map(ToString::to_string).fold(error.to_string(), join)
}
