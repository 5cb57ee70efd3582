//! The requests that the operations take. REST bodies deserialise to them, and gRPC messages are converted.
//!
//! As in Qdrant, an unknown member is passed over, unless it could be a misspelt filter or kind of query.

mod explore;
mod filter;
mod json;
mod legacy;
mod lenient;
mod query;
mod read;
mod select;
mod shard_keys;
mod vector;
mod write;

pub use explore::{Feedback, FeedbackStrategy, Matrix, Pair, Rated};
pub use filter::{Key, Where};
pub use json::{List, Refused};
pub use legacy::{Discover, Recommend, Search};
pub use lenient::Lenient;
pub use query::{
    Examples, Fusion, GroupLookup, LookupFrom, Mmr, OrderBy, Params, Prefetches, Query, Rank, Rrf, StartFrom,
    WithLookup,
};
pub use read::{Count, Facet, Retrieve, Scroll};
pub use select::{WithPayload, WithVector};
pub use shard_keys::ShardKeys;
pub use vector::{Example, Vector, Vectors};
pub use write::{
    DeletePayload, DeleteVectors, Point, Selection, SetPayload, Update, UpdateMode, UpdateVectors, Upsert,
};
