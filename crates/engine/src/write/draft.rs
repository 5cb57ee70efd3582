//! The next version of a collection, and the one function that applies a mutation to it.

use std::sync::Arc;

use truenear_core::{
    FieldVectors, Label, Mutation, PAGE_LEN, Paged, PointId, Schema, Sequence, SparseVectors, Words,
};
use truenear_payload::SparseView;
use truenear_store::{Committed, LiveTotals, PayloadReader, PayloadRef};
use truenear_table::{Devices, MultiDeviceTable, RowKey};

use crate::field::FieldView;
use crate::view::{Slot, View};

/// Deletes that leave fewer free slots than this are not worth trimming after.
const TRIM_SLOTS_MIN: usize = 4 * PAGE_LEN;

pub struct Draft {
    /// Its table views and its payload reader are brought up to date only when it is published.
    pub view: View,
    /// In the schema's order.
    pub tables: Vec<MultiDeviceTable>,
    /// No label below this one is free.
    pub first_free: Label,
    payload_bytes: u64,
    /// The most points held since the last trim.
    peak_count: usize,
}

impl Draft {
    pub fn new(schema: Arc<Schema>, devices: &Devices, payloads: PayloadReader) -> Self {
        let tables: Vec<_> =
            schema.dense.values().map(|&field| MultiDeviceTable::new(devices, field)).collect();
        let view = View {
            sparse: schema.sparse.values().map(|&field| SparseView::new(field)).collect(),
            schema,
            sequence: 0,
            count: 0,
            live: Words::default(),
            int_ids: Paged::default(),
            id_offset: None,
            text_ids: Paged::default(),
            text_id_count: 0,
            slots: Paged::default(),
            fields: tables.iter().map(|table| FieldView::new(table.view(&Paged::default()))).collect(),
            payloads,
            id_table_bytes: 0,
        };
        Self { view, tables, first_free: 0, payload_bytes: 0, peak_count: 0 }
    }

    /// The place in the schema of a field that validation has accepted.
    pub fn field_index(&self, name: &str) -> usize {
        self.view.schema.dense.keys().position(|known| known == name).expect("the field was validated")
    }

    /// Applies a committed mutation. `labels` has one label for each of its ids, and `first_keys` the key
    /// of the first row of each of its matrices, which are in their tables already.
    pub fn apply(
        &mut self,
        mutation: &Mutation,
        labels: &[Label],
        first_keys: &[RowKey],
        committed: &Committed,
    ) {
        let version = committed.sequence;
        match mutation {
            Mutation::Upsert(batch) => {
                for ((id, &label), &payload) in batch.ids.iter().zip(labels).zip(&committed.payloads) {
                    if self.view.live.bit(label as usize) {
                        self.clear_vectors(label);
                    } else {
                        self.add_point(label, id);
                    }
                    self.set_slot(label, payload, version);
                }
                self.attach_all(&batch.vectors, labels, first_keys);
                self.attach_sparse(&batch.sparse, labels);
            }
            Mutation::Delete { .. } => labels.iter().for_each(|&label| self.remove_point(label)),
            Mutation::SetPayloads { .. } => {
                let edits = labels.iter().zip(&committed.payloads);
                edits.for_each(|(&label, &payload)| self.set_slot(label, payload, version));
            }
            Mutation::SetVectors { vectors, sparse, .. } => {
                self.attach_all(vectors, labels, first_keys);
                self.attach_sparse(sparse, labels);
                self.set_versions(labels, version);
            }
            Mutation::DeleteVectors { fields, .. } => {
                for name in fields {
                    if let Some(field) = self.sparse_mut(name) {
                        labels.iter().for_each(|&label| field.clear(label));
                    } else {
                        let field = self.field_index(name);
                        labels.iter().for_each(|&label| self.clear_vector(field, label));
                    }
                }
                self.set_versions(labels, version);
            }
        }
        self.view.sequence = version;
    }

    pub fn add_point(&mut self, label: Label, id: &PointId) {
        match id {
            PointId::Int(id) => {
                self.view.int_ids.set_wide(label as usize, *id);
                let offset = Some(id.wrapping_sub(label.into()));
                self.view.id_offset =
                    offset.filter(|_| self.view.count == 0 || offset == self.view.id_offset);
            }
            PointId::Text(id) => {
                self.view.text_ids.set(label as usize, Some(id.clone()));
                self.view.text_id_count += 1;
            }
        }
        self.view.live.set_bit(label as usize, true);
        self.view.count += 1;
        self.peak_count = self.peak_count.max(self.view.count);
    }

    pub fn set_slot(&mut self, label: Label, payload: PayloadRef, version: Sequence) {
        let old = std::mem::replace(self.view.slots.get_mut(label as usize), Slot { payload, version });
        self.payload_bytes = self.payload_bytes + payload.bytes() - old.payload.bytes();
    }

