//! Truenear's vocabulary: ids, points, metrics, filters, limits, validation and errors.
//!
//! Nothing here does I/O.

mod batch;
mod code;
mod components;
mod edit;
pub mod filter;
mod histogram;
mod id;
mod ids;
mod ivf;
pub mod limits;
mod map;
mod matrix;
mod mutation;
mod name;
mod nested_edit;
pub mod npy;
mod paged;
mod payload;
mod points;
mod pool;
mod predicate;
mod request_error;
mod schema;
mod scroll;
mod search;
mod sparse;

pub use batch::{BatchBuilder, WriteCondition, WriteMode};
pub use code::{Class, Code};
pub use edit::{PayloadEdit, Selector, Written};
pub use filter::{Filter, FilterError};
pub use histogram::Histogram;
pub use id::PointId;
pub use ids::Ids;
pub use ivf::{IVF, IndexInfo, IndexRequest, RECALL_K, Recall};
pub use map::{Map, MapRequest};
pub use matrix::Matrix;
pub use mutation::{FieldVectors, Mutation, PointBatch, Sequence};
pub use name::{check_field_name, check_name};
pub use paged::{Lineage, PAGE_LEN, Paged, Words};
pub use payload::Payload;
pub use points::{Detail, Hits, Outcome, Points};
pub use pool::{Bag, BagShape, Missing, Pool, PoolMode, Pooled};
pub use predicate::{Label, Predicate};
pub use request_error::{ComponentFault, Item, NameFault, PayloadFault, Quoted, RequestError};
pub use schema::{DEFAULT_FIELD, DenseField, Metric, NamedField, Schema, SparseField, Storage};
pub use scroll::{Cursor, Page, Scroll};
pub use search::{BatchOptions, Queries, SearchBatch, SearchOptions, Target};
pub use sparse::{SparseFault, SparseVector, SparseVectors};
