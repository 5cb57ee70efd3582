//! The seam between an engine and its cluster. A lone server has no journal, and its own disk is the commit point.

use truenear_store::{Change, Snapshot, StoreError};

use crate::{EngineError, Result};

/// Call it once the change has been applied here. If it is dropped instead, this node stops leading, and the
/// change comes back through [`Replica`](crate::Replica).
pub type Receipt = Box<dyn FnOnce() + Send>;

/// Commits a restore whose snapshot has been uploaded.
pub type StagedRestore = Box<dyn FnOnce(&Change) -> Result<Receipt> + Send>;

/// The log that every change enters before it is stored here. Its methods block, and fail unless this node leads.
pub trait Journal: Send + Sync {
    /// The commit point. Any error but `outcome_unknown` means that the change is absent.
    fn commit(&self, change: &Change) -> Result<Receipt>;

    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore>;

    /// Shows that this node still leads, for the answer to a write that stores nothing.
    fn confirm(&self) -> Result<()>;

    /// Fails unless this node has caught up with the log. It does not block, and a follower may pass.
    fn ready(&self) -> Result<()>;

    /// Begins the id of each job, so that other nodes know where it runs.
    fn job_prefix(&self) -> String;
}

/// A change that has passed the journal, if there is one, and must now be applied.
#[must_use]
pub(crate) struct Logged(pub Option<Receipt>);

impl Logged {
    pub fn new(journal: Option<&dyn Journal>, change: impl FnOnce() -> Result<Change>) -> Result<Self> {
        let commit = |journal: &dyn Journal| truenear_core::work::idle(|| journal.commit(&change()?));
        journal.map(commit).transpose().map(Self)
    }

    /// Takes the outcome of applying it, while the lock that it was made under is still held. After the commit
    /// point, a failure here is no refusal.
    pub fn applied<T>(self, outcome: Result<T>) -> Result<T> {
        match (self.0, outcome) {
            (None, outcome) => outcome,
            (Some(receipt), outcome @ (Ok(_) | Err(EngineError::Store(StoreError::Dropped)))) => {
                receipt();
                outcome
            }
            (Some(_), Err(error)) => Err(EngineError::NotApplied(Box::new(error))),
        }
    }
}
