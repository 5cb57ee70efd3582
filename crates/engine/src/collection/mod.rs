//! One open collection: the handle that callers hold, and the state behind it.
//!
//! The modules above this one add the handle's reads, queries, writes and jobs.

mod change;
mod columns;
pub(crate) mod draft;
mod info;
mod pin;
mod recent;
mod shards;
mod shared;
mod state;
mod writer;

use std::sync::Arc;

use truenear_core::{Predicate, Schema, Sequence, offload};
use truenear_store as store;

pub use self::info::{CellsInfo, CollectionInfo};
pub(crate) use self::recent::KEPT;
pub(crate) use self::shared::{Names, Shared, Unloaded};
pub(crate) use self::state::{FILTER_COST, State};
pub(crate) use self::writer::Writer;
use crate::access::{Caller, Rights, Scope};
use crate::explain::Trace;
use crate::jobs::{Job, JobInfo, JobKind, JobOutput};
use crate::view::View;
use crate::{Layout, Result};

/// One caller's handle to a collection. Once that is dropped, or the engine shuts down, its requests fail.
#[derive(Clone)]
pub struct Collection(pub(crate) Arc<State>, Holder);

#[derive(Clone)]
struct Holder {
    caller: Arc<Caller>,
    rights: Rights,
    schema: Arc<Schema>,
    trace: Option<Arc<Trace>>,
}

impl Collection {
    pub(crate) fn new(state: Arc<State>, caller: Arc<Caller>, rights: Rights) -> Self {
        let schema = state.schema();
        Self(state, Holder { caller, rights, schema, trace: None })
    }

    /// Records the steps of this handle's queries from now on.
    pub fn explain(&mut self) -> Arc<Trace> {
        self.1.trace.insert(Arc::new(Trace::start())).clone()
    }

    pub(crate) fn trace(&self) -> Option<Arc<Trace>> {
        self.1.trace.clone()
    }

    pub fn caller(&self) -> &Arc<Caller> {
        &self.1.caller
    }

    pub(crate) fn rights(&self) -> &Rights {
        &self.1.rights
    }

    /// The points that this handle is kept to, unless it reaches all.
    pub fn scope(&self) -> Option<&Arc<Scope>> {
        self.rights().scope.as_ref()
    }

    /// The same handle, kept to a scope that lies within its own.
    pub(crate) fn kept_to(mut self, scope: Scope) -> Self {
        self.1.rights.scope = Some(Arc::new(scope));
        self
    }

    /// The same handle, on all the points that its caller reaches.
    pub(crate) fn widened(mut self) -> Self {
        self.1.rights.scope = self.scope().and_then(Scope::widest);
        self
    }

    /// Another collection, as far as the same caller reaches it.
    pub(crate) fn sibling(&self, name: &str) -> Result<Self> {
        self.0.shared.collection(name, self.caller().clone())
    }

    /// Its own name, even if an alias led here.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its fields when this handle was made, which is what the handle's writes are checked against.
    pub fn schema(&self) -> &Schema {
        self.shared_schema()
    }

    pub(crate) fn shared_schema(&self) -> &Arc<Schema> {
        &self.1.schema
    }

    pub fn sequence(&self) -> Result<Sequence> {
        Ok(self.0.view()?.sequence)
    }

    /// Where its shards should be, if it is sharded.
    pub fn layout(&self) -> Result<Option<Arc<Layout>>> {
        Ok(self.0.view()?.shards.as_ref().map(|shards| shards.layout.clone()))
    }

    /// A tenant gets the count of its own points, and none of the figures that others' points change.
    pub fn info(&self) -> CollectionInfo {
        if self.scope().is_none() {
            return self.0.info();
        }
        let (name, schema) = (self.name(), Schema::clone(&self.0.schema()));
        let counted =
            |view: Arc<View>| Ok((view.count_passing(&view.in_scope(Predicate::Const(true)))?, view));
        offload(usize::MAX, || match self.blocking_view().and_then(counted) {
            Ok((count, view)) => CollectionInfo {
                name: name.to_owned(),
                schema,
                count,
                sequence: view.sequence,
                quota: self.0.quota(),
                ..CollectionInfo::default()
            },
            Err(error) => CollectionInfo::failed(name, schema, error),
        })
    }

    /// The collection as it is now. Writes and compaction go on while this is held.
    pub fn snapshot(&self) -> Result<store::Snapshot> {
        self.rights().check_read_whole()?;
        self.0.snapshot()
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
        if kind.writes() {
            self.rights().check_write_whole()?;
        }
        let is_open = || self.0.shared.check_running().and_then(|()| self.0.view()).map(drop);
        let (state, scope) = (Arc::<State>::downgrade(&self.0), self.scope().cloned());
        self.0.shared.jobs.start(state, self.name(), scope, kind, is_open, work)
    }

    /// Cancels its running jobs of this kind, without waiting for their threads.
    pub fn cancel_jobs(&self, kind: JobKind) {
        self.0.shared.jobs.cancel_of(&*self.0, Some(kind), None);
    }
}
