//! Rebuilds a collection's tables, on the host and on the device, from what is live on disk.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::limits::POINTS_MAX;
use truenear_core::{Code, Label, Quoted};
use truenear_payload::reserve_sparse;
use truenear_store::{self as store, Live};
use truenear_table::RowKey;

use super::shards::rows_of;
use crate::collection::draft::{Change, Draft};
use crate::collection::{Shared, State, Writer};
use crate::ids::IdTable;
use crate::shards::{Shards, Slices};
use crate::view::Slot;
use crate::view::index::FieldIndex;
use crate::{EngineError, Result};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub fn recover(shared: &Arc<Shared>, name: &str, log: store::Collection) -> Result<Arc<State>> {
    let shards = || Shards::new(shared.network.as_ref(), name, &log);
    let attempt = || rebuild(shared, name, log.clone(), log.load()?, None, shards(), None);
    let is_full = |outcome: &Result<_>| outcome.as_ref().is_err_and(|error| error.code() == Code::MemoryFull);
    let mut outcome = attempt();
    // With fewer shards, or none, it can still follow the log and ask other nodes. It loads what fits later.
    for kept in [shared.slices_for(&log.settings()), Slices::NONE] {
        if is_full(&outcome) && shards().is_some_and(|shards| !kept.covers(shards.held)) {
            log.give_up(Slices::ALL - kept)?;
            outcome = attempt();
        }
    }
    outcome
}

/// Another copy of a sharded collection, in which each of `live`'s points has the label at its index.
pub fn recover_with_labels(
    shared: &Arc<Shared>,
    name: &str,
    log: store::Collection,
    live: Live,
    labels: Vec<Label>,
) -> Result<Arc<State>> {
    let shards = Shards::new(shared.network.as_ref(), name, &log);
    rebuild(shared, name, log, live, Some(labels), shards, None)
}

/// Only its ids and payloads, which are enough to delete from it.
pub fn recover_without_vectors(
    shared: &Arc<Shared>,
    name: &str,
    log: store::Collection,
    reason: EngineError,
) -> Result<Arc<State>> {
    rebuild(shared, name, log.clone(), log.load()?, None, None, Some(reason))
}

fn rebuild(
    shared: &Arc<Shared>,
    name: &str,
    log: store::Collection,
    mut live: Live,
    labels: Option<Vec<Label>>,
    shards: Option<Shards>,
    unloaded: Option<EngineError>,
) -> Result<Arc<State>> {
    if shards.is_none() && unloaded.is_none() && log.held() != Slices::ALL {
        return Err(EngineError::Internal("the collection has only some of its shards, and no layout"));
    }
    let points = live.point_count();
    if points > POINTS_MAX {
        return Err(EngineError::CollectionFull(name.to_owned()));
    }
    let schema = log.schema();
    let mut draft = Draft::new(schema.clone(), &shared.devices, log.payloads(), shards);
    let applied = live.points().enumerate().map(|(index, point)| {
        let label = labels.as_ref().map_or(index as Label, |labels| labels[index]);
        draft.apply(label, Change::Put(&point.id, Slot { payload: point.payload, version: point.version }));
        (point.id, label)
    });
    let ids = IdTable::of(applied, points);
    match &labels {
        Some(labels) => live.renumber(labels),
        None => draft.first_free = points as Label,
    }
    draft.view.sequence = live.sequence();

    let mut reported = Instant::now();
    for (field, field_name) in schema.dense.keys().enumerate().filter(|_| unloaded.is_none()) {
        draft.view.fields[field].index = FieldIndex::load(&log, name, field_name, schema.dense[field_name]);
        let (mut done, rows) = (0, live.row_count(field_name));
        let count_held = |_| live.lengths(field_name).filter(|&(label, _)| draft.holds(label)).count();
        let held = draft.view.shards.as_ref().map(count_held);
        // Other nodes' vectors lie between those that are read, and take their places in the order of writing.
        let mut written = live.lengths(field_name);
        if schema.dense[field_name].multi {
            let own = live.lengths(field_name).filter(|&(label, _)| draft.holds(label));
            let lengths: Vec<_> = own.map(|(_, length)| length).collect();
            draft.tables[field].reserve_points(&lengths, true)?;
        } else {
            draft.tables[field].reserve_tightly(held.unwrap_or(rows))?;
        }
        live.read_vectors(field_name, |labels, matrix| -> Result<()> {
            shared.check_running()?;
            let first_key = match held.map(|_| rows_of(labels, matrix, |label| draft.holds(label))) {
                None => draft.tables[field].append(matrix, labels)?,
                Some((labels, _)) if labels.is_empty() => RowKey::default(),
                Some((labels, matrix)) => draft.tables[field].append(&matrix, &labels)?,
            };
            draft.set_rows(field, rows_up_to(&mut written, labels.last().copied()), first_key);
            done += labels.len();
            if reported.elapsed() >= PROGRESS_EVERY {
                tracing::info!(collection = %Quoted(name), field = %Quoted(field_name), done, rows, "loading vectors");
                reported = Instant::now();
            }
            Ok(())
        })?;
        draft.set_rows(field, rows_up_to(&mut written, None), RowKey::default());
    }
    let mut sparse_charge = shared.sparse_budget.charge(0);
    if unloaded.is_none() {
        live.read_sparse(|field, label, vector| -> Result<()> {
            shared.check_running()?;
            reserve_sparse(&mut sparse_charge, 1, vector.len())?;
            draft.apply(label, Change::Sparse(field, Some(vector)));
            Ok(())
        })?;
    }
    let writer = Writer { draft, log, sparse_charge, is_mid_write: false, compacted_at: None };
    let collection = State::new(shared.clone(), name, writer, unloaded);
    collection.writer()?.publish_with(&collection, |table| *table = ids);
    collection.restore_columns();
    Ok(collection)
}

/// The label of each row of these points, which come with their lengths, up to and with the `last`.
fn rows_up_to(
    points: &mut impl Iterator<Item = (Label, u32)>,
    last: Option<Label>,
) -> impl Iterator<Item = Label> {
    let mut is_done = false;
    let next = move || {
        let (label, length) = if is_done { None } else { points.next() }?;
        is_done = last == Some(label);
        Some(iter::repeat_n(label, length as usize))
    };
    iter::from_fn(next).flatten()
}
