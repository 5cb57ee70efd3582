//! Takes a group of writes from the queue to their answers.

use std::slice;
use std::time::Instant;

use truenear_core::{Code, Written};

use super::group::Resolver;
use super::queue::{GROUP_BYTES_MAX, Job};
use crate::collection::State;
use crate::error::check_deadline;
use crate::{EngineError, Result};

pub fn run(collection: &State, mut jobs: Vec<Job>) {
    jobs.retain(|job| !job.is_cancelled());
    let mut outcome = commit(collection, &jobs);
    // A write may lack both memory and disk, and it learns of one at a time.
    let mut tried: Vec<Code> = Vec::new();
    while let Some(lack) = outcome.as_ref().err().map(EngineError::code).filter(|code| !tried.contains(code))
    {
        tried.push(lack);
        if collection.shared.make_room(lack) {
            outcome = commit(collection, &jobs);
        }
    }
    let answered = match outcome {
        Ok(answers) => answers,
        Err(error) if jobs.len() == 1 => vec![Err(error)],
        Err(_) => Vec::new(),
    };
    // What did not fit or failed together goes one by one, so that a delete passes a full disk.
    let mut answered = answered.into_iter();
    for job in jobs {
        let alone = || commit(collection, slice::from_ref(&job))?.remove(0);
        let answer = answered.next().unwrap_or_else(alone);
        job.answer(answer);
    }
}

/// Commits `jobs` and returns their answers in order. It stops early, with fewer answers, once their
/// edits have made a group's worth of payloads. An error is that of the whole group.
fn commit(collection: &State, jobs: &[Job]) -> Result<Vec<Result<Written>>> {
    collection.shared.devices.health()?;
    let mut writer = collection.writer()?;
    let ids = collection.ids.read();
    let mut resolver = Resolver::new(collection, &ids, &writer.draft);
    // For each job, its count of points and the number of mutations up to its own.
    let mut resolved = Vec::with_capacity(jobs.len());
    for job in jobs {
        let count = check_deadline(job.deadline).and_then(|()| resolver.resolve(&job.write, job.deadline));
        resolved.push(count.map(|count| (count as u64, resolver.group.mutations.len())));
        if resolver.group.edit_bytes > GROUP_BYTES_MAX {
            break;
        }
    }
    let group = resolver.group;
    drop(ids);
    let mut sequences = vec![writer.draft.view.sequence];
    if group.mutations.is_empty() {
        collection.settle()?;
    } else {
        let started = Instant::now();
        sequences.extend(writer.store(collection, &group)?);
        collection.shared.commit_times.record_time(started.elapsed());
    }
    let written = |(count, mutations): (u64, usize)| Written { count, sequence: sequences[mutations] };
    Ok(resolved.into_iter().map(|resolved| resolved.map(written)).collect())
}
