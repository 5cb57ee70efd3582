//! Turns a durable group into changes to the draft, and shows the result to readers.

use std::time::SystemTime;

use truenear_core::{Label, Mutation};
use truenear_store::Committed;

use super::commit::{Durable, Uploaded};
use super::prepare::{Columns, Group};
use crate::collection::draft::{Change, Draft};
use crate::collection::{State, Writer};
use crate::ids::IdTable;
use crate::view::Slot;

impl Writer {
    pub fn apply(&mut self, collection: &State, Durable { group, committed, uploaded }: Durable) {
        self.draft.first_free = group.next_label;
        let mut uploaded = uploaded.iter();
        for ((mutation, points), committed) in group.iter().zip(&committed) {
            apply_mutation(&mut self.draft, mutation, &points.labels, committed, &mut uploaded);
            if let (Mutation::Delete { ids }, Some(_)) = (mutation, &self.draft.view.shards) {
                collection.recent.lock().note_delete(committed.sequence, ids, &points.labels);
            }
        }
        // Anything but adding new points may leave garbage.
        if group.points.iter().any(|points| points.added.len() < points.labels.len()) {
            collection.maintenance.garbage.note(SystemTime::now(), self.draft.view.sequence);
        }
        let point_count = self.draft.view.count;
        self.publish_with(collection, |ids| update_ids(ids, &group, point_count));
        self.is_mid_write = false;
    }
}

/// `labels` has one label for each of the mutation's ids, and `uploaded` yields one entry for each of its matrices.
fn apply_mutation<'a>(
    draft: &mut Draft,
    mutation: &Mutation,
    labels: &[Label],
    Committed { sequence, payloads }: &Committed,
    uploaded: impl Iterator<Item = &'a Uploaded>,
) {
    let (Columns { ids, vectors, sparse, .. }, version) = (Columns::of(mutation), *sequence);
    for (at, &label) in labels.iter().enumerate() {
        let slot = || Slot { payload: payloads[at], version };
        let change = match mutation {
            Mutation::Upsert(_) => Change::Put(&ids[at], slot()),
            Mutation::Delete { .. } => Change::Remove,
            Mutation::SetPayloads { .. } => Change::Payload(slot()),
            Mutation::SetVectors { .. } | Mutation::DeleteVectors { .. } => Change::Version(version),
        };
        draft.apply(label, change);
    }
    for (vectors, &Uploaded { field, first_key, .. }) in vectors.iter().zip(uploaded) {
        draft.set_rows(field, vectors.points.iter().map(|&at| labels[at as usize]), first_key);
    }
    for sparse in sparse {
        let field = draft.sparse_place(&sparse.field).expect("the field was validated");
        for (at, vector) in &sparse.vectors {
            draft.apply(labels[*at as usize], Change::Sparse(field, Some(vector.clone())));
        }
    }
    if let Mutation::DeleteVectors { fields, .. } = mutation {
        for name in fields {
            let removal = match draft.sparse_place(name) {
                Some(field) => Change::Sparse(field, None),
                None => Change::Dense(draft.dense_place(name), None),
            };
            labels.iter().for_each(|&label| draft.apply(label, removal.clone()));
        }
    }
    draft.view.sequence = version;
}

fn update_ids(table: &mut IdTable, group: &Group, point_count: usize) {
    for (mutation, points) in group.iter() {
        let ids = Columns::of(mutation).ids;
        for &at in &points.added {
            table.insert(&ids[at as usize], points.labels[at as usize], point_count);
        }
        if let Mutation::Delete { ids } = mutation {
            ids.iter().for_each(|id| table.remove(id));
        }
    }
}
