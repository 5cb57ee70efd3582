//! The one place where a collection changes: on disk, on the device, and then for readers.

use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use truenear_core::{FieldVectors, Label, Matrix, Mutation, Sequence};
use truenear_payload::{SparseCharge, SparseView};
use truenear_store::{self as store, Committed};
use truenear_table::{MultiDeviceTable, RowKey};

use super::draft::Draft;
use super::group::{Group, vectors_of};
use crate::collection::State;
use crate::ids::IdTable;
use crate::{EngineError, Result};

/// From this many bytes of vectors, they go to the device while the disk is writing them.
const OVERLAP_BYTES_MIN: usize = 1 << 20;
/// Copying a matrix of up to this size costs less than a round trip to the device.
const JOINED_BYTES_MAX: usize = 256 << 10;

pub struct Writer {
    pub draft: Draft,
    pub log: store::Collection,
    pub sparse_charge: SparseCharge,
    /// Set while the draft may disagree with the disk. A panic or a fault that leaves it set stops writes.
    pub unsettled: bool,
    /// The sequence at which the last finished sweep began. Another would gain nothing until a write.
    pub swept_at: Option<Sequence>,
}

/// PayloadSource that are on the device for a commit that may yet fail.
struct Appended {
    field: usize,
    first_key: RowKey,
    rows: usize,
}

impl Writer {
    /// Makes a group durable and visible, and returns the sequence of each of its mutations.
    pub fn store(&mut self, collection: &State, group: &Group) -> Result<Vec<Sequence>> {
        self.unsettled = true;
        let mut appended = Vec::new();
        let (uploaded, committed) = match self.reserve(group) {
            Ok(()) => self.upload_and_commit(group, &mut appended),
            Err(error) => (Ok(()), Err(error)),
        };
        let committed = committed.inspect_err(|_| self.withdraw(collection, &appended))?;
        uploaded?;

        self.draft.first_free = group.next_label;
        let mut first_keys = appended.iter().map(|rows| rows.first_key);
        for ((mutation, placed), committed) in group.mutations.iter().zip(&group.placed).zip(&committed) {
            let first_keys: Vec<_> = first_keys.by_ref().take(vectors_of(mutation).len()).collect();
            self.draft.apply(mutation, &placed.labels, &first_keys, committed);
        }
        if group.may_make_garbage() {
            collection.garbage.note(SystemTime::now(), self.draft.view.sequence);
        }
        let points = self.draft.view.count;
        self.publish_with(collection, |ids| update_ids(ids, group, points));
        self.unsettled = false;
        Ok(committed.iter().map(|committed| committed.sequence).collect())
    }

    fn reserve(&mut self, group: &Group) -> Result<()> {
        let (vectors, terms) =
            group.sparse_vectors().fold((0, 0), |(count, terms), one| (count + 1, terms + one.len()));
        self.sparse_charge.reserve(vectors, terms)?;
        let mut rows = vec![0; self.draft.tables.len()];
        for (vectors, _) in group.matrices() {
            rows[self.draft.field_index(&vectors.field)] += vectors.points.len();
        }
        let mut wanted = self.draft.tables.iter_mut().zip(rows).filter(|&(_, rows)| rows > 0);
        Ok(wanted.try_for_each(|(table, rows)| table.reserve(rows))?)
    }

    /// No view holds the new rows yet, so they can go to the device before they are durable.
    fn upload_and_commit(
        &mut self,
        group: &Group,
        appended: &mut Vec<Appended>,
    ) -> (Result<()>, Result<Vec<Committed>>) {
        let commit = || Ok(self.log.commit(&group.mutations)?);
        let bytes: usize = group.matrices().map(|(vectors, _)| vectors.matrix.bytes().len()).sum();
        if bytes < OVERLAP_BYTES_MIN {
            return (Ok(()), upload(&mut self.draft, group, appended).and_then(|()| commit()));
        }
        thread::scope(|scope| {
            let helper = thread::Builder::new().name("upload".into());
            match helper.spawn_scoped(scope, || upload(&mut self.draft, group, appended)) {
                Ok(uploading) => {
                    let committed = commit();
                    (uploading.join().unwrap_or(Err(EngineError::Internal("an upload panicked"))), committed)
                }
                Err(_) => (Ok(()), Err(EngineError::Internal("no thread could be started"))),
            }
        })
    }

