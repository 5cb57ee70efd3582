//! The indexes that live in host memory: columns of payload keys, and inverted indexes of texts and sparse vectors.
//!
//! Everything here is addressed by label and is copy-on-write, so a view of a collection holds its own version at
//! little cost. The crate reads payloads through [`PayloadSource`], and knows nothing of disks or collections.

mod bits;
mod cache;
mod column;
mod combine;
mod declared;
mod error;
mod index;
mod postings;
mod scan;
mod sparse;
mod text;
mod top_k;
mod work;

pub use cache::ColumnBudget;
pub use column::{Kind as ColumnKind, order_value};
pub use declared::{Declared, IndexKind, PayloadIndex};
pub use error::IndexError;
pub use index::{ColumnUse, FilterIndex, NamedLabels, PayloadSource};
pub use postings::Search;
pub use scan::Passing;
pub use sparse::{SparseView, reserve_sparse};
pub use top_k::TopK;
