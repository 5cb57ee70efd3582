//! The arithmetic of a search: int8 codes, their products and error bound, and exact scores.

pub(crate) mod bound;
pub(crate) mod centroids;
pub(crate) mod exact;
pub(crate) mod kernel;
pub(crate) mod narrow;
