//! The right to change a collection, and how its changes reach readers.

use std::sync::Arc;

use serde_json::Value;
use truenear_core::{Charge, Sequence};
use truenear_payload::SparseView;
use truenear_store as store;

use super::State;
use super::draft::Draft;
use crate::ids::IdTable;
use crate::shards::{Layout, hash_of};
use crate::view::declared::declared_in;
use crate::view::recall::recall_in;

pub struct Writer {
    pub draft: Draft,
    pub log: store::Collection,
    pub sparse_charge: Charge,
    /// Set while the draft may disagree with the disk. A panic or a fault that leaves it set stops writes.
    pub is_mid_write: bool,
    /// The sequence at which the last finished compaction of the disk began. Another would gain nothing until a write.
    pub compacted_at: Option<Sequence>,
}

impl Writer {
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
        let Draft { view, tables, settings, .. } = &mut self.draft;
        if *settings != self.log.settings() {
            *settings = self.log.settings();
            view.declared = Arc::new(declared_in(settings));
            view.recall = recall_in(settings);
            view.rules = view.rules.changed_to(settings);
            if let Some((shards, layout)) = view.shards.as_mut().zip(Layout::of_settings(settings)) {
                let declared =
                    serde_json::from_str::<Value>(settings).unwrap_or_default()["indexes"].to_string();
                (shards.layout, shards.declared) = (Arc::new(layout), hash_of(declared.as_bytes()));
            }
        }
        if let Some(shards) = &mut view.shards {
            shards.id = self.log.id_in_cluster(&collection.name).ok();
        }
        view.payloads = self.log.payloads();
        collection.filter_index.refresh(view);
        let layers = collection.filter_index.tenant_layers(view);
        for (field, table) in view.fields.iter_mut().zip(tables) {
            // While the tenant key's column is not ready, a table keeps the last one that it saw.
            if layers.is_some() || !view.declared.has_tenant_key() {
                table.follow_tenants(layers.as_ref(), &field.keys);
            }
            field.set_table(table.view(&field.keys));
        }
        view.sparse.iter_mut().for_each(SparseView::update_index);
        self.sparse_charge.shrink_to(view.sparse.iter().map(SparseView::charged_bytes).sum());
        self.draft.view.totals = self.draft.live_totals();
        if self.wants_memory_compaction(false) || self.wants_disk_compaction() {
            collection.request_maintenance();
        }
    }

    pub fn wants_memory_compaction(&self, urgent: bool) -> bool {
        self.draft.wants_trim() || self.draft.tables.iter().any(|table| table.wants_compaction(urgent))
    }

    pub fn has_garbage(&self) -> bool {
        self.log.has_garbage(self.draft.stored_totals())
    }

    pub fn wants_disk_compaction(&self) -> bool {
        self.compacted_at != Some(self.draft.view.sequence)
            && self.log.compaction_due(self.draft.stored_totals())
    }
}
