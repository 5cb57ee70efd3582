//! The indexes that live in host memory: columns for payload filters, and inverted indexes for sparse vectors.
//!
//! Everything here is addressed by label and is copy-on-write, so a view of a collection holds its own version at
//! little cost. The crate reads payloads through [`PayloadSource`], and knows nothing of disks or collections.

mod cache;
mod column;
mod combine;
mod error;
mod index;
mod sparse;
mod top_k;
mod work;

pub use cache::ColumnBudget;
pub use error::IndexError;
pub use index::{FilterIndex, NamedLabels, PayloadSource};
pub use sparse::{SparseView, reserve_sparse};
pub use top_k::TopK;
