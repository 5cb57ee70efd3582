//! The next version of a collection, and the one function that applies a change to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use truenear_core::{Label, PAGE_LEN, Paged, PointId, Schema, Sequence, SparseVector, Words};
use truenear_payload::SparseView;
use truenear_store::{ABSENT_BYTES, LiveTotals, PayloadReader, SPARSE_HEADER_BYTES};
use truenear_table::{Devices, MultiDeviceTable, RowKey};

use crate::shards::{Shards, slice_of};
use crate::view::field::FieldView;
use crate::view::{Slot, View};

/// Deletes that leave fewer free slots than this are not worth trimming after.
const TRIM_SLOTS_MIN: usize = 4 * PAGE_LEN;

/// A durable change to one point. A field is named by its place among the schema's fields of its kind.
#[derive(Clone)]
pub enum Change<'a> {
    /// Creates the point, or replaces it with one that has no vectors.
    Put(&'a PointId, Slot),
    Remove,
    Payload(Slot),
    Version(Sequence),
    /// Gives it a row that is in the field's table already, or takes its row away. The default key stands for a
    /// row that other nodes hold.
    Dense(usize, Option<RowKey>),
    Sparse(usize, Option<SparseVector>),
}

pub struct Draft {
    /// Its table views and its payload reader are brought up to date only when it is published.
    pub view: View,
    /// In the schema's order.
    pub tables: Vec<MultiDeviceTable>,
    /// No label below this one is free.
    pub first_free: Label,
    /// The settings that the view's declared indexes and recall were read from.
    pub settings: Arc<str>,
    payload_bytes: u64,
    /// The most points held since the last trim.
    peak_count: usize,
}

impl Draft {
    pub(crate) fn new(
        schema: Arc<Schema>,
        devices: &Devices,
        payloads: PayloadReader,
        shards: Option<Shards>,
    ) -> Self {
        let view = View {
            sparse: Vec::new(),
            schema: Arc::default(),
            sequence: 0,
            count: 0,
            live: Words::default(),
            int_ids: Paged::default(),
            id_offset: None,
            text_ids: Paged::default(),
            text_id_count: 0,
            slots: Paged::default(),
            fields: Vec::new(),
            payloads,
            id_table_bytes: 0,
            scope: None,
            recall: None,
            declared: Arc::default(),
            rules: Default::default(),
            totals: LiveTotals::default(),
            shards,
        };
        let (tables, settings) = Default::default();
        let mut draft = Self { view, tables, first_free: 0, settings, payload_bytes: 0, peak_count: 0 };
        draft.set_schema(schema, devices);
        draft
    }

    /// Fields with the same name in both schemas keep their vectors. The memory of the others goes with their last view.
    pub fn set_schema(&mut self, schema: Arc<Schema>, devices: &Devices) {
        let Self { view, tables, .. } = self;
        let old = std::mem::replace(&mut view.schema, schema);
        let mut dense: BTreeMap<_, _> =
            old.dense.keys().zip(view.fields.drain(..).zip(tables.drain(..))).collect();
        for (name, &field) in &view.schema.dense {
            let (own, table) = dense.remove(name).unwrap_or_else(|| {
                let table = MultiDeviceTable::new(devices, field);
                (FieldView::new(table.view(&Paged::default()), view.shards.is_some()), table)
            });
            view.fields.push(own);
            tables.push(table);
        }
        let mut sparse: BTreeMap<_, _> = old.sparse.keys().zip(view.sparse.drain(..)).collect();
        for (name, &field) in &view.schema.sparse {
            view.sparse.push_mut(sparse.remove(name).unwrap_or_else(|| SparseView::new(field))).idf =
                field.idf;
        }
    }

    /// The place in the schema of a dense field that validation has accepted.
    pub fn dense_place(&self, name: &str) -> usize {
        self.view.schema.dense.keys().position(|known| known == name).expect("the field was validated")
    }

    pub fn sparse_place(&self, name: &str) -> Option<usize> {
        self.view.schema.sparse.keys().position(|known| known == name)
    }

    /// Every change to a point comes through here, whether it was just committed or is being recovered.
    #[inline]
    pub fn apply(&mut self, label: Label, change: Change) {
        match change {
            Change::Put(id, slot) => {
                if self.view.live.bit(label as usize) {
                    self.clear_vectors(label);
                } else {
                    self.add_point(label, id);
                }
                self.set_slot(label, slot);
            }
            Change::Remove => self.remove_point(label),
            Change::Payload(slot) => self.set_slot(label, slot),
            Change::Version(version) => self.view.slots.get_mut(label as usize).version = version,
            Change::Dense(field, Some(key)) => self.set_row(field, label, key),
            Change::Dense(field, None) => self.clear_row(field, label),
            Change::Sparse(field, Some(vector)) => self.view.sparse[field].set(label, vector),
            Change::Sparse(field, None) => self.view.sparse[field].clear(label),
        }
    }

