//! The centroids of a field's cells, and what a back end derives from them.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use truenear_core::DenseField;

/// One vector for each cell, of unit length or zero under cosine.
#[derive(Debug)]
pub struct Centroids {
    pub field: DenseField,
    values: Vec<f32>,
}

impl Centroids {
    /// `None` unless `values` are one or more whole rows, and finite.
    pub fn new(field: DenseField, values: Vec<f32>) -> Option<Arc<Self>> {
        let is_whole = !values.is_empty() && values.len().is_multiple_of(field.dimension as usize);
        (is_whole && values.iter().all(|value| value.is_finite())).then(|| Arc::new(Self { field, values }))
    }

    #[inline]
    pub fn count(&self) -> u32 {
        (self.values.len() / self.field.dimension as usize) as u32
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    #[inline]
    pub fn row(&self, cell: u32) -> &[f32] {
        let dimension = self.field.dimension as usize;
        &self.values[cell as usize * dimension..][..dimension]
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks(self.field.dimension as usize)
    }
}

/// A back end's own form `M` of each set of centroids. It goes by the set's address, which no other can have while the
/// weak pointer is held.
pub struct CentroidCache<M>(HashMap<usize, (Weak<Centroids>, M)>);

impl<M> Default for CentroidCache<M> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<M> CentroidCache<M> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, centroids: &Arc<Centroids>, form: M) {
        self.0.insert(Arc::as_ptr(centroids).addr(), (Arc::downgrade(centroids), form));
    }

    pub fn remove(&mut self, centroids: &Arc<Centroids>) -> Option<M> {
        self.0.remove(&Arc::as_ptr(centroids).addr()).map(|(_, form)| form)
    }

    pub fn get(&self, centroids: &Arc<Centroids>) -> Option<&M> {
        self.0.get(&Arc::as_ptr(centroids).addr()).map(|(_, form)| form)
    }

    pub fn get_or_make(&mut self, centroids: &Arc<Centroids>, make: impl FnOnce(&Centroids) -> M) -> &M {
        let entry = self.0.entry(Arc::as_ptr(centroids).addr());
        &entry.or_insert_with(|| (Arc::downgrade(centroids), make(centroids))).1
    }

    /// Frees the form of each set that has been dropped.
    pub fn trim(&mut self) {
        self.0.retain(|_, (centroids, _)| centroids.strong_count() > 0);
    }
}