    /// Undoes the device's part of a group that was not stored.
    fn withdraw(&mut self, collection: &State, appended: &[Appended]) {
        for &Appended { field, first_key, rows } in appended {
            (first_key.0..).take(rows).for_each(|key| self.draft.tables[field].remove(RowKey(key)));
        }
        self.draft.tables.iter_mut().for_each(MultiDeviceTable::release);
        // Reserving may have moved a segment, whose old memory the current view still holds.
        self.publish(collection);
        self.unsettled = false;
    }

    /// Shows readers the draft, after a change that added and removed no point.
    pub fn publish(&mut self, collection: &State) {
        self.refresh(collection);
        drop(collection.replace_view(Arc::new(self.draft.view.clone())));
    }

    /// Shows readers the draft and a change to the id table, as one step.
    pub fn publish_with(&mut self, collection: &State, change: impl FnOnce(&mut IdTable)) {
        self.refresh(collection);
        let mut ids = collection.ids.write();
        change(&mut ids);
        self.draft.view.id_table_bytes = ids.bytes();
        let old = collection.replace_view(Arc::new(self.draft.view.clone()));
        // Freeing the old view's pages can take a while, and needs no lock.
        drop(ids);
        drop(old);
    }

    fn refresh(&mut self, collection: &State) {
        let Draft { view, tables, .. } = &mut self.draft;
        view.payloads = self.log.payloads();
        view.fields
            .iter_mut()
            .zip(tables)
            .for_each(|(field, table)| field.set_table(table.view(&field.keys)));
        view.sparse.iter_mut().for_each(SparseView::update_index);
        self.sparse_charge.shrink_to(view.sparse.iter().map(SparseView::charged_bytes).sum());
        collection.index.refresh(view);
        if self.wants_memory_step(false)
            || self.wants_sweep()
            || self.draft.view.due_for_assignment().is_some()
        {
            collection.request_maintenance();
        }
    }

    pub fn wants_memory_step(&self, urgent: bool) -> bool {
        self.draft.wants_trim() || self.draft.tables.iter().any(|table| table.wants_compaction(urgent))
    }

    pub fn has_garbage(&self) -> bool {
        self.log.has_garbage(self.draft.live_totals())
    }

    pub fn wants_sweep(&self) -> bool {
        self.swept_at != Some(self.draft.view.sequence) && self.log.compaction_due(self.draft.live_totals())
    }
}

/// Appends the group's rows, and records one entry for each of its matrices, in order. Small matrices
/// that follow one another in a field travel together, since each append waits for the device.
fn upload(draft: &mut Draft, group: &Group, appended: &mut Vec<Appended>) -> Result<()> {
    let matrices: Vec<_> = group.matrices().collect();
    let is_small = |vectors: &FieldVectors| vectors.matrix.bytes().len() <= JOINED_BYTES_MAX;
    for run in matrices.chunk_by(|(a, _), (b, _)| a.field == b.field && is_small(a) && is_small(b)) {
        let field = draft.field_index(&run[0].0.field);
        let labels =
            run.iter().flat_map(|(vectors, labels)| vectors.points.iter().map(|&at| labels[at as usize]));
        let mut first_key = draft.tables[field].append(&join(run), &labels.collect::<Vec<_>>())?;
        for (vectors, _) in run {
            appended.push(Appended { field, first_key, rows: vectors.points.len() });
            first_key.0 += vectors.points.len() as u64;
        }
    }
    Ok(())
}

fn join(run: &[(&FieldVectors, &[Label])]) -> Matrix {
    let first = &run[0].0.matrix;
    if run.len() == 1 {
        return first.clone();
    }
    let parts: Vec<&[u8]> = run.iter().map(|(vectors, _)| &vectors.matrix.bytes()[..]).collect();
    Matrix::new(first.dimension(), first.storage(), parts.concat().into()).expect("one field has one shape")
}

fn update_ids(table: &mut IdTable, group: &Group, points: usize) {
    for (mutation, placed) in group.mutations.iter().zip(&group.placed) {
        match mutation {
            Mutation::Upsert(batch) => {
                for &at in &placed.added {
                    table.insert(&batch.ids[at as usize], placed.labels[at as usize], points);
                }
            }
            Mutation::Delete { ids } => ids.iter().for_each(|id| table.remove(id)),
            Mutation::SetPayloads { .. } | Mutation::SetVectors { .. } | Mutation::DeleteVectors { .. } => {}
        }
    }
}
