//! Requests that read a collection, and their results.

pub mod ivf;
pub mod map;
pub mod points;
pub mod pool;
pub mod projection;
pub mod query;
pub mod rank;
pub mod scroll;
