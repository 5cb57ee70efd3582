//! Rows in host memory: segments, narrow codes, cells and pooled lookups.

mod cells;
pub(crate) mod narrow;
mod pages;
pub(crate) mod pool;
pub(crate) mod segment;
