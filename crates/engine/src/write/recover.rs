//! Rebuilds a collection's tables, on the host and on the device, from what is live on disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use truenear_core::limits::POINTS_MAX;
use truenear_core::{Code, Label, Quoted};
use truenear_payload::reserve_sparse;
use truenear_store as store;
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
    let Some(shards) = Shards::new(shared.network.as_ref(), name, &log.settings()) else {
        return rebuild(shared, name, log, None, None);
    };
    match rebuild(shared, name, log.clone(), Some(shards.clone()), None) {
        // It can still follow the log and ask other nodes, and it loads what fits later.
        Err(error) if error.code() == Code::MemoryFull => {
            rebuild(shared, name, log, Some(Shards { held: Slices::NONE, ..shards }), None)
        }
        outcome => outcome,
    }
}

/// Only its ids and payloads, which are enough to delete from it.
pub fn recover_without_vectors(
    shared: &Arc<Shared>,
    name: &str,
    log: store::Collection,
    reason: EngineError,
) -> Result<Arc<State>> {
    rebuild(shared, name, log, None, Some(reason))
}

fn rebuild(
    shared: &Arc<Shared>,
    name: &str,
    log: store::Collection,
    shards: Option<Shards>,
    unloaded: Option<EngineError>,
) -> Result<Arc<State>> {
    let live = log.load()?;
    let points = live.point_count();
    if points > POINTS_MAX {
        return Err(EngineError::CollectionFull(name.to_owned()));
    }
    let schema = log.schema();
    let mut draft = Draft::new(schema.clone(), &shared.devices, log.payloads(), shards);
    let applied = live.points().zip(0..).map(|(point, label)| {
        draft.apply(label, Change::Put(&point.id, Slot { payload: point.payload, version: point.version }));
        point.id
    });
    let ids = IdTable::of(applied, points);
    draft.first_free = points as Label;
    draft.view.sequence = live.sequence();

    let mut reported = Instant::now();
    for (field, field_name) in schema.dense.keys().enumerate().filter(|_| unloaded.is_none()) {
        draft.view.fields[field].index = FieldIndex::load(&log, name, field_name, schema.dense[field_name]);
        let (mut done, rows) = (0, live.row_count(field_name));
        let held =
            draft.view.shards.as_ref().map(|_| (0..points as Label).filter(|&it| draft.holds(it)).count());
        if schema.dense[field_name].multi {
            let own = live.lengths(field_name).filter(|&(label, _)| draft.holds(label));
            let lengths: Vec<_> = own.map(|(_, length)| length).collect();
            draft.tables[field].reserve_points(&lengths, true)?;
        } else {
            draft.tables[field].reserve_tightly(held.map_or(rows, |held| held.min(rows)))?;
        }
        live.read_vectors(field_name, |labels, matrix| -> Result<()> {
            shared.check_running()?;
            let first_key = match held.map(|_| rows_of(labels, matrix, |label| draft.holds(label))) {
                None => draft.tables[field].append(matrix, labels)?,
                Some((labels, _)) if labels.is_empty() => RowKey::default(),
                Some((labels, matrix)) => draft.tables[field].append(&matrix, &labels)?,
            };
            draft.set_rows(field, labels.iter().copied(), first_key);
            done += labels.len();
            if reported.elapsed() >= PROGRESS_EVERY {
                tracing::info!(collection = %Quoted(name), field = %Quoted(field_name), done, rows, "loading vectors");
                reported = Instant::now();
            }
            Ok(())
        })?;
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
