//! One open collection: the handle that callers hold, and the state behind it.
//!
//! The modules above this one add the handle's reads, queries, writes and jobs.

pub(crate) mod draft;
mod info;
mod shared;
mod state;
mod writer;

use std::sync::Arc;

use truenear_core::Schema;
use truenear_store as store;

pub use self::info::CollectionInfo;
pub(crate) use self::shared::{Names, Shared};
pub(crate) use self::state::{FILTER_COST, State};
pub(crate) use self::writer::Writer;
use crate::Result;
use crate::jobs::{Job, JobInfo, JobKind, JobOutput};

/// A handle to a collection. Once that is dropped, or the engine shuts down, its requests fail.
#[derive(Clone)]
pub struct Collection(pub(crate) Arc<State>);

impl Collection {
    /// Its own name, even if an alias led here.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    pub fn info(&self) -> CollectionInfo {
        self.0.info()
    }

    /// The collection as it is now. Writes and compaction go on while this is held.
    pub fn snapshot(&self) -> Result<store::Snapshot> {
        Ok(self.0.log()?.snapshot())
    }

    /// Starts `work` on a new thread, unless too many jobs of its kind are running. A panic fails the job.
    ///
    /// `work` must call [`Job::check`] or [`Job::advance`] often, and return their error: a cancelled job
    /// keeps its place and its memory, and holds up shutdown, until it returns.
    pub fn start_job(
        &self,
        kind: JobKind,
        work: impl FnOnce(&Job) -> Result<JobOutput> + Send + 'static,
    ) -> Result<JobInfo> {
        let is_open = || self.0.shared.check_running().and_then(|()| self.0.view()).map(drop);
        self.0.shared.jobs.start(Arc::<State>::downgrade(&self.0), self.name(), kind, is_open, work)
    }

    /// Cancels its running jobs of this kind, without waiting for their threads.
    pub fn cancel_jobs(&self, kind: JobKind) {
        self.0.shared.jobs.cancel_of(&*self.0, Some(kind), None);
    }
}
