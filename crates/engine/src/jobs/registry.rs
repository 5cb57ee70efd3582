//! The jobs that are running or remembered, and their threads.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;
use truenear_core::limits::{JOB_RESULT_BYTES_MAX, JOBS_KEPT_MAX, JOBS_RUNNING_MAX};
use truenear_core::{Class, Quoted, RequestError};

use super::{JobInfo, JobKind, JobOutput, JobState, PairPage, Pairs, pairs};
use crate::access::Scope;
use crate::{EngineError, Result};

/// The most that a job shows before it is done.
const PROGRESS_MAX: f32 = 0.999;

/// A job, as its own work sees it.
pub struct Job {
    id: String,
    pub(crate) kind: JobKind,
    /// Its address identifies the collection, whose name may be used again after a drop.
    collection: Weak<dyn Send + Sync>,
    pub(crate) collection_name: String,
    /// The tenant that started it, if one did.
    pub(crate) scope: Option<Arc<Scope>>,
    started: Instant,
    status: Mutex<Status>,
    has_returned: watch::Sender<bool>,
    /// Its work owns them, and then its output, so a job that fails frees them.
    pairs: OnceLock<Weak<Pairs>>,
}

struct Status {
    state: JobState,
    progress: f32,
    took: Option<Duration>,
    is_committed: bool,
    collection_dropped: bool,
}

impl Job {
    /// A job that no client sees, for work that the engine starts by itself.
    pub(crate) fn unlisted(kind: JobKind) -> Self {
        let status = Status {
            state: JobState::Running,
            progress: 0.0,
            took: None,
            is_committed: false,
            collection_dropped: false,
        };
        Self {
            id: String::new(),
            kind,
            collection: Weak::<()>::new(),
            collection_name: String::new(),
            scope: None,
            started: Instant::now(),
            status: Mutex::new(status),
            has_returned: watch::Sender::new(false),
            pairs: OnceLock::new(),
        }
    }

    /// Fails once the job is cancelled.
    pub fn check(&self) -> Result<()> {
        self.status.lock().check()
    }

    /// Reports the share of the work that is done, from 0 to 1, or fails as [`Self::check`] does.
    pub fn advance(&self, progress: f32) -> Result<()> {
        let mut status = self.status.lock();
        status.check()?;
        status.progress = status.progress.max(progress).min(PROGRESS_MAX);
        Ok(())
    }

    /// The last check: once it passes, the job can no longer be cancelled. A job calls this before it
    /// changes anything, so that one that reads `cancelled` has changed nothing.
    pub fn commit(&self) -> Result<()> {
        let mut status = self.status.lock();
        status.check().map(|()| status.is_committed = true)
    }

    /// Lets clients read the pairs that it finds.
    pub(crate) fn publish(&self, pairs: &Arc<Pairs>) {
        self.pairs.get_or_init(|| Arc::downgrade(pairs));
    }

    /// A page of its pairs, or the error with which it ended.
    pub(crate) fn pairs(&self, offset: u64, limit: Option<u64>) -> Result<PairPage> {
        let state = self.status.lock().state.clone();
        let refuse = |rule| Err(RequestError::rule("id", rule).into());
        match state {
            _ if self.kind != JobKind::Duplicates => refuse("names a job of a kind that finds no pairs"),
            JobState::Failed(error) | JobState::Cancelled(Some(error)) => Err(error),
            JobState::Cancelled(None) => refuse("names a job that was cancelled"),
            JobState::Running | JobState::Done(_) => {
                let found = self.pairs.get().and_then(Weak::upgrade);
                pairs::page(found.as_deref(), offset, limit, state.output().is_some())
            }
        }
    }

    pub(crate) fn cancel(&self, reason: Option<EngineError>) {
        let mut status = self.status.lock();
        if !status.is_committed {
            status.end(JobState::Cancelled(reason), self.started);
        }
    }

    pub(crate) fn info(&self) -> JobInfo {
        let status = self.status.lock();
        JobInfo {
            id: self.id.clone(),
            kind: self.kind,
            collection: self.collection_name.clone(),
            collection_dropped: status.collection_dropped,
            state: status.state.clone(),
            progress: if status.state.output().is_some() { 1.0 } else { status.progress },
            elapsed: status.took.unwrap_or_else(|| self.started.elapsed()),
        }
    }
}

impl Status {
    fn check(&self) -> Result<()> {
        if self.took.is_none() { Ok(()) } else { Err(EngineError::JobCancelled) }
    }

    /// Only the first ending counts.
    fn end(&mut self, state: JobState, started: Instant) {
        if self.took.is_none() {
            (self.state, self.took) = (state, Some(started.elapsed()));
        }
    }
}

#[derive(Default)]
pub struct Jobs {
    /// Taken before any job's status.
    lists: Mutex<Lists>,
    thread_ended: Condvar,
    id_prefix: String,
}

#[derive(Default)]
struct Lists {
    /// Those whose work has yet to return, cancelled or not.
    working: Vec<Arc<Job>>,
    /// In the order in which they ended, each with the bytes of its result.
    kept: VecDeque<(Arc<Job>, usize)>,
    ids: RandomState,
    started: u64,
}

impl Lists {
    fn all(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.kept.iter().map(|(job, _)| job).chain(&self.working)
    }

