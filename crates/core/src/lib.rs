//! Truenear's vocabulary: ids, points, metrics, filters, limits, validation and errors.
//!
//! It also has the governor, [`work`], which every crate that computes for a request needs. Nothing here does I/O.

mod error;
pub mod filter;
pub mod formula;
mod histogram;
mod id;
pub mod limits;
pub mod npy;
mod paged;
mod point;
mod read;
mod schema;
pub mod work;
mod write;

pub use error::code::{Class, Code};
pub use error::request::{
    ComponentFault, Item, MultiFault, NameFault, PayloadFault, Quoted, RequestError, SparseFault,
};
pub use filter::predicate::{Label, Predicate};
pub use filter::{Filter, FilterError};
pub use histogram::Histogram;
pub use id::{PointId, usual_uuid};
pub use paged::{Lineage, PAGE_LEN, Paged, Words};
pub use point::dense::Dense;
pub use point::ids::Ids;
pub use point::matrix::Matrix;
pub use point::members::Members;
pub use point::payload::Payload;
pub use point::sparse::{SparseVector, SparseVectors};
pub use read::ivf::{IVF, IndexInfo, IndexRequest, RECALL_K, Recall};
pub use read::map::{Map, MapRequest};
pub use read::points::{Detail, Hits, Outcome, Points};
pub use read::pool::{Bag, BagShape, Missing, Pool, PoolMode, Pooled};
pub use read::projection::Projection;
pub use read::query::{Dialect, Lookup, Query, QueryRequest};
pub use read::rank::{Bm25, Example, Facet, Feedback, Grouping, Groups, OrderBy, Rank, Strategy, TextRank};
pub use read::scroll::{Cursor, Page, Scroll};
pub use schema::change::{FieldChange, VectorField};
pub use schema::name::{check_field_name, check_name};
pub use schema::{DEFAULT_FIELD, DenseField, FieldId, Metric, NamedField, Schema, SparseField, Storage};
pub use work::{ByteBudget, Charge, INLINE_COST_MAX, cost_of_copy, cost_of_ids, offload};
pub use write::batch::{BatchBuilder, WriteCondition, WriteMode};
pub use write::edit::{PayloadEdit, Selector, Written};
pub use write::mutation::{FieldVectors, Mutation, PointBatch, Sequence};
