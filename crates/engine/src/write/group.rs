//! Takes writes from the queue to their answers. Whoever finds the queue idle starts a thread that drains it, a
//! group at a time.

use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use truenear_core::{Code, Mutation, Quoted, Written, offload, work};

use super::prepare::GroupBuilder;
use super::quota;
use super::resolve::{Resolved, Resolver};
use crate::collection::State;
use crate::journal::Logged;
use crate::queue::{Answer, GROUP_BYTES_MAX, QueuedWrite, WriteRequest};
use crate::shards::Slices;
use crate::{EngineError, Result};

/// Queues a request's checked writes, and gives what waits for their commit. If that is dropped before their turn,
/// they are never applied; after that, they are applied whole.
pub fn submit(
    collection: &Arc<State>,
    request: WriteRequest,
) -> Result<impl Future<Output = Answer> + use<>> {
    let (answer, was_idle) = collection.queue.push(request)?;
    if was_idle {
        let drain = Drain(Some(collection.clone()));
        work::detach(move || drain.run());
    }
    let stopped = Err(EngineError::Internal("the writer stopped; the write may have been stored"));
    Ok(async { answer.await.unwrap_or(stopped) })
}

/// Drains a queue. If it is dropped before it has finished, the queued writes fail rather than wait for ever.
struct Drain(Option<Arc<State>>);

impl Drain {
    fn run(mut self) {
        while let Some(collection) = &self.0 {
            let writes = collection.queue.next_group();
            if writes.is_empty() {
                self.0 = None;
            } else if catch_unwind(AssertUnwindSafe(|| run_group(collection, writes))).is_err() {
                tracing::error!(collection = %Quoted(&collection.name), "a write panicked");
            }
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        if let Some(collection) = &self.0 {
            collection.queue.abandon();
        }
    }
}

fn run_group(collection: &State, mut writes: Vec<QueuedWrite>) {
    writes.retain(|queued| !queued.is_cancelled());
    let answered = match with_room(collection, || attempt(collection, &writes)) {
        Ok(answers) => answers,
        Err(error) if writes.len() == 1 => vec![Err(error)],
        // Unless another node lacks room, the group may be in the cluster's log, so none of it is tried again.
        Err(error @ (EngineError::Cluster { .. } | EngineError::NotApplied(_)))
            if error.code() != Code::MemoryFull =>
        {
            vec![Err(error); writes.len()]
        }
        Err(_) => Vec::new(),
    };
    // Writes that got no answer in the group are tried one by one, so that a delete succeeds on a full disk.
    let mut answered = answered.into_iter();
    for queued in writes {
        let alone = || attempt(collection, slice::from_ref(&queued))?.remove(0);
        let answer = answered.next().unwrap_or_else(alone);
        queued.answer(answer);
    }
}

/// Memory and disk may both be full, and an attempt reports only one, so room is made once for each.
fn with_room<T>(collection: &State, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let (mut outcome, mut tried) = (attempt(), Vec::<Code>::new());
    while let Some(code) = outcome.as_ref().err().map(EngineError::code).filter(|code| !tried.contains(code))
    {
        tried.push(code);
        if collection.shared.make_room(code) {
            outcome = attempt();
        }
    }
    outcome
}

/// Stores mutations from a cluster's log, as one group. Their points take this node's own labels.
/// They lack the dense vectors of `unread`.
pub fn replay(collection: &State, mutations: &[Mutation], unread: Slices) -> Result<()> {
    if let Some(reason) = &collection.unloaded
        && !mutations.iter().all(|mutation| matches!(mutation, Mutation::Delete { .. }))
    {
        return Err(reason.clone());
    }
    with_room(collection, || replay_once(collection, mutations, unread))
}

/// The same without making room, which would take other collections' locks.
pub fn replay_once(collection: &State, mutations: &[Mutation], unread: Slices) -> Result<()> {
    collection.shared.devices.health()?;
    let mut writer = collection.writer()?;
    writer.log.check_read(unread)?;
    let ids = collection.ids.read();
    let mut builder = GroupBuilder::new(&collection.name, &ids, &writer.draft);
    mutations.iter().try_for_each(|mutation| builder.add(mutation.clone()))?;
    let group = builder.group;
    drop(ids);
    let prepared = writer.reserve(collection, group)?;
    writer.commit(collection, prepared, &|| true).map(|durable| writer.apply(collection, durable))
}

/// Prepares, commits and applies `writes`, and returns their answers in order. It stops early, with fewer
/// answers, once their edits have made a group's worth of payloads. An error is that of the whole group.
fn attempt(collection: &State, writes: &[QueuedWrite]) -> Result<Vec<Answer>> {
    collection.shared.devices.health()?;
    let mut writer = collection.writer()?;
    let ids = collection.ids.read();
    let mut resolver = Resolver::new(collection, GroupBuilder::new(&collection.name, &ids, &writer.draft));
    let (mut resolved, mut sent_ahead) = (Vec::with_capacity(writes.len()), Vec::new());
    let mut broken_orders = Vec::new();
    for queued in writes {
        let WriteRequest { writes, uploads, scope, deadline, place, .. } = &queued.request;
        let resolve = || -> Result<Vec<Resolved>> {
            if place.as_ref().is_some_and(|place| place.follows_failure(&broken_orders)) {
                return Err(EngineError::Internal("an earlier write of the stream failed"));
            }
            queued.request.check_fields(&writer.draft.view.schema)?;
            let uploaded = uploads.iter().map(|(write, upload)| Ok((*write, upload.wait().clone()?)));
            let uploaded: Vec<_> = uploaded.collect::<Result<_>>()?;
            resolver.act_for(scope.as_ref(), *deadline)?;
            let resolved = resolver.resolve_all(writes, *deadline)?;
            sent_ahead.extend(uploaded.into_iter().map(|(write, it)| (resolved[write].mutations - 1, it)));
            Ok(resolved)
        };
        let outcome = queued.work.enter(|| offload(queued.cost(), resolve));
        broken_orders.extend(place.as_ref().filter(|_| outcome.is_err()));
        resolved.push(outcome);
        if resolver.edit_bytes > GROUP_BYTES_MAX {
            break;
        }
    }
    let (group, _memory) = (resolver.builder.group, resolver.memory);
    drop(ids);
    let mut sequences = vec![writer.draft.view.sequence];
    if group.mutations.is_empty() {
        collection.confirm_state()?;
    } else {
        quota::check(collection, &writer.draft, &group)?;
        super::shards::check_room_elsewhere(&writer.draft.view, &group)?;
        let started = Instant::now();
        let prepared = writer.reserve(collection, group)?;
        let (decision, logged) =
            (Cell::new(writer.propose(collection, &prepared, sent_ahead)?), OnceCell::new());
        let is_logged = || logged.get_or_init(|| Logged::wait_for(decision.take())).is_ok();
        let applied = writer.commit(collection, prepared, &is_logged).map(|durable| {
            sequences.extend(durable.committed.iter().map(|committed| committed.sequence));
            writer.apply(collection, durable);
        });
        // The disk may have failed before it asked, and the log decides all the same.
        logged.into_inner().unwrap_or_else(|| Logged::wait_for(decision.take()))?.applied(applied)?;
        collection.shared.commit_times.record_time(started.elapsed());
    }
    let written = |Resolved { count, mutations }| Written { count, sequence: sequences[mutations] };
    Ok(resolved.into_iter().map(|resolved| Ok(resolved?.into_iter().map(written).collect())).collect())
}
