//! Holds a group of writes to the collection's quota.

use hashbrown::HashSet;
use truenear_core::{Label, Mutation, SparseVector};
use truenear_store::SPARSE_HEADER_BYTES;

use super::prepare::{Columns, Group};
use crate::collection::State;
use crate::collection::draft::Draft;
use crate::{EngineError, Quota, Result};

/// Refuses a group that would grow the collection past a limit. One that is past it already may still shrink.
pub fn check(collection: &State, draft: &Draft, group: &Group) -> Result<()> {
    let Quota { points_max, bytes_max } = collection.quota();
    let refuse = |limit: Option<u64>, unit, held: u64, (added, removed): (u64, u64)| match limit {
        Some(limit) if added > removed && held + (added - removed) > limit => {
            Err(EngineError::QuotaExceeded { collection: collection.name.clone(), limit, unit })
        }
        _ => Ok(()),
    };
    let held = draft.live_totals();
    refuse(points_max, "points", held.points, points_changed(group))?;
    if bytes_max.is_some() {
        refuse(bytes_max, "bytes", held.payload_bytes + held.vector_bytes, bytes_changed(draft, group))?;
    }
    Ok(())
}

/// The points that the group adds, and those that it removes.
fn points_changed(group: &Group) -> (u64, u64) {
    let deleted = |mutation: &Mutation| if let Mutation::Delete { ids } = mutation { ids.len() } else { 0 };
    let added = group.points.iter().map(|points| points.added.len() as u64).sum();
    (added, group.mutations.iter().map(|mutation| deleted(mutation) as u64).sum())
}

/// The bytes that the group writes, and those that it replaces or deletes. The second is too low if the group
/// changes a point twice; its writes are then tried one by one.
fn bytes_changed(draft: &Draft, group: &Group) -> (u64, u64) {
    let view = &draft.view;
    let sparse_bytes = |vector: &SparseVector| SPARSE_HEADER_BYTES + vector.stored().len();
    let stored_bytes = |field: &str, label: Label| match draft.sparse_place(field) {
        Some(at) => view.sparse[at].vector(label).map_or(0, sparse_bytes),
        None => view.fields[draft.dense_place(field)].length(label) * view.schema.dense[field].row_bytes(),
    };
    let (mut added, mut removed, mut changed) = (0, 0, HashSet::new());
    for (mutation, points) in group.iter() {
        let Columns { payloads, vectors, sparse, .. } = Columns::of(mutation);
        added += payloads.iter().map(|payload| payload.stored().len()).sum::<usize>();
        added += vectors.iter().map(|field| field.matrix.bytes().len()).sum::<usize>();
        added +=
            sparse.iter().flat_map(|field| &field.vectors).map(|(_, one)| sparse_bytes(one)).sum::<usize>();
        for (&label, at) in points.labels.iter().zip(0..).filter(|&(&label, _)| changed.insert(label)) {
            let replaces = |name: &str| match mutation {
                Mutation::Upsert(_) | Mutation::Delete { .. } => true,
                Mutation::SetPayloads { .. } => false,
                Mutation::DeleteVectors { fields, .. } => fields.iter().any(|field| field == name),
                Mutation::SetVectors { .. } => {
                    vectors.iter().any(|it| it.field == name && it.points.binary_search(&at).is_ok())
                        || sparse.iter().any(|it| {
                            it.field == name && it.vectors.binary_search_by_key(&at, |one| one.0).is_ok()
                        })
                }
            };
            let fields = view.schema.dense.keys().chain(view.schema.sparse.keys());
            removed +=
                fields.filter(|name| replaces(name)).map(|name| stored_bytes(name, label)).sum::<usize>();
            if !matches!(mutation, Mutation::SetVectors { .. } | Mutation::DeleteVectors { .. }) {
                removed += view.slot(label).payload.bytes() as usize;
            }
        }
    }
    (added as u64, removed as u64)
}
