//! Truenear's vocabulary: ids, points, metrics, filters, limits, validation and errors.
//!
//! Nothing here does I/O.

mod code;
mod id;
pub mod limits;
mod matrix;
mod mutation;
mod paged;
mod payload;
mod predicate;
mod schema;

pub use code::{Class, Code};
pub use id::PointId;
pub use matrix::Matrix;
pub use mutation::{FieldVectors, Mutation, PointBatch, Sequence};
pub use paged::{Lineage, PAGE_LEN, Paged, Words};
pub use payload::Payload;
pub use predicate::{Label, Predicate};
pub use schema::{DEFAULT_FIELD, DenseField, Metric, Schema, Storage};
