//! Rows in host memory: segments, the lists of IVF indexes, and pooled lookups.

pub(crate) mod lists;
pub(crate) mod narrow;
mod pages;
pub(crate) mod pool;
pub(crate) mod segment;
