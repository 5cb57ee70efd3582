//! Jobs and their results, as messages.

use truenear_core::{Map, cost_of_ids};
use truenear_engine::jobs::{JobInfo, JobOutput, JobState, PairPage};
use truenear_proto::v1 as pb;

use super::collections::write_index;
use super::columns::write_ids;
use crate::{ErrorReport, offload};

/// A job without its result, which is the reply of a call that starts one.
pub fn write_job(job: &JobInfo) -> pb::Job {
    let JobInfo { id, kind, collection, collection_dropped, state, progress, elapsed } = job;
    let error = state.error().map(|error| ErrorReport::new(error.code(), error));
    pb::Job {
        id: id.clone(),
        kind: kind.as_str().to_owned(),
        collection: collection.clone(),
        collection_dropped: *collection_dropped,
        state: i32::from(match state {
            JobState::Running => pb::JobState::Running,
            JobState::Done(_) => pb::JobState::Done,
            JobState::Failed(_) => pb::JobState::Failed,
            JobState::Cancelled(_) => pb::JobState::Cancelled,
        }),
        progress: *progress,
        seconds: elapsed.as_secs_f64(),
        error: error.map(Into::into),
        result: None,
    }
}

pub fn write_job_with_result(job: &JobInfo) -> pb::Job {
    let result = job.state.output().map(|output| offload(output.bytes(), || write_output(output)));
    pb::Job { result, ..write_job(job) }
}

fn write_output(output: &JobOutput) -> pb::job::Result {
    match output {
        JobOutput::Map(map) => pb::job::Result::Map(write_map(map)),
        JobOutput::Duplicates { pairs, groups } => pb::job::Result::Duplicates(pb::DuplicatesResult {
            points: pairs.points(),
            pairs: pairs.count(),
            groups: *groups,
        }),
        JobOutput::Index(index) => pb::job::Result::Index(write_index(index.clone())),
        JobOutput::IndexDeleted { field, deleted } => {
            pb::job::Result::DeletedIndex(pb::DeletedIndex { field: field.clone(), deleted: *deleted })
        }
        &JobOutput::Compacted { freed_bytes } => pb::job::Result::Compacted(pb::Compacted { freed_bytes }),
    }
}

pub fn write_pairs(PairPage { ids, others, scores, next }: PairPage) -> pb::Pairs {
    offload(cost_of_ids(ids.len()), || pb::Pairs {
        ids: Some(write_ids(ids)),
        others: Some(write_ids(others)),
        scores,
        next,
    })
}

fn write_map(Map { ids, xy, matches, device }: &Map) -> pb::MapResult {
    let data: Vec<u8> = xy.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect();
    pb::MapResult {
        ids: Some(write_ids(ids.clone())),
        xy: Some(pb::Matrix { dimension: 2, storage: pb::Storage::F32.into(), data: data.into() }),
        matches: *matches,
        device: device.clone(),
    }
}
