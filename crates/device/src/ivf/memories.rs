//! The device memory that a back end has allocated for each [`ListStorage`].

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use super::ListStorage;
use crate::error::{DeviceError, Result};

/// By the storage's address, which no other can have while the weak pointer is held.
pub struct ListMemories<M>(HashMap<usize, (Weak<ListStorage>, M)>);

impl<M> Default for ListMemories<M> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

const NOT_OPEN: DeviceError = DeviceError::Misuse("some lists have no memory");

impl<M> ListMemories<M> {
    pub fn has(&self, storage: &Arc<ListStorage>) -> bool {
        self.0.contains_key(&Arc::as_ptr(storage).addr())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, storage: &Arc<ListStorage>, memory: M) {
        self.0.insert(Arc::as_ptr(storage).addr(), (Arc::downgrade(storage), memory));
    }

    pub fn remove(&mut self, storage: &Arc<ListStorage>) {
        self.0.remove(&Arc::as_ptr(storage).addr());
    }

    pub fn get(&self, storage: &Arc<ListStorage>) -> Result<&M> {
        self.0.get(&Arc::as_ptr(storage).addr()).map(|(_, memory)| memory).ok_or(NOT_OPEN)
    }

    pub fn get_mut(&mut self, storage: &Arc<ListStorage>) -> Result<&mut M> {
        self.0.get_mut(&Arc::as_ptr(storage).addr()).map(|(_, memory)| memory).ok_or(NOT_OPEN)
    }

    /// Frees the memory of each storage that has been dropped.
    pub fn trim(&mut self) {
        self.0.retain(|_, (storage, _)| storage.strong_count() > 0);
    }
}