    /// Gives each label the next row from `first_key` on, in place of any that it had.
    pub fn attach(&mut self, field: usize, labels: impl Iterator<Item = Label>, first_key: RowKey) {
        let FieldView { keys, present, .. } = &mut self.view.fields[field];
        for (label, key) in labels.zip(first_key.0..) {
            let old = std::mem::replace(keys.get_mut(label as usize), RowKey(key));
            if old == RowKey::default() {
                present.set_bit(label as usize, true);
            } else {
                self.tables[field].remove(old);
            }
        }
    }

    fn attach_all(&mut self, vectors: &[FieldVectors], labels: &[Label], first_keys: &[RowKey]) {
        for (vectors, &first_key) in vectors.iter().zip(first_keys) {
            let labels = vectors.points.iter().map(|&point| labels[point as usize]);
            self.attach(self.field_index(&vectors.field), labels, first_key);
        }
    }

    fn sparse_mut(&mut self, name: &str) -> Option<&mut SparseView> {
        let field = self.view.schema.sparse.keys().position(|known| known == name)?;
        Some(&mut self.view.sparse[field])
    }

    fn attach_sparse(&mut self, sparse: &[SparseVectors], labels: &[Label]) {
        for SparseVectors { field, vectors } in sparse {
            let field = self.sparse_mut(field).expect("the field was validated");
            vectors.iter().for_each(|(point, vector)| field.set(labels[*point as usize], vector.clone()));
        }
    }

    fn set_versions(&mut self, labels: &[Label], version: Sequence) {
        labels.iter().for_each(|&label| self.view.slots.get_mut(label as usize).version = version);
    }

    fn clear_vector(&mut self, field: usize, label: Label) {
        let FieldView { keys, present, .. } = &mut self.view.fields[field];
        if present.bit(label as usize) {
            present.set_bit(label as usize, false);
            self.tables[field].remove(std::mem::take(keys.get_mut(label as usize)));
        }
    }

    fn clear_vectors(&mut self, label: Label) {
        (0..self.tables.len()).for_each(|field| self.clear_vector(field, label));
        self.view.sparse.iter_mut().for_each(|field| field.clear(label));
    }

    fn remove_point(&mut self, label: Label) {
        self.clear_vectors(label);
        self.set_slot(label, PayloadRef::EMPTY, 0);
        if self.view.text_id(label).is_some() {
            self.view.text_ids.set(label as usize, None);
            self.view.text_id_count -= 1;
        }
        self.view.live.set_bit(label as usize, false);
        self.view.count -= 1;
        self.first_free = self.first_free.min(label);
    }

    /// The lowest free label from `from` on.
    pub fn next_free(&self, from: Label) -> usize {
        let (from, live) = (from as usize, &self.view.live);
        let here = live.word(from / 32) | ((1 << (from % 32)) - 1);
        if here != u32::MAX {
            return from / 32 * 32 + here.trailing_ones() as usize;
        }
        let mut word = from / 32 + 1;
        while let Some(page) = live.page(word / PAGE_LEN) {
            let rest = &page[word % PAGE_LEN..];
            match rest.iter().position(|&bits| bits != u32::MAX) {
                Some(at) => return (word + at) * 32 + rest[at].trailing_ones() as usize,
                None => word += rest.len(),
            }
        }
        word * 32
    }

    /// What compaction would keep, as of the last publication.
    pub fn live_totals(&self) -> LiveTotals {
        let bytes =
            |field: &FieldView| u64::from(field.table.live_rows()) * field.table.field().row_bytes() as u64;
        let sparse_bytes = self
            .view
            .sparse
            .iter()
            .map(|field| field.stored_bytes(truenear_store::SPARSE_HEADER_BYTES) as u64);
        let vector_bytes = self.view.fields.iter().map(bytes).chain(sparse_bytes).sum();
        LiveTotals { points: self.view.count as u64, payload_bytes: self.payload_bytes, vector_bytes }
    }

    pub fn wants_trim(&self) -> bool {
        self.peak_count >= 2 * self.view.count + TRIM_SLOTS_MIN
    }

    /// Gives back the pages that hold no point. Labels never change, so a page with one point stays.
    pub fn trim(&mut self) {
        let view = &mut self.view;
        let in_use =
            |page: &usize| (0..PAGE_LEN / 32).any(|word| view.live.word(page * PAGE_LEN / 32 + word) != 0);
        let pages: Vec<usize> = (0..view.slots.page_count()).filter(in_use).collect();
        let wide_pages: Vec<usize> = pages.iter().flat_map(|page| [2 * page, 2 * page + 1]).collect();
        view.int_ids.keep_pages(&wide_pages);
        view.text_ids.keep_pages(&pages);
        view.slots.keep_pages(&pages);
        view.fields.iter_mut().for_each(|field| field.keys.keep_pages(&pages));
        view.sparse.iter_mut().for_each(|field| field.trim(&pages));
        self.peak_count = view.count;
    }
}
