//! What a back end holds for each cabinet.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use super::Cabinet;
use crate::error::{DeviceError, Result};

/// By the cabinet's address, which no other can have while the weak pointer is held.
pub(crate) struct Cabinets<M>(HashMap<usize, (Weak<Cabinet>, M)>);

impl<M> Default for Cabinets<M> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

const NOT_OPEN: DeviceError = DeviceError::Misuse("a cabinet has no memory");

impl<M> Cabinets<M> {
    pub fn has(&self, cabinet: &Arc<Cabinet>) -> bool {
        self.0.contains_key(&Arc::as_ptr(cabinet).addr())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, cabinet: &Arc<Cabinet>, memory: M) {
        self.0.insert(Arc::as_ptr(cabinet).addr(), (Arc::downgrade(cabinet), memory));
    }

    pub fn remove(&mut self, cabinet: &Arc<Cabinet>) {
        self.0.remove(&Arc::as_ptr(cabinet).addr());
    }

    pub fn get(&self, cabinet: &Arc<Cabinet>) -> Result<&M> {
        self.0.get(&Arc::as_ptr(cabinet).addr()).map(|(_, memory)| memory).ok_or(NOT_OPEN)
    }

    pub fn get_mut(&mut self, cabinet: &Arc<Cabinet>) -> Result<&mut M> {
        self.0.get_mut(&Arc::as_ptr(cabinet).addr()).map(|(_, memory)| memory).ok_or(NOT_OPEN)
    }

    /// Frees the memory of the cabinets that are gone.
    pub fn trim(&mut self) {
        self.0.retain(|_, (cabinet, _)| cabinet.strong_count() > 0);
    }
}
