//! Takes writes from the queue to their answers. Whoever finds the queue idle starts a thread that drains it, a
//! group at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use truenear_core::{Charge, Code, Mutation, Quoted, Written, offload, work};

use super::prepare::GroupBuilder;
use super::quota;
use super::resolve::{Resolved, Resolver};
use crate::access::Scope;
use crate::collection::State;
use crate::queue::{Answer, GROUP_BYTES_MAX, QueuedWrite, Write};
use crate::{Deadline, EngineError, Result};

/// Queues a request's checked writes and waits for their commit. Dropped before its turn, it is never applied;
/// after that, it is applied whole.
pub async fn submit(
    collection: &Arc<State>,
    writes: Vec<Write>,
    scope: Option<Arc<Scope>>,
    charge: Charge,
    deadline: Deadline,
) -> Answer {
    let (answer, was_idle) = collection.queue.push(writes, scope, charge, deadline)?;
    if was_idle {
        let drain = Drain(Some(collection.clone()));
        work::detach(move || drain.run());
    }
    answer.await.unwrap_or(Err(EngineError::Internal("the writer stopped; the write may have been stored")))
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
        // The group may be in the cluster's log, so none of it is tried again.
        Err(error @ (EngineError::Cluster { .. } | EngineError::NotApplied(_))) => {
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
pub fn replay(collection: &State, mutations: &[Mutation]) -> Result<()> {
    if let Some(reason) = &collection.unloaded
        && !mutations.iter().all(|mutation| matches!(mutation, Mutation::Delete { .. }))
    {
        return Err(reason.clone());
    }
    with_room(collection, || {
        collection.shared.devices.health()?;
        let mut writer = collection.writer()?;
        let ids = collection.ids.read();
        let mut builder = GroupBuilder::new(&collection.name, &ids, &writer.draft);
        mutations.iter().try_for_each(|mutation| builder.add(mutation.clone()))?;
        let group = builder.group;
        drop(ids);
        let prepared = writer.reserve(collection, group)?;
        writer.commit(collection, prepared).map(|durable| writer.apply(collection, durable))
    })
}

/// Prepares, commits and applies `writes`, and returns their answers in order. It stops early, with fewer
/// answers, once their edits have made a group's worth of payloads. An error is that of the whole group.
fn attempt(collection: &State, writes: &[QueuedWrite]) -> Result<Vec<Answer>> {
    collection.shared.devices.health()?;
    let mut writer = collection.writer()?;
    let ids = collection.ids.read();
    let mut resolver = Resolver::new(collection, GroupBuilder::new(&collection.name, &ids, &writer.draft));
    let mut resolved = Vec::with_capacity(writes.len());
    for queued @ QueuedWrite { writes, scope, deadline, work, .. } in writes {
        let resolve = || {
            resolver.act_for(scope.as_ref(), *deadline)?;
            resolver.resolve_all(writes, *deadline)
        };
        resolved.push(work.enter(|| offload(queued.cost(), resolve)));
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
        let started = Instant::now();
        let prepared = writer.reserve(collection, group)?;
        let logged = writer.log_group(collection, &prepared)?;
        logged.applied(writer.commit(collection, prepared).map(|durable| {
            sequences.extend(durable.committed.iter().map(|committed| committed.sequence));
            writer.apply(collection, durable);
        }))?;
        collection.shared.commit_times.record_time(started.elapsed());
    }
    let written = |Resolved { count, mutations }| Written { count, sequence: sequences[mutations] };
    Ok(resolved.into_iter().map(|resolved| Ok(resolved?.into_iter().map(written).collect())).collect())
}
