//! The seam between an engine and its cluster. A lone server has no journal, and its own disk is the commit point.

use std::io::Read;
use std::sync::{Arc, OnceLock};

use truenear_cluster_log::Uploaded;
use truenear_core::{Mutation, Sequence, work};
use truenear_store::{
    CatalogueChange, Change, CollectionChange, CollectionId, PartSink, Slices, Snapshot, StoreError,
};

use crate::{EngineError, Result};

/// Call it once the change has been applied here. If it is dropped instead, this node stops leading, and the
/// change comes back through [`Replica`](crate::Replica).
pub type Receipt = Box<dyn FnOnce() + Send>;

/// Waits for the commit point. Any error but `outcome_unknown` means that the change is absent.
pub type Decision = Box<dyn FnOnce() -> Result<Receipt>>;

/// A mutation on its way to the bucket. It is set once that has ended.
pub type Upload = Arc<OnceLock<Result<Uploaded>>>;

/// Commits a restore whose snapshot has been uploaded.
pub type StagedRestore = Box<dyn FnOnce(&Change) -> Result<Receipt> + Send>;

/// Waits until the parts of a snapshot have been uploaded.
pub type Staging = Box<dyn FnOnce() -> Result<StagedRestore>>;

/// A collection at some earlier sequence, as a creation or a restore, and the way on from there.
pub struct Beginning {
    pub change: CatalogueChange,
    pub snapshot: Box<dyn Read>,
    pub history: Box<dyn History>,
}

pub trait History {
    /// The first few changes that take a collection from one sequence towards a later one that it has had. Blocks.
    fn changes(&mut self, after: Sequence, until: Sequence) -> Result<Vec<CollectionChange>>;
}

/// The log that every change enters before it is stored here. Nothing enters it unless this node leads.
pub trait Journal: Send + Sync {
    /// Begins to commit. `uploaded` has those of the change's mutations that went ahead, by ascending position.
    /// `shards` is their collection's number of those, if it is sharded.
    fn propose(&self, change: &Change, uploaded: Vec<(usize, Uploaded)>, shards: Option<usize>) -> Decision;

    /// Sends a large mutation ahead of its change, while earlier ones commit. A journal may decline.
    fn upload(&self, _: &Mutation, _shards: Option<usize>) -> Option<Upload> {
        None
    }

    /// It blocks until the snapshot has been uploaded.
    fn stage(&self, snapshot: Snapshot) -> Result<StagedRestore>;

    /// The same for a snapshot that comes in parts, and ends when the sink is dropped.
    fn stage_parts(&self) -> Result<(PartSink<'static>, Staging)>;

    /// Reads a collection from the log again, with the dense vectors of `slices`. Any node may. Blocks.
    fn history(&self, id: CollectionId, slices: Slices) -> Result<Beginning>;

    /// Waits to see that this node still leads, for the answer to a write that stores nothing.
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
        let propose =
            |journal: &dyn Journal| -> Result<_> { Ok(journal.propose(&change()?, Vec::new(), None)) };
        Self::wait_for(journal.map(propose).transpose()?)
    }

    pub fn wait_for(decision: Option<Decision>) -> Result<Self> {
        decision.map(work::idle).transpose().map(Self)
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