    /// The newest stays whatever its size.
    fn keep(&mut self, job: Arc<Job>, bytes: usize) {
        let mut total = bytes + self.kept.iter().map(|(_, bytes)| bytes).sum::<usize>();
        while self.kept.len() >= JOBS_KEPT_MAX || total > JOB_RESULT_BYTES_MAX {
            let Some((_, freed)) = self.kept.pop_front() else { break };
            total -= freed;
        }
        self.kept.push_back((job, bytes));
    }
}

impl Jobs {
    pub fn new(id_prefix: String) -> Arc<Self> {
        Arc::new(Self { id_prefix, ..Self::default() })
    }

    /// `is_open` fails once the collection has been dropped or the engine is shutting down.
    pub(crate) fn start(
        self: &Arc<Self>,
        collection: Weak<dyn Send + Sync>,
        collection_name: &str,
        scope: Option<Arc<Scope>>,
        kind: JobKind,
        is_open: impl FnOnce() -> Result<()>,
        work: impl FnOnce(&Job) -> Result<JobOutput> + Send + 'static,
    ) -> Result<JobInfo> {
        let mut lists = self.lists.lock();
        // Under the lock, so that a drop or a shutdown either refuses this job or finds it.
        is_open()?;
        if lists.working.iter().filter(|job| job.kind == kind).count() >= JOBS_RUNNING_MAX {
            return Err(EngineError::JobsBusy(kind.as_str()));
        }
        lists.started += 1;
        let job = Arc::new(Job {
            id: self.id_prefix.clone()
                + &[0, 1].map(|half| format!("{:016x}", lists.ids.hash_one((lists.started, half)))).concat(),
            collection,
            collection_name: collection_name.to_owned(),
            scope,
            ..Job::unlisted(kind)
        });
        let (info, jobs, running) = (job.info(), self.clone(), job.clone());
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&running)));
            jobs.finish(running, outcome.unwrap_or(Err(EngineError::Internal("the job panicked"))));
        };
        let thread = thread::Builder::new().name(format!("{} job", kind.as_str())).spawn(run);
        thread.map_err(|_| EngineError::Internal("the job's thread did not start"))?;
        lists.working.push(job);
        Ok(info)
    }

    /// Ends the job and frees its slot under one lock, so that a client which sees the end can start another.
    fn finish(&self, job: Arc<Job>, outcome: Result<JobOutput>) {
        let bytes = outcome.as_ref().map_or(0, JobOutput::kept_bytes);
        let state = outcome.map_or_else(JobState::Failed, |output| JobState::Done(Arc::new(output)));
        let mut lists = self.lists.lock();
        job.status.lock().end(state, job.started);
        let info = job.info();
        lists.working.retain(|other| !Arc::ptr_eq(other, &job));
        job.has_returned.send_replace(true);
        lists.keep(job, info.state.output().map_or(0, |_| bytes));
        self.thread_ended.notify_all();
        drop(lists);
        log(&info);
    }

    pub(crate) fn find(&self, id: &str) -> Result<Arc<Job>> {
        let found = self.lists.lock().all().find(|job| job.id == id).cloned();
        found.ok_or_else(|| EngineError::JobNotFound(id.to_owned()))
    }

    /// The job, once its work has returned.
    pub async fn ending(&self, id: &str) -> Result<JobInfo> {
        let job = self.find(id)?;
        let _ = job.has_returned.subscribe().wait_for(|&has_returned| has_returned).await;
        Ok(job.info())
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Arc<Job>> {
        let mut jobs: Vec<_> = self.lists.lock().all().cloned().collect();
        jobs.sort_by_key(|job| job.started);
        jobs
    }

    pub fn cancel(&self, id: &str) -> Result<JobInfo> {
        let job = self.find(id)?;
        job.cancel(None);
        Ok(job.info())
    }

    /// Cancels a collection's jobs of one kind, or of all.
    pub(crate) fn cancel_of<C>(&self, collection: &C, kind: Option<JobKind>, reason: Option<EngineError>) {
        for job in &self.lists.lock().working {
            if std::ptr::addr_eq(job.collection.as_ptr(), collection)
                && kind.is_none_or(|kind| kind == job.kind)
            {
                job.cancel(reason.clone());
            }
        }
    }

    pub(crate) fn note_drop(&self, collection_name: &str) {
        for job in self.lists.lock().all().filter(|job| job.collection_name == collection_name) {
            job.status.lock().collection_dropped = true;
        }
    }

    /// Cancels every job, and waits for their work to return.
    pub fn stop(&self) {
        let mut lists = self.lists.lock();
        lists.working.iter().for_each(|job| job.cancel(Some(EngineError::ShuttingDown)));
        self.thread_ended.wait_while(&mut lists, |lists| !lists.working.is_empty());
        lists.kept.clear();
    }
}

fn log(JobInfo { id, kind, collection, state, elapsed, .. }: &JobInfo) {
    let (kind, collection, seconds) = (kind.as_str(), Quoted(collection), elapsed.as_secs_f64());
    match state {
        JobState::Failed(error) if matches!(error.code().class(), Class::Internal | Class::DataLoss) => {
            tracing::error!(id, kind, %collection, seconds, %error, "a job failed");
        }
        JobState::Failed(error) => tracing::warn!(id, kind, %collection, seconds, %error, "a job failed"),
        JobState::Cancelled(_) => tracing::info!(id, kind, %collection, seconds, "a job was cancelled"),
        JobState::Done(_) | JobState::Running => {
            tracing::info!(id, kind, %collection, seconds, "a job is done")
        }
    }
}