    /// Gives points their vectors, in the order of writing. Those that this node holds are in the field's table
    /// already, from `first_key` on. A label comes once for each vector of a multivector.
    pub fn set_rows(&mut self, field: usize, labels: impl Iterator<Item = Label>, first_key: RowKey) {
        let (mut next, mut labels) = (first_key.0, labels.peekable());
        while let Some(label) = labels.next() {
            if let Some(lengths) = &mut self.view.fields[field].lengths {
                lengths.set(label, 1 + std::iter::from_fn(|| labels.next_if_eq(&label)).count());
            }
            let is_held = self.holds(label);
            self.apply(
                label,
                Change::Dense(field, Some(if is_held { RowKey(next) } else { RowKey::default() })),
            );
            next += u64::from(is_held);
        }
    }

    /// Whether a point's dense vectors belong in this node's tables.
    pub fn holds(&self, label: Label) -> bool {
        self.view.shards.as_ref().is_none_or(|shards| shards.held.contains(shards.slice(label)))
    }

    fn add_point(&mut self, label: Label, id: &PointId) {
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
        if let Some(shards) = &mut self.view.shards {
            let slice = slice_of(id);
            shards.slices.set(label as usize, slice);
            shards.counts[slice as usize] += 1;
        }
        self.view.live.set_bit(label as usize, true);
        self.view.count += 1;
        self.peak_count = self.peak_count.max(self.view.count);
    }

    fn remove_point(&mut self, label: Label) {
        self.clear_vectors(label);
        self.set_slot(label, Slot::default());
        if self.view.text_id(label).is_some() {
            self.view.text_ids.set(label as usize, None);
            self.view.text_id_count -= 1;
        }
        if let Some(shards) = &mut self.view.shards {
            shards.counts[shards.slice(label) as usize] -= 1;
        }
        self.view.live.set_bit(label as usize, false);
        self.view.count -= 1;
        self.first_free = self.first_free.min(label);
    }

    fn set_slot(&mut self, label: Label, slot: Slot) {
        let old = std::mem::replace(self.view.slots.get_mut(label as usize), slot);
        self.payload_bytes = self.payload_bytes + slot.payload.bytes() - old.payload.bytes();
    }

    fn set_row(&mut self, field: usize, label: Label, key: RowKey) {
        let FieldView { keys, present, order, .. } = &mut self.view.fields[field];
        if let Some(order) = order {
            order.written += 1;
            order.count += u64::from(!present.bit(label as usize));
            order.ordinals.set(label as usize, order.written);
        }
        let old = std::mem::replace(keys.get_mut(label as usize), key);
        if old == RowKey::default() {
            present.set_bit(label as usize, true);
        } else {
            self.tables[field].remove(old);
        }
    }

    fn clear_row(&mut self, field: usize, label: Label) {
        let FieldView { keys, present, order, lengths, .. } = &mut self.view.fields[field];
        if present.bit(label as usize) {
            lengths.iter_mut().for_each(|lengths| lengths.set(label, 0));
            order.iter_mut().for_each(|order| order.count -= 1);
            present.set_bit(label as usize, false);
            match std::mem::take(keys.get_mut(label as usize)) {
                elsewhere if elsewhere == RowKey::default() => {}
                key => self.tables[field].remove(key),
            }
        }
    }

    fn clear_vectors(&mut self, label: Label) {
        (0..self.tables.len()).for_each(|field| self.clear_row(field, label));
        self.view.sparse.iter_mut().for_each(|field| field.clear(label));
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
        let sparse_bytes =
            self.view.sparse.iter().map(|field| field.stored_bytes(SPARSE_HEADER_BYTES) as u64);
        let vector_bytes = self.view.fields.iter().map(FieldView::stored_bytes).chain(sparse_bytes).sum();
        LiveTotals { points: self.view.count as u64, payload_bytes: self.payload_bytes, vector_bytes }
    }

    /// The same for this node's disk, which lacks other nodes' shards.
    pub fn stored_totals(&self) -> LiveTotals {
        let mut totals = self.live_totals();
        for field in self.view.fields.iter().filter(|field| field.order.is_some()) {
            let absent = field.vector_count() - u64::from(field.table.live_rows());
            let rows: u64 = field.table.placement().iter().map(|placed| placed.rows).sum();
            totals.vector_bytes +=
                rows * field.table.field().row_bytes() as u64 + absent * ABSENT_BYTES as u64;
            totals.vector_bytes -= field.stored_bytes();
        }
        totals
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
        for FieldView { keys, order, lengths, .. } in &mut view.fields {
            lengths.iter_mut().for_each(|lengths| lengths.by_label.keep_pages(&pages));
            keys.keep_pages(&pages);
            order.iter_mut().for_each(|order| order.ordinals.keep_pages(&pages));
        }
        view.shards.iter_mut().for_each(|shards| shards.slices.keep_pages(&pages));
        view.sparse.iter_mut().for_each(|field| field.trim(&pages));
        self.peak_count = view.count;
    }
}
