//! Why a session cannot be opened or used. None of these harms the device.

use truenear_core::Code;

use crate::config::DeviceChoice;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SessionError {
    #[error("device input needs an NVIDIA card under the CUDA back end, and the collection is on {0}")]
    NotCuda(DeviceChoice),
    #[error("device input needs a collection on one card, and this one is spread over {0} devices")]
    SeveralDevices(usize),
    #[error(
        "device input needs a collection on one card, and the CPU holds rows of this one that the card has no room for"
    )]
    Overflowed,
    #[error("the session is on {session} and the collection is on {collection}; open a new session")]
    OtherDevice { session: DeviceChoice, collection: DeviceChoice },
    #[error("device input needs integer ids, and {0} of the collection's points have string ids")]
    TextIds(usize),
    #[error("the driver of {device} refused to share with another process: {reason}")]
    Driver { device: DeviceChoice, reason: String },
    #[error("{device} has {sessions_max} device sessions, which is the limit")]
    TooMany { device: DeviceChoice, sessions_max: usize },
    #[error(
        "a session of {wanted_bytes} bytes does not fit on {device}: sessions hold {used_bytes}, and their limit is {limit_bytes}"
    )]
    NoRoom { device: DeviceChoice, wanted_bytes: u64, used_bytes: u64, limit_bytes: u64 },
    #[error("this connection has no open device session {0}")]
    NotFound(u64),
    #[error("a search with the same or a later `turn` has taken the session's buffers")]
    Overtaken,
    #[error("the session's `ready` event did not complete in time; the client's stream is still busy")]
    NotReady,
}

impl SessionError {
    pub fn code(&self) -> Code {
        match self {
            Self::NotCuda(_)
            | Self::SeveralDevices(_)
            | Self::Overflowed
            | Self::OtherDevice { .. }
            | Self::TextIds(_)
            | Self::Driver { .. } => Code::NoDeviceInput,
            Self::TooMany { .. } => Code::LimitExceeded,
            Self::NoRoom { .. } => Code::MemoryFull,
            Self::NotFound(_) => Code::SessionNotFound,
            Self::Overtaken => Code::InvalidRequest,
            Self::NotReady => Code::DeadlineExceeded,
        }
    }
}
