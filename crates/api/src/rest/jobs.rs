//! Watching and cancelling background jobs, and starting a compaction.

use axum::extract::State;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use truenear_engine::jobs::{JobInfo, JobOutput, JobState};

use super::duplicates::DuplicatesReply;
use super::extract::{InCollection, Name, NoOptions, NoParameters};
use super::index::{DeletedIndexReply, IndexReply};
use super::json::sized_reply;
use super::map::MapReply;
use super::{in_collection, native};
use crate::Access::{Read, Write};
use crate::openapi::Operation;
use crate::{Api, ErrorReport, Placement, Result, Routes};

const SUMMARY_BYTES: usize = 256;

pub fn routes() -> Routes<Api> {
    native()
        .post(&in_collection("/compact"), Write, compact)
        .doc(
            Operation::new("compact", "Start to erase all that was deleted or replaced")
                .takes::<NoOptions>()
                .gives::<JobReply>(),
        )
        .get("/v1/jobs", Read, list)
        .doc(Operation::new("listJobs", "List the jobs, without their results").gives::<JobsReply>())
        .get("/v1/jobs/{id}", Read, get)
        .doc(Operation::new("getJob", "Read a job's state, and its result once done").gives::<JobReply>())
        .delete("/v1/jobs/{id}", Read, cancel)
        .doc(
            Operation::new("cancelJob", "Cancel a job; one that writes needs the write key")
                .gives::<JobReply>(),
        )
        .placed(Placement::Node, &["/v1/jobs"])
        .placed(Placement::Job, &["/v1/jobs/{id}"])
}

#[derive(Serialize, JsonSchema)]
pub struct JobReply<'a> {
    id: &'a str,
    /// `map`, `duplicates`, `index` or `compact`.
    kind: &'static str,
    collection: &'a str,
    /// Given once that has been dropped, so that its name may be another collection's.
    #[serde(skip_serializing_if = "Option::is_none")]
    collection_dropped: Option<bool>,
    state: Stage,
    /// From 0 to 1. It never falls, and is 1 only when the job is done.
    progress: f32,
    /// From its start until now, or until it ended.
    seconds: f64,
    /// Only `GET /v1/jobs/{id}` gives it, once the job is done.
    result: Option<JobResult<'a>>,
    /// Why it failed, or why the server cancelled it.
    error: Option<ErrorReport>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "JobState")]
enum Stage {
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum JobResult<'a> {
    Map(MapReply<'a>),
    Duplicates(DuplicatesReply),
    Index(IndexReply),
    DeletedIndex(DeletedIndexReply<'a>),
    Compacted(CompactedReply),
}

#[derive(Serialize, JsonSchema)]
struct CompactedReply {
    /// By how much the job shrank the collection's files.
    freed_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct JobsReply<'a> {
    jobs: Vec<JobReply<'a>>,
}

impl<'a> From<&'a JobOutput> for JobResult<'a> {
    fn from(output: &'a JobOutput) -> Self {
        match output {
            JobOutput::Map(map) => Self::Map(map.into()),
            JobOutput::Duplicates { pairs, groups } => Self::Duplicates(DuplicatesReply {
                points: pairs.points(),
                pairs: pairs.count(),
                groups: *groups,
            }),
            JobOutput::Index(index) => Self::Index(index.clone().into()),
            JobOutput::IndexDeleted { field, deleted } => {
                Self::DeletedIndex(DeletedIndexReply { field, deleted: *deleted })
            }
            &JobOutput::Compacted { freed_bytes } => Self::Compacted(CompactedReply { freed_bytes }),
        }
    }
}

impl<'a> From<&'a JobInfo> for JobReply<'a> {
    fn from(
        JobInfo { id, kind, collection, collection_dropped, state, progress, elapsed }: &'a JobInfo,
    ) -> Self {
        Self {
            id,
            kind: kind.as_str(),
            collection,
            collection_dropped: collection_dropped.then_some(true),
            state: match state {
                JobState::Running => Stage::Running,
                JobState::Done(_) => Stage::Done,
                JobState::Failed(_) => Stage::Failed,
                JobState::Cancelled(_) => Stage::Cancelled,
            },
            progress: *progress,
            seconds: elapsed.as_secs_f64(),
            result: None,
            error: state.error().map(|error| ErrorReport::new(error.code(), error)),
        }
    }
}

/// A job without its result, which is the reply of a route that starts one.
pub fn job_reply(job: &JobInfo) -> Response {
    sized_reply(SUMMARY_BYTES, &JobReply::from(job))
}

pub fn job_reply_with_result(job: &JobInfo) -> Response {
    let output = job.state.output();
    let reply = JobReply { result: output.map(Into::into), ..JobReply::from(job) };
    sized_reply(SUMMARY_BYTES + 2 * output.map_or(0, JobOutput::bytes), &reply)
}

async fn compact(InCollection(collection, _): InCollection<NoOptions>) -> Result<Response> {
    Ok(job_reply(&collection.compact()?))
}

async fn list(State(api): State<Api>, _: NoParameters) -> Result<Response> {
    let jobs = api.engine().jobs()?;
    Ok(sized_reply(SUMMARY_BYTES * jobs.len(), &JobsReply { jobs: jobs.iter().map(Into::into).collect() }))
}

async fn get(State(api): State<Api>, Name(id): Name, _: NoParameters) -> Result<Response> {
    Ok(job_reply_with_result(&api.engine().job(&id)?))
}

async fn cancel(State(api): State<Api>, Name(id): Name, _: NoOptions) -> Result<Response> {
    Ok(job_reply(&api.engine().cancel_job(&id)?))
}
