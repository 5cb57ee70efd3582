//! Rows in host memory: segments, narrow codes and pooled lookups.

pub(crate) mod narrow;
mod pages;
pub(crate) mod pool;
pub(crate) mod segment;
