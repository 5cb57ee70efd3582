//! What can go wrong on a device.

mod session;

use truenear_core::Code;

pub use self::session::SessionError;
use crate::config::DeviceChoice;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum DeviceError {
    #[error("device {device} cannot be used: {reason}")]
    Unusable { device: DeviceChoice, reason: String },
    #[error("device {device} was lost: {reason}")]
    Lost { device: DeviceChoice, reason: String },
    #[error(
        "device {device} has no room for {wanted_bytes} more bytes: {used_bytes} are in use, and the limit is {limit_bytes}"
    )]
    MemoryFull { device: DeviceChoice, wanted_bytes: u64, used_bytes: u64, limit_bytes: u64 },
    #[error("the {devices} devices have no room for {rows} more rows")]
    DevicesFull { devices: usize, rows: usize },
    #[error(
        "there is no room for {rows} more rows in device memory, or in the {host_bytes_max} bytes of host memory"
    )]
    TiersFull { rows: usize, host_bytes_max: u64 },
    #[error("a vector field holds at most {rows_max} rows, counting deleted ones that await compaction")]
    TableFull { rows_max: u64 },
    #[error("the queue of device {device} is full; it holds {queries_max} queries or {bytes_max} bytes")]
    QueueFull { device: DeviceChoice, queries_max: usize, bytes_max: usize },
    #[error("the queue of device {device} is full; a new request would wait for more than {wait_max:?}")]
    QueueSlow { device: DeviceChoice, wait_max: std::time::Duration },
    #[error("the deadline passed before the device could run the request")]
    DeadlineExceeded,
    #[error("the search finds more than {hits_max} hits")]
    TooManyHits { hits_max: usize },
    #[error(transparent)]
    Session(#[from] SessionError),
    /// The caller broke a documented precondition.
    #[error("the device was misused: {0}")]
    Misuse(&'static str),
}

impl DeviceError {
    pub fn code(&self) -> Code {
        match self {
            Self::Unusable { .. } | Self::Lost { .. } => Code::DeviceLost,
            Self::MemoryFull { .. }
            | Self::DevicesFull { .. }
            | Self::TiersFull { .. }
            | Self::TableFull { .. } => Code::MemoryFull,
            Self::QueueFull { .. } | Self::QueueSlow { .. } => Code::QueueFull,
            Self::DeadlineExceeded => Code::DeadlineExceeded,
            Self::TooManyHits { .. } => Code::LimitExceeded,
            Self::Session(error) => error.code(),
            Self::Misuse(_) => Code::Internal,
        }
    }

    /// The cause, without the device's name.
    pub fn reason(&self) -> String {
        match self {
            Self::Unusable { reason, .. } | Self::Lost { reason, .. } => reason.clone(),
            other => other.to_string(),
        }
    }
}

pub type Result<T, E = DeviceError> = std::result::Result<T, E>;

#[inline]
pub fn require(holds: bool, what: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(DeviceError::Misuse(what)) }
}
