//! The column behind `nested`: each label's objects, kept in memory so that a new filter reads no payload.

use std::sync::Arc;

use truenear_core::filter::{Json, Key};
use truenear_core::{Filter, Label, Paged};

const ALLOCATION_BYTES: usize = 32;

/// A JSON array of objects, as text, which is several times smaller than a tree.
type Objects = Option<Arc<[u8]>>;

#[derive(Clone, Default)]
pub(crate) struct ObjectColumn {
    by_label: Paged<Objects>,
    heap_bytes: usize,
}

fn heap_bytes(objects: &Objects) -> usize {
    objects.as_ref().map_or(0, |text| ALLOCATION_BYTES + text.len())
}

impl ObjectColumn {
    pub fn is_empty(&self) -> bool {
        self.heap_bytes == 0
    }

    pub fn bytes(&self) -> usize {
        self.by_label.capacity() * size_of::<Objects>() + self.heap_bytes
    }

    pub(super) fn set(&mut self, label: Label, key: &Key, payload: &Json) {
        let mut objects = Vec::new();
        key.each_object(payload, |object| objects.push(object));
        let new = serde_json::to_vec(&objects).ok().filter(|_| !objects.is_empty()).map(Arc::from);
        let old = self.by_label.get(label as usize).unwrap_or(&None);
        if *old != new {
            self.heap_bytes = self.heap_bytes + heap_bytes(&new) - heap_bytes(old);
            self.by_label.set(label as usize, new);
        }
    }

    pub fn passes(&self, label: Label, filter: &Filter) -> bool {
        let Some(Some(text)) = self.by_label.get(label as usize) else { return false };
        Json::of_stored(text, &|_| true).elements().iter().any(|object| filter.matches_object(object))
    }
}
