//! The governor: all work on the host takes its cores and its memory from here.
//!
//! A request runs inside a [`Work`], which the functions of this module find through the thread. Outside one they
//! still take turns, and reserve without limit.
//!
//! | to | call |
//! |---|---|
//! | compute for as long as the request or its reply is large | [`offload`] |
//! | compute for longer | [`run`], with a [`check`] in each long loop |
//! | use several cores | [`map`] |
//! | wait for a disk or a lock | [`block`], or [`idle`] inside [`run`] |
//! | allocate more than the request's own size | [`reserve`] or [`hold`] first |

mod budget;
mod parallel;
mod queue;
mod request;
mod threads;
mod turn;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

pub use self::budget::{ByteBudget, Charge};
pub use self::parallel::map;
pub use self::queue::Load;
pub use self::request::{Budgets, Held, SMALL_BYTES, Work, hold, reserve, reserve_reply};
pub use self::threads::{INLINE_COST_MAX, block, cost_of_copy, cost_of_ids, detach, offload, run};
pub use self::turn::{check, idle, load};
use crate::Code;

/// Who asked for some work. Callers get equal shares of the cores, and none can take all of a budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Caller(u64);

impl Caller {
    pub const ANONYMOUS: Self = Self(0);

    /// Equal identities give the same caller, for as long as the process runs.
    pub fn of(identity: &(impl Hash + ?Sized)) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(identity))
    }
}

/// One caller's requests of one kind, such as those to one route. A caller's flows share its time equally.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Flow {
    pub caller: Caller,
    pub kind: usize,
}

/// Why work was refused, or ended early.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("the client left, or its deadline passed, before the request was done")]
    Abandoned,
    #[error("too many long requests of this kind, from this caller, are waiting for the processor")]
    Overloaded,
    #[error(
        "requests in progress leave no room for {bytes} more bytes; the limit is {bytes_max} (--work-memory)"
    )]
    MemoryBusy { bytes: usize, bytes_max: usize },
    #[error("the request needs over {bytes_max} bytes of memory, the most that one may have (--work-memory)")]
    TooLarge { bytes_max: usize },
    #[error("replies in transfer leave no room for {bytes} more bytes; the limit is {bytes_max}")]
    RepliesBusy { bytes: usize, bytes_max: usize },
    #[error("the server is shutting down")]
    ShuttingDown,
    #[error("internal error: the request panicked")]
    Panicked,
}

impl Stop {
    pub fn code(self) -> Code {
        match self {
            Self::Abandoned => Code::DeadlineExceeded,
            Self::Overloaded | Self::MemoryBusy { .. } | Self::RepliesBusy { .. } => Code::QueueFull,
            Self::TooLarge { .. } => Code::LimitExceeded,
            Self::ShuttingDown => Code::ShuttingDown,
            Self::Panicked => Code::Internal,
        }
    }
}
